"""libdevice's special functions against mpmath, and its directed roundings against exact fractions."""

import functools
import itertools
import math
import random
from fractions import Fraction

import mpmath
import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile.language.extra import libdevice

from .checks import assert_same, assert_within
from .dtypes import bounds, edge_pairs, edges, name, wrapped

INF, NAN = math.inf, math.nan
WIDE = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name)


@triton.jit
def each(outs, operands, FUNCTIONS: tl.constexpr, count):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    given = [tl.load(operand + at, at < count) for operand in operands]
    for out, function in zip(outs, FUNCTIONS):  # noqa: B905
        tl.store(out + at, function(*given), at < count)


def apply(device, names, *operands, dtype=None):
    count = len(operands[0])
    outs = tuple(torch.empty(count, dtype=dtype or operands[-1].dtype, device=device) for _ in names)
    functions = tuple(getattr(libdevice, name) for name in names)
    each[(triton.cdiv(count, 128),)](outs, tuple(operand.to(device) for operand in operands), functions, count)
    return [out.cpu() for out in outs]


def erfcinv(y):
    tail = min(y, 2 - y)
    root = mpmath.findroot(lambda t: mpmath.log(mpmath.erfc(t) / tail), mpmath.sqrt(-mpmath.log(tail)) * 0.9)
    return root if y < 1 else -root


def even(low, high):
    return lambda rng: rng.uniform(low, high)


def sized(low, high, signs=(1,)):
    """Of any size between two powers of ten."""
    return lambda rng: rng.choice(signs) * 10 ** rng.uniform(low, high)


ANY = sized(-37, 38, (1, -1))

# The exact function, where it is tried, its fp64 error in ulps and else absolutely, and its special cases.
SPECIAL = {
    "cbrt": (lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), [ANY], 1, 0, {0: 0, -INF: -INF, 2**-147: 2**-49}),
    "rcbrt": (lambda x: mpmath.sign(x) / mpmath.cbrt(abs(x)), [ANY], 2, 0, {0: INF, INF: 0}),
    "sinpi": (mpmath.sinpi, [even(-4, 4), ANY], 3, 0, {3: 0, -0.5: -1, INF: NAN}),
    "cospi": (mpmath.cospi, [even(-4, 4), ANY], 3, 0, {1.5: 0, 3: -1, INF: NAN}),
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), [even(-26, 9), sized(-9, 9)], 4, 0, {INF: 0, -INF: INF}),
    "erfinv": (mpmath.erfinv, [even(-1, 1), sized(-30, 0)], 6, 0, {0: 0, 1: INF, -1: -INF, 2: NAN}),
    "erfcinv": (erfcinv, [even(0, 2), sized(-37, 0)], 6, 0, {0: INF, 1: 0, 2: -INF, -1: NAN, 3: NAN}),
    "normcdf": (mpmath.ncdf, [even(-38, 9), even(-3, 3)], 6, 0, {-INF: 0, INF: 1}),
    "normcdfinv": (lambda p: -mpmath.sqrt(2) * erfcinv(2 * p), [even(0, 1)], 8, 0, {0: -INF, 0.5: 0, 1: INF}),
    "tgamma": (
        mpmath.gamma,
        [even(-12, 12), even(-180, 175), sized(-30, 0)],
        12,
        0,
        {0: INF, 5: 24, -2: NAN, INF: INF},
    ),
    "lgamma": (
        lambda x: mpmath.loggamma(x).real,
        [even(0, 3), even(0, 15), sized(-37, 36), even(-60, -12)],
        6,
        0,
        {0: INF, 1: 0, 2: 0, -3: INF, INF: INF},
    ),
    "j0": (mpmath.j0, [even(-20, 20), sized(-9, 9)], 4, 2e-15, {0: 1, INF: 0}),
    "j1": (mpmath.j1, [even(-20, 20), sized(-9, 9)], 4, 2e-15, {0: 0, INF: 0}),
    "y0": (functools.partial(mpmath.bessely, 0), [even(0, 20), sized(-9, 9)], 4, 4e-15, {0: -INF, -1: NAN, INF: 0}),
    "y1": (functools.partial(mpmath.bessely, 1), [even(0, 20), sized(-9, 9)], 4, 4e-15, {0: -INF, -1: NAN, INF: 0}),
    "cyl_bessel_i0": (functools.partial(mpmath.besseli, 0), [even(-20, 20), even(0, 715)], 8, 0, {0: 1, -INF: INF}),
    "cyl_bessel_i1": (functools.partial(mpmath.besseli, 1), [even(-20, 20), even(0, 715)], 8, 0, {0: 0, -INF: -INF}),
    "rsqrt_rn": (lambda x: 1 / mpmath.sqrt(x), [sized(-37, 38)], 1.5, 0, {0: INF, INF: 0}),
}


