"""Kernels that real Triton has decorated. Rutile compiles their text, so on the CPU no GPU is needed."""

import sys

import pytest
import torch
from rutile.torch.explain import Report
from torch.library import triton_op, wrap_triton

triton = pytest.importorskip("triton")
tl = triton.language

SHIFT = tl.constexpr(3)
# A helper is reached through a module, as kernel libraries do.
library = sys.modules.get(__name__) or type(sys)("library")


@pytest.fixture(autouse=True)
def as_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.utils._triton, "has_triton", lambda **_: True)


@triton.constexpr_function
def doubled(number):
    return 2 * number


@triton.jit
def shifted(x, DTYPE: tl.constexpr = tl.float32):
    return tl.sigmoid(x.to(DTYPE)) + doubled(SHIFT)


library.shifted = shifted


@triton.autotune([triton.Config({"BLOCK": 8}), triton.Config({"BLOCK": 32}, num_warps=2)], key=["count"])
@triton.heuristics({"HAS_BIAS": lambda given: given["bias"] is not None})
@triton.jit
def activate(src, bias, dst, count, DTYPE: tl.constexpr, BLOCK: tl.constexpr, HAS_BIAS: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(src + at, at < count).to(DTYPE)
    if HAS_BIAS:
        x += tl.load(bias + at, at < count)
    tl.store(dst + at, library.shifted(x), at < count)


def activated(kernel, x, bias):
    out = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, bias, out, x.numel(), tl.float32)
    return out


@triton_op("rutile_tests::activate", mutates_args=())
def operator(x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return activated(wrap_triton(activate), x, bias)


@pytest.mark.parametrize("launch", [lambda x, bias: activated(activate, x, bias), operator], ids=["plain", "triton_op"])
def test_a_kernel_is_compiled_by_rutile(native, plans, launch):
    compiled = torch.compile(lambda x: launch(launch(x, None), x), backend="rutile", fullgraph=True, dynamic=True)
    for count in (20, 70):
        x = torch.randn(count, device=native)
        torch.testing.assert_close(compiled(x), (x.sigmoid() + 6 + x).sigmoid() + 6)
    report = Report(plans)
    assert len(plans) == 1 and report.kernels == ["activate"] and not report.fallbacks


def test_arguments_that_alias(native):
    step = 1

    @triton.jit
    def write_then_read(first, second, out):
        at = tl.arange(0, 4)
        tl.store(first + at, at + step)
        tl.debug_barrier()
        tl.store(out + at, tl.load(second + at))

    def fn(x):
        x, out = x + 1, torch.empty_like(x[:4])
        write_then_read[(1,)](x[1:], x, out, num_warps=1)
        return torch.cat([x, out])

    got = torch.compile(fn, backend="rutile", fullgraph=True)(torch.full((6,), 8.0, device=native))
    assert got.tolist() == [9, 1, 2, 3, 4, 9, 9, 1, 2, 3]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="only Triton can run it, and there is no GPU")
def test_what_rutile_cannot_compile_is_left_to_triton(plans):
    from triton.experimental import gluon
    from triton.experimental.gluon import language as gl

    @gluon.jit
    def fill(dst):
        gl.store(dst, 7)

    def fn(x):
        fill[(1,)](x)
        return x + 1

    assert torch.compile(fn, backend="rutile", fullgraph=True)(torch.zeros(1, device="cuda")) == 8
    assert Report(plans).fallbacks
