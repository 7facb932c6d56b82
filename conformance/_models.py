"""What the suites of whole models share: weights that hide no fault, and the comparison of one training step."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def prepare() -> None:
    """Begins a case. Eager mode is the reference, so it must not round to tf32."""
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False


@torch.no_grad()
def roughened(model: torch.nn.Module, device: str) -> torch.nn.Module:
    """Fresh weights hide faults, since biases are 0, gains are 1 and attention is flat. Dropout is turned off."""
    for weight in model.parameters():
        weight.add_(0.2 * torch.rand_like(weight) - 0.1)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return model.to(device)


def assert_near(got: dict[str, torch.Tensor], want: dict[str, torch.Tensor], tolerance: float = 2e-3) -> None:
    """Each error is relative to its tensor's norm. One that is nearly zero beside the others is mostly rounding."""
    assert got.keys() == want.keys()
    floor = 1e-3 * max((tensor.double().norm() for tensor in want.values()), default=0)
    for name, tensor in want.items():
        assert (got[name].shape, got[name].dtype) == (tensor.shape, tensor.dtype), name
        error = (got[name].double() - tensor.double()).norm() / (tensor.double().norm() + floor + 1e-30)
        assert error <= tolerance, f"{name} is off by {error:.2g} of its norm"


def _step(forward: Callable[..., Any], model: torch.nn.Module, inputs: dict[str, Any]) -> list[dict[str, torch.Tensor]]:
    outputs = [leaf for leaf in tree_leaves(forward(**inputs)) if torch.is_tensor(leaf) and leaf.is_floating_point()]
    # A plain sum has no gradient through a final norm or softmax.
    weights = (torch.arange(y.numel(), device=y.device).cos().view(y.shape) for y in outputs)
    sum((y * weight).sum() for y, weight in zip(outputs, weights, strict=True)).backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
    model.zero_grad()
    return [{f"output {place}": y for place, y in enumerate(outputs)}, gradients, dict(model.named_buffers())]


def check_training(build: Callable[[], torch.nn.Module], batches: Iterable[dict[str, Any]], device: str) -> None:
    """Holds outputs, gradients and buffers to eager mode's on each batch."""
    models = []
    for _ in range(2):
        prepare()
        models.append(roughened(build().train(), device))
    ours, theirs = models
    compiled = torch.compile(ours, backend="rutile")
    for batch in batches:
        batch = {name: tensor.to(device) for name, tensor in batch.items()}
        for got, want in zip(_step(compiled, ours, batch), _step(theirs, theirs, batch), strict=True):
            assert_near(got, want)
