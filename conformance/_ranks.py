"""What each rank of the suite `processes` runs. A case holds its compiled results to eager mode's."""

import copy
import sys
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

compiled = partial(torch.compile, backend="rutile")


def own_batch(step: int, device: torch.device, alike: bool = False) -> torch.Tensor:
    numbers = torch.Generator().manual_seed(2 * step + (0 if alike else dist.get_rank()))
    return torch.randn(4 + 2 * (step > 1), 16, generator=numbers).to(device)


def collectives(device: torch.device) -> None:
    def fn(x):
        group = dist.group.WORLD
        total = functional.all_reduce(x.sin(), "sum", group)
        gathered = functional.all_gather_tensor(x * 2, 0, group)
        part = functional.reduce_scatter_tensor(gathered + 1, "sum", 0, group)
        in_place = x.cos()
        before = in_place * 3
        dist.all_reduce(in_place)
        dist.all_reduce(x, dist.ReduceOp.MAX)
        return total.softmax(-1), gathered.t() + 1, part + total, before + in_place, x + 1

    fast = compiled(fn, fullgraph=True)
    for step in range(3):
        torch.testing.assert_close(fast(own_batch(step, device)), fn(own_batch(step, device)))


class Block(nn.Module):
    """It has a mebibyte of weights, which is the least that Dynamo lets a bucket of DDP's hold."""

    def __init__(self) -> None:
        super().__init__()
        self.up, self.down, self.norm = nn.Linear(16, 8192), nn.Linear(8192, 16), nn.LayerNorm(16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(x + self.down(nn.functional.gelu(self.up(x))))


def train(wrap: Callable[[nn.Module, Callable], nn.Module], device: torch.device, alike: bool = False) -> None:
    """`wrap` is given a model, and a function that compiles a module or leaves it as it is."""
    model, weights = nn.Sequential(Block(), Block(), Block()).to(device), []
    for prepare in (compiled, lambda module: module):
        wrapped = wrap(copy.deepcopy(model), prepare)
        optimiser = torch.optim.SGD(wrapped.parameters(), lr=0.1)
        for step in range(4):
            wrapped(own_batch(step, device, alike)).sin().mean().backward()
            optimiser.step()
            optimiser.zero_grad()
        weights.append([it.full_tensor() if isinstance(it, DTensor) else it for it in wrapped.parameters()])
    torch.testing.assert_close(*weights)
    assert not torch.equal(weights[0][0], next(model.parameters()))


def ddp(device: torch.device) -> None:
    """Dynamo cuts the graph at each bucket."""
    train(lambda model, prepare: prepare(DistributedDataParallel(model, bucket_cap_mb=1)), device)


def ddp_inside(device: torch.device) -> None:
    train(lambda model, prepare: DistributedDataParallel(prepare(model)), device)


def sharded(model: nn.Module, device: torch.device) -> nn.Module:
    mesh = init_device_mesh(device.type, (2,))
    for block in model:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def fsdp(device: torch.device) -> None:
    train(lambda model, prepare: prepare(sharded(model, device)), device)


def fsdp_inside(device: torch.device) -> None:
    train(lambda model, prepare: sharded(nn.Sequential(*map(prepare, model)), device), device)


def tensor_parallel(device: torch.device) -> None:
    def wrap(model, prepare):
        mesh = init_device_mesh(device.type, (2,))
        for block in model:
            parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
        return prepare(model)

    train(wrap, device, alike=True)


def main(kind: str, folder: str, *names: str) -> None:
    dist.init_process_group("gloo", timeout=timedelta(minutes=5))
    rank = dist.get_rank()
    device = torch.device("cuda", rank % torch.cuda.device_count()) if kind == "cuda" else torch.device("cpu")
    if kind == "cuda":
        torch.cuda.set_device(device)
    graphs = torch._dynamo.utils.counters["stats"]
    for name in names:
        torch.compiler.reset()
        torch.manual_seed(0)
        before = graphs["unique_graphs"]
        globals()[name](device)
        assert graphs["unique_graphs"] > before, "nothing was compiled"
        Path(folder, f"{name}.{rank}").touch()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
