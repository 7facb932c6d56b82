"""The least time that a device needs for some work, from its speed at a large copy and a large matrix product."""

import functools
import time
from collections.abc import Callable

import torch

from rutile.torch.backend import CompiledGraph

# Beyond the caches of most processors and of every GPU.
_COPY_BYTES = 128 << 20
# A product grows until it takes this long, since some CPUs are a hundred times slower in fp16 than in fp32.
_PRODUCT_SECONDS, _LARGEST_PRODUCT = 4e-3, 8192
_MEASURED = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def least_seconds(device: torch.device | None, moved: int, flops: int, factors: torch.dtype | None) -> float | None:
    """`None` on a device that Rutile cannot time."""
    if device is None or device.type not in ("cpu", "cuda"):
        return None
    multiplying = flops / flops_per_second(device, factors) if flops and factors in _MEASURED else 0.0
    return max(moved / bytes_per_second(device), multiplying)


@functools.cache
def bytes_per_second(device: torch.device) -> float:
    source, target = torch.zeros(2, _COPY_BYTES // 4, dtype=torch.float32, device=device)
    return 2 * _COPY_BYTES / _seconds(device, lambda: target.copy_(source))


@functools.cache
def flops_per_second(device: torch.device, dtype: torch.dtype) -> float:
    """Of PyTorch's product or of Rutile's, whichever is faster."""
    size, seconds = 64, 0.0
    while seconds < _PRODUCT_SECONDS and size < _LARGEST_PRODUCT:
        size *= 2
        left, right, out = torch.ones(3, size, size, dtype=dtype, device=device)
        seconds = _seconds(device, functools.partial(torch.mm, left, right, out=out))
    own = _compiled_product(left, right, out)
    return 2 * size**3 / min(seconds, _seconds(device, lambda: own([left, right])))


def _compiled_product(left: torch.Tensor, right: torch.Tensor, out: torch.Tensor) -> CompiledGraph:
    graph = torch.fx.Graph()
    factors = graph.placeholder("left"), graph.placeholder("right")
    product = graph.call_function(torch.ops.aten.mm.default, factors)
    product.meta["val"] = out
    graph.output([product])
    return CompiledGraph(torch.fx.GraphModule({}, graph), [left, right])


def _seconds(device: torch.device, work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    return min(once() for _ in range(4))
