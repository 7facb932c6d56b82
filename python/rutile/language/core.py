# mypy: disable-error-code="empty-body"
"""The language's types and its basic operations."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any

from rutile.language import _builtin
from rutile.language._aggregates import _aggregate
from rutile.language._constexpr import ConstexprFunction, Extension, constexpr, constexpr_function, constexpr_type
from rutile.language._directives import (
    assume,
    condition,
    debug_barrier,
    device_assert,
    device_print,
    max_constancy,
    max_contiguous,
    multiple_of,
    range,
    static_assert,
    static_print,
    static_range,
)
from rutile.language._extending import extern_elementwise, inline_asm_elementwise, map_elementwise
from rutile.language._memory import (
    advance,
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_xchg,
    atomic_xor,
    load,
    load_tensor_descriptor,
    make_block_ptr,
    make_tensor_descriptor,
    store,
    store_tensor_descriptor,
)
from rutile.language._shapes import (
    broadcast,
    broadcast_to,
    cat,
    expand_dims,
    gather,
    histogram,
    item,
    join,
    permute,
    reshape,
    split,
    trans,
    view,
)
from rutile.language._tensor import Flag, Int, Operand, Shape, tensor, tensor_descriptor
from rutile.language._types import (
    bfloat16,
    block_type,
    const,
    dtype,
    float8e4b8,
    float8e4b15,
    float8e4nv,
    float8e5,
    float8e5b16,
    float16,
    float32,
    float64,
    get_int_dtype,
    int1,
    int8,
    int16,
    int32,
    int64,
    pi32_t,
    pointer_type,
    tuple_type,
    uint8,
    uint16,
    uint32,
    uint64,
    void,
)

__all__ = [
    "CONSTEXPR_0",
    "TRITON_MAX_TENSOR_NUMEL",
    "ConstexprFunction",
    "PropagateNan",
    "_aggregate",
    "add",
    "advance",
    "arange",
    "associative_scan",
    "assume",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xchg",
    "atomic_xor",
    "bfloat16",
    "block_type",
    "broadcast",
    "broadcast_to",
    "builtin",
    "cast",
    "cat",
    "clamp",
    "condition",
    "const",
    "constexpr",
    "constexpr_function",
    "constexpr_type",
    "debug_barrier",
    "device_assert",
    "device_print",
    "dot",
    "dot_scaled",
    "dtype",
    "expand_dims",
    "extern",
    "extern_elementwise",
    "float8e4b8",
    "float8e4b15",
    "float8e4nv",
    "float8e5",
    "float8e5b16",
    "float16",
    "float32",
    "float64",
    "full",
    "gather",
    "get_int_dtype",
    "histogram",
    "inline_asm_elementwise",
    "int1",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_builtin",
    "item",
    "join",
    "load",
    "load_tensor_descriptor",
    "make_block_ptr",
    "make_tensor_descriptor",
    "map_elementwise",
    "max_constancy",
    "max_contiguous",
    "maximum",
    "minimum",
    "mul",
    "multiple_of",
    "must_use_result",
    "num_programs",
    "permute",
    "pi32_t",
    "pointer_type",
    "program_id",
    "range",
    "reduce",
    "reshape",
    "slice",
    "split",
    "static_assert",
    "static_print",
    "static_range",
    "store",
    "store_tensor_descriptor",
    "sub",
    "tensor",
    "tensor_descriptor",
    "tensor_descriptor_base",
    "to_tensor",
    "trans",
    "tuple",
    "tuple_type",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "view",
    "void",
    "where",
]

CONSTEXPR_0 = constexpr(0)
TRITON_MAX_TENSOR_NUMEL = 1 << 20
"""The most lanes that a tile may have."""


class PropagateNan(Enum):
    """Whether a NaN wins in `minimum`, `maximum` and `clamp`."""

    NONE = 0
    ALL = 0xFFFF


class tuple(builtins.tuple[Any, ...]):
    """A tuple of these items, which may be tensors."""

    _rutile_builtin = "tl.tuple"

    def __new__(cls, args: Iterable[object], type: object = None) -> tuple:
        return super().__new__(cls, args)


@_builtin.builtin
def program_id(axis: Int) -> tensor:
    """This program's place along axis 0, 1 or 2 of the grid."""


@_builtin.builtin
def num_programs(axis: Int) -> tensor:
    """The grid's extent along axis 0, 1 or 2."""


@_builtin.builtin
def arange(start: Int, end: Int) -> tensor:
    """The int32 tile `start`, `start + 1`, ..., `end - 1`. Both bounds are known at compile time."""


@_builtin.builtin
def full(shape: Shape, value: Operand, dtype: dtype) -> tensor:
    """A tile with one scalar in every lane."""


