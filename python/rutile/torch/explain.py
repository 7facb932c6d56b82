"""A function and its arguments in, a report of what Rutile makes of it out."""

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch._dynamo.eval_frame import OptimizedModule, innermost_fn

from rutile._rutile import Plan
from rutile.torch import calls, page, versions
from rutile.torch.account import Account, kernel_name
from rutile.torch.backend import capture
from rutile.torch.watched import NOTES, Notes, WatchedGraph

__all__ = ["Report", "explain"]

# The call by which a plan draws its kernels' seeds.
_SEEDS = "aten.randint_like.default"


class Report:
    """What runs when a function is compiled, over all the graphs that Dynamo cuts it into.

    `kernels` names each of Rutile's kernels once, by the operators fused in it, and each of the user's by its own name.
    `library_calls` has the operator of each matrix product, convolution and attention, and `fallbacks` that of each
    other call left to PyTorch. Printed, saved or shown in a notebook, it also tells where the time goes.
    """

    def __init__(
        self, plans: Sequence[Plan], account: Account | None = None, subject: str = "", breaks: Sequence[str] = ()
    ) -> None:
        kernels = [(kernel_name(operators), launches) for plan in plans for operators, launches in plan.kernels]
        fallbacks = [(name.partition("#")[0], reason) for plan in plans for name, reason in plan.fallbacks]
        launched = Counter(name for name, _ in fallbacks if name.startswith(calls.LAUNCH))
        kernels += [(name.removeprefix(calls.LAUNCH), launches) for name, launches in launched.items()]
        fallbacks = [(name, reason) for name, reason in fallbacks if not name.startswith((calls.LAUNCH, calls.UPKEEP))]
        self.kernels: list[str] = [name for name, _ in kernels]
        self.library_calls: list[str] = [name for plan in plans for name in plan.library_calls if name != _SEEDS]
        self.fallbacks: list[str] = [name for name, _ in fallbacks]
        self._graphs, self._account, self._subject = len(plans), account or Account(Notes(), {}), subject
        self._breaks = breaks
        self._sections = {
            "kernels": [(name if launches else f"{name} (once, ahead)", launches or 1) for name, launches in kernels],
            "library calls": list(Counter(self.library_calls).items()),
            "fallbacks": list(Counter(f"{name}: {reason}" for name, reason in fallbacks).items()),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one HTML page, which needs no other file and no network."""
        # A file's name need not be Unicode.
        Path(path).write_text(self._html(is_whole_page=True), encoding="utf-8", errors="replace")

    def __repr__(self) -> str:
        lines = [self._summary()]
        for title, rows in self._sections.items():
            if rows:
                lines += ["", f"{title}:", *(f"{count:5} x {text}" for text, count in rows)]
        if self._breaks:
            lines += ["", "left to Python by Dynamo:", *(f"{'':8}{reason}" for reason in self._breaks)]
        # A source line may hold what a terminal would obey.
        return "\n".join("".join(filter(str.isprintable, line)) for line in [*lines, *self._account.text()])

    def _repr_html_(self) -> str:
        return self._html(is_whole_page=False)

    def _html(self, is_whole_page: bool) -> str:
        contents = {"subject": self._subject, "summary": self._summary(), "fallbacks": self._sections["fallbacks"]}
        return page.render(is_whole_page, account=self._account, breaks=self._breaks, **contents)

    def _summary(self) -> str:
        counts = {
            "graph": self._graphs,
            "kernel": len(self.kernels),
            "library call": len(self.library_calls),
            "fallback": len(self.fallbacks),
        }
        return ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())


@dataclass
class _Frames:
    """What Dynamo has given the back end during one call of `explain`."""

    codes: list[CodeType] = field(default_factory=list)
    seconds: float = 0.0
    tracing_seconds: float = 0.0


_FRAMES: ContextVar[_Frames] = ContextVar("frames")


def _backend(module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    frames, graphs = _FRAMES.get(), NOTES.get().compiled
    frames.codes.append(versions.frame_being_compiled())
    known, start = len(graphs), time.perf_counter()
    try:
        return capture(module, example_inputs, WatchedGraph)
    finally:
        seconds = time.perf_counter() - start
        frames.seconds += seconds
        frames.tracing_seconds += seconds - sum(sum(graph.plan.compile_seconds) for graph in graphs[known:])


def _dynamo_seconds() -> float:
    """All that this process has spent on frames, in Dynamo and in its back ends."""
    return float(torch._dynamo.utils.cumulative_time_spent_ns.get("entire_frame_compile", 0)) / 1e9


def _dynamo_breaks() -> Counter[str]:
    """Why Dynamo has cut or skipped frames in this process."""
    counters = torch._dynamo.utils.counters
    return counters["graph_break"] + counters["unimplemented"]


def explain(fn: Callable[..., object], /, *args: object, **kwargs: object) -> Report:
    """Compiles a function or module, calls it once with these arguments, and reports what ran."""
    if not callable(fn):
        raise TypeError(f"explain takes a function or a module, not {type(fn).__name__}")
    original = fn._orig_mod if isinstance(fn, OptimizedModule) else innermost_fn(fn)

    def call() -> object:
        return original(*args, **kwargs)

    # Dynamo keeps what it compiles on code objects, and counts it towards their limits. This one is nobody else's.
    call.__code__ = call.__code__.replace()
    notes, frames, before, known = Notes(), _Frames(), _dynamo_seconds(), _dynamo_breaks()
    tokens = NOTES.set(notes), _FRAMES.set(frames)
    try:
        with versions.forgotten_sizes():
            torch.compile(call, backend=_backend, dynamic=False)()
    finally:
        NOTES.reset(tokens[0])
        _FRAMES.reset(tokens[1])
        for code in frames.codes:
            versions.forget_frame(code, _backend)
    compiling = {
        "Dynamo: reading the Python, and building guards": _dynamo_seconds() - before - frames.seconds,
        "AOTAutograd: tracing the graphs": frames.tracing_seconds,
        "Rutile: lowering, fusion and planning": sum(graph.plan.compile_seconds[0] for graph in notes.compiled),
        "Rutile: machine code, made or found in the cache": sum(
            graph.plan.compile_seconds[1] for graph in notes.compiled
        ),
    }
    subject = getattr(original, "__name__", type(original).__name__)
    breaks = sorted({reason.partition("\n")[0] for reason in _dynamo_breaks() - known})
    return Report([graph.plan for graph in notes.run], Account(notes, compiling), subject, breaks)
