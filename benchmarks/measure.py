"""Measures one compiler in this process, and prints one JSON object for each case. `run.py` starts it."""

import copy
import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass

import sweep
import torch

ROUNDS = 9
REPLAYS = 8
BATCH_SECONDS = 0.04


@dataclass
class Figures:
    case: str
    first_call: float
    run: float
    pytorch: float
    right: bool


def seconds(call: Callable[[], object], device: str, repeat: int = 1) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeat):
        call()
    wait()
    return (time.perf_counter() - start) / repeat


def in_turns(calls: list[Callable[[], object]], device: str) -> list[float]:
    """The median time of each call, from batches that take turns so that a busy machine slows them alike."""
    repeats = [max(1, int(BATCH_SECONDS / min(seconds(call, device, 2) for _ in range(3)))) for call in calls]
    rounds = [[seconds(call, device, n) for call, n in zip(calls, repeats, strict=True)] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def error(got: torch.Tensor, exact: torch.Tensor) -> float:
    return float((got.double() - exact.double()).norm() / exact.double().norm())


def replayed(call: Callable[[], object]) -> Callable[[], object]:
    """`REPLAYS` calls in a CUDA graph, whose time is the GPU's however slow a launch is."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPLAYS):
            call()
    return graph.replay


def kernel(name: str, compiler: str, device: str) -> Figures:
    if compiler == "rutile":
        import rutile

        rutile.install()
    import kernels
    import products

    is_product = name in sweep.POINTS
    case = products.case(sweep.POINTS[name], device) if is_product else kernels.CASES[name](device)
    first_call = seconds(case.launch, device)
    allowed = torch.finfo(case.out.dtype).eps + case.tolerance if case.out.is_floating_point() else 0
    right = error(case.out, case.reference(*(tensor.double() for tensor in case.inputs))) <= allowed
    calls = [case.launch, case.baseline or (lambda: case.reference(*case.inputs))]
    if device == "cuda" and isinstance(sweep.POINTS.get(name), sweep.Matmul):
        run, pytorch = (time / REPLAYS for time in in_turns([replayed(call) for call in calls], device))
    else:
        run, pytorch = in_turns(calls, device)
    return Figures(name, first_call, run, pytorch, right)


@torch.no_grad()
def model(name: str, compiler: str, device: str) -> Figures:
    import models

    dtype, wider = (torch.bfloat16, torch.float32) if device == "cuda" else (torch.float32, torch.float64)
    with torch.device(device):
        eager, x = models.CASES[name](device)
    eager = eager.to(dtype).eval()
    x = x.to(dtype) if x.is_floating_point() else x
    exact = copy.deepcopy(eager).to(wider)(x.to(wider) if x.is_floating_point() else x)[0]
    allowed = 3 * error(eager(x)[0], exact) + 1e-5

    fast = torch.compile(eager, backend=compiler)
    first_call = seconds(lambda: fast(x), device)
    right = error(fast(x)[0], exact) <= allowed
    run, pytorch = in_turns([lambda: fast(x), lambda: eager(x)], device)
    return Figures(name, first_call, run, pytorch, right)


if __name__ == "__main__":
    suite, compiler, device, *names = sys.argv[1:]
    torch.manual_seed(0)
    for name in names:
        try:
            print(json.dumps(asdict((model if suite == "models" else kernel)(name, compiler, device))), flush=True)
        except Exception:
            # The table shows the case as failed, and the cases after it still run.
            traceback.print_exc()
