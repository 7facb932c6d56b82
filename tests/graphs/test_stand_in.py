"""After `rutile.install()`, `torch.compile` means Rutile."""

import subprocess
import sys
from pathlib import Path


def test_a_program_for_triton_and_inductor_runs_unchanged():
    program = f"""
import runpy, sys, rutile
rutile.install()
assert "torch" not in sys.modules
runpy.run_path({str(Path(__file__).with_name("standing_in.py"))!r})
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_installing_after_dynamo_was_imported():
    program = """
import io, sys, torch, torch._dynamo, rutile
rutile.install()
assert torch.compile(lambda x: x + 1)(torch.ones(1)) == 2
# Later versions of PyTorch call it so.
assert torch._TorchCompileInductorWrapper(None, None, True, "label").dynamic
saved = io.BytesIO()
torch.save(torch.compile(torch.nn.ReLU()), saved)
assert torch.load(io.BytesIO(saved.getvalue()), weights_only=False)(-torch.ones(1)) == 0
assert "rutile.torch.backend" in sys.modules and "torch._inductor.compile_fx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
