"""Conversions between every two types, by value and by bits."""

import math

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, record, run
from .dtypes import DTYPES, FLOATS, INTEGERS, bits, bounds, edges, language_dtype, name, wrapped


@triton.jit
def cast_to_all(log, source, N: tl.constexpr):
    x = tl.load(source + tl.arange(0, N))
    log = record(log, x.to(tl.int1))
    log = record(log, x.to(tl.int8))
    log = record(log, x.to(tl.int16))
    log = record(log, x.to(tl.int32))
    log = record(log, x.to(tl.int64))
    log = record(log, x.to(tl.uint8))
    log = record(log, x.to(tl.uint16))
    log = record(log, x.to(tl.uint32))
    log = record(log, x.to(tl.uint64))
    log = record(log, x.to(tl.float16))
    log = record(log, x.to(tl.bfloat16))
    log = record(log, tl.cast(x, tl.float32))
    log = record(log, x.cast(tl.float64))


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS], ids=name)
def test_integer_to_every_type(device, dtype):
    ties = [257, 259, 2049, 2051, 65519, 65520, 2**24 + 1, 2**24 + 3, 2**53 + 1, 2**53 + 3, 2**62 + 2**38 + 1]
    x = torch.cat([edges(dtype), wrapped([*ties, 256, -256, 65536, 2**32, 2**63 + 2**39 + 1], dtype)])
    want = [torch.tensor([value != 0 for value in x.tolist()])]
    want += [wrapped(x.tolist(), target) for target in INTEGERS]
    want += [x.float().half(), x.float().bfloat16(), x.float(), x.double()]
    assert_all_same(run(cast_to_all, device, x, 32), want)


@pytest.mark.parametrize("dtype", FLOATS, ids=name)
def test_float_to_every_type(device, dtype):
    fractions = [0.5, -0.5, 0.999, -0.999, 1.5, 2.5, -1.5, 126.9, -128.5, 200.5, 255.9, 32767.5, -32768.0, 40000.5]
    large = [65504.0, 65519.9, 65520.0, 2.0**31 - 128, -(2.0**31), 3e9, 2.0**40 + 0.5, -(2.0**63), 2.0**63, 1.8e19]
    ties = [1 + k * 2.0**-place for place in (8, 11, 24) for k in (1, 3)] + [1 + 2.0**-11 + 2.0**-20, 3.3962e38]
    tiny = [sign * k * 2.0**-place for sign in (1, -1) for place in (25, 134, 150) for k in (1, 3)]
    others = fractions + large + ties + tiny + [1e-300, 1e300, -1e39, 2.0**-14 - 2.0**-26]
    x = torch.cat([edges(dtype), torch.tensor(others, dtype=torch.float64).to(dtype)])
    got = dict(zip(DTYPES, run(cast_to_all, device, x, 64), strict=True))
    assert_same(got[torch.bool], x != 0)
    for target in FLOATS:
        assert_same(got[target], x.double() if target == torch.float64 else x.float().to(target), name(target))
    for target in INTEGERS:
        least, greatest = bounds(target)
        lanes = zip(got[target].tolist(), x.tolist(), strict=True)
        defined = [(cast, int(real)) for cast, real in lanes if math.isfinite(real) and least <= int(real) <= greatest]
        assert got[target].dtype == target
        assert [cast for cast, _ in defined] == [whole for _, whole in defined], name(target)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=name)
def test_every_sixteen_bit_float_widens_and_narrows(device, dtype):
    @triton.jit
    def convert(source, out):
        at = tl.program_id(0) * 2048 + tl.arange(0, 2048)
        tl.store(out + at, tl.load(source + at))

    narrow = torch.arange(1 << 16).to(torch.int16).view(dtype)
    wide = torch.empty(1 << 16, device=device)
    convert[(32,)](narrow.to(device), wide)
    assert_same(wide, narrow.float())
    halfway = (narrow.double() / 2 + narrow.roll(1).double() / 2).float()
    out = torch.empty(1 << 16, dtype=dtype, device=device)
    convert[(32,)](halfway.to(device), out)
    assert_same(out, halfway.to(dtype))


