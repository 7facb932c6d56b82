"""The long suites run seldom, so this catches one that a change elsewhere has broken."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_suite_imports():
    suites = [f"conformance.{path.stem}" for path in (ROOT / "conformance").glob("[!_]*.py")]
    subprocess.run([sys.executable, "-c", f"import {', '.join(suites)}"], cwd=ROOT, check=True)
