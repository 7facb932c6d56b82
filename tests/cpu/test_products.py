"""Matrix products of small whole numbers, which every order of summing gets exactly right."""

import math
import random

import pytest
import torch

from .test_operations import DTYPES
from .writer import Writer

SUMS = {"f32": "f32", "f64": "f64", "bf16": "f32", "f16": "f32", "i8": "i32"}


class Products(Writer):
    def __init__(self, seed):
        super().__init__()
        self.random, self.generator, self.arguments = random.Random(seed), torch.Generator().manual_seed(seed), []

    def pointers(self, dtype, shape, by_columns=False):
        least, end = (-128, 128) if dtype == "i8" else (-2, 3)
        self.arguments.append(torch.randint(least, end, [math.prod(shape)], generator=self.generator).to(DTYPES[dtype]))
        pointer, pitch = self.param(f"*{dtype}", f"storage {len(self.arguments)}"), 1
        for axis in range(len(shape)) if by_columns else reversed(range(len(shape))):
            pointer, pitch = (
                self.op("offset", pointer, self.op("mul", self.index(shape, axis), pitch)),
                pitch * shape[axis],
            )
        return pointer

    def turned(self, tile):
        *batch, rows, columns = tile.shape
        order = "0 2 1" if batch else "1 0"
        return self.value(f"permute {order}", [tile], tile.dtype, [*batch, columns, rows])

    def matrix(self, dtype, shape):
        """A tile that lies in memory, or comes of a view, in one of the ways that matter to packing."""
        how = self.random.choice(["rows", "rows", "columns", "permuted", "reshaped", "broadcast"])
        if how == "permuted":
            return self.turned(self.load(self.pointers(dtype, [*shape[:-2], shape[-1], shape[-2]])))
        if how == "reshaped":
            return self.value("reshape", [self.load(self.pointers(dtype, [math.prod(shape)]))], dtype, shape)
        if how == "broadcast":
            return self.broadcast(self.load(self.pointers(dtype, [self.random.choice([1, n]) for n in shape])), shape)
        return self.load(self.pointers(dtype, shape, how == "columns"))

    def dot(self, a, b, acc):
        return self.value("dot ieee", [a, b, acc], acc.dtype, acc.shape)

    def record(self, tile):
        self.store(self.pointers(tile.dtype, tile.shape, self.random.random() < 0.2), tile)


@pytest.mark.parametrize("dtype", SUMS)
def test_any_extents_and_layouts(dtype, processor, agree):
    for seed in range(16 if processor == "host" else 5):
        w = Products(seed * 10 + list(SUMS).index(dtype))
        batch = w.random.choice([[], [], [1], [3]])
        rows, columns = w.random.choice([1, 2, 7, 16, 29]), w.random.choice([1, 3, 4, 8, 16, 40, 64, 112, 128])
        depth = w.random.choice([1, 3, 4, 6, 16, 16, 36])
        shape = [*batch, rows, columns]
        acc = w.matrix(SUMS[dtype], shape) if seed % 2 else w.broadcast(w.const(0, SUMS[dtype]), shape)
        w.record(w.dot(w.matrix(dtype, [*batch, rows, depth]), w.matrix(dtype, [*batch, depth, columns]), acc))
        agree(w.text(), (1,), w.arguments)


# Each takes two constant tiles and two carried ones, and gives the next two.
BODIES = {
    "accumulates": lambda w, a, b, x, y: [w.dot(a, b, x), w.dot(b, x, y)],
    "is a factor": lambda w, a, b, x, y: [w.dot(x, b, x), w.dot(a, y, y)],
    "turns": lambda w, a, b, x, y: [w.dot(a, b, w.turned(x)), w.turned(w.dot(a, b, y))],
    "is still needed": lambda w, a, b, x, y: [w.dot(a, b, x), w.op("add", x, y)],
    "is yielded twice": lambda w, a, b, x, y: [w.dot(a, y, x)] * 2,
    "is used again": lambda w, a, b, x, y: [z := w.dot(a, b, x), w.dot(w.turned(z), a, w.op("sub", y, z))],
    "swaps": lambda w, a, b, x, y: [w.dot(a, b, y), w.dot(b, a, x)],
}


@pytest.mark.parametrize("body", BODIES)
def test_carried_sums(body, agree):
    w = Products(list(BODIES).index(body))
    a, b, *initial = (w.matrix("f32", [20, 20]) for _ in range(4))
    results = w.inst("for", [w.const(0), w.const(3), w.const(1), *initial], w.like(initial))
    with w.block(params := [w.fresh("i32"), *w.like(initial)]) as yields:
        yields += BODIES[body](w, a, b, *params[1:])
    for result in results:
        w.record(result)
    agree(w.text(), (1,), w.arguments)


@pytest.mark.parametrize("dtype", SUMS)
@pytest.mark.parametrize("rows", ["all", "first", "scattered", "overwritten"])
def test_a_left_factor_is_read_where_it_lies(dtype, rows, agree):
    """Masked rows count as zeros, which an infinity in the right factor turns into NaN."""
    w = Products(len(rows))
    height, depth, columns = 29, 20, 80 if dtype == "f32" else 24
    live, row = w.param("i32"), w.index([height, depth], 0)
    w.arguments.append(11)
    left, right = w.pointers(dtype, [height, depth]), w.pointers(dtype, [depth, columns])
    if dtype != "i8":
        w.arguments[-1][3] = math.inf
    masks = {"first": [w.op("lt", row, live)], "scattered": [w.op("ne", w.op("rem", row, 3), 0)]}
    tile = w.load(left, *masks.get(rows, []))
    if rows == "overwritten":
        w.store(left, w.const(1, dtype))
    w.record(w.dot(tile, w.load(right), w.load(w.pointers(SUMS[dtype], [height, columns]))))
    for count in [11, 0, 29] if rows == "first" else [11]:
        agree(w.text(), (1,), [count, *w.arguments[1:]])
