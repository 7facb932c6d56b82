"""Reductions along each axis, the language's own and with the user's combiner."""

import functools
import math
import operator

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, i32, places, record, run
from .dtypes import DTYPES, FLOATS, SIGNED, bits, edges, name, normal, sample, wrapped

SHAPES = [(1,), (2,), (32,), (4096,), (1, 64), (64, 1), (4, 4), (32, 32), (2, 512), (256, 4), (4, 8, 16), (2, 1, 4, 32)]
ODD_SHAPES = [(3,), (1000,), (5, 33), (48, 3), (3, 5, 7), (2, 3, 2, 5, 4)]


@pytest.mark.parametrize("shape", SHAPES + ODD_SHAPES, ids=name)
def test_each_axis(device, shape):
    @triton.jit
    def kernel(log, source, SHAPE: tl.constexpr):
        x = tl.load(source + places(SHAPE))
        for axis in tl.static_range(len(SHAPE)):
            log = record(log, tl.sum(x + 1, axis))
            log = record(log, x - tl.max(x - 100, axis, keep_dims=True))
            log = record(log, tl.argmin(x, axis))
        log = record(log, tl.sum(x))
        log = record(log, tl.min(x + 100, keep_dims=True))

    x, want = sample(shape), []
    for axis in range(len(shape)):
        want += [i32((x + 1).sum(axis)), x - (x - 100).amax(axis, keepdim=True), i32(x.argmin(axis))]
    want += [i32(x.sum()), (x + 100).min().reshape([1] * len(shape))]
    assert_all_same(run(kernel, device, x, shape), want)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_each_type(device, dtype):
    @triton.jit
    def kernel(log, source, small):
        x = tl.load(source + places((4, 128)))
        log = record(log, tl.max(x, 1).to(x.dtype))
        log = record(log, tl.min(x, 0).to(x.dtype))
        log = record(log, tl.argmax(x, -1))
        log = record(log, tl.sum(tl.load(small + places((4, 128))), 1))

    values = edges(dtype)[:15].tolist()
    rows = [[values[pick % (5 + 3 * row)] for pick in sample((128,), seed=row).tolist()] for row in range(4)]
    x = torch.tensor(rows, dtype=dtype)
    small = (sample((4, 128)) % 3 - 1).to(dtype) if dtype in FLOATS else x
    totals = [sum(row) for row in small.tolist()]
    wide = dtype if bits(dtype) >= 32 else torch.int32 if dtype in SIGNED else torch.uint32
    most, least, first, total = run(kernel, device, x, small)
    assert most.tolist() == [max(row) for row in rows]
    assert least.tolist() == [min(column) for column in zip(*rows, strict=True)]
    assert first.tolist() == [row.index(max(row)) for row in rows]
    assert_same(total, torch.tensor(totals, dtype=dtype) if dtype in FLOATS else wrapped(totals, wide))


def test_sum_in_a_chosen_type(device):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + tl.arange(0, 16))
        record(record(log, tl.sum(x & 0x7FFFFFFF, dtype=tl.int64)), x.sum(0, dtype=tl.int8))

    x = edges(torch.int32)
    assert_all_same(run(kernel, device, x), [(x & 0x7FFFFFFF).sum(), x.sum().char()])


@pytest.mark.parametrize("n", [8, 100, 2048])
def test_special_floats(device, n):
    @triton.jit
    def kernel(log, source, N: tl.constexpr):
        x = tl.load(source + places((5, N)))
        record(record(record(log, tl.sum(x, 1)), tl.max(x, 1)), tl.min(x, 1))

    x = torch.tensor([-math.inf, -0.0, math.nan, 2.0, -3.0])[:, None].repeat(1, n)
    x[3, 0], x[3, -1], x[4, 5] = math.nan, math.nan, math.inf
    want = [[-math.inf, -0.0, math.nan, math.nan, math.inf], [-math.inf, -0.0, math.nan, 2, math.inf]]
    want.append([-math.inf, -0.0, math.nan, 2, -3])
    assert_all_same(run(kernel, device, x, n), torch.tensor(want))


