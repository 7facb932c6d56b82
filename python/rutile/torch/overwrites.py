"""A functional graph in; out, which of its calls may write to their operands without copying them first.

AOTAutograd makes a launch, or a custom operator that mutates, functional by having it work on copies. A copy is
needless where the call is the last to read the old value, and that value is either the graph's own or an input that
the graph goes on to replace with the result. The compiler still sees a functional graph, so two things are asked of it
besides: the overwritten tensor gets memory of its own, and so does whatever was computed from it before.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

aten = torch.ops.aten

FUNCTIONALISED = torch.ops.higher_order.auto_functionalized_v2

_EMPTY = {aten.empty, aten.empty_like, aten.empty_permuted, aten.empty_strided, aten.new_empty, aten.new_empty_strided}
_SHAPE_ONLY = {aten.sym_numel, aten.sym_size, aten.sym_storage_offset, aten.sym_stride} | _EMPTY
# Views that their schemas do not declare.
_HIDDEN_VIEWS = {aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes}


class Overwrites:
    def __init__(self, graph: Graph) -> None:
        self.in_place: set[tuple[Node, int]] = set()
        """Calls, each with the place of a base that it need not copy."""
        self.unshared: set[Node] = set()
        """Nodes whose results must not share memory with an equal tensor."""
        self.stored: set[Node] = set()
        """Nodes whose results must be in memory before the graph goes on, since their operands will change."""
        self.uninitialised: set[Node] = set()
        self.needless: set[Node] = set()
        """The copies into inputs that already hold the result."""
        calls = graph.find_nodes(op="call_function", target=FUNCTIONALISED)
        for call in calls:
            self._allocate_anew(graph, call)
        self._order = {node: place for place, node in enumerate(graph.nodes)} if calls else {}
        for call in calls:
            for place, base in enumerate(bases_of(call)):
                if base is not None and _root(base).op == "call_function" and self._is_last_reader(call, place):
                    self._overwrite(call, place)
        for write in graph.find_nodes(op="call_function", target=aten.copy_.default) if calls else ():
            if links := self._links(write):
                self.needless.add(write)
                self._overwrite(*links[-1], write)

    def _allocate_anew(self, graph: Graph, call: Node) -> None:
        """Equal `empty` tensors may have been merged. One of its own spares the call a copy of nothing."""
        bases = bases_of(call)
        for place, base in enumerate(bases):
            if base is not None and _packet(base) in _EMPTY:
                with graph.inserting_before(call):
                    bases[place] = fresh = graph.node_copy(base)
                self.uninitialised.add(fresh)
        call.update_kwarg("_all_bases", bases)

    def _links(self, write: Node) -> list[tuple[Node, int]]:
        """The calls that lead back from a write's source to its destination, if each can work in place."""
        destination, source = write.args[:2]
        assert isinstance(destination, Node) and isinstance(source, Node)
        ends = [(it.shape, it.stride(), it.storage_offset()) for it in (destination.meta["val"], source.meta["val"])]
        links: list[tuple[Node, int]] = []
        while (source := _root(source)) is not destination:
            call, index = source.args if source.target is operator.getitem else (None, None)
            if not (isinstance(call, Node) and isinstance(index, int) and call.target is FUNCTIONALISED):
                return []
            place = index + len(bases_of(call)) - len(call.meta["val"])
            if place < 0 or not self._is_last_reader(call, place, write):
                return []
            links.append((call, place))
            source = bases_of(call)[place]
        return links if destination.op == "placeholder" and statically_known_true(sym_eq(*ends)) else []

    def _is_last_reader(self, call: Node, place: int, but: Node | None = None) -> bool:
        aliases = _aliases(_root(bases_of(call)[place]), but)
        mentions = sum(leaf in aliases for leaf in pytree.tree_leaves(call.kwargs) if isinstance(leaf, Node))
        later = (reader for reader in _readers(aliases, but) if self._order[reader] > self._order[call])
        return mentions == 1 and not any(later)

    def _overwrite(self, call: Node, place: int, but: Node | None = None) -> None:
        root = _root(bases_of(call)[place])
        earlier = [reader for reader in _readers(_aliases(root, but), but) if isinstance(reader.target, OpOverload)]
        self.in_place.add((call, place))
        self.stored.update(earlier)
        self.unshared.update([root, *root.all_input_nodes[: root.target is operator.getitem], *earlier])


def bases_of(call: Node) -> list[Any]:
    bases: Any = call.kwargs["_all_bases"]
    return list(bases)


def _packet(node: Node) -> object:
    return getattr(node.target, "overloadpacket", None)


def storages_of(node: Node) -> set[StorageWeakRef]:
    return storages_in(node.meta.get("val"))


def storages_in(example: object) -> set[StorageWeakRef]:
    tensors = (leaf for leaf in pytree.tree_leaves(example) if isinstance(leaf, torch.Tensor))
    return {StorageWeakRef(tensor.untyped_storage()) for tensor in tensors if tensor.layout == torch.strided}


def _viewed(node: Node) -> Node | None:
    """The node whose memory this one's results share."""
    first: Any = node.args[0] if node.args else None
    if node.target is operator.getitem:
        return first if isinstance(first, Node) and _viewed(first) else None
    if _packet(node) in _HIDDEN_VIEWS:
        return first  # type: ignore[no-any-return]
    own = storages_of(node)
    return next((operand for operand in node.all_input_nodes if own & storages_of(operand)), None)


def _root(node: Node) -> Node:
    while viewed := _viewed(node):
        node = viewed
    return node


def _aliases(root: Node, but: Node | None) -> set[Node]:
    found, waiting = {root}, [root]
    while waiting:
        views = [user for user in waiting.pop().users if user is not but and _viewed(user) in found]
        waiting += set(views) - found
        found.update(views)
    return found


def _readers(aliases: set[Node], but: Node | None) -> Iterator[Node]:
    users = {user for alias in aliases for user in alias.users}
    for user in users:
        is_view = user in aliases and not (isinstance(user.target, OpOverload) and user.target._schema.is_mutable)
        is_replaced = user is but and user.args[1] not in aliases
        if not (is_view or is_replaced or _packet(user) in _SHAPE_ONLY):
            yield user
