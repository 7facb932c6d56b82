"""PyTorch's private interfaces whose place or form differs between its versions."""

import copy
import importlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import CodeType
from typing import Any
from unittest import mock

import sympy
import torch
from torch._dynamo import eval_frame, pgo
from torch._dynamo.backends import registry
from torch._dynamo.callback import callback_handler
from torch._dynamo.variables import ConstantVariable, LambdaVariable, UserFunctionVariable, VariableTracker
from torch._dynamo.variables.builder import VariableBuilder
from torch._higher_order_ops import auto_functionalize, triton_kernel_wrap
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.utils._ordered_set import OrderedSet
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.symbol import SymT, symbol_is_type

_SKIP_GUARDS = "skip_tensor_guards_with_matching_dict_tags"
_FIND_OVERLAPS = "compute_overlapping_inputs"
_FUNCTIONALISE = "create_functionalized_fn"
_after_frame = ExitStack()


def guard_parameters_of_this_frame() -> None:
    """Otherwise Dynamo misses `model.half()` and any other change to a parameter's `data`, and keeps the stale plan.

    It reads this setting while it builds a frame's guards, which is after the back end has returned.
    """
    if getattr(torch._dynamo.config, _SKIP_GUARDS, False) and torch._guards.CompileContext.try_get():
        _after_frame.enter_context(torch._dynamo.config.patch({_SKIP_GUARDS: False}))
        if _end_frame not in callback_handler.end_callbacks:
            callback_handler.register_end_callback(_end_frame)


def _end_frame(_: object) -> None:
    _after_frame.close()


@contextmanager
def checks_kept() -> Iterator[None]:
    """2.11 drops these as dead code, so that `cholesky` of an indefinite matrix returns nonsense, for example."""
    kept = torch.fx.node._side_effectful_functions
    added = {torch.ops.aten._linalg_check_errors.default, torch.ops.aten._assert_async.default} - kept
    kept |= added
    try:
        yield
    finally:
        kept -= added


@contextmanager
def partitioner_told(views: Sequence[Any], fused: Sequence[Any]) -> Iterator[None]:
    """Adds to the operators that the minimum cut takes for views, and for parts of a fused kernel."""
    # In 2.16 it imports Inductor, which may be half imported itself when the stand-in loads this module.
    from torch._functorch import partitioners

    defaults = partitioners.get_default_op_list
    kinds = defaults()
    kinds = replace(
        kinds,
        view_ops=OrderedSet([*kinds.view_ops, *views]),
        recomputable_ops=OrderedSet([*kinds.recomputable_ops, *views]),
        fusible_ops=OrderedSet([*kinds.fusible_ops, *views, *fused]),
    )
    partitioners.get_default_op_list = lambda: kinds
    try:
        yield
    finally:
        partitioners.get_default_op_list = defaults


@contextmanager
def never_recomputed(is_unrepeatable: Callable[[torch.fx.Node], bool]) -> Iterator[None]:
    """Whatever the memory budget, the cut saves such a node's results if it needs them, unless a checkpoint has it."""
    from torch._functorch import partitioners

    choose = partitioners.choose_saved_values_set

    def choose_more(joint: torch.fx.Graph, sides: Any, *args: Any, **kwargs: Any) -> list[torch.fx.Node]:
        saved = list(choose(joint, sides, *args, **kwargs))
        for node in filter(is_unrepeatable, sides.required_fw_nodes):
            if not partitioners.must_recompute(node):
                results = node.users if isinstance(node.meta.get("val"), tuple | list) else [node]
                saved += [result for result in results if isinstance(result.meta.get("val"), torch.Tensor)]
        # Those that the backward graph does not read are dropped later.
        return list(dict.fromkeys(saved))

    with mock.patch.object(partitioners, "choose_saved_values_set", choose_more):
        yield


