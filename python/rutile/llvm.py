"""LLVM text in, machine code out: the only module that knows llvmlite."""

import functools
import itertools
import os
import shutil
import subprocess
import threading

import llvmlite.binding as llvm

__all__: list[str] = []

# llvmlite locks each call, but a target machine and the JIT must not be shared between sequences of calls.
_lock = threading.Lock()
# A child must not inherit the lock from a thread that it does not have.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_library_numbers = itertools.count()
# A JIT keeps some 9 KiB for each library that it has unloaded, until it goes itself with the last of them.
_LIBRARIES_PER_JIT = 64

_AMD = "amdgcn-amd-amdhsa"
_ROCM_PROGRAMS = "/opt/rocm/llvm/bin"


def version() -> str:
    return ".".join(map(str, llvm.llvm_version_info))


def host() -> tuple[str, str, str]:
    """This machine's triple, processor and features, in LLVM's words."""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@functools.cache
def _machine(triple: str, cpu: str, features: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


@functools.lru_cache(maxsize=1)
def _jit(generation: int) -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


def assemble(text: str, triple: str, cpu: str, features: str) -> bytes:
    """Compiles a module to an object.

    The back end writes vector code that is already simplified and hoisted, so only LLVM's code generator runs.
    """
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        return bytes(_machine(triple, cpu, features).emit_object(module))


def amd_assembly(text: str, processor: str) -> str:
    """A module's instructions on one of AMD's GPUs, as text."""
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        return str(_machine(_AMD, processor, "").emit_assembly(module))


def code_object(text: str, processor: str) -> bytes:
    """Compiles a module for one of AMD's GPUs, and links it into what HIP loads."""
    lld = shutil.which("ld.lld", path=os.pathsep.join([_ROCM_PROGRAMS, *os.get_exec_path()]))
    if lld is None:
        raise FileNotFoundError(
            f"code for AMD's GPUs is linked by ld.lld, which is neither in {_ROCM_PROGRAMS} nor on the PATH; "
            "install ROCm's rocm-llvm, or the system's lld"
        )
    # The linker takes as long to start as a small kernel to compile, so it starts first.
    command, pipe = [lld, "-shared", "--threads=1", "/dev/stdin", "-o", "-"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as linker:
        image, complaints = linker.communicate(assemble(text, _AMD, processor, ""))
    if linker.returncode:
        raise RuntimeError(f"{lld} failed: {complaints.decode(errors='replace')}")
    return image


class _Library:
    """Keeps loaded code alive, and the JIT that holds it."""

    def __init__(self, tracker: object, jit: object) -> None:
        self._tracker = tracker
        self._jit = jit


def load(image: bytes, symbols: list[str]) -> tuple[object, list[int]]:
    """Links an object into this process. The addresses hold for as long as the first result lives."""
    # A processor that lacks an instruction such as `fma` calls the C library for it.
    builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    with _lock:
        number = next(_library_numbers)
        jit = _jit(number // _LIBRARIES_PER_JIT)
        tracker = builder.link(jit, f"rutile{number}")
    return _Library(tracker, jit), [tracker[symbol] for symbol in symbols]
