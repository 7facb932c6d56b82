"""Grids of programs, and the number of warps that runs each."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .checks import assert_all_same, assert_same, i32, places, record, run
from .dtypes import name, sample


@triton.jit
def visit(out):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(axis=2)
    slot = out + ((z * tl.num_programs(1) + y) * tl.num_programs(0) + x) * 4
    tl.store(slot, x)
    tl.store(slot + 1, y)
    tl.store(slot + 2, z)
    tl.store(slot + 3, tl.load(slot + 3) + tl.num_programs(2))


@pytest.mark.parametrize("grid", [(1,), (1031,), (3, 5), (1, 7), (4, 3, 5), (1, 1, 6)], ids=name)
def test_each_program_runs_once(device, grid):
    xs, ys, zs = (*grid, 1, 1)[:3]
    out = torch.zeros(xs * ys * zs, 4, dtype=torch.int32, device=device)
    visit[grid](out, num_warps=1)
    assert out.tolist() == [[x, y, z, zs] for z, y, x in itertools.product(range(zs), range(ys), range(xs))]


@pytest.mark.parametrize("grid", [(0,), (3, 0), (2, 2, 0)], ids=name)
def test_empty_grid_runs_nothing(device, grid):
    out = torch.full((16,), 9, dtype=torch.int32, device=device)
    visit[grid](out)
    assert out.tolist() == [9] * 16


@triton.jit
def increment(data, n, BLOCK: tl.constexpr = 64):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(data + at, tl.load(data + at, mask=at < n) + 1, mask=at < n)


@pytest.mark.parametrize("n", [0, 1, 1000])
def test_grid_as_a_function_a_list_or_too_few_programs(device, n):
    data = torch.zeros(n, dtype=torch.int32, device=device)
    increment[lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),)](data, n)
    increment[lambda meta: (triton.cdiv(meta["data"].numel(), meta["BLOCK"]),)](n=n, data=data, BLOCK=128)
    increment[[3]](data, n)
    assert data.tolist() == [3] * n


def test_threads_compile_and_launch_at_once(device):
    def launch(index):
        data = torch.full((200,), index, dtype=torch.int32, device=device)
        increment[(2,)](data, 200, BLOCK=2 ** (3 + index % 4))
        return data.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(launch, range(12))) == [[index + 1] * 200 for index in range(12)]


def test_programs_keep_their_tiles_apart(device):
    @triton.jit
    def kernel(source, out):
        at = tl.program_id(0) * 1024 + places((32, 32))
        x = tl.load(source + at)
        tl.store(out + at, x.T - tl.sum(x))

    x = sample((96, 32, 32))
    out = torch.zeros_like(x, device=device)
    kernel[(96,)](x.to(device), out)
    assert_same(out, i32(x.mT - x.sum((1, 2), keepdim=True)))


@pytest.mark.parametrize("shape", [(2, 4), (16, 32), (32, 128)], ids=name)
@pytest.mark.parametrize("num_warps", [1, 2, 8, 16, 32])
def test_number_of_warps_changes_no_result(device, num_warps, shape):
    @triton.jit
    def kernel(log, data, SHAPE: tl.constexpr):
        x = tl.load(data + places(SHAPE))
        tl.store(data + places(SHAPE), x + 1)
        log = record(log, tl.load(data + places(SHAPE).T))
        log = record(log, tl.sum(x, 0))
        log = record(log, tl.argmax(x, 1))
        log = record(log, tl.sum(x))
        log = record(log, tl.cumsum(x, 0, reverse=True) + tl.cumsum(x, 1))

    x = sample(shape)
    want = [x.T + 1, x.sum(0), x.argmax(1), x.sum(), x.flip(0).cumsum(0).flip(0) + x.cumsum(1)]
    assert_all_same(run(kernel, device, x, shape, num_warps=num_warps), [i32(value) for value in want])


def test_grid_that_is_worth_sharing_among_threads(device):
    @triton.jit
    def kernel(source, out):
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        total = tl.sum(tl.load(source + tl.arange(0, 2048)) ^ (x * 100 + y * 10 + z))
        tl.store(out + (x * 5 + y) * 3 + z, total)

    source, out = sample((2048,)), torch.zeros(13, 5, 3, dtype=torch.int32, device=device)
    kernel[(13, 5, 3)](source.to(device), out)
    x, y, z = torch.meshgrid(*map(torch.arange, out.shape), indexing="ij")
    assert_same(out, i32((source ^ (x * 100 + y * 10 + z)[..., None]).sum(3)))


def test_program_waits_for_the_one_before_it(device):
    @triton.jit
    def kernel(source, totals):
        program = tl.program_id(0)
        own = tl.sum(tl.load(source + program * 4096 + tl.arange(0, 4096)))
        before = tl.load(totals + program, volatile=True)
        while before < 0:
            before = tl.load(totals + program, volatile=True)
        tl.store(totals + program + 1, before + own)

    x, totals = sample((24, 4096)).abs(), i32([0] + [-1] * 24).to(device)
    kernel[(24,)](x.to(device), totals)
    assert_same(totals[1:], i32(x.sum(1).cumsum(0)))