def partitioner_tags(node: torch.fx.Node) -> tuple[object, ...]:
    """What checkpointing and autograd have said about the side of the cut that a node belongs on."""
    side = node.meta.get("partitioner_tag", "")
    return node.meta.get("recompute"), node.meta.get("ac_graph_id"), side if side.startswith("must_be") else None


def inputs_written_after(joint: torch.fx.Graph) -> list[torch.fx.Node]:
    """The inputs whose new values a joint graph gives back, for AOTAutograd to write."""
    results = tree_leaves(joint.output_node().meta.get("desc", ()))
    written = [result.mutated_input for result in results if hasattr(result, "mutated_input")]
    return [node for node in joint.find_nodes(op="placeholder") if node.meta.get("desc") in written]


def mistraced(graph: torch.fx.Graph) -> set[torch.fx.Node]:
    """The nodes whose traced sizes mean nothing. `_unique` has no fake form, so tracing runs it on zeros."""
    found, waiting = set(), graph.find_nodes(op="call_function", target=torch.ops.aten._unique.default)
    while waiting:
        node = waiting.pop()
        has_axes = any(isinstance(leaf, torch.Tensor) and leaf.dim() for leaf in tree_leaves(node.meta.get("val")))
        if has_axes and node.op != "output" and node not in found:
            found.add(node)
            waiting += node.users
    return found


def angle_of_negative_zero() -> float:
    """It is 0 in 2.11, as Rutile's lowering has it, and pi in 2.16."""
    with _disable_current_modes():
        return torch.tensor(-0.0, device="cpu").angle().item()


def attention_settings() -> tuple[object, ...]:
    """All that `torch.nn.attention.sdpa_kernel` sets."""
    cuda = torch.backends.cuda
    fused = (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled())
    return (*fused, cuda.math_sdp_enabled(), torch._C._get_sdp_priority_order())


def is_plain_while_traced(tensor: torch.Tensor) -> bool:
    """Whether AOTAutograd holds this as a dense tensor, under no subclass, `vmap` or forward-mode derivative."""
    plain = type(tensor) is FunctionalTensor and tensor.layout == torch.strided and not tensor.is_nested
    return plain and not may_carry_tangents()


def may_carry_tangents() -> bool:
    """Whether forward-mode differentiation is on. Dynamo guards this, but does not show which tensors are dual."""
    return torch.autograd.forward_ad._current_level >= 0


def is_backed(symbol: sympy.Symbol) -> bool:
    """Whether Dynamo's guards hold a symbol within its range, since it does not depend on data."""
    return not symbol_is_type(symbol, (SymT.UNBACKED_INT, SymT.UNBACKED_FLOAT))


def fast_allocator(device: torch.device) -> Callable[..., torch.Tensor]:
    """`empty_strided(sizes, strides, dtype)` without the dispatcher. For CUDA it takes the current device."""
    allocator: Callable[..., torch.Tensor] = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}")
    return allocator


# `as_strided` without the dispatcher, and with an offset that counts from the tensor's own.
fast_view: Callable[..., torch.Tensor] = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]


@contextmanager
def forgotten_sizes() -> Iterator[None]:
    """Keeps what Dynamo sees from deciding which sizes it later makes symbolic."""
    known = pgo._CODE_STATE
    pgo._CODE_STATE = defaultdict(pgo.CodeState)
    try:
        yield
    finally:
        pgo._CODE_STATE = known


def frame_being_compiled() -> CodeType:
    return torch._guards.TracingContext.get().traced_code[0]


def forget_frame(code: CodeType, backend: Callable[..., object]) -> None:
    """Drops what Dynamo compiled for `code`, unless any of it is another back end's."""
    backends = (eval_frame.innermost_backend(entry.backend) for entry in eval_frame._debug_get_cache_entry_list(code))
    if all(getattr(known, "compiler_fn", known) is backend for known in backends):
        torch._C._dynamo.eval_frame.reset_code(code)


