"""An autotuner's call with a new key in, its choice out, and the arguments as they were.

The front end runs for each candidate on the caller's thread, since hooks and heuristics are the user's code. Back ends
run on workers meanwhile. The tile IR then says which arguments the trials will overwrite.
"""

import contextlib
import json
import math
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any

import torch

from rutile import _rutile, _timing
from rutile import language as tl
from rutile._progress import progress
from rutile._utils import get_iterable_path, is_on
from rutile.errors import CompilationError
from rutile.runtime import _snapshots
from rutile.runtime._async_compile import AsyncCompileMode, FutureKernel, active_mode
from rutile.runtime._compiled import CompiledKernel
from rutile.runtime._dependencies import fingerprint
from rutile.runtime._race import race
from rutile.runtime.autotuner import _UNFIT, Autotuner, Config, Heuristics
from rutile.runtime.jit import JITFunction

Key = tuple[object, ...]
_FAILED = [math.inf] * 3
_MOST_WARPS = 32

# Trials on several threads would spoil each other's times.
_one_at_a_time = threading.RLock()
os.register_at_fork(after_in_child=lambda: globals().update(_one_at_a_time=threading.RLock()))


def _layers(kernel: Any) -> Iterator[Any]:
    """A kernel's wrappers, from the outside in, and then the kernel."""
    yield kernel
    if not isinstance(kernel, JITFunction) and hasattr(kernel, "fn"):
        yield from _layers(kernel.fn)


def _device_of(values: Sequence[object]) -> torch.device:
    found = [getattr(holder, "device", "cpu") for holder in _snapshots.holders(tuple(values))]
    devices = [torch.device(each) for each in found or ["cuda" if torch.cuda.is_initialized() else "cpu"]]
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


