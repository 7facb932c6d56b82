"""Keeps `scaled_dot_product_attention` whole while AOTAutograd traces Dynamo's graph.

Traced as usual, it becomes whichever of PyTorch's kernels accepts its mask. The compiler may yet prove the mask
needless, and then a faster kernel applies, so the choice must wait until the plan runs. An operator of Rutile's own
stands in for it during the trace, which leaves PyTorch's dispatch tables as they are for other threads.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import GraphModule, Node
from torch.nn.functional import scaled_dot_product_attention

from rutile.torch import versions

ATTENTION = torch.ops.aten.scaled_dot_product_attention.default

_LIBRARY = torch.library.Library("rutile", "FRAGMENT")
_SCHEMA = (
    "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False,"
    " *, float? scale=None, bool enable_gqa=False) -> Tensor"
)


def _define(name: str, traced_as: Callable[..., torch.Tensor]) -> Any:
    _LIBRARY.define(name + _SCHEMA)
    _LIBRARY.impl(name, scaled_dot_product_attention, "CompositeExplicitAutograd")
    torch.library.register_fake(f"rutile::{name}", traced_as, lib=_LIBRARY)
    return getattr(torch.ops.rutile, name).default


def _without_mask(*args: Any, **kwargs: Any) -> torch.Tensor:
    unmasked: list[Any] = [*args[:3], None, *args[4:]]
    return scaled_dot_product_attention(*unmasked, **kwargs)


_AS_MASKED = _define("attention", scaled_dot_product_attention)
_AS_UNMASKED = _define("attention_with_unmasked_strides", _without_mask)
STAND_INS = (_AS_MASKED, _AS_UNMASKED)


def keep_whole(module: GraphModule) -> None:
    """Rewrites Dynamo's graph in place."""
    nodes = module.graph.find_nodes(op="call_function", target=scaled_dot_product_attention, sort=False)
    outside = versions.attention_settings()

    def through(stand_in: Any) -> Callable[..., torch.Tensor]:
        def attention(*args: Any, **kwargs: Any) -> torch.Tensor:
            # A context manager inside the graph leaves no trace in the plan, so its choice is made now.
            chosen = versions.attention_settings() != outside
            return (scaled_dot_product_attention if chosen else partial(_attend, stand_in))(*args, **kwargs)

        return attention

    for node in nodes:
        node.target = through(_AS_UNMASKED if _is_only_relaid(node) else _AS_MASKED)
    if nodes:
        module.recompile()


def _is_only_relaid(node: Node) -> bool:
    """Whether a contiguous result is only transposed and made contiguous again, so that its strides never show.

    A mask that no fused kernel accepts is traced with such a result. If the mask is then dropped, the fused kernel's
    result would be copied into those strides, only to be copied back.
    """
    last = node
    for names in (("transpose", "permute"), ("contiguous", "reshape", "flatten")):
        if len(last.users) != 1:
            return False
        [last] = last.users
        if last.op != "call_method" or last.target not in names:
            return False
    examples = (end.meta.get("example_value") for end in (node, last))
    return all(example is not None and is_contiguous_or_false(example) for example in examples)


def _attend(
    stand_in: Callable[..., torch.Tensor],
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """The stand-in has no derivative, draws no random numbers and knows only plain tensors and numbers."""
    tensors = [query, key, value] if attn_mask is None else [query, key, value, attn_mask]
    differentiated = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    symbolic = any(isinstance(number, torch.SymFloat | torch.SymBool) for number in (dropout_p, is_causal, scale))
    attend: Callable[..., torch.Tensor] = scaled_dot_product_attention
    if not (differentiated or symbolic or dropout_p) and all(map(versions.is_plain_while_traced, tensors)):
        attend = stand_in
        tensors = list(map(partial(as_autocast_would, query.device.type), tensors))
    mask = None if attn_mask is None else tensors[3]
    return attend(tensors[0], tensors[1], tensors[2], mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)


def as_autocast_would(device_type: str, tensor: torch.Tensor) -> torch.Tensor:
    """What autocast does to an argument of attention."""
    enabled = torch.amp.autocast_mode.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    if enabled and tensor.is_floating_point() and tensor.dtype != torch.float64:
        return tensor.to(torch.get_autocast_dtype(device_type))
    return tensor
