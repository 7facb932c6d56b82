"""A traced graph in; out, for `max-autotune`, whether the library or one of Rutile's tiles runs each product.

Each distinct matrix product, convolution and attention is compiled alone in every way, on several threads, and
timed on random operands. The cache remembers the winner.
"""

import json
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes

from rutile import _rutile
from rutile._rutile import Plan
from rutile.testing import do_bench
from rutile.torch.attention import STAND_INS
from rutile.torch.importer import Importer, product_settings
from rutile.torch.settings import Settings
from rutile.torch.surroundings import BUILD

aten = torch.ops.aten

Choice = int | None
"""The place of a tile among the target's, or `None` for the library."""

_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)
_TUNED = (*_PRODUCTS, aten.convolution.default, *STAND_INS)
_CHOICES = (None, *range(7))
_ROUNDS_ON_HOST = 7


def choices(module: GraphModule, settings: Settings) -> dict[Node, Choice]:
    if not settings.autotune:
        return {}
    nodes = (node for node in module.graph.nodes if node.target in _TUNED and _can_run_alone(node))
    names = {node: _name(node) for node in nodes if not _would_round_unasked(node)}
    examples = {name: node for node, name in names.items()}
    known = {name: json.loads(entry) for name in examples if (entry := _rutile.cache_read(name)) is not None}
    trials = {name: [_alone(node, it) for it in _CHOICES] for name, node in examples.items() if name not in known}
    with ThreadPoolExecutor() as pool:
        compiling = {name: pool.map(_compiles, plans) for name, plans in trials.items()}
    for name, plans in trials.items():
        usable = zip(_CHOICES, plans, compiling[name], strict=True)
        # A tile past the target's last gives the library again.
        own = {choice: plan for choice, plan, compiles in usable if compiles and not plan.library_calls}
        known[name] = _fastest(examples[name], {None: plans[0], **own}) if own else None
        _rutile.cache_write(name, json.dumps(known[name]).encode())
    return {node: known[name] for node, name in names.items()}


def _hints(sizes: Sequence[int | torch.SymInt]) -> list[Any]:
    return [size if isinstance(size, int) else size.node.hint for size in sizes]


def _can_run_alone(node: Node) -> bool:
    def is_known(example: object) -> bool:
        if not isinstance(example, torch.Tensor) or example.layout != torch.strided:
            return False
        is_typical = all(_hints(example.shape)) and None not in _hints(example.stride())
        is_real = example.is_floating_point() or example.dtype == torch.bool
        return is_typical and is_real and example.device.type in ("cpu", "cuda")

    return all(is_known(other.meta.get("val")) for other in (node, *node.all_input_nodes))


def _would_round_unasked(node: Node) -> bool:
    """A GPU's tiles follow the precision that is set for products, and convolutions have one of their own."""
    result = node.meta["val"]
    if (node.target, result.device.type, result.dtype) != (aten.convolution.default, "cuda", torch.float32):
        return False
    return product_settings()[1] and torch._C._get_fp32_precision_getter("cuda", "conv") != "tf32"


def _is_followed_by_pointwise_work(node: Node) -> bool:
    def is_pointwise(user: Any) -> bool:
        if getattr(user.target, "is_view", False) or user.target is aten._unsafe_view.default:
            return _is_followed_by_pointwise_work(user)
        return torch.Tag.pointwise in getattr(user.target, "tags", ())

    return any(map(is_pointwise, node.users))


def _name(node: Node) -> str:
    """Names all on which the times depend."""

    def describe(argument: Node) -> str:
        example = argument.meta["val"]
        extents = *example.shape, *example.stride()
        return str((example.dtype, _hints(extents), [isinstance(extent, int) for extent in extents]))

    device = node.meta["val"].device
    machine = torch.cuda.get_device_name(device) if device.type == "cuda" else torch.backends.cpu.get_cpu_capability()
    product = str(node.target), map_arg((node.args, node.kwargs), describe), _is_followed_by_pointwise_work(node)
    return f"choice {BUILD} {torch.__version__} {machine} {product_settings()} {product}"


def _alone(node: Node, choice: Choice) -> Plan:
    graph = Graph()
    inputs = {given: graph.placeholder(given.name) for given in node.all_input_nodes}
    for given, placeholder in inputs.items():
        placeholder.meta["val"] = given.meta["val"]
    product = graph.node_copy(node, inputs.__getitem__)
    graph.output([product])
    imported = Importer(GraphModule({}, graph), (), compiler=None)
    imported.choose(product, choice)
    return imported.graph.compile(imported.host)


def _compiles(plan: Plan) -> bool:
    try:
        plan.prepare()
    # A tile may ask more of a GPU than it has.
    except Exception:
        return False
    return True


def _random_like(example: torch.Tensor) -> torch.Tensor:
    """A mask comes out all true."""
    sizes, strides = _hints(example.shape), _hints(example.stride())
    span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    memory = torch.randn(span, device=example.device, generator=torch.Generator(example.device))
    return memory.to(example.dtype).as_strided(sizes, strides)


def _fastest(node: Node, plans: dict[Choice, Plan]) -> Choice:
    """Rutile's kernel takes in the pointwise work that follows, so the library is charged one pass for it."""
    device, is_followed = node.meta["val"].device, _is_followed_by_pointwise_work(node)

    def runner(choice: Choice) -> Callable[[], object]:
        def run() -> object:
            [result] = plans[choice].run(list(factors))
            return result.neg_() if choice is None and is_followed else result

        return run

    with _disable_current_modes(), torch._C._DisableAutocast(), torch.no_grad():
        factors = [_random_like(given.meta["val"]) for given in node.all_input_nodes]
        runs = {choice: runner(choice) for choice in plans}
        times = _times_on_gpu(runs, device) if device.type == "cuda" else _times_on_host(runs)
    return min(times, key=times.__getitem__)


def _times_on_gpu(runs: dict[Choice, Callable[[], object]], device: torch.device) -> dict[Choice, Any]:
    with torch.cuda.device(device):
        return {choice: do_bench(run, warmup=2, rep=10, return_mode="median") for choice, run in runs.items()}


def _times_on_host(runs: dict[Choice, Callable[[], object]]) -> dict[Choice, Any]:
    """The candidates take turns, so that a busy machine slows them alike."""
    times = dict.fromkeys(runs, math.inf)
    for _ in range(_ROUNDS_ON_HOST):
        for choice, run in runs.items():
            start = time.perf_counter()
            run()
            times[choice] = min(times[choice], time.perf_counter() - start)
    return times
