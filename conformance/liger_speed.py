"""The speed of Liger-Kernel's kernels, beside Triton's. `--checkout liger=PATH` is the root of its sources.

Each compiler has a process to itself, one after the other. On the CPU Rutile is timed alone.
"""

import json
import os
import statistics
import subprocess
import sys

from conformance._frame import Outcomes, Shard, counts, main
from conformance._liger_operators import OPERATORS


def measure(compiler: str, shard: Shard, names: list[str]) -> dict[str, float]:
    path = os.pathsep.join(filter(None, [str(shard.checkout / "src"), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "conformance._liger_operators", compiler, shard.device, *names]
    run = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, stdout=subprocess.PIPE, text=True)
    return dict(json.loads(line) for line in run.stdout.splitlines() if line.startswith('["'))


def run(shard: Shard) -> None:
    # Timings must not share the machine.
    if shard.options.shard:
        return
    shard.options.jobs = 1
    # Liger's own code for `dyt` has no case for a CPU.
    names = shard.choose(name for name in OPERATORS if shard.device == "cuda" or name != "dyt")
    times = {each: measure(each, shard, names) for each in ["rutile", *["triton"] * (shard.device == "cuda")]}
    for name in names:
        found = {compiler: own[name] for compiler, own in times.items() if name in own}
        shard.end(name, "passed" if len(found) == len(times) else "failed", json.dumps(found))


def report(outcomes: Outcomes) -> str:
    times = {name: json.loads(reason) for name, (outcome, reason) in sorted(outcomes.items()) if outcome == "passed"}
    lines = [f"{name}: " + ", ".join(f"{who} {ms:.3f} ms" for who, ms in own.items()) for name, own in times.items()]
    if ratios := [own["triton"] / own["rutile"] for own in times.values() if "triton" in own]:
        lines.append(f"times Triton's speed: {statistics.geometric_mean(ratios):.2f}, and at worst {min(ratios):.2f}")
    return "\n  ".join([counts(outcomes), *lines])


if __name__ == "__main__":
    main(run, checkout="liger", report=report)
