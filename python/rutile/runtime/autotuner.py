"""Wrappers that choose a kernel's constants: by timing candidates, or by rules."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rutile.errors import CompileTimeAssertionFailure, OutOfResources
from rutile.runtime.jit import Grid, KernelInterface

__all__ = ["Autotuner", "Config", "Heuristics", "OutOfResources", "autotune", "heuristics"]

_Arguments = dict[str, Any]


@dataclass
class Config:
    """One candidate: values for `constexpr` parameters, and launch options."""

    kwargs: dict[str, Any]
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int | None = None
    pre_hook: Callable[[_Arguments], object] | None = None

    def all_kwargs(self) -> _Arguments:
        options = {name: getattr(self, name) for name in ("num_warps", "num_ctas", "num_stages", "maxnreg")}
        return self.kwargs | {name: value for name, value in options.items() if value is not None}

    def __hash__(self) -> int:
        return hash((frozenset(self.all_kwargs().items()), self.pre_hook))

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())


class Autotuner(KernelInterface[Any]):
    """Times each candidate on the first launch with a new key, and uses the fastest from then on."""

    def __init__(
        self,
        fn: Any,
        arg_names: list[str],
        configs: Sequence[Config],
        key: Sequence[str],
        reset_to_zero: Iterable[str] | None = None,
        restore_value: Iterable[str] | None = None,
        pre_hook: Callable[..., object] | None = None,
        post_hook: Callable[..., object] | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        do_bench: Callable[..., Sequence[float]] | None = None,
    ) -> None:
        self.fn, self.arg_names, self.keys = fn, arg_names, key
        self.configs = list(configs) or [Config({})]
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.cache: dict[tuple[object, ...], Config] = {}
        self._pre_hook, self._post_hook, self._do_bench = pre_hook, post_hook, do_bench
        self._pruning = prune_configs_by or {}
        # Trials on several threads would spoil each other's times.
        self._tuning = threading.RLock()

    def run(self, *args: Any, grid: Grid, warmup: bool, **kwargs: Any) -> Any:
        named = dict(zip(self.arg_names, args, strict=False)) | kwargs

        def launch(config: Config) -> Any:
            if config.pre_hook and not warmup:
                config.pre_hook(named | config.all_kwargs())
            return self.fn.run(*args, grid=grid, warmup=warmup, **kwargs, **config.all_kwargs())

        if warmup:
            return [launch(config) for config in self._candidates(named, kwargs)]
        self.best_config = config = self._choose(launch, named, kwargs)
        return launch(config)

    def _choose(self, launch: Callable[[Config], object], named: _Arguments, kwargs: _Arguments) -> Config:
        if len(self.configs) == 1:
            return self.configs[0]
        tensors = [(value.dtype, value.device) for value in named.values() if hasattr(value, "data_ptr")]
        key = (*(named.get(name) for name in self.keys), *tensors)
        if key not in self.cache:
            with self._tuning:
                if key not in self.cache:
                    candidates = self._candidates(named, kwargs)
                    self.cache[key] = best = min(candidates, key=lambda config: self._time(launch, config, named))
                    self._prepare(named | best.all_kwargs(), reset_only=True)
        return self.cache[key]

    def _candidates(self, named: _Arguments, kwargs: _Arguments) -> list[Config]:
        configs = self.configs
        if prune := self._pruning.get("early_config_prune"):
            configs = list(prune(configs, named, **kwargs))
            if not configs:
                raise ValueError("early_config_prune must leave at least one config")
        if model := self._pruning.get("perf_model"):
            top_k = self._pruning.get("top_k", 1.0)
            count = max(1, int(top_k * len(self.configs))) if isinstance(top_k, float) else top_k
            configs = sorted(configs, key=lambda config: model(**named, **config.all_kwargs()))[:count]
        return configs

    def _prepare(self, arguments: _Arguments, **stage: bool) -> None:
        if self._pre_hook:
            self._pre_hook(arguments, **stage)
        else:
            for name in self.reset_to_zero:
                arguments[name].zero_()

    def _time(self, launch: Callable[[Config], object], config: Config, named: _Arguments) -> float:
        from rutile.testing import do_bench

        arguments = named | config.all_kwargs()

        def trial() -> None:
            self._prepare(arguments)
            saved = {name: named[name].detach().clone() for name in self.restore_value}
            failure = None
            try:
                launch(config)
            except Exception as error:
                failure = error
                raise
            finally:
                for name, value in saved.items():
                    named[name].data.copy_(value)
                if self._post_hook:
                    self._post_hook(arguments, exception=failure)

        bench: Callable[..., Any] = self._do_bench or do_bench
        try:
            times = bench(trial, quantiles=(0.5, 0.2, 0.8))
        except (OutOfResources, CompileTimeAssertionFailure):
            return math.inf
        return float(times[0] if isinstance(times, Sequence) else times)


class Heuristics(KernelInterface[Any]):
    """Works out some arguments from the others at each launch."""

    def __init__(self, fn: Any, arg_names: list[str], values: Mapping[str, Callable[[_Arguments], object]]) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values

    def run(self, *args: Any, grid: Grid, warmup: bool, **kwargs: Any) -> Any:
        positional = dict(zip(self.arg_names, args, strict=False))
        for name, rule in self.values.items():
            kwargs[name] = rule(positional | kwargs)
        return self.fn.run(*args, grid=grid, warmup=warmup, **kwargs)


def autotune(
    configs: Sequence[Config], key: Sequence[str], prune_configs_by: Mapping[str, Any] | None = None, **options: Any
) -> Callable[[Any], Autotuner]:
    """Tunes a kernel afresh whenever an argument that `key` names changes.

    Trials run the kernel many times. Name what it updates in `restore_value` or `reset_to_zero`.
    """
    return lambda fn: Autotuner(fn, fn.arg_names, configs, key, prune_configs_by=prune_configs_by, **options)


def heuristics(values: Mapping[str, Callable[[_Arguments], object]]) -> Callable[[Any], Heuristics]:
    """Gives each parameter in `values` what its function makes of the other arguments."""
    return lambda fn: Heuristics(fn, fn.arg_names, values)
