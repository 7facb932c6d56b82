# mypy: disable-error-code="empty-body"
"""Powers, logarithms, angles and tests of floats."""

from __future__ import annotations

from rutile.language._builtin import libdevice_builtin
from rutile.language._tensor import Operand, tensor


@libdevice_builtin
def abs(arg0: Operand) -> tensor:
    """The absolute value."""


@libdevice_builtin
def floor(arg0: Operand) -> tensor:
    """Rounds down."""


@libdevice_builtin
def ceil(arg0: Operand) -> tensor:
    """Rounds up."""


@libdevice_builtin
def trunc(arg0: Operand) -> tensor:
    """Rounds towards zero."""


@libdevice_builtin
def rint(arg0: Operand) -> tensor:
    """Rounds to the nearest whole number, and halves to the even one."""


@libdevice_builtin
def nearbyint(arg0: Operand) -> tensor:
    """As `rint`."""


@libdevice_builtin
def round(arg0: Operand) -> tensor:
    """Rounds to the nearest whole number, and halves away from zero."""


@libdevice_builtin
def llrint(arg0: Operand) -> tensor:
    """`rint`, as an int64."""


@libdevice_builtin
def llround(arg0: Operand) -> tensor:
    """`round`, as an int64."""


@libdevice_builtin
def sqrt(arg0: Operand) -> tensor:
    """The square root, correctly rounded."""


@libdevice_builtin
def rsqrt(arg0: Operand) -> tensor:
    """One over the square root."""


@libdevice_builtin
def saturatef(arg0: Operand) -> tensor:
    """Brings a number within 0 and 1. A NaN gives 0."""


@libdevice_builtin
def exp(arg0: Operand) -> tensor:
    """e to the power `arg0`."""


@libdevice_builtin
def exp2(arg0: Operand) -> tensor:
    """2 to the power `arg0`."""


@libdevice_builtin
def exp10(arg0: Operand) -> tensor:
    """10 to the power `arg0`."""


@libdevice_builtin
def expm1(arg0: Operand) -> tensor:
    """`exp(arg0) - 1`, accurate near zero."""


@libdevice_builtin
def log(arg0: Operand) -> tensor:
    """The natural logarithm."""


@libdevice_builtin
def log2(arg0: Operand) -> tensor:
    """The logarithm to base 2."""


@libdevice_builtin
def log10(arg0: Operand) -> tensor:
    """The logarithm to base 10."""


@libdevice_builtin
def log1p(arg0: Operand) -> tensor:
    """`log(1 + arg0)`, accurate near zero."""


@libdevice_builtin
def sin(arg0: Operand) -> tensor:
    """The sine."""


@libdevice_builtin
def cos(arg0: Operand) -> tensor:
    """The cosine."""


@libdevice_builtin
def tan(arg0: Operand) -> tensor:
    """The tangent."""


@libdevice_builtin
def asin(arg0: Operand) -> tensor:
    """The inverse sine."""


@libdevice_builtin
def acos(arg0: Operand) -> tensor:
    """The inverse cosine."""


@libdevice_builtin
def atan(arg0: Operand) -> tensor:
    """The inverse tangent."""


@libdevice_builtin
def sinh(arg0: Operand) -> tensor:
    """The hyperbolic sine."""


@libdevice_builtin
def cosh(arg0: Operand) -> tensor:
    """The hyperbolic cosine."""


@libdevice_builtin
def tanh(arg0: Operand) -> tensor:
    """The hyperbolic tangent."""


@libdevice_builtin
def asinh(arg0: Operand) -> tensor:
    """The inverse hyperbolic sine."""


@libdevice_builtin
def acosh(arg0: Operand) -> tensor:
    """The inverse hyperbolic cosine."""


@libdevice_builtin
def atanh(arg0: Operand) -> tensor:
    """The inverse hyperbolic tangent."""


@libdevice_builtin
def erf(arg0: Operand) -> tensor:
    """The error function."""


@libdevice_builtin
def erfc(arg0: Operand) -> tensor:
    """`1 - erf(arg0)`, accurate for large `arg0`."""


@libdevice_builtin
def fast_expf(arg0: Operand) -> tensor:
    """As `tl.exp`."""


@libdevice_builtin
def fast_exp10f(arg0: Operand) -> tensor:
    """As `exp10`."""


@libdevice_builtin
def fast_logf(arg0: Operand) -> tensor:
    """As `log`."""


@libdevice_builtin
def fast_log2f(arg0: Operand) -> tensor:
    """As `log2`."""


@libdevice_builtin
def fast_log10f(arg0: Operand) -> tensor:
    """As `log10`."""


@libdevice_builtin
def fast_sinf(arg0: Operand) -> tensor:
    """As `sin`."""


@libdevice_builtin
def fast_cosf(arg0: Operand) -> tensor:
    """As `cos`."""


@libdevice_builtin
def fast_tanf(arg0: Operand) -> tensor:
    """As `tan`."""


@libdevice_builtin
def fast_tanhf(arg0: Operand) -> tensor:
    """As `tanh`."""


@libdevice_builtin
def isnan(arg0: Operand) -> tensor:
    """Whether a float is a NaN."""


@libdevice_builtin
def isinf(arg0: Operand) -> tensor:
    """Whether a float is infinite."""


@libdevice_builtin
def finitef(arg0: Operand) -> tensor:
    """Whether a float is neither infinite nor a NaN."""


@libdevice_builtin
def isfinited(arg0: Operand) -> tensor:
    """As `finitef`."""


@libdevice_builtin
def signbit(arg0: Operand) -> tensor:
    """A float's sign bit, as an int32."""


@libdevice_builtin
def pow(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0` to the power `arg1`."""


@libdevice_builtin
def fast_powf(arg0: Operand, arg1: Operand) -> tensor:
    """As `pow`."""


@libdevice_builtin
def atan2(arg0: Operand, arg1: Operand) -> tensor:
    """The angle of the point whose ordinate is `arg0` and whose abscissa is `arg1`."""


@libdevice_builtin
def fmod(arg0: Operand, arg1: Operand) -> tensor:
    """The exact remainder of `arg0 / arg1`, with the sign of `arg0`."""


@libdevice_builtin
def hypot(arg0: Operand, arg1: Operand) -> tensor:
    """`sqrt(arg0 * arg0 + arg1 * arg1)`, without overflow on the way."""


@libdevice_builtin
def copysign(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0` with the sign of `arg1`."""


@libdevice_builtin
def fdim(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0 - arg1` where that is positive, else zero."""


@libdevice_builtin
def fast_dividef(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0 / arg1`, to within 2 units in the last place."""


@libdevice_builtin
def fma(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """`arg0 * arg1 + arg2`, rounded once."""
