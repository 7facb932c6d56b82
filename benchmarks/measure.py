"""Measures one compiler in this process, and prints one JSON object for each case. `run.py` starts it."""

import copy
import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import graphs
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
def compiled(name: str, compiler: str, device: str) -> Figures:
    import models

    with torch.device(device):
        case = models.CASES[name](device) if name in models.CASES else models.Case(*graphs.example(name, device))
    dtype = case.dtype or (torch.bfloat16 if device == "cuda" else torch.float32)
    wider = torch.float64 if dtype == torch.float32 else torch.float32
    eager, inputs = case.module.to(dtype).eval(), [x.to(dtype) if x.is_floating_point() else x for x in case.inputs]

    def results(module: Callable[..., Any], inputs: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat([module(x)[0].flatten() for x in inputs])

    exact = results(copy.deepcopy(eager).to(wider), [x.to(wider) if x.is_floating_point() else x for x in inputs])
    allowed = 3 * error(results(eager, inputs), exact) + 1e-5

    torch.compiler.reset()
    fast = torch.compile(eager, backend=compiler)
    calls = [lambda: [fast(x) for x in inputs], lambda: [eager(x) for x in inputs]]
    first_call = seconds(calls[0], device)
    right = error(results(fast, inputs), exact) <= allowed
    run, pytorch = in_turns(calls, device)
    return Figures(name, first_call, run, pytorch, right)


if __name__ == "__main__":
    suite, compiler, device, *names = sys.argv[1:]
    measure = compiled if suite in ("graphs", "models") else kernel
    torch.manual_seed(0)
    for name in names:
        try:
            print(json.dumps(asdict(measure(name, compiler, device))), flush=True)
        except Exception:
            # The table shows the case as failed, and the cases after it still run.
            traceback.print_exc()
