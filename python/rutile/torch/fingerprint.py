"""Dynamo's graph and its inputs in, a name for the result of tracing them out.

Equal names must mean equal traces. So everything is described from a list of what is known to have no hidden state,
and whatever is not on it raises `Unhashable`.
"""

import hashlib
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, EllipsisType, FunctionType, MethodDescriptorType, NoneType, WrapperDescriptorType
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.fx import GraphModule, Node
from torch.fx.immutable_collections import immutable_dict, immutable_list

from rutile.torch import guards, surroundings, versions
from rutile.torch.surroundings import Unhashable

_PRINTED = {NoneType, EllipsisType, bool, int, str, range, torch.dtype, torch.device, torch.layout, torch.memory_format}
_SEQUENCES = {tuple, list, immutable_list, torch.Size}
_NAMESPACES = ("aten::", "prims::")
# Each is traced from its arguments and subgraphs alone.
_HIGHER_ORDER = {
    *("autograd_function_apply", "cond", "flex_attention", "map_impl", "scan", "tag_activation_checkpoint"),
    *("while_loop", "wrap", "wrap_with_autocast", "wrap_with_set_grad_enabled"),
}
# By the start of the full name.
_BUILTINS = (
    *("torch._VariableFunctionsClass.", "torch._C._nn.", "torch._C._fft.", "torch._C._linalg.", "torch._C._special."),
    *("torch._C._functorch.", "torch._C._set_grad_enabled", "torch._C._log_api_usage_once", "_operator.", "math."),
    *("builtins.abs", "builtins.getattr", "builtins.max", "builtins.min", "builtins.pow", "builtins.round"),
)
_FUNCTIONS = (
    *("torch.nn.functional.", "torch.functional.", "torch._tensor.Tensor.", "torch._jit_internal.boolean_dispatch."),
    *("torch.sym_", "torch._sym_", "torch._get_sym_math_fn.", "torch._check", "torch._assert", "torch.nn.attention._"),
    *("torch.amp.autocast_mode._e", "torch.autograd.grad_mode._e", "torch._functorch.predispatch."),
)
# What AOTAutograd reads of a node's notes.
_NODE_NOTES = ("ac_graph_id", "custom", "has_backward_hook", "partitioner_tag", "recompute")
# What it does not read of a module's.
_MODULE_LABELS = {"backend_id", "dynamo_compile_id", "dynamo_flat_name_to_original_fqn"}


def fingerprint(module: GraphModule, example_inputs: Sequence[Any], settings: object) -> str:
    describer = _Describer()
    graph, inputs = describer.module(module), list(_inputs(module, example_inputs))
    assumed = guards.on_other_numbers(example_inputs)
    whole = (surroundings.describe(), settings, graph, describer.functions, inputs, assumed)
    return hashlib.sha256(ascii(whole).encode()).hexdigest()


class _Describer:
    """Gives plain data, whose `repr` tells apart all that differs."""

    def __init__(self) -> None:
        self.functions: dict[str, object] = {}
        self._numbers: dict[Node, int] = {}

    def module(self, module: object) -> object:
        # The name of a tensor that is no input says nothing of its contents, which may change.
        if not isinstance(module, GraphModule) or [*module.parameters(), *module.buffers()]:
            raise Unhashable(f"the graph holds a {type(module).__name__} that is not one of its inputs")
        if hasattr(module, "saved_tensors_hooks_pack_0"):
            raise Unhashable("hooks for saved tensors are traced into the graph")
        notes = {name: note for name, note in module.meta.items() if name not in _MODULE_LABELS}
        return self.value(notes), [self._node(module, node) for node in module.graph.nodes]

    def _node(self, module: GraphModule, node: Node) -> object:
        self._numbers[node] = len(self._numbers)
        name: Any = node.target
        if node.target is getattr and str(node.args[1]).startswith(("_", "grad")):
            raise Unhashable(f"the graph reads {node.args[1]}, which the description of an input leaves out")
        if node.op == "call_function":
            target = self.value(node.target)
        elif node.op == "call_method":
            target = name, self._method(node, name)
        elif node.op in ("get_attr", "call_module"):
            target = self.module(getattr(module, name, None))
        else:
            target = None
        notes = [(name, self.value(node.meta[name])) for name in _NODE_NOTES if name in node.meta]
        return node.op, target, [self.value(argument) for argument in node.args], self.value(node.kwargs), notes

    def _method(self, node: Node, name: str) -> object:
        receiver: Any = node.args[0]
        example = receiver.meta.get("example_value") if isinstance(receiver, Node) else None
        if not isinstance(example, torch.Tensor | torch.Size):
            raise Unhashable(f"the graph calls the method {name} of a {type(example).__name__}")
        return self.value(getattr(torch.Tensor if isinstance(example, torch.Tensor) else torch.Size, name, ()))

    def value(self, value: Any) -> object:
        kind = type(value)
        if kind is Node:
            return [self._numbers[value]]
        if kind in _PRINTED:
            return value
        if kind in _SEQUENCES:
            return kind.__name__, *map(self.value, value)
        if kind is dict or kind is immutable_dict:
            return "dict", *((self.value(key), self.value(item)) for key, item in value.items())
        if kind is float or kind is complex:
            return kind.__name__, struct.pack("dd", value.real, value.imag)
        if kind is slice:
            return "slice", self.value((value.start, value.stop, value.step))
        if isinstance(value, Enum):
            return "enum", kind.__qualname__, self.value(value.value)
        return "callable", self._callable(value)

    def _callable(self, value: Any) -> str:
        name = _full_name(value)
        if isinstance(value, OpOverload | OpOverloadPacket):
            known = name.startswith(_NAMESPACES)
        elif isinstance(value, HigherOrderOperator):
            known = name in _HIGHER_ORDER
        elif isinstance(value, BuiltinFunctionType):
            known = name.startswith(_BUILTINS)
        elif isinstance(value, MethodDescriptorType | WrapperDescriptorType):
            known = value.__objclass__ in (torch._C.TensorBase, torch.Size)
        elif isinstance(value, FunctionType):
            known = name.startswith(_FUNCTIONS)
            if known:
                self._follow(value)
        else:
            known = any(value is kind for kind in (bool, int, float, complex, slice, torch.Size))
        if not known:
            raise Unhashable(f"the graph holds {name}")
        return name

    def _follow(self, function: FunctionType) -> None:
        """Notes what one of PyTorch's Python functions calls, since libraries patch `torch` and `F`."""
        if (name := _full_name(function)) in self.functions:
            return
        self.functions[name] = None
        namespaces: tuple[Mapping[str, Any], ...] = (function.__globals__, vars(torch), vars(torch.Tensor))
        reached = [space[word] for word in function.__code__.co_names for space in namespaces if word in space]
        reached += [cell.cell_contents for cell in function.__closure__ or ()]
        callees = [callee for callee in reached if callable(callee) and not isinstance(callee, type)]
        for callee in callees:
            home = (
                callee.__globals__.get("__name__", "") if isinstance(callee, FunctionType) else type(callee).__module__
            )
            if isinstance(callee, partial) or home.partition(".")[0] not in ("torch", *sys.stdlib_module_names):
                raise Unhashable(f"{name} calls {_full_name(callee)}, which is not PyTorch's")
            if isinstance(callee, FunctionType) and _full_name(callee).startswith(_FUNCTIONS):
                self._follow(callee)
        self.functions[name] = list(map(_full_name, callees))


