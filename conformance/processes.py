"""PyTorch's distributed engine under `torchrun`: two gloo ranks on the loopback interface, which share one cache."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from conformance._frame import Shard, main

CASES = ["collectives", "ddp", "ddp_inside", "fsdp", "fsdp_inside", "tensor_parallel"]


def run_ranks(names: list[str], device: str, folder: Path) -> str:
    """Each rank leaves a file in `folder` for each case that it has passed. Gives what they printed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={port}", "-m", "conformance._ranks", device, str(folder), *names]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "RUTILE_CACHE_DIR": str(folder / "cache")}
    return subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True).stderr


def run(shard: Shard) -> None:
    with tempfile.TemporaryDirectory() as folder:
        names = shard.choose(CASES)
        errors = ""
        for place, name in enumerate(names):
            with shard.case(name):
                passed = [Path(folder, f"{name}.{rank}") for rank in range(2)]
                # Ranks take long to start, so one pair goes on until a case fails.
                if not (all(map(Path.exists, passed)) or errors):
                    errors = run_ranks(names[place:], shard.device, Path(folder))
                if not all(map(Path.exists, passed)):
                    reported, errors = errors, ""
                    raise AssertionError(
                        "\n".join(line for line in reported.splitlines() if "[rank" in line) or reported
                    )


if __name__ == "__main__":
    main(run)
