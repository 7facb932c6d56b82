"""Compiled kernels and the errors of compiling, where Triton keeps them."""

from rutile.compiler.compiler import CompiledKernel
from rutile.compiler.errors import CompilationError

__all__ = ["CompilationError", "CompiledKernel"]