def exactly(function, *operands):
    with mpmath.workdps(30):
        rows = zip(*(operand.tolist() for operand in operands), strict=True)
        return torch.tensor([float(function(*map(mpmath.mpmathify, row))) for row in rows], dtype=torch.float64)


@functools.cache
def table(function):
    """Operands that fp32 holds, and their results."""
    exact, draws, *_, cases = SPECIAL[function]
    rng = random.Random(0)
    x = torch.tensor([draws[at % len(draws)](rng) for at in range(120)], dtype=torch.float32).double()
    given, results = torch.tensor([*cases.items(), (NAN, NAN)], dtype=torch.float64).T
    return torch.cat([x, given]), torch.cat([exactly(exact, x), results])


@WIDE
@pytest.mark.parametrize("function", SPECIAL)
def test_special_functions(device, function, dtype):
    (x, exact), (_, _, ulps, floor, _) = table(function), SPECIAL[function]
    if dtype == torch.float32 and function not in ("cbrt", "rcbrt", "sinpi", "cospi"):
        ulps = 0.51
    assert_within(*apply(device, [function], x.to(dtype)), exact, ulps, floor=floor)


def test_bessel_functions_of_any_order(device):
    pairs = itertools.product([0, 1, 2, 7, 40], [0.125, 1.0, 6.5, 7.0, 39.5, 90.0])
    order, x = (torch.tensor(column) for column in zip(*pairs, strict=True))
    first, second = apply(device, ["jn", "yn"], order, x.double())
    torch.testing.assert_close(first, exactly(mpmath.besselj, order, x), rtol=1e-12, atol=0)
    torch.testing.assert_close(second, exactly(mpmath.bessely, order, x), rtol=1e-12, atol=0)
    assert_same(*apply(device, ["jn"], order, -x.double()), first * (-1) ** order)


def by_python(function, *operands):
    def one(*row):
        try:
            return function(*row)
        except ValueError:
            return NAN

    return torch.tensor(list(map(one, *(operand.tolist() for operand in operands))), dtype=torch.float64)


@WIDE
def test_functions_of_a_floats_fields(device, dtype):
    x, y = edge_pairs(dtype)
    remainder, following, inverse = apply(device, ["remainder", "nextafter", "rhypot"], x, y)
    assert_same(remainder, by_python(math.remainder, x, y).to(dtype))
    assert_same(following, torch.nextafter(x, y))
    assert_within(inverse, 1 / by_python(math.hypot, x, y).to(dtype).double(), 3)
    assert_within(*apply(device, ["norm3d"], x, y, y), by_python(math.hypot, x, y, y), 2)

    powers = torch.tensor(
        [0, 1, -1, 127, -126, -149, -150, 200, 1023, -1074, -1075, 2000, -2100, 2**31 - 1, -(2**31), 5]
    )
    scaled = exactly(lambda x, n: mpmath.ldexp(x, int(n)), x, powers.repeat(16)).copysign(x).to(dtype)
    assert_same(*apply(device, ["ldexp"], x, powers.repeat(16), dtype=dtype), scaled)
    exponents = by_python(lambda x: math.frexp(x)[1] - 1 if 0 < abs(x) < INF else math.log2(abs(x)) if x else -INF, x)
    whole = exponents.nan_to_num(-INF, INF, -INF).clamp(*bounds(torch.int32))
    assert_same(torch.stack(apply(device, ["logb", "ilogb"], x, dtype=torch.float64)), torch.stack([exponents, whole]))


WAYS = ["rn", "rz", "rd", "ru"]


def directed(nearest, sides, dtype):
    """The four roundings, from the nearest results and the side on which each true one lies."""
    down = torch.where(sides < 0, torch.nextafter(nearest, torch.tensor(-INF, dtype=dtype)), nearest)
    up = torch.where(sides > 0, torch.nextafter(nearest, torch.tensor(INF, dtype=dtype)), nearest)
    return [nearest, torch.where(nearest.signbit(), up, down), down, up]


def side(exact, near):
    """Compares a fraction with a float."""
    return (exact > near) - (exact < near)