def _full_name(value: Any) -> str:
    if isinstance(value, OpOverload):
        return f"{value.name()}/{value._overloadname}"
    if isinstance(value, OpOverloadPacket):
        return str(value._qualified_op_name)
    if isinstance(value, HigherOrderOperator):
        return str(value.name())
    if isinstance(value, FunctionType):
        # `functools.wraps` forges the module and the names, but not the globals and the code.
        code = value.__code__
        return f"{value.__globals__.get('__name__')}.{value.__qualname__}/{value.__name__}/{code.co_firstlineno}"
    if isinstance(value, BuiltinFunctionType | MethodDescriptorType | WrapperDescriptorType | type):
        # pybind11 puts the name of a class of its own before a function's.
        name = value.__name__ if value.__qualname__.startswith("pybind11") else value.__qualname__
        return f"{getattr(value, '__module__', None)}.{name}"
    return f"a {type(value).__name__}"


def _inputs(module: GraphModule, example_inputs: Sequence[Any]) -> Iterator[object]:
    """A symbolic size is described by its symbols, so that one trace serves all the sizes that its guards admit."""
    objects: dict[int, int] = {}
    storages: dict[int, int] = {}
    for node, given in zip(module.graph.find_nodes(op="placeholder"), example_inputs, strict=True):
        if isinstance(given, torch.SymInt):
            yield _size(given, given.node.hint)
            continue
        traced = node.meta.get("example_value")
        plain = type(given) in (torch.Tensor, torch.nn.Parameter) and isinstance(traced, torch.Tensor)
        if not plain or given.layout != torch.strided or given.is_nested or given.is_quantized:
            raise Unhashable(f"the input {node.name} is not a plain tensor or a size")
        real, storage = _arrangement(given), given.untyped_storage()
        symbolic = _arrangement(traced) if traced._has_symbolic_sizes_strides else None
        if symbolic is not None and len(symbolic) != len(real):
            raise Unhashable(f"the graph reshapes the input {node.name} in place")
        yield (
            (type(given).__name__, given.dtype, given.device, torch._C._dispatch_keys(given).raw_repr()),
            (real, storage.nbytes()) if symbolic is None else list(map(_size, symbolic, real)),
            (
                given.requires_grad,
                given.is_leaf,
                given._is_view(),
                given.is_leaf and getattr(given, "grad_dtype", None),
            ),
            (objects.setdefault(id(given), len(objects)), storages.setdefault(storage._cdata, len(storages))),
            node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"),
            # A Python float that may vary comes as a tensor.
            None if traced.item_memo is None else str(traced.item_memo),
        )


def _arrangement(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.storage_offset(), *tensor.shape, *tensor.stride()


def _size(size: int | torch.SymInt, real: object) -> object:
    if isinstance(size, int):
        return size, real
    if not (size.node.is_symbolic() and all(map(versions.is_backed, size.node.expr.free_symbols))):
        raise Unhashable("a size of an input has no value while it is traced")
    if size.node.hint != real:
        raise Unhashable("the graph reshapes an input in place")
    return str(size.node.expr)
