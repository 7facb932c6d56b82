"""The README's chart is drawn to scale from the benchmark's output."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "chart.py"
FIGURES = """CPU, 2 threads, PyTorch 2.11.0

| models | rutile: first call | run    | times PyTorch | inductor: first call | run    | times PyTorch |
| ------ | ------------------ | ------ | ------------- | -------------------- | ------ | ------------- |
| a<b>&  | 500 ms             | 10 ms  | 2.00          | 20 s                 | 20 ms  | 1.00          |
| other  | 2 s                | 900 µs | 1.50          | failed               | failed | failed        |

Rutile's worst, as times inductor's speed: a<b>& 2.00
"""


def draw(directory, *options):
    (directory / "figures.txt").write_text(FIGURES, encoding="utf-8", newline="\r\n")
    command = [sys.executable, SCRIPT, directory / "figures.txt", directory / "chart.svg", *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_bars_are_to_scale_and_failures_show(tmp_path):
    assert draw(tmp_path).returncode == 0
    svg = ElementTree.parse(tmp_path / "chart.svg")
    widths = [float(bar.get("width")) for bar in svg.findall("{*}rect")[3:]]
    assert [width / max(widths) for width in widths] == pytest.approx([1, 0.5, 0.75, 0, 0.025, 1, 0.1, 0])
    assert {"a<b>&", "failed", "Inductor", "CPU, 2 threads, PyTorch 2.11.0"} <= {
        it.text for it in svg.findall("{*}text")
    }


def test_a_missing_table_is_named(tmp_path):
    assert "no table of kernels" in draw(tmp_path, "--suites", "kernels").stderr
    assert not (tmp_path / "chart.svg").exists()
