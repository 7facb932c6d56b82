"""Random kernels, against the interpreter or plain Python. `RUTILE_TEST_SEEDS=first:stop` tries others."""

import os

import pytest
import rutile as triton
import rutile.language as tl
import torch

from .dtypes import name
from .generators.comparison import assert_agree, define, launch, reference
from .generators.indices import IndexKernel
from .generators.mixed import MixedKernel, MixedProductKernel
from .generators.mutations import compile_mutants
from .generators.products import ProductKernel
from .generators.shrinking import shrink
from .generators.statements import ScalarProgram
from .generators.tiles import TileKernel
from .matrices import on_hopper_too

SEEDS = range(*map(int, os.environ.get("RUTILE_TEST_SEEDS", "0:20").split(":")))
each_seed = pytest.mark.parametrize("seed", SEEDS)


def compare_with_the_interpreter(generator, seed, device, executor):
    if executor == "interpreter":
        pytest.skip("it is the reference")
    print(source := generator(seed).source())
    kernel = define(source)["kernel"]
    assert_agree(launch(kernel, device, seed), reference(kernel, seed))


@each_seed
@pytest.mark.parametrize("generator", [TileKernel, IndexKernel, MixedKernel], ids=name)
def test_back_end_agrees_with_the_reference(device, executor, generator, seed):
    compare_with_the_interpreter(generator, seed, device, executor)


@on_hopper_too
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_products_agree_with_the_reference(device, executor, seed):
    compare_with_the_interpreter(MixedProductKernel if seed % 4 else ProductKernel, seed, device, executor)


@each_seed
def test_the_checker_agrees_and_finds_nothing(seed, monkeypatch, recwarn):
    kernel = define(MixedKernel(seed).source())["kernel"]
    wanted = reference(kernel, seed)
    monkeypatch.setenv("RUTILE_CHECK", "1")
    assert_agree(launch(kernel, "cpu", seed), wanted)


@pytest.mark.parametrize("seed", SEEDS[:5])
def test_damaged_text_is_compiled_or_refused(seed):
    compile_mutants(seed, 20, ["cpu", "sm_80"])


def test_shrinking_keeps_only_what_the_failure_needs():
    source = """def kernel(words, n):
    a = tl.load(words + n * 2)
    count = 0
    while count < n:
        if n > 1:
            b = tl.flip(a + 1, 0) * 3
        count += 1
    tl.store(words + n * 2, -b)
"""
    small = shrink(source, lambda text: "flip(a" in text and "store(words" in text)
    assert small == "def kernel(words, n):\n    b = tl.flip(a, 0)\n    tl.store(words + n * 2, b)"


@triton.jit
def call(out, FUNCTION: tl.constexpr):
    tl.store(out + tl.program_id(0), FUNCTION(tl.program_id(0)))


@each_seed
def test_control_flow_agrees_with_python(device, seed):
    print(source := ScalarProgram(seed).source())
    plain = define(source, jit=lambda function: function, static_range=range)["main"]
    jitted = define(source, jit=triton.jit, static_range=tl.static_range)["main"]
    out = torch.zeros(8, dtype=torch.int32, device=device)
    call[(8,)](out, jitted, num_warps=1)
    assert out.tolist() == [plain(n) for n in range(8)]
