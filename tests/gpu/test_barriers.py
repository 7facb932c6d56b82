"""Barriers stand where the order of memory needs them, and nowhere else."""

import pytest
import rutile as triton
import rutile.language as tl
import torch


@triton.jit
def in_place(x, y, n):
    at = x + tl.arange(0, 1024)
    tl.store(at, tl.load(at) + 1)


@triton.jit
def shifted(x, y, n):
    at = x + tl.arange(0, 1024)
    tl.store(at + 4, tl.load(at))


@triton.jit
def apart(x, y, n):
    at = tl.arange(0, 1024)
    tl.store(y + at + 4, tl.load(x + at))


@triton.jit
def halves_swapped(x, y, n):
    at = tl.arange(0, 16)[:, None] * 128 + tl.arange(0, 64)[None, :]
    low, high = tl.load(x + at), tl.load(x + at + 64)
    tl.store(x + at, high)
    tl.store(x + (at + 64), low)


@triton.jit
def scalar_in_place(x, y, n):
    tl.store(x, tl.load(x) + 1)


@triton.jit
def scalars_of_one_thread(x, y, n):
    for i in range(n):
        tl.store(x + i % 2, i)


@triton.jit
def trips_apart(x, y, n):
    for first in range(0, n, 1024):
        at = x + first + tl.arange(0, 1024)
        tl.store(at, tl.load(at) + 1)


@triton.jit
def trips_apart_by_the_grid(x, y, n):
    for first in range(tl.program_id(0) * 1024, n, tl.num_programs(0) * 1024):
        tl.store(x + first + tl.arange(0, 1024), first)


@triton.jit
def trips_apart_by_a_moving_pointer(x, y, n):
    at = x + tl.arange(0, 1024)
    for trip in range(n):
        tl.store(at, trip)
        at += 1024


@triton.jit
def trips_overlap(x, y, n):
    for first in range(0, n, 512):
        tl.store(x + first + tl.arange(0, 1024), first)


@triton.jit
def loop_after_a_load(x, y, n):
    last = tl.load(x + n)
    for first in range(0, n, 1024):
        tl.store(x + first + tl.arange(0, 1024), last)


@triton.jit
def two_reductions_a_trip(x, y, n):
    total = 0.0
    for first in range(0, n, 1024):
        part = tl.load(x + first + tl.arange(0, 1024))
        total += tl.sum(part - tl.max(part))
    tl.store(y, total)


@pytest.mark.parametrize(
    ("kernel", "outline", "barriers"),
    [
        (in_place, "load store", 0),
        (shifted, "load barrier store", 1),
        (apart, "load store", 0),
        (halves_swapped, "load store", 0),
        (scalar_in_place, "load barrier store", 1),
        (scalars_of_one_thread, "[ store ]", 0),
        (trips_apart, "[ load store ]", 0),
        (trips_apart_by_the_grid, "[ store ]", 0),
        (trips_apart_by_a_moving_pointer, "[ store ]", 0),
        (trips_overlap, "[ barrier store ]", 1),
        (loop_after_a_load, "load barrier [ store ]", 1),
        (two_reductions_a_trip, "[ load barrier ] store", 2),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_barriers(build, kernel, outline, barriers):
    code = build(kernel, torch.empty(64), torch.empty(64), 4096)
    assert (code.outline(), code.count(r"bar\.sync")) == (outline, barriers)
