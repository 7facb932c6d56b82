"""Loads and stores with masks, strides and any alignment. Nothing outside a mask may be touched."""

import math

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, i32, places, record, run
from .dtypes import DTYPES, FLOATS, ONE_OF_EACH_WIDTH, edges, name, sample

UNTOUCHED = 111


def untouched(shape, dtype=torch.int32, device="cpu"):
    return torch.full(shape, UNTOUCHED, dtype=dtype, device=device)


@triton.jit
def copy_kernel(source, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(source + at, mask=at < n), mask=at < n)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_copy_keeps_every_bit(device, dtype):
    x = torch.cat([edges(dtype), sample((1024,), dtype)])
    out = torch.zeros(2048, dtype=dtype, device=device)
    copy_kernel[(2,)](x.to(device), out, 1040, BLOCK=1024)
    assert_same(out.view(torch.uint8), torch.cat([x, torch.zeros(1008, dtype=dtype)]).view(torch.uint8))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_WIDTH, ids=name)
def test_ragged_lengths_and_unaligned_views(device, dtype):
    for start, target, n in [(0, 0, 0), (0, 0, 1), (0, 0, 15), (0, 0, 511), (0, 0, 513), (1, 0, 32), (0, 3, 528)]:
        # The source ends with its last element, so a checked executor sees any read beyond it.
        x, out = sample((start + n,), dtype), untouched((1040,), dtype, device)
        copy_kernel[(2,)](x.to(device)[start:], out[target:], n, BLOCK=512, num_warps=1)
        want = untouched((1040,), dtype)
        want[target : target + n] = x[start:]
        assert_same(out, want, f"{n} from {start} to {target}")


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, *ONE_OF_EACH_WIDTH], ids=name)
def test_masked_off_lane_reads_other_or_zero(device, dtype):
    @triton.jit
    def kernel(log, source, flags, n):
        at = tl.arange(0, 256)
        flag = tl.load(flags + at)
        log = record(log, tl.load(source + at, mask=at < n))
        log = record(log, tl.load(source + at, mask=at < n, other=1))
        log = record(log, tl.load(source + at, mask=flag, other=at % 2))
        log = record(log, tl.load(source + at, mask=n < 0, other=1))
        log = record(log, tl.load(source + at, mask=n > 0))
        log = record(log, tl.load(source + 5, mask=n < 0))
        log = record(log, tl.load(source + 5, mask=n > 0, other=1))
        log = record(log, tl.load(source + at, mask=False))

    x, flag, at = sample((256,), dtype), sample((256,), torch.bool, seed=1), torch.arange(256)
    zero, one = torch.zeros_like(x), torch.ones_like(x)
    want = [x.where(at < 48, zero), x.where(at < 48, one), x.where(flag, (at % 2).to(dtype)), one, x]
    assert_all_same(run(kernel, device, x, flag, 48, num_warps=1), [*want, zero[0], x[5], zero])


MASKS = {
    "at < n": lambda at, n: at < n,
    "at <= n": lambda at, n: at <= n,
    "at > n": lambda at, n: at > n,
    "at >= n": lambda at, n: at >= n,
    "n > at": lambda at, n: n > at,
    "n >= at": lambda at, n: n >= at,
    "at == n": lambda at, n: at == n,
    "at != n": lambda at, n: at != n,
    "band": lambda at, n: (at >= 3) & (at < n),
    "ends": lambda at, n: (at < 3) | (at >= n),
    "outside": lambda at, n: ~(at < n),
    "shifted": lambda at, n: at + 1 < n,
    "doubled": lambda at, n: at * 2 < n,
    "mirrored": lambda at, n: 127 - at < n,
    "periodic": lambda at, n: at % 32 < n,
    "halved": lambda at, n: at // 2 < n,
    "overflowing": lambda at, n: at + 2147483600 < n,
    "unsigned": lambda at, n: (at >= 16) & (at - 16 < n % 2**32),
    "narrow": lambda at, n: (at * 2).to(torch.int8) < n,
}


