"""Every lane-wise operation on every type, at the values where instructions and the IR part ways."""

import itertools

import pytest
import torch

from .writer import COMPARISONS, Writer

INTS = {f"{sign}{bits}": getattr(torch, f"{'u' * (sign == 'u')}int{bits}") for sign in "iu" for bits in (8, 16, 32, 64)}
FLOATS = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
DTYPES = {"bool": torch.bool, **INTS, **FLOATS}


def edges(name):
    dtype = DTYPES[name]
    if name == "bool":
        return torch.tensor([False, True])
    if name in FLOATS:
        info = torch.finfo(dtype)
        sizes = [0, 0.5, 1, 1.5, 2.5, 3.14159, 100.7, info.tiny, info.tiny * info.eps, info.max, torch.inf]
        return torch.tensor([*sizes, *(-float(size) for size in sizes), torch.nan], dtype=torch.float64).to(dtype)
    top = 1 << (dtype.itemsize * 8 - 1)
    values = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 100, top - 1, top // 3, -top, 1 - top, -1, -2, -7]
    return torch.tensor(values).to(INTS["i" + name[1:]]).view(dtype)


def lanewise(inputs, build, lanes):
    """A kernel that stores each of `build`'s results, with its grid and arguments. One lane means scalars."""
    count = len(inputs[0][1]) // lanes * lanes
    w = Writer()
    at = w.op("mul", w.value("program_id 0", [], "i32", ()), lanes)
    at = w.op("add", at, w.index([lanes], 0)) if lanes > 1 else at
    results = build(w, *(w.load(w.op("offset", w.param(f"*{name}"), at)) for name, _ in inputs))
    for index, result in enumerate(results, 1):
        w.store(w.op("offset", w.param(f"*{result.dtype}", f"storage {index}"), at), result)
    outputs = [torch.zeros(count, dtype=DTYPES[result.dtype]) for result in results]
    return w.text(), (count // lanes,), [*(values for _, values in inputs), *outputs]


def pairs(name):
    values = edges(name).view(INTS[f"i{DTYPES[name].itemsize * 8}"])
    both = torch.cartesian_prod(values, values).repeat(8 if name == "bool" else 1, 1)
    both = torch.cat([both, both[:19]])
    return [(name, column.contiguous().view(DTYPES[name])) for column in both.unbind(1)]


def integer_results(w, a, b):
    is_wide = int(a.dtype[1:]) >= 32
    binary = ["add", "sub", "mul", "and", "or", "xor", "shl", "shr", "min", "max", *["mul_high"] * is_wide]
    unary = ["neg", "abs", "not", *["leading_zeros", "count_ones"] * is_wide]
    results = [w.op(name, a, b) for name in binary + sorted(COMPARISONS)] + [w.op(name, a) for name in unary]
    # A zero divisor may give anything, but must not trap.
    is_zero = w.op("eq", b, 0)
    results += [w.op("select", is_zero, a, w.op(name, a, b)) for name in ("div", "rem")]
    constants = [7, 16, -1] if a.dtype[0] == "i" else [7, 16]
    return results + [w.op(name, a, constant) for name in ("div", "rem", "shl", "shr") for constant in constants]


def float_results(w, a, b):
    results = [w.op(name, a, b) for name in ["add", "sub", "mul", "div", *sorted(COMPARISONS)]]
    results += [w.op(name, a) for name in ("neg", "abs", "floor", "ceil", "trunc", "round_even", "sqrt")]
    for name, operands in itertools.product(["min", "max", "min_nan", "max_nan"], [(a, b), (a, 1), (1, b)]):
        # Two zeros may give either.
        result = w.op(name, *operands)
        results.append(w.op("select", w.op("eq", result, 0), w.op("abs", result), result))
    return [*results, w.op("fma", a, b, a)]


def bool_results(w, a, b):
    return [w.op("not", a), *(w.op(name, a, b) for name in ["and", "or", "xor", *sorted(COMPARISONS)])]


@pytest.mark.parametrize("lanes", [1, 19])
@pytest.mark.parametrize("name", DTYPES)
def test_arithmetic(name, lanes, agree):
    build = bool_results if name == "bool" else float_results if name in FLOATS else integer_results
    agree(*lanewise(pairs(name), build, lanes))


@pytest.mark.parametrize("lanes", [1, 19])
@pytest.mark.parametrize("name", DTYPES)
def test_casts(name, lanes, agree):
    def build(w, a):
        results = [w.cast(a, to) for to in DTYPES if to != name]
        if name not in FLOATS:
            return results
        # A float outside an integer's range may give anything.
        fits = w.op("and", w.op("ge", a, 0), w.op("lt", a, 128))
        return [
            w.op("select", fits, result, w.const(0, result.dtype)) if result.dtype in INTS else result
            for result in results
        ]

    agree(*lanewise(pairs(name)[1:], build, lanes))


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_every_narrow_float_widens_and_every_tie_rounds(name, agree):
    every = torch.arange(1 << 16).to(torch.int16).view(FLOATS[name])
    agree(*lanewise([(name, every)], lambda w, a: [w.cast(a, "f32")], 1024))
    wide = every.double()
    ties = ((wide[:-1] + wide[1:]) / 2).float().view(torch.int32)
    beyond = torch.tensor([65519.996, 65520, 1e5, 3.39e38, 3.4e38, 1e-45, 2**-25, 2**-26]).view(torch.int32)
    near = torch.cat([beyond, torch.tensor([0x7F800001, 0x7FFFFFFF, -1], dtype=torch.int32), ties - 1, ties, ties + 1])
    agree(*lanewise([("f32", near.view(torch.float32))], lambda w, a: [w.cast(a, name)], 1024))


@pytest.mark.parametrize("lanes", [1, 2, 7, 16, 80])
def test_exp_over_its_whole_range(lanes, run_ir):
    x = torch.cat([edges("f32"), torch.linspace(-110, 95, 4000), torch.linspace(-104.1, -103.9, 137)])
    text, grid, (x, out) = lanewise([("f32", x)], lambda w, a: [w.op("exp", a)], lanes)
    run_ir(text, grid, [x, out])
    torch.testing.assert_close(out, x[: len(out)].double().exp().float(), rtol=3e-7, atol=1.5e-45, equal_nan=True)
