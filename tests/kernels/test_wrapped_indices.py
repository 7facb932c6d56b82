"""Indices that wrap or turn negative on their way into an address that is still in bounds."""

import pytest
import rutile
import rutile.language as tl
import torch

from .matrices import on_hopper_too

LANES = 512
MIDDLE = 4096


@rutile.jit
def counter_times_constant(pid, trip, i, factor, n):
    return (trip * 1048576 + i) % n


@rutile.jit
def counter_quotient(pid, trip, i, factor, n):
    return (trip * 1048576 + i) // 4 & 1023


@rutile.jit
def counter_sign(pid, trip, i, factor, n):
    return ((trip * 1048576) >> 31) + i


@rutile.jit
def counter_unsigned(pid, trip, i, factor, n):
    return ((trip * 1048576 + i).to(tl.uint32) % n.to(tl.uint32)).to(tl.int32)


@rutile.jit
def counter_masked(pid, trip, i, factor, n):
    return (trip * 1048576 + i) & (n - 1)


@rutile.jit
def program_times_argument(pid, trip, i, factor, n):
    return (pid * factor + i) % n


@rutile.jit
def negative_divisor(pid, trip, i, factor, n):
    return (pid // (factor >> 31 | 1) * 512 + i) % n


@rutile.jit
def widened_after_wrapping(pid, trip, i, factor, n):
    return ((factor + 2147483640 + 3 * i).to(tl.int64) + 2147483648) % 3


def wrap(x):
    return x.to(torch.int32).long()


INDICES = {
    counter_times_constant: lambda pid, trip, i, factor, n: wrap(trip * 2**20 + i).fmod(n),
    counter_quotient: lambda pid, trip, i, factor, n: wrap(trip * 2**20 + i).div(4, rounding_mode="trunc") & 1023,
    counter_sign: lambda pid, trip, i, factor, n: (wrap(trip * 2**20) >> 31) + i,
    counter_unsigned: lambda pid, trip, i, factor, n: (trip * 2**20 + i) % 2**32 % n,
    counter_masked: lambda pid, trip, i, factor, n: (trip * 2**20 + i) & (n - 1),
    program_times_argument: lambda pid, trip, i, factor, n: wrap(pid * factor + i).fmod(n),
    negative_divisor: lambda pid, trip, i, factor, n: (pid * (factor >> 31 | 1) * 512 + i).fmod(n),
    widened_after_wrapping: lambda pid, trip, i, factor, n: (wrap(factor + 2147483640 + 3 * i) + 2**31) % 3,
}


@rutile.jit
def gather(source, out, stop, factor, n, INDEX: tl.constexpr, LANES: tl.constexpr, MIDDLE: tl.constexpr):
    i = tl.arange(0, LANES)
    for trip in range(0, stop, 2048):
        place = (tl.program_id(0) * tl.cdiv(stop, 2048) + trip // 2048) * LANES + i
        tl.store(out + place, tl.load(source + MIDDLE + INDEX(tl.program_id(0), trip, i, factor, n)))


@pytest.mark.parametrize("index", INDICES, ids=lambda index: index.__name__)
def test_the_same_kernel_is_right_before_and_after_its_index_wraps(device, index):
    source = torch.arange(2 * MIDDLE, dtype=torch.float32, device=device) - MIDDLE
    for trips, factor in [(1, 16), (2, 0), (2, 2**30), (1, -64), (1, 32)]:
        out = torch.empty(3, trips, LANES, device=device)
        gather[(3,)](source, out, trips * 2048, factor, 64, index, LANES, MIDDLE)
        pid, trip, i = torch.meshgrid(*map(torch.arange, out.shape), indexing="ij")
        assert torch.equal(out.cpu().long(), INDICES[index](pid, trip * 2048, i, factor, 64)), (trips, factor)


@rutile.jit
def from_afar(source, out, away, start, ADDED: tl.constexpr, LANES: tl.constexpr):
    i = tl.arange(0, LANES)
    tl.store(out + i, tl.load(source + away + (start + i + ADDED)))


@pytest.mark.parametrize("added", [-1, 0, 5])
@pytest.mark.parametrize("first", [-(2**31) + 5, -(2**31) + 2**19, 2**31 - LANES - 1])
def test_an_offset_may_lie_at_either_end_of_its_type(device, first, added):
    source, out = torch.arange(LANES, device=device), torch.zeros(LANES, dtype=torch.int64, device=device)
    from_afar[(1,)](source, out, -first, first - added, added, LANES, num_warps=1)
    assert torch.equal(out, source)


@rutile.jit
def sum_of_squares(source, out, shift, rows, depth):
    i = tl.arange(0, 64)
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, depth, 64):
        tile = tl.load(source + shift + (i % rows)[:, None] * depth + k + i[None, :])
        acc = tl.dot(tile, tile, acc)
    tl.store(out + i[:, None] * 64 + i[None, :], acc)


@on_hopper_too
def test_a_product_reads_before_its_argument_and_around_its_last_row(device):
    whole = torch.randint(-4, 5, (66, 128), device=device).half()
    for shift, rows in [(0, 64), (-1, 64), (1, 48), (1, 64)]:
        out = torch.empty(64, 64, device=device)
        sum_of_squares[(1,)](whole[1:], out, shift * 128, rows, 128)
        tiles = whole[1 + shift + torch.arange(64) % rows].cpu().float().chunk(2, 1)
        assert torch.equal(out.cpu(), sum(tile @ tile for tile in tiles)), (shift, rows)
