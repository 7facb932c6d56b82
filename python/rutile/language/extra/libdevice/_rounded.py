# mypy: disable-error-code="empty-body"
"""The functions that come in four forms, one for each way to round."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar, cast

from rutile.language._builtin import declare
from rutile.language._tensor import Operand, tensor

_F = TypeVar("_F", bound=Callable[..., object])
_WAYS = {"rn": "to nearest", "rz": "towards zero", "rd": "down", "ru": "up"}


def _one(arg0: Operand) -> tensor: ...
def _two(arg0: Operand, arg1: Operand) -> tensor: ...
def _three(arg0: Operand, arg1: Operand, arg2: Operand) -> tensor: ...


def _forms(name: str, template: _F, summary: str) -> list[_F]:
    forms = [declare(f"libdevice.{name}_{suffix}", template) for suffix in _WAYS]
    for form, way in zip(forms, _WAYS.values(), strict=True):
        form.__doc__ = f"{summary}, rounded {way}."
    return cast(list[_F], forms)


add_rn, add_rz, add_rd, add_ru = _forms("add", _two, "`arg0 + arg1`")
sub_rn, sub_rz, sub_rd, sub_ru = _forms("sub", _two, "`arg0 - arg1`")
mul_rn, mul_rz, mul_rd, mul_ru = _forms("mul", _two, "`arg0 * arg1`")
div_rn, div_rz, div_rd, div_ru = _forms("div", _two, "`arg0 / arg1`")
rcp_rn, rcp_rz, rcp_rd, rcp_ru = _forms("rcp", _one, "`1 / arg0`")
sqrt_rn, sqrt_rz, sqrt_rd, sqrt_ru = _forms("sqrt", _one, "The square root")
fma_rn, fma_rz, fma_rd, fma_ru = _forms("fma", _three, "`arg0 * arg1 + arg2`")
double2float_rn, double2float_rz, double2float_rd, double2float_ru = _forms(
    "double2float", _one, "From float64 to float32"
)
double2int_rn, double2int_rz, double2int_rd, double2int_ru = _forms("double2int", _one, "From float64 to int32")
double2uint_rn, double2uint_rz, double2uint_rd, double2uint_ru = _forms("double2uint", _one, "From float64 to uint32")
double2ll_rn, double2ll_rz, double2ll_rd, double2ll_ru = _forms("double2ll", _one, "From float64 to int64")
double2ull_rn, double2ull_rz, double2ull_rd, double2ull_ru = _forms("double2ull", _one, "From float64 to uint64")
float2int_rn, float2int_rz, float2int_rd, float2int_ru = _forms("float2int", _one, "From float32 to int32")
float2uint_rn, float2uint_rz, float2uint_rd, float2uint_ru = _forms("float2uint", _one, "From float32 to uint32")
float2ll_rn, float2ll_rz, float2ll_rd, float2ll_ru = _forms("float2ll", _one, "From float32 to int64")
float2ull_rn, float2ull_rz, float2ull_rd, float2ull_ru = _forms("float2ull", _one, "From float32 to uint64")
int2float_rn, int2float_rz, int2float_rd, int2float_ru = _forms("int2float", _one, "From int32 to float32")
uint2float_rn, uint2float_rz, uint2float_rd, uint2float_ru = _forms("uint2float", _one, "From uint32 to float32")
ll2float_rn, ll2float_rz, ll2float_rd, ll2float_ru = _forms("ll2float", _one, "From int64 to float32")
ull2float_rn, ull2float_rz, ull2float_rd, ull2float_ru = _forms("ull2float", _one, "From uint64 to float32")
ll2double_rn, ll2double_rz, ll2double_rd, ll2double_ru = _forms("ll2double", _one, "From int64 to float64")
ull2double_rn, ull2double_rz, ull2double_rd, ull2double_ru = _forms("ull2double", _one, "From uint64 to float64")
