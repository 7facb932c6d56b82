"""Calls of jitted functions, and values that are known at compile time."""

import importlib.util

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, i32, record, run
from .dtypes import sample

OFFSET = tl.constexpr(1000)


@triton.jit
def affine(x, scale=2, shift: tl.constexpr = OFFSET):
    return x * scale + shift


@triton.jit
def negate(x):
    return -x


def test_defaults_keywords_and_several_results(device):
    @triton.jit
    def low_and_high(x):
        x = x + 1
        return tl.min(x), tl.max(x)

    @triton.jit
    def kernel(log, source, scale=7):
        x = tl.load(source + tl.arange(0, 64))
        low, high = low_and_high(x)
        log = record(log, affine(x))
        log = record(log, affine(shift=3, x=x, scale=scale))
        log = record(log, affine(affine(low, high), shift=0))
        log = record(log, affine(x.to(tl.float32), 0.5))

    x = sample((64,))
    want = [x * 2 + 1000, x * 7 + 3, ((x.min() + 1) * (x.max() + 1) + 1000) * 2, x * 0.5 + 1000]
    assert_all_same(run(kernel, device, x), want)


def test_return_leaves_only_the_callee(device):
    @triton.jit
    def mark_and_scale(place, x, program):
        if program == 0:
            return x
        tl.store(place, 1)
        if program % 2 == 0:
            return x * 2
        else:
            x += 5
        return x * 3

    @triton.jit
    def kernel(marks, out):
        at = tl.arange(0, 64)
        for program in range(4):
            tl.store(out + program * 64 + at, mark_and_scale(marks + program, at, program))

    marks, out = i32([0] * 4).to(device), torch.zeros(4, 64, dtype=torch.int32, device=device)
    kernel[(1,)](marks, out)
    at = i32(range(64))
    assert_all_same([marks, out], [i32([0, 1, 1, 1]), torch.stack([at, at * 3 + 15, at * 2, at * 3 + 15])])


def test_arguments_are_evaluated_once_and_in_order(device):
    @triton.jit
    def take(counter):
        value = tl.load(counter)
        tl.store(counter, value + 1)
        return value

    @triton.jit
    def digits(a, b, c):
        return a * 1000 + a * 100 + b * 10 + c

    @triton.jit
    def kernel(log, counter):
        take(counter)
        log = record(log, digits(take(counter), c=take(counter), b=take(counter)))
        log = record(log, take(counter) * 10 + take(counter))

    assert_all_same(run(kernel, device, i32([0])), [i32(1132), i32(45)])


def test_recursion_on_a_constant(device):
    @triton.jit
    def power(x, N: tl.constexpr):
        if N == 0:
            return tl.full(x.shape, 1, x.dtype)
        elif N % 2 == 0:
            return power(x * x, N // 2)
        else:
            return x * power(x, N - 1)

    @triton.jit
    def kernel(log):
        record(log, power(tl.arange(0, 8), 11))

    assert_all_same(run(kernel, device), [i32(range(8)) ** 11])


def test_constants_of_every_kind_choose_the_code(device):
    @triton.jit
    def kernel(log, bias, MODE: tl.constexpr, FUNCTION: tl.constexpr, DTYPE: tl.constexpr):
        HALF: tl.constexpr = 64 // 2
        tl.static_assert(HALF == 32)
        x = tl.arange(0, HALF)
        if bias is not None:
            x += tl.load(bias)
        if MODE == "square":
            x = x * x
        elif MODE == "never":
            x = x.no_such_method()
        if FUNCTION:
            x = FUNCTION(x)
        record(log, x.to(DTYPE))

    x = i32(range(32))
    assert_all_same(run(kernel, device, None, "square", None, tl.int32), [x * x])
    assert_all_same(run(kernel, device, i32([5]), "plain", negate, tl.float16), [-(x + 5).half()])
    assert_all_same(run(kernel, device, None, "plain", affine, tl.int64), [x.long() * 2 + 1000])


def test_constants_that_compare_equal_are_told_apart(device):
    @triton.jit
    def kernel(log, VALUE: tl.constexpr):
        record(log, (tl.arange(0, 2) < 5) * VALUE)

    cases = [(1, torch.int32), (1.0, torch.float32), (True, torch.bool), (0.0, torch.float32), (-0.0, torch.float32)]
    cases += [(-1, torch.int32), (-2, torch.int32)]
    for value, dtype in cases:
        assert_all_same(run(kernel, device, value), [torch.full((2,), value, dtype=dtype)])


def test_equal_text_with_different_closures(device):
    def make(function, value):
        VALUE = tl.constexpr(value)

        @triton.jit
        def kernel(log):
            record(log, function(tl.arange(0, 4) + VALUE))

        return kernel

    x = i32(range(4))
    got = [run(make(*parts), device)[0] for parts in [(negate, 1), (negate, 2), (affine, 2)]]
    assert_all_same(got, [-x - 1, -x - 2, x * 2 + 1004])


MODULE = """\
import rutile as triton
import rutile.language as tl

BIAS = tl.constexpr({bias})

@triton.jit
def biased(x):
    return x + BIAS

@triton.jit
def kernel(out):
    tl.store(out, biased(1))
"""


def test_equal_text_with_different_globals_in_a_callee(device, tmp_path):
    for bias in (10, 20):
        path = tmp_path / f"biased_by_{bias}.py"
        path.write_text(MODULE.format(bias=bias))
        spec = importlib.util.spec_from_file_location("biased", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        out = i32([0]).to(device)
        module.kernel[(1,)](out)
        assert_same(out, i32([bias + 1]))


@pytest.mark.parametrize("n", [3, 9])
def test_pythons_builtins(device, n):
    @triton.jit
    def kernel(log, n, K: tl.constexpr):
        log = record(log, min(n, K) * 100 + max(n, 4, K))
        log = record(log, tl.arange(0, min(K, 4)) + int(2.9) + 2**K + len((1, 2, 3)))
        log = record(log, n + float(K) / 2)

    want = [i32(min(n, 5) * 100 + max(n, 5)), i32(range(37, 41)), torch.tensor(n + 2.5)]
    assert_all_same(run(kernel, device, n, 5), want)
