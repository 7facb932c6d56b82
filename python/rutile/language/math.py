# mypy: disable-error-code="empty-body"
"""Lane-wise mathematical functions."""

from __future__ import annotations

from rutile.language._builtin import builtin
from rutile.language._tensor import Flag, Operand, tensor

__all__ = [
    "abs",
    "ceil",
    "cos",
    "div_rn",
    "erf",
    "exp",
    "exp2",
    "fdiv",
    "floor",
    "fma",
    "log",
    "log2",
    "rsqrt",
    "sin",
    "sqrt",
    "sqrt_rn",
    "umulhi",
]


@builtin
def abs(x: Operand) -> tensor:
    """The absolute value."""


@builtin
def exp(x: Operand) -> tensor:
    """e to the power `x`, quickly: in float32 its error grows with `x`. `libdevice.exp` is the accurate one."""


@builtin
def exp2(x: Operand) -> tensor:
    """2 to the power `x`."""


@builtin
def log(x: Operand) -> tensor:
    """The natural logarithm."""


@builtin
def log2(x: Operand) -> tensor:
    """The logarithm to base 2."""


@builtin
def sin(x: Operand) -> tensor:
    """The sine."""


@builtin
def cos(x: Operand) -> tensor:
    """The cosine."""


@builtin
def erf(x: Operand) -> tensor:
    """The error function."""


@builtin
def floor(x: Operand) -> tensor:
    """Rounds down."""


@builtin
def ceil(x: Operand) -> tensor:
    """Rounds up."""


@builtin
def sqrt(x: Operand) -> tensor:
    """The square root, in float32 to within 2 units in the last place."""


@builtin
def sqrt_rn(x: Operand) -> tensor:
    """The square root, correctly rounded."""


@builtin
def rsqrt(x: Operand) -> tensor:
    """One over the square root."""


@builtin
def fdiv(x: Operand, y: Operand, ieee_rounding: Flag = False) -> tensor:
    """`x / y` of floats, correctly rounded if `ieee_rounding`."""


@builtin
def div_rn(x: Operand, y: Operand) -> tensor:
    """`x / y` of floats, correctly rounded."""


@builtin
def fma(x: Operand, y: Operand, z: Operand) -> tensor:
    """`x * y + z`, rounded once."""


@builtin
def umulhi(x: Operand, y: Operand) -> tensor:
    """The upper half of the full product of two 32- or 64-bit integers, read as unsigned."""
