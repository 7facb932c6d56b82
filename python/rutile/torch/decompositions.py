"""The rarer operators that PyTorch rewrites, while it traces, into ones that have lowerings.

An operator belongs here only if the rewriting needs no fallback and agrees with eager mode at NaN and the infinities.
Tracing it costs time, so a common operator gets a lowering of its own.
"""

from typing import Any

import torch
from torch._decomp import get_decompositions

_NAMES = """
    frac heaviside isneginf isposinf log_sigmoid_forward logaddexp logit sinc xlogy
    aminmax count_nonzero nansum norm _weight_norm_interface
    binary_cross_entropy_with_logits huber_loss mse_loss nll_loss_forward nll_loss2d_forward smooth_l1_loss
    channel_shuffle diag_embed eye im2col pixel_shuffle pixel_unshuffle rot90
"""

DECOMPOSITIONS: dict[Any, Any] = get_decompositions([getattr(torch.ops.aten, name) for name in _NAMES.split()])
