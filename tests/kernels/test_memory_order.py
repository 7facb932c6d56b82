"""Each load and store acts on its whole tile, in source order, whatever the pointers share."""

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, i32, places, record, run
from .dtypes import sample


@pytest.mark.parametrize("shift", [1, -1, 16, -400])
def test_shift_in_place(device, shift):
    @triton.jit
    def kernel(data, shift):
        at = 512 + tl.arange(0, 1024)
        tl.store(data + at + shift, tl.load(data + at))

    want = sample((2048,))
    data = want.to(device, copy=True)
    kernel[(1,)](data, shift)
    want[512 + shift : 1536 + shift] = want[512:1536].clone()
    assert_same(data, want)


def test_rearranging_in_place(device):
    @triton.jit
    def kernel(a, b, c, d):
        at, square = tl.arange(0, 1024), places((32, 32))
        tl.store(a + at, tl.load(a + 1023 - at))
        tl.store(b + square.T, tl.load(b + square))
        tl.store(c + at, tl.load(c + at) - tl.load(c + 5))
        tl.store(d + at, tl.load(d + at // 2) + tl.load(d + at))

    x = sample((4, 1024))
    data = x.to(device, copy=True)
    kernel[(1,)](*data)
    want = [x[0].flip(0), x[1].view(32, 32).T.flatten(), x[2] - x[2, 5], x[3, :512].repeat_interleave(2) + x[3]]
    assert_same(data, torch.stack(want))


@pytest.mark.parametrize("n, num_warps", [(4, 4), (64, 1), (1024, 8)])
def test_load_sees_what_other_lanes_stored(device, n, num_warps):
    @triton.jit
    def kernel(log, scratch, N: tl.constexpr):
        at = tl.arange(0, N)
        before = tl.load(scratch + at)
        tl.store(scratch + at, at * 2)
        mirrored = tl.load(scratch + N - 1 - at)
        last = tl.load(scratch + N - 1)
        tl.store(scratch + 2, -1)
        after = tl.load(scratch + at)
        record(record(record(record(log, before), mirrored), last), after)

    x, doubled = sample((n,)), i32(range(0, 2 * n, 2))
    want = [x.clone(), doubled.flip(0), doubled[-1], doubled.where(doubled != 4, -1)]
    assert_all_same(run(kernel, device, x, n, num_warps=num_warps), want)


def test_later_store_wins(device):
    @triton.jit
    def kernel(out):
        at = tl.arange(0, 512)
        tl.store(out + at, at)
        tl.store(out + 511 - at, at + 1000, mask=at % 2 == 0)
        tl.store(out + 300, -1)
        tl.store(out + 1 + tl.arange(0, 8), -2)

    out, want = torch.zeros(512, dtype=torch.int32, device=device), i32(range(512))
    kernel[(1,)](out)
    want[1::2], want[300], want[1:9] = 1511 - want[1::2], -1, -2
    assert_same(out, want)


def test_counter_in_memory_counts_once_for_all_threads(device):
    @triton.jit
    def kernel(counter, seen, trips):
        for _ in range(trips):
            tl.store(counter, tl.load(counter) + 1)
        at = tl.arange(0, 4)
        tl.store(seen + at, tl.load(seen + at) + tl.load(counter))

    counter, seen = i32([10]).to(device), i32([1, 2, 3, 4]).to(device)
    kernel[(1,)](counter, seen, 5, num_warps=8)
    assert (counter.item(), seen.tolist()) == (15, [16, 17, 18, 19])


def test_arguments_that_overlap_on_some_launches(device):
    @triton.jit
    def kernel(source, out, again):
        at = tl.arange(0, 512)
        tl.store(out + at, tl.load(source + at) + 100)
        tl.store(again + at, tl.load(source + at))

    for start in (1024, 16, 17, 0, 524, 1024):
        want = sample((2048,))
        data, again = want.to(device, copy=True), torch.zeros(512, dtype=torch.int32, device=device)
        kernel[(1,)](data[16:528], data[start : start + 512], again)
        want[start : start + 512] = want[16:528] + 100
        assert_all_same([data, again], [want, want[16:528]])


def test_arguments_of_different_types_overlap(device):
    @triton.jit
    def kernel(words, halves, out):
        at = tl.arange(0, 512)
        tl.store(words + at, at * 65537 + 1)
        tl.store(halves + at, tl.load(halves + at) + 1)
        tl.store(out + at, tl.load(words + at))

    words, out = (torch.zeros(512, dtype=torch.int32, device=device) for _ in range(2))
    kernel[(1,)](words, words.view(torch.int16), out)
    want = i32(range(512)) * 65537 + 1
    want.view(torch.int16)[:512] += 1
    assert_same(out, want)


def test_widening_in_place(device):
    @triton.jit
    def kernel(data):
        at = tl.arange(0, 512)
        tl.store(data + at, tl.load(data.to(tl.pointer_type(tl.int8)) + at))

    x = sample((2048,), torch.int8)
    data = x.to(device, copy=True).view(torch.int32)
    kernel[(1,)](data)
    assert_same(data, x[:512].int())


def test_pointer_made_from_an_integer_may_alias(device):
    @triton.jit
    def kernel(data, table, out):
        at = tl.arange(0, 256)
        before = tl.load(data + at)
        tl.store(tl.load(table).to(tl.pointer_type(tl.int32)) + 255 - at, before)
        tl.store(out + at, tl.load(data + at) * 100 + before)

    x = sample((256,))
    data, out = x.to(device, copy=True), torch.zeros_like(x, device=device)
    kernel[(1,)](data, torch.tensor([data.data_ptr()], device=device), out)
    assert_same(out, x.flip(0) * 100 + x)


def test_each_trip_sees_the_last_ones_stores(device):
    @triton.jit
    def kernel(data, trips):
        at = tl.arange(0, 512)
        for _ in range(trips):
            tl.store(data + at, tl.load(data + at) + tl.load(data + (at + 511) % 512) - tl.load(data))

    want = sample((512,))
    data = want.to(device, copy=True)
    kernel[(1,)](data, 5)
    for _ in range(5):
        want = want + want.roll(1) - want[0]
    assert_same(data, want)


def test_trips_of_one_store_overlap(device):
    @triton.jit
    def kernel(out, step):
        for trip in range(4):
            tl.store(out + trip * step + tl.arange(0, 256), trip)

    out = torch.zeros(256 + 3 * 33, dtype=torch.int32, device=device)
    kernel[(1,)](out, 33)
    assert out.tolist() == [0] * 33 + [1] * 33 + [2] * 33 + [3] * 256


def test_two_buffers_swap_roles(device):
    @triton.jit
    def kernel(source, target):
        at = tl.arange(0, 256)
        distance = 1
        while distance < 256:
            tl.store(target + at, tl.load(source + at) + tl.load(source + at - distance, mask=at >= distance, other=0))
            source, target = target, source
            distance *= 2

    x = sample((256,))
    data = x.to(device, copy=True)
    kernel[(1,)](data, torch.zeros_like(data))
    assert_same(data, i32(x.cumsum(0)))


@pytest.mark.parametrize("trips", [0, 3])
def test_stores_in_branches_and_loops_are_seen_after_them(device, trips):
    @triton.jit
    def kernel(log, data, trips):
        at = tl.arange(0, 256)
        first = tl.load(data + 255 - at)
        if trips > 0:
            tl.store(data + at, at)
        second = tl.load(data + 255 - at)
        for trip in range(trips):
            tl.store(data + at, tl.load(data + at) + trip)
        record(record(record(log, first), second), tl.load(data + 255 - at))

    x = sample((256,))
    second = i32(range(256)).flip(0) if trips else x.flip(0)
    want = [x.flip(0), second, second + sum(range(trips))]
    assert_all_same(run(kernel, device, x, trips), want)


def test_load_is_not_repeated_after_a_store(device):
    @triton.jit
    def kernel(log, data):
        at = tl.arange(0, 256)
        x = tl.load(data + at)
        total = tl.sum(x)
        tl.store(data + at, total)
        record(log, x - total)

    x = sample((256,))
    want = x - x.sum()
    assert_all_same(run(kernel, device, x), [want])


def test_store_changes_its_own_indices_and_mask(device):
    @triton.jit
    def kernel(order):
        at = tl.arange(0, 512)
        tl.store(order + tl.load(order + at), at, mask=tl.load(order + 511 - at) >= 0)

    order = torch.randperm(512, generator=torch.Generator().manual_seed(0))
    data = order.to(device, copy=True)
    kernel[(1,)](data)
    assert_same(data, order.argsort())


def test_lanes_that_share_an_address_update_it_once(device):
    @triton.jit
    def kernel(ring, diagonals, single, n, stride):
        around = ring + tl.arange(0, 1024) % n
        tl.store(around, tl.load(around) + 1)
        across = diagonals + tl.arange(0, 32)[:, None] + tl.arange(0, 32)[None, :]
        tl.store(across, tl.load(across) + 1)
        same = single + tl.arange(0, 256) * stride
        for _ in range(3):
            tl.store(same, tl.load(same) + 1)

    ring, diagonals, single = (i32([0] * n).to(device) for n in (48, 63, 1))
    kernel[(1,)](ring, diagonals, single, 48, 0)
    assert (ring.tolist(), diagonals.tolist(), single.tolist()) == ([1] * 48, [1] * 63, [3])


def test_difference_of_addresses_leads_into_another_argument(device):
    @triton.jit
    def kernel(anchor, data, out):
        at, gap = tl.arange(0, 256), (data.to(tl.int64) - anchor.to(tl.int64)) // 4
        tl.store(anchor + gap + 255 - at, tl.load(data + at))
        tl.store(out + at, tl.load(data + at))

    x = sample((256,))
    anchor, data, out = (x.to(device, copy=True) for _ in range(3))
    kernel[(1,)](anchor, data, out)
    assert_all_same([anchor, data, out], [x, x.flip(0), x.flip(0)])
