"""What a new user runs first. Each example checks its own result."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def output(script):
    run = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.mark.parametrize("name", ["softmax", "compile_model"])
def test_the_demo(name):
    assert "matches" in output(ROOT / "examples" / f"{name}.py")


def test_the_readme(tmp_path):
    script = tmp_path / "readme.py"
    script.write_text(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1])
    assert "1 kernel, 1 library call, 0 fallbacks" in output(script)
