"""Measures one compiler's `autotune` in this process, and prints one JSON object. `run.py` starts it.

The candidates have the tiles, stages and warps of the 16 in Triton's tutorial on matrix products.
"""

import json
import sys
from functools import partial

import torch
from measure import error, in_turns, seconds

# Rows, columns and depth of a tile, stages, and warps.
CANDIDATES = [
    *[(m, n, k, 3, 8) for m, n, k in [(128, 256, 64), (128, 256, 128), (256, 128, 128)]],
    *[(m, n, 32, 4, 4) for m, n in [(64, 256), (128, 128), (128, 64), (64, 128), (128, 32)]],
    *[(m, n, 32, 5, 2) for m, n in [(64, 32), (32, 64)]],
    *[(m, n, 128, 4, 4) for m, n in [(256, 64), (64, 256), (128, 128)]],
    *[(m, n, 64, 4, 4) for m, n in [(128, 64), (64, 128), (128, 32)]],
]


def main(compiler: str, device: str) -> None:
    if compiler == "rutile":
        import rutile

        rutile.install()
    import kernels
    import products
    import triton

    # What any first kernel costs is not the tuner's.
    kernels.CASES["one_program"](device).launch()
    size, dtype = (4096, torch.float16) if device == "cuda" else (1024, torch.float32)
    a, b, out = (torch.randn(size, size, device=device, dtype=dtype) for _ in range(3))
    arguments = (a, b, out, size, size, size, size, 1, size, 1)
    configs = [triton.Config({"BM": m, "BN": n, "BK": k}, warps, stages) for m, n, k, stages, warps in CANDIDATES]
    tuned = triton.autotune(configs, ["M", "N", "K"])(products.matmul_kernel)

    def grid(meta):
        return (triton.cdiv(size, meta["BM"]) * triton.cdiv(size, meta["BN"]),)

    first_call = seconds(lambda: tuned[grid](*arguments), device)
    right = error(out, a.double() @ b.double()) < 1e-3
    fit = [config for config in configs if tuned.configs_timings[config][0] < float("inf")]
    times = in_turns([partial(tuned.fn[grid], *arguments, **config.all_kwargs()) for config in fit], device)
    chosen = times[fit.index(tuned.best_config)]
    print(json.dumps({"first_call": first_call, "run": chosen, "behind": chosen / min(times) - 1, "right": right}))


if __name__ == "__main__":
    main(*sys.argv[1:])
