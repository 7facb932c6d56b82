"""Calls in, the milliseconds that each took out: by the host's clock, or by events on a GPU's current stream."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

Trial = tuple[Callable[[], object], Callable[[], object]]
"""What makes ready, which is not timed, and then what is."""

# Larger than any GPU's L2 cache, so that writing it evicts what the last call left there.
EVICTION_BYTES = 256 << 20


def on_host(trials: Sequence[Trial]) -> list[float]:
    times = []
    for prepare, call in trials:
        prepare()
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1e3)
    return times


def on_gpu(trials: Sequence[Trial], device: int | None = None) -> list[float]:
    """The host waits only once. The eviction also keeps the GPU busy while the host queues the call."""
    with torch.cuda.device(device):
        try:
            evicted = torch.empty(EVICTION_BYTES, dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError:
            evicted = torch.empty(0, dtype=torch.uint8, device="cuda")
        events: list[list[Any]] = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in trials]
        for (prepare, call), (start, end) in zip(trials, events, strict=True):
            prepare()
            evicted.zero_()
            start.record()
            call()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for start, end in events]
