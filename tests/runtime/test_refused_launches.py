"""A launch that cannot go ahead says why and where, and changes nothing."""

import re

import pytest
import rutile as triton
import rutile.language as tl
import torch


@triton.jit
def fill(out, count: tl.int32, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 1, mask=at < count)


def marked(message):
    """The source text that follows each caret."""
    pairs = re.findall(r"\d+ \| (.*)\n +\| ( *)\^", message)
    return [line[len(indent) :] for line, indent in pairs]


def test_the_error_shows_the_launch_and_the_parameter():
    with pytest.raises(TypeError) as caught:
        fill[(1,)](torch.zeros(4), BLOCK=4)
    message = str(caught.value)
    assert message.startswith("cannot launch fill: the argument `count` is missing")
    assert f"{__file__}:{caught.tb.tb_lineno}:9" in message
    assert marked(message) == ["fill[(1,)](torch.zeros(4), BLOCK=4)", "count: tl.int32, BLOCK: tl.constexpr):"]


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"out": [1.0, 2.0]}, TypeError, "`out` is of type list; expected a tensor"),
        ({"out": torch.zeros(4, dtype=torch.complex64)}, TypeError, "`out` has the dtype torch.complex64"),
        ({"out": torch.zeros(4, device="meta")}, TypeError, "`out` is on the device meta; expected cpu or cuda"),
        ({"out": torch.zeros(4).to_sparse()}, TypeError, "`out` has no memory"),
        ({"count": 2.5}, TypeError, "`count` is the float 2.5; its annotation expects i32"),
        ({"count": 2**40}, TypeError, "`count` is 1099511627776; its annotation expects i32"),
        ({"count": 2**70}, OverflowError, "must fit in 64 bits"),
        ({"BLOCK": torch.tensor(4)}, TypeError, "`BLOCK` is of type torch.Tensor; a constexpr must be"),
        ({"BLOCK": 2**200}, TypeError, "must fit in 128 bits"),
        ({"BLOCK": {}}, TypeError, "`BLOCK` is of type dict"),
        ({"BLOK": 4}, TypeError, r"unknown keyword `BLOK`: expected a parameter \(out, count, BLOCK\)"),
        ({"num_warps": 3}, ValueError, "num_warps must be a power of two"),
        ({"num_warps": 64}, triton.OutOfResources, "threads, Required: 2048, Hardware limit: 1024"),
    ],
)
def test_bad_arguments(change, error, text):
    out = torch.zeros(4)
    with pytest.raises(error, match=text):
        fill[(1,)](**{"out": out, "count": 4, "BLOCK": 4} | change)
    assert not out.any()


def test_too_many_and_repeated_arguments():
    with pytest.raises(TypeError, match="at most 3 positional arguments, and got 4"):
        fill[(1,)](torch.zeros(4), 4, 4, 4)
    with pytest.raises(TypeError, match="`count` is given twice"):
        fill[(1,)](torch.zeros(4), 4, 4, count=4)


def test_a_constant_that_holds_itself():
    endless = []
    endless.append(endless)
    with pytest.raises(TypeError, match="nested more than"):
        fill[(1,)](torch.zeros(4), 4, endless)


def test_a_tensor_whose_storage_was_freed():
    out = torch.zeros(4)
    out.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="`out` has no memory"):
        fill[(1,)](out, 4, 4)


@pytest.mark.parametrize(
    ("grid", "error"),
    [
        (4, TypeError),
        (None, TypeError),
        ((1.0,), TypeError),
        (lambda meta: meta["BLOCK"], TypeError),
        ((), ValueError),
        ((1, 1, 1, 1), ValueError),
        ((-1,), ValueError),
        ((2**31,), ValueError),
        ((2**80,), ValueError),
        ((2**31 - 1,) * 3, ValueError),
    ],
)
def test_impossible_grids(grid, error, device):
    out = torch.zeros(4, device=device)
    with pytest.raises(error, match="grid") as caught:
        fill[grid](out, 4, 4)
    assert marked(str(caught.value)) == ["fill[grid](out, 4, 4)"]
    assert not out.any()


def test_a_gpu_limits_the_grid_along_y(executor, device):
    out = torch.zeros(4, device=device)
    if executor in ("simulator", "cuda"):
        with pytest.raises(ValueError, match="65535"):
            fill[(1, 65536)](out, 4, 4)
    else:
        fill[(1, 65536)](out, 4, 4)
        assert out.all()


def test_empty_grids_and_tensors(device):
    out = torch.zeros(4, device=device)
    for grid in [(0,), (3, 0), [1, 1, 0], lambda meta: (0,)]:
        fill[grid](out, 4, 4)
    fill[(2,)](torch.zeros(0, device=device), 0, 4)
    fill[(2,)](out[4:], 0, 4)
    assert not out.any()


def test_calling_a_kernel_without_a_grid():
    with pytest.raises(RuntimeError, match=r"fill\[grid\]"):
        fill(torch.zeros(4), 4, 4)


def test_only_functions_can_be_kernels():
    with pytest.raises(TypeError, match="function made by def"):
        triton.jit(len)
