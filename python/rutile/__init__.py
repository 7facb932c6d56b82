"""Rutile: one compiler for Triton kernels and `torch.compile`, on CPUs and GPUs."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rutile import language, runtime
from rutile._rutile import __version__ as __version__
from rutile._stand_in import install
from rutile.errors import CheckError, CompilationError, InterpreterError, OutOfResources, TritonError
from rutile.language.core import must_use_result
from rutile.runtime import Config, JITFunction, KernelInterface, autotune, heuristics
from rutile.runtime._allocation import set_allocator
from rutile.runtime._async_compile import AsyncCompileMode, FutureKernel
from rutile.runtime._generated import jit_source
from rutile.runtime.jit import MockTensor, TensorWrapper, constexpr_function, jit, reinterpret

if TYPE_CHECKING:
    from rutile import knobs as knobs
    from rutile import testing as testing
    from rutile.compiler import CompiledKernel
    from rutile.torch.explain import Report

__all__ = [
    "AsyncCompileMode",
    "CheckError",
    "CompilationError",
    "Config",
    "FutureKernel",
    "InterpreterError",
    "JITFunction",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "TritonError",
    "autotune",
    "cdiv",
    "compile",
    "constexpr_function",
    "explain",
    "heuristics",
    "install",
    "jit",
    "jit_source",
    "language",
    "must_use_result",
    "next_power_of_2",
    "reinterpret",
    "runtime",
    "set_allocator",
]


@constexpr_function
def cdiv(x: int, y: int) -> int:
    """How many blocks of `y` it takes to cover `x`."""
    return (x + y - 1) // y


@constexpr_function
def next_power_of_2(n: int) -> int:
    """The least power of two that is at least `n`, and 0 for 0."""
    # Under `torch.compile`, comparisons tie a symbolic size only to the range that has this answer.
    power = 1 if n > 0 else 0
    while power < n:
        power *= 2
    return power


def compile(src: Any, target: Any = None, options: dict[str, Any] | None = None, **older: Any) -> "CompiledKernel":
    """Compiles an `ASTSource` for a `GPUTarget`, which need not be here. See `rutile.compiler.compile`."""
    from rutile.compiler import compile

    return compile(src, target, options, **older)


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Report":
    """Compiles and runs `fn` as `torch.compile` would, and reports its kernels, library calls and fallbacks."""
    from rutile.torch.explain import explain

    return explain(fn, *args, **kwargs)


def __getattr__(name: str) -> object:
    """Imports on first use the modules that `import triton` brings along, some of which import PyTorch."""
    if name in ("backends", "compiler", "knobs", "testing", "tools"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
