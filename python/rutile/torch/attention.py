"""Keeps `scaled_dot_product_attention` whole while AOTAutograd traces Dynamo's graph.

Traced as usual, it becomes whichever of PyTorch's kernels accepts its mask. The compiler may yet prove the mask
needless, and then a faster kernel applies, so the choice must wait until the plan runs. An operator of Rutile's own
stands in for it during the trace, which leaves PyTorch's dispatch tables as they are for other threads.
"""

from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from rutile.torch import versions

_LIBRARY = torch.library.Library("rutile", "FRAGMENT")
_LIBRARY.define(
    "attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0,"
    " bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor"
)
_LIBRARY.impl("attention", scaled_dot_product_attention, "CompositeExplicitAutograd")
torch.library.register_fake("rutile::attention", scaled_dot_product_attention, lib=_LIBRARY)

STAND_IN = torch.ops.rutile.attention.default
ATTENTION = torch.ops.aten.scaled_dot_product_attention.default


def keep_whole(module: torch.fx.GraphModule) -> None:
    """Rewrites Dynamo's graph in place."""
    nodes = module.graph.find_nodes(op="call_function", target=scaled_dot_product_attention, sort=False)
    outside = versions.attention_settings()

    def attention(*args: Any, **kwargs: Any) -> torch.Tensor:
        # A context manager inside the graph leaves no trace in the plan, so its choice is made now.
        chosen = versions.attention_settings() != outside
        return (scaled_dot_product_attention if chosen else _attend)(*args, **kwargs)

    for node in nodes:
        node.target = attention
    if nodes:
        module.recompile()


def _attend(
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
    attend = scaled_dot_product_attention
    if not (differentiated or symbolic or dropout_p) and all(map(versions.is_plain_while_traced, tensors)):
        attend = STAND_IN
        tensors = list(map(partial(_autocast, query.device.type), tensors))
    mask = None if attn_mask is None else tensors[3]
    return attend(tensors[0], tensors[1], tensors[2], mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)


def _autocast(device_type: str, tensor: torch.Tensor) -> torch.Tensor:
    """What autocast does to an argument of attention."""
    enabled = torch.amp.autocast_mode.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    if enabled and tensor.is_floating_point() and tensor.dtype != torch.float64:
        return tensor.to(torch.get_autocast_dtype(device_type))
    return tensor
