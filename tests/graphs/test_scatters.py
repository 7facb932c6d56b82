"""Scatters, searches and launches that are joined, against eager mode."""

import pytest
import torch
import torch.nn.functional as F
from rutile.torch.explain import Report

INF, NAN = float("inf"), float("nan")


def indices(*shape, high, device, low=0):
    return torch.randint(low, high, shape, device=device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_updates_that_add_up(fused, device, dtype):
    def fn(x, source, rows, spots):
        return {
            "index_put": (x.index_put((rows - 5,), source, True), x.index_put((rows, rows + 1), source[:, 0], True)),
            "one value": x.index_put((rows[:1].expand(9),), source[0, 0], True),
            "index_add": (x.index_add(0, rows, source, alpha=2), x.t().index_add(1, rows, source.t())),
            "scatter_add": (x.scatter_add(0, spots, source), (x * 2).scatter_add(1, spots[:5], source) + 1),
            "put": x.put(rows * 3, source[:, 1], True),
        }

    x, source = ((torch.randn(rows, 7, device=device) * 9).to(dtype) for rows in (5, 11))
    fused(fn, x, source, indices(11, high=5, device=device), indices(9, 6, high=5, device=device), rtol=1e-4, atol=1e-4)


def test_updates_that_replace(fused, device):
    def fn(x, source, rows, spots, mask):
        assigned, masked = x.clone(), x.clone()
        assigned[:, rows] = source[:3].t()[:5, :, None]
        masked[:, mask] = 2.5
        return {
            "subscripts": (assigned, masked),
            "slices": (
                x.index_copy(0, rows, x[:3] + 1),
                x.index_fill(1, rows - 2, -INF),
                x[0, 0, 0].put(rows[:0], x[0, 0, :0]),
            ),
            "elements": (
                source.scatter(1, spots, -source),
                source.scatter(1, spots, 7),
                source.t().scatter(0, spots.t(), 1),
            ),
            "masked_scatter": x.masked_scatter(x > 0, source.repeat(4, 1)),
            "take": x.take(rows - 3),
        }

    x, source = torch.randn(5, 6, 2, device=device), torch.randn(4, 7, device=device)
    rows, spots = torch.tensor([4, 0, 2], device=device), torch.rand(4, 7, device=device).argsort(1)[:, :3]
    fused(fn, x, source, rows, spots, x[0, :, 0] > 0)


@pytest.mark.parametrize("include_self", [True, False])
def test_updates_that_reduce(check, executor, device, include_self):
    def fn(x, source, spots):
        hows = ("sum", "mean", "amax", "amin", "prod")
        return (
            [x.scatter_reduce(0, spots, source, how, include_self=include_self) for how in hows],
            x.long().scatter_reduce(0, spots, source.nan_to_num().long(), "mean", include_self=include_self),
            x.index_reduce(0, spots[:, 0], source, "amax", include_self=include_self),
        )

    x, source = torch.randn(6, 3, device=device) * 5, torch.randn(8, 3, device=device) * 5
    source[0, 0], source[1, 1] = NAN, -NAN
    report = check(fn, x, source, indices(8, 3, high=5, device=device), rtol=1e-4, atol=1e-4)
    # A GPU has no atomic product.
    assert len(report.fallbacks) == (executor not in ("cpu", "interpreter")), report


def test_the_last_of_clashing_updates_wins_on_a_processor(fused):
    def fn(x, source, rows):
        return x.index_put((rows,), source), x.index_copy(0, rows, source), x[:, 0].scatter(0, rows, source[:, 0])

    fused(fn, torch.randn(4, 33), torch.randn(50, 33), indices(50, high=4, device="cpu"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_gradient_of_an_embedding(fused, device, dtype):
    def fn(gradient, tokens):
        backward = torch.ops.aten.embedding_dense_backward
        return backward(gradient, tokens, 6, -1, False), backward(gradient, tokens, 6, 2, True)

    tokens = indices(3, 5, high=5, device=device)
    tolerance = {"rtol": 0.03, "atol": 0.03} if dtype == torch.bfloat16 else {}
    fused(fn, torch.randn(3, 5, 40, device=device).to(dtype), tokens, **tolerance)


def test_scatters_of_changing_sizes(fused, device):
    def fn(x, source, rows):
        return (
            x.index_add(0, rows, source),
            x.index_put((rows,), source, True) * 2,
            torch.bucketize(source, x[:, 0].cumsum(0)),
        )

    def arguments(rows, updates, width):
        x, source = torch.rand(rows, width, device=device), torch.rand(updates, width, device=device) * 3
        return x, source, indices(updates, high=rows, device=device)

    fused(fn, *arguments(5, 9, 3), then=[arguments(40, 2, 300), arguments(3, 0, 2), arguments(1, 1, 1)], dynamic=True)


def test_sizes_that_tracing_does_not_compare(plans):
    compiled = torch.compile(lambda x, rows, source: x.index_put((rows,), source), backend="rutile")
    x, rows, source = torch.zeros(9, 2), torch.arange(5), torch.ones(5, 2)
    for tensor in (rows, source):
        torch._dynamo.mark_dynamic(tensor, 0)
    torch.testing.assert_close(compiled(x, rows, source), x.index_put((rows,), source))
    with pytest.raises(RuntimeError):
        compiled(x, torch.arange(8), source)
    assert not Report(plans).fallbacks


def test_a_cache_is_updated_where_it_lies(fused, device):
    def fn(keys, totals, new, places):
        keys.index_copy_(1, places, new.exp())
        totals[places] += new[0]
        totals.index_add_(0, places, new[1])
        return keys @ new[0].t()

    keys, totals, new = (torch.randn(shape, device=device) for shape in [(2, 9, 4), (9, 4), (2, 3, 4)])
    report = fused(fn, keys, totals, new, torch.tensor([7, 1, 2], device=device))
    assert len(report.kernels) == 4, report


def test_a_base_that_is_still_needed_is_left_alone(fused, device):
    def fn(x, rows):
        base = x @ x
        first = base.index_add(0, rows, base[:2])
        second = first.index_fill(0, rows, 0)
        old = x.flip(0) @ x
        x.index_copy_(0, rows, x[1:3].clone())
        return base @ second, first + base, old

    fused(fn, torch.randn(4, 4, device=device), torch.tensor([2, 0], device=device), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("fn", "bad"),
    [
        (lambda x, at: x.index_put_((at,), x.new_ones(3)), [4, -5, 2**32]),
        (lambda x, at: x.index_put_((at,), x.new_ones(3), True), [4]),
        (lambda x, at: x.scatter_(0, at[:, None], 1.0), [4, -1]),
        (lambda x, at: x.index_copy_(0, at, x.new_ones(2, 3)), [4, -1]),
        (lambda x, at: x.index_add_(0, at, x.new_ones(2, 3)), [4]),
    ],
    ids=["index_put", "accumulate", "scatter", "index_copy", "index_add"],
)
def test_a_bad_index_raises_and_writes_nothing_outside(executor, fn, bad):
    if executor == "cuda":
        pytest.skip("a failed assertion ends the process's use of the GPU")
    compiled, memory = torch.compile(fn, backend="rutile"), torch.zeros(16, 3)
    for index in bad:
        with pytest.raises((IndexError, RuntimeError)) as eager:
            fn(torch.zeros(4, 3), torch.tensor([1, index]))
        with pytest.raises(eager.type):
            compiled(memory[6:10].detach(), torch.tensor([1, index]))
    memory[7] = 0
    assert not memory.any()


@pytest.mark.parametrize("length", [0, 1, 7, 5000])
def test_searches(fused, device, length):
    def fn(x, rows):
        return {
            "buckets": (
                torch.bucketize(x, rows[0]),
                torch.bucketize(x.t(), rows[1] + 1, right=True, out_int32=True) + 1,
            ),
            "rows": (
                torch.searchsorted(rows, x),
                torch.searchsorted(rows, x.nan_to_num(0, 9, -9).long(), side="right"),
            ),
            "a number": torch.searchsorted(rows[0], 1.0),
        }

    x, rows = (torch.randn(2, 20, device=device) * 2).round(), (torch.randn(2, length, device=device) * 2).round()
    x[0, :3], rows[0, :2] = torch.tensor([NAN, INF, -INF]), NAN
    fused(fn, x, rows.sort().values)


def test_a_search_of_rows_of_one(fused, device):
    fused(lambda rows, x: torch.searchsorted(rows.exp(), x + 1), *torch.randn(2, 9, 1, device=device))


def test_a_write_waits_for_kernels_that_read_a_view_of_its_input(check, native):
    def fn(x, *others):
        seen = x.int().cumsum(0).flip(0).cumsum(0).flip(0) + x.view(torch.int32)
        for tensor in (x, *others):
            tensor.copy_(tensor.flip(0))
        return seen

    check(fn, *(torch.randn(8, device=native) for _ in range(5)))


def test_deterministic_algorithms_keep_floats_from_racing(check, executor, device):
    def fn(x, rows):
        return x.index_add(0, rows, x), x.long().index_add(0, rows, x.long())

    torch.use_deterministic_algorithms(True)
    try:
        report = check(fn, torch.randn(6, 3, device=device) * 9, indices(6, high=2, device=device))
    finally:
        torch.use_deterministic_algorithms(False)
    assert report.fallbacks == ["aten.index_add.default"] * (executor not in ("cpu", "interpreter"))


def test_operators_on_lists_take_few_launches(fused, device):
    def fn(weights, gradients, means):
        torch._foreach_lerp_(means, gradients, 0.1)
        scales = torch._foreach_add(torch._foreach_sqrt(torch._foreach_abs(means)), [1e-3] * len(means))
        torch._foreach_addcdiv_(weights, gradients, torch._foreach_maximum(scales, 0.5), -0.01)
        return torch._foreach_norm(gradients[:2])

    shapes = [(3, 16), (700,), (5,), (64, 33), (2, 3, 8), (7, 3), (4096,), (9,), (), (0,), *[(32,), (2, 1100)] * 4]
    report = fused(fn, *([torch.randn(shape, device=device) for shape in shapes] for _ in range(3)))
    assert len(report.kernels) <= 6, report


def test_a_long_cat_takes_few_launches(fused, device):
    def fn(*pieces):
        return torch.cat(pieces), torch.stack([piece[0] * 2 for piece in pieces], 1) + 1

    report = fused(fn, *(torch.randn(1 + piece % 5, 16, device=device) for piece in range(40)))
    assert len(report.kernels) <= 8, report


def test_large_padding_that_nothing_is_fused_with(fused):
    pads = [((2, 3, 1, 0), "reflect"), ((0, 3, 1, 2), "replicate"), ((-1, 3, 1, 2), "replicate")]
    fused(lambda x: [F.pad(x + 1, *pad) for pad in pads], torch.randn(2, 8, 50, 60))


def test_a_cat_that_nothing_is_fused_with(fused):
    x, y = torch.randn(3, 5000), torch.randn(4000, 3)
    fused(
        lambda x, y: (torch.cat([x, y.t().exp(), x.long()], 1), F.linear(torch.cat([x, -x]), x)),
        x,
        y,
        rtol=1e-3,
        atol=1e-3,
    )
