"""A tensor descriptor that is made on the host and passed to a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

__all__ = ["TensorDescriptor"]


@dataclass
class TensorDescriptor:
    """Reaches a kernel as what `tl.make_tensor_descriptor` gives. Each launch reads and checks the fields anew.

    The last stride is 1. The base's address and the other strides come to multiples of 16 bytes.
    """

    base: torch.Tensor
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"

    @staticmethod
    def from_tensor(tensor: torch.Tensor, block_shape: Sequence[int], padding: str = "zero") -> TensorDescriptor:
        """Describes the whole of `tensor`."""
        return TensorDescriptor(tensor, tensor.shape, tensor.stride(), block_shape, padding)
