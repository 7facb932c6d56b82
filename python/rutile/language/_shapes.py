# mypy: disable-error-code="empty-body"
"""Functions that rearrange, join and pick a tile's lanes."""

from __future__ import annotations

from rutile.language._builtin import builtin
from rutile.language._tensor import Flag, Int, Operand, Shape, tensor


@builtin
def broadcast(input: Operand, other: Operand) -> tuple[tensor, tensor]:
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
def join(a: Operand, b: Operand) -> tensor:
    """Pairs two values along a new last axis of extent 2."""


@builtin
def split(a: tensor) -> tuple[tensor, tensor]:
    """The two halves of a tile whose last extent is 2, without that axis."""


@builtin
def cat(input: tensor, other: tensor, can_reorder: Flag = False) -> tensor:
    """One tile after the other along axis 0, always in order."""


@builtin
def gather(src: tensor, index: tensor, axis: Int) -> tensor:
    """Each lane of `index` picks a lane of `src` along `axis`. An index outside the axis gives any value."""


@builtin
def histogram(input: tensor, num_bins: Int, mask: Operand | None = None) -> tensor:
    """How many lanes equal each of 0 to `num_bins - 1`, as int32."""
