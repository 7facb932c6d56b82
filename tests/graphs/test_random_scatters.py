"""Seeded programs of scatters, long `cat`s and writes to inputs, which test what is done in place and in what order."""

import os
import random

import pytest
import torch
from rutile.torch.backend import CompiledGraph
from torch.fx.experimental.proxy_tensor import make_fx

SEEDS = range(*map(int, os.environ.get("RUTILE_TEST_SEEDS", "0:12").split(":")))

# Each takes two matrices of 4 x 4, three distinct indices and an axis.
STEPS = [
    lambda x, y, at, axis: x + y,
    lambda x, y, at, axis: x.t(),
    lambda x, y, at, axis: x.flip(axis),
    lambda x, y, at, axis: x @ y % 5,
    lambda x, y, at, axis: x.cumsum(axis),
    lambda x, y, at, axis: x.sort(axis).values,
    lambda x, y, at, axis: x - y.sum(axis, keepdim=True),
    lambda x, y, at, axis: x.index_add(axis, at, y.narrow(axis, 0, 3)),
    lambda x, y, at, axis: x.index_put((at,), y[1:]),
    lambda x, y, at, axis: x.index_put((at // 2,), y[1:], accumulate=True),
    lambda x, y, at, axis: x.index_fill(axis, at, 2),
    lambda x, y, at, axis: x.index_copy(0, at, x[at] + 1),
    lambda x, y, at, axis: x.scatter_add(1, at.expand(4, 3), y),
    lambda x, y, at, axis: torch.cat([matrix[row % 4, None] for row in range(10) for matrix in (x, y)])[::5] * 1,
]


def program(seed):
    def run(at, *inputs):
        rng, values = random.Random(seed), list(inputs)

        def pick():
            return values[int(rng.random() ** 0.5 * len(values))]

        def apart(value):
            """A functional graph neither returns nor writes a view of what it writes."""
            return value if value._base is None and not any(value is given for given in inputs) else value * 1

        for _ in range(rng.randint(3, 12)):
            values.append(rng.choice(STEPS)(pick(), pick(), at, rng.randrange(2)))
        results = [apart(pick()) for _ in range(rng.randint(0, 3))]
        for given, value in [(given, apart(pick())) for given in inputs if rng.random() < 0.5]:
            given.copy_(value)
        return [at + 1, *results]

    return run


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(device, seed):
    arguments = [torch.randperm(4)[:3], *torch.randint(-3, 4, (3, 4, 4)).double()]
    traced, ours, theirs = ([tensor.to(device, copy=True) for tensor in arguments] for _ in range(3))
    compiled = CompiledGraph(make_fx(program(seed))(*traced), traced)
    torch.testing.assert_close([compiled(list(ours)), ours], [program(seed)(*theirs), theirs], rtol=0, atol=0)
