# mypy: disable-error-code="empty-body"
"""Loads, stores and atomic updates."""

from __future__ import annotations

from collections.abc import Sequence

from rutile.language._builtin import builtin
from rutile.language._tensor import Flag, Operand, Shape, tensor, tensor_descriptor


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
def atomic_add(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Adds `val` to what each pointer points to, and gives what was there.

    `sem` is "acq_rel" (the default), "acquire", "release" or "relaxed", and `scope` "gpu" (the default), "cta" or
    "sys". A lane that `mask` turns off gives zero.
    """


@builtin
def atomic_and(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """As `atomic_add`, with the bitwise and."""


@builtin
def atomic_or(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """As `atomic_add`, with the bitwise or."""


@builtin
def atomic_xor(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """As `atomic_add`, with the exclusive or."""


@builtin
def atomic_min(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """As `atomic_add`, with the minimum."""


@builtin
def atomic_max(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """As `atomic_add`, with the maximum."""


@builtin
def atomic_xchg(
    pointer: tensor, val: Operand, mask: Operand | None = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Writes `val` atomically, and gives what was there."""


@builtin
def atomic_cas(pointer: tensor, cmp: Operand, val: Operand, sem: str | None = None, scope: str | None = None) -> tensor:
    """Writes `val` atomically where the bits are those of `cmp`, and gives what was there."""
