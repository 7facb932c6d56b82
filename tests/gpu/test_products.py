"""Which units and pipelines a product comes to."""

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile.errors import OutOfResources


@triton.jit
def matmul(a, b, out, rows, K, M: tl.constexpr, N: tl.constexpr, BK: tl.constexpr, GATHER: tl.constexpr):
    m, n, k = tl.arange(0, M), tl.arange(0, N), tl.arange(0, BK)
    left = a + (tl.load(rows + m) if GATHER else m)[:, None] * K + k[None, :]
    right = b + n[None, :] * K + k[:, None]
    acc = tl.dot(tl.load(left), tl.load(right))
    for _ in range(BK, K, BK):
        left, right = left + BK, right + BK
        acc = tl.dot(tl.load(left), tl.load(right), acc, out_dtype=acc.dtype)
    tl.store(out + m[:, None] * N + n[None, :], acc)


def arguments(dtype, tile, gather=True):
    a, b = torch.empty(64, dtype=dtype), torch.empty(64, dtype=dtype)
    return a, b, torch.empty(64), torch.empty(64, dtype=torch.int32), 4096, *tile, gather


@pytest.mark.parametrize(
    ("arch", "dtype", "rows", "instruction"),
    [
        ("sm_90", torch.bfloat16, 64, r"wgmma\S+m64n64k16\.f32\.bf16"),
        ("sm_90", torch.float32, 64, r"wgmma\S+m64n64k8\.f32\.tf32"),
        ("sm_90", torch.int8, 64, r"wgmma\S+m64n64k32\.s32\.s8"),
        ("sm_90", torch.float8_e4m3fn, 64, r"wgmma\S+m64n64k32\.f32\.e4m3"),
        ("sm_90", torch.float16, 16, r" mma\S+m16n8k16"),
        ("sm_80", torch.float16, 64, r" mma\S+m16n8k16"),
        ("sm_120", torch.int8, 64, r" mma\S+m16n8k32"),
    ],
)
def test_gathered_rows_are_copied_ahead_to_the_fastest_unit(build, arch, dtype, rows, instruction):
    code = build(matmul, *arguments(dtype, (rows, 64, 64)), arch=arch)
    assert code.count(instruction) > 0
    assert code.count(r"cp\.async\.cg") > 0
    assert (code.count("ldmatrix") > 0) == (code.count("wgmma") == 0)


def test_a_product_runs_on_into_the_next_trip(build):
    code = build(matmul, *arguments(torch.float16, (128, 128, 64)), num_warps=8)
    assert code.count(r"wait_group\S+ 1;") == 1


@pytest.mark.parametrize(("tile", "warps"), [((64, 256, 64), 4), ((256, 128, 32), 16), ((256, 128, 32), 32)])
def test_wgmma_fits_the_registers_of_a_launch(build, tile, warps):
    assert build(matmul, *arguments(torch.float16, tile), num_warps=warps, may_spill=warps == 32).count("wgmma") > 0


def test_stages_give_way_before_a_kernel_is_refused(build):
    build(matmul, *arguments(torch.float16, (128, 128, 256)), num_warps=8, num_stages=8, may_spill=True)
    with pytest.raises(OutOfResources, match="shared memory"):
        build(matmul, *arguments(torch.float16, (128, 128, 512)), num_warps=8)


@triton.jit
def square_when_ready(a, out, ready, K, WAITS: tl.constexpr):
    i = tl.arange(0, 64)
    if WAITS:
        while tl.load(ready, volatile=True) == 0:
            pass
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 64):
        tile = tl.load(a + k + i[:, None] * K + i[None, :])
        acc = tl.dot(tile, tile, acc)
    tl.store(out + i[:, None] * 64 + i[None, :], acc)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("waits", [False, True])
def test_nothing_is_read_ahead_of_a_wait(build, arch, waits):
    a, _, out, ready, depth, *_ = arguments(torch.float16, ())
    code = build(square_when_ready, a, out, ready, depth, waits, arch=arch)
    assert (code.count(r"cp\.async|ld\.global\S*\.nc") == 0) == waits
