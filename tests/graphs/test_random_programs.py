"""Seeded programs of views, arithmetic, reductions and indexing, which fusion and index arithmetic must keep exact.

The numbers are small whole ones, so that any order of summing gives the same bits.
"""

import os
import random

import pytest
import torch
from rutile.torch.backend import CompiledGraph
from torch.fx.experimental.proxy_tensor import make_fx

from .programs import check_program
from .steps import STEPS

SEEDS = range(*map(int, os.environ.get("RUTILE_TEST_SEEDS", "0:12").split(":")))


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


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_that_writes(native, seed):
    check_program(seed, native)
