"""What kernels read of the Python program around them."""

import dataclasses
import enum
import math
import sys
import types
from typing import NamedTuple

import pytest
import rutile
import rutile.language as tl
import torch
from rutile._testing import host_executor
from rutile.errors import CompilationError, CompileTimeAssertionFailure
from rutile.tools.tensor_descriptor import TensorDescriptor

GAIN = tl.constexpr(3)
TABLE = [1, 2]
settings = types.ModuleType("settings")


@pytest.fixture(autouse=True)
def interpreter():
    with host_executor("interpreter"):
        yield


def stored(kernel, *arguments, **options):
    out = torch.zeros(1, dtype=torch.float64)
    kernel[(1,)](out, *arguments, **options)
    return out.item()


def refusal(kernel, *arguments):
    with pytest.raises(CompilationError) as caught:
        stored(kernel, *arguments)
    return str(caught.value)


def test_a_launch_sees_changed_globals_closures_and_attributes(monkeypatch):
    class Limits:
        TOP = 100

    offset = 0.5

    @rutile.jit
    def kernel(out):
        tl.store(out, max(GAIN, 0) + offset + settings.SHIFT + Limits.TOP)

    monkeypatch.setattr(settings, "SHIFT", 10, raising=False)
    assert stored(kernel) == 113.5
    monkeypatch.setattr(sys.modules[__name__], "GAIN", tl.constexpr(4))
    assert stored(kernel) == 114.5
    offset = 0.25
    assert stored(kernel) == 114.25
    settings.SHIFT = 20
    assert stored(kernel) == 124.25
    Limits.TOP = 200
    assert stored(kernel) == 224.25
    monkeypatch.setitem(globals(), "max", tl.minimum)
    assert stored(kernel) == 220.25


def test_globals_that_could_change_unseen_are_refused(monkeypatch):
    def plain(x):
        return x

    @rutile.jit
    def reads_a_list(out):
        tl.store(out, TABLE[0])

    @rutile.jit
    def calls_plain(out):
        tl.store(out, plain(1))

    @rutile.jit
    def reads_a_modules_dict(out):
        tl.store(out, settings.SIZES["small"])

    monkeypatch.setattr(settings, "SIZES", {"small": 1}, raising=False)
    assert "`SIZES` is of type dict" in refusal(reads_a_modules_dict)
    assert "TABLE = tl.constexpr(...)" in refusal(reads_a_list)
    assert "`plain` is a plain Python function" in refusal(calls_plain)


class Mode(enum.Enum):
    ADD = 1
    SCALE = 2


class Tiling(NamedTuple):
    rows: int
    columns: int


@rutile.constexpr_function
def wider(dtype, factor=1):
    return tl.core.get_int_dtype(dtype.primitive_bitwidth * factor, signed=True)


def test_host_objects_are_evaluated_at_compile_time(capsys):
    @rutile.jit
    def kernel(out, MODE: tl.constexpr, NAME: tl.constexpr, TILING: tl.constexpr):
        tile = tl.full(TILING, math.log2(GAIN.value + 5), wider(tl.int8, factor=2))
        pointer = out.to(tl.pointer_type(out.dtype.element_ty))
        tl.static_print(f"{NAME.upper()!r:>6} {math.pi:.2f} {TILING.rows=} {tile} {tile.dtype} {tile.type}", MODE)
        tl.static_assert(tile.dtype.is_int16() and tile.dtype != tl.float8e5 and isinstance(tile.dtype, tl.dtype))
        if Mode.SCALE == MODE and NAME in {"ab", "cd"} and NAME[0] < "b":
            tl.store(pointer, tl.sum(tile) * rutile.next_power_of_2(MODE.value + 1))

    assert stored(kernel, Mode.SCALE, "ab", Tiling(2, 4)) == 96
    assert capsys.readouterr().out == "  'AB' 3.14 TILING.rows=2 int16[2, 4] int16 <(2, 4), int16> Mode.SCALE\n"
    assert stored(kernel, Mode.ADD, "ab", Tiling(2, 4)) == 0


