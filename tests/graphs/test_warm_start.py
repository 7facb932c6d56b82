"""A graph that was traced once is loaded from the cache, unless anything that tracing reads has changed."""

import contextlib
import copy
import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from rutile import _testing
from rutile.torch import backend, surroundings, warm
from rutile.torch.decompositions import DECOMPOSITIONS
from rutile.torch.importer import Importer
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from .precision import product_precision


@pytest.fixture(autouse=True)
def always_traced():
    """Replaces the fixture that keeps the other tests from loading graphs."""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RUTILE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def traces(monkeypatch):
    """`traces(fn, *args)` compiles as a new process would, checks the result, and says whether it had to trace."""
    imported, import_graph = [], Importer.__init__
    monkeypatch.setattr(Importer, "__init__", lambda *args: imported.append(1) or import_graph(*args))

    def traces(fn, *args, then=(), run=lambda fn, *args: fn(*args), **options):
        torch.compiler.reset()
        imported.clear()
        compiled = torch.compile(fn, backend="rutile", **{"dynamic": False, "fullgraph": True, **options})
        for arguments in [args, *then]:
            outcomes = []
            for function in (compiled, fn):
                given = copy.deepcopy(arguments)
                torch.manual_seed(1)
                outcomes.append((run(function, *given), given))
            torch.testing.assert_close(*outcomes, check_stride=True)
        return bool(imported)

    return traces


def gradients(fn, *args):
    leaves = [arg.clone().requires_grad_() for arg in args]
    loss = fn(*leaves).square().sum()
    return [torch.autograd.grad(loss, leaves, retain_graph=True) for _ in range(2)]


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def within_autocast(x, w):
    with torch.autocast(x.device.type, torch.bfloat16):
        return x @ w


INFERENCE = {
    "kernels and calls": lambda x, w: F.layer_norm(x @ w, (4,)).softmax(-1).sort().values,
    "a written input": lambda x, w: x.add_(w).sum(),
    "views of inputs and results": lambda x, w: (x[1:].t(), (y := w + 1)[0], y[:, 1], 3, None),
    "a literal": lambda x, w: x * torch.tensor([1.0, 2.0, 3.0, 4.0], device=x.device),
    "attention": lambda x, w: F.scaled_dot_product_attention(x[None, None], w[None, None], w[None, None]),
    "einsum and pooling": lambda x, w: F.max_pool2d(torch.einsum("ij,jk->ik", x, w)[None], 2),
    "autocast": within_autocast,
    "a module made within": lambda x, w: nn.ReLU()(x),
    "vmap": lambda x, w: torch.vmap(torch.dot)(x, w),
    "a branch": lambda x, w: torch.cond(x.sum() > 0, torch.sin, torch.cos, (w,)),
}
TRAINING = {
    "a layer": lambda x, w: F.gelu(x @ w).softmax(-1),
    "a function with its own backward": lambda x, w: Doubled.apply(x) * w,
    "a checkpoint": lambda x, w: checkpoint(lambda x: (x @ w).tanh(), x, use_reentrant=False),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", [*INFERENCE, *TRAINING])
def test_a_graph_is_traced_once(traces, native, name, dynamic):
    fn, options = (INFERENCE[name], {}) if name in INFERENCE else (TRAINING[name], {"run": gradients})
    for is_first in (True, False):
        assert traces(fn, *(torch.randn(4, 4, device=native) for _ in range(2)), dynamic=dynamic, **options) == is_first


@pytest.mark.parametrize("freeze", [False, True], ids=["plain", "frozen"])
def test_other_weights_share_an_entry(traces, freeze):
    def model():
        return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU()).eval()

    x, first, second = torch.randn(3, 4), model(), model()
    with torch.no_grad():
        assert traces(lambda x: first(x), x, options={"freeze": freeze})
        assert not traces(lambda x: second(x), x, options={"freeze": freeze})


