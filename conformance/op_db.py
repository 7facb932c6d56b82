"""PyTorch's database of operators, compiled and held to eager mode, forward and backward.

A case is an operator, a dtype and a direction, with several samples in one graph. One that `aot_eager` also fails is
not counted. A failure is `wrong` if it gave a result, and an `error` if it raised.
"""

import gc
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import rutile
import torch
from torch._dynamo.utils import counters
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, OpInfo, UnaryUfuncInfo
from torch.utils import _pytree as pytree

from conformance._frame import Outcomes, Shard, counts, group, main

DTYPES = [torch.float32, torch.bfloat16, torch.int64]
SAMPLES = 4
INF, NAN = float("inf"), float("nan")
SPECIAL_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, -3.0, 6.0, 1e-30, -1e30, 88.0, -104.0, INF, -INF, NAN]
SPECIAL_INTEGERS = [1, -1, 2, -3, 7, 63, 64, 2**31, -(2**31) - 1, 2**62, 2**63 - 1, 1 - 2**63]
# Relative to an element, and to the largest of its tensor.
TOLERANCES = {torch.bfloat16: (2e-2, 8e-3), torch.float16: (4e-3, 1e-3)}
USUAL_TOLERANCES = (1e-4, 1e-5)

Sample = tuple[tuple[Any, ...], dict[str, Any]]

# It seeds the generator around each call, which Dynamo cannot trace. Each evaluation here has its seed.
database.wrapper_set_seed = lambda operator, *args, **kwargs: operator(*args, **kwargs)


def special_samples(op: OpInfo, dtype: torch.dtype, device: str) -> Iterator[Sample]:
    x = torch.tensor(SPECIAL_FLOATS if dtype.is_floating_point else SPECIAL_INTEGERS, dtype=dtype, device=device)
    if isinstance(op, UnaryUfuncInfo):
        yield (x,), op.sample_kwargs(device, dtype, x)[0]
    # Eager mode takes a step for each degree of a polynomial, and the special numbers would be degrees.
    elif isinstance(op, BinaryUfuncInfo) and "polynomial" not in op.name:
        yield tuple(side.contiguous() for side in torch.meshgrid(x, x, indexing="ij")), {}


