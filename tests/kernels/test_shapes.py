"""Making tiles and changing their shapes, in ranks 0 to 5."""

import itertools

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, i32, places, record, run
from .dtypes import ONE_OF_EACH_WIDTH, name, sample


def test_making_tiles(device):
    @triton.jit
    def kernel(log, value):
        log = record(log, tl.arange(0, 1))
        log = record(log, tl.arange(5, 37))
        log = record(log, tl.zeros((2, 4), tl.float16))
        log = record(log, tl.full([4, 1, 2], -7, tl.int8))
        log = record(log, tl.full((8,), value, tl.float32))
        log = record(log, tl.full((), 2**40, tl.int64))
        log = record(log, tl.full((2,), True, tl.int1))
        log = record(log, tl.zeros_like(tl.arange(0, 4)[:, None]))

    want = [i32([0]), i32(range(5, 37)), torch.zeros(2, 4).half(), torch.full((4, 1, 2), -7).char()]
    want += [torch.full((8,), 9.0), torch.tensor(2**40), torch.tensor([True, True]), torch.zeros(4, 1).int()]
    assert_all_same(run(kernel, device, 9), want)


@pytest.mark.parametrize(
    "left, right",
    [
        ((), (64,)),
        ((1,), (256,)),
        ((32, 1), (1, 16)),
        ((16, 64), (64,)),
        ((16, 64), (16, 1)),
        ((1, 1), (8, 8)),
        ((4, 1, 8), (16, 1)),
        ((2, 1, 4, 1), (1, 8, 1, 16)),
        ((2, 1, 2, 1, 4), (4, 1, 8, 1)),
        ((3, 1), (1, 5)),
        ((7, 1, 33), (6, 1)),
    ],
    ids=name,
)
def test_broadcasting(device, left, right):
    @triton.jit
    def kernel(log, left, right, LEFT: tl.constexpr, RIGHT: tl.constexpr):
        a, b = tl.load(left + places(LEFT)), tl.load(right + places(RIGHT))
        log = record(log, a * 100 - b)
        log = record(log, tl.where(b > 0, a, 1000))
        wide_a, wide_b = tl.broadcast(a, b)
        log = record(record(log, wide_a), wide_b)

    a, b = sample(left), sample(right, seed=1)
    want = [a * 100 - b, torch.where(b > 0, a, 1000), *torch.broadcast_tensors(a, b)]
    assert_all_same(run(kernel, device, a, b, left, right), want)


def test_new_axes(device):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + places((8, 16)))
        log = record(log, x[None, :, :])
        log = record(log, x[:, None, :])
        log = record(log, x[None, :, None, :, None])
        log = record(log, tl.expand_dims(x, -1))
        log = record(log, tl.expand_dims(x, (0, 2)))
        log = record(log, tl.expand_dims(tl.load(source), 0))
        log = record(log, tl.broadcast_to(x[:, None, :], (8, 4, 16)))
        log = record(log, x[:, :, None].broadcast_to(8, 16, 2))

    x = sample((8, 16))
    want = [x[None], x[:, None], x[None, :, None, :, None], x[..., None], x[None, :, None], x[0, :1]]
    want += [x[:, None].expand(8, 4, 16), x[..., None].expand(8, 16, 2)]
    assert_all_same(run(kernel, device, x), want)


@pytest.mark.parametrize(
    "before, after",
    [
        ((1,), (1, 1, 1)),
        ((512,), (16, 32)),
        ((16, 32), (32, 16)),
        ((4, 8, 16), (2, 256)),
        ((64, 2), (2, 2, 4, 4, 2)),
        ((2, 4, 2, 8, 2), (256,)),
        ((6, 10), (4, 15)),
        ((3, 32), (96,)),
        ((105,), (3, 5, 7)),
    ],
    ids=name,
)
def test_reshape_keeps_the_order(device, before, after):
    @triton.jit
    def kernel(log, source, BEFORE: tl.constexpr, AFTER: tl.constexpr):
        x = tl.load(source + places(BEFORE))
        log = record(log, tl.reshape(x, AFTER))
        log = record(log, tl.ravel(x))
        log = record(log, tl.sum(x.reshape(AFTER), 0))
        log = record(log, tl.load(tl.reshape(source + places(BEFORE), AFTER)))
        log = record(log, tl.reshape(tl.cumsum(x, 0), AFTER) + places(AFTER))

    x = sample(before)
    y = x.reshape(after)
    want = [y, x.ravel(), i32(y.sum(0)), y, i32(x.cumsum(0).reshape(after) + torch.arange(x.numel()).reshape(after))]
    assert_all_same(run(kernel, device, x, before, after), want)


@triton.jit
def permute_kernel(source, out, SHAPE: tl.constexpr, ORDER: tl.constexpr):
    moved = tl.permute(tl.load(source + places(SHAPE)), ORDER)
    tl.store(out + places(moved.shape), moved)


def check_permute(device, shape, order, dtype=torch.float32, num_warps=4):
    x = sample(shape, dtype)
    want = x.permute(order).contiguous()
    out = torch.zeros_like(want, device=device)
    permute_kernel[(1,)](x.to(device), out, shape, order, num_warps=num_warps)
    assert_same(out, want, f"{shape} by {order}")


@pytest.mark.parametrize("dtype", [torch.bool, *ONE_OF_EACH_WIDTH], ids=name)
def test_transpose(device, dtype):
    for shape in [(64, 64), (2, 256), (8, 4), (33, 7)]:
        check_permute(device, shape, (1, 0), dtype)


def test_every_order_of_three_axes(device):
    for order in itertools.permutations(range(3)):
        check_permute(device, (4, 8, 16), order)


@pytest.mark.parametrize(
    "shape, order",
    [
        ((1, 64), (1, 0)),
        ((2, 4, 8, 16), (3, 1, 0, 2)),
        ((8, 1, 4, 2), (1, 3, 2, 0)),
        ((2, 4, 2, 8, 4), (4, 2, 0, 3, 1)),
        ((3, 2, 5, 1, 6), (2, 4, 3, 0, 1)),
    ],
    ids=name,
)
def test_permute(device, shape, order):
    check_permute(device, shape, order)


def test_tile_meets_its_own_transpose(device):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + places((32, 32)))
        log = record(log, x - 2 * x.T)
        log = record(log, tl.trans(x).reshape(1024))
        log = record(log, tl.where((x > 0).T, x, 0))
        log = record(log, tl.load(tl.trans(source + places((32, 32)))))
        log = record(log, tl.sum(x, 0)[:, None] + tl.sum(x, 1)[None, :])
        log = record(log, x.reshape(4, 8, 32).permute(2, 0, 1).reshape(64, 16).T)

    x = sample((32, 32))
    want = [x - 2 * x.T, x.T.reshape(1024), torch.where(x.T > 0, x, 0), x.T, i32(x.sum(0)[:, None] + x.sum(1))]
    want.append(x.reshape(4, 8, 32).permute(2, 0, 1).reshape(64, 16).T)
    assert_all_same(run(kernel, device, x), want)


def test_one_vector_along_two_axes(device):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + tl.arange(0, 64))
        log = record(log, x[:, None] * 100 + x[None, :])
        log = record(log, tl.sum((x[:, None] > x[None, :]).to(tl.int32), 1))
        log = record(log, tl.broadcast_to(x[:, None], (64, 4)).reshape(256))

    x = sample((64,))
    want = [x[:, None] * 100 + x, i32((x[:, None] > x).sum(1)), x.repeat_interleave(4)]
    assert_all_same(run(kernel, device, x), want)