@pytest.mark.parametrize("shape", [(8, 512), (512, 8), (7, 45)], ids=name)
def test_first_of_equal_extremes_is_chosen(device, shape):
    @triton.jit
    def kernel(log, source, SHAPE: tl.constexpr):
        x = tl.load(source + places(SHAPE))
        most, where = tl.max(x, 1, return_indices=True)
        log = record(record(log, most), where)
        least, where = tl.min(x, 0, return_indices=True, keep_dims=True)
        log = record(record(log, least), where)

    x = (sample(shape) // 8).float()
    x[2] = -math.inf
    want = [x.amax(1), i32(x.argmax(1)), x.amin(0, keepdim=True), i32(x.argmin(0, keepdim=True))]
    assert_all_same(run(kernel, device, x, shape), want)


@triton.jit
def multiply(a, b):
    return a * b


@triton.jit
def both(a, b):
    return a & b


@triton.jit
def further_from_zero(a, b):
    if tl.abs(a) > tl.abs(b):
        return a
    elif tl.abs(a) == tl.abs(b):
        return tl.maximum(a, b)
    return b


@triton.jit
def add_one_more(a, b):
    return a + b + 1


@pytest.mark.parametrize("shape", [(4, 256), (64, 2), (6, 37)], ids=name)
def test_users_combiner_meets_each_lane_once(device, shape):
    @triton.jit
    def kernel(log, source, SHAPE: tl.constexpr):
        x = tl.load(source + places(SHAPE))
        log = record(log, tl.reduce(x | 1, 1, multiply))
        log = record(log, tl.reduce(x > -48, 1, both))
        log = record(log, tl.reduce(x, 1, further_from_zero))
        log = record(log, tl.reduce(x, 0, add_one_more))
        log = record(log, tl.reduce(x, None, add_one_more))
        log = record(log, tl.xor_sum(x, 1))

    x = sample(shape)
    want = [wrapped(map(math.prod, (x | 1).tolist()), torch.int32), (x > -48).all(1)]
    want += [i32([max(row, key=lambda value: (abs(value), value)) for row in x.tolist()])]
    want += [i32((x + 1).sum(0) - 1), i32((x + 1).sum() - 1)]
    want += [i32([functools.reduce(operator.xor, row) for row in x.tolist()])]
    assert_all_same(run(kernel, device, x, shape), want)


@pytest.mark.parametrize("axis", [0, 1])
def test_tuple_of_mixed_types(device, axis):
    @triton.jit
    def combine(byte_a, wide_a, flag_a, half_a, byte_b, wide_b, flag_b, half_b):
        return byte_a + byte_b, wide_a + wide_b, flag_a ^ flag_b, tl.maximum(half_a, half_b)

    @triton.jit
    def kernel(log, source, AXIS: tl.constexpr):
        x = tl.load(source + places((16, 128)))
        byte, wide, flag, half = tl.reduce(
            (x.to(tl.int8), x.to(tl.int64) << 33, x > 0, x.to(tl.float16)), AXIS, combine
        )
        record(record(record(record(log, byte), wide), flag), half)

    x = sample((16, 128))
    want = [x.sum(axis).char(), x.sum(axis) << 33, (x > 0).sum(axis) % 2 == 1, x.amax(axis).half()]
    assert_all_same(run(kernel, device, x, axis), want)


def test_welfords_variance(device):
    @triton.jit
    def merge(mean_a, squares_a, count_a, mean_b, squares_b, count_b):
        gap, count = mean_b - mean_a, count_a + count_b
        share = tl.where(count == 0, 0.0, count_b / count)
        return mean_a + gap * share, squares_a + squares_b + gap * gap * count_a * share, count

    @triton.jit
    def kernel(log, source, n):
        col = tl.arange(0, 512)[None, :]
        x = tl.load(source + tl.arange(0, 4)[:, None] * n + col, mask=col < n, other=0.0)
        count = tl.broadcast_to((col < n).to(tl.float32), x.shape)
        mean, squares, count = tl.reduce((x, tl.zeros_like(x), count), 1, merge)
        record(record(log, mean), squares / count)

    x = normal((4, 300)) + 10
    torch.testing.assert_close(run(kernel, device, x, 300), [x.mean(1), x.var(1, correction=0)])


def test_tiles_that_repeat_along_the_axis(device):
    @triton.jit
    def kernel(log, source, value):
        x = tl.load(source + tl.arange(0, 16))
        log = record(log, tl.sum(tl.full((256,), value, tl.int32)))
        log = record(log, tl.sum(tl.full((8, 4), 3, tl.int32), 0))
        log = record(log, tl.sum(tl.broadcast_to(x[:, None], (16, 64)), 1))
        log = record(log, tl.sum(tl.broadcast_to(x[None, :], (64, 16)), 1))
        log = record(log, tl.sum(tl.arange(0, 128)))
        log = record(log, tl.argmax(tl.zeros((64,), tl.float32), 0))

    x = sample((16,))
    want = [i32(256 * 7), i32([24] * 4), x * 64, i32(x.sum().expand(64)), i32(127 * 64), i32(0)]
    assert_all_same(run(kernel, device, x, 7), want)


def test_masked_off_lanes_take_part_with_their_values(device):
    @triton.jit
    def kernel(log, source, n):
        at = tl.arange(0, 256)
        x = tl.load(source + at, mask=at < n, other=-3)
        log = record(log, tl.sum(x * x))
        log = record(log, tl.max(x + at))
        log = record(log, tl.sum(tl.where(at < n, x, 1)))
        log = record(log, tl.argmin(tl.where(at < n, x, -99), 0))
        log = record(log, tl.reduce(x, 0, multiply))

    for n in (0, 37, 255):
        x = sample((n,)) | 1
        full = torch.cat([x, i32([-3] * (256 - n))])
        want = [full.square().sum(), (full + torch.arange(256)).max(), x.sum() + 256 - n, n, full.prod()]
        assert_all_same(run(kernel, device, x, n), [i32(value) for value in want])


def test_reductions_in_a_row_and_in_a_loop(device):
    @triton.jit
    def kernel(log, source, trips):
        x = tl.load(source + places((8, 256)))
        for _ in range(trips):
            x = (x + tl.sum(x, 1)[:, None] - tl.max(x, 0)[None, :] + tl.min(tl.sum(x, 0))) & 255
        record(log, x)

    start = x = sample((8, 256))
    for _ in range(3):
        x = i32(x + x.sum(1, keepdim=True) - x.amax(0) + x.sum(0).min()) & 255
    assert_all_same(run(kernel, device, start, 3), [x])


def test_every_lane_sees_the_same_rounded_sum(device):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + tl.arange(0, 2048))
        record(log, tl.zeros_like(x) + tl.sum(x))

    x = normal((2048,)) * torch.logspace(-3, 3, 2048)
    [total] = run(kernel, device, x, num_warps=8)
    assert_same(total, total[0].expand(2048))
    assert total[0].item() == pytest.approx(x.double().sum().item(), rel=1e-4)