@WIDE
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "rcp", "sqrt", "fma"])
def test_directed_arithmetic(device, op, dtype):
    x, y = edge_pairs(dtype)
    spread = torch.randn(2, 256, dtype=dtype, generator=torch.Generator().manual_seed(0))
    x, y = torch.cat([x, spread[0]]), torch.cat([y, spread[1]])
    z = torch.where(torch.arange(512) % 3 == 0, -x * y, x.roll(37))
    operands = {"rcp": [x], "sqrt": [x], "fma": [x, y, z]}.get(op, [x, y])
    got = apply(device, [f"{op}_{way}" for way in WAYS], *operands)
    exact = {"add": Fraction.__add__, "sub": Fraction.__sub__, "mul": Fraction.__mul__, "div": Fraction.__truediv__}
    exact |= {"rcp": lambda x: 1 / x, "fma": lambda x, y, z: x * y + z}

    def true_side(near, *row):
        if not all(map(math.isfinite, row)) or math.isnan(near) or (op in ("div", "rcp") and row[-1] == 0):
            return 0
        return (
            side(Fraction(row[0]), Fraction(near) ** 2) if op == "sqrt" else side(exact[op](*map(Fraction, row)), near)
        )

    plain = {
        "add": x + y,
        "sub": x - y,
        "mul": x * y,
        "div": x / y,
        "rcp": 1 / x,
        "sqrt": by_python(math.sqrt, x).to(dtype),
    }
    nearest = plain[op] if op in plain else apply(device, ["fma"], x, y, z)[0]
    sides = by_python(true_side, nearest, *operands)
    wanted = directed(nearest, sides, dtype)
    if op in ("add", "sub", "fma"):
        first, second = {"add": (x, y), "sub": (x, -y), "fma": (x * y, z)}[op]
        wanted[2][(nearest == 0) & (sides == 0) & (first.signbit() | second.signbit())] = -0.0
    for way, result, expected in zip(WAYS, got, wanted, strict=True):
        assert_same(result, expected, way)


TYPES = {
    "float": torch.float32,
    "double": torch.float64,
    "int": torch.int32,
    "uint": torch.uint32,
    "ll": torch.int64,
    "ull": torch.uint64,
}


@pytest.mark.parametrize(
    "family", ["double2float", "int2float", "ull2float", "ll2double", "float2int", "double2uint", "float2ull"]
)
def test_directed_conversions(device, family):
    source, target = (TYPES[name] for name in family.split("2"))
    x = edges(source)
    got = apply(device, [f"{family}_{way}" for way in WAYS], x, dtype=target)
    if target.is_floating_point:
        wanted = directed(x.to(target), by_python(side, x, x.to(target)), target)
    else:
        least, greatest = bounds(target)
        inside = [min(max(value, least), greatest) if value == value else 0 for value in x.tolist()]
        wanted = [wrapped(map(whole, inside), target) for whole in (round, math.trunc, math.floor, math.ceil)]
    assert_same(torch.cat(got), torch.cat(wanted))


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint32], ids=name)
def test_functions_of_integers(device, dtype):
    x, y = edge_pairs(dtype)
    pairs = list(zip(x.tolist(), y.tolist(), strict=True))

    def low(value):
        return (value + (1 << 23)) % (1 << 24) - (1 << 23) if dtype.is_signed else value % (1 << 24)

    def permuted(a, b):
        both = (a % 2**32 + (b % 2**32 << 32)).to_bytes(8, "little")
        return int.from_bytes(bytes(both[b >> shift & 7] for shift in (0, 4, 8, 12)), "little")

    wanted = [lambda a, b: (a + b) >> 1, lambda a, b: (a + b + 1) >> 1, lambda a, b: low(a) * low(b)]
    wanted += [lambda a, b: abs(a - b) + b, permuted, lambda a, b: int(f"{a % 2**32:032b}"[::-1], 2)]
    got = apply(device, ["hadd", "rhadd", "mul24"], x, y) + apply(device, ["sad", "byte_perm"], x, y, y)
    for result, function in zip(got + apply(device, ["brev"], x), wanted, strict=True):
        assert_same(result, wrapped(itertools.starmap(function, pairs), dtype))


def test_halves_of_a_double(device):
    x = edges(torch.float64)
    high, low = apply(device, ["double2hiint", "double2loint"], x, dtype=torch.int32)
    assert_same(torch.stack([low, high], 1).flatten(), x.view(torch.int32))
    assert_same(*apply(device, ["hiloint2double"], high, low, dtype=torch.float64), x)
