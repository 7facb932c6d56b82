"""Runs tile IR on each kind of processor that this machine can stand in for, and compares it with the interpreter."""

import shutil

import pytest
import torch
from rutile import _testing, llvm

from . import emulator

AVX2 = "+avx2,+fma,+f16c"


@pytest.fixture(scope="module", params=["host", "avx2", "generic", "neon"])
def processor(request):
    if request.param == "neon" and not (shutil.which("qemu-aarch64") and emulator.linker()):
        pytest.skip("running NEON code needs qemu-user, and Rust's linker")
    triple, cpu, features = llvm.host()
    if request.param == "avx2":
        if not set(AVX2.split(",")) <= set(features.split(",")):
            pytest.skip("this machine cannot run AVX2")
        cpu, features = "haswell", AVX2 + ",+avxvnni" * ("+avxvnni" in features.split(","))
    elif request.param == "generic":
        cpu, features = "x86-64" if triple.startswith("x86") else "generic", ""
    with _testing.cpu_target(cpu, features):
        yield request.param


@pytest.fixture
def run_ir(processor):
    with _testing.host_executor("cpu"):
        yield emulator.run_ir if processor == "neon" else _testing.run_ir


@pytest.fixture
def run_here(processor, run_ir):
    """As `run_ir`, for a test that needs this process's own memory or its errors."""
    if processor == "neon":
        pytest.skip("the emulator runs in a process of its own")
    return run_ir


@pytest.fixture
def agree(run_ir):
    """Fails unless the processor leaves the same bits in every tensor as the interpreter does. Any NaN is as good."""

    def run(executor, text, grid, arguments):
        arguments = [argument.clone() if torch.is_tensor(argument) else argument for argument in arguments]
        with _testing.host_executor(executor):
            (run_ir if executor == "cpu" else _testing.run_ir)(text, grid, arguments)
        return [argument for argument in arguments if torch.is_tensor(argument)]

    def bits(tensor):
        if tensor.is_floating_point():
            tensor = torch.where(tensor.isnan(), torch.nan, tensor)
        return tensor.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.itemsize])

    def check(text, grid, arguments):
        for index, (got, want) in enumerate(
            zip(*(run(on, text, grid, arguments) for on in ("cpu", "interpreter")), strict=True)
        ):
            wrong = (bits(got) != bits(want)).nonzero()
            assert not len(wrong), f"tensor {index} differs at {wrong[:8].tolist()}, of {len(wrong)} places\n{text}"

    return check
