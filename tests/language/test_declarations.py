"""The package `rutile.language`, as the host sees it."""

import inspect
import subprocess
import sys

import pytest
import rutile.language as tl
from rutile import _rutile
from rutile.language.extra import libdevice


def spelt(function):
    """A signature as the compiler's tables write it."""
    return ", ".join(
        f"*{p.name}" if p.kind is p.VAR_POSITIONAL else p.name + "?" * (p.default is not p.empty)
        for p in inspect.signature(function).parameters.values()
    )


def test_declarations_agree_with_the_compilers_tables():
    declared = {
        value._rutile_builtin: spelt(value)
        for module in (tl, tl.core, libdevice, tl.extra.cuda)
        for value in vars(module).values()
        if hasattr(value, "_rutile_builtin") and not isinstance(value, tl.constexpr)
    }
    rows = {
        name: spelling
        for name, spelling in _rutile.builtin_signatures()
        if name.startswith(("tl.", "libdevice.", "cuda."))
    }
    assert declared == rows


def test_importing_needs_no_torch():
    script = "import sys, rutile.language.extra.cuda.libdevice as d; print(d.tanh.__name__, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["tanh", "False"]


@pytest.mark.parametrize("call", [tl.load, tl.math.exp, tl.join, tl.tensor, libdevice.j0])
def test_a_builtin_refuses_to_run_on_the_host(call):
    with pytest.raises(RuntimeError, match="inside a kernel"):
        call(1)


def test_dtypes():
    facts = [(str(t), t._ir_name, t.primitive_bitwidth) for t in (tl.int1, tl.uint16, tl.bfloat16, tl.float64)]
    assert facts == [("int1", "bool", 1), ("uint16", "u16", 16), ("bf16", "bf16", 16), ("fp64", "f64", 64)]
    assert (tl.int8.get_int_min_value(), tl.int8.get_int_max_value(), tl.int1.get_int_max_value()) == (-128, 127, 1)
    assert tl.float8e5.is_fp8() and tl.float8e5.is_floating() and not tl.float8e5.is_standard_floating()
    assert tl.dtype("fp16") == tl.constexpr(tl.float16) != tl.bfloat16
    assert repr(tl.bfloat16) == "triton.language.bfloat16"
    assert tl.core.get_int_dtype(16, signed=False) is tl.uint16
    pointer = tl.pointer_type(tl.float32)
    assert (pointer._ir_name, pointer.is_ptr(), pointer.is_floating()) == ("*f32", True, False)
    assert tl.block_type(pointer, [2, 4]).scalar == pointer
    with pytest.raises(ValueError, match="no dtype named 'float'"):
        tl.dtype("float")


def test_constexpr_acts_as_its_value_on_the_host():
    four = tl.constexpr(tl.constexpr(4))
    assert (four.value, (1 + four * four).value, (9 // four).value, "abcde"[four]) == (4, 17, 2, "e")
    assert [bool(truth) for truth in (four > 3, four <= 3, four >= 5, four < 5)] == [True, False, False, True]
