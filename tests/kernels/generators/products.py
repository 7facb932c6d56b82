"""Writes the kernels of `tiles` with matrix products among their statements, alone and in loops over loaded blocks.

Factors are small whole numbers, so every sum is exact in any order and at any precision.
"""

from .tiles import POINTERS, Tile, TileKernel

FACTORS = {"float16": "float32", "bfloat16": "float32", "float32": "float32", "int8": "int32"}


class ProductKernel(TileKernel):
    STORED_BOUND = 50

    def shape(self):
        return self.pick([(16, 16), (16, 64), (32, 32), (64, 16), (64, 32), (64, 32), (128, 16)])

    def statements(self, count):
        for _ in range(min(count, 6)):
            if self.random.random() < 0.45:
                self.pick([self.product, self.product_loop])()
            else:
                super().statements(1)

    def matrix(self, shape, dtype, bound):
        """An earlier tile if one fits, and else a new one."""
        fitting = [(tile, "") for tile in self.tiles if tile.shape == shape]
        fitting += [(tile, ".T") for tile in self.tiles if tile.shape == shape[::-1]]
        tile, turn = self.pick(fitting) if fitting else (self.define(self.load(shape)), "")
        return f"({tile.to('int32')} % {bound}).to(tl.{dtype}){turn}"

    def product(self):
        dtype, (m, n) = self.pick(list(FACTORS)), self.shape()
        k = 32 if dtype == "int8" else self.pick([16, 32])
        a, b = self.matrix((m, k), dtype, 9), self.matrix((k, n), dtype, 9)
        total = self.pick([None, self.matrix((m, n), FACTORS[dtype], 99)])
        self.define(Tile(f"tl.dot({a}, {b}, {total}, out_dtype=tl.{FACTORS[dtype]})", (m, n), FACTORS[dtype]))

    def factor(self, base, shape, depth_axis, counter):
        """A block that moves with the counter. It is mostly aligned, so that it can be copied ahead of its use."""
        rows, columns = (f"({self.along(shape, axis)})" for axis in range(2))
        depth, pitch = (rows, columns)[depth_axis], self.pick(["256", "128", "even * 4", "even * 4", "odd"])
        places = [f"({at} + {counter} * 16)" if at is depth else at for at in (rows, columns)]
        outer, inner = self.pick([places, places[::-1]])
        mask = self.pick(["", "", ", {} < even", ", {} < even + 16", ", {} < odd", ", {} < even, 1"])
        return f"tl.load({base} + {outer} * ({pitch}) + {inner}{mask.format(self.pick(places))})"

    def product_loop(self):
        base, (m, n), counter = self.pick(["halves", "halves", "bytes"]), self.shape(), self.name()
        dtype, k = FACTORS[POINTERS[base]], self.pick([32, 64] if base == "bytes" else [16, 32, 64])
        total = self.define(Tile(f"tl.zeros(({m}, {n}), tl.{dtype})", (m, n), dtype))
        a, b = self.factor(base, (m, k), 1, counter), self.factor(base, (k, n), 0, counter)
        trips, stages = self.pick(["zero", "one", "three", "5", "odd // 6"]), self.pick([None, 1, 2, 4])
        self.emit(f"for {counter} in tl.range({trips}, num_stages={stages}):")
        outside = list(self.tiles), list(self.pointers)
        self.depth += 1
        self.emit(f"{total.text} = tl.dot({a}, {b}, {total.text}, out_dtype=tl.{dtype})")
        super().statements(self.pick([0, 0, 0, 1, 2]))
        self.depth -= 1
        self.tiles, self.pointers = outside