@pytest.mark.parametrize("shape", [(4, 512), (128, 4), (6, 37)], ids=name)
def test_combiner_that_does_not_commute_meets_lanes_in_order(device, shape):
    @triton.jit
    def append(power_a, digest_a, power_b, digest_b):
        return power_a * power_b, digest_a * power_b + digest_b

    @triton.jit
    def kernel(log, source, SHAPE: tl.constexpr):
        x = tl.load(source + places(SHAPE))
        for axis in tl.static_range(2):
            log = record(log, tl.reduce((tl.full(SHAPE, 31, tl.int32), x), axis, append)[1])

    x = sample(shape)
    want = [functools.reduce(lambda digest, lane: digest * 31 + lane, x.unbind(axis)) for axis in range(2)]
    assert_all_same(run(kernel, device, x, shape), want)


@pytest.mark.parametrize("shape", [(4, 512), (6, 37)], ids=name)
def test_index_of_an_extreme_among_nans_is_the_same_in_every_lane(device, shape):
    @triton.jit
    def kernel(log, source, SHAPE: tl.constexpr):
        x = tl.load(source + places(SHAPE))
        record(log, tl.argmax(x, 1, keep_dims=True) + tl.zeros(SHAPE, tl.int32))

    x = normal(shape).where(sample(shape) < 20, math.nan)
    x[0] = math.nan
    [index] = run(kernel, device, x, shape)
    assert_same(index, index[:, :1].expand(shape))
    assert index.min() >= 0 and index.max() < shape[1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=name)
