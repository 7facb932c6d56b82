"""The manual's examples. Each page's blocks of `python` run in order as one script; those of `py` are fragments."""

import re
import subprocess
import sys
from pathlib import Path

PAGES = sorted((Path(__file__).parent.parent / "docs").glob("*.md"))

# Importing PyTorch's compiler takes seconds, so the pages share that, and each then has a forked process.
RUNNER = """
import multiprocessing, runpy, sys, torch._dynamo

for script in sys.argv[1:]:
    page = multiprocessing.get_context("fork").Process(target=runpy.run_path, args=(script, None, "__main__"))
    page.start()
    page.join()
    assert page.exitcode == 0, script
"""


def script_of(page):
    """Each line of code keeps its number."""
    pieces = re.split(r"^```python$(.*?)^```$", page, flags=re.DOTALL | re.MULTILINE)
    return "".join(piece if index % 2 else "\n" * piece.count("\n") for index, piece in enumerate(pieces))


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    scripts = {tmp_path / f"{page.stem}_page.py": script_of(page.read_text("utf-8")) for page in PAGES}
    scripts = {path: text for path, text in scripts.items() if text.strip()}
    assert tmp_path / "kernels_page.py" in scripts
    for path, text in scripts.items():
        path.write_text(text, "utf-8")
    run = subprocess.run([sys.executable, "-c", RUNNER, *scripts], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_every_variable_is_in_the_settings():
    root = PAGES[0].parent.parent
    sources = [*root.glob("python/rutile/**/*.py"), *root.glob("crates/*/src/**/*.rs")]
    used = {name for path in sources for name in re.findall(r'"(RUTILE_\w+)"', path.read_text("utf-8"))}
    listed = set(re.findall(r"RUTILE_\w+", (root / "docs" / "settings.md").read_text("utf-8")))
    # The build script hands this one to the compiler.
    assert used - listed <= {"RUTILE_BUILD"}
