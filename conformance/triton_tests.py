"""Triton 3.6's own tests of its language and its autotuner. `--checkout triton=PATH` is the root of its sources.

Checks of the text of `.asm` are turned off, and a function with no other check is set aside. They need SciPy.
Without a GPU, a tensor that a test asks for on "cuda" goes to the CPU, and PyTorch answers as if for a GPU.
"""

import ast
import os
import sys
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
import rutile
import torch

from conformance._asm_checks import remove_asm_checks
from conformance._frame import Outcomes, Shard, counts, group, main
from conformance._pytest_cases import run_pytest

LANGUAGE = ["core", "standard", "random", "block_pointer", "tuple", "conversions", "matmul", "tensor_descriptor"]
FILES = [*(f"language/test_{name}.py" for name in LANGUAGE), "runtime/test_autotuner.py"]
MARKED = " (interpreter)"
SET_ASIDE = "it checks only the text of .asm"


def move_to_cpu(tree: ast.AST) -> None:
    """Changes `device="cuda"`, `device = "cuda"` and `.cuda()`."""
    for node in ast.walk(tree):
        match node:
            case ast.keyword(arg="device", value=ast.Constant(value="cuda") as place):
                place.value = "cpu"
            case ast.Assign(targets=[ast.Name(id="device")], value=ast.Constant(value="cuda") as place):
                place.value = "cpu"
            case ast.Call(func=ast.Attribute(attr="cuda") as method):
                method.attr = "cpu"


def stand_in_for_a_gpu(capability: tuple[int, int]) -> None:
    torch.cuda.get_device_capability = lambda device=None: capability
    torch.cuda.get_device_properties = lambda device=None: SimpleNamespace(multi_processor_count=4)
    torch.cuda.device = nullcontext
    torch.cuda.synchronize = lambda device=None: None


def load(name: str, path: Path, device: str) -> set[str]:
    """Imports a file as changed, so that pytest finds it imported. Gives its functions that have no check left."""
    tree = ast.parse(path.read_bytes(), path)
    emptied = remove_asm_checks(tree)
    if device == "cpu":
        move_to_cpu(tree)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(tree, path, "exec"), vars(module))
    return emptied


def case_name(item: pytest.Item) -> str:
    function, bracket, parameters = item.name.partition("[")
    return f"{item.path.stem}::{function}{MARKED * bool(item.get_closest_marker('interpreter'))}{bracket}{parameters}"


class SetAside:
    def __init__(self, functions: dict[str, set[str]]) -> None:
        self.functions = functions

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if group(item.name) in self.functions[item.path.stem]:
            pytest.skip(SET_ASIDE)


def run(shard: Shard) -> None:
    os.environ.pop("TRITON_INTERPRET", None)
    rutile.install()
    if shard.device == "cpu":
        torch.set_num_threads(max(1, (os.cpu_count() or 1) // shard.options.jobs))
        stand_in_for_a_gpu((8, 0) if shard.options.device == "sm_80" else (9, 0))
    tests = shard.checkout / "python" / "test"
    load("triton._internal_testing", shard.checkout / "python" / "triton" / "_internal_testing.py", shard.device)
    sys.path.append(str(tests / "unit" / "language"))
    paths = [tests / "unit" / file for file in FILES]
    emptied = {path.stem: load(path.stem, path, shard.device) for path in paths}
    arguments = ["-c", os.devnull, f"--rootdir={tests}", f"--confcutdir={tests}", "--assert=plain", *map(str, paths)]
    run_pytest(shard, [*arguments, f"--device={shard.device}"], [SetAside(emptied)], case_name)


def report(outcomes: Outcomes) -> str:
    outcomes = {name: ("set aside", "") if SET_ASIDE in end[1] else end for name, end in outcomes.items()}
    files: dict[str, Outcomes] = defaultdict(dict)
    for name, end in outcomes.items():
        file = name.partition("::")[0]
        files[file + MARKED * (file == "test_core" and MARKED in name)][name] = end

    def functions(outcome: str) -> set[str]:
        return {group(name) for name, end in outcomes.items() if end[0] == outcome and name.startswith("test_core")}

    right, wrong = functions("passed") - functions("failed"), functions("failed")
    aside = sorted({group(name).partition("::")[2] for name, end in outcomes.items() if end[0] == "set aside"})
    lines = [f"{file}: {counts(cases)}" for file, cases in sorted(files.items())]
    lines.append(f"test_core's functions: {len(right)} of {len(right | wrong)} that ran pass in every case")
    return "\n  ".join([counts(outcomes), *lines, f"set aside: {', '.join(aside)}"])


if __name__ == "__main__":
    main(run, checkout="triton", report=report)
