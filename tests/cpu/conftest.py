"""Runs tile IR on each kind of processor that this machine can stand in for, and compares it with the interpreter."""

import pytest
import torch
from rutile import _testing, llvm

AVX2 = "+avx2,+fma,+f16c"


@pytest.fixture(scope="module", params=["host", "avx2", "generic"])
def processor(request):
    triple, cpu, features = llvm.host()
    if request.param == "avx2":
        if not set(AVX2.split(",")) <= set(features.split(",")):
            pytest.skip("this machine cannot run AVX2")
        cpu, features = "haswell", AVX2
    elif request.param == "generic":
        cpu, features = "x86-64" if triple.startswith("x86") else "generic", ""
    with _testing.cpu_target(cpu, features):
        yield request.param


@pytest.fixture
def agree(processor):
    """Fails unless the processor leaves the same bits in every tensor as the interpreter does. Any NaN is as good."""

    def run(executor, text, grid, arguments):
        arguments = [argument.clone() if torch.is_tensor(argument) else argument for argument in arguments]
        with _testing.host_executor(executor):
            _testing.run_ir(text, grid, arguments)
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
