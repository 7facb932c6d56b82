# mypy: disable-error-code="empty-body"
"""The C math library, under the names that CUDA gives it. Every target has it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rutile.language._builtin import libdevice_builtin, unsupported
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
def sqrt_rn(arg0: Operand) -> tensor:
    """As `sqrt`."""


@libdevice_builtin
def rsqrt(arg0: Operand) -> tensor:
    """One over the square root."""


@libdevice_builtin
def rcp_rn(arg0: Operand) -> tensor:
    """`1 / arg0`, correctly rounded."""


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
def clz(arg0: Operand) -> tensor:
    """How many zeros lead a 32- or 64-bit integer."""


@libdevice_builtin
def popc(arg0: Operand) -> tensor:
    """How many bits of a 32- or 64-bit integer are set."""


@libdevice_builtin
def ffs(arg0: Operand) -> tensor:
    """The place of the lowest set bit, counted from 1, or 0 if there is none."""


@libdevice_builtin
def float_as_int(arg0: Operand) -> tensor:
    """The bits of a float32 as an int32."""


@libdevice_builtin
def float_as_uint(arg0: Operand) -> tensor:
    """The bits of a float32 as a uint32."""


@libdevice_builtin
def int_as_float(arg0: Operand) -> tensor:
    """The bits of an int32 as a float32."""


@libdevice_builtin
def uint_as_float(arg0: Operand) -> tensor:
    """The bits of a uint32 as a float32."""


@libdevice_builtin
def double_as_longlong(arg0: Operand) -> tensor:
    """The bits of a float64 as an int64."""


@libdevice_builtin
def longlong_as_double(arg0: Operand) -> tensor:
    """The bits of an int64 as a float64."""


@libdevice_builtin
def float2int_rn(arg0: Operand) -> tensor:
    """The nearest int32."""


@libdevice_builtin
def float2int_rz(arg0: Operand) -> tensor:
    """The int32 towards zero."""


@libdevice_builtin
def float2int_rd(arg0: Operand) -> tensor:
    """The int32 at or below."""


@libdevice_builtin
def float2int_ru(arg0: Operand) -> tensor:
    """The int32 at or above."""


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
def div_rn(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0 / arg1`, correctly rounded."""


@libdevice_builtin
def fast_dividef(arg0: Operand, arg1: Operand) -> tensor:
    """`arg0 / arg1`, to within 2 units in the last place."""


@libdevice_builtin
def mulhi(arg0: Operand, arg1: Operand) -> tensor:
    """The upper half of the full product of two 32- or 64-bit integers."""


@libdevice_builtin
def fma(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """`arg0 * arg1 + arg2`, rounded once."""


@libdevice_builtin
def fma_rn(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """As `fma`."""


_UNSUPPORTED = """
    byte_perm mul24 brev sad rcp64h fma_rz fma_rd fma_ru div_rz div_rd div_ru rcp_rz rcp_rd rcp_ru sqrt_rz sqrt_rd
    sqrt_ru add_rn add_rz add_rd add_ru mul_rn mul_rz mul_rd mul_ru double2float_rn double2float_rz double2float_rd
    double2float_ru double2int_rn double2int_rz double2int_rd double2int_ru double2uint_rn double2uint_rz
    double2uint_rd double2uint_ru int2double_rn uint2double_rn float2uint_rn float2uint_rz float2uint_rd
    float2uint_ru int2float_rn int2float_rz int2float_rd int2float_ru uint2float_rn uint2float_rz uint2float_rd
    uint2float_ru hiloint2double double2loint double2hiint float2ll_rn float2ll_rz float2ll_rd float2ll_ru
    float2ull_rn float2ull_rz float2ull_rd float2ull_ru double2ll_rn double2ll_rz double2ll_rd double2ll_ru
    double2ull_rn double2ull_rz double2ull_rd double2ull_ru ll2float_rn ll2float_rz ll2float_rd ll2float_ru
    ull2float_rn ull2float_rz ull2float_rd ull2float_ru ll2double_rn ll2double_rz ll2double_rd ll2double_ru
    ull2double_rn ull2double_rz ull2double_rd ull2double_ru hadd rhadd sub_rn sub_rz sub_rd sub_ru rsqrt_rn
    nextafter sinpi cospi rhypot norm3d rnorm3d norm4d rnorm4d cbrt rcbrt j0 j1 y0 y1 yn jn cyl_bessel_i0
    cyl_bessel_i1 erfinv erfcx erfcinv normcdfinv normcdf lgamma ldexp scalbn remainder tgamma ilogb logb
"""


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _UNSUPPORTED.split():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return unsupported(f"libdevice.{name}")
