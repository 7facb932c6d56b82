"""`python -m rutile doctor`: a line for each thing that Rutile needs, with what is wrong and how to mend it."""

import os
import platform
import re
import shutil
from collections.abc import Callable
from functools import partial
from importlib import import_module, metadata

import rutile
import rutile.language as tl
from rutile import _rutile

_LEAST_VERSIONS = {"torch": (2, 11), "llvmlite": (0, 50)}


def _squares(out):  # type: ignore[no-untyped-def]
    at = tl.arange(0, 64)
    tl.store(out + at, at * at)


def _package(name: str) -> str:
    least = _LEAST_VERSIONS[name]
    advice = f"run `pip install --upgrade '{name}>={least[0]}.{least[1]}'`"
    try:
        version = str(import_module(name).__version__)
    except (ImportError, OSError) as error:
        raise RuntimeError(f"{error}; {advice}") from error
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < least:
        raise RuntimeError(f"{version} is too old; {advice}")
    return version


def _triton() -> str:
    try:
        return f"{metadata.version('triton')}; `python -m rutile run` puts Rutile in its place"
    except metadata.PackageNotFoundError:
        return "not installed, and not needed"


def _backend() -> str:
    if not metadata.entry_points(group="torch_dynamo_backends", name="rutile"):
        raise RuntimeError('backend="rutile" is not registered; install Rutile with pip, not by its path alone')
    return 'backend="rutile" is registered'


def _try_a_kernel(device: str) -> None:
    import torch

    out = torch.zeros(64, dtype=torch.int32, device=device)
    rutile.jit(_squares)[(1,)](out)
    if out.tolist() != [at * at for at in range(64)]:
        raise RuntimeError("a kernel gave a wrong result, which is a bug in Rutile")


def _cpu() -> str:
    import torch

    from rutile import llvm

    _try_a_kernel("cpu")
    return f"{llvm.host()[1]}, {torch.get_num_threads()} threads: a kernel ran"


def _gpu(index: int) -> str:
    import torch

    found = torch.cuda.get_device_properties(index)
    _try_a_kernel(f"cuda:{index}")
    return f"{found.name}, capability {found.major}.{found.minor}, {found.total_memory >> 30} GiB: a kernel ran"


def _no_gpu() -> str:
    import torch

    if "CUDA_VISIBLE_DEVICES" in os.environ or not shutil.which("nvidia-smi"):
        return "none that PyTorch sees"
    if torch.version.cuda:
        raise RuntimeError(f"NVIDIA's driver is installed, but PyTorch's CUDA {torch.version.cuda} finds no GPU in it")
    raise RuntimeError("NVIDIA's driver is installed, but this PyTorch was built without CUDA")


def describe_cache() -> str:
    entries, size, limit = _rutile.cache_usage()
    count = f"{entries} {'entry' if entries == 1 else 'entries'}"
    return f"{_rutile.cache_directory()}: {count}, {size / 2**20:.1f} MiB of at most {limit >> 20}"


def _cache() -> str:
    probe = os.urandom(8)
    _rutile.cache_write("doctor", probe)
    if _rutile.cache_read("doctor") != probe:
        advice = "set RUTILE_CACHE_DIR to a directory of your own with free space"
        raise RuntimeError(f"{_rutile.cache_directory()} keeps nothing, so each process compiles again; {advice}")
    return describe_cache()


def _settings() -> str:
    found = [f"{name}={value}" for name, value in os.environ.items() if name.startswith(("RUTILE_", "TRITON_"))]
    return " ".join(sorted(found)) or "none"


def examine() -> int:
    """Prints the report, and gives the exit status."""
    faults = []

    def report(subject: str, check: Callable[[], str]) -> bool:
        try:
            finding = check()
        except Exception as error:
            finding = f"PROBLEM: {error}"
            faults.append(subject)
        print(f"{subject:14}{finding}", flush=True)
        return subject not in faults

    report("rutile", lambda: f"{rutile.__version__}, build {_rutile.BUILD}, in {os.path.dirname(__file__)}")
    report("python", lambda: f"{platform.python_version()} on {platform.platform()}")
    has_torch, has_llvm = (report(name, partial(_package, name)) for name in _LEAST_VERSIONS)
    report("triton", _triton)
    report("torch.compile", _backend)
    if has_torch and has_llvm:
        report("cpu", _cpu)
    if has_torch:
        count = import_module("torch").cuda.device_count()
        for index in range(count):
            report(f"cuda:{index}", partial(_gpu, index))
        if not count:
            report("gpu", _no_gpu)
    report("cache", _cache)
    report("settings", _settings)
    print(f"\nProblems with: {', '.join(faults)}" if faults else "\nNothing is wrong.")
    return bool(faults)
