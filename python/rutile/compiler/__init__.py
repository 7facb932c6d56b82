"""Compiling without a launch, compiled kernels, and the errors of compiling."""

from rutile.compiler import compiler as compiler
from rutile.compiler import errors as errors
from rutile.compiler.compiler import ASTSource, CompiledKernel, LazyDict, compile, make_backend
from rutile.compiler.errors import CompilationError

__all__ = ["ASTSource", "CompilationError", "CompiledKernel", "LazyDict", "compile", "make_backend"]
