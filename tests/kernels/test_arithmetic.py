"""Operators on two values of one type, at every pair of that type's edges."""

import operator

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, assert_within, record, run
from .dtypes import DTYPES, FLOATS, INTEGERS, SIGNED, bits, bounds, edge_pairs, edges, name, wrapped

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def c_quotient(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def c_remainder(a, b):
    return a - b * c_quotient(a, b)


def lanewise(function, dtype, *operands):
    """By Python's unbounded integers."""
    return wrapped(map(function, *(operand.tolist() for operand in operands)), dtype)


@triton.jit
def load_pairs(left, right):
    at = tl.arange(0, 256)
    return tl.load(left + at), tl.load(right + at)


@pytest.mark.parametrize("dtype", INTEGERS, ids=name)
def test_integer_operators_wrap(device, dtype):
    @triton.jit
    def kernel(log, left, right):
        a, b = load_pairs(left, right)
        log = record(log, a + b)
        log = record(log, a - b)
        log = record(log, a * b)
        log = record(log, a & b)
        log = record(log, a | b)
        log = record(log, a ^ b)
        log = record(log, tl.minimum(a, b))
        log = record(log, tl.maximum(a, b))
        log = record(log, -a)
        log = record(log, ~a)
        log = record(log, tl.abs(a))
        log = record(log, (a * b + a) >> 1)
        log = record(log, tl.maximum(a + b, a - b))

    a, b = edge_pairs(dtype)
    binary = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor, min, max]
    want = [lanewise(function, dtype, a, b) for function in binary]
    want += [lanewise(function, dtype, a) for function in (operator.neg, operator.invert, abs)]
    want.append(lanewise(lambda x: x >> 1, dtype, lanewise(lambda x, y: x * y + x, dtype, a, b)))
    want.append(lanewise(max, dtype, want[0], want[1]))
    assert_all_same(run(kernel, device, a, b), want)