def replace_inductor_in_registry(backend: Callable[..., Any]) -> None:
    """For those who look the name up, as `torch._dynamo.optimize` does."""
    importlib.import_module("torch._dynamo.backends.inductor")
    del registry._BACKENDS["inductor"], registry._COMPILER_FNS["inductor"]
    registry.register_backend(backend, "inductor")


def never_compile_frames_of(function: Callable[..., Any]) -> None:
    """Dynamo may still trace into the function. Once Python runs it, Dynamo leaves it and its callees alone."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def trace_instead(function: Callable[..., Any], substitute: Callable[..., Any]) -> None:
    function._torchdynamo_inline = substitute  # type: ignore[attr-defined]
    never_compile_frames_of(function)


def trace_as_ordinary(kind: type, functions: Sequence[Any], name_of: Callable[[object], str]) -> None:
    """Has Dynamo trace `functions` and objects of `kind` as any others, and call `name_of` on an object it guards."""
    wrap = VariableBuilder._wrap

    def name_variable(thing: VariableTracker) -> VariableTracker:
        return ConstantVariable.create(name_of(thing.guard_as_python_constant()))

    def wrap_own(builder: VariableBuilder, value: Any) -> VariableTracker:
        if value is name_of:
            return LambdaVariable(name_variable, source=builder.source)
        if issubclass(type(value), kind):
            return builder.wrap_user_defined(value)
        if any(value is function for function in functions):
            return UserFunctionVariable(value)
        return wrap(builder, value)

    VariableBuilder._wrap = wrap_own  # type: ignore[assignment,method-assign]


def answer_wrap_triton(kind: type, wrap: Callable[[Any], Any]) -> None:
    """Has `torch.library.wrap_triton` give `wrap(kernel)` for a kernel of `kind`."""

    def create(cls: type, kernel: Any = None, *args: Any, **kwargs: Any) -> Any:
        return wrap(kernel) if isinstance(kernel, kind) else object.__new__(cls)

    triton_kernel_wrap.TraceableTritonKernelWrapper.__new__ = staticmethod(create)  # type: ignore[method-assign]


def is_wrap_triton_enabled() -> bool:
    return torch._library.triton.is_wrap_triton_enabled()


@contextmanager
def triton_launches_offered_to(launch: Callable[..., bool]) -> Iterator[None]:
    """`launch(kernel, grids, arguments, descriptors' blocks)` says whether it took over one of this thread's."""
    kind, table = triton_kernel_wrap.TritonKernelWrapperMutation, triton_kernel_wrap.kernel_side_table
    call, thread = kind.__call__, threading.get_ident()

    def offer(operator: Any, **given: Any) -> Any:
        described = given["tma_descriptor_metadata"].items()
        blocks = {name: triton_kernel_wrap.maybe_unpack_tma_stable_metadata(form) for name, form in described}
        if threading.get_ident() == thread and all(blocks.values()):
            arguments = {**given["kwargs"], **table.get_constant_args(given["constant_args_idx"])}
            shapes = {name: block[0] for name, block in blocks.items() if block}
            if launch(table.get_kernel(given["kernel_idx"]), given["grid"], arguments, shapes):
                return None
        return call(operator, **given)

    kind.__call__ = offer  # type: ignore[assignment,method-assign]
    try:
        yield
    finally:
        kind.__call__ = call  # type: ignore[method-assign]


def is_being_functionalised(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, FunctionalTensor)


def functionalise_as(operator: Any, rule: Callable[..., Any], library: torch.library.Library) -> None:
    def dispatch(mode: Any, operator: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return rule(*args, **kwargs)

    torch.library.register_torch_dispatch(operator, FunctionalTensorMode, dispatch, lib=library)


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """What functionalisation takes a view to be a view of, or else the tensor itself."""
    base = auto_functionalize.get_base(tensor)
    return tensor if base is None else base


def functional_value(tensor: Any) -> torch.Tensor:
    value: torch.Tensor = tensor.from_functional()
    return value


def share_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(first, second))  # type: ignore[attr-defined]