@pytest.mark.parametrize("n", [-(2**31), -3, 0, 16, 37, 128, 2**31 - 1])
def test_masks_of_every_form(device, n):
    @triton.jit
    def move(source, out, row, mask):
        at = tl.arange(0, 128)
        tl.store(out + row * 256 + at, tl.load(source + at, mask=mask, other=-1))
        tl.store(out + row * 256 + 128 + at, at, mask=mask)

    @triton.jit
    def kernel(source, out, n):
        at = tl.arange(0, 128)
        move(source, out, 0, at < n)
        move(source, out, 1, at <= n)
        move(source, out, 2, at > n)
        move(source, out, 3, at >= n)
        move(source, out, 4, n > at)
        move(source, out, 5, n >= at)
        move(source, out, 6, at == n)
        move(source, out, 7, at != n)
        move(source, out, 8, (at >= 3) & (at < n))
        move(source, out, 9, (at < 3) | (at >= n))
        move(source, out, 10, ~(at < n))
        move(source, out, 11, at + 1 < n)
        move(source, out, 12, at * 2 < n)
        move(source, out, 13, 127 - at < n)
        move(source, out, 14, at % 32 < n)
        move(source, out, 15, at // 2 < n)
        move(source, out, 16, at + 2147483600 < n)
        move(source, out, 17, (at >= 16) & ((at - 16).to(tl.uint32) < n.to(tl.uint32)))
        move(source, out, 18, (at * 2).to(tl.int8) < n)

    x, out = sample((128,)), untouched((len(MASKS), 2, 128), device=device)
    kernel[(1,)](x.to(device), out, n, num_warps=1)
    at = torch.arange(128, dtype=torch.int32)
    for (loaded, stored), (what, mask) in zip(out, MASKS.items(), strict=True):
        inside = mask(at, torch.tensor([n]))
        assert_same(loaded, x.where(inside, -1), what)
        assert_same(stored, at.where(inside, UNTOUCHED), what)


@pytest.mark.parametrize("base", [0, 16, 13, -16, -29])
def test_addresses_of_every_form(device, base):
    @triton.jit
    def kernel(log, source, base):
        source += 1024
        at = base + tl.arange(0, 128)
        log = record(log, tl.load(source + at))
        log = record(log, tl.load(source - at))
        log = record(log, tl.load(source + at * 3))
        log = record(log, tl.load(source + (at << 1) + 1))
        log = record(log, tl.load(source + at // 4))
        log = record(log, tl.load(source + at % 16))
        log = record(log, tl.load(source + at % 6))
        log = record(log, tl.load(source + at // 8 * 32 + at % 8))
        log = record(log, tl.load(source + (at >> 2)))
        log = record(log, tl.load(source + (at ^ 1)))
        log = record(log, tl.load(source + (at & 30)))
        log = record(log, tl.load(source + (at | 2)))
        log = record(log, tl.load(source + at + at))
        log = record(log, tl.load(source + tl.minimum(at, 49)))
        log = record(log, tl.load(source + tl.where(at < 50, at, at + 64)))
        log = record(log, tl.load(source + tl.abs(at)))
        log = record(log, tl.load(source + (at + 66).to(tl.int8)))
        log = record(log, tl.load(source + (at + 190).to(tl.uint8)))
        log = record(log, tl.load(source + (at > 9)))

    x, at = torch.arange(2048, dtype=torch.int32), base + torch.arange(128)
    quarter, eighth = at.div(4, rounding_mode="trunc"), at.div(8, rounding_mode="trunc")
    offsets = [at, -at, at * 3, at * 2 + 1, quarter, at.fmod(16), at.fmod(6), eighth * 32 + at.fmod(8), at >> 2, at ^ 1]
    offsets += [at & 30, at | 2, at * 2, at.clamp(max=49), at.where(at < 50, at + 64), at.abs()]
    offsets += [(at + 66).char(), (at + 190).byte(), at > 9]
    assert_all_same(run(kernel, device, x, base, num_warps=1), [x[1024 + offset.long()] for offset in offsets])


@triton.jit
def strided_copy_kernel(source, out, rows, cols, in_row, in_col, out_row, out_col, R: tl.constexpr, C: tl.constexpr):
    r = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    c = tl.program_id(1) * C + tl.arange(0, C)[None, :]
    inside = (r < rows) & (c < cols)
    tl.store(out + r * out_row + c * out_col, tl.load(source + r * in_row + c * in_col, mask=inside), mask=inside)


VIEWS = {
    "rows": lambda x: x[:19, :48],
    "ragged": lambda x: x[1:20, 3:40],
    "columns": lambda x: x.T[:19, :48],
    "stepped": lambda x: x[:57:3, ::2][:, :21],
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.int32], ids=name)
@pytest.mark.parametrize("view", VIEWS)
def test_strided_views(device, view, dtype):
    x = VIEWS[view](sample((64, 64), dtype).to(device))
    for source in (x, x[:1].expand_as(x), x.contiguous()):
        whole, want = untouched((64, 64), dtype, device), untouched((64, 64), dtype)
        out = VIEWS[view](whole)
        strided_copy_kernel[(2, 2)](source, out, *x.shape, *source.stride(), *out.stride(), R=16, C=32)
        VIEWS[view](want).copy_(source)
        assert_same(whole, want)


def test_masks_and_values_broadcast_to_the_pointers(device):
    @triton.jit
    def kernel(source, out, n):
        r, c = tl.arange(0, 8)[:, None], tl.arange(0, 32)[None, :]
        at = r * 32 + c
        tl.store(out + at, tl.load(source + at, mask=r < n, other=c))
        tl.store(out + 256 + at, r, mask=c < n)
        tl.store(out + 512 + at, 7, mask=c <= r)
        tl.store(out + 768 + at, c, mask=n < 0)

    x, out = sample((8, 32)), untouched((4, 8, 32), device=device)
    kernel[(1,)](x.to(device), out, 5)
    r, c = torch.meshgrid(torch.arange(8), torch.arange(32), indexing="ij")
    want = [x.where(r < 5, c), r.where(c < 5, UNTOUCHED), torch.where(c <= r, 7, UNTOUCHED), untouched((8, 32))]
    assert_same(out, torch.stack(want).int())


@pytest.mark.parametrize("dtype", ONE_OF_EACH_WIDTH, ids=name)
def test_gather_and_scatter(device, dtype):
    @triton.jit
    def kernel(source, indices, gathered, scattered):
        at = tl.arange(0, 256)
        index = tl.load(indices + at)
        real = (index >= 0) & (index < 256)
        tl.store(gathered + at, tl.load(source + index, mask=real, other=-1))
        tl.store(scattered + index, tl.load(source + at), mask=real)

    x, index = sample((256,), dtype), torch.randperm(256, generator=torch.Generator().manual_seed(0))
    real = sample((256,), torch.bool, seed=1)
    gathered, scattered = untouched((2, 256), dtype, device)
    kernel[(1,)](x.to(device), index.where(real, (index - 99).sign() * 2**45 - 1).to(device), gathered, scattered)
    assert_same(gathered, x[index].where(real, -1))
    assert_same(scattered, untouched((256,), dtype).index_put((index[real],), x[real]))


def test_one_of_the_lanes_that_share_an_address_wins(device):
    @triton.jit
    def kernel(out):
        at = tl.arange(0, 1024)
        tl.store(out + at % 5, at)

    out = untouched((6,), device=device)
    kernel[(1,)](out)
    assert [value % 5 for value in out[:5].tolist()] == list(range(5))
    assert out[5].item() == UNTOUCHED


def test_choosing_between_pointers(device):
    @triton.jit
    def kernel(log, left, right, flag):
        at = tl.arange(0, 128)
        log = record(log, tl.load(tl.where(at % 3 == 0, left + at, right + at)))
        log = record(log, tl.load(tl.where(flag, left, right) + at))

    a, b = sample((128,)), sample((128,), seed=1)
    assert_all_same(run(kernel, device, a, b, False), [a.where(torch.arange(128) % 3 == 0, b), b])


def test_hints_change_no_result(device):
    @triton.jit
    def kernel(source, out, start):
        at = tl.multiple_of(start, 8) + tl.arange(0, 512)
        at = tl.max_contiguous(tl.multiple_of(at % 512, 8), 8)
        a = tl.load(source + at, eviction_policy="evict_first")
        b = tl.load(source + at, cache_modifier=".cg") + tl.load(source + at, volatile=True)
        c = tl.load(source + tl.max_constancy(at // 4, 4), eviction_policy="evict_last")
        tl.store(out + tl.arange(0, 512), a + b + c, eviction_policy="evict_first")

    x, out, at = sample((512,)), untouched((512,), device=device), (torch.arange(512) + 24) % 512
    kernel[(1,)](x.to(device), out, 24)
    assert_same(out, x[at] * 3 + x[at // 4])


def test_offsets_add_in_sixty_four_bits(device):
    @triton.jit
    def kernel(log, source, big):
        at = places((64,))
        log = record(log, tl.load(source - big.to(tl.int64) * 2 + big + (big + at)))
        log = record(log, tl.load(source + -(2**31) + (at.to(tl.uint32) + 2**31)))

    x = sample((64,))
    assert_all_same(run(kernel, device, x, 2**31 - 256), [x, x])


@pytest.mark.parametrize("dtype", FLOATS, ids=name)
def test_other_may_be_a_special_float(device, dtype):
    @triton.jit
    def kernel(log, source, n):
        at = tl.arange(0, 256)
        log = record(log, tl.load(source + at, mask=at < n, other=-0.0))
        log = record(log, tl.load(source + at, mask=at < n, other=float("nan")))
        log = record(log, tl.load(source + at, mask=at < n, other=float("-inf")))

    x = sample((32,), dtype)
    want = [torch.cat([x, torch.full((224,), other, dtype=dtype)]) for other in (-0.0, math.nan, -math.inf)]
    assert_all_same(run(kernel, device, x, 32, num_warps=1), want)


def test_negative_offsets_under_a_mask(device):
    @triton.jit
    def kernel(source, out, n):
        at = tl.program_id(0) * 128 + tl.arange(0, 128)
        total = tl.zeros((128,), tl.int32)
        for tap in range(-16, 17, 8):
            total += tl.load(source + at + tap, mask=(at + tap >= 0) & (at + tap < n))
        tl.store(out + at, total, mask=at < n)

    x, out = sample((208,)), untouched((208,), device=device)
    kernel[(2,)](x.to(device), out, 208, num_warps=1)
    assert_same(out, i32(torch.nn.functional.pad(x, (16, 16)).unfold(0, 33, 1)[:, ::8].sum(1)))


@pytest.mark.parametrize("base", [2**31 - 16, 2**31 - 3])
def test_index_that_wraps_before_it_is_cut_down(device, base):
    @triton.jit
    def kernel(log, source, base):
        source += 1024
        at = base + tl.arange(0, 256)
        log = record(log, tl.load(source + at.to(tl.int64) % 1000))
        log = record(log, tl.load(source + (at.to(tl.int64) >> 24)))
        log = record(log, tl.load(source + (at >> 24)))
        log = record(log, tl.load(source + at % 48))

    x, at = i32(range(2048)), i32(base + torch.arange(256)).long()
    want = [x[1024 + offset] for offset in (at.fmod(1000), at >> 24, at >> 24, at.fmod(48))]
    assert_all_same(run(kernel, device, x, base, num_warps=1), want)


@triton.jit
def half_masked_kernel(source, out, LANES: tl.constexpr, FIRST: tl.constexpr):
    at = tl.arange(0, LANES)
    loaded = tl.load(source + at, mask=(at >= FIRST) & (at != tl.program_id(0)), other=2)
    tl.store(out + LANES, tl.argmin(loaded, 0))
    tl.store(out + at, loaded)


@pytest.mark.parametrize(("lanes", "first"), [(8, 4), (8, 3), (16, 8), (4, 2)])
@pytest.mark.parametrize("dtype", [torch.int64, torch.float64, torch.int32], ids=str)
def test_a_mask_that_is_constant_in_part(device, dtype, lanes, first):
    out = torch.zeros(lanes + 1, dtype=torch.int32, device=device)
    half_masked_kernel[(1,)](torch.arange(10, 10 + lanes, dtype=dtype, device=device), out, lanes, first)
    assert out.tolist() == [*[2] * first, *range(10 + first, 10 + lanes), 0]
