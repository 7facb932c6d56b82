"""Seeded networks of products and convolutions among views and other work, whose fusions and layouts must be exact.

The numbers are small whole ones, so that any order of summing gives the same bits.
"""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from rutile.torch import tuning
from rutile.torch.backend import CompiledGraph
from torch.fx.experimental.proxy_tensor import make_fx

from .precision import product_precision

SEEDS = range(*map(int, os.environ.get("RUTILE_TEST_SEEDS", "0:8").split(":")))


def weight(rng, pool, *sizes):
    order = rng.sample(range(len(sizes)), len(sizes)) if rng.random() < 0.4 else range(len(sizes))
    start, count = rng.randrange(5), torch.Size(sizes).numel()
    laid_out = pool[start : start + count].view([sizes[axis] for axis in order])
    return laid_out.permute([order.index(axis) for axis in range(len(sizes))])


def convolve(rng, pool, x, y):
    channels, window = int(x.size(1)), [rng.choice([1, 1, 2, 3, 4]) for _ in range(2)]
    groups = rng.choice([1, 1, channels, 2 - channels % 2])
    filters = groups if groups == channels and groups > 1 else groups * rng.choice([3, 8, 16, 20])
    filters = weight(rng, pool, filters, channels // groups, *window)
    return F.conv2d(x, filters, None, rng.choice([1, 1, 2]), [taps // 2 for taps in window], 1, groups) % 7


def linear(rng, pool, x, y):
    features = rng.choice([5, 16, 40])
    weights = [weight(rng, pool, features, int(x.size(1))) for _ in range(2)]
    first, second = (F.linear(x.movedim(1, -1), it, pool[:features]) for it in weights)
    return (rng.choice([first, first * (second % 3), first + second.flip(-1)]) % 7).movedim(-1, 1)


STEPS = [
    *[convolve, linear] * 4,
    lambda rng, pool, x, y: x + y if x.shape == y.shape else x.relu(),
    lambda rng, pool, x, y: torch.cat([x, y if x.shape == y.shape else -x], rng.choice([1, 3])),
    lambda rng, pool, x, y: (x @ x.mT) % 5,
    lambda rng, pool, x, y: x - x.amax(rng.choice([1, (2, 3)]), keepdim=True),
    lambda rng, pool, x, y: x.transpose(2, 3),
    lambda rng, pool, x, y: x.transpose(0, 2).contiguous(),
    lambda rng, pool, x, y: x.flatten(2).unsqueeze(2) if x.size(2) * x.size(3) < 200 else x,
    lambda rng, pool, x, y: x[:, x.size(1) // 2 :, :, ::2],
    lambda rng, pool, x, y: x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2) if x.size(1) % 2 == 0 else x,
    lambda rng, pool, x, y: F.max_pool2d(x, 3, 2, 1),
    lambda rng, pool, x, y: F.interpolate(x, scale_factor=2) if x.size(2) * x.size(3) < 50 else x,
    lambda rng, pool, x, y: x.cumsum(1) % 6,
]


def network(seed):
    def run(pool, x):
        rng, values = random.Random(seed), [x]
        for _ in range(rng.randint(3, 7)):
            values.append(rng.choice(STEPS)(rng, pool, rng.choice(values[-2:]), rng.choice(values)))
        return [values[-1], *rng.sample(values[1:], rng.randint(0, 2))]

    return run


@pytest.mark.parametrize("executor", ["cpu", "simulator90", *["cuda"] * torch.cuda.is_available()], indirect=True)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_network(monkeypatch, seed, executor, device):
    rng = random.Random(seed)
    sizes = [rng.choice(choices) for choices in ([1, 2], [3, 16, 18], [1, 5, 17], [4, 9])]
    inputs = [torch.randint(-2, 3, [1 << 17]).float(), torch.randint(-3, 4, sizes).float()]
    expected, inputs = network(seed)(*inputs), [tensor.to(device) for tensor in inputs]
    traced = make_fx(network(seed), tracing_mode="fake")(*inputs)
    traced.graph.eliminate_dead_code()
    calls = [node for node in traced.graph.nodes if node.op == "call_function"]
    # cuDNN's transforms are not exact.
    tiles = [0, 0, 0, 1, 2, 0 if executor == "cuda" else None]
    monkeypatch.setattr(tuning, "choices", lambda *_: {node: rng.choice(tiles) for node in calls})
    # TF32 holds these numbers exactly, and gives a GPU's products to its tensor cores.
    with product_precision("highest" if executor == "cpu" else "high"):
        compiled = CompiledGraph(traced, inputs)
    torch.testing.assert_close(compiled(list(inputs)), expected, rtol=0, atol=0, check_device=False)
