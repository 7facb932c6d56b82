"""The long forms of tests/runtime/test_faults.py, with fresh processes, real signals and the whole process's memory."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import SkipTest

import rutile
import rutile.language as tl
import torch

from conformance._frame import Shard, main

# The allocator's own drift. A leak of 3 bytes a launch or 2 KiB a compile exceeds it.
SLACK_BYTES = 2 << 20

PROGRAM = """
import sys, torch, triton, triton.language as tl

@triton.jit
def count_from(out, FIRST: tl.constexpr, STEPS: tl.constexpr):
    value = tl.arange(0, 64) + FIRST
    for step in tl.static_range(STEPS):
        value += tl.sum(tl.load(out + (value + step) % 64))
    tl.store(out + tl.arange(0, 64), value)

def check(first, steps=0):
    out = torch.zeros(64, dtype=torch.int32, device=sys.argv[1])
    count_from[(1,)](out, first, steps)
    assert out.tolist() == list(range(first, first + 64))

assert tl.__name__ == "rutile.language"
print("ready", flush=True)
"""


def count_from(out, FIRST: tl.constexpr):
    tl.store(out + tl.arange(0, 64), tl.arange(0, 64) + FIRST)


def resident_bytes() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def start(folder: Path, device: str, rest: str, launcher: tuple[str, ...] = ()) -> subprocess.Popen:
    """Runs `PROGRAM` and then `rest`."""
    with tempfile.NamedTemporaryFile("w", suffix=".py", dir=folder, delete=False) as script:
        script.write(PROGRAM + rest)
    command = [sys.executable, "-m", "rutile", "run", *launcher, script.name, device]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def a_million_launches(folder: Path, device: str) -> None:
    kernel, out = rutile.jit(count_from), torch.zeros(64, device=device)
    sizes = []
    for count in (10_000, 1_000_000):
        for _ in range(count):
            kernel[lambda _: (1,)](out, FIRST=1)
        assert out[0] == 1
        sizes.append(resident_bytes())
    assert sizes[1] - sizes[0] < SLACK_BYTES, sizes


def a_thousand_compilations(folder: Path, device: str) -> None:
    """A GPU's modules stay loaded, since a CUDA graph may hold them, so there the same few come round again."""
    out, sizes = torch.zeros(64, device=device), []
    for firsts in (range(200), range(200, 1200)):
        for first in firsts:
            first %= 200 if device == "cuda" else 1200
            rutile.jit(count_from)[(1,)](out, first)
            assert out[0] == first
            # A kernel and its code refer to each other, and garbage that waits for the collector is no leak.
            if first % 100 == 0:
                gc.collect()
        sizes.append(resident_bytes())
    assert sizes[1] - sizes[0] < SLACK_BYTES, sizes


def sixteen_processes(folder: Path, device: str) -> None:
    children = [start(folder, device, "for first in range(20): check(first)") for _ in range(16)]
    assert [child.wait() for child in children] == [0] * 16
    assert len(list((folder / "cache").iterdir())) == 20


def killed_at_any_moment(folder: Path, device: str) -> None:
    for delay in (0.05, 0.21, 0.47, 0.83):
        child = start(folder, device, "for first in range(10**6): check(first)")
        child.stdout.readline()
        time.sleep(delay)
        child.kill()
        assert child.wait() == -signal.SIGKILL
    assert start(folder, device, "for first in range(100): check(first)").wait() == 0


def ctrl_c_in_a_long_compile(folder: Path, device: str) -> None:
    child = start(folder, device, "check(0)\nprint(flush=True)\ncheck(0, 3000)")
    child.stdout.readline(), child.stdout.readline()
    time.sleep(1.5)
    child.send_signal(signal.SIGINT)
    try:
        assert child.wait(10) == -signal.SIGINT
    finally:
        child.kill()
    assert start(folder, device, "check(0, 3)").wait() == 0


def torchrun(folder: Path, device: str) -> None:
    """Its workers only need to start, so they meet through a file."""
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder / 'meeting'}"]
    child = start(folder, device, "check(1)", ("torchrun", "--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting))
    assert (child.communicate()[0].count("ready"), child.returncode) == (2, 0)


def a_full_gpu(folder: Path, device: str) -> None:
    if device != "cuda":
        raise SkipTest("needs a GPU")
    tuned = rutile.autotune([rutile.Config({}, num_warps=warps) for warps in (1, 2)], [])(rutile.jit(count_from))
    double, out, hoard = torch.compile(lambda x: x * 2, backend="rutile"), torch.zeros(1 << 26, device=device), []
    for size in (1 << 30, 1 << 25, 1 << 20):
        with contextlib.suppress(torch.OutOfMemoryError):
            while True:
                hoard.append(torch.empty(size, dtype=torch.uint8, device=device))
    for call in (lambda: tuned[(1,)](out, 7), lambda: double(out)):
        try:
            call()
        except Exception as error:
            assert "out of memory" in str(error)
    hoard.clear()
    torch.cuda.empty_cache()
    tuned[(1,)](out, 7)
    assert double(out)[:65].tolist() == [*range(14, 142, 2), 0]


CASES = [
    a_million_launches,
    a_thousand_compilations,
    sixteen_processes,
    killed_at_any_moment,
    ctrl_c_in_a_long_compile,
    torchrun,
    a_full_gpu,
]


def run(shard: Shard) -> None:
    # One case takes all of a GPU's memory, so they run one at a time.
    if shard.options.shard:
        return
    shard.options.jobs, cases = 1, {case.__name__: case for case in CASES}
    for name in shard.choose(cases):
        with shard.case(name), tempfile.TemporaryDirectory() as folder:
            os.environ["RUTILE_CACHE_DIR"] = os.path.join(folder, "cache")
            cases[name](Path(folder), shard.device)


if __name__ == "__main__":
    main(run)