def set_functional_value(tensor: Any, value: torch.Tensor) -> None:
    tensor.replace_(value)
    tensor.commit_update()
    tensor.sync()


@contextmanager
def functionalising_through(handle: Callable[..., Any]) -> Iterator[None]:
    """`handle(as_usual, operator, args, kwargs)` is given each operator that this thread functionalises."""
    dispatch, thread = FunctionalTensorMode.__torch_dispatch__, threading.get_ident()

    def offer(mode: Any, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def as_usual(operator: Any, args: Any, kwargs: Any) -> Any:
            return dispatch(mode, operator, types, args, kwargs)

        call = operator, args, kwargs or {}
        return handle(as_usual, *call) if threading.get_ident() == thread else as_usual(*call)

    FunctionalTensorMode.__torch_dispatch__ = offer  # type: ignore[assignment,method-assign]
    try:
        yield
    finally:
        FunctionalTensorMode.__torch_dispatch__ = dispatch  # type: ignore[method-assign]


@contextmanager
def inputs_taken_apart() -> Iterator[list[bool]]:
    """AOTAutograd traces as if no two inputs overlapped. Afterwards the list tells of each whether it is written."""
    # These import Inductor, which may be halfway through importing Dynamo when this module loads.
    from torch._functorch import aot_autograd
    from torch._functorch._aot_autograd import runtime_wrappers

    written: list[bool] = []
    states: list[Any] = []
    create, overlapping = aot_autograd.create_aot_state, vars(runtime_wrappers)[_FIND_OVERLAPS]
    thread = threading.get_ident()

    def create_and_note(*args: Any, **kwargs: Any) -> Any:
        state = create(*args, **kwargs)
        if threading.get_ident() == thread:
            states.append(state)
        return state

    def find_none(*args: Any, **kwargs: Any) -> Any:
        return set() if threading.get_ident() == thread else overlapping(*args, **kwargs)

    with (
        mock.patch.object(aot_autograd, "create_aot_state", create_and_note),
        mock.patch.object(runtime_wrappers, _FIND_OVERLAPS, find_none),
    ):
        yield written
    # What the backward pass writes is known only once that has been traced.
    if states:
        written += written_inputs(states[-1].fw_metadata, states[-1].aot_config)
    states.clear()


@contextmanager
def new_values_of_inputs_kept() -> Iterator[None]:
    """Where a result is an input that the graph writes, AOTAutograd puts the input itself among the graph's outputs.

    It forgets that those begin with the new values of inputs that are written outside the graph, and so overwrites one
    of them. When there are any, it is shown no results.
    """
    from torch._functorch._aot_autograd import graph_capture

    functionalise = vars(graph_capture)[_FUNCTIONALISE]

    def without_results(*args: Any, meta: Any, **kwargs: Any) -> Any:
        if meta.mutated_inp_runtime_indices:
            meta = copy.copy(meta)
            meta.output_info = []
        return functionalise(*args, meta=meta, **kwargs)

    with mock.patch.object(graph_capture, _FUNCTIONALISE, without_results):
        yield


def written_inputs(metadata: Any, config: Any) -> list[bool]:
    """By either pass. AOTAutograd counts a module's own parameters and buffers as its first inputs."""
    # Despite its name, this lists inputs that need no gradient too.
    by_backward = metadata.indices_of_inputs_that_requires_grad_with_mutations_in_bw
    written = [given.mutates_data or place in by_backward for place, given in enumerate(metadata.input_info)]
    return written[config.num_params_buffers :]


def call_mutating(copied: tuple[int, ...], operator: Any, /, **kwargs: Any) -> Any:
    """`auto_functionalized_v2`, which copies only the bases in these places and overwrites the others."""
    return auto_functionalize.auto_functionalized_v2_dense(operator, copied, **kwargs)
