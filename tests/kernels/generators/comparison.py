"""Runs a generated kernel on several executors, and says how one differs from the interpreter."""

import functools
import runpy
import tempfile
from pathlib import Path

import torch
from rutile._testing import host_executor

from ..checks import assert_same
from ..dtypes import sample
from .indices import IndexKernel
from .mixed import MixedKernel, MixedProductKernel
from .products import ProductKernel
from .tiles import POINTERS, REACH, SCALARS, SLOT, SLOTS, TileKernel

GENERATORS = [TileKernel, IndexKernel, ProductKernel, MixedKernel, MixedProductKernel]
WARPS = (4, 1, 8, 2, 1, 16, 4, 2, 1, 32, 8)


def define(source, **names):
    """What the source defines. Kernels take their text when they are decorated, so its file need not last."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.py")
        path.write_text(source)
        return runpy.run_path(path, names)


@functools.lru_cache(len(POINTERS))
def contents(dtype, seed):
    return sample((2 * REACH,), getattr(torch, dtype), seed)


def arguments(device, seed):
    """Every buffer, and the keywords of a launch on them."""
    buffers = {name: contents(dtype, seed).to(device, copy=True) for name, dtype in POINTERS.items()}
    pointers = {name: buffer[REACH:] for name, buffer in buffers.items()}
    pointers["alias"] = buffers["words"][REACH + (0, 1, 16, -64)[seed % 4] :]
    outputs = {
        f"out{bits}": torch.zeros(SLOT * SLOTS, dtype=getattr(torch, f"int{bits}"), device=device)
        for bits in (16, 32, 64)
    }
    options = {"num_warps": WARPS[seed % len(WARPS)], "enable_fp_fusion": False}
    return buffers | outputs, pointers | outputs | SCALARS | options


def launch(kernel, device, seed):
    """Gives every buffer as the kernel leaves it."""
    buffers, keywords = arguments(device, seed)
    kernel[(1,)](**keywords)
    return buffers


def reference(kernel, seed):
    with host_executor("interpreter"):
        return launch(kernel, "cpu", seed)


def assert_agree(got, wanted):
    for name, want in wanted.items():
        if not torch.equal(got[name].cpu().view(torch.int64), want.view(torch.int64)):
            assert_same(got[name], want, name)
