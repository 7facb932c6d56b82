"""Marks the functions whose meaning is the compiler's. Python holds only their signatures and documentation."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])


def _declare(name: str, template: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """A function that the compiler knows as the row `name` of its tables, and that refuses to run on the host."""

    def outside(*args: object, **kwargs: object) -> NoReturn:
        raise RuntimeError(f"`{name}` can only be called inside a kernel: a function decorated with @rutile.jit")

    if template is None:
        outside.__name__ = outside.__qualname__ = name.rpartition(".")[2]
    function = outside if template is None else wraps(template)(outside)
    function.__dict__["_rutile_builtin"] = name
    return function


def builtin(function: _F) -> _F:
    return cast(_F, _declare(f"tl.{function.__name__}", function))


def libdevice_builtin(function: _F) -> _F:
    return cast(_F, _declare(f"libdevice.{function.__name__}", function))


def unsupported(name: str) -> Callable[..., Any]:
    """One of Triton's names that can be imported, and that the compiler refuses where a kernel calls it."""
    function = _declare(name)
    function.__doc__ = "Not supported yet."
    return function
