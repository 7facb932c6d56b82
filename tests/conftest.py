"""The fixtures that run a test on every executor, and the checks of all the code for GPUs that the tests produce."""

import contextlib
import os
import re
import shutil
import subprocess
import sysconfig
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from rutile._testing import gpu_capability, host_executor

from tests.gpu.amd import code_objects, mock

# The oldest GPU that Rutile supports is simulated, since real ones that run this suite are likely to be newer.
SIMULATED = "sm_80"
ON_HOST = {"interpreter": "interpreter", "cpu": "cpu", "simulator": SIMULATED}
AMD = ("gfx90a", "gfx942")
EXECUTORS = [*ON_HOST, *AMD, *["cuda"] * torch.cuda.is_available()]
# Where Hopper has instructions of its own, tests ask for this one, and for `cuda80`: the card, taken for an sm_80.
ON_HOST["simulator90"] = "sm_90"
# Of the cases on AMD's GPUs, one in this many runs unless `--all-amd` is given.
AMD_SLICE = 24


def pytest_addoption(parser):
    parser.addoption("--all-amd", action="store_true", help="run every case on gfx90a and gfx942")
    parser.addoption("--mock-rocm", action="store_true", help="run those through LLVM IR and a mock of HIP")


def pytest_configure(config):
    if config.getoption("mock_rocm"):
        mock.install()


def pytest_collection_modifyitems(config, items):
    def is_kept(item):
        is_amd = hasattr(item, "callspec") and item.callspec.params.get("executor") in AMD
        return not is_amd or config.getoption("all_amd") or zlib.crc32(item.nodeid.encode()) % AMD_SLICE == 0

    items[:] = filter(is_kept, items)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUTILE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def ptxas():
    """Fails the test unless NVIDIA's assembler accepts each file of PTX for the GPU that it names."""
    wheels = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    program = shutil.which("ptxas", path=os.pathsep.join([str(wheels), os.environ["PATH"]]))
    assert program, "ptxas was not found; `make test` installs it"
    accepted = set()

    def check(path):
        target = re.search(r"^\.target (\w+)", path.read_text(), re.MULTILINE)[1]
        run = subprocess.run([program, f"-arch={target}", "-o", os.devnull, path], capture_output=True, text=True)
        assert run.returncode == 0, f"ptxas refused {path}:\n{run.stderr}"
        accepted.add(path.name)

    def check_all(paths):
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(check, [path for path in paths if path.name not in accepted]))

    return check_all


@contextlib.contextmanager
def amd(request, listings):
    """Waves of 64, on the simulator or the mock. Gives what the tests are to take the executor for."""
    arch, is_mock, ordinal = request.param, request.config.getoption("mock_rocm"), mock.ORDINALS[request.param]
    # A plan checks that its tensors lie on its GPU.
    moves_tensors = is_mock and request.path.parent.name == "graphs"
    with (
        host_executor(f"cuda:{ordinal}" if is_mock else arch),
        mock.install().tensors_on(ordinal) if moves_tensors else contextlib.nullcontext(),
    ):
        yield "cuda" if is_mock else "simulator"
    if code_objects.TOOLS and not is_mock:
        code_objects.check_dumps(listings)


@pytest.fixture(params=EXECUTORS)
def executor(request, monkeypatch, tmp_path_factory):
    """The name of the executor in force. What the simulator compiles also goes through `ptxas`, or LLVM and `lld`."""
    if request.param.startswith(("simulator", *AMD)):
        listings = tmp_path_factory.mktemp("listings")
        monkeypatch.setenv("RUTILE_DUMP_DIR", str(listings))
        check = request.getfixturevalue("ptxas")
        request.addfinalizer(lambda: check(listings.glob("*.ptx")))
    if request.param in AMD:
        with amd(request, listings) as name:
            yield name
        return
    with (
        host_executor(ON_HOST.get(request.param, "cpu")),
        gpu_capability(80) if request.param == "cuda80" else contextlib.nullcontext(),
    ):
        yield request.param


@pytest.fixture
def device(executor, pytestconfig):
    """Where the test's tensors go."""
    return torch.device("cuda" if executor.startswith("cuda") and not pytestconfig.getoption("mock_rocm") else "cpu")
