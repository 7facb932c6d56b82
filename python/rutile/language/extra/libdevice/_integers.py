# mypy: disable-error-code="empty-body"
"""Functions of integers and of a float's bits."""

from __future__ import annotations

from rutile.language._builtin import libdevice_builtin
from rutile.language._tensor import Operand, tensor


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
def mulhi(arg0: Operand, arg1: Operand) -> tensor:
    """The upper half of the full product of two 32- or 64-bit integers."""


@libdevice_builtin
def brev(arg0: Operand) -> tensor:
    """The bits in reverse."""


@libdevice_builtin
def byte_perm(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """Four bytes of `arg0` and `arg1`, which the four lowest nibbles of `arg2` pick."""


@libdevice_builtin
def mul24(arg0: Operand, arg1: Operand) -> tensor:
    """The product of the lowest 24 bits of each operand."""


@libdevice_builtin
def sad(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor:
    """`abs(arg0 - arg1) + arg2`."""


@libdevice_builtin
def hadd(arg0: Operand, arg1: Operand) -> tensor:
    """Half the sum, rounded down, without overflow on the way."""


@libdevice_builtin
def rhadd(arg0: Operand, arg1: Operand) -> tensor:
    """Half the sum, rounded up, without overflow on the way."""


@libdevice_builtin
def int2double_rn(arg0: Operand) -> tensor:
    """An int32 as a float64."""


@libdevice_builtin
def uint2double_rn(arg0: Operand) -> tensor:
    """A uint32 as a float64."""


@libdevice_builtin
def hiloint2double(arg0: Operand, arg1: Operand) -> tensor:
    """The float64 whose upper bits are `arg0` and whose lower bits are `arg1`."""


@libdevice_builtin
def double2loint(arg0: Operand) -> tensor:
    """The lower 32 bits of a float64."""


@libdevice_builtin
def double2hiint(arg0: Operand) -> tensor:
    """The upper 32 bits of a float64."""
