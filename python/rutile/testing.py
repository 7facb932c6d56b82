"""Timing of kernels."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence

import torch

__all__ = ["do_bench"]

# Larger than any GPU's L2 cache, so that writing it evicts what the last call left there.
_EVICTION_BYTES = 256 << 20

_SUMMARIES: dict[str, Callable[[list[float]], float | list[float]]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def _times_on_host(call: Callable[[], object], count: int) -> list[float]:
    def once() -> float:
        start = time.perf_counter()
        call()
        return (time.perf_counter() - start) * 1e3

    return [once() for _ in range(count)]


def _times_on_gpu(call: Callable[[], object], count: int) -> list[float]:
    evicted = torch.empty(_EVICTION_BYTES, dtype=torch.uint8, device="cuda")
    events = [[torch.Event("cuda", enable_timing=True) for _ in range(2)] for _ in range(count)]
    for start, end in events:
        evicted.zero_()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[torch.Tensor] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> float | list[float]:
    """The milliseconds that `fn` takes: on the GPU if the process uses one, else on the host.

    It warms up for about `warmup` ms and measures for about `rep` ms. The result is the `quantiles` if they are
    given, else the `min`, `max`, `mean`, `median` or `all` of the times.
    """
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    leaves = list(grad_to_none or ())

    def call() -> None:
        for leaf in leaves:
            leaf.grad = None
        fn()

    call()
    measure = _times_on_gpu if torch.cuda.is_initialized() else _times_on_host
    measure(call, 1)
    estimate = _times_on_host(lambda: measure(call, 5), 1)[0] / 5
    measure(call, int(warmup / estimate))
    times = measure(call, max(1, int(rep / estimate)))
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    found: list[float] = torch.tensor(times).quantile(torch.tensor(quantiles, dtype=torch.float32)).tolist()
    return found[0] if len(found) == 1 else found
