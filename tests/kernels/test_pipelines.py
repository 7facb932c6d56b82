"""Loops of products whose programs share their loads, store in the background, or start in another order."""

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_same
from .dtypes import name
from .matrices import E4M3, on_hopper_too, product, small

pytestmark = on_hopper_too

f16, bf16, f32 = torch.float16, torch.bfloat16, torch.float32
# Only a large grid gets clusters, so these have so many rows, all idle but the first.
ROWS = 132


@triton.jit
def corner(tile, M, N, BLOCK: tl.constexpr, BAND: tl.constexpr):
    across = tl.cdiv(N, BLOCK[1])
    m, n = tile // across, tile % across
    if BAND > 1:
        m, n = tl.swizzle2d(m, n, tl.cdiv(M, BLOCK[0]), across, BAND)
    return m * BLOCK[0], n * BLOCK[1]


@triton.jit
def banded_kernel(a, b, out, M, N, K, b_strides, out_strides, BLOCK: tl.constexpr, BAND: tl.constexpr):
    if tl.program_id(1) > 0:
        return
    top, left = corner(tl.program_id(0), M, N, BLOCK, BAND)
    m, n = top + tl.arange(0, BLOCK[0])[:, None], left + tl.arange(0, BLOCK[1])[None, :]
    acc = tl.zeros(BLOCK[:2], tl.float32)
    for done in range(0, K, BLOCK[2]):
        k = done + tl.arange(0, BLOCK[2])
        x = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K))
        y = tl.load(b + k[:, None] * b_strides[0] + n * b_strides[1], (k[:, None] < K) & (n < N))
        acc = tl.dot(x, y, acc)
    tl.store(out + m * out_strides[0] + n * out_strides[1], acc, (m < M) & (n < N))


def check_banded(device, mnk, dtype=f16, result=f32, block=(64, 32, 64), band=2, flipped="", rows=1, **options):
    """The result lies inside a larger tensor, whose other elements must stay."""
    m, n, k = mnk
    a = small((m, k), dtype).to(device)
    b = small((n, k), dtype, 1).to(device).T if "b" in flipped else small((k, 256), dtype, 1).to(device)[:, :n]
    whole = torch.full((272, 272), 3.0).to(result).to(device)
    whole = whole.T if "out" in flipped else whole
    want, out = whole.to("cpu", copy=True), whole[16 : 16 + m, 16 : 16 + n]
    want[16 : 16 + m, 16 : 16 + n] = product(a, b, result)
    grid = (triton.cdiv(m, block[0]) * triton.cdiv(n, block[1]), rows)
    banded_kernel[grid](a, b, out, m, n, k, b.stride(), out.stride(), block, band, **options)
    assert_same(whole.double(), want.double())


@pytest.mark.parametrize("band", [1, 2])
@pytest.mark.parametrize("mn", [(128, 64), (100, 48), (192, 64), (128, 96), (64, 32)], ids=name)
def test_neighbours_share_rows_columns_or_nothing(device, mn, band):
    check_banded(device, (*mn, 1040), band=band, rows=ROWS)


@pytest.mark.parametrize(
    "dtype, block, flipped, warps",
    [(bf16, (128, 128, 32), "", 8), (f16, (64, 16, 64), "b", 4), (f32, (64, 32, 32), "b", 4)],
    ids=name,
)
def test_shared_tiles_of_several_shapes(device, dtype, block, flipped, warps):
    check_banded(device, (2 * block[0], block[1], 1024), dtype, f32, block, flipped=flipped, rows=ROWS, num_warps=warps)


@pytest.mark.parametrize("flipped", ["", "b", "b out"])
@pytest.mark.parametrize(
    "block, warps",
    [
        ((64, 192, 32), 4),
        ((128, 192, 64), 8),
        ((64, 192, 32), 8),
        ((64, 96, 128), 4),
        ((96, 40, 32), 4),
        ((64, 64, 48), 4),
    ],
    ids=name,
)
def test_tiles_that_are_no_power_of_two(device, block, warps, flipped):
    check_banded(device, (130, 208, 144), result=f16, block=block, flipped=flipped, num_warps=warps)


