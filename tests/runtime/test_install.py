"""`rutile.install()` changes a whole process, so each test has its own."""

import subprocess
import sys
import textwrap

KERNEL = """
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def squash(data, BLOCK: tl.constexpr):
    at = tl.arange(0, triton.next_power_of_2(BLOCK))
    tl.store(data + at, libdevice.tanh(tl.load(data + at)))

data = torch.linspace(-2, 2, 8)
squash[(triton.cdiv(8, 8),)](data, 7)
torch.testing.assert_close(data, torch.linspace(-2, 2, 8).tanh())
"""


def output(tmp_path, *parts):
    script = tmp_path / "script.py"
    script.write_text("\n".join(map(textwrap.dedent, parts)))
    run = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


def test_triton_means_rutile_and_torch_compile_still_works(tmp_path):
    checks = """
        from triton.runtime.jit import JITFunction
        import importlib.util
        print(triton.__version__, tl is rutile.language, JITFunction is rutile.JITFunction, tl.__spec__.name)
        print(importlib.util.find_spec("triton.no_such_module"), triton.testing.do_bench.__module__)
        print(torch.compile(lambda x: x.relu() + 1, backend="rutile")(torch.tensor([-1, 2])).sum().item())
        # What PyTorch imports from Triton when it sees a GPU.
        import torch._inductor.runtime.hints, torch._inductor.runtime.triton_compat
    """
    printed = output(tmp_path, "import rutile; rutile.install(); rutile.install()", KERNEL, checks)
    assert printed == ["3.6.0", "True", "True", "rutile.language", "None", "rutile.testing", "4"]


def test_install_replaces_a_triton_that_was_imported(tmp_path):
    (tmp_path / "triton").mkdir()
    for name in ("__init__", "language"):
        (tmp_path / "triton" / f"{name}.py").touch()
    before = "import triton.language; import rutile; rutile.install()"
    assert output(tmp_path, before, KERNEL, "print(tl.__name__)") == ["rutile.language"]


def test_a_star_import_brings_the_modules_along(tmp_path):
    script = "import rutile; rutile.install()\nfrom triton import *\nprint(testing.__name__, must_use_result(3))"
    assert output(tmp_path, script) == ["rutile.testing", "3"]


def test_importing_rutile_imports_nothing_heavy(tmp_path):
    script = "import sys, rutile; print([name for name in ('torch', 'llvmlite', 'triton') if name in sys.modules])"
    assert output(tmp_path, script) == ["[]"]