class _Warmups(AsyncCompileMode):
    """Also notes what the kernels that are warmed up may read and write."""

    _trusts_grids = True

    def __init__(self, executor: Executor) -> None:
        super().__init__(executor)
        self.futures: list[Future[None]] = []
        self.read: dict[int, object] = {}
        self.written: dict[int, object] = {}

    def _submit(self, kernel: CompiledKernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> FutureKernel:
        given = [*args, *(kwargs.get(param.name, param.default) for param in kernel._fn.params[len(args) :])]
        for path, reads, writes in kernel._accesses():
            value = get_iterable_path(given, path)
            for noted in [self.read] * reads + [self.written] * writes:
                noted[id(value)] = value
        submitted = super()._submit(kernel, args, kwargs)
        self.futures.append(submitted.future)
        return submitted


class _Trials:
    def __init__(self, tuner: Autotuner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tuner, self.args, self.kwargs = tuner, args, kwargs
        self.named: dict[str, Any] = tuner.nargs | kwargs
        self.device = _device_of(list(self.named.values()))
        # Whether the user has a say in how candidates are timed.
        overrides = [getattr(type(tuner), name) is not getattr(Autotuner, name) for name in ("_bench", "do_bench")]
        hooks = [tuner.pre_hook != tuner._reset_and_save, tuner.post_hook != tuner._restore]
        replaced = "_bench" in vars(tuner) or vars(tuner).get("do_bench")
        self.is_users = any([tuner._do_bench, tuner.use_cuda_graph, replaced, *overrides, *hooks])
        self._saved: dict[int, Callable[[], None]] = {}
        # What a trial must not find as the one before left it.
        self._fed_back: list[Callable[[], None]] = []

    def _save(self, value: object) -> Callable[[], None]:
        if id(value) not in self._saved:
            self._saved[id(value)] = _snapshots.save(value)
        return self._saved[id(value)]

    def _run(self, config: Config, warmup: bool = False) -> None:
        keywords = self.kwargs | config.all_kwargs() | {"warmup": warmup}
        if config.pre_hook:
            config.pre_hook(self.named | keywords)
        self.tuner.fn.run(*self.args, **keywords)

    def compile(self, configs: Sequence[Config], show: Callable[[str], None]) -> tuple[list[Config], _Warmups]:
        """Gives those that compile."""
        pool, futures = ThreadPoolExecutor(os.cpu_count()), {}
        warmups = _Warmups(pool)
        token = active_mode.set(warmups)
        try:
            for config in configs:
                warmups.futures = []
                with contextlib.suppress(*_UNFIT):
                    self._run(config, warmup=True)
                    futures[config] = warmups.futures
            distinct = {future for own in futures.values() for future in own}
            for count, future in enumerate(as_completed(distinct), 1):
                show(f"compiled {count} of {len(distinct)}")
                # A back end refuses a candidate for its size, which another need not share.
                with contextlib.suppress(*_UNFIT, CompilationError):
                    future.result()
        finally:
            active_mode.reset(token)
            pool.shutdown(wait=False, cancel_futures=True)
        return [config for config, own in futures.items() if not any(map(Future.exception, own))], warmups

    def _prepare(self, configs: Sequence[Config], show: Callable[[str], None]) -> list[Config]:
        """Compiles the candidates and saves what they overwrite."""
        known = (Autotuner.run, Heuristics.run, JITFunction.run)
        is_opaque = any(getattr(type(layer), "run", None) not in known for layer in _layers(self.tuner.fn))
        # The user's hooks and wrappers run before the IR can be asked, and may write too.
        if is_opaque or any(config.pre_hook for config in configs):
            self._fed_back = [self._save(value) for value in self.named.values()]
        fit, warmups = self.compile(configs, show)
        written = warmups.written | {id(self.named[name]): self.named[name] for name in self.tuner.restore_value}
        if is_opaque:
            self._fed_back += map(self._save, written.values())
            return fit
        self._saved = {key: self._save(value) for key, value in written.items()}
        read = tuple(warmups.read.values())
        self._fed_back = [self._save(value) for value in written.values() if _snapshots.may_overlap(value, read)]
        return fit

    def first_fit(self, configs: Sequence[Config]) -> Config:
        """A choice without trials, which is not kept."""
        return next((each for each in configs if self.compile([each], lambda _: None)[0]), configs[0])

    def _reset(self) -> None:
        for restore in self._fed_back:
            restore()
        for name in self.tuner.reset_to_zero:
            _snapshots.zero(self.named[name])

    def _measure(self, configs: list[Config]) -> list[float]:
        trials = [(self._reset, partial(self._run, config)) for config in configs]
        return _timing.on_gpu(trials, self.device.index) if self.device.type == "cuda" else _timing.on_host(trials)

    def _alike(self, configs: Sequence[Config]) -> dict[Config, Config]:
        """From each candidate to the first that runs the same code. On the CPU, warps and stages change nothing."""
        first: dict[Config, Config] = {}
        are_seen = not isinstance(self.tuner.fn, JITFunction) or {"num_warps", "num_stages"} & {*self.tuner.arg_names}
        if self.device.type == "cuda" or are_seen or any((each.num_warps or 0) > _MOST_WARPS for each in configs):
            return dict(zip(configs, configs, strict=True))
        return {each: first.setdefault(Config(each.kwargs, pre_hook=each.pre_hook), each) for each in configs}

    def _race(self, configs: Sequence[Config], show: Callable[[str], None]) -> dict[Config, Any]:
        alike, timings = self._alike(configs), {}
        if fit := self._prepare(list(dict.fromkeys(alike.values())), show):
            # Other processes take a CPU away for whole runs, and can only add to a time.
            typical: Callable[[list[float]], float] = statistics.median if self.device.type == "cuda" else min
            winner, times = race(fit, self._measure, show, typical)
            least = typical(times[winner])
            for config, taken in times.items():
                # One that left early was timed in other rounds than the winner, and must not come out ahead of it.
                floor = least if config is winner else math.nextafter(least, math.inf)
                timings[config] = [max(typical(taken), floor), min(taken), max(taken)]
        return {config: timings.get(alike[config], _FAILED) for config in configs}

    def _bench_each(self, configs: Sequence[Config], show: Callable[[str], None]) -> dict[Config, Any]:
        fit, timings = self._prepare(configs, show), {}
        for count, config in enumerate(configs, 1):
            show(f"timing {count} of {len(configs)}")
            for restore in self._fed_back:
                restore()
            timings[config] = _FAILED
            # One that does not compile is tried all the same, so that the hooks see its error.
            with contextlib.suppress(*[] if config in fit else [CompilationError]):
                timings[config] = self.tuner._bench(*self.args, config=config, **self.kwargs)
        return timings

    def time(self, key: Key, configs: Sequence[Config]) -> None:
        """Leaves the choice and the timings on the tuner."""
        tuner, start = self.tuner, time.perf_counter()
        try:
            with progress(f"tuning {tuner.base_fn.__name__}") as show:
                show(f"compiling {len(configs)}")
                timings = (self._bench_each if self.is_users else self._race)(configs, show)
        finally:
            for restore in self._saved.values():
                restore()
        tuner.bench_time, tuner.configs_timings = time.perf_counter() - start, timings
        tuner.cache[key] = min(timings, key=lambda config: _median(timings[config]))


def _median(timing: Any) -> float:
    return float(timing[0] if isinstance(timing, Sequence) else timing)


def _is_plain(value: object) -> bool:
    """Whether its text says all about it, in any process."""
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str | tl.dtype | torch.dtype)


def _disk_key(tuner: Autotuner, key: Key, configs: Sequence[Config], named: dict[str, Any]) -> str:
    """A process that tunes for itself meets its own sizes and constants first, even those that the key leaves out."""
    function, device = list(_layers(tuner.fn))[-1], _device_of(list(named.values()))
    constants = tuple(named.get(param.name) for param in getattr(function, "params", ()) if param.is_constexpr)
    sizes = [math.prod(holder.shape).bit_length() for holder in _snapshots.holders(tuple(named.values()))]
    machine = torch.cuda.get_device_name(device) if device.type == "cuda" else torch.get_num_threads()
    hashed = fingerprint((function, constants, *(tuple(config.kwargs.values()) for config in configs)))
    options = [(list(each.kwargs), each.num_warps, each.num_stages, each.num_ctas, each.maxnreg) for each in configs]
    return f"autotune {_rutile.describe_executor(device)} {machine} {hashed} {options} {key} {sizes}"


def recall(
    tuner: Autotuner, key: Key, configs: Sequence[Config], bench: Callable[[], object], named: Any = None
) -> bool:
    """See `Autotuner.check_disk_cache`."""
    if not _is_plain(key) or _rutile.is_checking():
        bench()
        return False
    name = _disk_key(tuner, key, configs, named or tuner.nargs or {})
    if saved := _rutile.cache_read(name):
        tuner.configs_timings = timings = dict(zip(configs, json.loads(saved), strict=True))
        tuner.cache[key] = min(timings, key=lambda config: _median(timings[config]))
        return True
    bench()
    listed = [tuner.configs_timings.get(config, _FAILED) for config in configs]
    if min(map(_median, listed)) < math.inf:
        _rutile.cache_write(name, json.dumps(listed, default=float).encode())
    return False


def _choose(tuner: Autotuner, key: Key, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config:
    trials, configs = _Trials(tuner, args, kwargs), tuner.prune_configs(kwargs)
    if repeated := trials.named.keys() & {name for config in configs for name in config.kwargs}:
        raise ValueError(f"Conflicting meta-parameters: {', '.join(sorted(repeated))}. The configs give these already.")
    if unknown := {*tuner.reset_to_zero, *tuner.restore_value} - {*tuner.arg_names}:
        raise ValueError(f"{tuner.base_fn.__name__} has no parameter {', '.join(sorted(unknown))} to reset or restore")
    trials.named = dict.fromkeys([*tuner.reset_to_zero, *tuner.restore_value]) | trials.named
    # Nothing can be timed while a CUDA graph is captured, and the checker's times say nothing of a kernel's own.
    is_capturing = trials.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    if is_capturing or (_rutile.is_checking() and not trials.is_users):
        return trials.first_fit(configs)
    bench, recalled = partial(trials.time, key, configs), False
    if tuner.cache_results or not (trials.is_users or any(config.pre_hook for config in configs)):
        overridden = type(tuner).check_disk_cache is not Autotuner.check_disk_cache
        check = tuner.check_disk_cache if overridden else partial(recall, tuner, named=trials.named)
        recalled = check(key, configs, bench)
    else:
        bench()
    best = tuner.cache[key]
    tuner.pre_hook(trials.named | best.all_kwargs(), reset_only=True)
    if not recalled and is_on("TRITON_PRINT_AUTOTUNING"):
        # Scripts read these lines, so they are Triton's.
        print(f"Triton autotuning for function {tuner.base_fn.__name__},\nwith key as {key},")
        print(f"finished after {tuner.bench_time:.2f}s,\nbest config selected: {best};")
    return best


def tune(tuner: Autotuner, key: Key, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config:
    with _one_at_a_time:
        if key in tuner.cache:
            return tuner.cache[key]
        outer, tuner.nargs = tuner.nargs, dict(zip(tuner.arg_names, args, strict=False))
        try:
            return _choose(tuner, key, args, kwargs)
        finally:
            tuner.nargs = outer
