"""Runs tile IR as NEON code under `qemu-aarch64`, in a program that needs no C library."""

import functools
import re
import struct
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import torch
from rutile import _rutile, _testing, llvm

TRIPLE = "aarch64-unknown-linux-gnu"
FEATURES = "+neon,+dotprod"

# It reads all of memory from its input, runs the kernel, and writes memory back. The words of `syscall` are
# `mov x8, x3; svc 0; ret`, and Linux numbers read, write and exit 63, 64 and 93.
DRIVER = """
@memory = global [{size} x i8] zeroinitializer, align 64
@scratch = global [16777216 x i8] zeroinitializer, align 64
@arguments = constant [{count} x i64] [{arguments}]
@grid = constant [4 x i32] [i32 {programs}, i32 1, i32 1, i32 0]
@syscall = constant [3 x i32] [i32 u0xAA0303E8, i32 u0xD4000001, i32 u0xD65F03C0], section ".text.syscall"

define void @_start() {{
  call void @syscall(i64 0, ptr @memory, i64 {size}, i64 63)
  %status = call i32 @{symbol}(ptr @arguments, ptr @grid, i64 0, i64 {programs}, ptr @scratch)
  call void @syscall(i64 1, ptr @memory, i64 {size}, i64 64)
  call void @syscall(i32 %status, ptr null, i64 0, i64 93)
  unreachable
}}
"""


class Generated(Exception):
    """Carries LLVM text out of a compile whose result could not be loaded here."""


@functools.cache
def linker():
    """The one that comes with Rust, if it does."""
    root = subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True, check=True).stdout
    return next(Path(root.strip()).glob("lib/rustlib/*/bin/rust-lld"), None)


def generate(text):
    def stop(text, *target):
        raise Generated(text)

    with (
        mock.patch.object(llvm, "host", return_value=(TRIPLE, "", "")),
        mock.patch.object(llvm, "assemble", stop),
        _testing.cpu_target("generic", FEATURES),
        _testing.host_executor("cpu"),
    ):
        try:
            _rutile.compile_ir(text, torch.device("cpu"))
        except Generated as generated:
            return generated.args[0]


def run_ir(text, grid, arguments):
    """As `_testing.run_ir`, for a grid of one axis, tensors that do not overlap, and floats that are `f32`."""
    module, memory, words, places = generate(text), bytearray(), [], []
    for argument in arguments:
        if torch.is_tensor(argument):
            words.append(f"ptrtoint (ptr getelementptr (i8, ptr @memory, i64 {len(memory)}) to i64)")
            places.append((argument.view(torch.uint8), len(memory)))
            memory += bytes(argument.nbytes + -argument.nbytes % 64)
        else:
            words.append(struct.unpack("I", struct.pack("f", argument))[0] if isinstance(argument, float) else argument)
    image = torch.frombuffer(memory, dtype=torch.uint8)
    for tensor, start in places:
        image[start : start + len(tensor)] = tensor
    listed, symbol = ", ".join(f"i64 {word}" for word in words), re.search(r"define i32 @(\w+)", module)[1]
    module += DRIVER.format(size=len(memory), count=len(words), arguments=listed, programs=grid[0], symbol=symbol)
    with tempfile.TemporaryDirectory() as folder:
        code, program, before, after = (Path(folder, name) for name in ("code.o", "program", "before", "after"))
        code.write_bytes(llvm.assemble(module, TRIPLE, "generic", FEATURES))
        before.write_bytes(memory)
        subprocess.run([linker(), "-flavor", "gnu", "-static", code, "-o", program], check=True)
        with before.open("rb") as source, after.open("wb") as sink:
            subprocess.run(["qemu-aarch64", program], stdin=source, stdout=sink, check=True, timeout=60)
        memory[:] = after.read_bytes()
    for tensor, start in places:
        tensor.copy_(image[start : start + len(tensor)])
