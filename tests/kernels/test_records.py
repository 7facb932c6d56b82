"""Named tuples and aggregates."""

from typing import NamedTuple

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, i32, record, run


class Row(NamedTuple):
    start: torch.Tensor
    count: int
    step: int = 1

    @triton.jit
    def load(self, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        return tl.load(self.start + at * self.step, at < self.count)


def test_named_tuples_are_passed_made_and_carried(device):
    @triton.jit
    def kernel(log, row, trips):
        log = record(log, row.load(4))
        moving = Row(count=row.count + 1, start=row[0])
        for _ in range(trips):
            moving = Row(moving.start + 1, *moving[1:])
        tl.static_assert(isinstance(moving, Row) and isinstance(moving, tuple) and not isinstance((1, 2), Row))
        record(log, moving.load(4))

    row = Row(torch.arange(10, 20, dtype=torch.int32, device=device), 2, 3)
    assert_all_same(run(kernel, device, row, 5), [i32([10, 13, 0, 0]), i32([15, 16, 17, 0])])


@tl.core._aggregate
class Running:
    total: tl.tensor
    WIDTH: tl.constexpr

    def __init__(self, total, doubled=False):
        self.total = total
        self.WIDTH = tl.constexpr(total.shape[0])
        if doubled:
            self.WIDTH = self.twice()

    @triton.constexpr_function
    def twice(self):
        return 2 * self.WIDTH

    @staticmethod
    @triton.jit
    def empty(WIDTH: tl.constexpr):
        return Running(tl.zeros((WIDTH,), tl.int32))

    @triton.jit
    def __add__(self, step):
        return Running(self.total + step * tl.arange(0, self.WIDTH))

    def __getitem__(self, at, _semantic=None):
        return self.total[at]

    @triton.jit
    def reset(self):
        self.total = 0


def test_aggregates_keep_their_constants_through_loops(device):
    @triton.jit
    def kernel(log, trips):
        running = Running.empty(4)
        for i in range(trips):
            if i != 2:
                running += i
        log = record(record(log, running.total), running[3])
        record(log, tl.arange(0, Running(running.total, doubled=True).WIDTH))

    assert_all_same(run(kernel, device, 5), [i32([0, 8, 16, 24]), i32(24), i32(range(8))])


def test_only_init_assigns_to_fields():
    @triton.jit
    def kernel(log):
        Running.empty(4).reset()

    with pytest.raises(triton.CompilationError, match=r"only a variable can be assigned to(.|\n)*self.total = 0"):
        run(kernel, "cpu")
