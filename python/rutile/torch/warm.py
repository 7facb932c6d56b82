"""Dynamo's graph in, a callable out: from the cache if an earlier process traced the same graph, or else by tracing.

An entry holds the traced graphs, not their machine code, which the runtime finds by its own key. It comes with the
guards on symbolic sizes under which the trace holds, so one key has a few entries.
"""

import functools
import logging
import os
import pickle
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch.fx import GraphModule

from rutile._rutile import cache_directory, cache_read, cache_write
from rutile.torch import entries, guards
from rutile.torch.fingerprint import fingerprint
from rutile.torch.importer import Compiler
from rutile.torch.settings import Settings
from rutile.torch.surroundings import Unhashable

_ENTRIES_PER_KEY = 8

_log = logging.getLogger(__name__)

Trace = Callable[[Compiler], Callable[..., Any]]
"""Runs AOTAutograd with a compiler for its graphs."""


def load_or_trace(
    module: GraphModule, example_inputs: Sequence[Any], settings: Settings, trace: Trace, compiler: Compiler
) -> Callable[..., Any]:
    compiler = _starting_the_first(compiler)
    try:
        _refuse_special_callers()
        _refuse_shared_directory()
        key = fingerprint(module, example_inputs, settings)
    except Unhashable as reason:
        _log.debug("the graph is traced in every process: %s", reason)
        return trace(compiler)
    count = _ENTRIES_PER_KEY if guards.sizes_among(example_inputs) else 1
    names, vacant = [f"graph {key} {number}" for number in range(count)], []
    for name in names:
        try:
            if (entry := cache_read(name)) is None:
                vacant.append(name)
            elif (loaded := _load(entry, module, example_inputs)) is not None:
                return loaded
        # Unpickling raises whatever the classes in it do.
        except Exception as error:
            _log.debug("%s cannot be loaded: %r", name, error)
            vacant.append(name)

    recorder, in_the_key = entries.Recorder(compiler), guards.on_other_numbers(example_inputs)
    with _restart_remembered(key), recorder.listening():
        compiled = trace(recorder.compile)
    try:
        if guards.on_other_numbers(example_inputs) != in_the_key:
            raise Unhashable("tracing assumed something of a number that is not one of the graph's sizes")
        entry = pickle.dumps((guards.to_text(example_inputs), entries.dumps(recorder.record)))
        cache_write((vacant or names[-1:])[0], entry)
    # Pickling does so too.
    except Exception as error:
        _log.debug("the graph is traced in every process: %r", error)
    return compiled


@contextmanager
def _restart_remembered(key: str) -> Iterator[None]:
    """A trace may end by having Dynamo start again, with some floats as constants. A later process asks at once."""
    name, constants = f"floats {key}", TensorifyState.force_specializations
    if not (needed := set((cache_read(name) or b"").decode().splitlines())) <= constants:
        constants |= needed
        raise TensorifyScalarRestartAnalysis
    try:
        yield
    except TensorifyScalarRestartAnalysis:
        cache_write(name, "\n".join(sorted(constants)).encode())
        raise


def _refuse_special_callers() -> None:
    context = torch._guards.TracingContext.try_get()
    if context is None or context.fake_mode is None or context.fake_mode.shape_env is None:
        raise Unhashable("the graph is not Dynamo's")
    if context.fakify_first_call or context.ddp_optimizer_ctx is not None:
        raise Unhashable("the graph is one bucket of a distributed model")
    if torch.compiler.config.force_disable_caches or torch._functorch.config.force_autograd_cache:
        raise Unhashable("PyTorch's settings forbid it")


def _refuse_shared_directory() -> None:
    """Unpickling runs code, so entries are kept only where none but this user or the administrator can put one."""
    if (directory := cache_directory()) is not None and os.path.isdir(directory):
        status = directory.stat()
        if status.st_uid not in (os.geteuid(), 0) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            _warn_of(directory)
            raise Unhashable("the cache is not private")


@functools.cache
def _warn_of(directory: Path) -> None:
    _log.warning("rutile: graphs are traced in every process, since other users can write to %s", directory)


def _load(entry: bytes, module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any] | None:
    """`None` if the entry is for other sizes."""
    assumed, record = pickle.loads(entry)
    fits = guards.hold(assumed, example_inputs) and guards.install(assumed, example_inputs)
    return entries.loads(record, module) if fits else None


def _starting_the_first(compiler: Compiler) -> Compiler:
    """The first graph is the forward one. The backward graph may never run, and waits until it does."""
    started = False

    def compile_and_start(module: GraphModule, example_inputs: Sequence[Any]) -> Any:
        nonlocal started
        compiled: Any = compiler(module, example_inputs)
        if not started:
            started = True
            compiled.start_compiling()
        return compiled

    return compile_and_start
