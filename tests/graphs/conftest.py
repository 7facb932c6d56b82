"""`check` compiles a function and holds it to eager mode: values, dtypes, strides, aliasing and changed inputs."""

import itertools

import pytest
import torch
from rutile.torch import warm
from rutile.torch.backend import CompiledGraph
from rutile.torch.explain import Report
from torch.utils import _pytree as pytree

GPUS = ["simulator90", *["cuda"] * torch.cuda.is_available()]
ON_GPUS = pytest.mark.parametrize("executor", GPUS, indirect=True)


@pytest.fixture(autouse=True)
def fresh_compiler_state():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def always_traced(monkeypatch):
    """Whatever an earlier test has saved."""
    monkeypatch.setattr(warm, "cache_read", lambda name: None)


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def native(request):
    """The device of a test of the plan, which the interpreter and the simulator would only repeat."""
    return torch.device(request.param)


@pytest.fixture
def plans(monkeypatch):
    """Every plan that has been compiled in this test."""
    made, compile_plan = [], CompiledGraph.__init__

    def record(self, *args, **kwargs):
        compile_plan(self, *args, **kwargs)
        made.append(self.plan)

    monkeypatch.setattr(CompiledGraph, "__init__", record)
    return made


def duplicate(arguments):
    """Copies whole storages, which keeps strides, offsets and overlaps."""
    storages = {}

    def copy(tensor):
        if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
            return tensor
        storage = storages.setdefault(tensor.untyped_storage()._cdata, tensor.untyped_storage().clone())
        return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    return pytree.tree_map_only(torch.Tensor, copy, arguments)


def strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and tensor.numel()]


def aliases(named):
    held = {name: tensor.untyped_storage()._cdata for name, tensor in named.items() if tensor.numel()}
    return [(a, b) for a, b in itertools.combinations(held, 2) if held[a] == held[b]]


def assert_same(got, want, **tolerance):
    (got, got_spec), (want, want_spec) = pytree.tree_flatten_with_path(got), pytree.tree_flatten_with_path(want)
    assert got_spec == want_spec
    faults, ours, theirs = [], {}, {}
    for (path, a), (_, b) in zip(got, want, strict=True):
        name = pytree.keystr(path)
        try:
            assert type(a) is type(b), f"{type(a)} is not {type(b)}"
            if not isinstance(b, torch.Tensor):
                assert a == b, f"{a} is not {b}"
                continue
            torch.testing.assert_close(a, b, equal_nan=True, **(tolerance if b.is_floating_point() else {}))
            if b.layout == torch.strided:
                ours[name], theirs[name] = a, b
                assert strides(a) == strides(b), f"the strides {a.stride()} are not {b.stride()}"
        except AssertionError as error:
            faults.append(f"{name}: {error}")
    assert not faults, "\n".join(faults)
    assert aliases(ours) == aliases(theirs)


@pytest.fixture
def check(plans):
    """`check(fn, *args)` gives the report. `then` has more tuples of arguments for the same compiled function."""

    def check(fn, *args, then=(), dynamic=False, fullgraph=True, **tolerance):
        first = len(plans)
        compiled = torch.compile(fn, backend="rutile", dynamic=dynamic, fullgraph=fullgraph)
        for arguments in [args, *then]:
            outcomes = []
            for function in (compiled, fn):
                given = duplicate(arguments)
                torch.manual_seed(1)
                with torch.no_grad():
                    outcomes.append({"result": function(*given), "input": given})
            assert_same(*outcomes, **tolerance)
        assert len(plans) > first, "nothing was compiled"
        return Report(plans[first:])

    return check


@pytest.fixture
def fused(check):
    """As `check`, for a function that must leave nothing to a fallback."""

    def fused(*args, **kwargs):
        report = check(*args, **kwargs)
        assert not report.fallbacks, report
        return report

    return fused
