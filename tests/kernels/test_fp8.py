"""Floats of eight bits: every value, and every boundary between two of them."""

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_same
from .dtypes import FLOATS, name
from .matrices import E4M3, E5M2, on_hopper_too

pytestmark = [on_hopper_too, pytest.mark.parametrize("fp8", [E4M3, E5M2], ids=name)]


def every(fp8):
    return torch.arange(256, dtype=torch.uint8).view(fp8)


def saturated(values, fp8):
    """PyTorch's own conversion overflows where Triton's saturates."""
    return values.float().clamp(-torch.finfo(fp8).max, torch.finfo(fp8).max).to(fp8).float()


@triton.jit
def convert_kernel(source, out, n, ROUNDING: tl.constexpr):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(out + at, tl.load(source + at, at < n).to(out.dtype.element_ty, ROUNDING), at < n)


def convert(device, values, dtype, rounding=None):
    out = torch.empty(values.shape, dtype=dtype, device=device)
    convert_kernel[(triton.cdiv(len(values), 512),)](values.to(device), out, len(values), rounding)
    return out.cpu()


def test_widening_is_exact(device, fp8):
    for dtype in FLOATS:
        assert_same(convert(device, every(fp8), dtype), every(fp8).to(dtype))


def boundaries(fp8, dtype):
    """Each value, each midpoint between two, their neighbours in `dtype`, and what lies beyond them all."""
    finite = every(fp8)[:128].float().nan_to_num(0, 0).unique()
    beyond = torch.tensor([finite[-1] * 1.06, finite[-1] * 1.13, 3e38, 1e-30])
    points = torch.cat([finite, (finite[1:] + finite[:-1]) / 2, beyond]).to(dtype)
    near = [points.nextafter(torch.tensor(side, dtype=dtype)) for side in (0, torch.inf)]
    positive = torch.cat([points, *near, torch.tensor([torch.inf, torch.nan], dtype=dtype)])
    return torch.cat([positive, -positive])


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=name)
def test_narrowing_rounds_to_nearest_even_and_saturates(device, fp8, dtype):
    values = boundaries(fp8, dtype)
    assert_same(convert(device, values, fp8).float(), saturated(values, fp8))


def test_narrowing_towards_zero(device, fp8):
    values, finite = boundaries(fp8, torch.float32), every(fp8)[:128].float().nan_to_num(0, 0).unique()
    below = finite[torch.bucketize(values.abs(), finite, right=True) - 1].copysign(values)
    assert_same(convert(device, values, fp8, "rtz").float(), torch.where(values.isnan(), values, below))


def test_between_the_two_types(device, fp8):
    other = E5M2 if fp8 == E4M3 else E4M3
    assert_same(convert(device, every(fp8), other).float(), saturated(every(fp8), other))


def test_moving_keeps_the_bits(device, fp8):
    @triton.jit
    def kernel(source, out):
        at = tl.arange(0, 256)
        x = tl.load(source + at, at < 250, other=1.5).reshape(16, 16).T.ravel()
        tl.static_assert(x.dtype.is_fp8() and x.dtype.primitive_bitwidth == 8)
        tl.store(out + at, tl.where(at == 3, tl.zeros_like(x), x).to(tl.uint8, bitcast=True))

    out, want = torch.empty(256, dtype=torch.uint8, device=device), torch.arange(256, dtype=torch.uint8)
    kernel[(1,)](every(fp8).to(device), out)
    want[250:], want[48] = torch.tensor(1.5).to(fp8).view(torch.uint8), 0
    assert_same(out, want.view(16, 16).T.flatten())


def test_arithmetic(device, fp8):
    @triton.jit
    def kernel(source, out):
        at = tl.arange(0, 256)
        x = tl.load(source + at)
        tl.static_assert((x * 3).dtype == x.dtype and (x + x.to(tl.float16)).dtype == tl.float16)
        results = tl.abs(x), -x, x * 3, x * x.to(tl.float32), x > 1, tl.max(x)
        for index in tl.static_range(len(results)):
            tl.store(out + index * 256 + at, results[index])

    out, x = torch.empty(6, 256, device=device), every(fp8).float()
    kernel[(1,)](every(fp8).to(device), out)
    top = x[~x.isnan()].max().expand(256)
    assert_same(out, torch.stack([x.abs(), -x, saturated(x * 3, fp8), x * x, (x > 1).float(), top]))
