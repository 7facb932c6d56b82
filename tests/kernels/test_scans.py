"""Running folds along each axis and from each end. A combiner need not commute."""

import itertools
import math

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, i32, places, record, run
from .dtypes import DTYPES, FLOATS, SIGNED, bits, edges, name, sample, wrapped

SHAPES = [(1,), (4,), (32,), (256,), (4096,), (1, 64), (32, 32), (2, 512), (256, 4), (4, 8, 16), (2, 4, 1, 32)]
ODD_SHAPES = [(3,), (1000,), (5, 33), (48, 3), (3, 5, 7)]


@triton.jit
def compose(scale_a, shift_a, scale_b, shift_b):
    """The map x -> scale * x + shift that applies `a` and then `b`."""
    return scale_a * scale_b, shift_a * scale_b + shift_b


def recurrence(scales, shifts, axis, reverse):
    if reverse:
        return recurrence(scales.flip(axis), shifts.flip(axis), axis, False).flip(axis)
    steps = zip(scales.unbind(axis), shifts.unbind(axis), strict=True)
    states = itertools.accumulate(steps, lambda state, step: state * step[0] + step[1], initial=0)
    return torch.stack(list(states)[1:], axis)


@pytest.mark.parametrize("shape", SHAPES + ODD_SHAPES, ids=name)
def test_operands_keep_their_order(device, shape):
    @triton.jit
    def kernel(log, scales, shifts, SHAPE: tl.constexpr):
        pair = (tl.load(scales + places(SHAPE)), tl.load(shifts + places(SHAPE)))
        for axis in tl.static_range(len(SHAPE)):
            log = record(log, tl.associative_scan(pair, axis, compose)[1])
            log = record(log, tl.associative_scan(pair, axis, compose, reverse=True)[1])

    # Odd scales never wrap to zero, so every lane bears on all that follow it.
    scales, shifts = sample(shape) | 1, sample(shape, seed=1)
    want = [recurrence(scales, shifts, axis, reverse) for axis in range(len(shape)) for reverse in (False, True)]
    assert_all_same(run(kernel, device, scales, shifts, shape), want)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_cumsum_of_each_type(device, dtype):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + tl.arange(0, 512))
        record(record(log, tl.cumsum(x, 0)), x.cumsum(0, reverse=True))

    x = (sample((512,)) % 7 - 3).to(dtype) if dtype in FLOATS else edges(dtype).repeat(32)
    sums = [list(itertools.accumulate(x.tolist())), list(itertools.accumulate(x.tolist()[::-1]))[::-1]]
    if dtype in FLOATS:
        want = torch.tensor(sums, dtype=torch.float32 if dtype == torch.bfloat16 else dtype)
    else:
        wide = dtype if bits(dtype) >= 32 else torch.int32 if dtype in SIGNED else torch.uint32
        want = [wrapped(values, wide) for values in sums]
    assert_all_same(run(kernel, device, x), want)


def test_no_identity_is_assumed(device):
    @triton.jit
    def left(a, b):
        return a

    @triton.jit
    def right(a, b):
        return b

    @triton.jit
    def add_one_more(a, b):
        return a + b + 1

    @triton.jit
    def kernel(log, source, zeros):
        x = tl.load(source + places((4, 256)))
        log = record(log, tl.associative_scan(x, 1, left))
        log = record(log, tl.associative_scan(x, 1, left, reverse=True))
        log = record(log, tl.associative_scan(x, -1, right))
        log = record(log, tl.associative_scan(x, 1, add_one_more))
        log = record(log, tl.cumprod(x | 1, 1))
        log = record(log, tl.cumsum(tl.load(zeros + tl.arange(0, 256)), 0))

    x, zeros = sample((4, 256)), torch.full((256,), -0.0)
    want = [x[:, :1].expand(4, 256), x[:, -1:].expand(4, 256), x, i32((x + 1).cumsum(1) - 1), i32((x | 1).cumprod(1))]
    assert_all_same(run(kernel, device, x, zeros), [*want, zeros])


def test_infinity_and_nan_reach_only_later_lanes(device):
    @triton.jit
    def kernel(log, source):
        record(log, tl.cumsum(tl.load(source + tl.arange(0, 1024)), 0))

    x = sample((1024,), torch.float32)
    x[301], x[777] = math.inf, -math.inf
    assert_all_same(run(kernel, device, x), [x.cumsum(0)])


@pytest.mark.parametrize("n", [16, 300])
def test_segmented_scan_of_mixed_types(device, n):
    @triton.jit
    def restart(start_a, sum_a, count_a, start_b, sum_b, count_b):
        return start_a | start_b, tl.where(start_b, sum_b, sum_a + sum_b), count_a + count_b

    @triton.jit
    def kernel(log, source, N: tl.constexpr):
        x = tl.load(source + tl.arange(0, N))
        seen, total, count = tl.associative_scan((x > 40, x.to(tl.float64), tl.full((N,), 1, tl.int8)), 0, restart)
        record(record(record(log, seen), total), count)

    x = sample((n,), seed=3)
    totals = itertools.accumulate(x.tolist(), lambda total, value: value if value > 40 else total + value)
    want = [(x > 40).cumsum(0) > 0, torch.tensor(list(totals)).double(), wrapped(range(1, n + 1), torch.int8)]
    assert_all_same(run(kernel, device, x, n), want)


def test_scan_of_computed_and_transposed_tiles(device):
    @triton.jit
    def kernel(log, source):
        x = tl.load(source + places((16, 64)))
        log = record(log, tl.cumsum(tl.cumsum(x, 0), 1))
        log = record(log, tl.cumsum(x.T, 1))
        log = record(log, tl.cumsum(x.T.reshape(1024), 0))
        log = record(log, tl.cumsum(tl.sum(x, 0), 0))
        log = record(log, tl.cumsum(tl.broadcast_to(tl.max(x, 1)[:, None], (16, 8)), 1))

    x = sample((16, 64))
    want = [x.cumsum(0).cumsum(1), x.T.cumsum(1), x.T.flatten().cumsum(0), x.sum(0).cumsum(0)]
    want.append(x.amax(1, keepdim=True) * torch.arange(1, 9))
    assert_all_same(run(kernel, device, x), [i32(value) for value in want])


def test_compaction_carries_its_count_through_a_loop(device):
    @triton.jit
    def kernel(source, out, n):
        kept = 0
        for start in range(0, n, 256):
            at = start + tl.arange(0, 256)
            x = tl.load(source + at, mask=at < n, other=0)
            tl.store(out + kept + tl.cumsum((x > 0).to(tl.int32), 0) - 1, x, mask=x > 0)
            kept += tl.sum((x > 0).to(tl.int32))

    x, out = sample((700,)), torch.zeros(700, dtype=torch.int32, device=device)
    kernel[(1,)](x.to(device), out, 700)
    assert_same(out, torch.cat([x[x > 0], x[x <= 0] * 0]))


@pytest.mark.parametrize("reverse", [False, True])
def test_ragged_scan_in_place(device, reverse):
    @triton.jit
    def kernel(data, n, REVERSE: tl.constexpr):
        at = tl.arange(0, 512)
        x = tl.load(data + at, mask=at < n, other=1)
        tl.store(data + at, tl.cumsum(x, 0, reverse=REVERSE), mask=at < n)

    x = sample((333,))
    data = x.to(device, copy=True)
    kernel[(1,)](data, 333, reverse)
    assert_same(data, i32(x.flip(0).cumsum(0).flip(0) + 512 - 333 if reverse else x.cumsum(0)))
