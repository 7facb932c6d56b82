"""Operators that PyTorch traces with another dtype, shape or check than eager mode's."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

ONE_HOT = {
    "plain": lambda classes: F.one_hot(classes, 4),
    "by name": lambda classes: F.one_hot(input=classes, num_classes=4),
    "as an operator": lambda classes: torch.ops.aten.one_hot.default(classes, 4),
    "of a symbolic count": lambda classes: F.one_hot(classes, classes.shape[1] + 1).float().sum(0),
    "in a checkpoint": lambda classes: checkpoint(F.one_hot, classes, 4, use_reentrant=False),
    "in a branch": lambda classes: torch.cond(
        classes[0, 0] == 0, lambda: F.one_hot(classes, 4), lambda: F.one_hot(classes * 0, 4)
    ),
}


@pytest.mark.parametrize("fn", ONE_HOT.values(), ids=ONE_HOT)
def test_one_hot_checks_its_classes(fn):
    compiled = torch.compile(fn, backend="rutile", fullgraph=True, dynamic=True)
    classes = torch.tensor([[0, 3, 1], [2, 2, 0]])
    torch.testing.assert_close(compiled(classes), fn(classes))
    for wrong in (4, -1, 2**32):
        classes[1, 1] = wrong
        with pytest.raises(RuntimeError, match="out of bounds"):
            compiled(classes)


def test_one_hot_is_fused(fused, device):
    def fn(classes):
        return F.one_hot(classes, 5), F.one_hot(classes[0, 0], 7), F.one_hot(classes[:0], 5), F.one_hot(classes * 0, 1)

    fused(fn, torch.randint(5, (3, 4), device=device))


@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float32], ids=str)
def test_a_loss_of_mixed_dtypes_has_eager_modes(fused, narrow):
    def fn(x, y, wide):
        return (
            F.binary_cross_entropy_with_logits(wide, y),
            F.binary_cross_entropy_with_logits(x, wide),
            F.binary_cross_entropy_with_logits(x, y, wide, reduction="none"),
            F.binary_cross_entropy_with_logits(x, y, pos_weight=wide[0]),
            F.binary_cross_entropy(x, y, wide),
            F.huber_loss(x, wide),
            F.soft_margin_loss(x, wide, reduction="none"),
            torch.normal(x, wide * 0),
        )

    x, y, wide = torch.rand(3, 4, 5) * 0.9
    tolerance = {"rtol": 2e-2, "atol": 1e-2} if narrow == torch.bfloat16 else {"rtol": 1e-5, "atol": 1e-5}
    fused(fn, x.to(narrow), y.to(narrow), wide.double(), **tolerance)


def test_the_gradient_of_a_loss_of_mixed_dtypes():
    def fn(x, y, weights):
        return F.binary_cross_entropy_with_logits(x, y, pos_weight=weights)

    x, y, weights = torch.randn(4, 5, requires_grad=True), torch.rand(4, 5), torch.rand(5).double()
    losses = [function(x, y, weights) for function in (torch.compile(fn, backend="rutile"), fn)]
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, x)) for loss in losses))


def test_an_index_without_axes_is_broadcast(fused, native):
    def fn(x, rows, column):
        return torch.ops.aten.index(x, [rows, column]) * 2

    fused(fn, torch.randn(4, 5, 3, device=native), *(torch.tensor(at, device=native) for at in ([3, 0], 2)))


def test_an_assertion_without_a_message_is_kept():
    def fn(x):
        torch._assert_async(x.sum() > 0)
        return x + 1

    compiled = torch.compile(fn, backend="rutile", fullgraph=True)
    assert compiled(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="nonzero"):
        compiled(-torch.ones(2))
