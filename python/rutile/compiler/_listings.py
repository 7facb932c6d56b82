"""A kernel's code in each language. What lies below PTX comes from NVIDIA's tools, if they are installed."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from rutile import knobs
from rutile.errors import PTXASError


def _assemble(ptx: str) -> tuple[bytes, str]:
    """Machine code, and the assembler's report on it."""
    (machine,) = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx, "utf-8")
        command = [knobs.nvidia.ptxas.path, "-v", f"-arch={machine}", "-o", binary, source]
        run = subprocess.run(command, capture_output=True, text=True)
        if run.returncode:
            raise PTXASError(run.stderr)
        return binary.read_bytes(), run.stderr


def _disassemble(cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin", buffering=0) as file:
        file.write(cubin)
        return subprocess.check_output([knobs.nvidia.nvdisasm.path, "--print-code", file.name], text=True)


def registers(ptx: str) -> tuple[int, int]:
    """One thread's registers and bytes of local memory."""
    report = _assemble(ptx)[1]
    used, local = (re.findall(pattern, report)[0] for pattern in (r"Used (\d+) registers", r"(\d+) bytes stack frame"))
    return int(used), int(local)


class Listings(dict[str, Any]):
    def __missing__(self, language: str) -> Any:
        # Rutile has one tile IR where Triton has three.
        if language in ("source", "ttgir"):
            return self["ttir"]
        if "ptx" not in self or language not in ("cubin", "sass"):
            raise KeyError(f"this kernel has no {language!r}, only {', '.join(self)}")
        self[language] = _assemble(self["ptx"])[0] if language == "cubin" else _disassemble(self["cubin"])
        return self[language]
