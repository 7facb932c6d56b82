"""`break`, `continue` and `return` in loops, with tiles and memory in play."""

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, i32, record, run


@triton.jit
def first_row_above(x, rows, limit):
    for row in range(rows):
        tile = tl.load(x + row * 64 + tl.arange(0, 64))
        if tl.max(tile) > limit:
            return row, tile
    return -1, tl.zeros((64,), tl.int32)


def test_return_of_a_tile(device):
    @triton.jit
    def kernel(log, x, rows):
        for limit in (130, 999):
            row, tile = first_row_above(x, rows, limit)
            log = record(record(log, row), tile)

    x = torch.arange(256, dtype=torch.int32).view(4, 64)
    assert_all_same(run(kernel, device, x, 4), [i32(2), x[2], i32(-1), x[0] * 0])


def test_break_and_continue_skip_stores(device):
    @triton.jit
    def kernel(out, n):
        at, total = tl.arange(0, 32), tl.zeros((32,), tl.int32)
        for i in range(n):
            if i % 2 == 1:
                continue
            total += at + i
            if i >= 2 * tl.program_id(0):
                break
            tl.store(out + (tl.program_id(0) * 8 + i) * 32 + at, total)
        tl.store(out + (tl.program_id(0) * 8 + 7) * 32 + at, total)

    out, wanted = torch.zeros(5, 8, 32, dtype=torch.int32, device=device), torch.zeros(5, 8, 32, dtype=torch.int32)
    kernel[(5,)](out, 6)
    totals = [sum(torch.arange(32) + i for i in range(0, last + 1, 2)) for last in range(6)]
    for program in range(5):
        for i in range(0, min(2 * program, 6), 2):
            wanted[program, i] = totals[i]
        wanted[program, 7] = totals[min(2 * program, 5)]
    assert_same(out, wanted)


def test_a_while_loop_does_not_test_again_after_break(device):
    @triton.jit
    def kernel(log, x):
        i = 0
        while tl.load(x + i) > 0:
            i += 1
            if i == 3:
                i = 1 << 30
                break
        steps = 0
        while True:
            steps += 1
            if tl.load(x + steps) == 3:
                break
        record(record(log, i), steps)

    assert_all_same(run(kernel, device, i32([1, 2, 3])), [i32(1 << 30), i32(2)])


@pytest.mark.parametrize(
    "bounds", [(2**31 - 5, 2**31 - 1, 3), (4 - 2**31, -(2**31), -3), (-(2**31), 2**31 - 1, 2**30), (3, 2, 2)]
)
def test_a_counter_that_may_break_does_not_overflow(device, bounds):
    @triton.jit(do_not_specialize=[1, 2, 3])
    def kernel(log, start, stop, step):
        trips = 0
        for _ in range(start, stop, step):
            trips += 1
            if trips == 100:
                break
        record(log, trips)

    assert_all_same(run(kernel, device, *bounds), [i32(len(range(*bounds)))])
