"""A kernel's code in each language. What lies below PTX comes from NVIDIA's tools, if they are installed, and what
lies below AMD's LLVM IR from llvmlite and `lld`."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from rutile import knobs
from rutile.errors import PTXASError

# Rutile has one tile IR where Triton has three.
_TILE_IRS = ("source", "ttgir")
_TOOLS: dict[object, list[str]] = {"cubin": ["ptxas"], "sass": ["ptxas", "nvdisasm"]}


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


class AmdListings(Mapping[str, Any]):
    """It lists all its entries, but runs LLVM only for those that are read."""

    def __init__(self, tile_ir: str, llvm_ir: str, processor: str) -> None:
        from rutile import llvm

        self._makers: dict[str, Callable[[], Any]] = {
            "ttir": lambda: tile_ir,
            "llir": lambda: llvm_ir,
            "amdgcn": cache(lambda: llvm.amd_assembly(llvm_ir, processor)),
            "hsaco": cache(lambda: llvm.code_object(llvm_ir, processor)),
        }

    def __getitem__(self, language: str) -> Any:
        return self._makers["ttir" if language in _TILE_IRS else language]()

    def __contains__(self, language: object) -> bool:
        return language in self._makers or language in _TILE_IRS

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


def amd_registers(amdgcn: str) -> tuple[int, int]:
    """As `registers`."""
    used, local = (re.findall(rf"\.{key}: +(\d+)", amdgcn)[0] for key in ("vgpr_count", "private_segment_fixed_size"))
    return int(used), int(local)


class Listings(dict[str, Any]):
    """It lists what Rutile makes itself, so that a walk over it needs no tool. `in` and `get` know the rest too."""

    def __contains__(self, language: object) -> bool:
        if super().__contains__(language) or language in _TILE_IRS:
            return True
        if language not in _TOOLS or not super().__contains__("ptx"):
            return False
        try:
            return all(getattr(knobs.nvidia, tool).path for tool in _TOOLS[language])
        except RuntimeError:
            return False

    def get(self, language: str, default: Any = None, /) -> Any:
        if language not in self:
            return default
        return self[language]

    def __missing__(self, language: str) -> Any:
        if language in _TILE_IRS:
            return self["ttir"]
        if "ptx" not in self or language not in _TOOLS:
            raise KeyError(f"this kernel has no {language!r}, only {', '.join(self)}")
        self[language] = _assemble(self["ptx"])[0] if language == "cubin" else _disassemble(self["cubin"])
        return self[language]
