"""A kernel in; out, a hash of its text and of what that names. It keys choices and traces, never machine code."""

import contextlib
import enum
import hashlib
import re
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from rutile import language as tl
from rutile.language._constexpr import ConstexprFunction
from rutile.runtime.jit import JITFunction
from rutile.runtime.source import find_source

_DOTTED_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.\w+)*")


def _named(text: str, function: FunctionType) -> Iterator[object]:
    """What the names in a text mean outside the function. Its own variables and comments can only add too much."""
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            scope[name] = cell.cell_contents
    for dotted in dict.fromkeys(_DOTTED_NAME.findall(text)):
        first, *rest = dotted.split(".")
        value = scope.get(first)
        while rest and isinstance(value, ModuleType):
            value = vars(value).get(rest.pop(0))
        yield value
    yield from function.__defaults__ or ()


def _parts(value: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(value, tl.constexpr):
        yield from _parts(value.value, seen)
    elif isinstance(value, int | float | str | tl.dtype | enum.Enum):
        yield repr(value)
    elif id(value) in seen:
        return
    elif isinstance(value, tuple):
        yield f"{len(value)} items"
        yield from (part for item in value for part in _parts(item, seen))
    elif isinstance(value, type) and any(isinstance(member, JITFunction) for member in vars(value).values()):
        seen.add(id(value))
        yield from _parts(tuple(vars(value).values()), seen)
    elif isinstance(value, JITFunction | ConstexprFunction):
        seen.add(id(value))
        function: Any = value.fn
        try:
            text = value.src if isinstance(value, JITFunction) else find_source(function).text
        except (OSError, TypeError):
            return
        yield text
        yield from (part for named in _named(text, function) for part in _parts(named, seen))


def fingerprint(value: object) -> str:
    return hashlib.sha256(repr(list(_parts(value, set()))).encode()).hexdigest()
