# mypy: disable-error-code="empty-body"
"""The rarer functions of floats."""

from __future__ import annotations

from rutile.language._builtin import libdevice_builtin
from rutile.language._tensor import Operand, tensor


@libdevice_builtin
def cbrt(arg0: Operand) -> tensor:
    """The cube root."""


@libdevice_builtin
def rcbrt(arg0: Operand) -> tensor:
    """One over the cube root."""


@libdevice_builtin
def sinpi(arg0: Operand) -> tensor:
    """The sine of π times `arg0`."""


@libdevice_builtin
def cospi(arg0: Operand) -> tensor:
    """The cosine of π times `arg0`."""


@libdevice_builtin
def rhypot(arg0: Operand, arg1: Operand) -> tensor:
    """One over `hypot`."""


@libdevice_builtin
def norm3d(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """The Euclidean length of three numbers, without overflow on the way."""


@libdevice_builtin
def rnorm3d(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """One over `norm3d`."""


@libdevice_builtin
def norm4d(arg0: Operand, arg1: Operand, arg2: Operand, arg3: Operand) -> tensor:
    """The Euclidean length of four numbers."""


@libdevice_builtin
def rnorm4d(arg0: Operand, arg1: Operand, arg2: Operand, arg3: Operand) -> tensor:
    """One over `norm4d`."""


@libdevice_builtin
def remainder(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0` less the nearest multiple of `arg1`, exactly. A tie goes to the even multiple."""


@libdevice_builtin
def nextafter(arg0: Operand, arg1: Operand) -> tensor:
    """The float next to `arg0` in the direction of `arg1`."""


@libdevice_builtin
def logb(arg0: Operand) -> tensor:
    """The exponent, as a float."""


@libdevice_builtin
def ilogb(arg0: Operand) -> tensor:
    """The exponent, as an int32."""


@libdevice_builtin
def ldexp(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0` times 2 to the power of the integer `arg1`."""


@libdevice_builtin
def scalbn(arg0: Operand, arg1: Operand) -> tensor:
    """As `ldexp`."""


@libdevice_builtin
def erfcx(arg0: Operand) -> tensor:
    """`exp(arg0 * arg0) * erfc(arg0)`."""


@libdevice_builtin
def erfinv(arg0: Operand) -> tensor:
    """The inverse of `erf`."""


@libdevice_builtin
def erfcinv(arg0: Operand) -> tensor:
    """The inverse of `erfc`."""


@libdevice_builtin
def normcdf(arg0: Operand) -> tensor:
    """The standard normal distribution function."""


@libdevice_builtin
def normcdfinv(arg0: Operand) -> tensor:
    """The inverse of `normcdf`."""


@libdevice_builtin
def tgamma(arg0: Operand) -> tensor:
    """The gamma function."""


@libdevice_builtin
def lgamma(arg0: Operand) -> tensor:
    """The logarithm of the gamma function's magnitude."""


@libdevice_builtin
def j0(arg0: Operand) -> tensor:
    """Bessel's function of the first kind and order 0."""


@libdevice_builtin
def j1(arg0: Operand) -> tensor:
    """Bessel's function of the first kind and order 1."""


@libdevice_builtin
def jn(arg0: Operand, arg1: Operand) -> tensor:
    """Bessel's function of the first kind and the integer order `arg0`, at `arg1`."""


@libdevice_builtin
def y0(arg0: Operand) -> tensor:
    """Bessel's function of the second kind and order 0."""


@libdevice_builtin
def y1(arg0: Operand) -> tensor:
    """Bessel's function of the second kind and order 1."""


@libdevice_builtin
def yn(arg0: Operand, arg1: Operand) -> tensor:
    """Bessel's function of the second kind and the integer order `arg0`, at `arg1`."""


@libdevice_builtin
def cyl_bessel_i0(arg0: Operand) -> tensor:
    """The modified Bessel function of the first kind and order 0."""


@libdevice_builtin
def cyl_bessel_i1(arg0: Operand) -> tensor:
    """The modified Bessel function of the first kind and order 1."""


@libdevice_builtin
def rsqrt_rn(arg0: Operand) -> tensor:
    """One over the square root, correctly rounded in float32."""


@libdevice_builtin
def rcp64h(arg0: Operand) -> tensor:
    """`1 / arg0`."""