def test_defaults_are_those_that_python_evaluated():
    def make(step):
        @rutile.jit
        def advance(x, by=step, *, times=GAIN):
            return (x + by) * times

        return advance

    advance = make(2)

    @rutile.jit
    def kernel(out):
        tl.store(out, advance(1) * 100 + advance(1, 0, times=5))

    assert stored(kernel) == 905


def test_an_error_shows_the_file_the_line_and_the_calls():
    @rutile.jit
    def inner(x):
        return tl.maximun(x, 0)

    @rutile.jit
    def kernel(out):
        tl.store(out, inner(1))

    lines, first = refusal(kernel).splitlines(), inner.fn.__code__.co_firstlineno
    assert lines[0] == "the module `rutile.language` has no attribute `maximun`"
    assert lines[1].endswith(f"{__file__}:{first + 2}:19")
    assert lines[3].index("maximun") == lines[4].index("^^^^^^^")
    assert "did you mean `maximum`?" in lines[6]
    assert lines[8].endswith(f"{__file__}:{first + 6}:23")


def test_what_a_host_function_raises_is_the_cause():
    @rutile.constexpr_function
    def fail(kind):
        raise kind("no such size")

    @rutile.jit
    def kernel(out, KIND: tl.constexpr):
        fail(KIND)

    with pytest.raises(CompilationError, match="ValueError: no such size") as caught:
        stored(kernel, ValueError)
    assert isinstance(caught.value.__cause__, ValueError)
    with pytest.raises(KeyboardInterrupt):
        stored(kernel, KeyboardInterrupt)


@rutile.jit
def apply(out, FUNCTION: tl.constexpr, ARGUMENT: tl.constexpr):
    FUNCTION(tl.load(out), ARGUMENT)


@pytest.mark.parametrize(
    "function, argument, expected",
    [
        (tl.cast, tl.void, "no value of a kernel can have the type `void`"),
        (tl.cast, torch.float32, "expects a dtype such as `tl.float32` as `dtype`, found `torch.float32`"),
        (math.pow, 2, "`pow` runs at compile time, and cannot take a float64 scalar"),
    ],
)
def test_refusals(function, argument, expected):
    assert expected in refusal(apply, function, argument)


def test_a_list_that_holds_itself_is_refused():
    loop = []
    loop += [loop, loop]
    constant = tl.constexpr(loop)

    @rutile.jit
    def kernel(out):
        tl.store(out, len(constant))

    assert "nests too deeply" in refusal(kernel)


