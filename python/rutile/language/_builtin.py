"""Marks the functions whose meaning is the compiler's. Python holds only their signatures and documentation."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])


def declare(name: str, template: Callable[..., Any]) -> Callable[..., Any]:
    """A function that the compiler knows as the row `name` of its tables, and that refuses to run on the host."""

    def outside(*args: object, **kwargs: object) -> NoReturn:
        raise RuntimeError(f"`{name}` can only be called inside a kernel: a function decorated with @rutile.jit")

    function = wraps(template)(outside)
    function.__name__ = function.__qualname__ = name.rpartition(".")[2]
    function.__dict__["_rutile_builtin"] = name
    return function


def builtin(function: _F) -> _F:
    return cast(_F, declare(f"tl.{function.__name__}", function))


def libdevice_builtin(function: _F) -> _F:
    return cast(_F, declare(f"libdevice.{function.__name__}", function))


def cuda_builtin(function: _F) -> _F:
    return cast(_F, declare(f"cuda.{function.__name__}", function))
