"""A function and its arguments in, a report of what Rutile makes of it out."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch
from torch._dynamo.eval_frame import OptimizedModule, innermost_fn

from rutile._rutile import Plan
from rutile.torch import calls, versions
from rutile.torch.backend import CompiledGraph, capture

__all__ = ["Report", "explain"]


class Report:
    """What runs when a function is compiled, over all the graphs that Dynamo cuts it into.

    `kernels` names each of Rutile's kernels once, by the operators fused in it, and each of the user's by its own name.
    `library_calls` has the operator of each matrix product, convolution and attention, and `fallbacks` that of each
    other call left to PyTorch.
    """

    def __init__(self, plans: Sequence[Plan]) -> None:
        kernels = [(_kernel_name(operators), launches) for plan in plans for operators, launches in plan.kernels]
        fallbacks = [(name.partition("#")[0], reason) for plan in plans for name, reason in plan.fallbacks]
        launched = Counter(name for name, _ in fallbacks if name.startswith(calls.LAUNCH))
        kernels += [(name.removeprefix(calls.LAUNCH), launches) for name, launches in launched.items()]
        fallbacks = [(name, reason) for name, reason in fallbacks if not name.startswith((calls.LAUNCH, calls.UPKEEP))]
        self.kernels: list[str] = [name for name, _ in kernels]
        self.library_calls: list[str] = [name for plan in plans for name in plan.library_calls]
        self.fallbacks: list[str] = [name for name, _ in fallbacks]
        self._graphs = len(plans)
        self._sections = {
            "kernels": [(name if launches else f"{name} (once, ahead)", launches or 1) for name, launches in kernels],
            "library calls": list(Counter(self.library_calls).items()),
            "fallbacks": list(Counter(f"{name}: {reason}" for name, reason in fallbacks).items()),
        }

    def __repr__(self) -> str:
        counts = {
            "graph": self._graphs,
            "kernel": len(self.kernels),
            "library call": len(self.library_calls),
            "fallback": len(self.fallbacks),
        }
        lines = [", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())]
        for title, rows in self._sections.items():
            if rows:
                lines += ["", f"{title}:", *(f"{count:5} x {text}" for text, count in rows)]
        return "\n".join(lines)


def _kernel_name(operators: Iterable[str]) -> str:
    """`aten.add.Tensor` and `aten.relu.default` give `fused(add, relu)`."""
    names = dict.fromkeys(operator.split(".")[-2] if "." in operator else operator for operator in operators)
    return f"fused({', '.join(names)})"


@dataclass
class _Notes:
    plans: list[Plan] = field(default_factory=list)
    frames: list[CodeType] = field(default_factory=list)


_NOTES: ContextVar[_Notes] = ContextVar("notes")


class _NotedGraph(CompiledGraph):
    """Reports itself when it runs, since Dynamo does not compile again what it still has."""

    def __call__(self, inputs: list[Any]) -> list[Any]:
        notes = _NOTES.get(None)
        if notes is not None and self.plan not in notes.plans:
            notes.plans.append(self.plan)
        return super().__call__(inputs)


def _backend(module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    _NOTES.get().frames.append(versions.frame_being_compiled())
    return capture(module, example_inputs, _NotedGraph)


def explain(fn: Callable[..., object], /, *args: object, **kwargs: object) -> Report:
    """Compiles a function or module, calls it once with these arguments, and reports what ran."""
    if not callable(fn):
        raise TypeError(f"explain takes a function or a module, not {type(fn).__name__}")
    original = fn._orig_mod if isinstance(fn, OptimizedModule) else innermost_fn(fn)

    def call() -> object:
        return original(*args, **kwargs)

    # Dynamo keeps what it compiles on code objects, and counts it towards their limits. This one is nobody else's.
    call.__code__ = call.__code__.replace()
    notes = _Notes()
    token = _NOTES.set(notes)
    try:
        with versions.forgotten_sizes():
            torch.compile(call, backend=_backend, dynamic=False)()
    finally:
        _NOTES.reset(token)
        for frame in notes.frames:
            versions.forget_frame(frame, _backend)
    return Report(notes.plans)
