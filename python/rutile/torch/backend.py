"""The entry point of `torch.compile(backend="rutile")`: Dynamo's graph in, a callable that runs plans out."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch._dynamo.utils import flatten_graph_inputs
from torch._functorch.aot_autograd import aot_module_simplified
from torch.fx import GraphModule

from rutile.torch import (
    attention,
    background,
    flex,
    mending,
    mistraced,
    overlaps,
    triton_kernels,
    tuning,
    user_kernels,
    versions,
    warm,
)
from rutile.torch.decompositions import DECOMPOSITIONS
from rutile.torch.freezing import Freezer
from rutile.torch.importer import Importer
from rutile.torch.observers import Observer
from rutile.torch.partition import partition
from rutile.torch.settings import Settings, parse

__all__ = ["compile_graph"]

_DEFAULT = Settings()

# Dynamo loads a back end before it traces for it.
user_kernels.teach_pytorch()


class CompiledGraph:
    """One of AOTAutograd's graphs, called as it calls them: with a list of inputs, which is emptied."""

    def __init__(self, gm: GraphModule, example_inputs: Sequence[Any], settings: Settings = _DEFAULT) -> None:
        self.settings = settings
        imported = Importer(gm, example_inputs, partial(type(self), settings=settings))
        for node, tile in tuning.choices(gm, settings).items():
            imported.choose(node, tile)
        if settings.cuda_graphs:
            imported.graph.use_cuda_graphs()
        self.plan = imported.graph.compile(imported.host)
        self._freezer = Freezer(self.plan) if settings.freeze else None
        self._gpu = next((gpu.index for gpu in imported.host.gpus()), None)
        self._boxed_call = True

    def start_compiling(self) -> None:
        """A frozen graph has another plan, which needs its inputs."""
        if self._freezer is None:
            background.start(self.plan)

    def __call__(self, inputs: list[Any], observer: Observer | None = None) -> list[Any]:
        plan = self.plan if self._freezer is None else self._freezer.plan_for(inputs)
        if torch._C._is_any_autocast_enabled() or (self._gpu is not None and self._gpu != torch._C._cuda_getDevice()):
            with ExitStack() as stack:
                # The graph already holds autocast's casts.
                stack.enter_context(torch._C._DisableAutocast())
                if self._gpu is not None:
                    stack.enter_context(torch.cuda.device(self._gpu))
                return plan.run(inputs, observer)
        return plan.run(inputs, observer)


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph that Dynamo captured. `name` is only a label."""
    return capture(module, example_inputs, CompiledGraph, parse(mode, options))


def capture(
    module: GraphModule, example_inputs: Sequence[Any], compiler: type[CompiledGraph], settings: Settings = _DEFAULT
) -> Callable[..., Any]:
    """A subclass of `CompiledGraph` is there to see the traced graphs, so for one nothing comes from the cache."""
    versions.guard_parameters_of_this_frame()
    trace, compile_traced = partial(_trace, module, example_inputs), partial(compiler, settings=settings)
    if compiler is not CompiledGraph:
        return trace(compile_traced)
    return warm.load_or_trace(module, example_inputs, settings, trace, compile_traced)


def _trace(
    module: GraphModule, example_inputs: Sequence[Any], compile_forward: Callable[..., Any]
) -> Callable[..., Any]:
    """Has AOTAutograd make the graph functional, and split off its derivative if one is needed."""

    def compile_backward(gm: GraphModule, example_inputs: Sequence[Any]) -> Any:
        # This runs inside `backward`, where Dynamo may be watching for frames to compile.
        compiled = torch.compiler.disable(compile_forward)(gm, example_inputs)
        run = torch.compiler.disable(compiled)
        run._boxed_call = True
        return run

    def trace(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        with versions.inputs_taken_apart() as written:
            # Dynamo's own wrapper of this imports Inductor, which takes most of a second.
            compiled = aot_module_simplified(
                module,
                example_inputs,
                fw_compiler=compile_forward,
                bw_compiler=compile_backward,
                decompositions=DECOMPOSITIONS,
                partition_fn=partition,
                keep_inference_input_mutations=True,
            )
        return overlaps.checked(compiled, module, written)

    attention.keep_whole(module)
    flex.open_up(module)
    mistraced.check_classes(module)
    with (
        background.shown("tracing"),
        versions.checks_kept(),
        versions.triton_launches_offered_to(triton_kernels.launch),
        mending.as_in_eager_mode(),
    ):
        if any(isinstance(example, list | tuple | dict) for example in example_inputs):
            return flatten_graph_inputs(module, example_inputs, trace)
        return trace(module, example_inputs)
