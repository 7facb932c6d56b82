"""The rarer operators that PyTorch rewrites, while it traces, into ones that have lowerings.

An operator belongs here only if the rewriting needs no fallback and agrees with eager mode at NaN and the infinities.
Tracing it costs time, so a common operator gets a lowering of its own.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions

aten = torch.ops.aten

_NAMES = "affine_grid_generator block_diag col2im eye im2col rot90"


def _with_wide_statistics(operator: Callable[..., Any]) -> Callable[..., Any]:
    """Given 16-bit floats with wider parameters, as under autocast, a norm on the CPU keeps its statistics wide and
    its backward form wants them so. PyTorch traces them as 16-bit floats."""

    def rewritten(x: torch.Tensor, *rest: object) -> Any:
        if not x.is_cpu or all(given.dtype == x.dtype for given in rest if isinstance(given, torch.Tensor)):
            return NotImplemented
        wide = next(given.dtype for given in rest if isinstance(given, torch.Tensor))
        if (x.element_size(), wide) != (2, torch.float32):
            return NotImplemented
        result, *statistics = operator(x.to(wide), *rest)
        return result.to(x.dtype), *statistics

    return rewritten


DECOMPOSITIONS: dict[Any, Any] = {
    **get_decompositions([getattr(aten, name) for name in _NAMES.split()]),
    **{norm: _with_wide_statistics(norm) for norm in (aten.native_layer_norm.default, aten.native_group_norm.default)},
}