def test_compiled_autograd_takes_a_loaded_graph(traces):
    def run(fn, x):
        loss = fn(x := x.clone().requires_grad_()).sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
            loss.backward()
        return x.grad

    for is_first in (True, False):
        assert traces(lambda x: x.sin() * x, torch.randn(3), run=run) == is_first


def test_a_second_process_traces_nothing():
    script = """
import sys, torch
from rutile.torch.importer import Importer
if sys.argv[1] == "warm":
    Importer.__init__ = None
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.LayerNorm(8)).double()
x = torch.randn(int(sys.argv[2]), 8, dtype=torch.float64)
torch._dynamo.mark_dynamic(x, 0)
losses = [forward(x).exp().sum() for forward in (torch.compile(model, backend="rutile"), model)]
torch.testing.assert_close(*[(loss, torch.autograd.grad(loss, model.parameters())) for loss in losses])
"""
    for arguments in (["cold", "3"], ["warm", "5"]):
        subprocess.run([sys.executable, "-c", script, *arguments], check=True)


def test_other_sizes_share_an_entry_within_its_guards(traces):
    def fn(x):
        return x.softmax(0) + x.shape[0]

    assert traces(fn, torch.randn(5, 3), dynamic=True)
    assert not traces(fn, torch.randn(9, 4), then=[(torch.randn(2, 7),)], dynamic=True)


def test_guards_that_tracing_adds_are_kept(traces, monkeypatch):
    seen = []
    # Dynamo does not run decompositions, so only the trace asks this question.
    rule = lambda x: seen.append(bool(x.shape[0] > 4)) or x - x.trunc()  # noqa: E731
    rule.__module__ = "rutile.torch.decompositions"
    monkeypatch.setitem(DECOMPOSITIONS, torch.ops.aten.frac.default, rule)
    long, longer, short = torch.randn(6), torch.randn(7), torch.randn(3)
    assert traces(lambda x: x.frac(), long, dynamic=True)
    assert not traces(lambda x: x.frac(), longer, dynamic=True)
    # The loaded graph is refused for the short input, by Dynamo.
    assert traces(lambda x: x.frac(), longer, then=[(short,)], dynamic=True)
    assert not traces(lambda x: x.frac(), short, then=[(long,)], dynamic=True)
    assert seen == [True, False]


@pytest.mark.parametrize("fn", [lambda x, a: x * a, lambda x, a: F.leaky_relu(x, a), lambda x, a: x.clamp(max=a)])
def test_a_float_that_varies_is_never_stale(traces, fn):
    for number in (0.5, 0.25, 0.5):
        traces(fn, torch.randn(8), number, then=[(torch.randn(8), 0.125)], dynamic=True)


def test_a_trace_that_ends_in_a_restart_is_skipped_too(traces, monkeypatch):
    started, trace = [], backend._trace
    monkeypatch.setattr(backend, "_trace", lambda *args: started.append(1) or trace(*args))
    for is_first in (True, False):
        assert traces(lambda x, a: x.add(x, alpha=a), torch.randn(8), 0.5, dynamic=True) == is_first
        assert len(started) == 2
    assert traces(lambda x, a: x.add(x, alpha=a), torch.randn(8), 0.25, dynamic=True)


@contextlib.contextmanager
def set_to(set_value, value, was):
    set_value(value)
    try:
        yield
    finally:
        set_value(was)


def other_order_of_einsum():
    """Patched, since the switch starts off and refuses to go on where `opt_einsum` is not installed."""
    return mock.patch.object(torch.backends.opt_einsum, "enabled", not torch.backends.opt_einsum.enabled)


