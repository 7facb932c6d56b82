"""AOTAutograd's functional graph to Rutile's, in one pass."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import is_nested_int
from torch.fx.node import map_arg

from rutile._rutile import Graph, Size, Value
from rutile.torch import versions
from rutile.torch.attention import ATTENTION, STAND_INS
from rutile.torch.host import Host
from rutile.torch.sizes import Sizes

aten = torch.ops.aten

# Operators whose result follows from traced sizes. Any other that gives an integer reads data.
_MEASURES = {aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default}


class Importer:
    """`graph` is the result, and `host` has what it refers to."""

    def __init__(self, module: GraphModule, example_inputs: Sequence[Any]) -> None:
        self.graph, self.host = Graph(), Host()
        self._sizes = Sizes(self.graph)
        # For each node a value, a size, a constant, or a list of such.
        self._meanings: dict[Node, Any] = {}
        examples = iter(example_inputs)
        for node in module.graph.nodes:
            if node.op == "placeholder":
                self._meanings[node] = self._input(node.meta.get("val", next(examples, None)))
            elif node.op == "get_attr":
                constant = operator.attrgetter(node.target)(module)
                is_tensor = isinstance(constant, torch.Tensor)
                self._meanings[node] = self.graph.constant(constant, self._type(constant) if is_tensor else None)
            elif node.op == "output":
                for output in self._translate(node.args[0]):
                    self.graph.output(output)
            else:
                self._meanings[node] = self._call(node)

    def _input(self, example: object) -> object:
        traced = self._type(example)
        return _meaning(traced, self.graph.input(traced))

    def _call(self, node: Node) -> object:
        example: Any = node.meta.get("val")
        target = node.target
        if target is operator.getitem and isinstance(items := self._translate(node.args[0]), list):
            return items[self._translate(node.args[1])]
        is_arithmetic = target in _MEASURES or not isinstance(target, OpOverload | HigherOrderOperator)
        if is_arithmetic and _is_int(example) and (size := self._sizes.find(example)) is not None:
            return size

        name, arguments = self._operator(node) if isinstance(target, OpOverload) else self._function(node)
        leaves = list(_leaves(example))
        # A run takes a lone result that is no tensor as it comes, so one inside a list stays there.
        if len(leaves) == 1 and leaves[0] is not example and not _is_strided(leaves[0]):
            example, leaves = None, [None]
        symbols = self._sizes.symbols
        types = [self._type(leaf) for leaf in leaves]
        effect = _effect(node, defines_symbols=self._sizes.symbols > symbols)
        values = self.graph.node(name, arguments, types, effect)
        return _nest(example, map(_meaning, types, values))

    def _operator(self, node: Node) -> tuple[str, list[object]]:
        """The name, and every argument in the schema's order."""
        target: Any = ATTENTION if node.target in STAND_INS else node.target
        self.host.callables[str(target)] = target
        rest = target._schema.arguments[len(node.args) :]
        arguments = [*node.args, *(node.kwargs.get(parameter.name, parameter.default_value) for parameter in rest)]
        return str(target), self._translate(arguments)

    def _function(self, node: Node) -> tuple[str, list[object]]:
        """Any other callable gets a name of its own, and takes the nodes among its arguments."""
        target: Any = node.target
        function = _method(target) if node.op == "call_method" else target
        name = f"{_describe(node)}#{len(self.host.callables)}"
        inputs, written = node.all_input_nodes, (node.args, node.kwargs)
        places = {used: place for place, used in enumerate(inputs)}

        def call(*given: Any) -> object:
            args, kwargs = map_arg(written, lambda used: given[places[used]])
            return function(*args, **kwargs)

        self.host.callables[name] = call
        return name, self._translate(inputs)

    def _translate(self, argument: Any) -> Any:
        if isinstance(argument, Node):
            return self._meanings[argument]
        if isinstance(argument, list | tuple):
            return [self._translate(item) for item in argument]
        return argument

    def _type(self, example: Any) -> object:
        """In the form that `Graph` takes."""
        if _is_strided(example):
            # Kernels see only memory, which is not all there is to these.
            hidden = example.is_neg() or example.is_conj() or example._is_zerotensor() or versions.may_carry_tangents()
            sizes = [self._sizes.define(size, least=0) for size in example.shape]
            strides = [self._sizes.define(stride, least=0) for stride in example.stride()]
            return None if hidden else example.dtype, self.host.place_of(example.device), sizes, strides
        # The ragged extent of a nested tensor is symbolic, but is no number.
        if isinstance(example, torch.SymInt) and not is_nested_int(example):
            return self._sizes.define(example)
        return float if isinstance(example, float | torch.SymFloat) else None


def _method(name: str) -> Callable[..., object]:
    return lambda receiver, *args, **kwargs: getattr(receiver, name)(*args, **kwargs)


def _describe(node: Node) -> str:
    """A higher-order operator is named with the operator that it wraps."""
    name = getattr(node.target, "__name__", str(node.target))
    wrapped = next((argument for argument in node.args if isinstance(argument, OpOverload)), None)
    return name if wrapped is None else f"{name}({wrapped})"


def _effect(node: Node, defines_symbols: bool) -> str:
    target = node.target
    if isinstance(target, OpOverload):
        if target._schema.is_mutable:
            return "mutates"
        return "ordered" if defines_symbols or not target._schema.returns or node.is_impure() else "pure"
    if isinstance(target, HigherOrderOperator):
        # Its subgraphs may draw random numbers.
        return "mutates" if "mutation" in target.name() else "ordered"
    is_number = isinstance(node.meta.get("val"), int | float | torch.SymInt | torch.SymFloat | torch.SymBool)
    return "pure" if is_number and not defines_symbols else "ordered"


def _is_int(example: object) -> bool:
    return type(example) is int or isinstance(example, torch.SymInt)


def _is_strided(example: object) -> bool:
    dense = isinstance(example, torch.Tensor) and example.layout == torch.strided
    return dense and not (example.is_nested or example.is_quantized)  # type: ignore[attr-defined]


def _leaves(example: object) -> Iterator[object]:
    if isinstance(example, list | tuple):
        for item in example:
            yield from _leaves(item)
    else:
        yield example


def _nest(example: object, leaves: Iterator[object]) -> object:
    """Undoes `_leaves`."""
    return [_nest(item, leaves) for item in example] if isinstance(example, list | tuple) else next(leaves)


def _meaning(traced: object, value: Value) -> object:
    """An integer means its size, so that lowerings see through it."""
    return traced if isinstance(traced, Size | int) else value
