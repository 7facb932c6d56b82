"""A call that a kernel made while it compiled in; out, what a launch must check to know that its result still holds.

Where the function reads only names whose values cannot change from within, the launch checks that those are not
rebound. Where it reads anything else, such as a dict or the environment, the launch calls it again.
"""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from rutile.language._constexpr import ConstexprFunction, constexpr
from rutile.language._types import dtype

Place = tuple[object, str]
"""A dict and a key, or another object and an attribute."""

_UNCHANGING = (type(None), int, float, str, bytes, range, Enum, dtype)
_PURE_MODULES = ("rutile", "triton", "math", "builtins", "operator", "_operator")


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_pure(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _PURE_MODULES


def _reaches_out(step: dis.Instruction) -> bool:
    """Whether the instruction gets at something by another way than a name."""
    if step.opname == "IMPORT_NAME":
        return not _is_pure(step.argval)
    return step.opname == "LOAD_GLOBAL" and step.argval in ("__import__", "eval", "globals", "open")


class _Search:
    def __init__(self) -> None:
        self.places: list[Place] = []
        self._seen: set[int] = set()

    def follows(self, value: object) -> bool:
        """Whether the places cover every change to what code can learn from `value`."""
        if isinstance(value, _UNCHANGING):
            return True
        if isinstance(value, constexpr):
            return self.follows(value.value)
        if isinstance(value, (tuple, frozenset)):
            return all(self.follows(item) for item in value)
        if isinstance(value, ModuleType):
            return _is_pure(value.__name__)
        if isinstance(value, MethodType):
            return self.follows(value.__self__) and self.follows(value.__func__)
        if isinstance(value, BuiltinFunctionType):
            return self.follows(value.__self__)
        if isinstance(value, partial):
            return self.follows((value.func, value.args, *value.keywords.values()))
        if isinstance(value, ConstexprFunction):
            return self.follows(value.fn)
        if isinstance(value, FunctionType):
            return self._follows_function(value)
        if isinstance(value, type):
            return _is_pure(value.__module__)
        return type(value).__module__.startswith("rutile.")

    def _follows_function(self, function: FunctionType) -> bool:
        if id(function) in self._seen or _is_pure(function.__globals__.get("__name__")):
            return True
        self._seen.add(id(function))
        scope, code, cells = function.__globals__, list(_instructions(function.__code__)), function.__closure__ or ()
        read = [step.argval for step in code if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in scope]
        self.places += [*((scope, name) for name in read), *((cell, "cell_contents") for cell in cells)]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        values = [*(scope[name] for name in read), *(cell.cell_contents for cell in cells), *defaults]
        return all([not any(map(_reaches_out, code)), *map(self.follows, values)])


class _Repeat:
    """A call whose attribute `holds` says whether it would give the same result now."""

    def __init__(self, call: Callable[[], object], result: object) -> None:
        self._call, self._result = call, result

    @property
    def holds(self) -> bool:
        again = self._call()
        return again is self._result or (type(again) is type(self._result) and (again == self._result) is True)


def places(callee: Any, args: tuple[object, ...], kwargs: dict[str, object], result: object) -> list[Place]:
    search = _Search()
    if search.follows((callee, args, *kwargs.values())):
        return search.places
    # A result that is new at each call, such as a class or an array, can only be watched through the names.
    repeat = _Repeat(partial(callee, *args, **kwargs), result)
    return [*search.places, (repeat, "holds")] if repeat.holds else search.places