def samples(op: OpInfo, dtype: torch.dtype, device: str, backward: bool) -> list[Sample]:
    """Some from all over the operator's list, without those that eager mode refuses."""
    every = [((it.input, *it.args), it.kwargs) for it in op.sample_inputs(device, dtype, requires_grad=backward)]
    chosen = every[:: -max(1, -(-len(every) // SAMPLES))]
    if not backward:
        chosen = [
            *chosen[: 2 if isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo) else None],
            *special_samples(op, dtype, device),
        ]
    return [sample for sample in chosen if succeeds(lambda: evaluate(batched(op), [sample], backward))]  # noqa: B023


def succeeds(action: Callable[[], object]) -> bool:
    try:
        action()
    except Exception:
        return False
    return True


def batched(op: OpInfo) -> Callable[[list[Sample]], list[Any]]:
    operator = op.op
    return lambda given: [operator(*args, **kwargs) for args, kwargs in given]


def is_float(leaf: object) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.is_floating_point()


def evaluate(function: Callable[..., Any], given: list[Sample], backward: bool, wide: bool = False) -> list[Any]:
    """The leaves of the results, and then of the gradients. `wide` runs it in float64."""
    if wide:
        given = pytree.tree_map_only(is_float, lambda x: x.detach().double().requires_grad_(x.requires_grad), given)
    torch.manual_seed(0)
    results = pytree.tree_leaves(function(given))
    if not backward:
        return results
    outputs = [leaf for leaf in results if is_float(leaf) and leaf.requires_grad]
    inputs = [leaf for leaf in pytree.tree_leaves(given) if is_float(leaf) and leaf.requires_grad]
    # Small integers are the same in every dtype.
    weights = [(torch.arange(y.numel()) * 5 % 7 - 2).view(y.shape).to(y.device, y.dtype) for y in outputs]
    return [*results, *torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)]


def near(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    relative, overall = TOLERANCES.get(got.dtype, USUAL_TOLERANCES)
    got, want = (torch.view_as_real(x.resolve_conj().cdouble()) if x.is_complex() else x.double() for x in (got, want))
    largest = want.nan_to_num(0, 0, 0).abs().max().clamp(1, 1e3).item() if want.numel() else 0
    return torch.isclose(got, want, relative, overall * largest, equal_nan=True)


def difference(got: Any, want: Any, exact: Callable[[], Any] | None) -> str | None:
    """What is wrong with a leaf. A float may be near eager mode's, near the `exact` one, or no further from that than
    eager mode's worst. Without `exact`, values are not compared."""
    if not (isinstance(got, torch.Tensor) and isinstance(want, torch.Tensor)):
        return None if repr(got) == repr(want) else f"{got!r} is not {want!r}"
    if (traits := (got.shape, got.dtype, got.device, got.layout)) != (want.shape, want.dtype, want.device, want.layout):
        return f"{traits} is not {want.shape, want.dtype, want.device, want.layout}"
    if exact is None:
        return None
    got, want = got.detach().to_dense(), want.detach().to_dense()
    right = near(got, want) if want.is_floating_point() or want.is_complex() else got == want
    if not right.all() and want.is_floating_point() and succeeds(exact):
        reference = exact().detach().to_dense()
        eager_error = (want - reference).abs().nan_to_num(0, 0).max()
        right |= near(got, reference.to(got.dtype)) | ((got - reference).abs() <= eager_error)
    if right.all():
        return None
    place = tuple((~right).nonzero()[0].tolist())[: got.dim()]
    return f"{(~right).sum()} of {right.numel()} elements differ; at {place}, {got[place]} is not {want[place]}"


def fault(op: OpInfo, given: list[Sample], backward: bool, backend: str) -> str | None:
    torch.compiler.reset()
    function = batched(op)
    want = evaluate(function, given, backward)
    try:
        got = evaluate(torch.compile(function, backend=backend, dynamic=False), given, backward)
    except Exception as error:
        return f"error: {type(error).__name__}: {error}"
    if len(got) != len(want):
        return f"wrong: {len(got)} results are not {len(want)}"
    # Rutile draws other random numbers than eager mode does.
    seeded = "wrapper_set_seed" in getattr(getattr(op.op, "__code__", None), "co_names", ())
    arbitrary = "empty" in op.name or (seeded and draws_its_own(function, given))
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        exact = None if arbitrary else lambda index=index: evaluate(function, given, backward, wide=True)[index]
        if reason := difference(ours, theirs, exact):
            return f"wrong: in result {index}, {reason}"
    return None


def draws_its_own(function: Callable[..., Any], given: list[Sample]) -> bool:
    return "aten.randint_like.default" in rutile.explain(function, given).library_calls


def cases(device: str) -> Iterator[tuple[str, tuple[OpInfo, torch.dtype, bool]]]:
    for op in database.op_db:
        for dtype in (dtype for dtype in DTYPES if op.supports_dtype(dtype, device)):
            name = f"{op.full_name}[{str(dtype).removeprefix('torch.')}"
            yield f"{name}, forward]", (op, dtype, False)
            if op.supports_autograd and dtype in op.supported_backward_dtypes(device):
                yield f"{name}, backward]", (op, dtype, True)


def outcome(op: OpInfo, dtype: torch.dtype, backward: bool, device: str) -> tuple[str, str]:
    torch.manual_seed(0)
    given = samples(op, dtype, device, backward)
    if not given:
        return "skipped", "eager mode takes none of its samples"
    counters.clear()
    if not (reason := fault(op, given, backward, "rutile")):
        return ("passed", "") if counters["stats"]["calls_captured"] else ("skipped", "Dynamo captures nothing")
    # One sample that PyTorch cannot capture should not hide the others.
    captured = [sample for sample in given if not fault(op, [sample], backward, "aot_eager")]
    if not captured or (len(captured) == len(given) and fault(op, given, backward, "aot_eager")):
        return "skipped", "aot_eager fails too"
    if len(captured) < len(given) and not (reason := fault(op, captured, backward, "rutile")):
        return "passed", ""
    return "failed", reason


def run(shard: Shard) -> None:
    warnings.simplefilter("ignore")
    known = dict(cases(shard.device))
    # The database is large, and each compilation collects garbage.
    gc.freeze()
    for name in shard.choose(known):
        shard.begin(name)
        shard.end(name, *outcome(*known[name], shard.device))


def report(outcomes: Outcomes) -> str:
    counted = {group(name) for name, (outcome, _) in outcomes.items() if outcome != "skipped"}
    failed = {name: reason for name, (outcome, reason) in outcomes.items() if outcome == "failed"}
    passed, wrong = counted - set(map(group, failed)), sum(reason.startswith("wrong") for reason in failed.values())
    return f"{counts(outcomes)}; {wrong} silently wrong; {len(passed)} of {len(counted)} operators pass every case"


if __name__ == "__main__":
    main(run, report=report)
