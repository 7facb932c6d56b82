"""Runs the cases of the executor `amd` from Rutile's own tests."""

import os
from collections.abc import Sequence
from pathlib import Path

from conformance._frame import Shard
from conformance._pytest_cases import run_pytest

TESTS = Path(__file__).parents[1] / "tests"
SEEDS = "0:500"


def run_suite(shard: Shard, options: Sequence[str] = ()) -> None:
    os.environ.setdefault("RUTILE_TEST_SEEDS", SEEDS)
    folders = [str(TESTS / name) for name in ("kernels", "graphs", "runtime")]
    run_pytest(shard, [*folders, "--all-amd", "-k", "gfx90a or gfx942", *options])
