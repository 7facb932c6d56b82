"""The errors of compiling, where Triton keeps them."""

from rutile.errors import CompilationError, CompileTimeAssertionFailure

__all__ = ["CompilationError", "CompileTimeAssertionFailure"]
