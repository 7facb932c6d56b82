"""Compiles kernels past each stated limit, under a cap on memory and time, and kernels of two lengths below the limits.

A refusal must name its limit. Ten times the source should take about ten times as long: the ratios are printed, and
one above 20 is counted as `superlinear`.
"""

import os
import re
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import rutile
import torch

from conformance._frame import Shard, main
from tests.kernels.generators.comparison import define

MEMORY_BYTES, SECONDS = 2 << 30, 20
SHORT = 100

HEAD = """\
import rutile
import rutile.language as tl

@rutile.jit
def helper(x, k):
    return x * k + 1

@rutile.jit
def recurse(x, DEPTH: tl.constexpr, WAYS: tl.constexpr):
    if DEPTH > 0:
        for _ in tl.static_range(WAYS):
            x = recurse(x, DEPTH - 1, WAYS) + 1
    return x

@rutile.jit
def kernel(data, out, n):
    at = tl.arange(0, 128)
    x = tl.load(data + at)
"""

# One statement of each kind. `{k}` counts them.
REPEATED = {
    "arithmetic": "x = x * x + {k}",
    "scalars": "n = n * n + {k}",
    "loads": "x += tl.load(data + at + {k}, mask=at < n, other=0)",
    "stores": "tl.store(out + at + {k} * 128, x + {k})",
    "updates": "tl.store(data + at + {k}, tl.load(data + at + {k} + 1) + x)",
    "atomics": "tl.atomic_add(out + at + {k}, x)",
    "reductions": "x -= tl.max(x) + {k}",
    "calls": "x = helper(x, {k})",
    "branches": "if n > {k}:\n    x += tl.load(data + at + {k})",
    "loops": "for i in range(n):\n    x += tl.load(data + at + i * {k})",
    "gathers": "x += tl.gather(x, (at + {k}) % 128, 0)",
}

# A body past each limit, and what its refusal must say.
EXCESSIVE = {
    "lanes": ("x = tl.sum(tl.zeros((1 << 20, 1 << 20), tl.float32))", "1048576"),
    "axes": ("x = x[(None,) * 1000]", "32 axes"),
    "recursion": ("x = recurse(x, 1 << 30, 1)", "nest more than 100"),
    "inlining": ("x = recurse(x, 90, 2)", "too large"),
    "unrolling": ("for i in tl.static_range(1 << 40):\n    x += i", "65536"),
    "nested unrolling": ("for i in tl.static_range(60000):\n for j in tl.static_range(60000):\n  x += j", "too large"),
    "nesting": ("".join(f"{' ' * depth}if n > {depth}:\n" for depth in range(90)) + " " * 90 + "x += 1", "nest more"),
    "brackets": (f"x = {'(' * 150}x{')' * 150}{' + 1' * 4000}", "nests too deeply"),
    "tuples": ("t = (1,)\nfor i in tl.static_range(64):\n    t = t + t", "65536"),
}
ON_GPUS = {
    "elements of a thread": ("x += tl.sum(tl.load(data + tl.arange(0, 1 << 20)))", "a thread can take 2048"),
    "instructions of a thread": (
        "y = tl.load(data + tl.arange(0, 1 << 17))\nfor i in tl.static_range(9000):\n    y = y * y + i\nx += tl.sum(y)",
        "too long",
    ),
}


def compile_body(body: str, device: str) -> float:
    """Gives the seconds of processor time that it took."""
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    # Python itself gives up on some of these, so the text goes in after the definition.
    kernel = define(HEAD)["kernel"]
    kernel._unsafe_update_src(f"{kernel.src.rstrip()}\n{lines}    tl.store(out + at, x + n)\n")
    data, start = torch.zeros(2, 1, device=device), time.process_time()
    kernel._translate(data[0].clone(), data[1].clone(), 5)._code.build()
    return time.process_time() - start


def refuses(body: str, reason: str, device: str) -> None:
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    before, start = resource.getrlimit(resource.RLIMIT_AS), time.process_time()
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + MEMORY_BYTES, before[1]))
    try:
        compile_body(body, device)
    except (rutile.CompilationError, rutile.OutOfResources) as error:
        assert re.search(reason, str(error)), str(error)[:500]
    else:
        raise AssertionError("it was compiled")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert time.process_time() - start < SECONDS


def growth(statement: str, time_of: Callable[[str], float]) -> tuple[float, float]:
    short, long = ("\n".join(statement.format(k=k + 2) for k in range(count)) for count in (SHORT, 10 * SHORT))
    return time_of(short), time_of(long)


def run(shard: Shard) -> None:
    excessive = EXCESSIVE | (ON_GPUS if shard.options.device not in ("cpu", "interpreter") else {})
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["RUTILE_CACHE_DIR"] = empty_cache
        compile_body("pass", shard.device)
        for name in shard.choose(
            [*(f"refusal[{kind}]" for kind in excessive), *(f"growth[{kind}]" for kind in REPEATED)]
        ):
            kind = name.removesuffix("]").partition("[")[2]
            if name.startswith("refusal"):
                with shard.case(name):
                    refuses(*excessive[kind], shard.device)
                continue
            shard.begin(name)
            short, long = growth(REPEATED[kind], lambda body: compile_body(body, shard.device))
            print(report := f"{kind:12}{short:8.3f} s{long:8.3f} s{long / short:6.1f} times", flush=True)
            shard.end(name, "superlinear" if long > 20 * short else "passed", report)


if __name__ == "__main__":
    main(run)
