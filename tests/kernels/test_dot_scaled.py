"""Products in the microscaling formats, and the rare 8-bit floats."""

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, places, record, run
from .dtypes import name, sample

E2M1 = torch.tensor([sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])
TYPES = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "bf16": torch.bfloat16, "fp16": torch.float16}


def operand(format, seed, along_k):
    """A matrix of 16 by 64 as it is passed, and its values."""
    codes = sample((16, 64), torch.int64, seed) % 16
    if format != "e2m1":
        return E2M1[codes].to(TYPES[format]), E2M1[codes]
    packed = codes[:, ::2] + 16 * codes[:, 1::2] if along_k else codes[::2] + 16 * codes[1::2]
    return packed.to(torch.uint8), E2M1[codes]


def scales(kind, seed):
    if kind is None:
        return None, 1
    if kind == "e4m3":
        factors = E2M1[sample((16, 4), torch.int64, seed) % 8]
        return factors.to(torch.float8_e4m3fn), factors.repeat_interleave(16, 1)
    exponents = sample((16, 2), torch.int64, seed) % 4 + 125
    exponents[seed, 0] = 255
    factors = torch.where(exponents == 255, torch.nan, 2.0 ** (exponents - 127))
    return exponents.to(torch.uint8), factors.repeat_interleave(32, 1)


@triton.jit
def whole(given):
    return None if given[0] is None else tl.load(given[0] + places(given[1]))


@pytest.mark.parametrize(
    "left, right, left_scale, right_scale, along_k",
    [
        ("e2m1", "e2m1", "e8m0", "e8m0", True),
        ("e2m1", "e2m1", "e4m3", "e4m3", False),
        ("e4m3", "bf16", "e8m0", None, True),
        ("fp16", "e5m2", None, "e8m0", True),
    ],
)
def test_formats(device, left, right, left_scale, right_scale, along_k):
    @triton.jit
    def kernel(out, a, s, b, t, LEFT: tl.constexpr, RIGHT: tl.constexpr, K: tl.constexpr):
        ones = tl.full((16, 16), 1, tl.float32)
        product = tl.dot_scaled(whole(a), whole(s), LEFT, whole(b).T, whole(t), RIGHT, ones, lhs_k_pack=K, rhs_k_pack=K)
        tl.store(out + places((16, 16)), product)

    given, values = zip(
        operand(left, 1, along_k),
        scales(left_scale, 2),
        operand(right, 3, along_k),
        scales(right_scale, 4),
        strict=True,
    )
    given = [(None, None) if x is None else (x.to(device), tl.constexpr(tuple(x.shape))) for x in given]
    out = torch.empty(16, 16, device=device)
    kernel[(1,)](out, *given, left, right, along_k)
    torch.testing.assert_close(out.cpu(), (values[0] * values[1]) @ (values[2] * values[3]).T + 1, equal_nan=True)


@triton.jit
def conversions(log, codes, x, TYPE: tl.constexpr):
    at = tl.arange(0, 256)
    narrow = tl.load(codes + at).to(TYPE, bitcast=True)
    for value in (narrow, -narrow, tl.load(x + at).to(TYPE), tl.load(x + at).to(TYPE, fp_downcast_rounding="rtz")):
        log = record(log, value.to(tl.float32))


@pytest.mark.parametrize(
    "own, like", [(tl.float8e4b8, torch.float8_e4m3fnuz), (tl.float8e5b16, torch.float8_e5m2fnuz)], ids=name
)
def test_floats_without_negative_zero(device, own, like):
    codes = torch.arange(256, dtype=torch.uint8)
    values = codes.view(like).float()
    x = values * 1.12
    x[:3] = torch.tensor([-1e-20, 1e9, -torch.inf])
    nearest = x.clamp(-values[127], values[127]).to(like).float()
    floors = values[torch.searchsorted(values[:128], x.abs(), right=True) - 1].copysign(x) + 0
    wanted = [values, 0 - values, nearest, torch.where(x.isnan(), x, floors)]
    assert_all_same(run(conversions, device, codes, x, own), wanted)


def test_the_float_that_is_half_of_an_fp16_with_one_exponent_bit_less(device):
    codes = torch.arange(256, dtype=torch.int16)
    values = ((codes & 0x80) << 8 | (codes & 0x7F) << 7).view(torch.float16).float()
    got = run(conversions, device, codes.to(torch.uint8), values * 1.01, tl.float8e4b15)
    assert_all_same(got, [values, -values, values.clamp(-1.75, 1.75), values.clamp(-1.75, 1.75)])


def test_rare_floats_are_arguments_and_factors(device):
    @triton.jit
    def kernel(out, x):
        tile = tl.load(x + places((16, 16)))
        tl.store(out + places((16, 16)), tl.dot(tile, tile))

    x, out = (sample((16, 16)) // 8).float(), torch.empty(16, 16, device=device)
    kernel[(1,)](out, x.to(torch.float8_e4m3fnuz).to(device))
    assert_same(out + 0, x @ x + 0)
