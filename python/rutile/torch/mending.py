"""Two ways in which AOTAutograd's graph differs from eager mode, mended while it traces for Rutile.

It turns a write into an operator that gives a new tensor, whose strides may be other than those written to. That shows
in outputs, and to a user's kernel, which was told the old strides. And where inputs overlap it traces their common
base, but rebuilds an output that aliases one of them as if that one were the base.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from rutile.torch import versions
from rutile.torch.overwrites import storages_in


@contextmanager
def as_in_eager_mode(module: GraphModule) -> Iterator[None]:
    """`module` is Dynamo's graph, which may be rewritten in place."""
    settings = {"view_replay_for_aliased_outputs": False} if _view_overlapping_inputs(module) else {}
    with torch._functorch.config.patch(settings), versions.after_each_write(_keep_strides):
        yield


def _keep_strides(written: torch.Tensor) -> None:
    base = versions.base_of(written)
    value = versions.functional_value(base)
    if not statically_known_true(sym_eq(base.shape, value.shape)):
        return
    axes = zip(base.shape, base.stride(), value.stride(), strict=True)
    if not all(statically_known_true(size <= 1) or statically_known_true(old == new) for size, old, new in axes):
        room = torch.empty_strided(base.shape, base.stride(), dtype=value.dtype, device=value.device)
        versions.set_functional_value(base, torch.ops.aten.copy.default(room, value))


def _view_overlapping_inputs(module: GraphModule) -> bool:
    """Returns a view in place of each input that shares its memory with another, and says whether there are such."""
    graph = module.graph
    examples: dict[Any, Any] = {node: node.meta.get("example_value") for node in graph.find_nodes(op="placeholder")}
    counts = Counter(storage for example in examples.values() for storage in storages_in(example))
    shared = {id(it) for it in examples.values() if any(counts[storage] > 1 for storage in storages_in(it))}
    output = graph.output_node()
    returned = [node for node in output.all_input_nodes if id(node.meta.get("example_value")) in shared]
    for node in returned:
        with graph.inserting_before(output):
            output.replace_input_with(node, graph.call_function(torch.ops.aten.alias.default, (node,)))
    if returned:
        module.recompile()
    return bool(shared)