SURROUNDINGS = {
    "autocast": partial(torch.autocast, "cpu", torch.bfloat16),
    "the dtype of autocast": partial(torch.autocast, "cpu", torch.float16),
    "grad mode": torch.no_grad,
    "inference mode": torch.inference_mode,
    "default dtype": partial(set_to, torch.set_default_dtype, torch.float64, torch.float32),
    "determinism": partial(set_to, torch.use_deterministic_algorithms, True, False),
    "precision of products": partial(product_precision, "high"),
    "threads": lambda: set_to(torch.set_num_threads, torch.get_num_threads() + 1, torch.get_num_threads()),
    "attention's kernels": partial(sdpa_kernel, SDPBackend.MATH),
    "oneDNN": partial(set_to, torch._C._set_mkldnn_enabled, False, True),
    "cuDNN": partial(set_to, torch._C._set_cudnn_enabled, False, True),
    "the order of einsum": other_order_of_einsum,
    "AOTAutograd's settings": partial(torch._functorch.config.patch, activation_memory_budget=0.5),
    "Dynamo's settings": partial(torch._dynamo.config.patch, capture_scalar_outputs=True),
    "Inductor's settings": partial(torch._inductor.config.patch, emulate_precision_casts=True),
    "the tag of caches": partial(torch.compiler.config.patch, cache_key_tag="other"),
    "the environment": partial(mock.patch.dict, os.environ, TORCH_LINEAR_FLATTEN_3D="0"),
    "decompositions": partial(mock.patch.dict, DECOMPOSITIONS, clear=True),
    "PyTorch's version": partial(mock.patch.object, torch.version, "git_version", "other"),
    "Rutile's build": partial(mock.patch.object, surroundings, "BUILD", "other"),
    "the processor": partial(mock.patch.object, torch._C, "_get_cpu_capability", lambda: "other"),
    "the GPU": partial(mock.patch.object, surroundings, "_gpus", lambda: "other"),
}


def test_changed_surroundings_miss(traces):
    def fn(x):
        return (x @ x).frac(), torch.ones(2)

    x = torch.tensor([[1.5, 0.5], [2.0, 0.25]])
    assert traces(fn, x)
    for name, changed in SURROUNDINGS.items():
        with changed():
            assert traces(fn, x), name
        assert not traces(fn, x), name


def test_a_gpu_is_described_even_if_cudnn_does_not_suit_it(monkeypatch):
    card = SimpleNamespace(name="old", major=6, minor=1, multi_processor_count=20)
    answers = {"is_initialized": True, "is_available": True, "device_count": 1, "current_device": 0}
    for name, answer in {**answers, "get_device_properties": card}.items():
        monkeypatch.setattr(torch.cuda, name, mock.Mock(return_value=answer))
    monkeypatch.setattr(torch.backends.cudnn, "_init", mock.Mock(side_effect=RuntimeError("incompatible")))
    assert surroundings._gpus()[1] == [("old", 6, 1, 20)]


def test_changed_settings_miss(traces):
    for options in ({}, {"mode": "reduce-overhead"}, {"options": {"freeze": True}}):
        assert traces(torch.sin, torch.randn(3), **options)


def test_a_loaded_graph_is_compiled_for_the_target_at_hand(traces):
    x = torch.randn(40, 3)
    assert traces(lambda x: x.sum(0), x)
    with _testing.host_executor("sm_80"):
        assert not traces(lambda x: x.sum(0), x)


def test_changed_inputs_miss(traces):
    def fn(a, b):
        return a + b, a.as_strided((2,), (1,))

    x, y = torch.randn(2, 2), torch.randn(2, 2)
    longer = torch.randn(8)
    changed = {
        "nothing": (x, y),
        "dtype": (x.double(), y),
        "sizes": (x[:1].clone(), y),
        "strides": (x.t(), y),
        "storage": (longer[:4].view(2, 2), y),
        "offset": (longer[1:5].view(2, 2), y),
        "aliasing": (longer[:4].view(2, 2), longer[:4].view(2, 2)),
    }
    for name, arguments in changed.items():
        assert traces(fn, *arguments), name
    assert traces(fn, x, y, run=lambda fn, a, b: fn(a.requires_grad_(), b))
    assert traces(fn, x, y, run=lambda fn, a, b: fn(a, b._neg_view()))
    assert not traces(fn, y, x)


