"""What a run does beside its kernels: products without the dispatcher, reused buffers, and names in the profiler."""

import pytest
import torch
from rutile.torch import host


@pytest.fixture
def dispatched(monkeypatch):
    """The products that have gone through Python."""
    seen = []
    for operator, binding in list(host._BINDINGS.items()):
        monkeypatch.setitem(host._BINDINGS, operator, lambda *a, f=binding, **k: seen.append(f) or f(*a, **k))
    return seen


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_products_skip_python(check, native, dispatched, dynamic):
    def fn(a, b, c):
        return (
            torch.mm(a[1].t(), b[0, :, 1:]),
            torch.addmm(c, a[0], b[1].t(), beta=0.5, alpha=2),
            torch.addmm(c * torch.nan, a[0], b[1], beta=0),
            torch.bmm(a, b[:1].expand(2, -1, -1)),
            torch.baddbmm(c, a.mT, b, alpha=-1),
        )

    # Rutile leaves products of doubles to the library.
    given = [
        [torch.randn(shape, dtype=torch.float64, device=native) for shape in [(2, n, n), (2, n, n), (n,)]]
        for n in (4, 5)
    ]
    assert len(check(fn, *given[0], then=given[1:], dynamic=dynamic).library_calls) >= 5
    # Newer versions of PyTorch replace some of their own kernels from Python.
    assert all(f"aten/{product.__name__}/{native.type.upper()}" in torch.library._impls for product in dispatched)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_replaced_product_is_called(native):
    x = torch.ones(2, 2, dtype=torch.float64, device=native)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("mm", lambda a, b: (a[:, :, None] * b).sum(1) * 10, native.type.upper())
        assert torch.compile(lambda x: torch.mm(x, x), backend="rutile")(x).tolist() == [[20, 20], [20, 20]]


def test_buffers_are_reused_but_never_one_that_is_kept(check, native, monkeypatch):
    allocations, allocators = [], host.Host.allocators

    def counting(self):
        return [
            lambda *args, allocate=allocate: allocations.append(args) or allocate(*args)
            for allocate in allocators(self)
        ]

    def fn(x, w):
        kept = []
        for layer in range(12):
            x = (x.view(-1, 4) @ w).tanh().view(2, 3, 4)
            kept += [x[0], x.sort().values] if layer % 6 == 2 else []
        return x, kept

    monkeypatch.setattr(host.Host, "allocators", counting)
    check(fn, *[torch.randn(shape, dtype=torch.float64, device=native) for shape in [(2, 3, 4), (4, 4)]])
    assert 3 <= len(allocations) <= 8


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_profiler_names_kernels_and_calls(native):
    x = torch.randn(4, 4, dtype=torch.float64, device=native)
    compiled = torch.compile(lambda x: (x @ x).sin().softmax(-1), backend="rutile")
    compiled(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        got = compiled(x)
    assert {"rutile::sin_softmax", "aten::mm"} <= {event.name for event in profile.events()}
    torch.testing.assert_close(got, (x @ x).sin().softmax(-1))
