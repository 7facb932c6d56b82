"""Links the kernels that were dumped for AMD, and holds each code object's metadata to its tile IR."""

import re
import shutil
import subprocess

from rutile import llvm

TOOLS = all(map(shutil.which, ["ld.lld", "llvm-readobj"]))
NO_TOOLS = "needs ld.lld and llvm-readobj, from the packages lld and llvm"

# Of `e_flags` (LLVM's "User Guide for AMDGPU Backend", "EF_AMDGPU_MACH Values").
MACHINES = {"gfx90a": 0x3F, "gfx942": 0x4C}


def read(image):
    """The kernel's fields as `llvm-readobj` shows them, with `args` as a list of (kind, offset, size)."""
    command = ["llvm-readobj", "--file-headers", "--notes", "--dyn-symbols", "-"]
    run = subprocess.run(command, input=image, capture_output=True, check=True)
    text = run.stdout.decode()
    assert not run.stderr and "Invalid" not in text and "SharedObject" in text, run.stderr or text
    fields = {key: int(value) for key, value in re.findall(r"\.(\w+): +(\d+)$", text, re.MULTILINE)}
    places = re.findall(r"\.offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +(\w+)", text)
    return fields | {
        "args": [(kind, int(offset), int(size)) for offset, size, kind in places],
        "machine": int(re.search(r"Flags \[ \((0x\w+)\)", text)[1], 16) & 0xFF,
        "symbols": re.findall(r"Name: (\S+) \(\d+\)", text),
        "workgroup": [int(size) for size in re.findall(r"^ +- (\d+)$", text.split("amdhsa.version")[0], re.MULTILINE)],
    }


def arguments(tile_ir):
    """Each parameter at the next multiple of its size, as HIP lays them out."""
    found, offset = [], 0
    for pointer, bits in re.findall(r'^  %\d+ ".*": (\*?)[a-z]+(\d*)', tile_ir.split("\n) {")[0], re.MULTILINE):
        size = 8 if pointer else int(bits or 8) // 8
        offset += -offset % size
        found.append(("global_buffer" if pointer else "by_value", offset, size))
        offset += size
    return found


def check(tile_ir, llvm_ir):
    """Gives the code object's fields."""
    processor, symbol = re.search(r'"target-cpu"="(\w+)"', llvm_ir)[1], re.search(r"void @(\w+)", llvm_ir)[1]
    fields = read(llvm.code_object(llvm_ir, processor))
    threads = min(64 * int(re.search(r'" warps (\d+)', tile_ir)[1]), 1024)
    assert fields["machine"] == MACHINES[processor]
    assert {symbol, f"{symbol}.kd"} <= set(fields["symbols"])
    assert [arg for arg in fields["args"] if not arg[0].startswith("hidden")] == arguments(tile_ir)
    assert (fields["wavefront_size"], fields["max_flat_workgroup_size"]) == (64, threads)
    assert fields["workgroup"] == [threads, 1, 1]
    # The simulator holds every access to this size.
    shared = re.search(r"@rutile\.lds = .*\[(\d+) x i8\]", llvm_ir)
    assert fields["group_segment_fixed_size"] == (int(shared[1]) if shared else 0)
    return fields


def check_dumps(folder):
    """Of the files that `RUTILE_DUMP_DIR` has got. Gives how many kernels they are."""
    listings = [path for path in folder.glob("*.llir") if "amdgpu_kernel" in path.read_text()]
    for path in listings:
        check(path.with_suffix(".tile").read_text(), path.read_text())
    return len(listings)
