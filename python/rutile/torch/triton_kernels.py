"""Kernels that real Triton has decorated, to Rutile's, while AOTAutograd traces for Rutile.

PyTorch turns a launch of such a kernel into its operator `triton_kernel_wrapper_mutation`. Here that becomes an
ordinary launch of a twin, which has the same text and finds Rutile's objects wherever the original finds Triton's.
A kernel that Rutile cannot compile is left to PyTorch and Triton.
"""

import importlib
import re
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any

from rutile import language as tl
from rutile.runtime.autotuner import Autotuner, Config, Heuristics
from rutile.runtime.jit import JITFunction, constexpr_function
from rutile.tools.tensor_descriptor import TensorDescriptor
from rutile.torch import launches, user_kernels
from rutile.torch.writes import written_tensors

# By the original's id. The original is kept, so that no other object gets that id.
_TWINS: dict[int, tuple[object, Any]] = {}


def launch(kernel: Any, grids: Sequence[Any], arguments: dict[str, Any], blocks: dict[str, Sequence[int]]) -> bool:
    """Whether the launch has joined the graph. Each tensor that `blocks` names stands for a descriptor."""
    twin = _adopt(kernel)
    if not isinstance(twin, JITFunction | Autotuner):
        return False
    arguments = {name: _adopt(value) for name, value in arguments.items()}
    arguments |= {name: TensorDescriptor.from_tensor(arguments[name], block) for name, block in blocks.items()}
    described = user_kernels.describe(twin, lambda number, _: grids[number], (), arguments)
    written = written_tensors(described)
    if written is not None:
        launches.issue(described, written)
    return written is not None


def _adopt(thing: Any) -> Any:
    """What has no twin stays as it is, for the front end to refuse if a kernel really uses it."""
    if isinstance(thing, tuple):
        items = map(_adopt, thing)
        return type(thing)(*items) if hasattr(thing, "_fields") else tuple(items)
    if id(thing) in _TWINS:
        return _TWINS[id(thing)][1]
    if isinstance(thing, ModuleType):
        return _own_module(thing.__name__) or _forwarding(thing)
    home, name = getattr(thing, "__module__", None), getattr(thing, "__name__", None)
    if _is_tritons(home) and isinstance(name, str):
        modules = map(_own_module, _homes(home))
        return next((getattr(module, name) for module in modules if hasattr(module, name)), thing)
    kinds = (kind.__name__ for kind in type(thing).__mro__ if _is_tritons(kind.__module__))
    make = next((_MAKERS[kind] for kind in kinds if kind in _MAKERS), None)
    return thing if make is None else _TWINS.setdefault(id(thing), (thing, make(thing)))[1]


def _is_tritons(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == "triton"


def _homes(module: Any) -> list[str]:
    """Where Rutile may keep a name that Triton defines in `module`."""
    return [module, "triton.language.extra.libdevice" if module.endswith("libdevice") else "triton.language"]


def _own_module(name: str) -> ModuleType | None:
    try:
        return importlib.import_module("rutile" + name.removeprefix("triton")) if _is_tritons(name) else None
    except ImportError:
        return None


def _forwarding(module: ModuleType) -> ModuleType:
    twin = ModuleType(module.__name__)
    vars(twin)["__getattr__"] = lambda name: _adopt(getattr(module, name))
    return twin


def _function(original: Any, wrap: Callable[[FunctionType], Any]) -> Any:
    """The twin is known before its globals are adopted, since kernels may name each other."""
    fn = original.fn
    scope = {name: fn.__globals__[name] for name in ("__name__", "__loader__", "__spec__") if name in fn.__globals__}
    cells = tuple(CellType() for _ in fn.__closure__ or ())
    copy = FunctionType(fn.__code__, scope, fn.__name__, _adopt(fn.__defaults__), cells)
    copy.__annotations__ = {name: _adopt(annotation) for name, annotation in fn.__annotations__.items()}
    twin = wrap(copy)
    _TWINS[id(original)] = original, twin
    named = fn.__globals__.keys() & re.findall(r"\w+", original.src)
    scope.update({name: _adopt(fn.__globals__[name]) for name in named})
    for cell, theirs in zip(cells, fn.__closure__ or (), strict=True):
        cell.cell_contents = _adopt(theirs.cell_contents)
    return twin


def _jitted(original: Any) -> Any:
    names = ("do_not_specialize", "do_not_specialize_on_alignment", "debug")
    twin = _function(original, lambda fn: JITFunction(fn, **{name: getattr(original, name) for name in names}))
    if twin.src != original.src:
        twin._unsafe_update_src(original.src)
    return twin


def _autotuner(original: Any) -> Autotuner:
    """PyTorch has already applied heuristics and pruning, and refused hooks."""
    configs = [
        Config({name: _adopt(value) for name, value in config.kwargs.items()}, config.num_warps, config.num_stages)
        for config in original.configs
    ]
    keys, zeroed, restored = original.keys, original.reset_to_zero, original.restore_value
    return Autotuner(_adopt(original.fn), original.arg_names, configs, keys, zeroed, restored)


_MAKERS: dict[str, Callable[[Any], Any]] = {
    "GluonJITFunction": lambda original: original,
    "JITFunction": _jitted,
    "ConstexprFunction": lambda original: _function(original, constexpr_function),
    "Autotuner": _autotuner,
    "Heuristics": lambda original: Heuristics(_adopt(original.fn), original.arg_names, original.values),
    "constexpr": lambda original: tl.constexpr(_adopt(original.value)),
    "pointer_type": lambda original: tl.pointer_type(_adopt(original.element_ty)),
    "dtype": lambda original: tl.dtype(original.name) if type(original).__name__ == "dtype" else original,
}
