"""Kernels that stop: failed assertions, and accesses outside every argument."""

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_same, i32
from .dtypes import sample


@triton.jit
def checked_gather(table, indices, out, n, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    index = tl.load(indices + at, mask=at < n, other=-1)
    tl.device_assert((index >= 0) & (index < size), 'no such "row" %s\n', mask=at < n)
    tl.store(out + at, tl.load(table + index, mask=at < n), mask=at < n)


@pytest.mark.parametrize("block", [8, 100, 512])
def test_assertion_that_holds_changes_nothing(device, block):
    table, indices = sample((100,)), sample((300,), torch.int64, seed=1) + 50
    out = torch.zeros(300, dtype=torch.int32, device=device)
    checked_gather[(triton.cdiv(300, block),)](table.to(device), indices.to(device), out, 300, 100, block, debug=True)
    assert_same(out, table[indices])


@pytest.mark.parametrize("block, lane", [(8, 299), (100, 199), (512, 0), (512, 257)])
def test_one_false_lane_stops_the_launch_before_its_access(executor, block, lane):
    if executor == "cuda":
        pytest.skip("a failed assertion ends the process's use of the GPU")
    table, indices, out = sample((100,)), torch.zeros(300, dtype=torch.int64), i32([0] * 300)
    indices[lane] = 2**44
    with pytest.raises(AssertionError, match='no such "row" %s'):
        checked_gather[(triton.cdiv(300, block),)](table, indices, out, 300, 100, block, debug=True)


def test_assertion_is_checked_only_where_it_is_reached(device):
    @triton.jit
    def kernel(out, never):
        for _ in range(never):
            tl.device_assert(never > 0, "in a loop")
        if never > 0:
            assert never > 5, "in a branch"
        if never == 0:
            tl.store(out, 1)
            return
        assert never > 9, "after a return"

    out = i32([0]).to(device)
    kernel[(1,)](out, 0, debug=True)
    assert out.item() == 1


@pytest.mark.parametrize("start, target", [(1, 0), (0, -1)])
def test_access_outside_every_argument_names_its_line(executor, start, target):
    if executor not in ("interpreter", "simulator"):
        pytest.skip("machine code does not check its addresses")

    @triton.jit
    def kernel(data, start, target):
        tl.store(data + target + tl.arange(0, 64), tl.load(data + start + tl.arange(0, 64)))

    with pytest.raises(IndexError, match=r"test_faults\.py:\d+"):
        kernel[(1,)](sample((64,)), start, target)
