"""The package `rutile.language`, as the host sees it."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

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


def reference_rows(module):
    """The manual's line on each function of a module. That of a function with four roundings names the family."""
    for name, value in sorted(vars(module).items()):
        if inspect.isfunction(value) and value.__dict__.get("_rutile_builtin", "").endswith(f".{name}"):
            parameters = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()]
            signature = re.sub(r"<(PropagateNan.NONE): 0>|triton.language.", r"\1", ", ".join(map(str, parameters)))
            summary = " ".join(value.__doc__.split())
            if not hasattr(module, f"{name[:-3]}_rz"):
                yield f"| `{name}({signature})` | {summary} |"
            elif name.endswith("_rn"):
                yield f"| `{name[:-1]}*({signature})` | {summary.replace(', rounded to nearest', '')} |"


@pytest.mark.parametrize("module", [tl, tl.extra.cuda, libdevice], ids=lambda module: module.__name__)
def test_the_manual_agrees_with_the_declarations(module):
    manual = (Path(__file__).parents[2] / "docs" / "language.md").read_text()
    section = manual.split(f"### `{module.__name__.replace('rutile.language', 'tl')}`\n")[1].split("\n#")[0]
    assert [line for line in section.splitlines() if line.startswith("| `")] == list(reference_rows(module))


@pytest.mark.parametrize("package, name", [("experimental.gluon", "Gluon"), ("profiler", "Proton")])
def test_what_is_out_of_scope_imports_and_says_so(package, name):
    top, inner = (importlib.import_module(f"rutile.{package}{rest}") for rest in ("", ".language.nvidia"))

    @top.jit(debug=True)
    def kernel(x: inner.constexpr): ...

    assert not isinstance(1, inner.Layout)
    for use in (lambda: kernel[(1,)], lambda: inner.hopper.Layout(4), lambda: top.start("trace")):
        with pytest.raises(NotImplementedError, match=f"{name} is out of scope"):
            use()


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


@pytest.mark.parametrize("blocks", [[1], [1, 2]])
def test_a_tuned_gluon_kernel_can_be_defined_and_says_so_at_its_launch(blocks):
    from rutile import Config, autotune, heuristics
    from rutile.experimental import gluon

    @autotune([Config({"BLOCK": block}) for block in blocks], key=["count"])
    @heuristics({"EVEN": lambda named: named["count"] % 2 == 0})
    @gluon.jit
    def kernel(count, BLOCK, EVEN): ...

    with pytest.raises(NotImplementedError, match="Gluon is out of scope"):
        kernel[(1,)](4)