@_builtin.builtin
def to_tensor(x: Operand) -> tensor:
    """A Python number as a scalar of the type that assigning it to a variable gives."""


@_builtin.builtin
def cast(input: Operand, dtype: dtype, fp_downcast_rounding: str | None = None, bitcast: Flag = False) -> tensor:
    """Converts to `dtype`, or with `bitcast` reads the same bits as that type.

    A float becomes a narrower one by rounding to nearest ("rtne", the default) or towards zero ("rtz").
    """


@_builtin.builtin
def dot(
    input: tensor,
    other: tensor,
    acc: tensor | None = None,
    input_precision: str | None = None,
    allow_tf32: Flag | None = None,
    max_num_imprecise_acc: Int | None = None,
    out_dtype: dtype = float32,
) -> tensor:
    """The matrix product of `[M, K]` and `[K, N]`, after any batch axes, plus `acc`.

    int8 sums in int32, float64 in float64 and other floats in float32, or float16 and fp8 in `out_dtype`.
    `input_precision` says how much of float32 operands must count: "tf32" (the default), "tf32x3" or "ieee".
    With `max_num_imprecise_acc`, sums of fp8 products keep all their bits, which is slower.
    """


@_builtin.builtin
def dot_scaled(
    lhs: tensor,
    lhs_scale: tensor | None,
    lhs_format: str,
    rhs: tensor,
    rhs_scale: tensor | None,
    rhs_format: str,
    acc: tensor | None = None,
    fast_math: Flag = False,
    lhs_k_pack: Flag = True,
    rhs_k_pack: Flag = True,
    out_dtype: dtype = float32,
) -> tensor:
    """The product of matrices in a microscaling format, plus `acc`.

    A format is "e2m1" (two numbers to a byte), "e4m3", "e5m2", "bf16" or "fp16". The scales have the shapes
    `[M, K / 32]` and `[N, K / 32]` as uint8 exponents, or one float8e4nv factor for each 16 lanes. Scaled operands are
    rounded to bfloat16, or to float16 if either format is "fp16".
    """


@_builtin.builtin
def where(condition: Operand, x: Operand, y: Operand) -> tensor:
    """`x` in the lanes where `condition` holds, and `y` in the others. Both are always evaluated."""


@_builtin.builtin
def add(x: Operand, y: Operand, sanitize_overflow: Flag = True) -> tensor:
    """`x + y`. Integers wrap."""


@_builtin.builtin
def sub(x: Operand, y: Operand, sanitize_overflow: Flag = True) -> tensor:
    """`x - y`. Integers wrap."""


@_builtin.builtin
def mul(x: Operand, y: Operand, sanitize_overflow: Flag = True) -> tensor:
    """`x * y`. Integers wrap."""


@_builtin.builtin
def minimum(x: Operand, y: Operand, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The lesser in each lane. A NaN loses to a number unless `propagate_nan` is `ALL`."""


@_builtin.builtin
def maximum(x: Operand, y: Operand, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The greater in each lane. A NaN loses to a number unless `propagate_nan` is `ALL`."""


@_builtin.builtin
def clamp(x: Operand, min: Operand, max: Operand, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """`x`, brought within `min` and `max`."""


@_builtin.builtin
def reduce(input: tensor | Sequence[tensor], axis: Int | None, combine_fn: object, keep_dims: Flag = False) -> Any:
    """Folds one tile, or several together, along `axis` or along all axes.

    `combine_fn` is a jitted function of two groups of scalars. It must be associative.
    """


@_builtin.builtin
def associative_scan(input: tensor | Sequence[tensor], axis: Int, combine_fn: object, reverse: Flag = False) -> Any:
    """The running folds of one tile, or of several together, along `axis`.

    `combine_fn` is an associative jitted function of two groups of scalars, the earlier group first.
    """


@_builtin.builtin
def slice(start: Int | None, stop: Int | None, step: Int | None) -> builtins.slice:
    """Python's `slice`."""


def builtin(fn: Callable[..., Any]) -> Extension[..., Any]:
    """Lets kernels call plain Python that takes `_semantic` and hands it to `tl`. It is compiled as a kernel is."""
    return Extension(fn)


def is_builtin(fn: object) -> bool:
    return isinstance(fn, Extension) or hasattr(fn, "_rutile_builtin")


def must_use_result(x: Any, s: object = True) -> Any:
    """A decorator, with or without a message, that changes nothing."""
    return must_use_result if isinstance(x, str) else x


@constexpr_function
def _unwrap_if_constexpr(o: Any) -> Any:
    """A `constexpr_function`'s arguments are unwrapped on their way in."""
    return o


extern = builtin
tensor_descriptor_base = tensor_descriptor
_constexpr_to_value = _unwrap_shape = _unwrap_if_constexpr
