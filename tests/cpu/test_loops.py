"""What the back end does not do lane by lane: the dead part of a row, and buffers that outlast a trip."""

import pytest
import torch

from .writer import Writer


@pytest.mark.parametrize("shape", [[200], [3, 200]])
@pytest.mark.parametrize("dtype", ["i32", "f32"])
def test_masked_off_lanes_count_as_other(dtype, shape, processor, agree):
    w = Writer()
    data, out, size, other = w.param(f"*{dtype}"), w.param(f"*{dtype}", "storage 1"), w.param("i32"), w.param(dtype)
    column = w.index(shape, len(shape) - 1)
    mask = w.op("lt", column, size)
    if len(shape) == 2:
        mask = w.op("and", mask, w.op("lt", w.index(shape, 0), 2))
    row = w.load(w.op("offset", data, column), mask, other)
    for index, name in enumerate(["add", "max", "min", "mul"] + ["xor", "or"] * (dtype == "i32")):
        (total,) = w.reduce([row], len(shape) - 1, lambda left, right, name=name: [w.op(name, left[0], right[0])])
        at = w.op("add", w.index([3], 0), 3 * index) if total.shape else w.const(index)
        w.store(w.op("offset", out, at), total)
    values = (torch.arange(200) % 3 % 2 * 2 - 1).to(torch.int32 if dtype == "i32" else torch.float32)
    for live in (77,) if processor == "neon" else (-3, 0, 1, 64, 77, 192, 193, 200, 500):
        for fill in (3, -1) if dtype == "i32" else (-1.0, 0.0, torch.inf, torch.nan):
            agree(w.text(), (1,), [values, torch.zeros_like(values), live, fill])


@pytest.mark.parametrize("length", [3, 4, 8, 13, 32, 64])
@pytest.mark.parametrize("dtype", ["i32", "f32"])
def test_short_rows_that_fold_together_keep_their_own_totals(dtype, length, agree):
    """Each row has its own numbers, and its own count of live lanes."""
    w, shape = Writer(), [2, 8, length]
    data, out = w.param(f"*{dtype}"), w.param(f"*{dtype}", "storage 1")
    row, column = w.op("add", w.op("mul", w.index(shape, 0), 8), w.index(shape, 1)), w.index(shape, 2)
    pointers = w.op("offset", data, w.op("add", w.op("mul", row, length), column))
    tile = w.load(pointers, w.op("lt", column, w.op("mul", row, length // 12 + 1)), w.const(2, dtype))
    places = w.op("add", w.op("mul", w.index([2, 8], 0), 8), w.index([2, 8], 1))
    totals = [w.reduce([tile], 2, lambda a, b, name=name: [w.op(name, a[0], b[0])])[0] for name in ("add", "max")]
    for index, total in enumerate(totals):
        w.store(w.op("offset", out, w.op("add", places, 16 * index)), total)
    values = (torch.arange(16 * length) * 7919 % 1009).to(torch.int32 if dtype == "i32" else torch.float32)
    agree(w.text(), (1,), [values, torch.zeros_like(values)])


def test_a_kept_tile_lasts_through_every_trip(agree):
    """Its last use in the body comes before another buffer's first, which must not take its place."""
    w = Writer()
    data, out, trips = w.param("*i32"), w.param("*i32", "storage 1"), w.param("i32")
    lane = w.index([32], 0)

    def running(tile, direction):
        return w.scan([tile], 0, direction, lambda left, right: [w.op("add", left[0], right[0])])[0]

    kept = running(w.load(w.op("offset", data, lane)), "forward")
    w.inst("for", [w.const(0), trips, w.const(1)])
    with w.block([trip := w.fresh("i32")]):
        result = w.op("add", kept, trip)
        for direction in ("forward", "reverse", "forward"):
            result = running(result, direction)
        w.store(w.op("offset", out, w.op("add", lane, w.op("mul", trip, 32))), result)
    agree(w.text(), (1,), [torch.arange(32, dtype=torch.int32), torch.zeros(96, dtype=torch.int32), 3])


@pytest.mark.parametrize("dtype", ["i32", "u32", "i64"])
def test_counting_never_overflows(dtype, agree):
    w = Writer()
    out, *limits = w.param(f"*{dtype}"), *(w.param(dtype) for _ in range(3))
    w.inst("for", [*limits, w.const(0)], [w.fresh("i32")])
    with w.block([counter := w.fresh(dtype), trip := w.fresh("i32")]) as yields:
        w.store(w.op("offset", out, trip), counter)
        yields.append(w.op("add", trip, 1))
    info = torch.iinfo({"i32": torch.int32, "u32": torch.uint32, "i64": torch.int64}[dtype])
    ranges = [(info.max - 5, info.max, 3), (info.min, info.max, info.max), (4, 9, 0), (9, 4, 1)]
    if info.min:
        ranges += [(info.min + 5, info.min, -3), (info.max, info.min, info.min), (4, 9, -1)]
    for limits in ranges:
        agree(w.text(), (1,), [torch.ones(8, dtype=getattr(torch, info.dtype)), *limits])
