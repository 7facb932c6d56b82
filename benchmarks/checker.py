"""Times the checker against Triton's interpreter, on the benchmark's kernels at small sizes.

Triton's interpreter needs NumPy 2.2, which may come from `PYTHONPATH`.
"""

import json
import os
import statistics
import subprocess
import sys
from unittest import mock

import torch
from measure import seconds
from sweep import Attention, Matmul, cube

ELEMENTS = 1 << 16
PRODUCTS = [Matmul(cube(256), "float32", tile=(64, 64, 64)), Attention(2, 256, 64, dtype="float32")]


def measure(compiler: str) -> dict[str, float]:
    if compiler == "rutile":
        __import__("rutile").install()
    import kernels
    import products

    with mock.patch.object(kernels, "activations", lambda _, columns: torch.randn(ELEMENTS // columns, columns)):
        cases = {name: make("cpu") for name, make in kernels.CASES.items()}
    cases |= {str(point): products.case(point, "cpu") for point in PRODUCTS}
    return {name: min(seconds(case.launch, "cpu") for _ in range(4)) for name, case in cases.items()}


def main() -> None:
    def child(compiler: str) -> dict[str, float]:
        command, environment = [sys.executable, __file__, compiler], os.environ | {"TRITON_INTERPRET": "1"}
        return dict(json.loads(subprocess.check_output(command, env=environment)))

    ours, theirs = child("rutile"), child("triton")
    for name in ours:
        print(f"{name:48}{1e3 * theirs[name]:9.2f} ms{1e3 * ours[name]:9.2f} ms{theirs[name] / ours[name]:7.1f} times")
    print(f"geometric mean: {statistics.geometric_mean(theirs[name] / ours[name] for name in ours):.1f} times")


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1]))) if sys.argv[1:] else main()
