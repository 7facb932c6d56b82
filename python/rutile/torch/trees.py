"""The form in which a launch's arguments pass through a traced graph, which can hold only tensors and literals.

A *tree* is a number, a string, `None`, a tensor, `("object", name)`, or `("call", name, *trees)`. A launch is described
by its kernel's name, the jitted function's name, its arguments as pairs of a name and a tree, the count of those that
are positional, and its candidates. Each of those has what autotuners chose, all that wrappers add, and its grid.
"""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

Tree = Any

_NAMES: dict[int, str] = {}
_OBJECTS: dict[str, Any] = {}


def name_of(thing: object) -> str:
    """A name for an object that a graph cannot hold. It serves in this process only."""
    name = _NAMES.setdefault(id(thing), f"{getattr(thing, '__name__', type(thing).__name__)}#{id(thing):x}")
    _OBJECTS[name] = thing
    return name


def named(name: str) -> Any:
    return _OBJECTS[name]


def make_tuple(*items: object) -> tuple[object, ...]:
    return items


def make_list(*items: object) -> list[object]:
    return list(items)


def tensors_in(tree: Tree) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
