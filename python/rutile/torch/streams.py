"""PyTorch's current CUDA stream, without the cost of a `torch.cuda.Stream`."""

from collections.abc import Callable

import torch

__all__: list[str] = []

current_stream: Callable[[int], int] = torch._C._cuda_getCurrentRawStream
"""The handle of this thread's current stream on the GPU with an ordinal."""
