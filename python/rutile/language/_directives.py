# mypy: disable-error-code="empty-body"
"""Loops, hints, assertions and printing."""

from __future__ import annotations

from collections.abc import Iterable

from rutile.language._builtin import builtin
from rutile.language._tensor import Flag, Int, Operand, Shape, tensor


@builtin
def range(
    arg1: Operand,
    arg2: Operand | None = None,
    step: Operand | None = None,
    num_stages: Int | None = None,
    loop_unroll_factor: Int | None = None,
    disallow_acc_multi_buffer: Flag = False,
    flatten: Flag = False,
    warp_specialize: Flag = False,
    disable_licm: Flag = False,
) -> Iterable[tensor]:
    """Python's `range` for a loop at run time, with hints for scheduling that change no result."""


@builtin
def static_range(arg1: Int, arg2: Int | None = None, step: Int | None = None) -> Iterable[int]:
    """Python's `range` for a loop that is unrolled, so that its counter is known at compile time."""


@builtin
def condition(arg1: Operand, disable_licm: Flag = False) -> tensor:
    """The test of a `while` loop, with a hint for scheduling that changes no result."""


@builtin
def multiple_of(input: Operand, values: Int | Shape) -> tensor:
    """Promises that each contiguous run starts at a multiple of a figure, with one figure for each axis."""


@builtin
def max_contiguous(input: Operand, values: Int | Shape) -> tensor:
    """Promises that aligned groups of so many lanes count up by one, with one figure for each axis."""


@builtin
def max_constancy(input: Operand, values: Int | Shape) -> tensor:
    """Promises that aligned groups of so many lanes are equal, with one figure for each axis."""


@builtin
def assume(cond: Operand) -> None:
    """Promises that `cond` holds. It is not checked."""


@builtin
def debug_barrier() -> None:
    """Orders a program's memory accesses, which in Rutile always take place in source order."""


@builtin
def static_print(*values: object, sep: str = " ", end: str = "\n", file: None = None, flush: Flag = False) -> None:
    """Prints while the kernel compiles. A run-time value shows as its type."""


@builtin
def static_assert(cond: Flag, msg: str = "") -> None:
    """Stops the compile unless `cond`, which is known at compile time, holds."""


@builtin
def device_assert(cond: Operand, msg: str = "", mask: Operand | None = None) -> None:
    """Under `debug`, stops the launch unless `cond` holds in every lane where `mask` does."""


@builtin
def device_print(prefix: str, *args: Operand, hex: Flag = False) -> None:
    """Prints a line for each lane of each value while the kernel runs. So does `print`, which takes any arguments."""
