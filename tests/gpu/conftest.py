"""Compiles kernels for a GPU that is not there, and assembles them."""

import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pytest
from rutile._testing import host_executor


@dataclass
class Code:
    ptx: str

    def count(self, pattern):
        return len(re.findall(pattern, self.ptx))

    def accesses(self, space):
        """The distinct loads and stores of a state space."""
        return set(re.findall(rf"(?:ld|st)\.{space}\S*", self.ptx))

    def outline(self):
        """Global accesses, barriers and the brackets of loops, in order and with repeats merged."""
        loops = {label for label in re.findall(r"(\$L\d+):", self.ptx) if f"{label};" in self.ptx.split(f"{label}:")[1]}
        words = {
            **{f"{label}:": "[" for label in loops},
            **{f"{label};": "]" for label in loops},
            "bar.sync": "barrier",
        }
        words |= {"ld.global": "load", "st.global": "store"}
        found = [words[word] for word in re.findall("|".join(map(re.escape, words)), self.ptx)]
        return " ".join(word for word, before in zip(found, [None, *found], strict=False) if word != before)


@pytest.fixture
def build(tmp_path):
    """Gives a launch's code, which NVIDIA's assembler must take. Only oversized tiles may spill."""
    wheels = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    ptxas = shutil.which("ptxas", path=os.pathsep.join([str(wheels), os.environ["PATH"]]))

    def build(kernel, *args, arch="sm_90", may_spill=False, **options):
        with host_executor(arch):
            ptx = kernel.warmup(*args, grid=(1,), **options).asm["ptx"]
        (tmp_path / "kernel.ptx").write_text(ptx)
        machine = "sm_90a" if ".target sm_90a" in ptx else arch
        command = [ptxas, "-v", f"-arch={machine}", "-o", os.devnull, tmp_path / "kernel.ptx"]
        run = subprocess.run(command, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        assert may_spill or not re.search(r"[1-9]\d* bytes spill", run.stderr), run.stderr
        return Code(ptx)

    return build
