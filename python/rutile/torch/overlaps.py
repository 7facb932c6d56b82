"""Keeps a graph that writes to its inputs right on a call where they share memory.

A graph is traced as if its inputs were apart, and a call for which that may be false runs Dynamo's graph uncompiled.
AOTAutograd would trace their common base instead. But it does not notice when they come to overlap later, or at other
offsets, and it rebuilds some outputs from the wrong place.
"""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.utils import GmWrapper

from rutile._rutile import writes_may_overlap

_log = logging.getLogger(__name__)


def checked(compiled: Callable[..., Any], module: Callable[..., Any], written: Sequence[bool]) -> Callable[..., Any]:
    """`written` tells of each of the module's inputs whether it writes to it."""
    if not any(written):
        return compiled
    marks = bytes(written)

    def uncompiled(inputs: Sequence[Any]) -> Any:
        _warn()
        return module(*inputs)

    def run(*inputs: Any) -> Any:
        return uncompiled(inputs) if writes_may_overlap(inputs, marks) else compiled(*inputs)

    def run_list(inputs: list[Any]) -> Any:
        return uncompiled(inputs) if writes_may_overlap(inputs, marks) else compiled(inputs)

    return run_list if isinstance(module, GmWrapper) else run


@functools.cache
def _warn() -> None:
    _log.warning("rutile: a graph runs uncompiled when an input that it writes to overlaps itself or another input")
