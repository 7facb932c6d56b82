# mypy: disable-error-code="empty-body"
"""What a kernel's run-time values offer. The class has no instances: it serves annotations and editors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias

from rutile.language import _types
from rutile.language._constexpr import constexpr

Operand: TypeAlias = "tensor | constexpr | bool | int | float"
Int: TypeAlias = "int | constexpr"
Flag: TypeAlias = "bool | constexpr"
Shape: TypeAlias = "Sequence[Int]"
_Index: TypeAlias = "Int | slice | EllipsisType | None"


class tensor:
    """A scalar or a tile inside a kernel. Most functions of `tl` that take one first are also its methods."""

    _rutile_builtin = "tl.tensor"

    dtype: _types.dtype
    """The type of one lane."""
    type: _types.dtype
    """The type of the whole value, with its shape."""
    shape: tuple[int, ...]
    numel: int
    T: tensor
    """The tile with its last two axes exchanged."""

    def __init__(self, *args: object) -> None:
        raise RuntimeError("a `tl.tensor` exists only inside a kernel: a function decorated with @rutile.jit")

    if TYPE_CHECKING:

        def to(self, dtype: _types.dtype, fp_downcast_rounding: str | None = None, bitcast: Flag = False) -> tensor: ...
        def __getattr__(self, method: str) -> Callable[..., Any]: ...
        def __getitem__(self, index: _Index | tuple[_Index, ...]) -> tensor: ...
        def __neg__(self) -> tensor: ...
        def __add__(self, other: Operand) -> tensor: ...
        def __eq__(self, other: Operand) -> tensor: ...  # type: ignore[override]
        def __ne__(self, other: Operand) -> tensor: ...  # type: ignore[override]

        __pos__ = __invert__ = __neg__
        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __add__
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__


class tensor_descriptor:
    """A tensor that a kernel reads and writes a block at a time."""

    _rutile_builtin = "tl.tensor_descriptor"

    dtype: _types.dtype
    block_type: _types.block_type
    block_shape: tuple[int, ...]
    shape: tuple[tensor, ...]
    strides: tuple[tensor, ...]

    def __init__(self, *args: object) -> None:
        raise RuntimeError("a `tl.tensor_descriptor` exists only inside a kernel; the host makes a `TensorDescriptor`")

    if TYPE_CHECKING:

        def load(self, offsets: Sequence[Operand]) -> tensor:
            """The block at `offsets`. Lanes outside the tensor are the padding."""

        def store(self, offsets: Sequence[Operand], value: tensor) -> None:
            """Writes the block at `offsets`, but for the lanes outside the tensor."""

        def atomic_add(self, offsets: Sequence[Operand], value: tensor) -> None:
            """Updates each lane of the block at `offsets` atomically, but for those outside the tensor."""

        atomic_and = atomic_or = atomic_xor = atomic_min = atomic_max = atomic_add

        def gather(self, x_offsets: tensor, y_offset: Operand) -> tensor:
            """The listed rows of a matrix whose block is one row, from the column `y_offset` on."""

        def scatter(self, value: tensor, x_offsets: tensor, y_offset: Operand) -> None:
            """Writes the rows that `gather` would read."""
