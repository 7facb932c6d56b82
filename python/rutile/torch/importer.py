"""AOTAutograd's functional graph to Rutile's, in one pass."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import is_nested_int

from rutile._rutile import Graph, Size, Value
from rutile.torch import calls, versions
from rutile.torch.attention import ATTENTION, STAND_INS
from rutile.torch.host import Host
from rutile.torch.launches import LAUNCH, LAUNCH_FOR_EFFECTS, launch_for
from rutile.torch.overwrites import FUNCTIONALISED, Overwrites, bases_of
from rutile.torch.sizes import Sizes

aten = torch.ops.aten

# Operators whose result follows from traced sizes. Any other that gives an integer reads data.
_MEASURES = {aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default}
# The higher-order operators that call their subgraphs on plain tensors. Others call them under `vmap`, or read them.
_CONTROL_FLOW = {"cond", "while_loop", "while_loop_stack_output", "scan", "map_impl", "invoke_subgraph"}

_PRECISIONS = (("cuda", "matmul"), ("mkldnn", "matmul"), ("mkldnn", "conv"))

PLACES = "rutile_places"
"""The note on a node that says which of the imported graph's nodes it became."""

Compiler = Callable[[GraphModule, Sequence[Any]], Callable[[list[Any]], list[Any]]]


def product_settings() -> tuple[int, bool, bool]:
    """The CPU's threads, and whether a GPU and the CPU may round the factors of an fp32 product."""
    gpu, *cpu = (torch._C._get_fp32_precision_getter(*it) in ("tf32", "bf16") for it in _PRECISIONS)
    return torch.get_num_threads(), gpu, any(cpu)


