"""Symbolic sizes, numbers that change between calls, and empty tensors."""

import math

import pytest
import torch
import torch.nn.functional as F


def test_one_plan_serves_every_size(fused, plans, device):
    def fn(x, w):
        rows, columns = x.shape
        places = torch.arange(columns, device=x.device)
        return {
            "pointwise": (x * w + places, x.t().reshape(-1) + rows),
            "reductions": (x.sum(0), x.mean(1), x.softmax(-1), F.layer_norm(x, [columns], w), x.argmax(1), x.max()),
            "views": (torch.cat([x, x[:, 1:]], 1), x[:, : columns // 2] * 2, x[:, ::2].flip(1), x.repeat(2, 1)),
            "product": (x @ x.t() / columns).tanh(),
            "sizes": (rows * columns + 1, columns % 3, torch.sym_max(rows, columns)),
        }

    first, *rest = [
        (torch.randn(shape, device=device), torch.randn(shape[1], device=device))
        for shape in [(5, 12), (2, 7), (33, 130), (3, 4500)]
    ]
    fused(fn, *first, then=rest, dynamic=True, rtol=1e-4, atol=1e-4)
    assert len(plans) == 1


def test_symbolic_strides_and_windows(fused, plans, device):
    def fn(x):
        return x + 1, F.max_pool2d(x, 3, 2, 1).relu(), F.pad(x, (1, 2)), x.mean((2, 3))

    first, *rest = [(torch.randn(2, 3, h, w + 4, device=device)[..., 2 : w + 2],) for h, w in [(8, 9), (14, 17)]]
    fused(fn, *first, then=rest, dynamic=True)
    assert len(plans) == 1


def test_sizes_that_are_no_polynomials(check, plans, device):
    def fn(x):
        size = x.shape[-1]
        scaled = F.interpolate(x, scale_factor=1.5)
        return scaled + 1, x / math.sqrt(size), x[..., : math.ceil(size / 3)] * 2, size / 4, x.new_ones(int(size**0.5))

    first, *rest = [(torch.randn(2, 3, size, device=device),) for size in (10, 17, 31)]
    check(fn, *first, then=rest, dynamic=True)
    assert len(plans) == 1


def test_integer_arguments(fused, plans, device):
    def fn(x, n):
        return x + n, x * (n // 3) - n % 4, x.long() + n * n, n - 1

    x = torch.randn(5, device=device)
    fused(fn, x, 7, then=[(x, 100), (x, 2**31 + 5)], dynamic=True)
    assert len(plans) == 1


def test_float_arguments_are_never_stale(device):
    def fn(x, cap):
        return (x * cap).clamp(max=cap) * x.clamp(-cap, cap) + cap / 2

    compiled = torch.compile(fn, backend="rutile")
    for cap in (1.25, 2.25, 4.75, 1.25):
        x = torch.arange(-8.0, 8.0, device=device, requires_grad=True)
        got, want = compiled(x, cap), fn(x, cap)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(torch.autograd.grad(got.sum(), x), torch.autograd.grad(want.sum(), x))


def test_a_float_argument_needs_no_plan_of_its_own(check, plans, device):
    x = torch.randn(5, device=device)
    check(lambda x, scale: x * scale + 1, x, 0.1, then=[(x, -3.5), (x, 1e20)], dynamic=True)
    assert len(plans) == 1


def test_empty_tensors(check, device):
    def fn(x, w):
        return {
            "pointwise": (x + 1, x.t().contiguous(), x.long()),
            "over nothing": (x.sum(0), x.mean(0), x.prod(0), (x > 0).all(0), (x > 0).any(), x.sum()),
            "of nothing": (x.argmax(-1).reshape(0, 7), x.softmax(0), x.softmax(1), F.layer_norm(x, [5])),
            "joined": (torch.cat([x, w]), torch.cat([x.new_empty(0), w], 1), F.pad(x, (0, 0, 1, 1))),
            "products": (x @ w.t() + 1, x.t() @ x + 1),
            "looked up": w[x.long()],
        }

    check(fn, torch.empty(0, 5, device=device), torch.randn(2, 5, device=device))


def test_tensors_without_axes(fused, device):
    def fn(x, vector):
        return x + 1, x.sum(), x.sum(0), x.softmax(0), x.argmax(), x.amax(-1), x * vector, x.view(1, 1), vector[1] - x

    fused(fn, torch.tensor(2.5, device=device), torch.randn(3, device=device))


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_fallback_over_changing_and_empty_shapes(check, native, dynamic):
    shapes = [((2,), (2, 3)), ((3,), (0, 3, 0)), ((0,), (2, 0, 3)), ((4,), (3, 4, 2)), ((1,), (1,))]
    first, *rest = [[torch.randn(shape, dtype=torch.complex64, device=native) for shape in pair] for pair in shapes]
    check(lambda x, y: torch.matmul(x, y), *first, then=rest, dynamic=dynamic)


def test_a_fallbacks_size_reaches_arithmetic(check, native):
    def fn(x):
        spectrum = torch.fft.rfft(x)
        return spectrum * spectrum.shape[-1], spectrum.abs() + spectrum.shape[-1]

    check(fn, torch.randn(4, 6, device=native), then=[(torch.randn(5, 9, device=native),)], dynamic=True)


@pytest.mark.parametrize("extreme", [torch.max, torch.min, torch.amax, torch.argmin, torch.aminmax])
def test_no_elements_have_no_extreme(extreme):
    selected = torch.compile(lambda x: extreme(x[x > 0]), backend="rutile", fullgraph=True)
    x = torch.tensor([3.0, -1.0, 2.0])
    torch.testing.assert_close(selected(x), extreme(x[x > 0]))
    with pytest.raises((RuntimeError, IndexError)):
        selected(-x.abs())
    with pytest.raises((RuntimeError, IndexError)):
        torch.compile(lambda x: extreme(x), backend="rutile")(x[:0])
