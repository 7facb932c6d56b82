"""Writes the kernels of `tiles` and `products` with more among their statements: operations that cut, join, pick and
sort lanes, atomic accesses, and loops that are left early."""

import math

from .products import ProductKernel
from .tiles import INTEGERS, MAX_LANES, Tile, TileKernel


def resized(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


class MixedKernel(TileKernel):
    def statements(self, count):
        for _ in range(count):
            kind, tile = self.random.random(), self.recent()
            if kind < 0.1:
                self.atomic(tile)
            elif kind < 0.14 and self.depth < 3:
                self.broken_loop()
            elif kind < 0.45 and tile.shape:
                moves = [self.cut, self.cut, self.join, self.split, self.gather, self.gather, self.order, self.count]
                self.define(self.pick(moves)(tile, self.random.randrange(len(tile.shape))))
            else:
                super().statements(1)

    def whole(self, shape, dtype):
        return f"tl.broadcast_to({self.like(shape).to(dtype)}, {list(shape)})"

    def cut(self, tile, axis):
        extent, step = tile.shape[axis], self.pick([1, 1, 1, 2])
        start = self.pick([0, extent // 2, self.random.randrange(extent)])
        stop = self.pick([extent, start + 1, self.random.randint(start + 1, extent)])
        shape = resized(tile.shape, axis, len(range(start, stop, step)))
        return Tile(f"{tile.text}[{':, ' * axis}{start}:{stop}:{step}]", shape, tile.dtype)

    def join(self, tile, axis):
        if 2 * math.prod(tile.shape) > MAX_LANES:
            return tile
        operands = f"{tile.text}, {self.whole(tile.shape, tile.dtype)}"
        if len(tile.shape) < 4 and self.random.random() < 0.5:
            return Tile(f"tl.join({operands})", (*tile.shape, 2), tile.dtype)
        return Tile(f"tl.interleave({operands})", (*tile.shape[:-1], 2 * tile.shape[-1]), tile.dtype)

    def split(self, tile, axis):
        if tile.shape[-1] % 2:
            return tile
        shape = (*tile.shape[:-1], tile.shape[-1] // 2)
        return Tile(f"tl.split(tl.reshape({tile.text}, {[*shape, 2]}))[{self.pick('01')}]", shape, tile.dtype)

    def gather(self, tile, axis):
        shape = resized(tile.shape, axis, self.pick([tile.shape[axis]] * 9 + self.extents))
        shape = shape if math.prod(shape) <= MAX_LANES else tile.shape
        index = self.pick([self.like(shape).to("int32"), self.index(shape)])
        index = f"tl.broadcast_to(({index} & 1023) % {tile.shape[axis]}, {list(shape)})"
        return Tile(f"tl.gather({tile.text}, {index}, {axis})", shape, tile.dtype)

    def order(self, tile, axis):
        if tile.shape[-1].bit_count() > 1 or tile.shape[-1] > 64 or self.random.random() < 0.6:
            return Tile(f"tl.flip({tile.text}, {axis})", tile.shape, tile.dtype)
        dtype = self.pick(INTEGERS)
        return Tile(f"tl.sort({tile.to(dtype)}, descending={self.pick([False, True])})", tile.shape, dtype)

    def count(self, tile, axis):
        bins, flat = self.pick(self.extents), (math.prod(tile.shape),)
        mask = self.pick([None, self.mask(flat)])
        return Tile(f"tl.histogram(tl.ravel({tile.to('int32')} % 70), {bins}, {mask})", (bins,), "int32")

    def atomic(self, tile):
        """Lanes share an address only where their order cannot show."""
        base, dtype = self.pick([("words", "int32"), ("alias", "int32"), ("longs", "int64")])
        is_used, mask = self.random.random() < 0.5, self.pick([None, self.mask(tile.shape)])
        op = self.pick(["add", "add", "min", "max", "and", "or", "xor", *["xchg", "cas"] * is_used])
        offsets = self.distinct(tile.shape)
        if not is_used and self.random.random() < 0.5:
            offsets = f"({offsets}) {self.pick(['% 5', '// 4', '* 0'])}"
        value, order = f"{tile.to(dtype)} % 7", self.pick([None, "relaxed", "acquire", "release"])
        operands = f"{self.like(tile.shape).to(dtype)} % 3, {value}" if op == "cas" else f"{value}, {mask}"
        call = f"tl.atomic_{op}({base} + {self.pick(self.scalars)} + {offsets}, {operands}, sem={order!r})"
        self.define(Tile(call, tile.shape, dtype)) if is_used else self.emit(call)

    def broken_loop(self):
        carried, counter = self.define(self.recent()), self.name()
        self.block(f"for {counter} in range({self.pick(['three', '0, odd, 16', 'zero'])}):", [carried], counter)
        self.emit(f"    if {self.pick([self.mask(()), f'{counter} == one'])}:")
        self.emit(f"        {self.pick(['break', 'continue'])}")
        self.emit(f"    {carried.text} = {self.lanewise(carried, carried.dtype).text}")


class MixedProductKernel(MixedKernel, ProductKernel):
    def statements(self, count):
        super().statements(min(count, 7))
