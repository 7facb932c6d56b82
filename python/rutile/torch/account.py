"""What `rutile.explain` has seen, to rows for people: where a call's time goes, and where the compile's went."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from rutile._rutile import Step
from rutile.torch import calls, roofline
from rutile.torch.stopwatch import Measured
from rutile.torch.watched import Line, Notes, WatchedGraph

# The text shows so many of a row's source lines. The page has them all.
_LINES_IN_TEXT = 3


@dataclass
class Row:
    """All the launches of one kernel, or the calls of one operator on the same sizes."""

    kind: Literal["kernel", "library call", "fallback"]
    name: str
    shapes: str
    steps: list[Measured] = field(default_factory=list)
    lines: set[Line] = field(default_factory=set)
    apart: dict[str, set[str]] = field(default_factory=dict)
    """The neighbours that it reads, under each reason why two are not one kernel."""

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def moved(self) -> int:
        return sum(step.moved for step in self.steps)

    @cached_property
    def roofline(self) -> float | None:
        """Its least possible time over its time. It passes 1 where the data stays in a cache."""
        least = [roofline.least_seconds(it.device, it.moved, it.flops, it.factors) for it in self.steps]
        return sum(filter(None, least)) / self.seconds if all(least) and self.seconds else None


class Account:
    """`rows` are by falling time."""

    def __init__(self, notes: Notes, compiling: Mapping[str, float]) -> None:
        self.compiling = {stage: seconds for stage, seconds in compiling.items() if seconds > 0}
        self.is_rehearsed = all(timed.is_rehearsed for timed in notes.run.values())
        rows: dict[object, Row] = {}
        for graph, timed in notes.run.items():
            steps, names = graph.plan.steps, [kernel_name(operators) for operators, _ in graph.plan.kernels]
            named = {frozenset(it.nodes): names[it.kernel] for it in steps if it is not None and it.kernel is not None}
            for place, measured in timed.stopwatch.measured.items():
                step = steps[place]
                assert step is not None
                if step.name.startswith(calls.UPKEEP):
                    continue
                new = _row(step, names, measured)
                row = rows.setdefault((new.name, new.shapes) if step.kernel is None else (graph, step.kernel), new)
                row.steps += [measured] * timed.runs
                row.lines.update(_lines(graph, step))
                for neighbour, reason in _neighbours(step, named):
                    row.apart.setdefault(reason, set()).add(neighbour)
        self.rows = sorted(rows.values(), key=lambda row: -row.seconds)
        self.seconds = sum(row.seconds for row in self.rows)

    def text(self) -> Iterator[str]:
        if self.rows:
            caveat = "" if self.is_rehearsed else ", timed on a first run"
            yield from ("", f"time, {duration(self.seconds)} in all{caveat}:")
            yield f"{'time':>10} {'count':>6} {'bytes':>9} {'roofline':>9}"
        for row in self.rows:
            figures = f"{duration(row.seconds):>10} {len(row.steps):6} {size(row.moved):>9} {percent(row.roofline):>9}"
            yield f"{figures}  {row.name} {row.shapes}".rstrip()
            lines = sorted(row.lines)
            details = [f"{line.place}: {line.text}" for line in lines[:_LINES_IN_TEXT]]
            details += [f"and {len(lines) - _LINES_IN_TEXT} more"] * (len(lines) > _LINES_IN_TEXT)
            details += [f"apart from {' and '.join(sorted(names))}: {reason}" for reason, names in row.apart.items()]
            yield from (f"{'':{len(figures)}}    {detail}" for detail in details)
        if self.compiling:
            yield from ("", f"compile time, {duration(sum(self.compiling.values()))} in all:")
            yield from (f"{duration(seconds):>10}  {stage}" for stage, seconds in self.compiling.items())


def kernel_name(operators: Iterable[str]) -> str:
    """`aten.add.Tensor` and `aten.relu.default` give `fused(add, relu)`."""
    names = dict.fromkeys(operator.split(".")[-2] if "." in operator else operator for operator in operators)
    return f"fused({', '.join(names)})" if names else "a constant"


def _call_name(name: str) -> str:
    return name.partition("#")[0].removeprefix(calls.LAUNCH)


def _row(step: Step, names: list[str], measured: Measured) -> Row:
    if step.kernel is not None:
        return Row("kernel", names[step.kernel], "")
    if step.name.startswith(calls.LAUNCH):
        return Row("kernel", _call_name(step.name), measured.shapes)
    return Row("fallback" if step.is_fallback else "library call", _call_name(step.name), measured.shapes)


def _lines(graph: WatchedGraph, step: Step) -> Iterator[Line]:
    return (graph.lines[node] for node in step.nodes if node in graph.lines)


def _neighbours(step: Step, named: Mapping[frozenset[int], str]) -> Iterator[tuple[str, str]]:
    for nodes, reason in step.after_kernels:
        # Alike launches are joined into one, which then has the nodes of all.
        joined = (name for whole, name in named.items() if nodes <= whole)
        yield named.get(frozenset(nodes)) or next(joined, "a constant"), reason
    for operator, reason in step.after_calls:
        if not operator.startswith(calls.UPKEEP):
            yield _call_name(operator), "it is your own kernel" if operator.startswith(calls.LAUNCH) else reason


def _scaled(number: float, units: tuple[str, ...]) -> str:
    for unit in units[:-1]:
        if number < 999.5:
            return f"{number:.3g} {unit}"
        number /= 1000
    return f"{number:.3g} {units[-1]}" if number < 999.5 else f"{number:.0f} {units[-1]}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, ("µs", "ms", "s"))


def size(moved: int) -> str:
    return _scaled(moved, ("B", "kB", "MB", "GB"))


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"
