"""Wrappers that choose a kernel's constants: by timing candidates, or by rules. `_tuning` does the timing."""

import functools
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from rutile._utils import is_on
from rutile.errors import AutotunerError, CompileTimeAssertionFailure, OutOfResources, PTXASError
from rutile.runtime.jit import JITFunction, KernelInterface

__all__ = ["Autotuner", "Config", "Heuristics", "JITFunction", "OutOfResources", "PTXASError", "autotune", "heuristics"]

_Arguments = dict[str, Any]

_UNFIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
"""What rules out a candidate, and not the launch."""

_dtype_name = functools.lru_cache(str)


@functools.cache
def _has_gpu() -> bool:
    import torch

    # Unlike `is_available`, this leaves the process free to fork.
    return torch.cuda.device_count() > 0


@dataclass
class Config:
    """One candidate: values for `constexpr` parameters, launch options, and a hook that runs before each launch."""

    kwargs: dict[str, Any]
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int | None = None
    pre_hook: Callable[[_Arguments], object] | None = None
    ir_override: str | None = None

    def all_kwargs(self) -> _Arguments:
        everything = dict(self.kwargs)
        for name in ("num_warps", "num_ctas", "num_stages", "maxnreg", "ir_override"):
            if (value := getattr(self, name)) is not None:
                everything[name] = value
        return everything

    def __hash__(self) -> int:
        numbers = frozenset(item for item in self.kwargs.items() if isinstance(item[1], int))
        return hash((numbers, self.num_warps, self.num_stages))

    def __str__(self) -> str:
        options = {name: getattr(self, name) for name in ("num_warps", "num_ctas", "num_stages", "maxnreg")}
        return ", ".join(f"{name}: {value}" for name, value in (self.kwargs | options).items())


