"""`rutile.explain`, and how much is fused."""

import pytest
import rutile
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.eval_frame import _debug_get_cache_entry_list as cache_entries


def mixed(x, w, *, bias=0):
    return (x @ w + bias).relu().sort().values


def broken(x):
    y = x.sin() * 2
    torch._dynamo.graph_break()
    return (y @ y).sort().values


def test_the_three_lists(device):
    x = torch.randn(4, 4, device=device)
    report = rutile.explain(mixed, x, x.clone(), bias=2)
    assert report.kernels == ["fused(add, relu)"]
    assert report.library_calls == ["aten.mm.default"]
    assert report.fallbacks == ["aten.sort.default"]
    assert str(report).startswith("1 graph, 1 kernel, 1 library call, 1 fallback\n")
    assert all(item in str(report) for item in report.kernels + report.library_calls + report.fallbacks)


def test_it_covers_every_graph_on_every_call():
    for size in range(2, 12):
        report = rutile.explain(broken, torch.randn(size, size))
        assert [len(report.kernels), len(report.library_calls), len(report.fallbacks)] == [1, 1, 1]


def test_modules_compiled_or_not():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4), nn.ReLU()).requires_grad_(False)
    for fn in (model, torch.compile(model, backend="rutile"), torch.compile(model.forward, backend="eager")):
        report = rutile.explain(fn, torch.randn(2, 4))
        assert len(report.library_calls) == 2
        assert "2 x fused(" in str(report)


def test_it_leaves_compiled_state_alone(plans):
    rutile.explain(broken, torch.randn(2, 2))
    assert not cache_entries(broken.__code__)

    compiled, x = torch.compile(broken, backend="rutile"), torch.randn(3, 3)
    compiled(x)
    for _ in range(2):
        assert len(rutile.explain(broken, x).kernels) == 1
    count = len(plans)
    compiled(x)
    assert len(plans) == count
    # Had Dynamo remembered the first size, it would have compiled for any.
    compiled(torch.randn(4, 4))
    assert len(plans) > count


def test_bad_arguments():
    with pytest.raises(TypeError, match="a function or a module, not Tensor"):
        rutile.explain(torch.ones(1))
    assert rutile.explain(lambda x: x, torch.ones(1)).kernels == []


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: (x * w + 1).sigmoid().t().contiguous(),
        lambda x, w: (x / 8 + w).softmax(-1) * 2,
        lambda x, w: (x + w, F.layer_norm(x + w, [32], w, w)),
        lambda x, w: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w,
        lambda x, w: x * w + torch.cat([-x[:, 16:], x[:, :16]], -1) * w.sin(),
    ],
    ids=["pointwise", "softmax", "residual norm", "written-out norm", "rotation"],
)
def test_one_kernel_does_it_all(fused, device, fn):
    assert len(fused(fn, torch.randn(6, 32, device=device), torch.randn(32, device=device)).kernels) == 1


def test_views_need_no_kernel(fused, device):
    x, w = torch.randn(2, 3, 3, device=device), torch.randn(4, 3, device=device)
    report = fused(lambda x, w: (x.flatten(0, 1)[1:] @ w.t()).t()[None], x, w)
    assert not report.kernels
