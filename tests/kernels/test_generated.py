"""Random kernels on each back end, against the interpreter. `RUTILE_TEST_SEEDS=first:stop` tries others."""

import os
import runpy

import pytest
import torch
from rutile._testing import host_executor

from .checks import assert_same
from .dtypes import sample
from .generator import POINTERS, REACH, SCALARS, SLOT, SLOTS, Generator

SEEDS = range(*map(int, os.environ.get("RUTILE_TEST_SEEDS", "0:40").split(":")))


def launch(kernel, device, seed):
    """Gives every buffer as the kernel leaves it."""
    buffers = {name: sample((2 * REACH,), getattr(torch, dtype), seed).to(device) for name, dtype in POINTERS.items()}
    pointers = {name: buffer[REACH:] for name, buffer in buffers.items()}
    pointers["alias"] = buffers["words"][REACH + (0, 1, 16, -64)[seed % 4] :]
    outputs = {
        f"out{bits}": torch.zeros(SLOT * SLOTS, dtype=getattr(torch, f"int{bits}"), device=device)
        for bits in (16, 32, 64)
    }
    kernel[(1,)](**pointers, **outputs, **SCALARS, num_warps=(4, 1, 8, 2, 4)[seed % 5], enable_fp_fusion=False)
    return buffers | outputs


@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_the_reference(device, executor, seed, tmp_path):
    if executor == "interpreter":
        pytest.skip("it is the reference")
    path = tmp_path / "generated.py"
    path.write_text(Generator(seed).kernel())
    kernel = runpy.run_path(path)["kernel"]
    got = launch(kernel, device, seed)
    with host_executor("interpreter"):
        reference = launch(kernel, "cpu", seed)
    for name, want in reference.items():
        assert_same(got[name], want, f"{name} of {path}")
