"""Compiles kernels for an AMD GPU that need not be here, with Rutile and with Triton, and compares their code.

`--kernels` names a file that imports `triton` and whose `CASES` map names to functions of a device, each of which gives
an object with a `launch`. Each compiler has a fresh process and an empty cache, and has compiled one small kernel
before it is timed. Where Triton's code would not fit in LDS, both get fewer stages, and then smaller tiles.
"""

import argparse
import json
import os
import re
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

LDS_BYTES = 64 << 10
COUNTED = {
    "mfma": r"^\s*v_mfma",
    "loads": r"^\s*(?:global|buffer)_load_dwordx4",
    "stores": r"^\s*(?:global|buffer)_store_dwordx4",
}
TYPES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64", "int32": "i32", "int64": "i64"}


class WithoutMemory(TorchFunctionMode):
    """Makes the tensors of a GPU as shapes alone."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs | {"device": "meta"} if kwargs and "device" in kwargs else kwargs or {}))


def own_cases() -> dict[str, Callable[[str], Any]]:
    import kernels
    import products
    import sweep

    points = {"matmul": sweep.LARGE, "attention": sweep.Attention(32, 2048, 128)}
    return kernels.CASES | {name: partial(products.case, point) for name, point in points.items()}


def launch_of(case: Callable[[str], Any]) -> tuple[Any, dict[str, Any]]:
    """The kernel that a case would launch on a GPU, with its arguments and options by name."""
    import triton

    card = SimpleNamespace(multi_processor_count=304)
    with (
        WithoutMemory(),
        mock.patch("torch.cuda.get_device_properties", return_value=card),
        mock.patch.object(triton.JITFunction, "run", autospec=True) as run,
    ):
        case("cuda").launch()
    (kernel, *args), keywords = run.call_args
    given = dict(zip(kernel.arg_names, args, strict=False)) | keywords
    return kernel, {name: value for name, value in given.items() if name not in ("grid", "warmup")}


def with_triton(kernel: Any, given: dict[str, Any], arch: str) -> Any:
    """Specialised as Triton's launch does it on AMD."""
    import triton
    from triton.backends.compiler import GPUTarget

    signature, constants, facts = {}, {}, {}
    for param in kernel.params:
        value, aligned = given.get(param.name, param.default), [["tt.divisibility", 16]]
        if isinstance(value, torch.Tensor):
            signature[param.name] = "*" + TYPES[str(value.dtype).removeprefix("torch.")]
            facts[param.num,] = aligned + [["tt.pointer_range", 32]] * (value.untyped_storage().nbytes() < 1 << 31)
        elif param.is_constexpr or (value == 1 and isinstance(value, int)):
            signature[param.name], constants[param.name] = "constexpr", value
        else:
            signature[param.name] = "i32" if isinstance(value, int) else "fp32"
            facts[param.num,] = aligned if isinstance(value, int) and value % 16 == 0 else []
    options = {name: value for name, value in given.items() if name not in signature}
    return triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, facts), GPUTarget("hip", arch, 64), options
    )


def with_rutile(kernel: Any, given: dict[str, Any], arch: str) -> Any:
    """What a launch would run, which the simulator of that GPU compiles too."""
    from rutile._testing import host_executor
    from rutile.runtime.jit import MockTensor

    mocks = {name: MockTensor(value.dtype) for name, value in given.items() if isinstance(value, torch.Tensor)}
    with host_executor(arch):
        return kernel.warmup(grid=(1,), **given | mocks)


def smaller(kernel: Any, given: dict[str, Any]) -> dict[str, int]:
    """Two stages, or else the last of the largest constants halved."""
    if given.get("num_stages", 2) > 2:
        return {"num_stages": 2}
    name = max((param.name for param in reversed(kernel.params) if param.is_constexpr), key=given.__getitem__)
    return {name: given[name] // 2}


def measure(compiler: str, options: argparse.Namespace, changes: dict[str, dict[str, int]]) -> None:
    """Prints one JSON object for each case."""
    if compiler == "rutile":
        import rutile

        rutile.install()
    build, small = {"rutile": with_rutile, "triton": with_triton}[compiler], own_cases()["one_program"]
    build(*launch_of(small), options.arch).asm["hsaco"]
    for name, case in (runpy.run_path(options.kernels)["CASES"] if options.kernels else own_cases()).items():
        if case is small or (options.only and name not in options.only):
            continue
        (kernel, given), changed = launch_of(case), changes.get(name, {})
        while True:
            start = time.perf_counter()
            compiled = build(kernel, given | changed, options.arch)
            assert compiled.asm["hsaco"].startswith(b"\x7fELF")
            seconds, text = time.perf_counter() - start, compiled.asm["amdgcn"]
            if compiled.metadata.shared <= LDS_BYTES:
                break
            changed |= smaller(kernel, given | changed)
        figures = {key: len(re.findall(pattern, text, re.MULTILINE)) for key, pattern in COUNTED.items()}
        figures |= {key: int(re.findall(rf"\.{key}_count: +(\d+)", text)[0]) for key in ("vgpr", "vgpr_spill")}
        print(json.dumps({"case": name, "changed": changed, "seconds": seconds, **figures}), flush=True)
        if options.save:
            Path(options.save, f"{name}.{compiler}.s").write_text(text)


def in_a_process(compiler: str, changes: dict[str, dict[str, int]]) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        caches = dict.fromkeys(["RUTILE_CACHE_DIR", "TRITON_CACHE_DIR"], scratch)
        command = [sys.executable, *sys.argv, "--measure", compiler, json.dumps(changes)]
        lines = subprocess.check_output(command, env=os.environ | caches, text=True).splitlines()
    return {figures["case"]: figures for figures in map(json.loads, lines)}


def shortfalls(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    lacking = [key for key in COUNTED if theirs[key] and not ours[key]]
    return lacking + ["spills"] * (ours["vgpr_spill"] > 0 == theirs["vgpr_spill"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", choices=["gfx90a", "gfx942"], default="gfx942")
    parser.add_argument("--kernels", metavar="FILE", help="in place of Rutile's own benchmark")
    parser.add_argument("--only", nargs="+", metavar="CASE")
    parser.add_argument("--save", metavar="FOLDER", help="write each kernel's assembly there")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure[0], options, json.loads(options.measure[1]))

    triton = in_a_process("triton", {})
    rutile = in_a_process("rutile", {name: figures["changed"] for name, figures in triton.items()})
    print(f"Each cell has Rutile's figure for {options.arch} and then Triton's.\n")
    print("| kernel | compile, ms | sooner | MFMA | x4 loads | x4 stores | registers | spilled | changed | behind in |")
    print("|---" * 10 + "|")
    ratios = {name: triton[name]["seconds"] / ours["seconds"] for name, ours in rutile.items()}
    for name, ours in rutile.items():
        theirs = triton[name]
        times = f"{ours['seconds'] * 1e3:.0f} / {theirs['seconds'] * 1e3:.0f}"
        counts = [f"{ours[key]} / {theirs[key]}" for key in (*COUNTED, "vgpr", "vgpr_spill")]
        changed = ", ".join(f"{key}={value}" for key, value in ours["changed"].items())
        print(
            "|",
            " | ".join([name, times, f"{ratios[name]:.1f}", *counts, changed, ", ".join(shortfalls(ours, theirs))]),
            "|",
        )
    print(f"\nRutile compiles {statistics.geometric_mean(ratios.values()):.1f} times sooner, by the geometric mean.")


if __name__ == "__main__":
    main()