def test_long_sum_does_not_stall(device, dtype):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + tl.arange(0, 16384))
        record(record(log, tl.sum(x)), tl.sum(x.reshape(4096, 4), 0))

    x = (normal((16384,)) / 8 + 1).to(dtype)
    total, columns = run(kernel, device, x, num_warps=8)
    close = functools.partial(torch.testing.assert_close, rtol=8 * torch.finfo(dtype).eps + 1e-5, atol=0)
    close([total.double(), columns.double()], [x.double().sum(), x.double().view(4096, 4).sum(0)])


def test_every_lane_sees_the_same_result_of_a_combiner_that_rounds_unevenly(device):
    @triton.jit
    def weighted_mean(mean_a, weight_a, mean_b, weight_b):
        return mean_a + (mean_b - mean_a) * weight_b / (weight_a + weight_b), weight_a + weight_b

    @triton.jit
    def kernel(log, source):
        x = tl.load(source + tl.arange(0, 1024))
        record(log, tl.zeros_like(x) + tl.reduce((x, tl.abs(x) + 1), 0, weighted_mean)[0])

    x = normal((1024,))
    [mean] = run(kernel, device, x)
    assert_same(mean, mean[0].expand(1024))
    torch.testing.assert_close(mean[0], (x * (x.abs() + 1)).sum() / (x.abs() + 1).sum())


def test_folding_pointers(device):
    @triton.jit
    def greater(value_a, place_a, value_b, place_b):
        return tl.maximum(value_a, value_b), tl.where(value_a > value_b, place_a, place_b)

    @triton.jit
    def kernel(log, source):
        pair = (tl.load(source + tl.arange(0, 256)), source + tl.arange(0, 256))
        log = record(log, tl.load(tl.reduce(pair, 0, greater)[1]))
        log = record(log, tl.load(tl.associative_scan(pair, 0, greater)[1]))

    x = sample((256,))
    assert_all_same(run(kernel, device, x), [x.max(), x.cummax(0).values])


def test_math_in_a_combiner(device):
    @triton.jit
    def log_add_exp(a, b):
        top = tl.maximum(a, b)
        return top + tl.log(tl.exp(a - top) + tl.exp(b - top))

    @triton.jit
    def kernel(log, source):
        x = tl.load(source + places((6, 100)))
        record(record(log, tl.reduce(x, 1, log_add_exp)), tl.associative_scan(x, 1, log_add_exp))

    x = normal((6, 100))
    torch.testing.assert_close(run(kernel, device, x), [x.logsumexp(1), x.logcumsumexp(1)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=name)
def test_combiner_that_commutes_only_on_small_values(device, dtype):
    @triton.jit
    def first_between(a, b):
        return tl.where((a > 20) & (a < 40), a, b)

    @triton.jit
    def first_above(a, b):
        return tl.where(a > 10, a, tl.where(b > 10, b, 0))

    @triton.jit
    def kernel(log, source):
        x = tl.load(source + places((8, 512)))
        record(record(log, tl.reduce(x, 1, first_above)), tl.reduce(x, 1, first_between))

    x = sample((8, 512), dtype)
    want = [x.gather(1, found.int().argmax(1, keepdim=True))[:, 0] for found in (x > 10, (x > 20) & (x < 40))]
    assert_all_same(run(kernel, device, x), want)
