"""A described launch in; out, the tensors that its kernel may write, by the compiler's own analysis."""

from functools import reduce
from operator import getitem
from typing import Any

import torch

from rutile.errors import CompileTimeAssertionFailure
from rutile.runtime._foreign import MockTensor
from rutile.runtime.autotuner import Autotuner
from rutile.tools.tensor_descriptor import TensorDescriptor
from rutile.torch.trees import Tree, named, tensors_in

# A number of which a launch takes no note, to stand for a symbolic one.
_ANY_NUMBER = 3


class _Example(MockTensor):
    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(tensor.dtype)
        self.tensor = tensor


def _example(tree: Tree) -> Any:
    """An argument that the front end cannot tell from any that the graph may pass."""
    if isinstance(tree, torch.Tensor):
        return _Example(tree)
    if isinstance(tree, torch.SymInt | torch.SymFloat):
        return _ANY_NUMBER if isinstance(tree, torch.SymInt) else float(_ANY_NUMBER)
    if not isinstance(tree, tuple | list):
        return tree
    kind, name, *parts = tree
    example = named(name)(*map(_example, parts)) if kind == "call" else named(name)
    if kind == "call" and isinstance(example, TensorDescriptor):
        example.strides = [16 * _ANY_NUMBER] * (len(example.strides) - 1) + [1]
    return example


def written_tensors(described: Tree) -> list[torch.Tensor] | None:
    """What any candidate or hook may write. `None` if the kernel cannot be compiled."""
    kernel, function, given, _, candidates = described
    wrapper, function = named(kernel), named(function)
    arguments = {name: _example(tree) for name, tree in given if name in function.arg_names}
    written = []
    while wrapper is not function:
        if isinstance(wrapper, Autotuner):
            hooks = [wrapper.user_defined_pre_hook, wrapper.user_defined_post_hook]
            if any(hooks + [config.pre_hook for config in wrapper.configs]):
                return tensors_in(described)
            written += tensors_in([tree for name, tree in given if name in wrapper.reset_to_zero])
        wrapper = wrapper.fn
    compiled = False
    for added in {repr(added): added for _, added, _ in candidates}.values():
        passed = arguments | {name: _example(tree) for name, tree in added}
        try:
            accesses = function._translate(**passed)._accesses()
        except CompileTimeAssertionFailure:
            # An autotuner passes over this candidate.
            continue
        except Exception:
            # The launch will raise it, where eager mode does.
            return None
        compiled = True
        for (parameter, *path), _, writes in accesses:
            if writes:
                example = reduce(getitem, path, passed[function.arg_names[parameter]])
                while not isinstance(example, _Example):
                    # A descriptor, or a tensor under another dtype.
                    example = example.base
                written.append(example.tensor)
    return written if compiled else None
