"""Timing of kernels, and reports of it."""

import math
import statistics
import subprocess
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from rutile import _timing
from rutile._reports import Benchmark, Mark, perf_report
from rutile.runtime.driver import driver

__all__ = [
    "Benchmark",
    "Mark",
    "assert_close",
    "do_bench",
    "do_bench_cudagraph",
    "get_dram_gbps",
    "get_max_simd_tflops",
    "get_max_tensorcore_tflops",
    "nvsmi",
    "perf_report",
]

_Summary = Callable[[list[float]], Any]

_SUMMARIES: dict[str, _Summary] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}
_REPLAYS = 10
# A call that does nothing must not be repeated without end.
_LEAST_MS = 1e-3


def _summary(quantiles: Sequence[float] | None, return_mode: str) -> _Summary:
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    if quantiles is None:
        return _SUMMARIES[return_mode]
    if not all(0 <= quantile <= 1 for quantile in quantiles):
        raise ValueError(f"quantiles must be from 0 to 1, not {quantiles}")

    def summarize(times: list[float]) -> Any:
        as_tensor = torch.tensor(times, dtype=torch.float64, device="cpu")
        found = as_tensor.quantile(as_tensor.new_tensor(quantiles)).tolist()
        return found[0] if len(found) == 1 else found

    return summarize


def _trial(fn: Callable[[], object], grad_to_none: Iterable[torch.Tensor] | None) -> _timing.Trial:
    leaves = list(grad_to_none or ())

    def drop_gradients() -> None:
        for leaf in leaves:
            leaf.grad = None

    return drop_gradients, fn


def _estimate(measure: Callable[[list[_timing.Trial]], object], trial: _timing.Trial) -> float:
    """The milliseconds that one measurement takes, with all that goes with it."""
    measure([trial])
    return max(_LEAST_MS, _timing.on_host([(list, lambda: measure([trial] * 5))])[0] / 5)


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[torch.Tensor] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The milliseconds that `fn` takes: on the GPU with a cold L2 cache if the process uses one, else on the host.

    It warms up for about `warmup` ms and measures for about `rep` ms. The result is the `quantiles` if they are
    given, else the `min`, `max`, `mean`, `median` or `all` of the times.
    """
    summarize, trial = _summary(quantiles, return_mode), _trial(fn, grad_to_none)
    _timing.on_host([trial])
    measure = _timing.on_gpu if torch.cuda.is_initialized() else _timing.on_host
    estimate = _estimate(measure, trial)
    measure([trial] * int(warmup / estimate))
    return summarize(measure([trial] * max(1, int(rep / estimate))))


def do_bench_cudagraph(
    fn: Callable[[], object],
    rep: float = 20,
    grad_to_none: Iterable[torch.Tensor] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """As `do_bench`, without the host's share: about `rep` ms of calls are captured in a CUDA graph and replayed.

    Without a GPU it times the calls themselves.
    """
    if not torch.cuda.is_available():
        return do_bench(fn, 0, rep, grad_to_none, quantiles, return_mode)
    summarize, trial = _summary(quantiles, return_mode), _trial(fn, grad_to_none)

    def finish(trials: list[_timing.Trial]) -> None:
        _timing.on_host(trials)
        torch.cuda.synchronize()

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        count, graph = math.ceil(rep / _estimate(finish, trial)) or 1, torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            _timing.on_host([trial] * count)
        return summarize([time / count for time in _timing.on_gpu([(list, graph.replay)] * _REPLAYS)])


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """The tolerances are 0.01 and 0 unless given, and may be functions of `x`'s dtype. NaN equals NaN."""
    x, y = torch.as_tensor(x), torch.as_tensor(y)
    atol, rtol = (given(x.dtype) if callable(given) else given for given in (atol, rtol))
    x, y = torch.broadcast_tensors(*(each.detach().cpu() for each in (x, y)))
    if x.is_floating_point() or y.is_floating_point():
        x, y = x.double(), y.double()
    tolerances: dict[str, Any] = {"atol": 1e-2 if atol is None else atol, "rtol": rtol or 0}
    torch.testing.assert_close(
        x, y, **tolerances, equal_nan=True, check_dtype=False, msg=lambda found: f"{err_msg} {found}".lstrip()
    )


def nvsmi(attrs: Sequence[str]) -> list[int]:
    """What `nvidia-smi` says of these attributes of the first GPU."""
    command = ["nvidia-smi", "--id=0", f"--query-gpu={','.join(attrs)}", "--format=csv,noheader,nounits"]
    return [int(value) for value in subprocess.check_output(command, text=True).split(",")]


def _properties(device: int | None) -> dict[str, int]:
    return driver.active.utils.get_device_properties(driver.active.get_current_device() if device is None else device)


def get_dram_gbps(device: int | None = None) -> float:
    """The peak bandwidth of a GPU's memory, which moves its bus's width twice a cycle."""
    properties = _properties(device)
    return 2 * properties["mem_clock_rate"] * properties["mem_bus_width"] / 8e6


def _tflops(operations_per_cycle: int, kilohertz: float, device: int | None) -> float:
    return _properties(device)["multiprocessor_count"] * operations_per_cycle * kilohertz * 1e-9


def get_max_tensorcore_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """An A100's rate for each multiprocessor, as Triton assumes of every card."""
    return _tflops(4096 // int(dtype.itemsize), clock_rate, device)


def get_max_simd_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """As `get_max_tensorcore_tflops`, for plain multiply-adds."""
    return _tflops(512 // int(dtype.itemsize), clock_rate, device)