def test_an_argument_of_one_is_known_and_still_a_tensor():
    @rutile.jit
    def kernel(out, stride):
        tl.static_assert(stride == 1)
        tl.store(out, (stride.to(tl.int64) << 40) + -stride // 2)

    assert stored(kernel, 1) == 2**40
    assert "known at compile time" in refusal(kernel, 2)


@rutile.jit
def square(out, x, ALLOW: tl.constexpr = None, EXACT: tl.constexpr = None):
    tile = tl.load(x).broadcast_to(32, 32)
    for _ in tl.range(tl.program_id(0), 2, num_stages=0, flatten=True):
        tl.store(out, tl.max(tl.dot(tile, tile, allow_tf32=ALLOW, max_num_imprecise_acc=EXACT)))


def test_options_reach_the_ir(monkeypatch):
    def text(x, **options):
        return square.warmup(torch.zeros(1), x, grid=(1,), **options).asm["ttir"]

    x, fp8 = torch.ones(1), torch.ones(1).to(torch.float8_e5m2)
    assert all(part in text(x, num_stages=5) for part in ("warps 4 stages 5", "for stages 1 flatten", "dot tf32 "))
    assert "dot ieee" in text(x, ALLOW=False)
    assert "f16" in text(fp8, EXACT=32) and "f16" not in text(fp8)
    monkeypatch.setenv("TRITON_F32_DEFAULT", "tf32x3")
    assert "dot tf32x3" in text(x, ALLOW=True)


@pytest.mark.parametrize(
    "change, expected",
    [
        ({"strides": [6, 1]}, "strides of a multiple of 16 bytes"),
        ({"strides": [8, 4]}, "a last stride of 1"),
        ({"shape": [8]}, "of one length"),
        ({"shape": [8, 2**31]}, "extents from 0"),
        ({"base": torch.zeros(65)[1:]}, "a base at a multiple of 16 bytes"),
        ({"base": None}, "base is no tensor"),
        ({"block_shape": [0, 4]}, "a positive block_shape"),
        ({"block_shape": [4, 2]}, "at least 16 bytes along its last axis"),
        ({"block_shape": [2**20, 4]}, "more than the 1048576 lanes"),
        ({"padding": "edge"}, "the padding"),
    ],
)
def test_a_launch_checks_the_hosts_descriptors(change, expected):
    @rutile.jit
    def kernel(out, window):
        tl.store(out, tl.sum(window.load([0, 0])))

    window = TensorDescriptor.from_tensor(torch.ones(8, 8), [4, 4])
    assert stored(kernel, window) == 16
    with pytest.raises((TypeError, ValueError, CompilationError), match=expected):
        stored(kernel, dataclasses.replace(window, **change))


def test_static_assertions_have_their_own_class():
    @rutile.jit
    def kernel(out, N: tl.constexpr):
        tl.static_assert(N % 2 == 0, f"{N} is odd")

    with pytest.raises(CompileTimeAssertionFailure, match="3 is odd"):
        stored(kernel, 3)


def test_assertions_are_checked_only_under_debug(monkeypatch):
    def kernel(out, n):
        assert n != 2, "two"
        tl.device_assert(n != 3, "three")
        tl.store(out, n)

    plain, debugged = rutile.jit(kernel), rutile.jit(debug=True)(kernel)
    monkeypatch.setenv("TRITON_DEBUG", "1")
    for n, message in [(2, "two"), (3, "three")]:
        assert stored(plain, n) == n
        for checked, options in [(plain, {"debug": True}), (debugged, {}), (rutile.jit(kernel), {})]:
            assert stored(checked, 4, **options) == 4
            with pytest.raises(Exception, match=message):
                stored(checked, n, **options)


FACTOR, SETTINGS = 2, {"offset": 1}


def scaled(value):
    return value * FACTOR


@rutile.constexpr_function
def by_name(value):
    return scaled(value)


@rutile.constexpr_function
def by_contents(value):
    return value + SETTINGS["offset"]


def test_a_launch_sees_a_change_in_what_a_constexpr_function_read(monkeypatch):
    @rutile.jit
    def kernel(out):
        tl.store(out, by_name(100) + by_contents(10))

    out, results = torch.zeros(1), []
    for change in [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "FACTOR", 3),
        lambda: monkeypatch.setitem(SETTINGS, "offset", 5),
    ]:
        change()
        assert kernel[(1,)](out) is kernel[(1,)](out)
        results.append(out.item())
    assert results == [211, 311, 315]


def test_a_constant_pointer_is_never_written():
    @rutile.jit
    def write(pointer):
        tl.atomic_add(pointer + 1, 1)

    @rutile.jit
    def kernel(out, source: tl.const, n, WRITES: tl.constexpr):
        target = out
        for _ in range(n):
            tl.store(out, tl.load(source))
            if WRITES:
                target = source
        write(target)

    out = torch.zeros(2)
    kernel[(1,)](out, torch.ones(2), 2, False)
    assert out.tolist() == [1, 1]
    with pytest.raises(CompilationError, match=r"(?s)constant pointer.*`source`.*atomic_add.*write\(target\)"):
        kernel[(1,)](out, out, 2, True)


