"""All that tracing reads besides the graph and its inputs, as plain data: the software, its flags and the devices."""

import hashlib
import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sympy
import torch
import torch._inductor.config
import torch.fx.experimental._config
from torch.utils._device import DeviceContext

from rutile import _rutile
from rutile.torch import guards, versions
from rutile.torch.decompositions import DECOMPOSITIONS


class Unhashable(Exception):
    """A trace depends on something that no key can stand for."""


# Functions of `torch._C` that take nothing. They choose among an operator's decompositions, kernels and strides.
_FLAGS = """
    is_grad_enabled is_inference_mode_enabled _is_fwd_grad_enabled is_anomaly_enabled _is_view_replay_enabled
    is_autocast_cache_enabled get_default_dtype _get_default_device get_num_threads _get_cpu_capability
    _get_deterministic_algorithms _get_deterministic_algorithms_warn_only _get_deterministic_fill_uninitialized_memory
    _get_cudnn_enabled _get_cudnn_benchmark _get_cudnn_deterministic _get_mkldnn_enabled _get_mkldnn_deterministic
    _get_nnpack_enabled _get_miopen_immediate _get_math_sdp_allow_fp16_bf16_reduction _get_overrideable_sdp_enabled
    _get_fa3_sdp_enabled _get_linalg_preferred_backend _get_cublas_allow_fp16_accumulation
    _get_cublas_allow_fp16_reduced_precision_reduction _get_cublas_allow_bf16_reduced_precision_reduction
    _get_cpu_allow_fp16_reduced_precision_reduction _get_autograd_fallback_mode _get_torch_function_state
"""
_VARIABLES = """
    TORCH_LINEAR_FLATTEN_3D TENSORIFY_PYTHON_SCALARS TORCH_CUDNN_V8_API_DISABLED TORCH_CUDNN_SDPA_ENABLED
    TORCH_CUDNN_SDPA_PREFERRED TORCH_CUDNN_SDPA_DEPRIORITIZED PYTORCH_MIOPEN_SUGGEST_NHWC PYTORCH_JIT
    PYTORCH_MIOPEN_SUGGEST_NHWC_BATCHNORM TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL ONEDNN_MAX_CPU_ISA
"""
_PRECISIONS = [(library, work) for library in ("cuda", "mkldnn") for work in ("matmul", "conv", "rnn")]
# A kernel under one of these dispatch keys runs while its operator is traced.
_TRACED_KEYS = ("Autocast", "Autograd", "Composite", "Functionalize")


def _build() -> str:
    """Names the graph compiler and the Python that feeds it."""
    files = [Path(_rutile.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
    return "".join(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)


# Read now, since the files may be replaced while a process runs.
BUILD = _build()


def describe() -> object:
    _refuse_interception()
    software = (
        BUILD,
        sys.version,
        torch.__version__,
        torch.version.git_version,
        torch.version.cuda,
        sympy.__version__,
    )
    return (
        (software, find_spec("networkx") is not None),
        [str(getattr(torch._C, name)()) for name in _FLAGS.split() if hasattr(torch._C, name)],
        [os.environ.get(name) for name in _VARIABLES.split()],
        [torch._C._get_fp32_precision_getter(*of) for of in _PRECISIONS],
        [
            (torch.is_autocast_enabled(on), torch.get_autocast_dtype(on))
            for on in torch._C._autocast_supported_devices()
        ],
        (torch._C._dispatch_tls_local_include_set().raw_repr(), torch._C._dispatch_tls_local_exclude_set().raw_repr()),
        (torch.get_default_device(), versions.attention_settings(), guards.environment().settings),
        (torch.backends.opt_einsum.enabled, torch.backends.opt_einsum.strategy),
        sorted((str(operator), _name(rule)) for operator, rule in DECOMPOSITIONS.items()),
        list(_configuration()),
        _gpus(),
    )


def _refuse_interception() -> None:
    """Each of these runs a user's code inside the trace."""
    modes = [mode for mode in torch.overrides._get_current_function_mode_stack() if type(mode) is not DeviceContext]
    if modes or torch._C._len_torch_dispatch_stack():
        raise Unhashable("a mode intercepts PyTorch's operators")
    if torch._C._functorch.peek_interpreter_stack() is not None or versions.may_carry_tangents():
        raise Unhashable("the graph runs under a function transform")
    for registered in torch.library._impls:
        if registered.startswith("aten/") and registered.rpartition("/")[2].startswith(_TRACED_KEYS):
            raise Unhashable(f"a kernel was registered for {registered}")


def _name(rule: Any) -> str:
    if not rule.__module__.startswith(("torch.", "rutile.torch.")):
        raise Unhashable(f"the decomposition {rule.__qualname__} is not PyTorch's or Rutile's")
    return f"{rule.__module__}.{rule.__qualname__}"


def _configuration() -> Iterator[object]:
    """All of AOTAutograd's settings, and the switches and numbers of the rest. Their others are paths and hooks."""
    tracing: Any = torch._functorch.config
    others: tuple[Any, ...] = (torch._dynamo.config, torch._inductor.config, torch.fx.experimental._config)
    for config in (tracing, torch.compiler.config, *others):
        # The names that are left over from earlier versions do nothing, and warn when they are read.
        for name in (
            name for name, entry in config._config.items() if not (entry.alias or getattr(entry, "deprecated", False))
        ):
            value = getattr(config, name)
            if config is tracing and callable(value):
                raise Unhashable(f"torch._functorch.config.{name} is a function")
            if isinstance(value, int | float) or (isinstance(value, str) and config not in others):
                yield name, value


def _gpus() -> object:
    """A convolution's strides and attention's kernel depend on the card and its libraries."""
    if not torch.cuda.is_initialized():
        return None
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    kinds = [(card.name, card.major, card.minor, card.multi_processor_count) for card in cards]
    # `cudnn.version` raises where the library is not PyTorch's own or a card is too old for it, used or not.
    cudnn = getattr(torch._C, "_cudnn", None)
    return torch.cuda.current_device(), kinds, cudnn and cudnn.getVersionInt()
