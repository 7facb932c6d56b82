"""Sorting and its relatives."""

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, places, record, run
from .dtypes import DTYPES, edges, name, sample


@triton.jit
def sorts(log, x, SHAPE: tl.constexpr, DIM: tl.constexpr, K: tl.constexpr):
    tile = tl.load(x + places(SHAPE))
    log = record(log, tl.sort(tile, DIM))
    log = record(log, tile.sort(dim=DIM, descending=True))
    log = record(log, tl.topk(tile, K, DIM))
    log = record(log, tl.flip(tile, DIM))


@pytest.mark.parametrize(
    "shape, dim, k",
    [((1,), 0, 1), ((256,), None, 8), ((3, 37), -1, 5), ((12, 4), 0, 1), ((2, 6, 3), 1, 5)],
    ids=name,
)
def test_any_axis_and_extent(device, shape, dim, k):
    x, axis = sample(shape), -1 if dim is None else dim
    falling = x.sort(dim=axis, descending=True).values
    wanted = [falling.flip(axis), falling, falling.narrow(axis, 0, k), x.flip(axis)]
    assert_all_same(run(sorts, device, x, shape, dim, k), wanted)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_every_type_at_its_edges(device, dtype):
    @triton.jit
    def kernel(log, x):
        record(log, tl.topk(tl.load(x + tl.arange(0, 16)), 16))

    x = edges(dtype)
    values = x.tolist()
    if dtype.is_floating_point:
        x[-1] = -x[-1]
    rank = lambda at: (True, 0, 0) if values[at] != values[at] else (False, values[at], str(values[at]) != "-0.0")  # noqa: E731
    wanted = torch.tensor([values[at] for at in sorted(range(16), key=rank, reverse=True)], dtype=dtype)
    assert_all_same(run(kernel, device, x), [wanted])


def test_eight_bit_floats_keep_their_infinities(device):
    @triton.jit
    def kernel(log, x):
        record(log, tl.sort(tl.load(x + tl.arange(0, 6))).to(tl.float32))

    x = torch.tensor([2.0, torch.nan, -torch.inf, 0.5, torch.inf, -3.0])
    assert_all_same(run(kernel, device, x.to(torch.float8_e5m2)), [x.sort().values])


def test_bitonic_merge(device):
    @triton.jit
    def kernel(log, x):
        tile = tl.load(x + places((2, 16)))
        record(record(log, tl.bitonic_merge(tile)), tl.bitonic_merge(tile, descending=True))

    x = sample((2, 16), torch.float32)
    x = torch.cat([x[:, :5].sort().values, x[:, 5:].sort(descending=True).values], 1)
    assert_all_same(run(kernel, device, x), [x.sort().values, x.sort(descending=True).values])
