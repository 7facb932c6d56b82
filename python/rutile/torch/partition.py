"""The joint graph of a function and its derivative in; a forward and a backward graph out.

PyTorch's minimum cut decides what is saved and what is recomputed, since it also knows checkpoints, collectives and
memory budgets. It is told which operators Rutile fuses, and its search for equal nodes is replaced: that one imports
most of Inductor, and takes 0.0 for -0.0.
"""

import operator
from typing import Any

import torch
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate
from torch.multiprocessing.reductions import StorageWeakRef

from rutile.torch import versions
from rutile.torch.overwrites import FUNCTIONALISED, bases_of, storages_of

# Inductor decomposes these before the cut, so PyTorch's lists leave them out.
_VIEWS = "_unsafe_view detach diagonal split_with_sizes transpose unbind unfold"
_FUSED = """
    _log_softmax _log_softmax_backward_data _softmax _softmax_backward_data embedding
    _fused_rms_norm _fused_rms_norm_backward native_group_norm native_group_norm_backward
    native_layer_norm native_layer_norm_backward _native_batch_norm_legit_functional native_batch_norm_backward
    constant_pad_nd select_backward slice_backward
"""


def partition(joint: GraphModule, inputs: Any, **counts: Any) -> tuple[GraphModule, GraphModule]:
    if config.cse:
        _merge_equal(joint.graph)
    views, fused = ([getattr(torch.ops.aten, name) for name in names.split()] for names in (_VIEWS, _FUSED))
    # A checkpoint's "graph-safe" generators are copied once, so they would not follow a later `torch.manual_seed`.
    with (
        config.patch(cse=False, graphsafe_rng_functionalization=False),
        versions.partitioner_told(views, fused),
        versions.never_recomputed(_draws),
    ):
        forward, backward = min_cut_rematerialization_partition(joint, inputs, **counts)
    _save_old_values(forward, backward, counts["num_fwd_outputs"], versions.inputs_written_after(joint.graph))
    return forward, backward


def _draws(node: Node) -> bool:
    """Whether a call takes random numbers. To meet a memory budget, the cut would draw others for the backward pass."""
    if isinstance(node.target, OpOverload):
        if torch.Tag.nondeterministic_seeded not in node.target.tags:
            return False
        # Attention has the tag even without dropout.
        given = dict(zip((it.name for it in node.target._schema.arguments), node.args, strict=False)) | node.kwargs
        rates = [given.get(it.name, it.default_value) for it in node.target._schema.arguments if it.name == "dropout_p"]
        return rates != [0]
    held = (used for used in node.all_input_nodes if used.op == "get_attr")
    parts = (operator.attrgetter(str(used.target))(node.graph.owning_module) for used in held)
    return any(any(map(_draws, part.graph.nodes)) for part in parts if isinstance(part, GraphModule))


def _save_old_values(forward: GraphModule, backward: GraphModule, results: int, written_after: list[Node]) -> None:
    """The cut may save an input that the forward pass then overwrites. A copy is saved in its place."""
    graph, output = forward.graph, forward.graph.output_node()
    writes = _writes(graph)
    written = _storages([*written_after, *writes]) - _storages(_writes(backward.graph))
    given: list[Node] = list(output.args[0])  # type: ignore[arg-type]
    stale = [place for place in range(results, len(given)) if storages_of(given[place]) & written]
    if not stale:
        return
    with graph.inserting_before(output):
        for place in stale:
            value = given[place].meta["val"]
            given[place] = graph.call_function(torch.ops.aten.clone.default, (given[place],))
            given[place].meta["val"] = value.clone()
    for write in writes:
        output.prepend(write)
    output.args = (tuple(given),)
    forward.recompile()


def _writes(graph: Graph) -> list[Node]:
    return list(graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default))


def _storages(nodes: list[Node]) -> set[StorageWeakRef]:
    return set().union(*map(storages_of, nodes))


def _merge_equal(graph: Graph) -> None:
    """So that what every layer computes alike, such as a mask, is saved once."""
    calls = graph.find_nodes(op="call_function", target=FUNCTIONALISED)
    changeable = [*graph.output_node().all_input_nodes, *(base for call in calls for base in bases_of(call) if base)]
    distinct = _storages(changeable)
    known: dict[object, Node] = {}
    for node in graph.nodes:
        if isinstance(node.target, OpOverload) and node.target._schema.is_mutable:
            known.clear()
        elif _is_repeatable(node) and not storages_of(node) & distinct:
            arguments = map_aggregate((node.args, node.kwargs), lambda it: it if isinstance(it, Node) else repr(it))
            first = known.setdefault((node.target, arguments, *versions.partitioner_tags(node)), node)
            if first is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)


def _is_repeatable(node: Node) -> bool:
    """A size that depends on data has a symbol of its own for each node that finds it."""
    target = node.target
    if not isinstance(target, OpOverload):
        return target is operator.getitem
    is_random = torch.Tag.nondeterministic_seeded in target.tags
    return target.namespace == "aten" and not (is_random or node.is_impure() or node.meta.get("unbacked_bindings"))
