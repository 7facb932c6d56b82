"""What AOTAutograd makes of a graph, to bytes and back.

Around its compiled graphs AOTAutograd puts wrappers that replay mutations and views, and that join autograd. Only it
can rebuild them, from the record that it makes for its own cache. This module has it make that record and hand it
over, without its key or its storage.
"""

import copy
import io
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any
from unittest import mock

import torch
from torch._functorch import aot_autograd
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._functorch._aot_autograd.schemas import AOTAutogradCacheInfo
from torch._inductor.output_code import OutputCode
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses import FakeTensor

from rutile.torch import overlaps, versions
from rutile.torch.importer import Compiler

_KEY = "rutile"
_COMPILE_STAGE = "aot_stage2_compile"
_LISTINGS = ("aot_joint_graph_str", "aot_forward_graph_str", "aot_backward_graph_str", "min_cut_info_str")


class Code(OutputCode):
    """A compiled graph, as the record holds it."""

    def __init__(self, compiled: Any, is_forward: bool) -> None:
        self._compiled, self._is_forward, self._boxed_call = compiled, is_forward, True

    def __call__(self, inputs: Any) -> Any:
        return self._compiled(inputs)

    def prepare_for_serialization(self) -> None:
        """There is nothing to leave out."""

    def post_compile(self, *_: Any, **__: Any) -> None:
        if self._is_forward:
            self._compiled.start_compiling()


class Recorder:
    """Takes the record of one trace. `compile` must be what AOTAutograd compiles with, within `listening`."""

    def __init__(self, compiler: Compiler) -> None:
        self.record: Any = None
        self._compiler = compiler
        self._state: Any = None

    def compile(self, module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Code:
        config = self._state.aot_config
        is_forward = config.cache_info is None
        # Any sooner, this would have the graph printed. A record is made only if the backward graph is compiled too.
        object.__setattr__(config, "cache_info", AOTAutogradCacheInfo(_KEY, 0, forward_symints=[]))
        if not is_forward:
            # With any, AOTAutograd refuses `retain_graph`. A plan never overwrites what was saved for it.
            self._state.fw_metadata.bw_donated_idxs = []
        return Code(self._compiler(module, example_inputs), is_forward)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Dynamo compiles on one thread at a time, but another may be in Inductor's backward, and is let through."""
        thread, compile_stage, save = threading.get_ident(), vars(aot_autograd)[_COMPILE_STAGE], AOTAutogradCache.save

        def note_state(state: Any, *args: Any, **kwargs: Any) -> Any:
            if self._state is None and threading.get_ident() == thread:
                self._state = state
            return compile_stage(state, *args, **kwargs)

        def note_record(key: str, record: Any, remote: bool) -> None:
            if key == _KEY:
                self.record = record
            else:
                save(key, record, remote)

        with (
            torch._functorch.config.patch(bundled_autograd_cache=True, force_non_lazy_backward_lowering=True),
            mock.patch.object(aot_autograd, _COMPILE_STAGE, note_state),
            mock.patch.object(AOTAutogradCache, "save", staticmethod(note_record)),
        ):
            try:
                yield
            finally:
                self._state = None


def _is_self_contained(record: Any) -> bool:
    """Whether the record is all that a later process needs. It omits tokens of effects, and guards on aliasing."""
    metadata = record.runtime_metadata
    rewired = any(wrapper.needs_post_compile for wrapper in record.dispatch_wrappers)
    reshaped = any(given.mutates_metadata for given in metadata.input_info)
    guarded = torch._guards.TracingContext.get().guards_context.aotautograd_guards
    return not (rewired or reshaped or guarded or metadata.tokens or record.maybe_subclass_meta)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, OpOverload):
            return _operator, (str(value),)
        if isinstance(value, HigherOrderOperator):
            return _operator, (f"higher_order.{value.name()}",)
        if isinstance(value, torch.fx.GraphModule):
            raise pickle.PicklingError("a subgraph that is not compiled would be traced again as it was unpickled")
        if isinstance(value, FakeTensor | torch.nn.Parameter | torch.SymInt | torch.SymFloat | torch.SymBool):
            raise pickle.PicklingError(f"a {type(value).__name__} belongs to one process")
        return NotImplemented


def _operator(name: str) -> object:
    return reduce(getattr, name.split("."), torch.ops)


def dumps(record: Any) -> bytes:
    """Raises if the record holds something that cannot be named, such as a closure."""
    if record is None or not _is_self_contained(record):
        raise pickle.PicklingError("AOTAutograd's record of the graph is not whole")
    record = copy.copy(record)
    for listing in _LISTINGS:
        setattr(record, listing, None)
    record.sanitized_aot_config = copy.copy(record.sanitized_aot_config)
    for field in ("aot_autograd_arg_pos_to_source", "precompile_backend_id"):
        object.__setattr__(record.sanitized_aot_config, field, None)
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(record)
    return file.getvalue()


def loads(data: bytes, module: torch.fx.GraphModule) -> Callable[..., Any]:
    """What tracing `module` gave in the process that wrote `data`."""
    record = pickle.loads(data)
    config = record.sanitized_aot_config
    # Compiled autograd tells graphs apart by this number.
    object.__setattr__(config, "aot_id", next(aot_autograd.AOT_COUNTER))
    boxed = record.wrap_post_compile([], config, {})
    written = versions.written_inputs(record.runtime_metadata, config)
    return overlaps.checked(lambda *inputs: boxed(list(inputs)), module, written)
