"""A name that programs test kernels against."""

from typing import Any

from rutile.runtime.jit import JITFunction

__all__ = ["InterpretedFunction"]


class InterpretedFunction(JITFunction[Any]):
    """`jit` never makes one: in Rutile the same `JITFunction` runs compiled or interpreted."""
