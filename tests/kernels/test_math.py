"""`tl.math` and `libdevice` against PyTorch in fp64, over many magnitudes and at special values."""

import math

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile.language.extra import libdevice

from .checks import assert_all_same, assert_same, assert_within, record, run
from .dtypes import edge_pairs, edges, name, normal, wrapped

each_precision = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name)


def operands(dtype):
    """512 values: edges, thresholds of overflow and underflow, ties, multiples of pi, and a spread of magnitudes."""
    thresholds = [88.7, 88.8, 127.9, 128, 709.7, 709.9, 1023.9, 87.4, 103.9, 149, 745, 1074, 9.2, 26.6, 0.49999997]
    thresholds += [0.5, 1, 1.5, 2.5, 2**23 - 0.5, 2**52 - 0.5, math.pi / 2, math.pi, 100 * math.pi]
    signed = torch.tensor(thresholds, dtype=torch.float64)
    spread = normal((448,), torch.float64) * torch.logspace(-3, 2, 448, dtype=torch.float64)
    spread[::16] = spread[::16] ** 9
    return torch.cat([edges(dtype), signed.to(dtype), -signed.to(dtype), spread.to(dtype)])


@triton.jit
def apply(log, source, FUNCTION: tl.constexpr):
    record(log, FUNCTION(tl.load(source + tl.arange(0, 512))))


@each_precision
@pytest.mark.parametrize(
    "function",
    ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "sinh",
     "cosh", "tanh", "erf", "erfc", "sqrt", "rsqrt"],
)  # fmt: skip
def test_libdevice_of_one_operand(device, function, dtype):
    x = operands(dtype)
    [got] = run(apply, device, x, getattr(libdevice, function))
    # PyTorch's vector code overflows too soon in a few of these, and its scalar code is the C library's.
    exact = torch.stack([getattr(torch, function)(value) for value in x.double()])
    assert got.dtype == dtype
    assert_within(got, exact, ulps=6 if function == "erfc" else 4)
    assert_same(got[x == 0], exact[x == 0].to(dtype), "the result at zero")


@each_precision
def test_libdevice_of_two_operands(device, dtype):
    @triton.jit
    def kernel(log, left, right):
        a, b = tl.load(left + tl.arange(0, 512)), tl.load(right + tl.arange(0, 512))
        record(record(record(log, libdevice.pow(a, b)), libdevice.atan2(a, b)), libdevice.fmod(a, b))

    a, b = edge_pairs(dtype)
    a = torch.cat([a, normal((128,), dtype).abs() * 9, normal((128,), dtype, seed=1)])
    b = torch.cat([b, normal((128,), dtype, seed=2) * 9, torch.arange(-64, 64)])
    got = run(kernel, device, a, b)
    for value, function, ulps in zip(got, (torch.pow, torch.atan2, torch.fmod), (4, 4, 0), strict=True):
        exact = torch.stack([function(x, y) for x, y in zip(a.double(), b.double(), strict=True)])
        assert_within(value, exact, ulps, function.__name__)


@each_precision
def test_exact_functions(device, dtype):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + tl.arange(0, 512))
        log = record(log, tl.floor(x))
        log = record(log, tl.ceil(x))
        log = record(log, libdevice.trunc(x))
        log = record(log, libdevice.rint(x))
        log = record(log, libdevice.round(x))
        log = record(log, libdevice.copysign(x, -x))
        log = record(log, libdevice.isnan(x) != 0)
        log = record(log, libdevice.isinf(x) != 0)
        log = record(log, libdevice.signbit(tl.where(x == x, x, 0.0)) != 0)

    x = operands(dtype)
    away = torch.where((x - x.trunc()).abs() >= 0.5, x.trunc() + x.sign(), x.trunc())
    want = [x.floor(), x.ceil(), x.trunc(), x.round(), away, -x, x.isnan(), x.isinf(), x.signbit() & ~x.isnan()]
    assert_all_same(run(kernel, device, x), want)


def test_correctly_rounded_division_and_root(device):
    @triton.jit
    def kernel(log, source):
        x, y = tl.load(source + tl.arange(0, 512)), tl.load(source + 511 - tl.arange(0, 512))
        record(record(record(log, tl.div_rn(x, y)), tl.div_rn(x, 3.0)), tl.sqrt_rn(x))

    x = operands(torch.float32)
    wide = x.double()
    assert_all_same(run(kernel, device, x), [(wide / wide.flip(0)).float(), (wide / 3).float(), wide.sqrt().float()])


@each_precision
def test_the_languages_own_functions(request, device, dtype):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + tl.arange(0, 512))
        log = record(record(record(log, tl.exp2(x)), tl.log(x)), tl.log2(x))
        log = record(record(record(log, tl.sqrt(x)), tl.rsqrt(x)), tl.math.erf(x))
        log = record(record(log, tl.sin(x)), x.cos())
        log = record(record(log, tl.exp(x)), tl.sigmoid(x))

    x = operands(dtype)
    *precise, exp, sigmoid = run(kernel, device, x)

    def exp2(x):
        """As under Triton, NVIDIA's GPUs give zero for a subnormal result."""
        return x.exp2().masked_fill(x < -126, 0) if dtype == torch.float32 and is_nvidias else x.exp2()

    is_nvidias = request.node.callspec.params["executor"] in ("simulator", "cuda")
    functions = [exp2, torch.log, torch.log2, torch.sqrt, torch.rsqrt, torch.erf, torch.sin, torch.cos]
    for got, function in zip(precise, functions, strict=True):
        assert_within(got, function(x.double()), 4, function.__name__)
    # The operand of `exp` is rounded when it is scaled by log2(e), which costs more the larger it is.
    ulps, tiny = 4 + 1.5 * x.double().abs().nan_to_num().clamp(max=1000), torch.finfo(dtype).tiny
    assert_within(exp, x.double().exp(), ulps, "exp")
    assert_within(sigmoid, x.double().sigmoid(), ulps + 2, "sigmoid", floor=tiny)


def test_functions_of_scalars_and_constants(device):
    @triton.jit
    def kernel(out, x):
        tl.store(out, tl.exp(x))
        tl.store(out + 1, tl.log(2.0))
        tl.store(out + 2, tl.sqrt(x * 8))
        tl.store(out + 3, libdevice.pow(x, 3.0))
        tl.store(out + 4, libdevice.tanh(x))

    out = torch.zeros(5, device=device)
    kernel[(1,)](out, 0.5)
    assert_within(out, torch.tensor([math.exp(0.5), math.log(2), 2, 0.125, math.tanh(0.5)], dtype=torch.float64), 4)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=name)
def test_counting_bits(device, dtype):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + tl.arange(0, 16))
        record(record(log, libdevice.clz(x)), libdevice.popc(x))

    x, width = edges(dtype), 8 * dtype.itemsize
    unsigned = [value % 2**width for value in x.tolist()]
    want = [[width - value.bit_length() for value in unsigned], [value.bit_count() for value in unsigned]]
    assert_all_same(run(kernel, device, x), [wrapped(counts, torch.int32) for counts in want])
