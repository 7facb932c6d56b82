"""Joins, splits, gathers and sorts stay out of shared memory where their layouts allow."""

import pytest
import rutile as triton
import rutile.language as tl
import torch


@triton.jit
def swap_pairs(x):
    at = x + tl.arange(0, 2048)
    even, odd = tl.split(tl.load(at).reshape(1024, 2))
    tl.store(at, tl.join(odd, even).reshape(2048))


@triton.jit
def gather_in_rows(x):
    at = x + tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(at, tl.gather(tl.load(at), tl.load(at + 512), 1))


@triton.jit
def sort_rows(x):
    at = x + tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(at, tl.sort(tl.load(at), 1))


@pytest.mark.parametrize(("kernel", "shuffle"), [(swap_pairs, None), (gather_in_rows, "idx"), (sort_rows, "bfly")])
def test_elements_move_within_threads_and_warps(build, kernel, shuffle):
    code = build(kernel, torch.int32)
    assert not code.accesses("shared")
    assert code.count("shfl") == code.count(rf"shfl\.sync\.{shuffle}")
    assert bool(code.count("shfl")) == bool(shuffle)
