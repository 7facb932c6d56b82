"""`python -m rutile`. Most of these programs never import PyTorch, which would take seconds."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

WHO = "import triton.language as tl; print(tl.__name__, flush=True)"


@pytest.fixture
def rutile(tmp_path):
    """Runs a command in the test's folder, with a Triton of its own and other files on the path."""

    def run(*arguments, files=(), python=("-m",), **variables):
        for name, text in {"path/triton/__init__.py": "raise SystemExit('the real one')", **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        path = os.pathsep.join(filter(None, [str(tmp_path / "path"), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, *python, "rutile", *arguments]
        environment = os.environ | {"PYTHONPATH": path} | variables
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_a_script_runs_as_under_python(rutile):
    script = f"{WHO}\nimport sys, beside\nprint(__name__, sys.argv, sys.flags.optimize)\nsys.exit(3)"
    run = rutile("run", "a b/é.py", "-h", "$x y", files={"a b/é.py": script, "a b/beside.py": ""}, python=["-Om"])
    assert (run.returncode, run.stderr) == (3, "")
    assert run.stdout.splitlines() == ["rutile.language", "__main__ ['a b/é.py', '-h', '$x y'] 1"]


def test_a_signal_is_the_programs_own(rutile):
    assert rutile("run", "-c", "import signal; signal.raise_signal(signal.SIGTERM)").returncode == -signal.SIGTERM


@pytest.mark.parametrize("command", [["-m", "pytest"], ["pytest"]])
def test_a_module_or_a_command(rutile, command):
    test = """
        import importlib.metadata, triton
        def test(): assert triton.__version__ == importlib.metadata.version("triton") == "3.6.0"
    """
    run = rutile("run", *command, "-q", files={"test_it.py": test}, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "1 passed" in run.stdout


def test_a_shell_script_or_a_binary_by_its_path(rutile, tmp_path):
    (tmp_path / "train.sh").write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "$1"\n')
    (tmp_path / "tool").write_text(f"#!/no/such/python\n{WHO}")
    for name in ("train.sh", "tool"):
        (tmp_path / name).chmod(0o755)
    for command in (["./train.sh", WHO], ["train.sh", WHO], [sys.executable, "-c", WHO], ["./tool"]):
        assert rutile("run", *command).stdout.split() == ["rutile.language"]


def test_a_folder_that_is_named_as_a_command_is(rutile):
    assert rutile("run", "test", files={"test/__main__.py": WHO}).stdout.split() == ["rutile.language"]


def test_children_and_their_children(rutile):
    script = f"""
        import multiprocessing, subprocess, sys

        def child():
            {WHO}
            subprocess.run([sys.executable, "-c", {WHO!r}], cwd="/", check=True)

        if __name__ == "__main__":
            for method in ("spawn", "forkserver", "fork"):
                process = multiprocessing.get_context(method).Process(target=child)
                process.start()
                process.join()
    """
    assert rutile("run", "parent.py", files={"parent.py": script}).stdout.split() == ["rutile.language"] * 6


def test_an_existing_sitecustomize_still_runs(rutile):
    files = {"path/sitecustomize.py": "print('site', flush=True)\nMARK = 7"}
    code = f"import sitecustomize; print(sitecustomize.MARK); {WHO}"
    # Once for the command, and once for the program.
    assert rutile("run", "-c", code, files=files).stdout.split() == ["site", "site", "7", "rutile.language"]


def test_a_broken_sitecustomize_is_reported_as_ever(rutile):
    run = rutile("run", "-c", WHO, files={"path/sitecustomize.py": "import no_such_module"})
    assert run.stdout.split() == ["rutile.language"]
    assert run.stderr.count("no_such_module") == 2


def test_a_missing_program(rutile):
    assert "can't open file" in rutile("run", "no_such_script.py").stderr
    assert "required: program" in rutile("run").stderr
    for options in (["-I"], ["-uI"], ["-u", "-S"]):
        assert "-I, -E and -S" in rutile("run", *options, "-c", "").stderr
    assert rutile("run", "-c", "", "-I").returncode == 0


def test_the_doctor_and_the_cache(rutile, tmp_path):
    cache = {"RUTILE_CACHE_DIR": str(tmp_path / "kept")}
    assert "0 entries" in rutile("cache", **cache).stdout
    run = rutile("doctor", **cache)
    assert (run.returncode, run.stdout.splitlines()[-1]) == (0, "Nothing is wrong.")
    assert "threads: a kernel ran" in run.stdout
    assert "0 entries" not in rutile("cache", files={"kept/notes.txt": "mine"}, **cache).stdout
    assert "0 entries" in rutile("cache", "clear", **cache).stdout
    assert os.listdir(tmp_path / "kept") == ["notes.txt"]


def test_the_doctor_names_what_is_wrong(rutile, tmp_path):
    files = {"path/torch.py": "__version__ = '2.4.1+cpu'", "path/llvmlite.py": "raise OSError('no library')", "f": ""}
    run = rutile("doctor", files=files, RUTILE_CACHE_DIR=str(tmp_path / "f"))
    assert run.returncode == 1
    assert "2.4.1+cpu is too old; run `pip install --upgrade 'torch>=2.11'`" in run.stdout
    assert run.stdout.splitlines()[-1] == "Problems with: torch, llvmlite, cache"
