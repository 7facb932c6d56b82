"""A described launch of a user's kernel, to an operator that says what the kernel writes; and that operator's run.

The operator's `spec` is the description as JSON, in which each tensor and symbolic number has become
`["operand", list, index]`.
"""

import json
from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from rutile.torch import versions
from rutile.torch.trees import Tree, make_tuple, name_of, named, tensors_in
from rutile.torch.writes import written_tensors

Operands = tuple[Sequence[Any], ...]

_WRITTEN, _READ, _INTS = range(3)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def join(described: Tree) -> None:
    """Calls the operator for what `user_kernels.describe` gave."""
    written = written_tensors(described)
    issue(described, tensors_in(described) if written is None else written)


def issue(described: Tree, written: Sequence[torch.Tensor]) -> None:
    """Every tensor that shares memory with a written one is passed as a view of one base, so they still share it."""
    operands: tuple[list[Any], ...] = ([], [], [])
    bases: dict[int, torch.Tensor] = {}
    for storage in dict.fromkeys(map(_storage, written)):
        sharing = [tensor for tensor in tensors_in(described) if _storage(tensor) == storage]
        for tensor, base in zip(sharing, _bases(sharing), strict=True):
            bases[id(tensor)] = bases[id(base)] = base
    places: dict[tuple[int, object], int] = {}

    def operand(kind: int, value: Any) -> Tree:
        key = kind, id(value) if isinstance(value, torch.Tensor) else str(value)
        if key not in places:
            places[key] = len(operands[kind])
            operands[kind].append(value)
        return "operand", kind, places[key]

    def spell(tree: Tree) -> Tree:
        if isinstance(tree, tuple | list):
            return [spell(item) for item in tree]
        if isinstance(tree, torch.SymInt):
            return operand(_INTS, tree)
        if isinstance(tree, torch.SymFloat):
            # PyTorch puts a guard on the value of a float that is used in anything but arithmetic with a tensor.
            boxed = torch.ones((), dtype=torch.float64, device="cpu") * tree  # type: ignore[operator]
            return spell(("call", name_of(float), boxed))
        if not isinstance(tree, torch.Tensor):
            return tree
        base = bases.get(id(tree))
        if base is None or base is tree:
            return operand(_READ if base is None else _WRITTEN, tree)
        offset = tree.storage_offset() * tree.element_size() - base.storage_offset() * base.element_size()
        extents = [("call", name_of(make_tuple), *numbers) for numbers in (tree.shape, tree.stride())]
        return spell(("call", name_of(_view), base, ("object", name_of(tree.dtype)), *extents, offset))

    spec = json.dumps(spell(described))
    (LAUNCH if bases else LAUNCH_FOR_EFFECTS)(spec, operands[_READ], operands[_INTS], written=operands[_WRITTEN])
    for base in operands[_WRITTEN]:
        _NOTE_WRITE(base)


