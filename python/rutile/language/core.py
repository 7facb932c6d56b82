# mypy: disable-error-code="empty-body"
"""The language's types and its basic operations."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any

from rutile.language._builtin import builtin, unsupported
from rutile.language._constexpr import ConstexprFunction, constexpr, constexpr_function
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
    uint8,
    uint16,
    uint32,
    uint64,
    void,
)

__all__ = [
    "TRITON_MAX_TENSOR_NUMEL",
    "ConstexprFunction",
    "PropagateNan",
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
    "to_tensor",
    "trans",
    "tuple",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "view",
    "void",
    "where",
]

TRITON_MAX_TENSOR_NUMEL = 1 << 20
"""The most lanes that a tile may have."""


class PropagateNan(Enum):
    """Whether a NaN wins in `minimum`, `maximum` and `clamp`."""

    NONE = 0
    ALL = 0xFFFF


@builtin
def program_id(axis: Int) -> tensor:
    """This program's place along axis 0, 1 or 2 of the grid."""


@builtin
def num_programs(axis: Int) -> tensor:
    """The grid's extent along axis 0, 1 or 2."""


@builtin
def arange(start: Int, end: Int) -> tensor:
    """The int32 tile `start`, `start + 1`, ..., `end - 1`. Both bounds are known at compile time."""


@builtin
def full(shape: Shape, value: Operand, dtype: dtype) -> tensor:
    """A tile with one scalar in every lane."""


@builtin
def to_tensor(x: Operand) -> tensor:
    """A Python number as a scalar of the type that assigning it to a variable gives."""


@builtin
def tuple(args: Iterable[object]) -> builtins.tuple[Any, ...]:
    """A tuple of these items, which may be tensors."""


@builtin
def cast(input: Operand, dtype: dtype, fp_downcast_rounding: str | None = None, bitcast: Flag = False) -> tensor:
    """Converts to `dtype`, or with `bitcast` reads the same bits as that type.

    A float becomes a narrower one by rounding to nearest ("rtne", the default) or towards zero ("rtz").
    """


@builtin
def broadcast(input: Operand, other: Operand) -> builtins.tuple[tensor, tensor]:
    """Both values, broadcast to one shape."""


@builtin
def broadcast_to(input: Operand, *shape: Int | Shape) -> tensor:
    """Repeats a value along its missing axes and those of extent 1."""


@builtin
def expand_dims(input: Operand, axis: Int | Shape) -> tensor:
    """Adds axes of extent 1, at these places of the result."""


@builtin
def reshape(input: tensor, *shape: Int | Shape, can_reorder: Flag = False) -> tensor:
    """The same lanes, in row-major order, in another shape."""


@builtin
def view(input: tensor, *shape: Int | Shape) -> tensor:
    """An older name of `reshape`."""


@builtin
def item(input: tensor) -> tensor:
    """The scalar in a tile of one lane."""


@builtin
def permute(input: tensor, *dims: Int | Shape) -> tensor:
    """Reorders axes: axis `i` of the result is axis `dims[i]` of the input."""


@builtin
def trans(input: tensor, *dims: Int | Shape) -> tensor:
    """As `permute`; without `dims` it exchanges the last two axes."""


@builtin
def load(
    pointer: tensor,
    mask: Operand | None = None,
    other: Operand | None = None,
    boundary_check: Shape = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: Flag = False,
) -> tensor:
    """Reads what each pointer points to. Where `mask` is false nothing is read, and the lane is `other` or zero."""


@builtin
def store(
    pointer: tensor,
    value: Operand,
    mask: Operand | None = None,
    boundary_check: Shape = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    """Writes `value`, converted to the pointers' element type, wherever `mask` is true."""


@builtin
def make_block_ptr(
    base: tensor,
    shape: Sequence[Operand],
    strides: Sequence[Operand],
    offsets: Sequence[Operand],
    block_shape: Shape,
    order: Shape,
) -> tensor:
    """A pointer to the block at `offsets` of a strided tensor, for `load` and `store`.

    Those check the axes in their `boundary_check` against `shape`. `order` changes no result.
    """


@builtin
def advance(base: tensor, offsets: Sequence[Operand]) -> tensor:
    """A block pointer moved by so many elements along each axis. `base` stays as it is."""


@builtin
def make_tensor_descriptor(
    base: tensor, shape: Sequence[Operand], strides: Sequence[Operand], block_shape: Shape, padding_option: str = "zero"
) -> tensor_descriptor:
    """Describes a tensor of one to five axes, to be read and written a block at a time.

    The last stride is 1. The base, the other strides and each access's last offset come to multiples of 16 bytes.
    """


@builtin
def load_tensor_descriptor(desc: tensor_descriptor, offsets: Sequence[Operand]) -> tensor:
    """`desc.load(offsets)`."""


@builtin
def store_tensor_descriptor(desc: tensor_descriptor, offsets: Sequence[Operand], value: tensor) -> None:
    """`desc.store(offsets, value)`."""


@builtin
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


@builtin
def where(condition: Operand, x: Operand, y: Operand) -> tensor:
    """`x` in the lanes where `condition` holds, and `y` in the others. Both are always evaluated."""


@builtin
def add(x: Operand, y: Operand, sanitize_overflow: Flag = True) -> tensor:
    """`x + y`. Integers wrap."""


@builtin
def sub(x: Operand, y: Operand, sanitize_overflow: Flag = True) -> tensor:
    """`x - y`. Integers wrap."""


@builtin
def mul(x: Operand, y: Operand, sanitize_overflow: Flag = True) -> tensor:
    """`x * y`. Integers wrap."""


@builtin
def minimum(x: Operand, y: Operand, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The lesser in each lane. A NaN loses to a number unless `propagate_nan` is `ALL`."""


@builtin
def maximum(x: Operand, y: Operand, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The greater in each lane. A NaN loses to a number unless `propagate_nan` is `ALL`."""


@builtin
def clamp(x: Operand, min: Operand, max: Operand, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """`x`, brought within `min` and `max`."""


@builtin
def reduce(input: tensor | Sequence[tensor], axis: Int | None, combine_fn: object, keep_dims: Flag = False) -> Any:
    """Folds one tile, or several together, along `axis` or along all axes.

    `combine_fn` is a jitted function of two groups of scalars. It must be associative.
    """


@builtin
def associative_scan(input: tensor | Sequence[tensor], axis: Int, combine_fn: object, reverse: Flag = False) -> Any:
    """The running folds of one tile, or of several together, along `axis`.

    `combine_fn` is an associative jitted function of two groups of scalars, the earlier group first.
    """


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


atomic_add = unsupported("tl.atomic_add")
atomic_and = unsupported("tl.atomic_and")
atomic_cas = unsupported("tl.atomic_cas")
atomic_max = unsupported("tl.atomic_max")
atomic_min = unsupported("tl.atomic_min")
atomic_or = unsupported("tl.atomic_or")
atomic_xchg = unsupported("tl.atomic_xchg")
atomic_xor = unsupported("tl.atomic_xor")
cat = unsupported("tl.cat")
constexpr_type = unsupported("tl.constexpr_type")
device_print = unsupported("tl.device_print")
dot_scaled = unsupported("tl.dot_scaled")
extern_elementwise = unsupported("tl.extern_elementwise")
gather = unsupported("tl.gather")
histogram = unsupported("tl.histogram")
inline_asm_elementwise = unsupported("tl.inline_asm_elementwise")
join = unsupported("tl.join")
map_elementwise = unsupported("tl.map_elementwise")
slice = unsupported("tl.slice")
split = unsupported("tl.split")
