"""Accesses at the edges: beside memory that may not be touched, and with indices that wrap."""

import ctypes
import mmap

import pytest
import torch

from .writer import Writer


def fenced(dtype):
    """A page of numbers between two pages that fault."""
    page = mmap.PAGESIZE
    memory = mmap.mmap(-1, 3 * page)
    tensor = torch.frombuffer(memory, dtype=dtype, offset=page, count=page // dtype.itemsize)
    protect = ctypes.CDLL(None).mprotect
    for offset in (-page, page):
        assert protect(ctypes.c_void_p(tensor.data_ptr() + offset), ctypes.c_size_t(page), 0) == 0
    return tensor.copy_(torch.arange(len(tensor)) % 50)


@pytest.mark.parametrize("stride", [1, -1, 0, 2, 3, 7])
@pytest.mark.parametrize("name, dtype", [("f32", torch.float32), ("i8", torch.int8)])
def test_masked_lanes_touch_nothing(name, dtype, stride, run_here):
    w = Writer()
    source, target = w.param(f"*{name}"), w.param(f"*{name}", "storage 1")
    first, size = w.param("i32"), w.param("i32")
    at = w.op("add", w.op("mul", w.index([70], 0), stride), first)
    inside = w.op("and", w.op("ge", at, 0), w.op("lt", at, size))
    w.store(w.op("offset", target, at), w.op("add", w.load(w.op("offset", source, at), inside), 1), inside)
    data = fenced(dtype)
    for start in (-80, -5, 0, 21, len(data) - 21, len(data) - 1, len(data), len(data) + 5):
        out = fenced(dtype)
        run_here(w.text(), (1,), [data, out, start, len(data)])
        places = torch.arange(70) * stride + start
        want = data.clone()
        want[places[(places >= 0) & (places < len(data))]] += 1
        assert torch.equal(out, want), start


@pytest.mark.parametrize("extent, limit", [(17, 17), (33, 40), (16, 1), (4, 1)])
def test_a_lone_narrowed_lane_leaves_its_neighbours(extent, limit, agree):
    w = Writer()
    lane = w.index([extent], 0)
    wide = w.load(w.op("offset", w.param("*i64"), lane))
    dtypes = {"i8": torch.int8, "i16": torch.int16, "i32": torch.int32, "bf16": torch.bfloat16}
    for index, name in enumerate(dtypes, 1):
        pointer = w.op("offset", w.param(f"*{name}", f"storage {index}"), lane)
        w.store(pointer, w.cast(wide, name), w.op("lt", lane, limit))
    agree(
        w.text(), (1,), [torch.arange(extent) * 1001, *(torch.full([64], 9, dtype=dtype) for dtype in dtypes.values())]
    )


@pytest.mark.parametrize("dtype", ["i32", "u32"])
def test_an_index_that_wraps_keeps_its_meaning(dtype, agree):
    """Neither a bound nor a widened index may take it for a straight line."""
    w = Writer()
    data, out, first, limit = w.param("*i32"), w.param("*i32", "storage 1"), w.param("i32"), w.param("i32")
    lane = w.index([100], 0)
    index = w.cast(w.op("add", lane, first), dtype)
    w.store(w.op("offset", out, lane), lane, w.op("lt", index, w.cast(limit, dtype)))
    least = -(2**31) if dtype == "i32" else 0
    wide = w.op("sub", w.cast(index, "i64"), least)
    loaded = w.load(w.op("offset", data, wide), w.op("lt", wide, 100))
    w.store(w.op("offset", out, w.op("add", lane, 100)), loaded)
    for start in (2**31 - 37, -37, -(2**31), 0):
        for end in (50, 2**31 - 20, -20):
            agree(
                w.text(),
                (1,),
                [torch.arange(1, 101, dtype=torch.int32), torch.zeros(200, dtype=torch.int32), start, end],
            )


@pytest.mark.parametrize("lanes", [1, 5, 16, 100])
def test_a_failed_assertion_comes_between_the_accesses_around_it(lanes, run_here):
    w = Writer()
    indices, table, out = (w.param("*i32", f"storage {index}") for index in range(3))
    lane = w.index([lanes], 0)
    index = w.load(w.op("offset", indices, lane))
    w.store(w.op("offset", out, lane), index)
    w.inst('assert 0 assertion "beyond the table"', [w.op("lt", index, 1000)])
    w.store(w.op("offset", out, lane), w.load(w.op("offset", table, index)))
    data, wanted, result = (
        fenced(torch.int32),
        torch.full([lanes], 57, dtype=torch.int32),
        torch.zeros(lanes, dtype=torch.int32),
    )
    run_here(w.text(), (1,), [wanted, data, result])
    assert result.tolist() == [7] * lanes
    wanted[-1] = len(data)
    with pytest.raises(Exception, match="beyond the table"):
        run_here(w.text(), (1,), [wanted, data, result])
    assert torch.equal(result, wanted)


@pytest.mark.parametrize("start", [0, 3, 8])
def test_an_output_larger_than_the_caches_at_any_alignment(start, run_here):
    w = Writer()
    out, size = w.param("*i32"), w.param("i32")
    at = w.op("add", w.op("mul", w.value("program_id 0", [], "i32", ()), 1024), w.index([1024], 0))
    w.store(w.op("offset", out, at), at, w.op("lt", at, size))
    count = 7_000_001
    result = torch.full([count + 32], -1, dtype=torch.int32)
    run_here(w.text(), (count // 1024 + 1,), [result[start:], count])
    assert torch.equal(result[start : start + count], torch.arange(count, dtype=torch.int32))
    assert (result == -1).sum() == 32
