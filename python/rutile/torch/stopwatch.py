"""Runs of a plan in, the time and the work of each of its steps out."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from rutile._rutile import Plan

# About 100 µs. The GPU is kept busy for this long before each step, so that it does not wait for the host's launch.
_HEAD_START_CYCLES = 200_000


@dataclass
class Measured:
    """One step. `shapes` tells apart the calls of one operator."""

    device: torch.device | None
    moved: int
    flops: int
    factors: torch.dtype | None
    shapes: str = ""
    seconds: float = math.inf


class Stopwatch:
    """An observer that keeps each step's shortest time. `graphs_run` counts every run of any plan."""

    def __init__(self, plan: Plan, graphs_run: Callable[[], int]) -> None:
        self.measured: dict[int, Measured] = {}
        self._steps, self._devices, self._graphs_run = plan.steps, plan.host.devices, graphs_run
        self._has_gpu = bool(plan.host.gpus())
        self._queued: list[tuple[Measured, Any, Any]] = []
        self._start: tuple[int, Any, float] = (0, None, 0.0)

    def begin(self, step: int) -> None:
        if self._has_gpu:
            torch.cuda._sleep(_HEAD_START_CYCLES)
        self._start = self._graphs_run(), self._event(), time.perf_counter()

    def end(self, step: int, arguments: Sequence[Any], returned: object) -> None:
        now, event = time.perf_counter(), self._event()
        graphs_run, first_event, start = self._start
        # The subgraphs of `cond` and its kin account for themselves.
        if self._graphs_run() != graphs_run:
            return
        if (measured := self.measured.get(step)) is None:
            measured = self.measured[step] = self._describe(step, arguments, returned)
        if measured.device is not None and measured.device.type == "cuda":
            self._queued.append((measured, first_event, event))
        else:
            measured.seconds = min(measured.seconds, now - start)

    def stop(self) -> None:
        """Waits for the GPU."""
        for measured, start, end in self._queued:
            end.synchronize()
            measured.seconds = min(measured.seconds, start.elapsed_time(end) / 1e3)
        self._queued.clear()

    def _event(self) -> Any:
        if not self._has_gpu:
            return None
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _describe(self, place: int, arguments: Sequence[Any], returned: object) -> Measured:
        step = self._steps[place]
        assert step is not None
        if step.device is not None:
            factors = getattr(torch, step.factors) if step.factors else None
            return Measured(self._devices[step.device], step.bytes, step.flops, factors)
        given, results = list(_dense(arguments)), list(_dense(returned))
        devices = sorted({tensor.device for tensor in given + results}, key=lambda device: device.type == "cpu")
        moved = sum(map(_distinct_bytes, given + results))
        flops = 0 if step.is_fallback else _flops(step.name.split(".")[1], arguments, results)
        shapes = ", ".join("x".join(map(str, tensor.shape)) or "scalar" for tensor in given[:4])
        return Measured(next(iter(devices), None), moved, flops, given[0].dtype if flops else None, shapes)


def _dense(nest: object) -> Iterator[torch.Tensor]:
    for leaf in tree_leaves(nest):
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and not leaf.is_nested:
            yield leaf


def _distinct_bytes(tensor: torch.Tensor) -> int:
    sizes = (size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return math.prod(sizes) * tensor.element_size()


def _flops(operator: str, arguments: Sequence[Any], results: Sequence[torch.Tensor]) -> int:
    """Of a library call that goes forwards, with no credit for masks."""
    if operator in ("mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv"):
        depth = arguments[1 if "add" in operator else 0].shape[-1]
        return int(2 * results[0].numel() * depth)
    if operator == "convolution":
        image, weight, is_transposed = arguments[0], arguments[1], arguments[6]
        return int(2 * (image if is_transposed else results[0]).numel() * math.prod(weight.shape[1:]))
    if "attention" in operator and "backward" not in operator:
        query, key, value = arguments[:3]
        return int(2 * math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1]))
    return 0
