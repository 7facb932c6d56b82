"""The runtime, and a slice of the shared suite, on the mock of ROCm."""

import subprocess
import sys
from pathlib import Path

import pytest

from . import mock


@pytest.mark.skipif(not mock.POSSIBLE, reason=mock.IMPOSSIBLE)
def test_kernels_and_graphs_run_through_llvm_ir_and_hip(pytestconfig):
    cases = [Path(__file__).with_name("hip_cases.py"), pytestconfig.rootpath / "tests" / "kernels"]
    command = [sys.executable, "-m", "pytest", "-q", "--mock-rocm", "-k", "hip_cases or gfx942", *cases]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
