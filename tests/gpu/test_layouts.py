"""Which accesses, shuffles and trips through shared memory a kernel comes to."""

import pytest
import rutile as triton
import rutile.language as tl
import torch


def tensors(*dtypes):
    return [torch.empty(64, dtype=dtype) for dtype in dtypes]


@triton.jit
def copy(src, dst, n):
    at = tl.program_id(0) * 2048 + tl.arange(0, 2048)
    tl.store(dst + at, tl.load(src + at, mask=at < n), mask=at < n)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.bfloat16, torch.float32])
def test_aligned_copy_moves_whole_vectors_from_one_address(build, dtype):
    code = build(copy, *tensors(dtype, dtype), 4096)
    assert code.accesses("global") == {"ld.global.nc.v4.u32", "st.global.v4.u32"}
    assert code.count("prmt") == 0
    assert code.count(r"add\.s64") == 2


def test_mask_that_may_end_anywhere_splits_the_vectors(build):
    code = build(copy, *tensors(torch.float32, torch.float32), 4095)
    assert code.accesses("global") == {"ld.global.nc.u32", "st.global.u32"}
    assert code.count(r"add\.s64") == 2


def test_tiles_of_two_widths_share_a_layout(build):
    code = build(copy, *tensors(torch.float32, torch.bfloat16), 4096)
    assert code.accesses("global") == {"ld.global.nc.v4.u32", "st.global.v2.u32"}
    assert code.count("shared|shfl") == 0
    assert code.count(r"cvt\.rn\.bf16x2") == 8


def test_storage_that_is_written_is_not_read_through_the_read_only_cache(build):
    (x,) = tensors(torch.float32)
    assert build(copy, x, x, 4096).count(r"\.nc") == 0


@triton.jit
def normalise(src, gain, dst, ROWS: tl.constexpr, COLS: tl.constexpr):
    col = tl.arange(0, COLS)[None, :]
    at = tl.arange(0, ROWS)[:, None] * COLS + col
    x = tl.load(src + at).to(tl.float32)
    weight = tl.exp(x - tl.max(x, 1)[:, None])
    tl.store(dst + at, weight / tl.sum(weight, 1)[:, None] * tl.load(gain + col))


@pytest.mark.parametrize(("rows", "cols", "barriers"), [(1, 4096, 2), (4, 512, 0), (64, 32, 0)])
def test_reductions_take_one_barrier_each_unless_a_warp_can_hold_whole_rows(build, rows, cols, barriers):
    code = build(normalise, *tensors(*[torch.bfloat16] * 3), rows, cols)
    assert code.count(r"bar\.sync") == barriers
    assert code.accesses("global") == {"ld.global.nc.v4.u32", "st.global.v4.u32"}


@triton.jit
def transpose(src, dst, rows, cols, N: tl.constexpr):
    r, c = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
    inside = (r < rows) & (c < cols)
    tl.store(dst + c * rows + r, tl.load(src + r * cols + c, mask=inside), mask=inside)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_transposition_converts_the_data_and_recomputes_the_rest(build, dtype):
    code = build(transpose, *tensors(dtype, dtype), 256, 256, 64)
    assert code.accesses("global") == {"ld.global.nc.v4.u32", "st.global.v4.u32"}
    assert code.outline() == "load barrier store"
    assert code.count(r"bar\.sync") == 1


@triton.jit
def gather(table, rows, dst):
    r, c = tl.arange(0, 16), tl.arange(0, 128)[None, :]
    tl.store(dst + r[:, None] * 128 + c, tl.load(table + tl.load(rows + r)[:, None] * 128 + c))


def test_indices_are_loaded_by_the_threads_that_use_them(build):
    code = build(gather, *tensors(torch.float32, torch.int64, torch.float32))
    assert code.count("shared|shfl") == 0
    assert {"ld.global.nc.v4.u32", "st.global.v4.u32"} <= code.accesses("global")


@triton.jit
def accumulate(src, dst, trips):
    at = tl.arange(0, 1024)
    total, pointers = tl.zeros((1024,), tl.float32), src + at
    for trip in range(trips):
        if trip % 3 == 0:
            total += tl.load(pointers)
        pointers += 1024
    tl.store(dst + at, total)


def test_layouts_pass_through_loops_and_branches(build):
    code = build(accumulate, *tensors(torch.float32, torch.float32), 5)
    assert code.accesses("global") == {"ld.global.nc.v4.u32", "st.global.v4.u32"}
    assert code.count(r"shared|shfl|div\.|rem\.") == 0


@triton.jit
def centre(src, dst, n):
    at = tl.program_id(0) * n + tl.arange(0, 4096)
    x = tl.load(src + at)
    tl.store(dst + at, x - tl.sum(x))


def test_only_programs_that_wait_fetch_for_later_ones(build):
    arguments = *tensors(torch.float32, torch.float32), 4096
    code = build(centre, *arguments)
    assert code.count("prefetch") == code.count(r"ld\.global") == 8
    assert build(copy, *arguments).count("prefetch") == 0


@triton.jit
def gather_banded(src, dst, M, N, row, BM: tl.constexpr, BN: tl.constexpr, BAND: tl.constexpr):
    per_band = BAND * tl.cdiv(N, BN)
    band, place = tl.program_id(0) // per_band, tl.program_id(0) % per_band
    height = min(tl.cdiv(M, BM) - band * BAND, BAND)
    m = (band * BAND + place % height) * BM + tl.arange(0, BM)
    n = (place // height) * BN + tl.arange(0, BN)
    tile = tl.load(src + (m % M)[:, None] * row + (n % N)[None, :])
    tl.store(dst + m[:, None] * N + n[None, :], tile, mask=(m[:, None] < M) & (n[None, :] < N))


def test_indices_that_a_remainder_keeps_in_bounds_still_move_whole_vectors(build):
    code = build(gather_banded, *tensors(torch.bfloat16, torch.bfloat16), 4000, 4096, 4096, 32, 64, 8)
    assert code.accesses("global") == {"ld.global.nc.v4.u32", "st.global.v4.u32"}
