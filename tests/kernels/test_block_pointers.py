"""Block pointers: windows that move, and are checked along the axes that a kernel names."""

import pytest
import rutile as triton
import rutile.language as tl
import torch
import torch.nn.functional as F

from .checks import assert_same, places
from .dtypes import name, sample
from .matrices import on_hopper_too, product, small

pytestmark = on_hopper_too


@triton.jit
def window_kernel(source, out, shape, strides, offsets, BLOCK: tl.constexpr, CHECK: tl.constexpr, PAD: tl.constexpr):
    block = tl.make_block_ptr(source, shape, strides, offsets, BLOCK, [axis for axis in range(len(BLOCK))][::-1])
    tl.store(out + places(BLOCK), tl.load(block, boundary_check=CHECK, padding_option=PAD))


def window(source, shape, offsets, block, check, padding=""):
    out = torch.empty(block, dtype=source.dtype, device=source.device)
    window_kernel[(1,)](source, out, tuple(shape), source.stride(), offsets, block, check, padding)
    return out


@pytest.mark.parametrize("padding, fill", [("", 0), ("zero", 0), ("nan", torch.nan)])
def test_lanes_outside_on_any_side_are_padding(device, padding, fill):
    x = sample((5, 6), torch.float32)
    for row, column in [(-2, -3), (3, 2), (18, 0)]:
        want = F.pad(x, (20, 20, 20, 20), value=fill)[20 + row : 24 + row, 20 + column : 28 + column]
        assert_same(window(x.to(device), x.shape, (row, column), (4, 8), (0, 1), padding), want)


def test_an_axis_that_is_not_named_is_not_checked(device):
    x = sample((4, 8), torch.int16)
    assert_same(window(x.to(device), (3, 2), (0, 0), (4, 8), (0,)), F.pad(x[:3], (0, 0, 0, 1)))


@pytest.mark.parametrize("shape", [(9,), (3, 5, 6)], ids=name)
def test_ranks_and_strides(device, shape):
    x = sample(shape[::-1], torch.int64).permute(*reversed(range(len(shape))))
    want = F.pad(x, (0, 4) * len(shape))[(slice(2, 6),) * len(shape)]
    rank = len(shape)
    assert_same(window(x.to(device), shape, (2,) * rank, (4,) * rank, tuple(range(rank))), want)


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16], ids=name)
def test_stores_stay_inside(device, dtype):
    @triton.jit
    def kernel(source, out):
        at = tl.make_block_ptr(out, (5, 6), (8, 1), (2, 4), (4, 4), (1, 0))
        tl.store(at, tl.load(source + places((4, 4))).to(at.dtype.element_ty), boundary_check=(0, 1))
        tl.store(at.advance((-5, -7)), tl.full((), 1, at.type.element_ty.element_ty), boundary_check=(1, 0))

    x, out = sample((4, 4), dtype), torch.zeros(8, 8, dtype=dtype, device=device)
    kernel[(1,)](x.to(device), out)
    want = torch.zeros(8, 8, dtype=dtype)
    want[2:5, 4:6], want[0, 0] = x[:3, :2], 1
    assert_same(out, want)


def test_through_branches_loops_and_calls(device):
    @triton.jit
    def further(block, by):
        return tl.advance(block, (by,))

    @triton.jit
    def kernel(a, b, out, trips):
        block = tl.make_block_ptr(a, (40,), (1,), (0,), (8,), (0,))
        if tl.program_id(0) == 1:
            block = tl.make_block_ptr(b, (9,), (2,), (1,), (8,), (0,))
        for trip in range(trips):
            block = further(block, trip)
        tl.store(out + tl.program_id(0) * 8 + tl.arange(0, 8), tl.load(block, boundary_check=(0,)))

    a, b, out = sample((40,)), sample((40,), seed=1), torch.empty(2, 8, dtype=torch.int32, device=device)
    kernel[(2,)](a.to(device), b.to(device), out, 3)
    assert_same(out, torch.stack([a[3:11], F.pad(b[8:18:2], (0, 3))]))


@pytest.mark.parametrize("mnk", [(64, 32, 96), (70, 40, 50)], ids=name)
def test_matmul(device, mnk):
    @triton.jit
    def kernel(a, b, out, M, N, K):
        m, n = tl.program_id(0) * 64, tl.program_id(1) * 32
        left = tl.make_block_ptr(a, (M, K), (K, 1), (m, 0), (64, 32), (1, 0))
        right = tl.make_block_ptr(b, (K, N), (1, K), (0, n), (32, 32), (0, 1))
        acc = tl.zeros((64, 32), tl.float32)
        for _ in range(0, K, 32):
            acc = tl.dot(tl.load(left, boundary_check=(0, 1)), tl.load(right, boundary_check=(0, 1)), acc)
            left, right = tl.advance(left, (0, 32)), tl.advance(right, (32, 0))
        tl.store(tl.make_block_ptr(out, (M, N), (N, 1), (m, n), (64, 32), (1, 0)), acc, boundary_check=(0, 1))

    m, n, k = mnk
    a, b, out = small((m, k), torch.float16), small((n, k), torch.float16, 1), torch.empty(m, n, device=device)
    kernel[(triton.cdiv(m, 64), triton.cdiv(n, 32))](a.to(device), b.to(device), out, m, n, k)
    assert_same(out, product(a, b.T, torch.float32))