class Autotuner(KernelInterface[Any]):
    """Times the candidates on the first launch with a new key, and uses the fastest from then on.

    Libraries derive from this, so its attributes and methods are Triton's.
    """

    best_config: Config
    bench_time: float
    configs_timings: dict[Config, Any]

    def __init__(
        self,
        fn: Any,
        arg_names: list[str],
        configs: Iterable[Config] | None,
        key: Sequence[str],
        reset_to_zero: Iterable[str] | None = None,
        restore_value: Iterable[str] | None = None,
        pre_hook: Callable[..., object] | None = None,
        post_hook: Callable[..., object] | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        warmup: float | None = None,
        rep: float | None = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool = False,
    ) -> None:
        self.fn, self.arg_names, self.keys = fn, arg_names, key
        self.configs = list(configs or ()) or [Config({})]
        self.cache: dict[tuple[object, ...], Config] = {}
        self.cache_results = cache_results or is_on("TRITON_CACHE_AUTOTUNING")
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.user_defined_pre_hook, self.user_defined_post_hook = bool(pre_hook), bool(post_hook)
        self.pre_hook: Callable[..., object] = pre_hook or self._reset_and_save
        self.post_hook: Callable[..., object] = post_hook or self._restore
        self.restore_copies: _Arguments = {}
        pruning = prune_configs_by or {}
        self.early_config_prune, self.perf_model = pruning.get("early_config_prune"), pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)
        self.num_warmups, self.num_reps, self.use_cuda_graph, self._do_bench = warmup, rep, use_cuda_graph, do_bench
        self.base_fn = fn
        while not isinstance(self.base_fn, FunctionType):
            self.base_fn = self.base_fn.fn
        self._nargs_by_thread: dict[int, _Arguments] = {}

    @property
    def nargs(self) -> Any:
        """The positional arguments, by name, of the call that this thread is tuning."""
        return self._nargs_by_thread.get(threading.get_ident())

    @nargs.setter
    def nargs(self, named: _Arguments | None) -> None:
        self._nargs_by_thread.pop(threading.get_ident(), None)
        if named is not None:
            self._nargs_by_thread[threading.get_ident()] = named

    @functools.cached_property
    def do_bench(self) -> Callable[..., Any]:
        from rutile import testing

        if self._do_bench:
            return self._do_bench
        spans = {name: ms for name, ms in [("warmup", self.num_warmups), ("rep", self.num_reps)] if ms is not None}
        if self.use_cuda_graph:
            return functools.partial(testing.do_bench_cudagraph, rep=spans.get("rep", 100))
        return functools.partial(testing.do_bench, **spans)  # type: ignore[arg-type]

    def _reset_and_save(self, arguments: _Arguments, reset_only: bool = False) -> None:
        from rutile.runtime import _snapshots

        for name in self.reset_to_zero:
            _snapshots.zero(arguments[name])
        if not reset_only:
            self.restore_copies = {name: _snapshots.save(arguments[name]) for name in self.restore_value}

    def _restore(self, arguments: _Arguments, exception: BaseException | None) -> None:
        saved, self.restore_copies = self.restore_copies, {}
        for restore in saved.values():
            restore()

    def _bench(self, *args: Any, config: Config, **meta: Any) -> Any:
        """One candidate's median time and two quantiles, by `do_bench` and with every hook."""
        keywords = meta | config.all_kwargs()
        arguments = self.nargs | keywords

        def trial() -> None:
            if config.pre_hook:
                config.pre_hook(arguments)
            self.pre_hook(arguments)
            failure = None
            try:
                self.fn.run(*args, **keywords)
            except Exception as error:
                failure = error
                raise
            finally:
                self.post_hook(arguments, exception=failure)

        try:
            return self.do_bench(trial, quantiles=(0.5, 0.2, 0.8))
        except _UNFIT:
            return [math.inf] * 3

    def prune_configs(self, kwargs: _Arguments) -> list[Config]:
        configs = self.configs
        if self.early_config_prune:
            configs = list(self.early_config_prune(configs, self.nargs, **kwargs) or ())
        if not configs:
            advice = "`early_config_prune` should return at least one config."
            raise AutotunerError(f"No valid autotuner configs after pruning. {advice}")
        if model := self.perf_model:
            count = self.configs_top_k
            if isinstance(count, float) and count <= 1:
                count = max(1, int(count * len(self.configs)))
            if not isinstance(count, int):
                raise TypeError(f"top_k must be a count, or a share of at most 1.0, not {count!r}")
            if len(configs) > count:
                configs = sorted(configs, key=lambda each: model(**self.nargs | kwargs | each.all_kwargs()))[:count]
        return configs

    def check_disk_cache(self, tuning_key: Any, configs: Sequence[Config], bench_fn: Callable[[], object]) -> bool:
        """Gives whether the key's choice was on disk. If it was not, `bench_fn` makes it and it is saved."""
        from rutile.runtime._tuning import recall

        return recall(self, tuning_key, configs, bench_fn)

    def _key(self, named: _Arguments) -> tuple[object, ...]:
        """Triton's, with a mark for tensors on the CPU where they could also be on a GPU."""
        key = [named[name] for name in self.keys if name in named]
        typed = [value for value in named.values() if type(value) is not int and hasattr(value, "dtype")]
        key += [_dtype_name(value.dtype) for value in typed]
        if typed and _has_gpu() and all(getattr(value, "is_cpu", True) for value in typed):
            key.append("cpu")
        return tuple(key)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("warmup"):
            return self.warmup(*args, **{name: value for name, value in kwargs.items() if name != "warmup"})
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        config: Config | None = self.configs[0]
        if len(self.configs) > 1:
            key = self._key(named)
            config = self.cache.get(key)
        if config is None:
            from rutile.runtime._tuning import tune

            config = tune(self, key, args, kwargs)
        self.best_config, chosen = config, config.all_kwargs()
        if config.pre_hook:
            config.pre_hook(named | chosen)
        return self.fn.run(*args, **kwargs, **chosen)

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compiles every candidate that pruning leaves."""
        outer, self.nargs = self.nargs, dict(zip(self.arg_names, args, strict=False))
        try:
            return [self.fn.warmup(*args, **kwargs, **config.all_kwargs()) for config in self.prune_configs(kwargs)]
        finally:
            self.nargs = outer


class Heuristics(KernelInterface[Any]):
    """Works out some arguments from the others at each launch."""

    def __init__(self, fn: Any, arg_names: list[str], values: Mapping[str, Callable[[_Arguments], object]]) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values

    def run(self, *args: Any, **kwargs: Any) -> Any:
        positional = dict(zip(self.arg_names, args, strict=False))
        for name, rule in self.values.items():
            kwargs[name] = rule(positional | kwargs)
        return self.fn.run(*args, **kwargs)


def autotune(
    configs: Iterable[Config],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Iterable[str] | None = None,
    restore_value: Iterable[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
) -> Callable[[Any], Autotuner]:
    """Tunes a kernel afresh whenever an argument that `key` names changes, or a tensor's dtype.

    What the trials write to the tensors that they are given is undone, and the choice is kept on disk. With
    `do_bench`, `pre_hook` or `post_hook`, every candidate is timed in full and only `cache_results` keeps the choice.
    """
    settings = (reset_to_zero, restore_value, pre_hook, post_hook, prune_configs_by)
    timing = (warmup, rep, use_cuda_graph, do_bench, cache_results)
    return lambda fn: Autotuner(fn, fn.arg_names, configs, key, *(settings + timing))


def heuristics(values: Mapping[str, Callable[[_Arguments], object]]) -> Callable[[Any], Heuristics]:
    """Gives each parameter in `values` what its function makes of the other arguments."""
    return lambda fn: Heuristics(fn, fn.arg_names, values)
