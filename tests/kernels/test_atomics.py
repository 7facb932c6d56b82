"""Atomic updates, through pointers and through descriptors."""

import functools

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, i32, places, record, run
from .dtypes import name, sample

UPDATES = {
    "add": (torch.add, [torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    "min": (torch.minimum, [torch.int32, torch.float32]),
    "max": (torch.maximum, [torch.int64, torch.float64]),
    "and": (torch.bitwise_and, [torch.int32]),
    "or": (torch.bitwise_or, [torch.int64]),
    "xor": (torch.bitwise_xor, [torch.int32]),
}


@pytest.mark.parametrize("op, dtype", [(op, dtype) for op in UPDATES for dtype in UPDATES[op][1]], ids=name)
def test_lanes_and_programs_all_count(device, op, dtype):
    @triton.jit
    def kernel(total, x, UPDATE: tl.constexpr):
        at = places((2, 10))
        UPDATE(total + at % 10, tl.load(x + tl.program_id(0) * 20 + at), mask=at % 10 < 9, sem="relaxed")

    x = (sample((7, 10)) // 2).to(dtype)
    total, wanted = x[6].to(device, copy=True), functools.reduce(UPDATES[op][0], x)
    wanted[9] = x[6, 9]
    kernel[(3,)](total, x.to(device), getattr(tl, f"atomic_{op}"))
    assert_same(total, wanted)


def test_each_gives_what_it_found(device):
    @triton.jit
    def kernel(log, x):
        at = tl.arange(0, 4)
        log = record(log, tl.atomic_add(x + at, 10, mask=at != 1, scope="cta"))
        log = record(log, (x + at).atomic_cas(12, at * 100, sem="acquire", scope="sys"))
        log = record(log, tl.atomic_xchg(x + 3, -1, sem="release"))
        log = record(log, tl.load(x + at))

    wanted = [[5, 0, 2, 3], [15, 1, 12, 13], 13, [15, 1, 200, -1]]
    assert_all_same(run(kernel, device, i32([5, 1, 2, 3])), list(map(i32, wanted)))


def test_a_lock_guards_plain_accesses(device):
    @triton.jit
    def kernel(total, lock):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        at = total + tl.arange(0, 256)
        tl.store(at, tl.load(at) + tl.program_id(0))
        tl.atomic_xchg(lock, 0)

    total = torch.zeros(256, device=device)
    kernel[(20,)](total, i32([0]).to(device))
    assert_same(total, torch.full((256,), 190.0))


@pytest.mark.parametrize(
    "op, dtype",
    [("add", torch.float32), ("xor", torch.int32), ("min", torch.float16), ("max", torch.bfloat16)],
    ids=name,
)
def test_a_descriptor_updates_what_lies_inside(device, op, dtype):
    @triton.jit
    def kernel(total, x, METHOD: tl.constexpr):
        descriptor = tl.make_tensor_descriptor(total, [5, 13], [16, 1], [4, 8])
        getattr(descriptor, METHOD)([2, 8], tl.load(x + tl.program_id(0) * 32 + places((4, 8))))

    x, wanted = sample((2, 4, 8), dtype), sample((6, 16), dtype, 1)
    total = wanted.to(device, copy=True)
    wanted[2:5, 8:13] = functools.reduce(UPDATES[op][0], x[:, :3, :5], wanted[2:5, 8:13])
    kernel[(2,)](total, x.to(device), f"atomic_{op}")
    assert_same(total, wanted)


def test_a_descriptor_gathers_and_scatters_rows(device):
    @triton.jit
    def kernel(out, x, rows):
        rows = tl.load(rows + tl.arange(0, 4))
        picked = tl.make_tensor_descriptor(x, [6, 10], [12, 1], [1, 8]).gather(rows, 4)
        tl.make_tensor_descriptor(out, [5, 8], [8, 1], [1, 8]).scatter(picked, tl.arange(2, 6), 0)

    x, out = sample((6, 12), torch.float32), torch.ones(6, 8, device=device)
    kernel[(1,)](out, x.to(device), i32([5, -1, 0, 2]).to(device))
    wanted = torch.ones(6, 8)
    wanted[2:5] = 0
    wanted[2, :6], wanted[4, :6] = x[5, 4:10], x[0, 4:10]
    assert_same(out, wanted)
