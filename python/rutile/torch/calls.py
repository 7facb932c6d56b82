"""What a plan calls besides PyTorch's operators. None of it keeps a traced graph alive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._prims_common import clone_preserve_strides
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

# How the names of these calls begin. Neither kind is a fallback.
LAUNCH, UPKEEP = "rutile.launch:", "rutile.upkeep"


@dataclass(frozen=True)
class _Place:
    index: int


class Call:
    """A function with the arguments that a node gives it. It is called with the values of the node's inputs."""

    def __init__(self, function: Callable[..., object], node: Node) -> None:
        places = {used: _Place(index) for index, used in enumerate(node.all_input_nodes)}
        self._function = function
        self._arguments: Any = map_arg((node.args, node.kwargs), lambda used: places[used])  # type: ignore[arg-type,return-value]

    def __call__(self, *given: Any) -> object:
        args, kwargs = map_aggregate(self._arguments, lambda it: given[it.index] if isinstance(it, _Place) else it)
        return self._function(*args, **kwargs)


@dataclass(frozen=True)
class Subgraph:
    """A compiled graph, called as the module that it was made from. `container` is `None` for a lone result."""

    compiled: Callable[[list[Any]], list[Any]]
    container: type | None

    def __call__(self, *inputs: Any) -> Any:
        results = self.compiled(list(inputs))
        return self.container(results) if self.container else results[0]


def method(name: str, receiver: object, /, *args: Any, **kwargs: Any) -> object:
    return getattr(receiver, name)(*args, **kwargs)


def identity(value: object) -> object:
    return value


def launch(run: Callable[..., None], copied: Sequence[int], bases: list[torch.Tensor], *rest: object) -> object:
    """Gives what `auto_functionalized_v2` would."""
    written = [clone_preserve_strides(base) if place in copied else base for place, base in enumerate(bases)]
    run(written, *rest)
    return None, *written
