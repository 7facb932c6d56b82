"""Makes this process one of ROCm's PyTorch, whose GPUs run each kernel's LLVM IR on the host. See mock.c.

The simulator runs thread IR. This is the evidence for what comes after it: the LLVM IR, and the calls of HIP.
"""

import contextlib
import ctypes
import functools
import importlib.util
import re
import shutil
import struct
import subprocess
import tempfile
import traceback
from pathlib import Path

import torch
from rutile import _rutile, llvm

from . import code_objects

ORDINALS = {"gfx90a": 0, "gfx942": 1, "gfx1100": 2}
LETTERS = {"f16": "h", "bf16": "b", "f32": "f", "xf32": "x", "f64": "d", "i8": "i"}

# Triton's wheel, which PyTorch's brings, has HIP's headers.
_triton = importlib.util.find_spec("triton")
HEADERS = Path(_triton.origin if _triton and _triton.origin else ".").parent / "backends" / "amd" / "include"
POSSIBLE = code_objects.TOOLS and bool(shutil.which("cc")) and HEADERS.exists()
IMPOSSIBLE = f"{code_objects.NO_TOOLS}, a C compiler, and HIP's headers from the package triton"


class Function(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        *((name, ctypes.c_int) for name in ("device", "threads", "registers", "scratch_bytes")),
    )


def _matrix_instruction(match):
    """In place of the declaration, a definition that hands mock.c the factors' bits and the place of the sums."""
    sums, name, edge, depth, factor, taken = match.groups()
    bits = 32 if taken in ("i32", "float") else 64
    lines = [f"define internal {sums} @{name}({taken} %a, {taken} %b, {sums} %c, i32, i32, i32) {{"]
    for side in "ab":
        lines += [f"%{side}.at = alloca i64", f"store i64 0, ptr %{side}.at"]
        lines += [
            f"store {taken} %{side}, ptr %{side}.at, align {bits // 8}",
            f"%{side}.bits = load i64, ptr %{side}.at",
        ]
    call = f"i32 {ord(LETTERS[factor])}, i32 {edge}, i32 {depth}, i64 %a.bits, i64 %b.bits, ptr %at"
    lines += [f"%at = alloca {sums}", f"store {sums} %c, ptr %at", f"call void @mock_mfma({call})"]
    return "\n".join([*lines, f"%d = load {sums}, ptr %at", f"ret {sums} %d", "}"])


def for_the_host(text):
    """The same instructions, with `run`, which calls the kernel with what an array of pointers points to."""
    symbol, params = re.search(r"amdgpu_kernel void @(\w+)\((.*)\) #0", text).groups()
    text = text.replace('asm "", "=s,0"', 'asm "", "=r,0"')
    text = re.sub(r"^(target triple|attributes #0).*", "", text, flags=re.MULTILINE)
    text = re.sub(r"define amdgpu_kernel void @\w+(.*) #0 .*", r"define internal void @kernel\1 {", text)
    text = re.sub(r"@llvm\.(?:amdgcn\.|(?=trap))([\w.]+)", lambda name: "@mock_" + name[1].replace(".", "_"), text)
    declared = r"declare (<.*?>) @(mock_mfma_\w\d\d_\d+x(\d+)x(\d+)_?([a-z]+\d+)\w*)\((<.*?>|\w+),.*"
    text = re.sub(declared, _matrix_instruction, text)
    lines = ["declare void @mock_mfma(i32, i32, i32, i64, i64, ptr)", "define void @run(ptr %all) {"]
    for ty, name in (param.rsplit(" ", 1) for param in params.split(", ") if param):
        lines += [f"{name}.slot = getelementptr ptr, ptr %all, i32 {name.removeprefix('%arg')}"]
        lines += [f"{name}.at = load ptr, ptr {name}.slot", f"{name} = load {ty}, ptr {name}.at"]
    return symbol, "\n".join([text, *lines, f"call void @kernel({params})", "ret void", "}"])


