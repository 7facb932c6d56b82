"""Tiles joined, parted, sliced, gathered from and counted."""

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, i32, places, record, run
from .dtypes import name, sample


@pytest.mark.parametrize("shape", [(), (5,), (4, 16)], ids=name)
def test_join_split_and_interleave(device, shape):
    @triton.jit
    def kernel(log, x, y, SHAPE: tl.constexpr):
        a, b = tl.load(x + places(SHAPE)), tl.load(y + places(SHAPE))
        left, right = tl.load(tl.join(y + places(SHAPE), x)).split()
        for value in (tl.join(a, b), tl.join(a, 7), tl.interleave(a, b), left, right):
            log = record(log, value)

    x, y = sample(shape, torch.float16), sample(shape, torch.float16, 1)
    pairs = torch.stack([x, y], -1)
    sevens, woven = torch.stack([x, torch.full_like(x, 7)], -1), pairs.reshape(*shape[:-1], -1)
    assert_all_same(run(kernel, device, x, y, shape), [pairs, sevens, woven, y, x.flatten()[0].expand(shape)])


def test_cat_keeps_the_order(device):
    @triton.jit
    def kernel(log):
        record(record(log, tl.cat(tl.arange(0, 3), tl.arange(10, 18))), tl.cat(places((2, 4)), -places((1, 4))))

    rows = [[0, 1, 2, 3], [4, 5, 6, 7], [0, -1, -2, -3]]
    assert_all_same(run(kernel, device), [i32([0, 1, 2, *range(10, 18)]), i32(rows)])


def parts(x):
    return (
        x[1:5],
        x[:, 8:],
        x[2],
        x[-1, -3],
        x[..., 1::2],
        x[::4, None, 2:15:3],
        x[:, ::-1],
        x[4:0:-2, 5],
        x[:100, -2:],
    )


def test_slices_are_those_of_numpy(device):
    @triton.jit
    def kernel(log, x, PARTS: tl.constexpr):
        for part in PARTS(tl.load(x + places((6, 16)))):
            log = record(log, part)

    x = sample((6, 16))
    assert_all_same(run(kernel, device, x, triton.jit(parts)), [torch.tensor(part.copy()) for part in parts(x.numpy())])


@pytest.mark.parametrize("source, picked, axis", [((9,), (40,), 0), ((8, 32), (8, 5), -1), ((6, 4), (16, 4), 0)])
def test_gather(device, source, picked, axis):
    @triton.jit
    def kernel(log, x, index, SOURCE: tl.constexpr, PICKED: tl.constexpr, AXIS: tl.constexpr):
        record(log, tl.load(x + places(SOURCE)).gather(tl.load(index + places(PICKED)), AXIS))

    x, index = sample(source, torch.float32), sample(picked, torch.int64) % source[axis]
    assert_all_same(run(kernel, device, x, index, source, picked, axis), [x.gather(axis, index)])


def test_histogram_passes_over_what_is_masked_or_outside(device):
    @triton.jit
    def kernel(log, x):
        tile = tl.load(x + places((5, 40)))
        record(record(log, tl.histogram(tile.ravel(), 10)), tile.histogram(32, mask=tl.arange(0, 40) < 25))

    x = sample((5, 40), torch.int64)
    x[0, 0] = (1 << 32) + 1
    wanted = [i32([(part == number).sum() for number in range(bins)]) for part, bins in [(x, 10), (x[:, :25], 32)]]
    assert_all_same(run(kernel, device, x), wanted)
