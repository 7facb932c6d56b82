"""Ways in which AOTAutograd's writes differ from eager mode's, mended while it traces for Rutile.

It turns a write into an operator that gives a new tensor, whose strides may be other than those written to. That shows
in outputs, and to a user's kernel, which was told the old strides. And it carries a write back through `unfold` or
`expand` as if it were a gradient, which zeroes what the view does not show and adds up what it shows more than once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from rutile.torch import mistraced, versions
from rutile.torch.mistraced import Dispatch

aten = torch.ops.aten

_REPEATING = (aten.unfold.default, aten.expand.default)
_FILLS = (aten.fill_, aten.zero_)


@contextmanager
def as_in_eager_mode() -> Iterator[None]:
    with versions.functionalising_through(_Writes().dispatch), versions.new_values_of_inputs_kept():
        yield


class _Writes:
    def __init__(self) -> None:
        self._wholes = WeakIdKeyDictionary()
        """For each window, a view that comes of `unfold` or `expand`, the tensor that the first of those was given."""

    def dispatch(self, as_usual: Dispatch, operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        written = _written(operator, args, kwargs)
        if windows := list(filter(self._is_window, written)):
            return self._write_windows(as_usual, operator, (args, kwargs), windows)
        result = mistraced.dispatch(as_usual, operator, args, kwargs)
        if result is NotImplemented:
            return result
        if operator in _REPEATING or (operator.is_view and args[0] in self._wholes):
            # `reshape` counts as a view, and may copy.
            for view in (view for view in tree_leaves(result) if versions.share_memory(view, args[0])):
                self._wholes[view] = self._wholes.get(args[0], args[0])
        for tensor in written:
            _keep_strides(tensor)
        return result

    def _write_windows(self, as_usual: Dispatch, operator: OpOverload, given: Any, windows: list[torch.Tensor]) -> Any:
        """Writes to copies, and scatters those into the wholes."""
        if operator.overloadpacket not in _FILLS and any(map(_broadcast_axes, windows)):
            raise RuntimeError(f"{operator} writes to an expanded tensor, whose elements share memory; clone it first")
        copies = [as_usual(aten.clone.default, (window,), {}) for window in windows]
        result = self.dispatch(as_usual, operator, *_replaced(given, windows, copies))
        for window, copy in zip(windows, copies, strict=True):
            _put(copy, window, self._wholes[window])
            _keep_strides(self._wholes[window])
        return _replaced(result, copies, windows)

    def _is_window(self, view: torch.Tensor) -> bool:
        whole = self._wholes.get(view)
        return whole is not None and whole.dtype == view.dtype and not statically_known_true(view.numel() == 0)


def _written(operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The dense tensors whose elements the call changes."""
    if not operator._schema.is_mutable or operator.namespace != "aten" or torch.Tag.inplace_view in operator.tags:
        return []
    pairs = torch._library.utils.zip_schema(operator._schema, args, kwargs)
    given = [value for parameter, value in pairs if parameter.alias_info and parameter.alias_info.is_write]
    return list(filter(versions.is_plain_while_traced, tree_leaves(given)))


def _replaced(tree: Any, old: list[torch.Tensor], new: list[torch.Tensor]) -> Any:
    replacements = dict(zip(map(id, old), new, strict=True))
    return tree_map_only(torch.Tensor, lambda tensor: replacements.get(id(tensor), tensor), tree)


def _broadcast_axes(view: torch.Tensor) -> list[int]:
    steps = enumerate(zip(view.shape, view.stride(), strict=True))
    return [
        axis for axis, (size, step) in steps if statically_known_true(step == 0) and statically_known_true(size > 1)
    ]


def _put(elements: torch.Tensor, view: torch.Tensor, whole: torch.Tensor) -> None:
    span = 1 + sum((size - 1) * stride for size, stride in zip(whole.shape, whole.stride(), strict=True))
    memory = torch.empty(span, dtype=whole.dtype, device=whole.device)
    # A tensor's own offset is the one that it had when it was made, and a write since may have moved its memory.
    start = versions.functional_value(view).storage_offset() - versions.functional_value(whole).storage_offset()
    for source, place, offset in ((whole, whole, 0), (elements, view, start)):
        value = versions.functional_value(source)
        for axis in _broadcast_axes(place):
            value = value.narrow(axis, 0, 1)
        memory = aten.as_strided_scatter.default(memory, value, value.shape, place.stride(), offset)
    versions.set_functional_value(whole, memory.as_strided(whole.shape, whole.stride()))


def _keep_strides(written: torch.Tensor) -> None:
    base = versions.base_of(written)
    value = versions.functional_value(base)
    if not statically_known_true(sym_eq(base.shape, value.shape)):
        return
    axes = zip(base.shape, base.stride(), value.stride(), strict=True)
    if not all(statically_known_true(size <= 1) or statically_known_true(old == new) for size, old, new in axes):
        room = torch.empty_strided(base.shape, base.stride(), dtype=value.dtype, device=value.device)
        versions.set_functional_value(base, aten.copy.default(room, value))