def _storage(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _bases(sharing: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """For each of these, a tensor that holds it and is not known to be a view. No two of those overlap.

    `detach` and a change of dtype share memory and leave no trace of the base, so one storage may have several.
    """
    if not all(map(versions.is_being_functionalised, sharing)):
        return list(sharing)
    bases = list(map(versions.base_of, sharing))
    spans = {id(base): _span(base) for base in bases}
    for base in bases:
        start, stop = spans[id(base)]
        if len(spans) == 1 or (base.is_contiguous() and all(start <= a and b <= stop for a, b in spans.values())):
            return [base] * len(bases)
    if any(a < d and c < b for (a, b), (c, d) in combinations(spans.values(), 2)):
        raise NotImplementedError(
            "torch.compile cannot follow a kernel's write to tensors that overlap in part and were each detached or "
            "given another dtype; call `detach` or `view(dtype)` first, and slice the result"
        )
    return bases


def _span(tensor: torch.Tensor) -> tuple[Any, Any]:
    """From a tensor's first byte in its storage to past its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.storage_offset() * tensor.element_size(), (tensor.storage_offset() + last + 1) * tensor.element_size()


def _view(base: torch.Tensor, dtype: torch.dtype, sizes: Any, strides: Any, offset_bytes: int) -> torch.Tensor:
    if dtype == base.dtype:
        return versions.fast_view(base, sizes, strides, offset_bytes // dtype.itemsize)
    offset = (base.storage_offset() * base.element_size() + offset_bytes) // dtype.itemsize
    return base.new_empty(0, dtype=dtype).set_(base.untyped_storage(), offset, sizes, strides)


def _builder(tree: Tree) -> Callable[[Operands], Any]:
    if not isinstance(tree, list):
        return lambda _: tree
    if tree[0] == "operand":
        _, kind, index = tree
        return lambda operands: operands[kind][index]
    thing, parts = named(tree[1]), [_builder(part) for part in tree[2:]]
    return (lambda operands: thing(*[part(operands) for part in parts])) if tree[0] == "call" else lambda _: thing


class Launch:
    """Launches as eager mode does, so that the kernel's heuristics, hooks and tuning work as they do there."""

    def __init__(self, spec: str) -> None:
        kernel, function, given, positional, candidates = json.loads(spec)
        self._kernel, self.name = named(kernel), named(function).__name__
        self._args = [_builder(tree) for _, tree in given[:positional]]
        self._kwargs = [(name, _builder(tree)) for name, tree in given[positional:]]
        self._grids = [
            ({name: _builder(tree)(()) for name, tree in tuned}, _builder(grid)) for tuned, _, grid in candidates
        ]
        # A candidate that leaves a parameter at its default is also matched by one that sets it.
        self._grids.sort(key=lambda candidate: -len(candidate[0]))
        self._grid = self._grids[0][1] if all(grid == candidates[0][2] for *_, grid in candidates) else None

    def __call__(self, *operands: Sequence[Any]) -> None:
        grid = self._grid(operands) if self._grid else lambda arguments: self._grid_for(arguments)(operands)
        args, kwargs = [build(operands) for build in self._args], {name: b(operands) for name, b in self._kwargs}
        self._kernel[grid](*args, **kwargs)

    def _grid_for(self, arguments: dict[str, Any]) -> Callable[[Operands], Any]:
        for tuned, grid in self._grids:
            if tuned.items() <= arguments.items():
                return grid
        raise RuntimeError(
            f"`{self.name}` was launched with a config that is not among its `configs`, so torch.compile has not "
            "traced its grid; let `early_config_prune` only choose among them"
        )


launch_for = cache(Launch)

_LIBRARY = torch.library.Library("rutile", "FRAGMENT")


def _launch(spec: str, read: Sequence[Any], ints: Sequence[Any], *, written: Sequence[Any]) -> None:
    launch_for(spec)(written, read, ints)


def _hide_from_autograd(base: Any) -> None:
    if versions.is_being_functionalised(base):
        base.mark_mutation_hidden_from_autograd()


def _define(name: str, parameters: str, run: Callable[..., None]) -> Any:
    _LIBRARY.define(f"{name}({parameters}) -> ()")
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    # Autograd sees nothing of a launch in eager mode either.
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "ADInplaceOrView")
    torch.library.register_fake(f"rutile::{name}", lambda *_, **__: None, lib=_LIBRARY)
    return getattr(torch.ops.rutile, name).default


# PyTorch looks through the subgraphs of control flow for writes to their inputs, and fails on a positional list. So the
# list is given by name, and a note of each write follows the launch until the graph is made functional.
_PARAMETERS = "str spec, Tensor[] read, SymInt[] ints, *, {}[] written"

LAUNCH = _define("launch", _PARAMETERS.format("Tensor(a!)"), _launch)
# A kernel that writes nothing is there to print or to assert.
LAUNCH_FOR_EFFECTS = torch.fx.node.has_side_effect(_define("launch_for_effects", _PARAMETERS.format("Tensor"), _launch))
_NOTE_WRITE = _define("note_write", "Tensor(a!) base", lambda base: None)
versions.functionalise_as(_NOTE_WRITE, _hide_from_autograd, _LIBRARY)
