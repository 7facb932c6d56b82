"""Forward and backward: what is saved, autocast, checkpoints, dropout, running statistics and optimisers."""

import copy
import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from rutile.torch.explain import Report
from torch import nn
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts


def compiled(fn, **arguments):
    return torch.compile(fn, backend="rutile", fullgraph=True, **arguments)


def saved_by(fn, *args):
    """The result, and the sizes in bytes of the storages that are kept for its derivative, inputs apart."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        result = fn(*args)
    return result, [size for address, size in storages.items() if address not in [x.data_ptr() for x in args]]


def assert_same_gradients(got, want, inputs, **tolerance):
    got, want = ([y, *torch.autograd.grad(y.square().sum(), inputs)] for y in (got, want))
    torch.testing.assert_close(got, want, **({"rtol": 1e-4, "atol": 1e-4} | tolerance))


class SignsTheGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, by):
        ctx.save_for_backward(by.sign())
        return x + 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0], None


READS = {
    "relu": lambda x, state: (x + state).relu() - 1,
    "a view": lambda x, state: x * state.t().t().exp(),
    "only for the gradient": lambda x, state: SignsTheGradient.apply(x, state),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize("how", ["plain", "no_grad", "detached", "differentiated"])
def test_nothing_is_recomputed_from_an_input_after_its_write(native, read, how):
    def fn(x, state):
        y = read(x, state)
        with torch.set_grad_enabled(how != "no_grad"):
            (state.detach() if how == "detached" else state).neg_()
        return y

    x, state = (torch.randn(8, 8, device=native, requires_grad=needed) for needed in (True, how != "plain"))
    assert_same_gradients(compiled(fn)(x, state * 1), fn(x, state * 1), [x])


def test_cheap_arithmetic_is_recomputed(native):
    def fn(x, w):
        h = x @ w
        return (0.5 * h * (1 + torch.tanh(0.8 * (h + 0.04 * h**3)))).transpose(0, 1).sum(0)

    inputs = [torch.randn(16, 16, device=native).div(4).requires_grad_() for _ in range(2)]
    got, saved = saved_by(compiled(fn), *inputs)
    assert_same_gradients(got, fn(*inputs), inputs)
    assert saved == [16 * 16 * 4]


def test_only_nodes_that_are_really_equal_are_merged(native):
    def fn(x):
        noise = torch.empty_like(x).exponential_() - torch.empty_like(x).exponential_()
        return 1 / (x * 0.0), 1 / (x * -0.0), x.sin(), x.sin(), noise * x

    positive, negative, first, second, noise = compiled(fn)(torch.ones(4, device=native, requires_grad=True))
    assert positive.tolist() == [math.inf] * 4 and negative.tolist() == [-math.inf] * 4
    assert first.data_ptr() != second.data_ptr() and noise.all()


def save_products(context, operator, *args, **kwargs):
    return CheckpointPolicy.MUST_SAVE if operator is torch.ops.aten.mm.default else CheckpointPolicy.PREFER_RECOMPUTE


def selective():
    return create_selective_checkpoint_contexts(save_products)


@pytest.mark.parametrize(("options", "kept"), [({}, 0), ({"context_fn": selective}, 2)], ids=["whole", "selective"])
def test_a_checkpoint_decides_what_is_saved(native, options, kept):
    def fn(x, w):
        return checkpoint(lambda x: ((x @ w).softmax(-1) @ w).sin(), x, use_reentrant=False, **options)

    inputs = [torch.randn(8, 8, device=native, requires_grad=True) for _ in range(2)]
    got, saved = saved_by(compiled(fn), *inputs)
    assert_same_gradients(got, fn(*inputs), inputs)
    assert len(saved) == kept


def drop(x):
    return F.dropout(x, 0.25) + F.dropout(x, 0.25) * 2


@pytest.mark.parametrize("fn", [drop, lambda x: checkpoint(drop, x, use_reentrant=False)], ids=["plain", "checkpoint"])
def test_dropout_follows_the_seed(native, fn):
    fn, x = compiled(fn), torch.ones(4000, device=native, requires_grad=True)
    torch.manual_seed(3)
    first, second = fn(x), fn(x)
    torch.manual_seed(3)
    assert torch.equal(fn(x), first) and not torch.equal(first, second)
    shares = torch.bincount((first * 0.75).round().long()) / len(x)
    torch.testing.assert_close(shares.tolist(), [1 / 16, 3 / 16, 3 / 16, 9 / 16], rtol=0, atol=0.04)
    for y in (first, second):
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize("budget", [0.0, 0.05, 0.5])
def test_a_memory_budget_keeps_the_random_numbers(native, budget):
    region = torch.compiler.nested_compile_region(lambda x: F.dropout(x))

    def fn(x, w):
        return region(F.dropout(x @ w) @ w * torch.rand_like(x)) @ w

    x, w = torch.ones(50, 8, device=native, requires_grad=True), torch.eye(8, device=native)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y = compiled(fn)(x, w)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_running_statistics(native):
    layers = [nn.BatchNorm2d(3), nn.ReLU(), nn.InstanceNorm2d(3, affine=True, track_running_stats=True), nn.Tanh()]
    ours = nn.Sequential(*layers).to(native)
    theirs, fast = copy.deepcopy(ours), compiled(ours, dynamic=True)
    for batch, training in [(4, True), (6, True), (2, False)]:
        x = torch.randn(batch, 3, 5, 5, device=native, requires_grad=True)
        assert_same_gradients(fast.train(training)(x), theirs.train(training)(x), [x])
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_autocast(native):
    model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 4)).to(native)
    x = torch.randn(5, 8, device=native)
    with torch.autocast(native.type, dtype=torch.bfloat16):
        got, want = compiled(model)(x), model(x)
    assert_same_gradients(got, want, list(model.parameters()), rtol=0.05, atol=0.1)


@pytest.mark.parametrize("foreach", [True, False])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, partial(torch.optim.SGD, momentum=0.9)], ids=["AdamW", "SGD"])
def test_a_compiled_optimiser(native, plans, kind, foreach):
    ours = [torch.randn(size, device=native, requires_grad=True) for size in [(3, 4), (5,), (2, 1, 7), ()]]
    theirs = copy.deepcopy(ours)
    steps = [torch.compile(kind(ours, lr=0.1, foreach=foreach).step, backend="rutile"), kind(theirs, lr=0.1).step]
    for _ in range(4):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = b.grad = torch.randn_like(a)
        for step in steps:
            step()
        torch.testing.assert_close(ours, theirs)
    report = Report(plans[-1:])
    assert len(plans) <= 2 and not report.fallbacks, report


def test_a_graph_may_be_differentiated_twice_over(native):
    x = torch.randn(6, 6, device=native, requires_grad=True)
    y = compiled(lambda x: (x @ x).exp().sum())(x)
    for retain in (True, False):
        [got] = torch.autograd.grad(y, x, retain_graph=retain)
        torch.testing.assert_close(got, torch.autograd.grad((x @ x).exp().sum(), x)[0], rtol=1e-4, atol=1e-4)


def test_a_derivative_whose_sizes_depend_on_data(native):
    def fn(x, value):
        return x.index_fill(1, torch.tensor([2, 1, 4, 2, 2], device=x.device), value.exp())

    inputs = [torch.randn(size, device=native, requires_grad=True) for size in [(3, 5), ()]]
    assert_same_gradients(compiled(fn)(*inputs), fn(*inputs), inputs)
