"""The binding to LLVM, and code for processors that are not here."""

import ctypes
import gc
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from rutile import _rutile, _testing, llvm

from .random_kernels import RandomKernel
from .test_operations import float_results, integer_results, lanewise, pairs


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


class Assembled(Exception):
    """Carries an object out of a compile, since it cannot be loaded here."""


def test_neon_code_assembles_and_needs_no_runtime_library(monkeypatch):
    def stop(image, symbols):
        raise Assembled(image)

    texts = [RandomKernel(seed).text() for seed in range(20)]
    for name, build in [
        ("f16", float_results),
        ("bf16", float_results),
        ("f64", float_results),
        ("i64", integer_results),
    ]:
        texts += [lanewise(pairs(name), build, lanes)[0] for lanes in (1, 19)]
    monkeypatch.setattr(llvm, "host", lambda: ("aarch64-unknown-linux-gnu", "", ""))
    monkeypatch.setattr(llvm, "load", stop)
    with _testing.cpu_target("generic", "+neon"), _testing.host_executor("cpu"):
        for text in texts:
            with pytest.raises(Assembled) as caught:
                _rutile.compile_ir(text, torch.device("cpu"))
            (image,) = caught.value.args
            assert int.from_bytes(image[18:20], "little") == 183, "ELF's number for AArch64"
            assert not re.search(rb"\0__\w+\0", image)
