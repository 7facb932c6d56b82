"""Writes random kernels whose results are fully defined, so that all executors must agree on every bit.

They mix what back ends treat specially: forms of addresses and masks, changes of shape, folds, control flow, and
loads and stores that meet in memory.
"""

import math
import random
from dataclasses import dataclass

INTEGERS = ["int8", "uint8", "int16", "int32", "int32", "uint32", "int64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]

# The kernel's pointers, each to the middle of a buffer. `alias` lies in the buffer of `words`.
POINTERS = {"words": "int32", "alias": "int32", "bytes": "int8", "halves": "float16", "longs": "int64"}
REACH = 1 << 16
SCALARS = {"zero": 0, "one": 1, "three": 3, "minus": -5, "even": 32, "odd": 37}

# Each result has a slot of its own in one buffer for each width.
SLOT, SLOTS = 1 << 14, 4
MAX_LANES = 2048

PREAMBLE = """\
import rutile as triton
import rutile.language as tl

@triton.jit
def add(a, b):
    return a + b

@triton.jit
def compose(scale_a, shift_a, scale_b, shift_b):
    return scale_a * scale_b, shift_a * scale_b + shift_b

@triton.jit
"""


@dataclass(frozen=True)
class Tile:
    text: str
    shape: tuple[int, ...]
    dtype: str

    def to(self, dtype):
        if self.dtype in FLOATS and dtype not in FLOATS:
            # A cast is undefined out of range.
            return f"tl.where(tl.abs({self.text}) < 1e4, {self.text}, 0).to(tl.int32).to(tl.{dtype})"
        return self.text if dtype == self.dtype else f"{self.text}.to(tl.{dtype})"


@dataclass(frozen=True)
class Pointer:
    """A variable whose lanes all differ."""

    name: str
    shape: tuple[int, ...]
    dtype: str


class TileKernel:
    # What is stored is a whole number below this, which every buffer of floats holds exactly.
    STORED_BOUND = 1999

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.extents = [1, 2, 4, 8, 16, 32, 64, 256] + [3, 5, 12, 48] * (seed % 3 == 0)
        self.lines, self.tiles, self.pointers, self.names, self.depth = [], [], [], 0, 1
        self.scalars = [*SCALARS, "0", "4", "16", "tl.program_id(0)"]

    def source(self):
        self.define(self.load(self.shape()))
        self.statements(self.random.randint(3, 14))
        for slot, tile in enumerate(self.tiles[-1:] + self.random.sample(self.tiles, min(len(self.tiles), 3))):
            out, dtype = self.pick([("out16", "int16"), ("out32", "int32"), ("out32", "int32"), ("out64", "int64")])
            self.emit(f"tl.store({out} + {slot * SLOT} + {self.distinct(tile.shape)}, {tile.to(dtype)})")
        params = ", ".join([*POINTERS, "out16", "out32", "out64", *SCALARS])
        return f"{PREAMBLE}def kernel({params}):\n" + "\n".join(self.lines) + "\n"

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def define(self, tile):
        self.tiles.append(Tile(self.name(), tile.shape, tile.dtype))
        self.emit(f"{self.tiles[-1].text} = {tile.text}")
        return self.tiles[-1]

    def recent(self):
        return self.pick(self.tiles[-3:] if self.random.random() < 0.7 else self.tiles)

    def shape(self):
        shape = tuple(self.pick(self.extents) for _ in range(self.pick([1, 1, 2, 2, 2, 3, 4])))
        return shape if math.prod(shape) <= MAX_LANES else self.shape()

    def along(self, shape, axis):
        subscript = ", ".join(":" if other == axis else "None" for other in range(len(shape)))
        return f"tl.arange(0, {shape[axis]})[{subscript}]"

    def distinct(self, shape):
        """Offsets that differ in every lane and lie from 0 to `SLOT`."""
        axes, terms, stride = list(range(len(shape))), [], self.pick([1, 1, 1, 1, "one", 2])
        if self.random.random() < 0.3:
            self.random.shuffle(axes)
        scale, stride = stride, 1
        for axis in reversed(axes):
            at = self.along(shape, axis)
            terms.append(f"{self.pick([at, at, at, at, f'({shape[axis] - 1} - {at})'])} * {stride}")
            stride = stride * shape[axis] + self.pick([0, 0, 0, 1])
        return f"({' + '.join(terms) or 0}) * {scale}"

    def index(self, shape):
        """A small integer that varies along at most one axis."""
        scalar, k = self.pick(self.scalars), self.pick([2, 4, 8, 16, 3])
        if not shape:
            return f"({scalar} + zero)"
        at = self.along(shape, self.random.randrange(len(shape)))
        at = self.pick([at, at, f"({at} + {scalar})", f"({scalar} - {at})", f"({at} + {scalar}).to(tl.int64)"])
        twisted = [f"{at} {operator} {k}" for operator in ("//", "%", "*", "^", "&", "|")] + [f"{at} >> 1"]
        return self.pick([at, f"({self.pick([*twisted, f'tl.minimum({at}, {scalar})'])})"])

    def mask(self, shape, nested=False):
        kind = self.random.random()
        if kind < 0.3 and not nested:
            return f"({self.mask(shape, True)} {self.pick('&&|')} {self.mask(shape, True)})"
        if kind < 0.45:
            return f"({self.like(shape).text} > 3)"
        other = self.index(shape) if kind < 0.55 else self.pick(self.scalars)
        return f"({self.index(shape)} {self.pick(['<', '<', '<', '<=', '>', '>=', '==', '!='])} {other})"

    def load(self, shape):
        pointer = self.pick(list(POINTERS))
        offsets, kind = self.distinct(shape), self.random.random()
        if kind < 0.25:
            scale, fine, coarse = self.pick("001"), self.index(shape), self.index(shape)
            # A long axis or a product could leave the buffer.
            near = " % 1024" * (max(shape, default=0) > 256 or "*" in coarse)
            offsets = f"({offsets}) * {scale} + {fine}{near} + {coarse}{near} * 16"
        elif kind < 0.35:
            offsets += f" + ({self.like(shape).to('int32')} & 63)"
        options = self.pick(["", ", mask={}", ", mask={}, other=-2"]).format(self.mask(shape))
        return Tile(f"tl.load({pointer} + {self.pick(self.scalars)} + ({offsets}){options})", shape, POINTERS[pointer])

    def like(self, shape):
        """A tile that broadcasts to the shape."""
        fitting = [
            tile
            for tile in self.tiles
            if len(tile.shape) <= len(shape)
            and all(extent in (1, wanted) for extent, wanted in zip(tile.shape[::-1], shape[::-1], strict=False))
        ]
        if fitting and self.random.random() < 0.8:
            return self.pick(fitting)
        return Tile(f"{self.index(shape)}.to(tl.int32)", shape, "int32")

    def lanewise(self, tile, dtype=None):
        dtype = dtype or self.pick([tile.dtype] * 9 + INTEGERS + FLOATS)
        a, b = tile.to(dtype), self.like(tile.shape).to(dtype)
        forms = [f"{a} + {b}", f"{a} - {b}", f"{a} * {b}", f"tl.where({self.mask(tile.shape)}, {a}, {b})"]
        forms += [f"tl.{self.pick(['minimum', 'maximum'])}({a}, {b}).to(tl.{dtype})"]
        if dtype in INTEGERS:
            forms += [f"{a} ^ {b}", f"{a} // ({b} | 1)", f"{a} % 7", f"{a} >> ({b} & 7)"]
            forms += [f"({a} < {b}).to(tl.{dtype})"]
        return Tile(self.pick(forms), tile.shape, dtype)

    def rearrange(self, tile):
        shape, kind = list(tile.shape), self.pick(["permute", "reshape", "spread"])
        if kind == "permute" and len(shape) > 1:
            order = self.random.sample(range(len(shape)), len(shape))
            return Tile(f"tl.permute({tile.text}, {order})", tuple(shape[axis] for axis in order), tile.dtype)
        if kind == "reshape" and shape:
            lanes, shape = math.prod(shape), []
            for _ in range(self.pick([0, 1, 1, 2])):
                shape.append(self.pick([extent for extent in self.extents if lanes % extent == 0]))
                lanes //= shape[-1]
            return Tile(f"tl.reshape({tile.text}, {[*shape, lanes]})", (*shape, lanes), tile.dtype)
        if len(shape) == 4 or min(self.extents) * math.prod(shape) > MAX_LANES:
            return tile
        axis = self.random.randint(0, len(shape))
        shape.insert(axis, self.pick([extent for extent in self.extents if extent * math.prod(shape) <= MAX_LANES]))
        return Tile(f"tl.broadcast_to(tl.expand_dims({tile.text}, {axis}), {shape})", tuple(shape), tile.dtype)

    def reduce(self, tile):
        if not tile.shape:
            return self.load(self.shape())
        axis, keep, dtype = self.random.randrange(len(tile.shape)), self.pick([False, True]), self.pick(INTEGERS)
        shape = (*tile.shape[:axis], *[1] * keep, *tile.shape[axis + 1 :])
        if self.random.random() < 0.3:
            # Small whole numbers have no NaN among them, and their sums in fp32 are exact in any order.
            fold, dtype = self.pick([("sum", "float32"), *((fold, self.pick(FLOATS)) for fold in ("min", "max"))])
            small = f"({tile.to('int32')} % 199).to(tl.{dtype})"
            return Tile(f"tl.{fold}({small}, {axis}, keep_dims={keep}).to(tl.{dtype})", shape, dtype)
        fold = self.pick(["sum({})", "max({})", "argmin({})", "xor_sum({})", "reduce({}, combine_fn=add)"])
        return Tile(f"tl.{fold.format(f'{tile.to(dtype)}, {axis}, keep_dims={keep}')}.to(tl.{dtype})", shape, dtype)

    def scan(self, tile):
        if not tile.shape:
            return self.load(())
        axis, reverse, dtype = self.random.randrange(len(tile.shape)), self.pick([False, True]), self.pick(INTEGERS)
        x = tile.to(dtype)
        plain = f"tl.associative_scan({x}, {axis}, add, reverse={reverse})"
        ordered = f"tl.associative_scan(({x} | 1, {x}), {axis}, compose, reverse={reverse})[1]"
        return Tile(self.pick([plain, ordered]), tile.shape, dtype)

    def pointer(self, shape):
        """Back ends spare barriers and copies where one pointer is used again, so that happens often."""
        known = [pointer for pointer in self.pointers if pointer.shape == shape]
        if known and self.random.random() < 0.7:
            return self.pick(known)
        base = self.pick(list(POINTERS))
        self.pointers.append(Pointer(self.name(), shape, POINTERS[base]))
        self.emit(f"{self.pointers[-1].name} = {base} + {self.pick(self.scalars)} + {self.distinct(shape)}")
        return self.pointers[-1]

    def update(self, shape):
        pointer, mask = self.pointer(shape), self.pick([None, self.mask(shape)])
        old = self.define(Tile(f"tl.load({pointer.name}, {mask})", shape, pointer.dtype))
        self.statements(self.pick([0, 0, 1]))
        self.emit(f"tl.store({pointer.name}, ({self.lanewise(old, 'int32').text}) % {self.STORED_BOUND}, {mask})")
        if self.random.random() < 0.5:
            self.emit(f"{pointer.name} += {self.pick([1, -16, 'odd', shape[-1] if shape else 2, math.prod(shape)])}")

    def store(self, tile):
        pointer, mask = self.pointer(tile.shape), self.pick([None, self.mask(tile.shape)])
        self.emit(f"tl.store({pointer.name}, {tile.to('int32')} % {self.STORED_BOUND}, {mask})")

    def block(self, header, carried, counter=None):
        self.emit(header)
        outside = list(self.tiles), list(self.pointers), list(self.scalars)
        self.depth += 1
        self.scalars += [counter, f"{counter} * 16"] * 2 if counter else []
        self.statements(self.random.randint(0, 4))
        values = [self.lanewise(self.pick(self.same_shape(tile)), tile.dtype).text for tile in carried]
        self.emit(f"{', '.join(tile.text for tile in carried)} = {', '.join(values)}")
        self.depth -= 1
        self.tiles, self.pointers, self.scalars = outside

    def same_shape(self, tile):
        return [other for other in self.tiles if other.shape == tile.shape][-2:]

    def control_flow(self):
        carried, counter = [self.define(self.recent()) for _ in range(self.pick([1, 1, 2, 3]))], self.name()
        kind = self.random.random()
        if kind < 0.15:
            self.emit(f"{counter} = 0")
            self.block(f"while {counter} < {self.pick(['three', 'zero', '2'])}:", carried, counter)
            self.emit(f"    {counter} += 1")
        elif kind < 0.65:
            bounds = self.pick(
                ["three", "zero", "one", "2", "0, odd, 16", "three, minus, minus", "0, even, 16", "0, 3 * even, even"]
            )
            self.block(f"for {counter} in range({bounds}):", carried, counter)
        else:
            self.block(f"if {self.mask(())}:", carried)
            if self.random.random() < 0.5:
                self.block("else:", carried[:1])

    def statements(self, count):
        for _ in range(count):
            kind, tile = self.random.random(), self.recent()
            if kind < 0.08:
                self.update(tile.shape)
            elif kind < 0.17:
                self.store(tile)
            elif kind < 0.29 and self.depth < 3:
                self.control_flow()
            elif kind < 0.45:
                self.define(self.load(self.pick([tile.shape, tile.shape, self.shape()])))
            else:
                makers = [self.lanewise, self.lanewise, self.rearrange, self.rearrange, self.reduce, self.scan]
                self.define(self.pick(makers)(tile))
