"""Random kernels, against the interpreter or plain Python. `RUTILE_TEST_SEEDS=first:stop` tries others."""

import os
import runpy

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile._testing import host_executor

from .checks import assert_same
from .dtypes import name, sample
from .generators.indices import IndexKernel
from .generators.products import ProductKernel
from .generators.statements import ScalarProgram
from .generators.tiles import POINTERS, REACH, SCALARS, SLOT, SLOTS, TileKernel
from .matrices import on_hopper_too

SEEDS = range(*map(int, os.environ.get("RUTILE_TEST_SEEDS", "0:20").split(":")))
each_seed = pytest.mark.parametrize("seed", SEEDS)


def launch(kernel, device, seed):
    """Gives every buffer as the kernel leaves it."""
    buffers = {name: sample((2 * REACH,), getattr(torch, dtype), seed).to(device) for name, dtype in POINTERS.items()}
    pointers = {name: buffer[REACH:] for name, buffer in buffers.items()}
    pointers["alias"] = buffers["words"][REACH + (0, 1, 16, -64)[seed % 4] :]
    outputs = {
        f"out{bits}": torch.zeros(SLOT * SLOTS, dtype=getattr(torch, f"int{bits}"), device=device)
        for bits in (16, 32, 64)
    }
    kernel[(1,)](**pointers, **outputs, **SCALARS, num_warps=(4, 1, 8, 2, 1)[seed % 5], enable_fp_fusion=False)
    return buffers | outputs


def compare_with_the_interpreter(generator, seed, device, executor, folder):
    if executor == "interpreter":
        pytest.skip("it is the reference")
    path = folder / "generated.py"
    path.write_text(generator(seed).source())
    kernel = runpy.run_path(path)["kernel"]
    got = launch(kernel, device, seed)
    with host_executor("interpreter"):
        reference = launch(kernel, "cpu", seed)
    for buffer, want in reference.items():
        assert_same(got[buffer], want, f"{buffer} of {path}")


@each_seed
@pytest.mark.parametrize("generator", [TileKernel, IndexKernel], ids=name)
def test_back_end_agrees_with_the_reference(device, executor, generator, seed, tmp_path):
    compare_with_the_interpreter(generator, seed, device, executor, tmp_path)


@on_hopper_too
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_products_agree_with_the_reference(device, executor, seed, tmp_path):
    compare_with_the_interpreter(ProductKernel, seed, device, executor, tmp_path)


@triton.jit
def call(out, FUNCTION: tl.constexpr):
    tl.store(out + tl.program_id(0), FUNCTION(tl.program_id(0)))


@each_seed
def test_control_flow_agrees_with_python(device, seed, tmp_path):
    path = tmp_path / "generated.py"
    path.write_text(ScalarProgram(seed).source())
    plain = runpy.run_path(path, {"jit": lambda function: function, "static_range": range})["main"]
    jitted = runpy.run_path(path, {"jit": triton.jit, "static_range": tl.static_range})["main"]
    out = torch.zeros(8, dtype=torch.int32, device=device)
    call[(8,)](out, jitted, num_warps=1)
    assert out.tolist() == [plain(n) for n in range(8)], path