def test_nan_with_a_low_payload_stays_nan(device):
    x = wrapped([0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF] * 16, torch.int32).view(torch.float32)
    got = run(cast_to_all, device, x, 64)
    assert [value.isnan().all().item() for value in got[-4:]] == [True] * 4


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS], ids=name)
def test_bitcast(device, dtype):
    @triton.jit
    def kernel(log, source, FIRST: tl.constexpr, LAST: tl.constexpr):
        x = tl.load(source + tl.arange(0, 16))
        log = record(log, x.to(FIRST, bitcast=True))
        log = record(log, x.to(LAST, bitcast=True))
        log = record(log, x.to(LAST, bitcast=True).to(x.dtype, bitcast=True))

    others = [other for other in DTYPES if other != dtype and bits(other) == bits(dtype)]
    x, first, last = edges(dtype), others[0], others[-1]
    got = run(kernel, device, x, language_dtype(first), language_dtype(last))
    assert_all_same(got, [x.view(first), x.view(last), x])


def test_a_chain_of_casts_keeps_each_step(device):
    @triton.jit
    def kernel(log, reals, wholes):
        x, n = tl.load(reals + tl.arange(0, 16)), tl.load(wholes + tl.arange(0, 16))
        log = record(log, x.to(tl.float16).to(tl.float32))
        log = record(log, (x.to(tl.bfloat16) * 3).to(tl.float32) * 5)
        log = record(log, n.to(tl.int8).to(tl.int64))
        log = record(log, n.to(tl.int8).to(tl.uint16).to(tl.int32))
        log = record(log, n.to(tl.uint32).to(tl.int64))
        log = record(log, n.to(tl.int1).to(tl.float32))
        log = record(log, (n >> 1).to(tl.float32).to(tl.int32))
        log = record(log, (n + 1).to(tl.int64))

    x, n = edges(torch.float32), edges(torch.int32)
    want = [x.half().float(), (x.bfloat16() * 3).float() * 5, n.char().long(), n.char().int() & 0xFFFF]
    want += [n.long() & 0xFFFFFFFF, (n != 0).float(), (n >> 1).float().int(), (n + 1).long()]
    assert_all_same(run(kernel, device, x, n), want)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64, torch.bfloat16, torch.float32], ids=name)
def test_anything_stored_to_bool_tests_for_nonzero(device, dtype):
    @triton.jit
    def kernel(source, flags):
        at = tl.arange(0, 16)
        tl.store(flags + at, tl.load(source + at))
        tl.store(flags + 16, 512)

    x, flags = edges(dtype), torch.zeros(17, dtype=torch.bool, device=device)
    kernel[(1,)](x.to(device), flags)
    assert flags.view(torch.uint8).tolist() == [int(value != 0) for value in x.tolist()] + [1]


def test_any_nonzero_byte_loads_as_true(device):
    @triton.jit
    def kernel(log, flags):
        flag = tl.load(flags + tl.arange(0, 16))
        log = record(log, flag.to(tl.int32))
        log = record(log, ~flag)

    raw = edges(torch.uint8)
    assert_all_same(run(kernel, device, raw.to(device).view(torch.bool)), [(raw != 0).int(), raw == 0])


def test_pointer_cast_to_another_type(device):
    @triton.jit
    def kernel(log, source):
        log = record(log, tl.load(source.to(tl.pointer_type(tl.uint8)) + tl.arange(0, 64)))
        log = record(log, tl.load((source + tl.arange(0, 16)).to(tl.pointer_type(tl.int16)) + 1))
        log = record(log, (source + 3).to(tl.int64) - source.to(tl.int64))

    x = edges(torch.int32)
    assert_all_same(run(kernel, device, x), [x.view(torch.uint8), x.view(torch.int16)[1::2], torch.tensor(12)])
