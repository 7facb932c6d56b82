"""Tiles, tensors and kernels that are far larger than usual."""

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, i32, places, record, run
from .dtypes import sample


def test_tile_larger_than_the_default_shared_memory(device):
    @triton.jit
    def kernel(source, out):
        x = tl.load(source + places((128, 64)))
        tl.store(out + places((64, 128)), x.T - tl.sum(x, 0)[:, None])

    x, out = sample((128, 64), torch.int64), torch.zeros(64, 128, dtype=torch.int64, device=device)
    kernel[(1,)](x.to(device), out, num_warps=32)
    assert_same(out, (x - x.sum(0)).T)


def test_one_long_row(device):
    @triton.jit
    def kernel(data, n):
        at = tl.arange(0, 65536)
        x = tl.load(data + at, mask=at < n)
        tl.store(data + at, tl.cumsum(x, 0) - tl.max(x), mask=at < n)

    x = sample((50000,))
    data = x.to(device, copy=True)
    kernel[(1,)](data, 50000, num_warps=32)
    assert_same(data, i32(x.cumsum(0) - x.max()))


@pytest.mark.parametrize("dtype, start", [(torch.int8, 2**31), (torch.int32, 2**29 - 256)], ids=["elements", "bytes"])
def test_offsets_past_two_to_the_thirty_one(device, dtype, start):
    @triton.jit
    def kernel(data, start):
        at = start + tl.arange(0, 512)
        tl.store(data + at, tl.load(data + at) + 1)

    # Only the pages that are touched take up the host's memory.
    x, data = sample((512,), dtype), torch.empty(start + 512, dtype=dtype, device=device)
    data[start:] = x
    kernel[(1,)](data, start)
    assert_same(data[start:], x + 1)


def test_long_unrolled_loop(device):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + tl.arange(0, 64))
        for step in tl.static_range(600):
            x = (x * 3) ^ step
        record(log, x)

    start = x = sample((64,))
    for step in range(600):
        x = (x * 3) ^ step
    assert_all_same(run(kernel, device, start), [x])
