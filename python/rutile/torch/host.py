"""What a running plan asks of PyTorch: its operators, its memory and its streams."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch._ops import OpOverload

from rutile.torch import background, versions
from rutile.torch.observers import Profiler
from rutile.torch.scratch import Scratch, scratch_for

aten = torch.ops.aten

# These take their operator's arguments, and parse them faster than its overload does.
_BINDINGS: dict[OpOverload, Callable[..., torch.Tensor]] = {
    aten.addmm.default: torch.addmm,
    aten.baddbmm.default: torch.baddbmm,
    aten.bmm.default: torch.bmm,
    aten.convolution.default: torch.convolution,
    aten.mm.default: torch.mm,
    aten.scaled_dot_product_attention.default: torch.nn.functional.scaled_dot_product_attention,
}

# These queue the same work on the current stream each time, unless they have dropout, and give new tensors.
_RECORDABLE = {
    *_BINDINGS,
    aten.addmv.default,
    aten.convolution_backward.default,
    aten.dot.default,
    aten.mv.default,
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_flash_attention.default,
}


class Host:
    """One graph's devices and callables. The graph knows a device by its place here, and a callable by its name."""

    view = staticmethod(versions.fast_view)
    is_profiled = staticmethod(torch._C._autograd._profiler_enabled)
    profiler = Profiler
    wait_for = staticmethod(background.wait_for)

    def __init__(self) -> None:
        self.devices: list[torch.device] = []
        self.callables: dict[str, Callable[..., object]] = {}

    def place_of(self, device: torch.device) -> int:
        if device not in self.devices:
            self.devices.append(device)
        return self.devices.index(device)

    def gpus(self) -> list[torch.device]:
        return [device for device in self.devices if device.type == "cuda"]

    def allocators(self) -> list[Callable[..., torch.Tensor]]:
        """One for each device. They take the first GPU to be the current one."""
        fast = [torch.device("cpu"), *self.gpus()[:1]]
        return [versions.fast_allocator(d) if d in fast else partial(_allocate, d) for d in self.devices]

    def bind(self, name: str, arguments: Sequence[object]) -> tuple[Callable[..., object], int]:
        """A callee, and the count of leading arguments to give it. `...` marks an argument that varies."""
        operator: Any = self.callables.get(name) or reduce(getattr, name.split("."), torch.ops)
        if not isinstance(operator, OpOverload):
            return operator, len(arguments)
        callee, parameters = _BINDINGS.get(operator, operator), operator._schema.arguments
        count = sum(not parameter.kwarg_only for parameter in parameters)
        keywords = list(zip(parameters[count:], arguments[count:], strict=True))
        if any(argument is ... for _, argument in keywords):
            names = [parameter.name for parameter, _ in keywords]
            return lambda *given: callee(*given[:count], **dict(zip(names, given[count:], strict=True))), len(arguments)
        fixed = {parameter.name: argument for parameter, argument in keywords if not _is_default(parameter, argument)}
        return partial(callee, **fixed) if fixed else callee, count

    def is_stock(self, name: str, device: int) -> bool:
        """Whether no library has replaced this operator's kernel, as those that want repeatable products do."""
        return f"aten/{name.split('.')[1]}/{self.devices[device].type.upper()}" not in torch.library._impls

    def may_record(self, name: str, arguments: Sequence[object]) -> bool:
        """Whether a CUDA graph may stand for a call. The arguments are as for `bind`."""
        operator = self.callables.get(name)
        if not isinstance(operator, OpOverload) or operator not in _RECORDABLE:
            return False
        given = {parameter.name: it for parameter, it in zip(operator._schema.arguments, arguments, strict=True)}
        is_stock = all(self.is_stock(name, device) for device in range(len(self.devices)))
        return is_stock and given.get("dropout_p", 0) == 0

    def scratch(self, device: int) -> Scratch:
        return scratch_for(self.devices[device])

    @staticmethod
    def copy(tensor: torch.Tensor, dtype: torch.dtype | None, strides: list[int]) -> torch.Tensor:
        """The same elements in new memory, under these strides."""
        copy = torch.empty_strided(tensor.shape, strides, dtype=dtype or tensor.dtype, device=tensor.device)
        # `copy_` refuses to write one address twice.
        once = tuple(slice(None if stride else 1) for stride in strides)
        copy[once].copy_(tensor[once])
        return copy

    def finish_queued_work(self) -> bool:
        for gpu in self.gpus():
            with torch.cuda.device(gpu):
                if torch.cuda.is_current_stream_capturing():
                    return False
                torch.cuda.current_stream().synchronize()
        return True


def _allocate(device: torch.device, sizes: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(sizes, strides, dtype=dtype, device=device)


def _is_default(parameter: torch.Argument, argument: object) -> bool:
    default = parameter.default_value
    return parameter.has_default_value() and type(argument) is type(default) and argument == default
