# mypy: disable-error-code="empty-body"
"""Reductions, scans and other functions that are made of the basic operations."""

from __future__ import annotations

from typing import Any

from rutile.language import core
from rutile.language._builtin import builtin
from rutile.language._constexpr import constexpr_function
from rutile.language._tensor import Flag, Int, Operand, Shape, tensor
from rutile.language._types import dtype

__all__ = [
    "argmax",
    "argmin",
    "bitonic_merge",
    "cdiv",
    "cumprod",
    "cumsum",
    "flip",
    "interleave",
    "max",
    "min",
    "ravel",
    "reduce_or",
    "sigmoid",
    "softmax",
    "sort",
    "sum",
    "swizzle2d",
    "topk",
    "xor_sum",
    "zeros",
    "zeros_like",
]


@builtin
def cdiv(x: Operand, div: Operand) -> tensor:
    """`x / div` of positive integers, rounded up."""


@builtin
def sigmoid(x: Operand) -> tensor:
    """`1 / (1 + exp(-x))`."""


@builtin
def softmax(x: tensor, dim: Int | None = None, keep_dims: Flag = False, ieee_rounding: Flag = False) -> tensor:
    """The softmax along `dim`, or along axis 0."""


@builtin
def ravel(x: tensor, can_reorder: Flag = False) -> tensor:
    """The lanes in row-major order, as a tile of one axis."""


@builtin
def swizzle2d(i: Operand, j: Operand, size_i: Operand, size_j: Operand, size_g: Operand) -> tuple[tensor, tensor]:
    """Turns a place in row-major order into the place of that rank when bands of `size_g` rows go column by column."""


@builtin
def zeros(shape: Shape, dtype: dtype) -> tensor:
    """A tile of zeros."""


@builtin
def zeros_like(input: tensor) -> tensor:
    """Zeros with the shape and dtype of `input`."""


@builtin
def sum(input: tensor, axis: Int | None = None, keep_dims: Flag = False, dtype: dtype | None = None) -> tensor:
    """The sum along `axis`, or of all lanes. Without `dtype`, integers narrower than 32 bits widen to 32."""


@builtin
def max(
    input: tensor,
    axis: Int | None = None,
    return_indices: Flag = False,
    return_indices_tie_break_left: Flag = True,
    keep_dims: Flag = False,
) -> Any:
    """The greatest along `axis`, or of all lanes, with its first place if `return_indices`. NaNs are passed over."""


@builtin
def min(
    input: tensor,
    axis: Int | None = None,
    return_indices: Flag = False,
    return_indices_tie_break_left: Flag = True,
    keep_dims: Flag = False,
) -> Any:
    """The least along `axis`, or of all lanes, with its first place if `return_indices`. NaNs are passed over."""


@builtin
def argmax(input: tensor, axis: Int | None, tie_break_left: Flag = True, keep_dims: Flag = False) -> tensor:
    """The first place of the greatest along `axis`."""


@builtin
def argmin(input: tensor, axis: Int | None, tie_break_left: Flag = True, keep_dims: Flag = False) -> tensor:
    """The first place of the least along `axis`."""


@builtin
def xor_sum(input: tensor, axis: Int | None = None, keep_dims: Flag = False) -> tensor:
    """The exclusive or of integers along `axis`, or of all lanes."""


@builtin
def reduce_or(input: tensor, axis: Int | None = None, keep_dims: Flag = False) -> tensor:
    """The bitwise or of integers along `axis`, or of all lanes."""


@builtin
def cumsum(input: tensor, axis: Int = 0, reverse: Flag = False, dtype: dtype | None = None) -> tensor:
    """The running sums along `axis`."""


@builtin
def cumprod(input: tensor, axis: Int = 0, reverse: Flag = False) -> tensor:
    """The running products along `axis`."""


@builtin
def sort(x: tensor, dim: Int | None = None, descending: Flag = False) -> tensor:
    """The lanes in order along `dim`, or along the last axis. A NaN is greater than every number."""


@builtin
def topk(x: tensor, k: Int, dim: Int | None = None) -> tensor:
    """The `k` greatest lanes along `dim`, or along the last axis, the greatest first."""


@builtin
def bitonic_merge(x: tensor, dim: Int | None = None, descending: Flag = False) -> tensor:
    """As `sort`, but quicker, for a power of two lanes that rise and then fall."""


@builtin
def flip(x: tensor, dim: Int | None = None) -> tensor:
    """The lanes in reverse along `dim`, or along the last axis."""


@builtin
def interleave(a: Operand, b: Operand) -> tensor:
    """The lanes of both in turn, along the last axis."""


# Kernel libraries import the rest.


@constexpr_function
def _log2(i: int) -> int:
    return (i or 1).bit_length() - 1


@constexpr_function
def _is_power_of_two(i: int) -> bool:
    return i > 0 and i.bit_count() == 1


@constexpr_function
def _elementwise_max(a: tensor, b: tensor) -> tensor:
    return core.maximum(a, b)


@constexpr_function
def _elementwise_min(a: tensor, b: tensor) -> tensor:
    return core.minimum(a, b)


@constexpr_function
def _sum_combine(a: tensor, b: tensor) -> tensor:
    return a + b


@constexpr_function
def _prod_combine(a: tensor, b: tensor) -> tensor:
    return a * b


@constexpr_function
def _xor_combine(a: tensor, b: tensor) -> tensor:
    return a ^ b


@constexpr_function
def _or_combine(a: tensor, b: tensor) -> tensor:
    return a | b
