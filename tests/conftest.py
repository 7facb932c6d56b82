"""The fixtures that run a test on every executor, and the check of all the PTX that the tests produce."""

import contextlib
import os
import re
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from rutile import _rutile
from rutile._testing import gpu_capability

# The oldest GPU that Rutile supports is simulated, since real ones that run this suite are likely to be newer.
SIMULATED = "sm_80"
ON_HOST = {"interpreter": "interpreter", "cpu": "cpu", "simulator": SIMULATED}
EXECUTORS = [*ON_HOST, *["cuda"] * torch.cuda.is_available()]
# Where Hopper has instructions of its own, tests ask for this one, and for `cuda80`: the card, taken for an sm_80.
ON_HOST["simulator90"] = "sm_90"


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


@pytest.fixture(params=EXECUTORS)
def executor(request, monkeypatch, tmp_path_factory):
    """The name of the executor in force. What the simulator compiles also goes through `ptxas`."""
    before = _rutile.set_host_executor(ON_HOST.get(request.param, "cpu"))
    if request.param.startswith("simulator"):
        listings = tmp_path_factory.mktemp("listings")
        monkeypatch.setenv("RUTILE_DUMP_DIR", str(listings))
        check = request.getfixturevalue("ptxas")
        request.addfinalizer(lambda: check(listings.glob("*.ptx")))
    with gpu_capability(80) if request.param == "cuda80" else contextlib.nullcontext():
        yield request.param
    _rutile.set_host_executor(before)


@pytest.fixture
def device(executor):
    """Where the test's tensors go."""
    return torch.device("cuda" if executor.startswith("cuda") else "cpu")
