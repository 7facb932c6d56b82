"""PyTorch's private interfaces whose place or form differs between its versions."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType

import sympy
import torch
from torch._dynamo import eval_frame, pgo
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._sympy.symbol import SymT, symbol_is_type

# Without this, 2.11 drops the check as dead code, and `cholesky` of an indefinite matrix returns nonsense.
torch.fx.node.has_side_effect(torch.ops.aten._linalg_check_errors.default)

# With this on, Dynamo misses `model.half()` and any other change to a parameter's `data`, and keeps the stale plan.
if hasattr(torch._dynamo.config, "skip_tensor_guards_with_matching_dict_tags"):
    torch._dynamo.config.skip_tensor_guards_with_matching_dict_tags = False


def attention_settings() -> tuple[object, ...]:
    """All that `torch.nn.attention.sdpa_kernel` sets."""
    cuda = torch.backends.cuda
    fused = (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled())
    return (*fused, cuda.math_sdp_enabled(), torch._C._get_sdp_priority_order())


def is_plain_while_traced(tensor: torch.Tensor) -> bool:
    """Whether AOTAutograd holds this as a dense tensor, under no subclass, `vmap` or forward-mode derivative."""
    plain = type(tensor) is FunctionalTensor and tensor.layout == torch.strided and not tensor.is_nested
    return plain and not may_carry_tangents()


def may_carry_tangents() -> bool:
    """Whether forward-mode differentiation is on. Dynamo guards this, but does not show which tensors are dual."""
    return torch.autograd.forward_ad._current_level >= 0


def is_backed(symbol: sympy.Symbol) -> bool:
    """Whether Dynamo's guards hold a symbol within its range, since it does not depend on data."""
    return not symbol_is_type(symbol, (SymT.UNBACKED_INT, SymT.UNBACKED_FLOAT))


def fast_allocator(device: torch.device) -> Callable[..., torch.Tensor]:
    """`empty_strided(sizes, strides, dtype)` without the dispatcher. For CUDA it takes the current device."""
    allocator: Callable[..., torch.Tensor] = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}")
    return allocator


# `as_strided` without the dispatcher, and with an offset that counts from the tensor's own.
fast_view: Callable[..., torch.Tensor] = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]


@contextmanager
def forgotten_sizes() -> Iterator[None]:
    """Keeps what Dynamo sees from deciding which sizes it later makes symbolic."""
    known = pgo._CODE_STATE
    pgo._CODE_STATE = defaultdict(pgo.CodeState)
    try:
        yield
    finally:
        pgo._CODE_STATE = known


def frame_being_compiled() -> CodeType:
    return torch._guards.TracingContext.get().traced_code[0]


def forget_frame(code: CodeType, backend: Callable[..., object]) -> None:
    """Drops what Dynamo compiled for `code`, unless any of it is another back end's."""
    backends = (eval_frame.innermost_backend(entry.backend) for entry in eval_frame._debug_get_cache_entry_list(code))
    if all(getattr(known, "compiler_fn", known) is backend for known in backends):
        torch._C._dynamo.eval_frame.reset_code(code)