@pytest.mark.parametrize("dtype", INTEGERS, ids=name)
def test_integer_division_follows_c(device, dtype):
    @triton.jit
    def kernel(log, left, right):
        a, b = load_pairs(left, right)
        # The lanes that divide by zero are thrown away, and must not trap before that.
        log = record(log, tl.where(b == 0, a, a // b))
        log = record(log, tl.where(b == 0, a, a % b))
        log = record(log, a // 1)
        log = record(log, a % 1)
        log = record(log, a // 8)
        log = record(log, a % 8)
        log = record(log, a // 7)
        log = record(log, a % 7)
        if a.dtype.is_int_signed():
            log = record(log, a // -1)
            log = record(log, a % -1)
            log = record(log, a // -4)
            log = record(log, a % -4)

    a, b = edge_pairs(dtype)
    functions = (c_quotient, c_remainder)
    want = [lanewise(lambda x, y, f=f: f(x, y) if y else x, dtype, a, b) for f in functions]
    for divisor in (1, 8, 7, -1, -4) if dtype in SIGNED else (1, 8, 7):
        want += [lanewise(f, dtype, a, torch.full((256,), divisor)) for f in functions]
    assert_all_same(run(kernel, device, a, b), want)


def test_division_of_constants_follows_python(device):
    @triton.jit
    def kernel(out, a, A: tl.constexpr):
        tl.store(out, A // 2)
        tl.store(out + 1, A % 2)
        tl.store(out + 2, a // 2)
        tl.store(out + 3, a % 2)
        tl.store(out + 4, 7 % a)
        tl.store(out + 5, 8 % A)
        tl.store(out + 6, tl.cdiv(-a, 2))

    out = torch.zeros(7, dtype=torch.int32, device=device)
    kernel[(1,)](out, -7, -7)
    assert out.tolist() == [-4, 1, -3, -1, 0, -6, 4]


@triton.jit
def shifted_out(out, COUNT: tl.constexpr):
    at = tl.arange(0, 256)
    x = (at.to(out.dtype.element_ty) - tl.program_id(0)) * 16
    tl.store(out + tl.program_id(0) * 512 + at, x << COUNT)
    tl.store(out + tl.program_id(0) * 512 + 256 + at, x >> COUNT)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=name)
@pytest.mark.parametrize("beyond", [0, 9])
def test_a_product_is_shifted_out_by_a_constant(device, dtype, beyond):
    out, want = torch.ones(2, 2, 256, dtype=dtype, device=device), torch.zeros(2, 2, 256, dtype=dtype)
    shifted_out[(2,)](out, bits(dtype) + beyond)
    want[1, 1, 0] = -1
    assert torch.equal(out.cpu(), want)


@pytest.mark.parametrize("dtype", INTEGERS, ids=name)
def test_shifts(device, dtype):
    @triton.jit
    def kernel(log, left, right, TOP: tl.constexpr):
        a, count = load_pairs(left, right)
        log = record(log, a << count)
        log = record(log, a >> count)
        log = record(log, a << TOP)
        log = record(log, a >> TOP)
        log = record(log, (a << 3) >> 3)

    width = bits(dtype)
    counts = [0, 1, 2, 3, 5, width // 2, width - 2, width - 1, width, width + 1, 31, 32, 33, 64, 127]
    a = edges(dtype).repeat_interleave(16)
    count = wrapped([*counts, max(bounds(dtype)[1] // 2 + 1, 1)], dtype).repeat(16)
    want = [
        lanewise(lambda x, n: x << min(n, width), dtype, a, count),
        lanewise(lambda x, n: x >> min(n, width), dtype, a, count),
        lanewise(lambda x: x << (width - 1), dtype, a),
        lanewise(lambda x: x >> (width - 1), dtype, a),
        lanewise(lambda x: x >> 3, dtype, lanewise(lambda x: x << 3, dtype, a)),
    ]
    assert_all_same(run(kernel, device, a, count, width - 1), want)


@pytest.mark.parametrize("dtype", [torch.uint32, torch.uint64], ids=name)
def test_upper_half_of_a_product(device, dtype):
    @triton.jit
    def kernel(log, left, right):
        a, b = load_pairs(left, right)
        record(log, tl.umulhi(a, b))

    a, b = edge_pairs(dtype)
    assert_all_same(run(kernel, device, a, b), [lanewise(lambda x, y: x * y >> bits(dtype), dtype, a, b)])


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_comparisons_and_where(device, dtype):
    @triton.jit
    def kernel(log, left, right):
        a, b = load_pairs(left, right)
        log = record(log, a == b)
        log = record(log, a != b)
        log = record(log, a < b)
        log = record(log, a <= b)
        log = record(log, a > b)
        log = record(log, a >= b)
        log = record(log, ~(a < b))
        log = record(log, a == a)
        log = record(log, tl.where(a < b, a, b))

    a, b = edge_pairs(dtype)
    pairs = list(zip(a.tolist(), b.tolist(), strict=True))
    want = [torch.tensor([compare(x, y) for x, y in pairs]) for compare in COMPARISONS]
    want += [~want[2], torch.tensor([x == x for x, _ in pairs])]
    want.append(torch.tensor([x if x < y else y for x, y in pairs], dtype=dtype))
    assert_all_same(run(kernel, device, a, b), want)


def test_logic(device):
    @triton.jit
    def kernel(log, left, right):
        a, b = load_pairs(left, right)
        log = record(log, a & b)
        log = record(log, a | b)
        log = record(log, a ^ b)
        log = record(log, ~a)
        log = record(log, a and b)
        log = record(log, a or b)
        log = record(log, a & True)
        log = record(log, tl.where(a, b, ~b))
        log = record(log, tl.minimum(a, b))
        log = record(log, tl.maximum(a, b))
        log = record(log, a * b)

    a, b = edge_pairs(torch.bool)
    want = [a & b, a | b, a ^ b, ~a, a & b, a | b, a, a == b, a & b, a | b, a & b]
    assert_all_same(run(kernel, device, a, b), want)


@pytest.mark.parametrize("dtype", FLOATS, ids=name)
def test_float_operators_round_once(device, dtype):
    @triton.jit
    def kernel(log, left, right):
        a, b = load_pairs(left, right)
        log = record(log, a + b)
        log = record(log, a - b)
        log = record(log, a * b)
        log = record(log, -a)
        log = record(log, tl.abs(a))
        log = record(log, (a + b) - b)

    a, b = edge_pairs(dtype)
    assert_all_same(run(kernel, device, a, b), [a + b, a - b, a * b, -a, a.abs(), (a + b) - b])


@pytest.mark.parametrize("dtype", FLOATS, ids=name)
def test_identities_of_the_reals_are_not_assumed(device, dtype):
    @triton.jit
    def kernel(log, source):
        a = tl.load(source + tl.arange(0, 16))
        log = record(log, a + 0.0)
        log = record(log, a * 0.0)
        log = record(log, a - a)
        log = record(log, 0.0 - a)
        log = record(log, a * 1.0)
        log = record(log, (a + 1.0) + 1.0)
        log = record(log, a != a)

    a = edges(dtype)
    zero = torch.zeros_like(a)
    assert_all_same(run(kernel, device, a), [a + zero, a * zero, a - a, zero - a, a, (a + 1.0) + 1.0, a.isnan()])


@pytest.mark.parametrize("dtype", FLOATS, ids=name)
def test_float_division_and_remainder(device, dtype):
    @triton.jit
    def kernel(log, left, right):
        a, b = load_pairs(left, right)
        log = record(log, a / b)
        log = record(log, a % b)

    a, b = edge_pairs(dtype)
    quotient, remainder = run(kernel, device, a, b)
    result = torch.promote_types(dtype, torch.float32)
    assert quotient.dtype == result
    assert_within(quotient, a.double() / b.double(), ulps=2)
    exact = [torch.fmod(x, y) for x, y in zip(a.double(), b.double(), strict=True)]
    assert_same(remainder, torch.stack(exact).to(result))


@pytest.mark.parametrize("dtype", FLOATS, ids=name)
def test_minimum_and_maximum_with_nan(device, dtype):
    @triton.jit
    def kernel(log, left, right):
        a, b = load_pairs(left, right)
        log = record(log, tl.minimum(a, b))
        log = record(log, tl.maximum(a, b))
        log = record(log, tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL))
        log = record(log, tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL))
        log = record(log, tl.clamp(a, -1.0, 2.0, propagate_nan=tl.PropagateNan.ALL))

    a, b = edge_pairs(dtype)
    want = [torch.fmin(a, b), torch.fmax(a, b), torch.minimum(a, b), torch.maximum(a, b), a.clamp(-1, 2)]
    # Adding zero hides the sign of a zero, which is not specified.
    got = run(kernel, device, a, b)
    assert_all_same([value.double() + 0.0 for value in got], [value.double() + 0.0 for value in want])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name)
def test_fusion_of_multiply_and_add_can_be_forbidden(device, dtype):
    @triton.jit
    def kernel(log, source):
        a, b, c = tl.load(source), tl.load(source + 1), tl.load(source + 2)
        log = record(log, a * b + c)
        log = record(log, tl.fma(a, b, c))

    eps = torch.finfo(dtype).eps
    operands = torch.tensor([1 + eps, 1 - eps, -1], dtype=dtype)
    assert [value.item() for value in run(kernel, device, operands, enable_fp_fusion=False)] == [0.0, -eps * eps]


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint16, torch.int32, torch.uint32, torch.int64], ids=name)
def test_constants_fold_as_values_compute(device, dtype):
    @triton.jit
    def mix(a, b):
        return ((a * b - a) // b + (a % b) + (a >> 2) + (a << 5) + tl.minimum(a, b) + (a < b).to(a.dtype)) ^ ~a

    @triton.jit
    def kernel(log, source, A: tl.constexpr, B: tl.constexpr):
        a, b = tl.load(source), tl.load(source + 1)
        log = record(log, mix(a, b))
        log = record(log, mix(tl.full((), A, a.dtype), tl.full((), B, a.dtype)))

    least, greatest = bounds(dtype)
    a, b = least + 3 if least else greatest - 2, 37
    want = wrapped([(c_quotient(wrapped([a * b - a], dtype).item(), b) + c_remainder(a, b) + (a >> 2) + (a << 5)
                     + min(a, b) + (a < b)) ^ ~a], dtype)[0]  # fmt: skip
    assert_all_same(run(kernel, device, torch.tensor([a, b], dtype=dtype), a, b), [want, want])


def test_product_that_is_used_twice_has_one_value(device):
    @triton.jit
    def kernel(log, source, scale):
        scaled = tl.load(source + tl.arange(0, 256)) * scale
        record(log, scaled - tl.max(scaled))

    [gap] = run(kernel, device, torch.full((256,), -1e30), 0.3)
    assert_same(gap, torch.zeros(256))
