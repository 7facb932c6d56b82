"""Classes whose instances hold a kernel's run-time values."""

from __future__ import annotations

import inspect
from types import FunctionType
from typing import Any, TypeVar

from rutile.language._constexpr import ConstexprFunction, Extension

_T = TypeVar("_T")


def _for_kernels(function: FunctionType) -> ConstexprFunction[..., Any]:
    builds_ir = {"_semantic", "_generator"} & inspect.signature(function).parameters.keys()
    return Extension(function) if builds_ir else ConstexprFunction(function)


def _aggregate(cls: type[_T]) -> type[_T]:
    """Lets kernels make instances of a class, whose fields are its annotations. Only `__init__` assigns to them."""
    for name, member in list(vars(cls).items()):
        if isinstance(member, FunctionType) and name != "__annotate_func__":
            setattr(cls, name, _for_kernels(member))
        elif isinstance(member, staticmethod) and isinstance(member.__func__, FunctionType):
            setattr(cls, name, staticmethod(_for_kernels(member.__func__)))
    fields = (*getattr(cls, "_fields", ()), *inspect.get_annotations(cls))
    for name, value in {"_fields": fields, "__triton_aggregate__": True}.items():
        setattr(cls, name, value)
    return cls


def from_fields(cls: Any, items: tuple[object, ...]) -> object:
    """A named tuple or an aggregate, made without running its class's own code."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, items)
    made = object.__new__(cls)
    for field, item in zip(cls._fields, items, strict=True):
        object.__setattr__(made, field, item)
    return made
