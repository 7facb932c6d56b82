"""A compiled graph that keeps what `rutile.explain` shows: its source lines, and the times of its steps."""

import linecache
import re
import time
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch._prims_common import clone_preserve_strides
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from rutile.torch.attention import STAND_INS
from rutile.torch.backend import CompiledGraph
from rutile.torch.importer import PLACES
from rutile.torch.observers import Observer
from rutile.torch.settings import Settings
from rutile.torch.stopwatch import Stopwatch

aten = torch.ops.aten

# A graph is rehearsed this often, but no longer than this.
_REHEARSALS, _REHEARSAL_SECONDS = 5, 1.0
_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)
_NOT_THE_USERS = (Path(torch.__file__).parent, Path(__file__).parent)


class Line(NamedTuple):
    """Without a number it stands for a layer of PyTorch's own: its path in the model, and its class."""

    file: str
    number: int
    text: str

    @property
    def place(self) -> str:
        return f"{Path(self.file).name}:{self.number}" if self.number else f"layer {self.file}".rstrip()


@dataclass
class Timed:
    """One graph during one call of `explain`. Without a rehearsal, its times include what libraries do only once."""

    stopwatch: Stopwatch
    is_rehearsed: bool
    runs: int = 0


@dataclass
class Notes:
    """All that one call of `explain` has seen."""

    compiled: list["WatchedGraph"] = field(default_factory=list)
    run: dict["WatchedGraph", Timed] = field(default_factory=dict)

    def runs(self) -> int:
        return sum(timed.runs for timed in self.run.values())


NOTES: ContextVar[Notes] = ContextVar("notes")


class WatchedGraph(CompiledGraph):
    """Reports itself when it runs, since Dynamo does not compile again what it still has."""

    def __init__(self, gm: GraphModule, example_inputs: Sequence[Any], settings: Settings) -> None:
        super().__init__(gm, example_inputs, settings)
        self.plan.prepare()
        lines = ((node.meta.get(PLACES, ()), _line(node)) for node in gm.graph.nodes)
        self.lines = {place: line for places, line in lines if line is not None for place in places}
        self._written = _written_inputs(gm)
        if (notes := NOTES.get(None)) is not None:
            notes.compiled.append(self)

    def __call__(self, inputs: list[Any], observer: Observer | None = None) -> list[Any]:
        if (notes := NOTES.get(None)) is None:
            return super().__call__(inputs, observer)
        if (timed := notes.run.get(self)) is None:
            timed = notes.run[self] = Timed(Stopwatch(self.plan, notes.runs), self._written is not None)
            self._rehearse(inputs, timed.stopwatch)
        timed.runs += 1
        outputs = super().__call__(inputs, timed.stopwatch)
        timed.stopwatch.stop()
        return outputs

    def _rehearse(self, inputs: list[Any], stopwatch: Stopwatch) -> None:
        """Runs that leave no trace. AOTAutograd's mode for a first call would slow each operator."""
        if self._written is None:
            return
        end = time.perf_counter() + _REHEARSAL_SECONDS
        with torch.random.fork_rng(self.plan.host.gpus()), _disable_current_modes():
            for _ in range(_REHEARSALS):
                given = [clone_preserve_strides(x) if place in self._written else x for place, x in enumerate(inputs)]
                super().__call__(given, stopwatch)
                stopwatch.stop()
                if time.perf_counter() > end:
                    break


def _line(node: Node) -> Line | None:
    """The innermost frame that is the user's, or else the innermost layer."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not any(map(Path(frame[0]).is_relative_to, _NOT_THE_USERS))]
    for file, number in own[-1:]:
        return Line(file, int(number), linecache.getline(file, int(number)).strip())
    for path, kind in [*node.meta.get("nn_module_stack", {}).values()][-1:]:
        return Line(path.partition("]")[2].removeprefix("."), 0, getattr(kind, "__name__", str(kind)))
    return None


def _written_inputs(gm: GraphModule) -> set[int] | None:
    """`None` if the graph may do more than write inputs and draw from the default generators."""
    inputs, written = gm.graph.find_nodes(op="placeholder"), set()
    for node in gm.graph.nodes:
        target = node.target
        if target is aten.copy_.default and node.args[0] in inputs:
            written.add(inputs.index(node.args[0]))
        elif isinstance(target, OpOverload):
            is_stock = target in STAND_INS or (
                target.namespace in ("aten", "prims") and target is not aten._print.default
            )
            if not is_stock or target._schema.is_mutable or node.kwargs.get("generator") is not None:
                return None
        elif isinstance(target, HigherOrderOperator):
            return None
    return written
