"""Saves and restores the elements of a kernel's arguments, unseen by autograd."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from rutile.runtime._foreign import TensorWrapper, is_array, of_array
from rutile.tools.tensor_descriptor import TensorDescriptor


def holders(value: Any) -> Iterator[Any]:
    """The tensors and arrays in an argument."""
    if isinstance(value, torch.Tensor) or is_array(value):
        yield value
    elif isinstance(value, TensorDescriptor | TensorWrapper):
        yield from holders(value.base)
    elif isinstance(value, tuple):
        yield from (holder for item in value for holder in holders(item))
    elif hasattr(value, "__dlpack__"):
        yield torch.utils.dlpack.from_dlpack(value)


def _span(holder: Any) -> range:
    """The addresses that a kernel may reach through a tensor or an array."""
    if is_array(holder):
        return range(*of_array(holder).storage)
    storage = holder.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def may_overlap(first: Any, second: Any) -> bool:
    spans = [[_span(holder) for holder in holders(value)] for value in (first, second)]
    return any(a.start < b.stop and b.start < a.stop for a in spans[0] for b in spans[1])


def _elements(tensor: torch.Tensor) -> torch.Tensor:
    """With a version counter of its own, and without the axes that only repeat, which `copy_` refuses."""
    return tensor.data[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def _save(holder: Any) -> Callable[[], object]:
    if is_array(holder):
        array = holder.copy()
        return lambda: holder.flags.writeable and holder.__setitem__(..., array)
    elements = _elements(holder)
    try:
        copy = elements.clone()
    except torch.OutOfMemoryError:
        copy = elements.to("cpu", copy=True)
    return lambda: elements.copy_(copy)


def save(value: Any) -> Callable[[], None]:
    """Gives what puts the argument's elements back as they are now."""
    with torch.inference_mode():
        saved = [_save(holder) for holder in holders(value)]

    def restore() -> None:
        with torch.inference_mode():
            for each in saved:
                each()

    return restore


def zero(value: Any) -> None:
    with torch.inference_mode():
        for holder in holders(value):
            holder.fill(0) if is_array(holder) else _elements(holder).zero_()
