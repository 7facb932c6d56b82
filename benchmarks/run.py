"""Prints Rutile's figures beside those of PyTorch, Triton and Inductor.

Each compiler runs in fresh processes with empty caches, and each result is checked against PyTorch in a wider type.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import graphs
import sweep
import torch
from measure import Figures

KERNELS = "one_program swiglu rms_norm short_softmax column_sum rotary embedding argmax recurrence"
MODELS = "distilbert qwen2 t5_encoder convnext mobilenet decoding padded_batch changing_lengths distilbert_bf16"
CACHES = ["RUTILE_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH"]
# PyTorch allocates its results and a kernel does not, so glibc keeps freed pages rather than fault them in again.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}


def in_fresh_process(script: str, *arguments: str) -> list[str]:
    """The lines that it prints."""
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | ALLOCATOR | {name: str(Path(scratch, name)) for name in CACHES}
        command = [sys.executable, Path(__file__).with_name(script), *arguments]
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True).stdout.splitlines()


def measure(suite: str, compiler: str, device: str, names: list[str]) -> dict[str, Figures]:
    """A model has a process to itself, and other cases share one. A case that fails is left out."""
    lines = []
    for group in [[name] for name in names] if suite == "models" else [names]:
        lines += in_fresh_process("measure.py", suite, compiler, device, *group)
    found = [Figures(**json.loads(line)) for line in lines if line.startswith('{"case"')]
    return {figures.case: figures for figures in found}


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def cells(figures: Figures | None) -> list[str]:
    if figures is None or not figures.right:
        return ["failed" if figures is None else "WRONG"] * 3
    return [duration(figures.first_call), duration(figures.run), f"{figures.pytorch / figures.run:.2f}"]


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")
    print(flush=True)


def peers(suite: str, device: str) -> list[str]:
    if suite in ("graphs", "models"):
        return ["inductor"]
    return ["triton"] if device == "cuda" and importlib.util.find_spec("triton") else []


def suites(device: str) -> dict[str, list[str]]:
    products = list(map(str, sweep.WHOLE[device]))
    return {"kernels": KERNELS.split(), "products": products, "graphs": list(graphs.GRAPHS), "models": MODELS.split()}


def print_worst(ours: dict[str, Figures], theirs: dict[str, Figures], peer: str, device: str) -> None:
    def cost(figures: Figures) -> float:
        """A CPU's speed drifts between processes, so there each is measured against PyTorch in its own."""
        return figures.run / figures.pytorch if device == "cpu" else figures.run

    both = [name for name in ours if name in theirs and ours[name].right]
    ratios = sorted((cost(theirs[name]) / cost(ours[name]), name) for name in both)
    worst = ", ".join(f"{name} {ratio:.2f}" for ratio, name in ratios[:3])
    print(f"Rutile's worst, as times {peer}'s speed: {worst}\n", flush=True)


def print_tuning(compilers: list[str], device: str) -> bool:
    """Gives whether Rutile's result is right."""
    rows = [["autotune, 16 candidates", "first call", "run", "slower than its best candidate"]]
    for compiler in compilers:
        found = [json.loads(line) for line in in_fresh_process("tuning.py", compiler, device) if line.startswith("{")]
        if found and found[0]["right"]:
            rows.append(
                [compiler, duration(found[0]["first_call"]), duration(found[0]["run"]), f"{found[0]['behind']:.1%}"]
            )
        else:
            rows.append([compiler, *["WRONG" if found else "failed"] * 3])
    print_table(rows)
    return rows[1][1] not in ("WRONG", "failed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = "kernels, products, quick_products (a few of those), graphs, models, tuning, or a row; all by default"
    parser.add_argument("cases", nargs="*", metavar="case", help=choices)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--no-peers", action="store_true", help="leave out Triton and Inductor")
    args = parser.parse_args()
    cases, asked = suites(args.device), set(args.cases)
    if unknown := asked.difference(["quick_products", "tuning"], cases, *cases.values()):
        parser.error(f"unknown case {', '.join(sorted(unknown))}")
    if "quick_products" in asked:
        asked.update(map(str, sweep.QUICK[args.device]))

    machine = torch.cuda.get_device_name() if args.device == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    print(f"{machine}, PyTorch {torch.__version__}\n", flush=True)
    all_right = True
    for suite, known in cases.items():
        names = [name for name in known if not asked or {name, suite} & asked]
        if not names:
            continue
        compilers = ["rutile"] + ([] if args.no_peers else peers(suite, args.device))
        results = [measure(suite, compiler, args.device, names) for compiler in compilers]
        heading = [cell for name in compilers for cell in (f"{name}: first call", "run", "times PyTorch")]
        rows = [[name, *(cell for result in results for cell in cells(result.get(name)))] for name in names]
        print_table([[suite, *heading], *rows])
        if len(compilers) > 1:
            print_worst(results[0], results[1], compilers[1], args.device)
        all_right &= all(name in results[0] and results[0][name].right for name in names)
    if not asked or "tuning" in asked:
        all_right &= print_tuning(["rutile"] + ([] if args.no_peers else peers("tuning", args.device)), args.device)
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
