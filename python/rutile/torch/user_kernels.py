"""A launch `kernel[grid](...)` in code that is being traced, to one call of `launches.join`.

Dynamo traces this module's functions in place of a kernel's own `__getitem__` and `run`, and `wrap_triton` runs them
on fake tensors. They call the user's heuristics and grid function once for each candidate of an autotuner, since the
choice among those is made only when the graph runs.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cache, partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

import rutile
from rutile.language import constexpr
from rutile.runtime._foreign import TensorWrapper
from rutile.runtime.autotuner import Autotuner, Heuristics
from rutile.runtime.jit import JITFunction, KernelInterface
from rutile.tools.tensor_descriptor import TensorDescriptor
from rutile.torch import versions
from rutile.torch.launches import join
from rutile.torch.trees import Tree, make_list, make_tuple, name_of

Arguments = dict[str, Any]

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def describe(kernel: Any, grid_for: Callable[[int, Arguments], Any], args: Sequence[Any], kwargs: Arguments) -> Tree:
    """What `join` takes. `grid_for` is given a candidate's number and all of its arguments by name."""
    function = _innermost(kernel)
    given = dict(zip(function.arg_names, args, strict=False)) | kwargs
    defaults = {param.name: param.default for param in function.params if param.has_default}
    varying = [param.name for param in function.params if not param.is_constexpr]
    candidates = []
    for number, (tuned, added) in enumerate(_candidates(kernel, given)):
        grid = grid_for(number, defaults | given | added)
        passed = [
            _encode_all({name: values[name] for name in values if name in function.arg_names}, varying)
            for values in (tuned, added)
        ]
        candidates.append((*passed, _encode(tuple(grid), fixed=False)))
    return name_of(kernel), name_of(function), _encode_all(given, varying), len(args), tuple(candidates)


def _innermost(kernel: Any) -> Any:
    while isinstance(kernel, (Autotuner, Heuristics)):
        kernel = kernel.fn
    return kernel


def _candidates(kernel: Any, given: Arguments) -> list[tuple[Arguments, Arguments]]:
    """For each way to launch, the arguments that autotuners chose, and all that the kernel's wrappers add."""
    if isinstance(kernel, Heuristics):
        found: Arguments = {}
        for name, rule in kernel.values.items():
            found[name] = rule(given | found)
        return [(tuned, found | added) for tuned, added in _candidates(kernel.fn, given | found)]
    if isinstance(kernel, Autotuner):
        candidates = []
        for config in kernel.configs:
            chosen = {name: _fixed(value) for name, value in config.all_kwargs().items()}
            candidates += [(chosen | tuned, chosen | added) for tuned, added in _candidates(kernel.fn, given | chosen)]
        return candidates
    return [({}, {})]


def _fixed(value: Any) -> Any:
    return guard_scalar(value) if isinstance(value, _NUMBERS) and not isinstance(value, Enum) else value


def _encode_all(arguments: Mapping[str, Any], varying: Sequence[str]) -> Tree:
    return tuple([(name, _encode(value, fixed=name not in varying)) for name, value in arguments.items()])


def _encode(value: Any, fixed: bool) -> Tree:
    """A symbolic number that is `fixed` gets a guard on its value."""
    if isinstance(value, Enum):
        return "object", name_of(value)
    if isinstance(value, _NUMBERS):
        return guard_scalar(value) if fixed or isinstance(value, (bool, torch.SymBool)) else value
    if value is None or isinstance(value, (str, torch.Tensor)):
        return value
    maker: Any
    if isinstance(value, constexpr):
        maker, parts, fixed = constexpr, [value.value], True
    elif isinstance(value, TensorDescriptor):
        block = [_fixed(extent) for extent in value.block_shape]
        maker, parts = TensorDescriptor, [value.base, list(value.shape), list(value.strides), block, value.padding]
    elif isinstance(value, TensorWrapper):
        maker, parts = TensorWrapper, [value.base, value.dtype]
    elif isinstance(value, tuple):
        maker, parts = make_tuple if type(value) in (tuple, torch.Size) else type(value), list(value)
    elif isinstance(value, list):
        maker, parts = make_list, value
    else:
        return "object", name_of(value)
    return "call", name_of(maker), *[_encode(part, fixed) for part in parts]


def _trace(kernel: Any, grid: Any, /, *args: Any, **kwargs: Any) -> None:
    join(describe(kernel, lambda _, arguments: grid(arguments) if callable(grid) else grid, args, kwargs))


def _launch(kernel: Any, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
    # After a graph break, Python itself calls this.
    if not torch.compiler.is_dynamo_compiling():
        return kernel[grid](*args, **kwargs)
    if not isinstance(_innermost(kernel), JITFunction):
        return kernel.run(*args, grid=grid, warmup=False, **kwargs)
    return _trace(kernel, grid, *args, **kwargs)


def _getitem(self: Any, grid: Any) -> Callable[..., Any]:
    return partial(_launch, self, grid)


def _run(self: Any, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> Any:
    if warmup or not isinstance(_innermost(self), JITFunction):
        return _run_untraced(self, *args, grid=grid, warmup=warmup, **kwargs)
    return _trace(self, grid, *args, **kwargs)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _run_untraced(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    return kernel.run(*args, **kwargs)


class _Wrapped:
    """What `wrap_triton` gives for one of Rutile's kernels."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return partial(self.run, grid=grid)

    def run(self, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> None:
        if versions.is_wrap_triton_enabled():
            _trace(self.kernel, grid, *args, **kwargs)
        else:
            self.kernel.run(*args, grid=grid, warmup=warmup, **kwargs)


@cache
def teach_pytorch() -> None:
    """Changes how PyTorch traces Rutile's own objects, under any back end, and nothing else."""
    for kind in (KernelInterface, JITFunction):
        versions.trace_instead(kind.__getitem__, _getitem)
    for run in (JITFunction.run, Autotuner.run, Heuristics.run):
        versions.trace_instead(run, _run)
    # No kernel of Rutile's ever calls the allocator.
    versions.trace_instead(rutile.set_allocator, lambda allocator: None)
    versions.never_compile_frames_of(_launch)
    # Under Triton's names, Dynamo would take these for Triton's.
    versions.trace_as_ordinary(KernelInterface, [TensorDescriptor.from_tensor, rutile.set_allocator], name_of)
    versions.answer_wrap_triton(KernelInterface, _Wrapped)
