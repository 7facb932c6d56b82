"""The instructions, fences and barriers that atomics come to."""

import re

import pytest
import rutile as triton
import rutile.language as tl
import torch


def ordered(code):
    """Global accesses, fences and barriers, in order and with repeats merged."""
    found = re.findall(r"\b(?:atom|red|fence)\.\S+|(?:ld|st)\.global(?:\.nc)?|bar\.sync", code.ptx)
    return [word.rstrip(";") for word, before in zip(found, [None, *found], strict=False) if word != before]


@triton.jit
def add_tile(total, x, SEM: tl.constexpr, KEEPS: tl.constexpr):
    at = tl.arange(0, 2048)
    found = tl.atomic_add(total + at, tl.load(x + at), sem=SEM)
    if KEEPS:
        tl.store(x + at, found)


@pytest.mark.parametrize(
    ("arch", "dtype", "operation"),
    [
        ("sm_90", torch.float32, "add.v4.f32"),
        ("sm_90", torch.bfloat16, "add.noftz.v4.bf16x2"),
        ("sm_90", torch.float64, "add.f64"),
        ("sm_90", torch.int64, "add.u64"),
        ("sm_80", torch.float32, "add.f32"),
        ("sm_80", torch.float16, "add.noftz.f16x2"),
    ],
)
@pytest.mark.parametrize("keeps", [False, True])
def test_additions_are_as_wide_as_the_gpu_allows_and_fetch_only_what_is_used(build, arch, dtype, operation, keeps):
    code = build(add_tile, dtype, dtype, "relaxed", keeps, arch=arch)
    assert set(re.findall(r"\b(?:atom|red|fence)\.\S+", code.ptx)) == {
        f"{'atom' if keeps else 'red'}.relaxed.gpu.global.{operation}"
    }


def test_ampere_adds_bf16_by_comparing_and_swapping(build):
    code = build(add_tile, torch.bfloat16, torch.bfloat16, "relaxed", True, arch="sm_80")
    assert code.count(r"atom\S+cas\.b16") == code.count(r"fma\.rn\.bf16") == 16


@pytest.mark.parametrize(
    ("sem", "after_the_load"),
    [
        ("release", "bar.sync fence.acq_rel.gpu red.relaxed.gpu.global.add.u32"),
        ("acq_rel", "bar.sync fence.acq_rel.gpu atom.relaxed.gpu.global.add.u32 fence.acq_rel.gpu"),
    ],
)
def test_the_instructions_of_a_tile_share_their_fences(build, sem, after_the_load):
    assert ordered(build(add_tile, torch.int32, torch.int32, sem, False))[1:] == after_the_load.split()


@triton.jit
def locked_sum(lock, total):
    while tl.atomic_cas(lock, 0, 1, sem="acquire") == 1:
        pass
    at = total + tl.arange(0, 1024)
    tl.store(at, tl.load(at) + 1)
    tl.atomic_xchg(lock, 0, sem="release")


def test_a_lock_that_one_thread_takes_covers_the_program(build):
    code = build(locked_sum, torch.int32, torch.float32)
    taken, released = "atom.acquire.gpu.global.cas.b32", "atom.release.gpu.global.exch.b32"
    assert ordered(code)[-6:] == [taken, "bar.sync", "ld.global", "st.global", "bar.sync", released]
    assert code.count(r"@%p\d+ atom") == 2


@triton.jit
def wait_between_loads(before, flag, after, out):
    at = tl.arange(0, 512)
    first = tl.load(before + at)
    while tl.atomic_add(flag, 0, sem="acquire") == 0:
        pass
    tl.store(out + at, first + tl.load(after + at))


def test_only_loads_before_a_wait_may_be_incoherent(build):
    code = build(wait_between_loads, torch.float32, torch.int32, torch.float32, torch.float32)
    assert [word for word in ordered(code) if word.startswith("ld")] == ["ld.global.nc", "ld.global"]
