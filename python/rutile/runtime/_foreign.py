"""Arguments that are pointers without being tensors: arrays, tensors under another dtype, and mocks."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from rutile.runtime._signatures import ir_name


class MockTensor:
    """Stands for an aligned tensor in `warmup`."""

    def __init__(self, dtype: Any, shape: Sequence[int] | None = None) -> None:
        self.dtype, self.shape = dtype, [1] if shape is None else shape

    @staticmethod
    def wrap_dtype(arg: Any) -> Any:
        """A mock for a `torch.dtype`, and anything else as it is."""
        return MockTensor(arg) if (type(arg).__module__, type(arg).__name__) == ("torch", "dtype") else arg

    def stride(self) -> tuple[int, ...]:
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def data_ptr(self) -> int:
        return 0


class TensorWrapper:
    """A tensor whose bytes a kernel sees under another dtype."""

    def __init__(self, base: Any, dtype: Any) -> None:
        self.base, self.dtype = base, dtype

    def __getattr__(self, name: str) -> Any:
        if name in ("data", "data_ptr", "device", "element_size", "numel", "shape", "stride", "zero_"):
            return getattr(self.base, name)
        raise AttributeError(f"a TensorWrapper has no attribute {name!r}")

    def cpu(self) -> TensorWrapper:
        return self.to("cpu")

    def to(self, device: Any) -> TensorWrapper:
        return TensorWrapper(self.base.to(device), self.dtype)

    def clone(self) -> TensorWrapper:
        return TensorWrapper(self.base.clone(), self.dtype)

    def new_empty(self, sizes: Sequence[int]) -> TensorWrapper:
        return TensorWrapper(self.base.new_empty(sizes), self.dtype)

    def copy_(self, other: TensorWrapper) -> None:
        self.base.copy_(other.base)

    def __repr__(self) -> str:
        return f"TensorWrapper[{self.dtype}]({self.base})"


def reinterpret(tensor: Any, dtype: Any) -> Any:
    """Has a kernel see the tensor's bytes as `dtype`, which may be one that PyTorch lacks."""
    if isinstance(tensor, TensorWrapper):
        return tensor.base if dtype == tensor.base.dtype else TensorWrapper(tensor.base, dtype)
    if not any(hasattr(tensor, way) for way in ("data_ptr", "__dlpack__")):
        raise TypeError(f"reinterpret takes a tensor or an array, not an object of type {type(tensor).__name__}")
    return TensorWrapper(tensor, dtype)


def _memory(dtype: object = None, **known: Any) -> SimpleNamespace:
    """What `launch/foreign.rs` reads: a tensor, or else an address with the bounds of its storage."""
    unknown = {"tensor": None, "address": 0, "storage": (0, 0), "gpu": None, "is_mock": False, "is_read_only": False}
    return SimpleNamespace(dtype=None if dtype is None else ir_name(dtype), **unknown | known)


def is_array(value: object) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray)


def _bounds(array: Any) -> tuple[int, int]:
    address = array.__array_interface__["data"][0]
    if not array.size:
        return 0, 0
    reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)]
    start = address + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize


def of_array(array: Any) -> SimpleNamespace:
    if not array.dtype.isnative:
        raise TypeError("has the other byte order; `array.astype(array.dtype.newbyteorder())` gives this machine's")
    (start, end), whole = _bounds(array), array
    # As a tensor's storage is, all of the array that this one is a view of is within a kernel's reach.
    while is_array(whole := getattr(whole, "base", None)) and array.size:
        start, end = min(start, _bounds(whole)[0]), max(end, _bounds(whole)[1])
    address = array.__array_interface__["data"][0]
    return _memory(array.dtype.name, address=address, storage=(start, end), is_read_only=not array.flags.writeable)


def _of_dlpack(value: Any) -> SimpleNamespace:
    import torch

    # PyTorch aborts the process on these.
    strides = getattr(value, "strides", None)
    if isinstance(strides, tuple) and min(strides, default=0) < 0:
        raise TypeError("has a negative stride, which is taken only in a NumPy array")
    try:
        return _memory(tensor=torch.utils.dlpack.from_dlpack(value))
    except (BufferError, RuntimeError, ValueError) as error:
        raise TypeError(f"cannot be shared through DLPack: {error}") from error


def _of_address(value: Any) -> SimpleNamespace:
    """Its bounds are unknown, so it may overlap anything."""
    import torch

    default = "cuda" if torch.cuda.is_initialized() else "cpu"
    device, gpu = torch.device(getattr(value, "device", default)), None
    if device.type == "cuda":
        gpu = torch.cuda.current_device() if device.index is None else device.index
    elif device.type != "cpu":
        raise TypeError(f"is on the device {device}; expected cpu or cuda")
    return _memory(value.dtype, address=value.data_ptr(), storage=(0, 2**64 - 1), gpu=gpu)


def find_memory(value: Any) -> SimpleNamespace | None:
    """None for an object without memory. A `TypeError` goes on from the words "the argument `x`"."""
    import torch

    if isinstance(value, MockTensor):
        return _memory(value.dtype, address=value.data_ptr(), is_mock=True)
    if isinstance(value, TensorWrapper) and isinstance(value.base, torch.Tensor):
        return _memory(value.dtype, tensor=value.base)
    if isinstance(value, TensorWrapper) and hasattr(value.base, "__dlpack__"):
        memory = of_array(value.base) if is_array(value.base) else _of_dlpack(value.base)
        memory.dtype = ir_name(value.dtype)
        return memory
    if is_array(value):
        return of_array(value)
    if hasattr(value, "__dlpack__"):
        return _of_dlpack(value)
    if hasattr(value, "data_ptr") and hasattr(value, "dtype"):
        return _of_address(value)
    return None