@pytest.mark.parametrize("result", [f16, bf16, f32, torch.float64], ids=name)
@pytest.mark.parametrize("flipped", ["b", "b out"])
@pytest.mark.parametrize("mn", [(77, 43), (80, 48)], ids=name)
def test_results_end_within_a_vector_or_with_one(device, result, flipped, mn):
    check_banded(device, (*mn, 96), result=result, block=(64, 64, 32), flipped=flipped)


@pytest.mark.parametrize("columns", [50, 48])
def test_results_of_one_byte(device, columns):
    check_banded(device, (70, columns, 32), result=E4M3, block=(128, 64, 32), flipped="b")


@pytest.mark.parametrize("block, warps", [((16, 32, 32), 4), ((32, 32, 32), 1), ((64, 128, 16), 8)], ids=name)
def test_results_of_few_warps_and_of_many(device, block, warps):
    check_banded(device, (64, 128, 64), result=f16, block=block, num_warps=warps, num_stages=2)


@triton.jit
def persistent_kernel(a, b, out, M, N, K, rows, shift, pace):
    """Each tile goes `shift` rows further down, and `pace` times as far to the right as it belongs."""
    if tl.program_id(1) > 0:
        return
    left = tl.make_tensor_descriptor(a, [M, K], [K, 1], [64, 64])
    right = tl.make_tensor_descriptor(b, [K, N], [N, 1], [64, 32])
    result = tl.make_tensor_descriptor(out, [rows, N], [N, 1], [64, 32])
    for tile in range(tl.program_id(0), tl.cdiv(M, 64) * tl.cdiv(N, 32), tl.num_programs(0)):
        m, n = corner(tile, M, N, (64, 32), 2)
        acc = tl.zeros((64, 32), tl.float32)
        for k in range(0, K, 64):
            acc = tl.dot(left.load([m, k]), right.load([k, n]), acc)
        result.store([m + shift, n * pace], acc)


def check_persistent(device, programs, k, rows=128, shift=0, pace=1):
    a, b, out = small((128, k), bf16), small((k, 96), bf16, 1), torch.zeros(128, 96, dtype=bf16, device=device)
    persistent_kernel[(programs, ROWS)](a.to(device), b.to(device), out, 128, 96, k, rows, shift, pace)
    want, tiles = torch.zeros(384, 96, dtype=bf16), product(a, b, bf16).split(32, 1)
    for column, tile in enumerate(tiles):
        want[128 + shift : 256 + shift, 32 * column * pace :][:, :32] = tile
    want[128 + rows :] = 0
    assert_same(out, want[128:256])


@pytest.mark.parametrize("programs", [2, 3, 4, 8])
def test_programs_take_unequal_numbers_of_tiles(device, programs):
    check_persistent(device, programs, 1024)


@pytest.mark.parametrize("rows, shift", [(128, -5), (128, 70), (0, 0), (1, 0)])
def test_stored_tiles_start_or_end_outside(device, rows, shift):
    check_persistent(device, 2, 64, rows, shift)
    # What was stored to an empty tensor does not come back from one.
    a, out = torch.empty(0, dtype=bf16, device=device), torch.ones(64, 32, dtype=f32, device=device)
    square_kernel[(1,)](a, out, 0, 1)
    assert_same(out, torch.zeros(64, 32))


@triton.jit
def square_kernel(a, out, rows, trips):
    source, acc = tl.make_tensor_descriptor(a, [rows, 32], [32, 1], [64, 32]), tl.zeros((64, 32), tl.float32)
    for trip in range(trips + 1):
        acc = tl.dot(source.load([trip * 64, 0]), tl.full((32, 32), 1, tl.bfloat16), acc)
    tl.store(out + tl.arange(0, 64)[:, None] * 32 + tl.arange(0, 32), acc)


def test_the_last_store_to_a_place_stays(device):
    check_persistent(device, 2, 64, pace=0)


@triton.jit
def summed(left, right, m, K):
    acc = tl.zeros((64, 128), tl.float32)
    for k in range(0, K, 32):
        acc = tl.dot(left.load([m, k]), right.load([k, 0]), acc)
    return acc


