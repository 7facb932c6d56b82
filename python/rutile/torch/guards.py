"""What a trace assumes of its symbolic sizes, to text and back into Dynamo's guards."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv


def environment() -> ShapeEnv:
    """That of the frame being compiled."""
    mode: Any = torch._guards.TracingContext.get().fake_mode
    shapes: ShapeEnv = mode.shape_env
    return shapes


def sizes_among(inputs: Sequence[Any]) -> list[torch.SymInt]:
    return [size for size in inputs if isinstance(size, torch.SymInt)]


def _symbols(inputs: Sequence[Any]) -> set[object]:
    """Each size as it began, and as guards have since rewritten it."""
    return {symbol for size in sizes_among(inputs) for symbol in (size.node._expr, size.node.expr)}


def on_other_numbers(inputs: Sequence[Any]) -> list[str]:
    """The guards that mention a float, or a size that is not an input. `to_text` cannot speak of those."""
    own = _symbols(inputs)
    # `str` would round a float.
    return [sympy.srepr(guard.expr) for guard in environment().guards if not guard.expr.free_symbols <= own]


def to_text(inputs: Sequence[Any]) -> str:
    """The rest of the guards, with the ranges of the sizes, as an expression of Python."""
    shapes, sizes, own = environment(), sizes_among(inputs), _symbols(inputs)
    guards = [guard for guard in shapes.guards if guard.expr.free_symbols <= own]
    return (sizes and shapes.produce_guards_expression(sizes, guards=guards)) or "True"


def hold(text: str, inputs: Sequence[Any]) -> bool:
    return bool(environment().evaluate_guards_expression(text, [size.node.hint for size in sizes_among(inputs)]))


def install(text: str, inputs: Sequence[Any]) -> bool:
    """Asks the same questions of the symbols, which makes Dynamo guard the answers."""
    return bool(environment().evaluate_guards_expression(text, sizes_among(inputs)))
