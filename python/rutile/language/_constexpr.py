"""Values and functions that the compiler evaluates while it compiles."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


def unwrap(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(unwrap, value))
    return value.value if isinstance(value, constexpr) else value


def _arithmetic(operation: Callable[[Any, Any], Any]) -> tuple[Callable[[constexpr, Any], constexpr], ...]:
    """An operator's method, and its reflected one."""
    return (
        lambda self, other: constexpr(operation(self.value, unwrap(other))),
        lambda self, other: constexpr(operation(unwrap(other), self.value)),
    )


@dataclass(frozen=True)
class constexpr_type:
    """The type of a `constexpr`, which is its value."""

    value: Any


class constexpr:
    """As an annotation, a parameter or variable that is known at compile time. As a call, such a value."""

    _rutile_builtin = "tl.constexpr"

    def __init__(self, value: Any) -> None:
        self.value: Any = value.value if isinstance(value, constexpr) else value

    @property
    def type(self) -> constexpr_type:
        return constexpr_type(self.value)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __and__, __rand__ = _arithmetic(operator.and_)
    __or__, __ror__ = _arithmetic(operator.or_)
    __xor__, __rxor__ = _arithmetic(operator.xor)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift)
    __lt__, __gt__ = _arithmetic(operator.lt)
    __le__, __ge__ = _arithmetic(operator.le)

    def __eq__(self, other: object) -> bool:
        return bool(self.value == unwrap(other))

    def __hash__(self) -> int:
        return hash(self.value)

    def __neg__(self) -> constexpr:
        return constexpr(-self.value)

    def __pos__(self) -> constexpr:
        return constexpr(+self.value)

    def __invert__(self) -> constexpr:
        return constexpr(~self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __iter__(self) -> Iterator[Any]:
        yield from self.value

    def __getitem__(self, index: Any) -> Any:
        return self.value[unwrap(index)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"


class ConstexprFunction(Generic[_P, _R]):
    """A host function that kernels may call on compile-time values. It stays callable on the host."""

    def __init__(self, fn: Callable[_P, _R]) -> None:
        update_wrapper(self, fn)
        self.fn = fn

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        fn: Callable[..., _R] = self.fn
        return fn(*map(unwrap, args), **{name: unwrap(value) for name, value in kwargs.items()})

    if not TYPE_CHECKING:

        def __get__(self, instance, owner=None):
            return self if instance is None else partial(self, instance)


class Extension(ConstexprFunction[_P, _R]):
    """A function of plain Python that takes Triton's `_semantic`. A kernel inlines it, as if it were jitted."""


def constexpr_function(fn: Callable[_P, _R]) -> ConstexprFunction[_P, _R]:
    """Lets kernels call `fn`, which runs as ordinary Python while they compile.

    A kernel is compiled again when something that `fn` read has changed.
    """
    return ConstexprFunction(fn)
