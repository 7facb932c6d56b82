"""PyTorch's operators that take functions."""

import pytest
import torch
from rutile.torch.explain import Report
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.nn.attention.flex_attention import create_block_mask, flex_attention


def branch(x, y):
    def then(x, y):
        return (x.exp() + y).t().contiguous(), torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,))

    return torch.cond(x.sum() > 0, then, lambda x, y: (x.t().contiguous() * 2, y - 1), (x, y))


def test_each_branch_is_compiled(check, device):
    signs = [(1, 1, 3), (1, -1, 5), (-1, 1, 6)]
    first, *rest = ((torch.rand(n, 4, device=device) * a, torch.rand(4, device=device) * b) for a, b, n in signs)
    report = check(branch, *first, then=rest, dynamic=True)
    assert set(report.fallbacks) == {"cond"} and {"fused(sin)", "fused(cos)"} <= set(report.kernels)


def test_the_derivative_of_a_branch(native):
    compiled = torch.compile(branch, backend="rutile", fullgraph=True)
    for sign in (1, -1):
        inputs = [(torch.rand(size, device=native) * sign).requires_grad_() for size in [(3, 4), (4,)]]
        got, want = (
            torch.autograd.grad(sum(y.square().sum() for y in fn(*inputs)), inputs) for fn in (compiled, branch)
        )
        torch.testing.assert_close(got, want)


def test_a_loop_is_compiled(check, device):
    def fn(x, w, steps):
        def body(count, x):
            return count + 1, (x @ w).tanh()

        return torch.while_loop(lambda count, x: count < steps, body, (torch.zeros_like(steps), x + 1))

    x, w = torch.randn(2, 4, 4, device=device)
    report = check(fn, x, w, torch.tensor(3, device=device), then=[(x, w, torch.tensor(0, device=device))])
    assert report.fallbacks == ["while_loop"] and report.library_calls == ["aten.mm.default"]


def test_a_loop_that_carries_an_integer(check, native):
    def fn(x):
        count, x = torch.while_loop(lambda i, x: i < x.shape[0], lambda i, x: (i + 1, x.sin() + i), (0, x))
        return x * count

    check(fn, torch.randn(3, device=native), then=[(torch.randn(5, device=native),)], dynamic=True)


def test_scan_and_map(check, native):
    def fn(xs):
        last, states = scan(lambda state, x: (state.tanh() + x, state * 2), xs.new_zeros(xs.shape[2]), xs[0].t().t())
        return last, states, map_rows(lambda row, last: row.softmax(-1) + last, xs.transpose(0, 1), last)

    check(fn, torch.randn(2, 3, 4, device=native))


def test_a_repeated_region_is_compiled_once(native, plans):
    block = torch.compiler.nested_compile_region(lambda x, w: (x @ w).softmax(-1) + x)

    def fn(x, w):
        for _ in range(5):
            x = block(x, w)
        return x

    inputs = [torch.randn(4, 4, device=native, requires_grad=True) for _ in range(2)]
    compiled = torch.compile(fn, backend="rutile", fullgraph=True)
    torch.testing.assert_close(*(torch.autograd.grad(f(*inputs).square().sum(), inputs) for f in (compiled, fn)))
    assert Report(plans).library_calls.count("aten.mm.default") == 3


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention(check, native):
    slopes = torch.rand(2, device=native)

    def fn(query, key, value, mask):
        def biased(score, batch, head, row, column):
            return score + slopes[head] * (column - row)

        return flex_attention(query * 2, key, value, score_mod=biased, block_mask=mask) + 1

    mask = create_block_mask(lambda batch, head, row, column: row >= column, None, None, 20, 20, device=native)
    inputs = torch.randn(3, 1, 2, 20, 16, device=native)
    check(lambda *inputs: fn(*inputs, mask), *inputs, rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch differentiates it only on a GPU")
def test_the_gradients_of_flex_attention():
    def fn(query, key, value, slopes):
        def biased(score, batch, head, row, column):
            return score + slopes[head] * (column - row)

        return flex_attention(query * 2, key, value, score_mod=biased, block_mask=mask).sin()

    def plain(query, key, value, slopes):
        distance = torch.arange(20, device="cuda") - torch.arange(20, device="cuda")[:, None]
        scores = (query * 2 @ key.mT / 4 + slopes[:, None, None] * distance).masked_fill(distance > 0, -torch.inf)
        return (scores.softmax(-1) @ value).sin()

    mask = create_block_mask(lambda batch, head, row, column: row >= column, None, None, 20, 20, device="cuda")
    inputs = [tensor.requires_grad_() for tensor in (*torch.randn(3, 1, 2, 20, 16).cuda(), torch.rand(2).cuda())]
    compiled = torch.compile(fn, backend="rutile", fullgraph=True)
    got, want = (torch.autograd.grad(function(*inputs).sum(), inputs) for function in (compiled, plain))
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3)
