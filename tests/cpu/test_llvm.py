"""The binding to LLVM, and code for processors that are not here."""

import ctypes
import gc
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from rutile import llvm

from . import emulator
from .random_kernels import RandomKernel
from .test_operations import float_results, lanewise, pairs


def test_threads_assemble_and_load_at_once():
    def build(number):
        text = f"define i32 @answer() {{\n  ret i32 {number}\n}}\n"
        return llvm.load(llvm.assemble(text, *llvm.host()), ["answer"])

    with ThreadPoolExecutor(8) as pool:
        kept = list(pool.map(build, range(32)))[::2]
    gc.collect()
    assert [ctypes.CFUNCTYPE(ctypes.c_int)(address)() for _, (address,) in kept] == list(range(0, 32, 2))


def test_malformed_text_is_an_error():
    with pytest.raises(RuntimeError, match="undefined value"):
        llvm.assemble("define i32 @f() {\n  ret i32 %missing\n}\n", *llvm.host())


def test_neon_code_assembles_and_needs_no_runtime_library():
    """Unlike the tests that run it, this needs no emulator."""
    texts = [RandomKernel(seed).text() for seed in range(5)]
    texts += [lanewise(pairs(name), float_results, lanes)[0] for name in ("f16", "bf16") for lanes in (1, 19)]
    for text in texts:
        image = llvm.assemble(emulator.generate(text), emulator.TRIPLE, "generic", emulator.FEATURES)
        assert int.from_bytes(image[18:20], "little") == 183, "ELF's number for AArch64"
        assert not re.search(rb"\0__\w+\0", image)
