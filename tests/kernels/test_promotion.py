"""The type in which operands of different types meet, by Triton 3.6's rules."""

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_within, i32, record, run
from .dtypes import DTYPES, FLOATS, UNSIGNED, bits, edges, name, sample, wrapped


def common_type(a, b):
    for winner in (torch.float64, torch.float32, torch.float16):
        if winner in (a, b):
            return winner
    if torch.bfloat16 in (a, b):
        return a if a == b else torch.float32
    return max(a, b, key=lambda dtype: (bits(dtype), dtype in UNSIGNED))


def convert(x, dtype):
    if dtype not in FLOATS:
        return wrapped(x.tolist(), dtype)
    return x.double() if dtype == torch.float64 else x.float().to(dtype)


def difference(a, b, dtype):
    a, b = convert(a, dtype), convert(b, dtype)
    return a - b if dtype in FLOATS else wrapped(map(int.__sub__, a.tolist(), b.tolist()), dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_tile_with_a_tile_of_every_type(device, dtype):
    @triton.jit
    def meet(log, a, source):
        return record(log, a - tl.load(source + tl.arange(0, 16)))

    @triton.jit
    def kernel(log, source, b1, s8, s16, s32, s64, u8, u16, u32, u64, f16, bf16, f32, f64):
        a = tl.load(source + tl.arange(0, 16))
        log = meet(log, a, b1)
        log = meet(meet(meet(meet(log, a, s8), a, s16), a, s32), a, s64)
        log = meet(meet(meet(meet(log, a, u8), a, u16), a, u32), a, u64)
        log = meet(meet(meet(meet(log, a, f16), a, bf16), a, f32), a, f64)

    a, others = edges(dtype).roll(5), [edges(other) for other in DTYPES]
    want = [difference(a, b, common_type(dtype, b.dtype)) for b in others]
    assert_all_same(run(kernel, device, a, *others), want)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_literal_of_no_higher_kind_takes_the_tiles_type(device, dtype):
    @triton.jit
    def kernel(log, source):
        a = tl.load(source + tl.arange(0, 16))
        log = record(log, a - True)
        log = record(log, a - 100)
        log = record(log, 100 - a)
        log = record(log, a - 0.375)
        log = record(log, tl.where(a == a, a, 3))

    a = sample((16,), dtype)
    whole = torch.int32 if dtype == torch.bool else dtype
    real = dtype if dtype in FLOATS else torch.float32
    hundred = torch.full((16,), 100)
    want = [difference(a, torch.ones(16, dtype=torch.bool), dtype), difference(a, hundred, whole)]
    want += [difference(hundred, a, whole), difference(a, torch.full((16,), 0.375), real), convert(a, whole)]
    assert_all_same(run(kernel, device, a), want)


def test_literal_keeps_its_precision_beside_fp64(device):
    @triton.jit
    def kernel(log, source):
        a = tl.load(source + tl.arange(0, 16))
        log = record(log, a * 0.1)
        log = record(log, a + 1e-300)
        log = record(log, tl.full((16,), 0.1, tl.float64))

    a = sample((16,), torch.float64)
    assert_all_same(run(kernel, device, a), [a * 0.1, a + 1e-300, torch.full_like(a, 0.1)])


def test_argument_takes_part_in_promotion(device):
    @triton.jit
    def kernel(log, bytes, halves, whole, real, flag):
        small, half = tl.load(bytes + tl.arange(0, 16)), tl.load(halves + tl.arange(0, 16))
        log = record(log, small * whole)
        log = record(log, half * real)
        log = record(log, half + whole)
        log = record(log, small + flag)

    small, half = edges(torch.int8), sample((16,), torch.float16)
    want = [small.int() * 1000, half.float() * 0.25, half + 1000, small + 1]
    assert_all_same(run(kernel, device, small, half, 1000, 0.25, True), want)


def test_argument_is_typed_by_its_value(device):
    @triton.jit
    def kernel(log, argument):
        record(log, argument)

    cases = [(True, torch.bool), (False, torch.bool), (0.1, torch.float32), (-0.0, torch.float32)]
    cases += [(value, torch.int32) for value in (0, 1, 16, -1, -16, 2**31 - 1, -(2**31))]
    cases += [(value, torch.int64) for value in (2**31, 2**32 + 1, -(2**31) - 1, -(2**63))]
    cases += [(2**63, torch.uint64), (2**64 - 1, torch.uint64)]
    got = [run(kernel, device, value)[0] for value, _ in cases]
    assert_all_same(got, [torch.tensor(value, dtype=dtype) for value, dtype in cases])


def test_argument_is_typed_by_its_annotation(device):
    @triton.jit
    def kernel(log, a: tl.int8, b: tl.uint16, c: tl.int64, d: tl.float64, e: tl.float16, f: tl.bfloat16):
        record(record(record(record(record(record(log, a), b), c), d), e), f)

    values = [-3, 65535, -5, 0.1, 1.5, -2.5]
    dtypes = [torch.int8, torch.uint16, torch.int64, torch.float64, torch.float16, torch.bfloat16]
    want = [torch.tensor(value, dtype=dtype) for value, dtype in zip(values, dtypes, strict=True)]
    assert_all_same(run(kernel, device, *values), want)


@pytest.mark.parametrize("value", [0, 1, 16, 5])
def test_special_value_of_an_argument_changes_no_meaning(device, value):
    @triton.jit
    def kernel(log, bytes, n):
        small = tl.load(bytes + tl.arange(0, 16))
        log = record(log, (tl.arange(0, 16) + 2**30).to(tl.int32) * (n.to(tl.int64) + 3))
        log = record(log, small + n)
        log = record(log, (n - 20) // 3)
        log = record(log, n[None])

    small = edges(torch.int8)
    want = [(torch.arange(16) + 2**30) * (value + 3), small.int() + value, i32(-((20 - value) // 3)), i32([value])]
    assert_all_same(run(kernel, device, small, value), want)


def test_comparison_converts_as_c_does(device):
    @triton.jit
    def kernel(log, source):
        a = tl.load(source + tl.arange(0, 16))
        log = record(log, a < tl.full((16,), 5, tl.uint32))
        log = record(log, a < tl.full((16,), 5, tl.uint16))
        log = record(log, a.to(tl.uint32) < tl.full((16,), 5, tl.int64))
        log = record(log, a.to(tl.int8) < 200)
        log = record(log, a < 2.5)

    a = edges(torch.int32)
    small = (a >= 0) & (a < 5)
    assert_all_same(run(kernel, device, a), [small, a < 5, small, torch.ones(16, dtype=torch.bool), a < 3])


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.uint32, torch.float16, torch.bfloat16], ids=name)
def test_true_division_is_in_fp32(device, dtype):
    @triton.jit
    def kernel(log, source):
        a = tl.load(source + tl.arange(0, 16))
        record(record(log, a / 3), 100 / a)

    a = sample((16,), dtype)
    third, inverse = run(kernel, device, a)
    assert third.dtype == inverse.dtype == torch.float32
    assert_within(third, a.double() / 3, ulps=2)
    assert_within(inverse, 100 / a.double(), ulps=2)