def test_a_kernel_asks_about_the_target_of_its_launch():
    @rutile.jit
    def kernel(out):
        info: tl.constexpr = tl.target_info
        tl.store(out, info.is_cuda() + 2 * info.cuda_capability_geq(9) + 4 * info.is_hip())

    for executor, expected in [("cpu", 0), ("sm_80", 1), ("sm_90", 3)]:
        out = torch.zeros(1)
        with host_executor(executor):
            kernel[(1,)](out)
        assert out.item() == expected


def test_jit_source():
    text = """
        STEP = 3
        def helper(x):
            return x * STEP
        def kernel(out, N: tl.constexpr):
            tl.store(out + tl.arange(0, N), helper(tl.arange(0, N)))
    """
    out = torch.zeros(3)
    for step in (3, 4):
        rutile.jit_source(text.replace("3", str(step)))[(1,)](out, 3)
        assert out.tolist() == [0, step, 2 * step]
    with pytest.raises(CompilationError, match=r"4 \|     return x \* STPE"):
        rutile.jit_source(text.replace("* STEP", "* STPE"))[(1,)](out, 3)
    with pytest.raises(ValueError, match="defines no kernel"):
        rutile.jit_source("x = 1")


def test_an_argument_of_one_is_among_the_constants_that_name_a_kernel():
    @rutile.jit(repr=lambda specialization: "_".join(specialization.constants))
    def kernel(out, one, two): ...

    assert kernel[(1,)](torch.zeros(1), 1, 2).name == "one"


@rutile.jit
def is_float(x):
    return (x + tl.zeros((1,), tl.int1)).dtype.is_floating()


@rutile.jit
def greater_or_nan(a, b):
    keeps = a > b
    if is_float(a):
        keeps |= a != a
    return tl.where(keeps, a, b)


@pytest.mark.parametrize("executor", ["interpreter", "cpu", "sm_90"])
def test_a_combiner_may_make_a_tile_to_learn_a_type(executor):
    @rutile.jit
    def kernel(out, data):
        tile = tl.load(data + tl.arange(0, 4))
        mapped = tl.map_elementwise(greater_or_nan, tile, 4 - tile)
        tl.store(out, tl.reduce(tile, 0, greater_or_nan) + tl.sum(tl.associative_scan(mapped, 0, greater_or_nan)))

    with host_executor(executor):
        assert stored(kernel, torch.tensor([1, 7, 3, 2])) == 7 + 3 + 7 + 7 + 7
        assert math.isnan(stored(kernel, torch.tensor([1, math.nan, 3, 2])))


@pytest.mark.parametrize(
    "body", ["return tl.sum(a + tl.arange(0, 2))", "return a[None].item()", "assert a[None] > 0; return a"]
)
def test_nothing_may_come_of_a_tile_in_a_combiner(body):
    text = f"def fold(a, b): {body}\n@triton.jit(debug=True)\ndef kernel(out): tl.reduce(tl.arange(0, 2), 0, fold)"
    assert "a combiner may only compute with its scalars" in refusal(rutile.jit_source(text))


def test_operators_by_the_names_of_their_methods():
    names = ["add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift"]
    for name in [*names, *(f"r{name}" for name in names), "eq", "ne", "lt", "le", "gt", "ge"]:
        kernel = rutile.jit_source(f"def kernel(out, x): tl.store(out, x.__{name}__(2))")
        assert stored(kernel, 5) == pytest.approx(float(getattr(5, f"__{name}__")(2))), name
    value = "(x, x.__neg__()).values[1] * 100 + x.__invert__().__getitem__(None).sum() + x.__not__()"
    assert stored(rutile.jit_source(f"def kernel(out, x): tl.store(out, {value})"), 5) == -506


def test_a_function_that_is_marked_as_a_builtin_by_hand():
    def fallback(first, second, *, _builder=None):
        if isinstance(first, tl.constexpr) and first.value is None:
            return second
        return first

    fallback.__triton_builtin__ = True

    @rutile.jit
    def kernel(out, x):
        tl.store(out, fallback(None, x) * 10 + fallback(x + 1, 0))

    assert stored(kernel, 5) == 56