def test_changed_constants_miss(traces):
    x = torch.tensor([1, -2, 3])
    for constant in (1, 2, True, 1.0, 0.0, -0.0, 1 + 2**-52, 1j):
        assert traces(lambda x: x * constant, x), constant  # noqa: B023
    for literal in ([1, 2, 3], [1, 2, 4]):
        assert traces(lambda x: x + torch.tensor(literal), x)  # noqa: B023
    for fn in (lambda x: x[1:] + 1, lambda x: x[:1] + 1, lambda x: x.sub(x, alpha=2), lambda x: x.sub(x, alpha=3)):
        assert traces(fn, x)


def test_a_changed_backward_misses(traces, monkeypatch):
    x = torch.randn(3)
    assert traces(lambda x: Doubled.apply(x), x, run=gradients)
    monkeypatch.setattr(Doubled, "backward", staticmethod(lambda ctx, gradient: gradient * 3))
    assert traces(lambda x: Doubled.apply(x), x, run=gradients)


def test_a_loaded_graph_is_right_for_written_inputs_that_overlap(traces):
    def fn(a, b):
        return a.add_(1) + b

    x = torch.randn(6)
    assert traces(fn, x[:3].clone(), x[1:4].clone())
    assert not traces(fn, x[:3].clone(), x[1:4].clone(), then=[(x[:3], x[1:4])])
    traces(fn, x[:3], x[1:4])
    assert not traces(fn, x[:3], x[1:4], then=[(x[2:5], x[:3])])


@pytest.mark.parametrize("kind", ["operator", "allowed function", "method", "patch", "subclass"])
def test_code_that_no_key_covers_is_traced_again(traces, monkeypatch, kind):
    class Subclass(torch.Tensor):
        pass

    for scale in (2, 3):
        x, scaled = torch.randn(3, 2), lambda x, *_, scale=scale, **__: x * scale
        with torch.library._scoped_library("warm_start", "DEF") as library:
            library.define("scaled(Tensor x) -> Tensor")
            library.impl("scaled", scaled, "CompositeImplicitAutograd")
            monkeypatch.setattr(torch.Tensor, "scaled", scaled, raising=False)
            if kind == "patch":
                monkeypatch.setattr(torch, "celu", scaled)
            if kind == "allowed function":
                torch.compiler.allow_in_graph(scaled)
            fn = {
                "operator": lambda x: torch.ops.warm_start.scaled(x),
                "allowed function": lambda x, allowed=scaled: allowed(x),
                "method": lambda x: x.scaled(),
                "patch": lambda x: F.celu(x),
                "subclass": lambda x: x + 1,
            }[kind]
            assert traces(fn, x, run=lambda fn, x: fn(x.as_subclass(Subclass) if kind == "subclass" else x))


def test_caches_can_be_turned_off(traces):
    with torch.compiler.config.patch(force_disable_caches=True):
        assert traces(torch.cos, torch.randn(3))
        assert traces(torch.cos, torch.randn(3))


def test_damaged_and_foreign_entries_are_traced_again(traces, cache, monkeypatch):
    x = torch.randn(3)
    assert traces(torch.exp, x)
    for damage in (lambda data: data[: len(data) // 2], lambda data: data[:-1] + bytes([data[-1] ^ 1])):
        for file in filter(os.path.isfile, cache.rglob("*")):
            file.write_bytes(damage(file.read_bytes() or b"."))
        assert traces(torch.exp, x)
        assert not traces(torch.exp, x)
    monkeypatch.setattr(warm, "cache_read", lambda name: b"whole, but no pickle" if name.startswith("graph") else None)
    assert traces(torch.exp, x)


def test_nothing_is_loaded_from_a_directory_that_others_can_write(traces, cache, caplog):
    assert traces(torch.tanh, torch.randn(3))
    cache.chmod(0o777)
    assert traces(torch.tanh, torch.randn(3))
    assert "other users can write" in caplog.text