@triton.jit
def addend_kernel(a, b, c, side, out, M, K, NESTED: tl.constexpr):
    """Something that needs shared memory comes between a loop of products and an addend, or that and a store."""
    left = tl.make_tensor_descriptor(a, [M, K], [K, 1], [64, 32])
    right = tl.make_tensor_descriptor(b, [K, 128], [128, 1], [32, 128])
    addend = tl.make_tensor_descriptor(c, [M, 128], [128, 1], [64, 128])
    result = tl.make_tensor_descriptor(out, [M, 128], [128, 1], [64, 128])
    if NESTED:
        for m in range(0, M, 64):
            acc = summed(left, right, m, K) + addend.load([m, 0])
            if m > 0:
                acc += summed(left, right, m, K) + addend.load([m, 0])
            result.store([m, 0], acc)
    else:
        m = tl.program_id(0) * 64
        acc = summed(left, right, m, K)
        tl.make_tensor_descriptor(side, [M, 128], [128, 1], [64, 128]).store([m, 0], acc)
        result.store([m, 0], acc + addend.load([m, 0]))


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("dtype", [f16, f32], ids=name)
def test_addends_and_stores_take_turns_with_shared_memory(device, dtype, nested):
    a, b, c = small((128, 96), f16), small((96, 128), f16, 1), small((128, 128), dtype, 2)
    side, out = torch.zeros(128, 128, device=device), torch.zeros_like(c, device=device)
    given = [it.to(device) for it in (a, b, c)]
    addend_kernel[(1 if nested else 2,)](*given, side, out, 128, 96, nested, num_stages=2)
    want = product(a, b, dtype) + c
    want[64:] *= 1 + nested
    assert_same(out, want)
    assert_same(side, torch.zeros(128, 128) if nested else product(a, b, f32))


@triton.jit
def triangle_kernel(a, b, out, FALLS: tl.constexpr):
    """Each program sums the blocks before its own, or from its own on."""
    x, y, count = tl.program_id(0), tl.program_id(1), tl.num_programs(0)
    i, j = tl.arange(0, 64)[:, None], tl.arange(0, 16)
    right, acc = tl.load(b + (y * 16 + j[:, None]) * 16 + j), tl.zeros((64, 16), tl.float32)
    for first in range(x * 64 if FALLS else 0, count * 64 if FALLS else x * 64, 64):
        acc = tl.dot(tl.load(a + (first + i) * 16 + j), right, acc)
    place = (tl.program_id(2) * tl.num_programs(1) + y) * count + x
    tl.store(out + (place * 64 + i) * 16 + j, acc)


@pytest.mark.parametrize("falls", [False, True])
@pytest.mark.parametrize("grid", [(3, 11, 1), (4, 1, 2), (1, 8, 1)], ids=name)
def test_every_program_of_unequal_ones_runs_once(device, grid, falls):
    a, b = small((grid[0], 64, 16), f16), small((grid[1], 1, 16, 16), f16, 1)
    out = torch.full((*grid[::-1], 64, 16), torch.nan, device=device)
    triangle_kernel[grid](a.to(device), b.to(device), out, falls)
    blocks = product(a, b, f32)
    before = blocks.cumsum(1) - blocks
    assert_same(out, (blocks.sum(1, keepdim=True) - before if falls else before).expand_as(out))


@triton.jit
def tally_kernel(a, b, tallies, K):
    m, k = tl.arange(0, 64)[:, None], tl.arange(0, 32)
    acc = tl.zeros((64, 32), tl.float32)
    for done in range(0, K, 32):
        acc = tl.dot(tl.load(a + m * K + done + k[None, :]), tl.load(b + (done + k[:, None]) * 32 + k[None, :]), acc)
    for _ in range(K // 32):
        tl.atomic_add(tallies + m % 4 + k[None, :] * 0, acc)


def test_lanes_of_an_atomic_meet_beside_a_pipeline(device):
    a, b, tallies = small((64, 64), f16).to(device), small((64, 32), f16, 1).to(device), torch.zeros(4, device=device)
    tally_kernel[(1,)](a, b, tallies, 64)
    assert_same(tallies, 2 * product(a, b, f32).view(16, 4, 32).sum((0, 2)))
