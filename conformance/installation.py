"""Installs Rutile into clean environments, from a wheel and from a git URL, and runs the main jobs there.

`--checkout rutile=PATH` is a clone, of which the last commit is installed. The jobs run outside it, without Triton,
and with only the environment's own programs on the path, so with no C compiler and no CUDA toolkit. A Python that is
not on the path as `python3.N` comes from conda-forge, by `micromamba`. Each case downloads PyTorch, and each but the
later wheels builds Rutile, so give it `--timeout 3600`.
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import SkipTest

from conformance._frame import Shard, main

PYTHONS = ["3.10", "3.13"]
TORCHES = {"2.11": "torch==2.11.*", "newest": "torch"}

UNCHANGED = """
import importlib.util, shutil, sys, torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 256)], ["n"])
@triton.jit
def double(data, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(data + at, 2 * tl.load(data + at, mask=at < n), mask=at < n)

data = torch.ones(1000, device=sys.argv[1])
double[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](data, 1000)
assert torch.compile(lambda x: (x * x).sum())(data).item() == 4000
assert not any(map(shutil.which, ["cc", "gcc", "clang", "nvcc", "ptxas"]))
"""


def call(*command: object, folder: Path, **variables: str) -> str:
    """The checkout must not reach the command by way of the environment."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PYO3", "VIRTUAL_ENV"))}
    run = subprocess.run(list(map(str, command)), cwd=folder, env=kept | variables, capture_output=True, text=True)
    assert run.returncode == 0, f"{command} failed:\n{run.stdout[-3000:]}{run.stderr[-3000:]}"
    return run.stdout


def make_environment(version: str, folder: Path) -> Path:
    """Gives its Python."""
    found = shutil.which(f"python{version}")
    if found and subprocess.run([found, "-c", ""], capture_output=True).returncode == 0:
        call(found, "-m", "venv", folder / "env", folder=folder)
    elif shutil.which("micromamba"):
        channel = ["--override-channels", "--channel", "conda-forge"]
        call(
            "micromamba",
            "create",
            "--yes",
            "--prefix",
            folder / "env",
            *channel,
            f"python={version}",
            "pip",
            folder=folder,
        )
    else:
        raise SkipTest(f"there is neither python{version} nor micromamba")
    return folder / "env" / "bin" / "python"


@functools.cache
def build_wheel(checkout: Path, folder: Path) -> Path:
    url = f"git+{checkout.as_uri()}"
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, url, folder=folder)
    (wheel,) = folder.glob("rutile-*-abi3-*.whl")
    return wheel


def check(python: Path, checkout: Path, device: str, folder: Path) -> None:
    bare = functools.partial(
        call, python, folder=folder, PATH=str(python.parent), RUTILE_CACHE_DIR=str(folder / "cache")
    )
    report = bare("-m", "rutile", "doctor")
    assert "not installed, and not needed" in report and str(folder / "env") in report, report
    assert "matches" in bare(shutil.copy(checkout / "examples" / "softmax.py", folder))
    (folder / "unchanged.py").write_text(UNCHANGED)
    bare("-m", "rutile", "run", "unchanged.py", device)
    # It comes last, since it brings packages that Rutile must do without.
    call(python, "-m", "pip", "install", "--quiet", "transformers", folder=folder)
    assert "matches" in bare(shutil.copy(checkout / "examples" / "compile_model.py", folder))


def run(shard: Shard) -> None:
    cases = {f"wheel[{python}-{torch}]": (python, TORCHES[torch]) for python in PYTHONS for torch in TORCHES}
    cases |= {
        f"git[{python}-{torch}]": (python, TORCHES[torch]) for python, torch in zip(PYTHONS, TORCHES, strict=True)
    }
    with tempfile.TemporaryDirectory() as wheels:
        for name in shard.choose(cases):
            with shard.case(name), tempfile.TemporaryDirectory() as scratch:
                folder, (version, torch) = Path(scratch), cases[name]
                python, url = make_environment(version, folder), f"git+{shard.checkout.as_uri()}"
                source = build_wheel(shard.checkout, Path(wheels)) if name.startswith("wheel") else url
                call(python, "-m", "pip", "install", "--quiet", torch, source, folder=folder)
                # PyTorch brings it along on Linux.
                call(python, "-m", "pip", "uninstall", "--yes", "triton", folder=folder)
                check(python, shard.checkout, shard.device, folder)


if __name__ == "__main__":
    main(run, checkout="rutile")
