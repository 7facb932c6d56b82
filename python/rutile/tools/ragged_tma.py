"""Descriptors of a run of rows, chosen in the kernel, outside which loads give zero and stores do nothing.

A descriptor checks each index against its extent, and two extra axes put that check to use. The ragged axis is said to
have `_ROWS` rows, and a run of `n` is addressed as the last `n` of them, so a row past the run is out of bounds. The
second extra axis adds the rows up to the run's end, and the first takes the `_ROWS` rows away again: its stride times
`_ROWS` is, modulo 2^64, minus theirs.
"""

# In a kernel a `constexpr` parameter takes a plain value, and a jitted function may be called.
# mypy: disable-error-code="assignment, var-annotated"

from collections.abc import Sequence
from typing import Any

import rutile.language as tl
from rutile.runtime.jit import jit
from rutile.tools.tensor_descriptor import TensorDescriptor

__all__ = ["atomic_add_ragged", "create_ragged_descriptor", "load_ragged", "store_ragged", "to_ragged_indices"]

_ROWS = 1 << 30


def create_ragged_descriptor(T: Any, block_shape: Sequence[int], ragged_dim: int = 0) -> TensorDescriptor:
    """For a tensor of two or three axes, of which the ragged one is not the last."""
    shape, axis = list(T.shape), ragged_dim + T.dim() * (ragged_dim < 0)
    if not 0 <= axis < len(shape) - 1 or len(shape) > 3 or len(block_shape) != len(shape) or shape[axis] > _ROWS:
        raise ValueError(
            "expected a tensor and a block of two or three axes, with a ragged axis of at most 2**30 that is not the "
            f"last; got {shape}, {list(block_shape)} and {ragged_dim}"
        )
    shape[axis], pitch = _ROWS, T.stride(axis)
    strides = [(1 << 64) // _ROWS - pitch, pitch, *T.stride()]
    return TensorDescriptor(T, [_ROWS + 1, _ROWS + 1, *shape], strides, [1, 1, *block_shape])


@jit
def to_ragged_indices(batch_offset: Any, batch_size: Any, row: Any) -> Any:
    """The indices along the two extra axes and the ragged one."""
    return _ROWS, batch_offset + batch_size, _ROWS - batch_size + row


@jit
def _place(batch_offset: Any, batch_size: Any, coords: Any, axis: tl.constexpr) -> Any:
    back, end, row = to_ragged_indices(batch_offset, batch_size, coords[axis])
    return [back, end, *coords[:axis], row, *coords[axis + 1 :]]


@jit
def load_ragged(TMA: Any, batch_offset: Any, batch_size: Any, coords: Any, ragged_dim: tl.constexpr = 0) -> Any:
    """The block at `coords` within the `batch_size` rows from `batch_offset` on."""
    block = TMA.load(_place(batch_offset, batch_size, coords, ragged_dim))
    return block.reshape(block.shape[2:])


@jit
def store_ragged(
    TMA: Any, batch_offset: Any, batch_size: Any, coords: Any, data: Any, ragged_dim: tl.constexpr = 0
) -> None:
    TMA.store(_place(batch_offset, batch_size, coords, ragged_dim), data[None, None])


@jit
def atomic_add_ragged(
    TMA: Any, batch_offset: Any, batch_size: Any, coords: Any, data: Any, ragged_dim: tl.constexpr = 0
) -> None:
    TMA.atomic_add(_place(batch_offset, batch_size, coords, ragged_dim), data[None, None])
