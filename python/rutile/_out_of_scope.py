"""Stands in for a package of Triton's that Rutile lacks, so that all of it can be imported and none of it used.

A library that has such kernels beside ordinary ones thus still loads.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any, NoReturn


class _Absent(type):
    """The class of every name in such a package. Each is a class, which annotations and `isinstance` accept."""

    _reason: str

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _absent(cls._reason, name)

    def __call__(cls, *args: object, **kwargs: object) -> Any:
        if len(args) == 1 and isinstance(fn := args[0], FunctionType):
            # `autotune` and `heuristics` read these as they decorate.
            names = fn.__code__.co_varnames[: fn.__code__.co_argcount]
            return _Absent(fn.__name__, (), {"_reason": cls._reason, "fn": fn, "arg_names": list(names)})
        if (len(args) == 1 and isinstance(args[0], type)) or cls.__name__ == "jit":
            return _absent(cls._reason, getattr(args[0], "__name__", "") if args else "jit")
        raise NotImplementedError(cls._reason)

    def __getitem__(cls, grid: object) -> NoReturn:
        raise NotImplementedError(cls._reason)


def _absent(reason: str, name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Absent(name, (), {"_reason": reason})


class _Finder:
    def __init__(self, package: str, reason: str) -> None:
        self.package, self.reason = package, reason

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_within = name.startswith(f"{self.package}.")
        return ModuleSpec(name, self, is_package=True) if is_within else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_absent, self.reason)


def stand_in(package: str, reason: str) -> None:
    """Gives the package, and every module within it, every name. Using one raises `NotImplementedError(reason)`."""
    finder = _Finder(package, reason)
    finder.exec_module(sys.modules[package])
    sys.meta_path.append(finder)
