"""Graphs of one operator: reductions along rows of many lengths and down columns, and copies."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

Graph = tuple[Callable[[torch.Tensor], torch.Tensor], tuple[int, ...]]
"""A function, and the sizes of its input apart from the first, which is as large as makes the input 16 MB on a CPU."""

ROWS = (8, 64, 1024, 32768, 250000)
COLUMNS = (8, 256, 16384)

GRAPHS: dict[str, Graph] = {
    **{f"sum_rows_of_{length}": (partial(torch.sum, dim=1), (length,)) for length in ROWS},
    **{f"softmax_rows_of_{length}": (partial(torch.softmax, dim=1), (length,)) for length in ROWS},
    **{f"sum_{count}_columns": (partial(torch.sum, dim=0), (count,)) for count in COLUMNS},
    "variance_of_columns": (partial(torch.var, dim=0), (1024,)),
    "cat": (lambda x: torch.cat([x, x[:, :500]], 1), (1024,)),
    "lookup": (lambda x: F.embedding(torch.arange(len(x), device=x.device) * 7919 % len(x), x), (256,)),
    "upsampling": (partial(F.interpolate, scale_factor=2), (16, 128, 128)),
}


class Function(torch.nn.Module):
    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        return [self.function(x)]


def example(name: str, device: str) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    function, sizes = GRAPHS[name]
    elements = 1 << (27 if device == "cuda" else 22)
    return Function(function), [torch.randn(elements // torch.Size(sizes).numel(), *sizes)]
