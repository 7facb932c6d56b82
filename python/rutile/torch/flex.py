"""Dynamo's graph in; out, the same with each `flex_attention` that needs no gradient as operators that can be fused.

The user's functions are traced on a whole tensor of scores, between `rutile.scores` and `rutile.attend`. The compiler
makes one kernel of all that. Where it cannot, the two operators run as they are written here.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._higher_order_ops.flex_attention import flex_attention
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rutile.torch import versions
from rutile.torch.attention import as_autocast_would

# What a block mask says of each block of the scores.
_MASKED, _UNMASKED = 1, 2
# A call without a block mask gets one whose only block is this large.
_WHOLE = 1 << 30

_LIBRARY = torch.library.Library("rutile", "FRAGMENT")


def _for_each_head(shared: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    return shared.repeat_interleave(query.shape[1] // shared.shape[1], 1)


def _scores(query: torch.Tensor, key: torch.Tensor, scale: float) -> torch.Tensor:
    return query.float() @ _for_each_head(key, query).float().mT * scale


def _traced_scores(query: torch.Tensor, key: torch.Tensor, scale: float) -> torch.Tensor:
    return query.new_empty((*query.shape[:3], key.shape[2]), dtype=torch.float32)


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor,
    modified: torch.Tensor,
    states: torch.Tensor | None,
    scale: float,
    queries_in_block: int,
    keys_in_block: int,
) -> torch.Tensor:
    if states is not None:
        rows, columns = (torch.arange(count, device=query.device) for count in mask.shape[2:])
        states = states[:, :, (rows // queries_in_block).clamp(max=states.shape[2] - 1)][..., columns // keys_in_block]
        mask = torch.where(states == _MASKED, mask, states == _UNMASKED)
    weights = torch._safe_softmax(modified.where(mask, -math.inf), -1)
    return _traced_attend(query, key, value).copy_(weights.to(query.dtype) @ _for_each_head(value, query))


def _traced_attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: object) -> torch.Tensor:
    """The result's axes lie in the order of the query's, but that its rows are contiguous."""
    strides = [stride if isinstance(stride, int) else stride.node.hint or 0 for stride in query.stride()]
    order = [*sorted(range(3), key=strides.__getitem__, reverse=True), 3]
    sizes = (*query.shape[:3], value.shape[3])
    return torch.empty_permuted(sizes, order, dtype=query.dtype, device=query.device)


def _define(name: str, run: Callable[..., torch.Tensor], traced: Callable[..., torch.Tensor]) -> Any:
    _LIBRARY.define(torch.library.infer_schema(run, mutates_args=(), op_name=name))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"rutile::{name}", traced, lib=_LIBRARY)
    return getattr(torch.ops.rutile, name).default


_SCORES = _define("scores", _scores, _traced_scores)
_ATTEND = _define("attend", _attend, _traced_attend)


def open_up(module: GraphModule) -> None:
    """Rewrites Dynamo's graph in place."""
    nodes = module.graph.find_nodes(op="call_function", target=flex_attention, sort=False)
    for node in filter(_gives_only_its_result, nodes):
        node.target = _flex_attention
    if nodes:
        module.recompile()


def _gives_only_its_result(node: Node) -> bool:
    return all(user.target is operator.getitem and (user.args[1] == 0 or not user.users) for user in node.users)


def _flex_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: Callable[..., torch.Tensor],
    block_mask: tuple[Any, ...],
    scale: float,
    kernel_options: dict[str, Any],
    score_buffers: tuple[Any, ...] = (),
    mask_buffers: tuple[Any, ...] = (),
) -> tuple[Any, ...]:
    _, _, counts, places, unmasked_counts, unmasked_places, *_, queries_in_block, keys_in_block, mask_mod = block_mask
    tensors = [it for it in (query, key, value, *score_buffers, *mask_buffers) if isinstance(it, torch.Tensor)]
    is_differentiated = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    is_plain = all(map(versions.is_plain_while_traced, tensors)) and query.dtype != torch.float64
    is_fixed = type(scale) is float and type(queries_in_block) is type(keys_in_block) is int
    if is_differentiated or not (
        is_plain
        and is_fixed
        and _broadcasts(key.shape[:1], query)
        and places.dim() == 4
        and _broadcasts(places.shape[:2], query)
    ):
        return flex_attention(
            query, key, value, score_mod, block_mask, scale, kernel_options, score_buffers, mask_buffers
        )

    query, key, value = (as_autocast_would(query.device.type, tensor) for tensor in (query, key, value))
    states = None
    with torch._C._DisableAutocast():
        if min(queries_in_block, keys_in_block) < _WHOLE:
            blocks = (key.shape[2] + keys_in_block - 1) // keys_in_block
            # The last column takes the entries that lie past a row's count.
            states = places.new_zeros((*places.shape[:-1], blocks + 1), dtype=torch.int8)
            states = _marked(_marked(states, counts, places, _MASKED), unmasked_counts, unmasked_places, _UNMASKED)
        scores = _SCORES(query, key, scale)
        indices = [torch.arange(count, device=query.device) for count in scores.shape]
        with TransformGetItemToIndex():
            mask = _everywhere(mask_mod, (), mask_buffers)(*indices)
            modified = _everywhere(score_mod, (0,), score_buffers)(scores, *indices)
        result = _ATTEND(
            query, key, value, mask.bool(), modified.float(), states, scale, queries_in_block, keys_in_block
        )
    return result, None, None


def _broadcasts(sizes: Sequence[Any], query: torch.Tensor) -> bool:
    pairs = zip(sizes, query.shape, strict=False)
    return all(statically_known_true(size == 1) or size == whole for size, whole in pairs)


def _marked(states: torch.Tensor, counts: torch.Tensor | None, places: torch.Tensor | None, state: int) -> torch.Tensor:
    if counts is None or places is None:
        return states
    is_listed = torch.arange(places.shape[-1], device=places.device) < counts[..., None]
    spare = states.shape[-1] - 1
    return states.scatter(-1, places.long().clamp(0, spare).where(is_listed, spare), state)


def _everywhere(
    function: Callable[..., torch.Tensor], leading: tuple[int, ...], buffers: tuple[Any, ...]
) -> Callable[..., torch.Tensor]:
    """Maps a function of a batch, a head, a query and a key over all of each."""

    def mapped(*given: torch.Tensor) -> torch.Tensor:
        return function(*given, *buffers)

    for axis in reversed(range(4)):
        mapped = torch.vmap(mapped, (*leading, *(0 if other == axis else None for other in range(4))))
    return mapped