def lines_in(records):
    """Reads the buffer of `printf` as ROCm does: a size, a padded format, and eight bytes for each conversion."""
    while records:
        size = struct.unpack_from("<I", records)[0] >> 2
        text = records[4:size].partition(b"\0")[0]
        arguments = iter(struct.iter_unpack("8s", records[4 + len(text) // 8 * 8 + 8 : size]))

        def convert(match, arguments=arguments):
            if match[2] == "%":
                return "%"
            code = {"u": "I", "f": "d", "lld": "q"}.get(match[2], "Q")
            return f"%{match[1]}{match[2][-1]}" % struct.unpack_from(code, next(arguments)[0])

        yield re.sub(r"%(\d*)(%|u|f|ll[dux])", convert, text.decode())
        records = records[size:]


class Rocm:
    def __init__(self, folder):
        path, real = Path(folder, "librocm_mock.so"), torch._C.__file__
        source, flags = Path(__file__).with_suffix(".c"), ["-O1", "-shared", "-fPIC", f"-I{HEADERS}"]
        subprocess.run(
            ["cc", *flags, source, "-o", path, "-Wl,--no-as-needed", real, "-lm", "-ldl", "-lgcc_s"], check=True
        )
        # The kernels are linked against the whole process.
        self.library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        self.sources, self.kept = {}, []
        self._set("mock_torch", ctypes.CDLL(real)._handle)
        self._call_back("mock_load", self._load, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)
        self._call_back("mock_print", self._print, None, ctypes.c_void_p, ctypes.c_uint32)
        self._link, llvm.code_object = llvm.code_object, self._code_object
        torch._C.__file__, torch.version.hip = str(path), "7.1"
        try:
            # The runtime looks at both once, when it is first used.
            _rutile.limit_capability(None)
        finally:
            torch._C.__file__, torch.version.hip = real, None

    def _set(self, name, address):
        ctypes.c_void_p.in_dll(self.library, name).value = address

    def _call_back(self, name, function, *types):
        self.kept.append(ctypes.CFUNCTYPE(*types)(function))
        self._set(name, ctypes.cast(self.kept[-1], ctypes.c_void_p).value)

    def number(self, name):
        return ctypes.c_int.in_dll(self.library, name)

    def _code_object(self, text, processor):
        image = self._link(text, processor)
        self.sources[image] = text
        return image

    def _load(self, address, device):
        # An exception cannot pass through C, and would leave the result undefined.
        try:
            return self._function(address, device)
        except Exception:
            return traceback.print_exc()

    def _function(self, address, device):
        # The table of sections ends the file.
        table, entry_bytes, entries = struct.unpack("<Q10xHH", ctypes.string_at(address + 40, 22))
        image = ctypes.string_at(address, table + entry_bytes * entries)
        fields, (symbol, text) = code_objects.read(image), for_the_host(self.sources[image])
        if fields["machine"] != list(code_objects.MACHINES.values())[device]:
            return None
        # For the plainest processor, since AVX-512 drops subnormals as it rounds to bf16.
        owner, (run,) = llvm.load(llvm.assemble(text, llvm.host()[0], "", ""), ["run"])
        needs = (fields[key] for key in ("max_flat_workgroup_size", "vgpr_count", "private_segment_fixed_size"))
        self.kept += [owner, Function(run, symbol.encode(), device, *needs)]
        return ctypes.addressof(self.kept[-1])

    def _print(self, address, size):
        print(*lines_in(ctypes.string_at(address, size)), sep="", end="", flush=True)

    @contextlib.contextmanager
    def tensors_on(self, ordinal):
        """Has PyTorch's C interface say that every tensor lies on this GPU."""
        self.number("mock_tensor_device").value = ordinal
        try:
            yield
        finally:
            self.number("mock_tensor_device").value = -1


@functools.cache
def install():
    """Only before the process has compiled anything."""
    with tempfile.TemporaryDirectory() as folder:
        return Rocm(folder)
