"""Seeded programs of views, arithmetic, reductions and indexing, which fusion and index arithmetic must keep exact.

The numbers are small whole ones, so that any order of summing gives the same bits.
"""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from rutile.torch.backend import CompiledGraph
from torch.fx.experimental.proxy_tensor import make_fx

SEEDS = range(*map(int, os.environ.get("RUTILE_TEST_SEEDS", "0:12").split(":")))


def axis(rng, x):
    return rng.randrange(x.dim())


def axes(rng, x):
    return rng.sample(range(x.dim()), rng.randint(1, x.dim()))


def aligned(rng, x, y):
    """`y` cut, repeated or broadcast to go with `x`."""
    if y.dim() > x.dim():
        y = y.flatten(0, y.dim() - x.dim())
    for back in range(-y.dim(), 0):
        if y.size(back) != x.size(back):
            y = y.narrow(back, 0, x.size(back) if y.size(back) > x.size(back) else 1)
    return y


def split_axis(rng, x, y):
    where = axis(rng, x)
    factors = [factor for factor in (2, 3, 4) if x.size(where) % factor == 0]
    return x.unflatten(where, rng.sample([rng.choice(factors), -1], 2)) if factors and x.dim() < 5 else x


def merge_axes(rng, x, y):
    first = axis(rng, x)
    return x.flatten(first, rng.randrange(first, x.dim()))


def part(rng, x):
    where = axis(rng, x)
    return where, rng.choice([0, 1, 2, -2]) if x.size(where) > 2 else 0, rng.choice([None, -1, 1000]), rng.randint(1, 3)


def take_slice(rng, x, y):
    cut = torch.ops.aten.slice(x, *part(rng, x))
    return cut if cut.numel() else x


def slice_by_size(rng, x, y):
    """With symbolic sizes this leaves a difference of two, which nothing shows to be positive."""
    where, size = axis(rng, x), y.size(axis(rng, y))
    ends = rng.choice([(size, None), (0, -size), (0, size), (-size, None)])
    return torch.ops.aten.slice(x, where, *ends) if size < x.size(where) else x


def put_slice(rng, x, y):
    where = part(rng, x)
    return torch.slice_scatter(x.contiguous(), -torch.ops.aten.slice(x, *where), *where)


def look_up(rng, x, y):
    where = axis(rng, x)
    picks = y.flatten()[:5].long() % x.size(where)
    return x[(slice(None),) * where + (picks - rng.choice([0, x.size(where)]),)]


def gather(rng, x, y):
    where = axis(rng, x)
    return x.gather(where, x.long() % x.size(where))


def centre(rng, x, y):
    over = axes(rng, x)
    below = x - x.amax(over, keepdim=True)
    return (below + (below % 3).sum(over, keepdim=True)) % 11


def product(rng, x, y):
    return (x @ x.new_ones(x.size(-1), 3)) % 7 if x.dim() > 1 else x


STEPS = [
    lambda rng, x, y: (x + aligned(rng, x, y)) % 13,
    lambda rng, x, y: (x * aligned(rng, x, y) - x) % 17 - 5,
    lambda rng, x, y: torch.where(x > 2, x, aligned(rng, x, y)),
    lambda rng, x, y: x.relu() - 1,
    lambda rng, x, y: x.to(torch.bfloat16).neg().to(x.dtype),
    lambda rng, x, y: x + torch.arange(x.size(-1), device=x.device) % 5,
    lambda rng, x, y: x.permute(rng.sample(range(x.dim()), x.dim())),
    lambda rng, x, y: x.contiguous(),
    lambda rng, x, y: x.clone(),
    lambda rng, x, y: x.select(axis(rng, x), -1) if x.dim() > 1 else x,
    lambda rng, x, y: x.unsqueeze(1).expand(-1, 2, *x.shape[1:]) if x.dim() < 4 else x,
    lambda rng, x, y: x.flip(axes(rng, x)),
    lambda rng, x, y: x.roll(rng.randint(-3, 3), axis(rng, x)),
    lambda rng, x, y: x.tril(rng.randint(-1, 1)) if x.dim() > 1 else x,
    lambda rng, x, y: torch.cat([x, aligned(rng, x, y).expand_as(x), -x][: rng.randint(2, 3)], axis(rng, x)),
    lambda rng, x, y: F.pad(x, [rng.randint(0, 2) for _ in range(2 * min(x.dim(), 2))], value=3),
    lambda rng, x, y: x.sum(axes(rng, x), keepdim=True) % 9,
    lambda rng, x, y: x.amin(axis(rng, x), keepdim=x.dim() == 1),
    lambda rng, x, y: (x.argmax(axis(rng, x), keepdim=True) % 19).to(x.dtype),
    lambda rng, x, y: x.cumsum(axis(rng, x)) % 8,
    lambda rng, x, y: F.max_pool2d(x, 3, 2, 1) if x.dim() in (3, 4) else x,
    *[split_axis, merge_axes, take_slice, slice_by_size, centre] * 2,
    *[put_slice, look_up, gather, product],
]


def program(seed):
    def run(*inputs):
        rng, values = random.Random(seed), list(inputs)
        for _ in range(rng.randint(3, 14)):
            x, y = rng.choice(values[-3:]), rng.choice(values)
            values.append(rng.choice(STEPS)(rng, x, y) if x.numel() < 300_000 else x[: x.size(0) // 2 + 1])
        return [values[-1], *rng.sample(values, rng.randint(0, 3))]

    return run


def examples(seed, device, growth=0):
    rng = random.Random(seed)
    shape = [rng.choice([2, 3, 4, 6, 7, 12]) for _ in range(rng.randint(1, 3))]
    if rng.random() < 0.15:
        shape = rng.sample([2, rng.choice([300, 4100, 17000, 140_000])], 2)
    shape = [size + growth for size in shape]
    tensors = [torch.randint(-4, 9, size, device=device).float() for size in (shape, shape[::-1])]
    return [tensors[0], tensors[1].permute(*reversed(range(len(shape))))]


def sharing(tensors):
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [storages.index(storage) for storage in storages]


@pytest.mark.parametrize("ends", [lambda n: (n, None), lambda n: (None, -n)], ids=["from", "to"])
def test_an_inner_size_that_is_a_difference(fused, device, ends):
    def fn(x, past):
        cut = x[:, slice(*ends(past.size(1)))]
        return cut * 2, cut.softmax(1), cut.cumsum(1)

    shapes = [((2, 9, 4), (2, 3)), ((3, 20, 5), (3, 7))]
    first, second = ([torch.randn(shape, device=device) for shape in pair] for pair in shapes)
    fused(fn, *first, then=[second], dynamic=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(device, seed):
    inputs, symbolic = examples(seed, device), seed % 3 == 0
    traced = make_fx(program(seed), tracing_mode="symbolic" if symbolic else "fake")(*inputs)
    traced.graph.eliminate_dead_code()
    placeholders = [node.meta["val"] for node in traced.graph.find_nodes(op="placeholder")]
    compiled = CompiledGraph(traced, placeholders)
    assert symbolic or not compiled.plan.fallbacks
    guards = placeholders[0].fake_mode.shape_env
    grown = [examples(seed, device, growth) for growth in (1, 2, 12) if symbolic]
    allowed = [given for given in grown if guards.evaluate_guards_for_args(placeholders, given, ignore_static=False)]
    for given in [inputs, *allowed]:
        before = [x.clone() for x in given]
        got, want = [*compiled(list(given)), *given], [*traced(*before), *before]
        torch.testing.assert_close(got, want, rtol=0, atol=0)
        assert sharing(got) == sharing(want)