class Importer:
    """`graph` is the result, and `host` has what it refers to. `compiler` is given the subgraphs of control flow."""

    def __init__(self, module: GraphModule, example_inputs: Sequence[Any], compiler: Compiler | None) -> None:
        self.graph, self.host = Graph(), Host()
        self.graph.configure(*product_settings(), torch.are_deterministic_algorithms_enabled())
        self._sizes = Sizes(self.graph)
        # For each node a value, a size, a constant, or a list of such.
        self._meanings: dict[Node, Any] = {}
        self._overwrites = Overwrites(module.graph)
        self._mistraced = versions.mistraced(module.graph)
        self._compiler = compiler
        self._subgraphs: dict[GraphModule, calls.Subgraph] = {}
        examples = iter(example_inputs)
        for node in module.graph.nodes:
            if node.op == "placeholder":
                self._meanings[node] = self._input(node.meta.get("val", next(examples, None)))
            elif node.op == "get_attr":
                self._meanings[node] = self._constant(node, operator.attrgetter(node.target)(module))
            elif node.op == "output":
                for output in self._translate(node.args[0] if _is_sequence(node.args[0]) else node.args[:1]):
                    self.graph.output(output)
            elif node in self._overwrites.needless:
                self._meanings[node] = self._translate(node.args[1])
            else:
                first = self.graph.node_count
                self._meanings[node] = self._call(node)
                node.meta[PLACES] = range(first, self.graph.node_count)

    def choose(self, node: Node, tile: int | None) -> None:
        """Has a product, a convolution or attention take one of the target's tiles, or with `None` the library."""
        if isinstance(result := self._meanings[node], Value):
            self.graph.choose(result, tile)

    def _input(self, example: object) -> object:
        traced = self._type(example)
        return _meaning(traced, self.graph.input(traced))

    def _constant(self, node: Node, constant: object) -> Value:
        is_called = all(_name(user) in _CONTROL_FLOW for user in node.users)
        if isinstance(constant, GraphModule) and is_called and self._compiler:
            if constant not in self._subgraphs:
                returned = constant.graph.output_node().args[0]
                container = (list if isinstance(returned, list) else tuple) if _is_sequence(returned) else None
                self._subgraphs[constant] = calls.Subgraph(self._compiler(constant, ()), container)
            constant = self._subgraphs[constant]
        return self.graph.constant(constant, self._type(constant) if isinstance(constant, torch.Tensor) else None)

    def _call(self, node: Node) -> object:
        example: Any = node.meta.get("val")
        target = node.target
        if target is operator.getitem and isinstance(items := self._translate(node.args[0]), list):
            return items[self._translate(node.args[1])]
        is_arithmetic = target in _MEASURES or not isinstance(target, OpOverload | HigherOrderOperator)
        if is_arithmetic and _is_int(example) and (size := self._sizes.find(example)) is not None:
            return size

        leaves = list(_leaves(example))
        # A run takes a lone result that is no tensor as it comes, so one inside a list stays there.
        if len(leaves) == 1 and leaves[0] is not example and not _is_strided(leaves[0]):
            example, leaves = None, [None]
        symbols = self._sizes.symbols
        types: list[Any] = [None if node in self._mistraced else self._type(leaf) for leaf in leaves]
        defines_symbols = self._sizes.symbols > symbols
        if node in self._overwrites.uninitialised and _is_strided(example) and not defines_symbols:
            allocate = partial(torch.empty_strided, dtype=example.dtype, device=example.device)
            name, arguments = self._register(calls.UPKEEP, allocate), list(types[0][2:])
        elif target is LAUNCH_FOR_EFFECTS:
            name, arguments = self._launch(node.args[0], (), [[], *node.args[1:]])
        elif target is FUNCTIONALISED:
            name, arguments = self._mutation(node)
        else:
            name, arguments = self._operator(node) if isinstance(target, OpOverload) else self._function(node, target)
        effect = _effect(node, is_ordered=defines_symbols or node in self._overwrites.unshared)
        values = self.graph.node(name, arguments, types, effect)
        if node in self._overwrites.stored:
            values = [self._store(value, traced) for value, traced in zip(values, types, strict=True)]
        return _nest(example, map(_meaning, types, values))

    def _store(self, value: Value, traced: object) -> Value:
        """The compiler cannot see through a call, so what has been through one is not computed again later."""
        if not isinstance(traced, tuple):
            return value
        return self.graph.node(self._register(calls.UPKEEP, calls.identity), [value], [traced], "ordered")[0]

    def _register(self, name: str, function: Callable[..., object]) -> str:
        name = f"{name}#{len(self.host.callables)}"
        self.host.callables[name] = function
        return name

    def _mutation(self, node: Node) -> tuple[str, list[object]]:
        bases = bases_of(node)
        copied = tuple(place for place in range(len(bases)) if (node, place) not in self._overwrites.in_place)
        if node.args[0] is not LAUNCH:
            return self._function(node, partial(versions.call_mutating, copied))
        return self._launch(node.kwargs["spec"], copied, [bases, node.kwargs["read"], node.kwargs["ints"]])

    def _launch(self, spec: Any, copied: Sequence[int], operands: Sequence[object]) -> tuple[str, list[object]]:
        launch = launch_for(spec)
        name = self._register(calls.LAUNCH + launch.name, partial(calls.launch, launch, copied))
        return name, self._translate(operands)

    def _operator(self, node: Node) -> tuple[str, list[object]]:
        """The name, and every argument in the schema's order."""
        target: Any = ATTENTION if node.target in STAND_INS else node.target
        self.host.callables[str(target)] = target
        rest = target._schema.arguments[len(node.args) :]
        arguments = [*node.args, *(node.kwargs.get(parameter.name, parameter.default_value) for parameter in rest)]
        return str(target), self._translate(arguments)

    def _function(self, node: Node, target: Any) -> tuple[str, list[object]]:
        """Any other callable gets a name of its own, and takes the nodes among its arguments."""
        function = partial(calls.method, target) if node.op == "call_method" else target
        return self._register(_describe(node), calls.Call(function, node)), self._translate(node.all_input_nodes)

    def _translate(self, argument: Any) -> Any:
        if isinstance(argument, Node):
            return self._meanings[argument]
        if isinstance(argument, list | tuple):
            return [self._translate(item) for item in argument]
        return argument

    def _type(self, example: Any) -> Any:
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


def _name(node: Node) -> str:
    return getattr(node.target, "__name__", str(node.target))


def _describe(node: Node) -> str:
    """A higher-order operator is named with the operator that it wraps."""
    wrapped = next((argument for argument in node.args if isinstance(argument, OpOverload)), None)
    return _name(node) if wrapped is None else f"{_name(node)}({wrapped})"


def _effect(node: Node, is_ordered: bool) -> str:
    target = node.target
    if isinstance(target, OpOverload):
        if target._schema.is_mutable:
            return "mutates"
        return "ordered" if is_ordered or not target._schema.returns or node.is_impure() else "pure"
    if isinstance(target, HigherOrderOperator):
        # Its subgraphs may draw random numbers.
        return "mutates" if "mutation" in target.name() else "ordered"
    is_number = isinstance(node.meta.get("val"), int | float | torch.SymInt | torch.SymFloat | torch.SymBool)
    return "pure" if is_number and not is_ordered else "ordered"


def _is_int(example: object) -> bool:
    return type(example) is int or isinstance(example, torch.SymInt)


def _is_sequence(thing: object) -> bool:
    return isinstance(thing, list | tuple)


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
