"""Operators that PyTorch traces with another dtype, shape or check than eager mode's, set right while it traces.

A back end that calls the operator gets eager mode's result whatever was traced. A lowering gives what was traced.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule
from torch.nn.functional import one_hot

from rutile.torch import versions

aten = torch.ops.aten

Dispatch = Callable[[OpOverload, tuple[Any, ...], dict[str, Any]], Any]

# The place of the argument whose dtype the result has. Tracing promotes all the arguments instead.
_TYPED_AS = {
    aten.binary_cross_entropy.default: 0,
    aten.binary_cross_entropy_with_logits.default: 1,
    aten.huber_loss.default: 0,
    aten.normal.Tensor_Tensor: 0,
    aten.soft_margin_loss.default: 0,
}


def dispatch(as_usual: Dispatch, operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if operator is aten.index.Tensor:
        args = args[0], _without_scalars(as_usual, args[1])
    if operator is aten.angle.default and args[0].is_floating_point() and versions.angle_of_negative_zero():
        args = (_without_zeros(as_usual, args[0]),)
    result = as_usual(operator, args, kwargs)
    if operator in _TYPED_AS and result is not NotImplemented:
        dtype = args[_TYPED_AS[operator]].dtype
        if dtype.is_floating_point and dtype != result.dtype:
            return as_usual(aten._to_copy.default, (result,), {"dtype": dtype})
    return result


def _without_scalars(as_usual: Dispatch, indices: list[torch.Tensor | None]) -> list[torch.Tensor | None]:
    """Tracing does not broadcast an index without axes, and takes the last index's shape for that of them all."""

    def with_an_axis(index: torch.Tensor) -> Any:
        is_scalar = index.dim() == 0 and index.dtype in (torch.int32, torch.int64)
        return as_usual(aten.unsqueeze.default, (index, 0), {}) if is_scalar else index

    given = [index for index in indices if index is not None]
    if not (any(index.dim() for index in given) and all(map(versions.is_plain_while_traced, given))):
        return indices
    return [None if index is None else with_an_axis(index) for index in indices]


def _without_zeros(as_usual: Dispatch, x: torch.Tensor) -> Any:
    """Each number one further from zero, on the side of its sign."""
    signs = as_usual(aten.copysign.Tensor, (as_usual(aten.ones_like.default, (x,), {}), x), {})
    return as_usual(aten.add.Tensor, (x, signs), {})


def check_classes(module: GraphModule) -> None:
    """Rewrites Dynamo's graph in place. Traced as usual, `one_hot` gives zeros for a class that is out of range."""
    for part in module.modules():
        if isinstance(part, GraphModule):
            nodes = [node for node in part.graph.nodes if node.target in (one_hot, aten.one_hot, aten.one_hot.default)]
            for node in nodes:
                node.target = _one_hot
            if nodes:
                part.recompile()


def _one_hot(*args: Any, num_classes: int = -1, **named: torch.Tensor) -> torch.Tensor:
    """The tensor's name differs between the function and the operator."""
    given: list[Any] = [*args, *named.values(), num_classes]
    classes = given[0]
    unchecked = one_hot(classes, given[1])
    if not versions.is_plain_while_traced(classes):
        return unchecked
    every = torch.arange(unchecked.shape[-1], device=classes.device)
    checked = every.expand(unchecked.shape).gather(-1, classes.unsqueeze(-1))
    # Dynamo may have shown the traced strides to the user's code.
    return torch.empty_like(unchecked).copy_(checked == every)
