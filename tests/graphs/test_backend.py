"""The back end as `torch.compile` meets it: gradients, autocast, threads, memory and the cache."""

import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def perceptron(device):
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 4)).to(device)


def test_weights_may_change_between_calls(device):
    model, x = perceptron(device), torch.randn(3, 8, device=device)
    compiled = torch.compile(lambda x: model(x), backend="rutile")
    with torch.no_grad():
        compiled(x)
        model[2].weight.mul_(3)
        model[0].bias.data = torch.randn(16, device=device)
        model[3].weight.data = torch.randn(16, 4, device=device).t()
        torch.testing.assert_close(compiled(x), model(x))


def test_a_converted_model_is_compiled_again(native):
    model = nn.Sequential(nn.Embedding(4, 8), perceptron(native)).to(native)
    compiled, tokens = torch.compile(model, backend="rutile"), torch.tensor([1, 3], device=native)
    with torch.no_grad():
        for dtype in (torch.float32, torch.float32, torch.float64):
            model.to(dtype)
            torch.testing.assert_close(compiled(tokens), model(tokens))


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients(device, dynamic):
    model = perceptron(device)

    def loss(x):
        hidden = checkpoint(model, x, use_reentrant=False)[None, None]
        return F.scaled_dot_product_attention(hidden, hidden, hidden, is_causal=True).flatten()[1:].square().sum()

    compiled = torch.compile(loss, backend="rutile", dynamic=dynamic)
    for rows in (3, 5)[: 1 + dynamic]:
        x = torch.randn(rows, 8, device=device, requires_grad=True)
        got, want = (torch.autograd.grad(fn(x), [x, *model.parameters()]) for fn in (compiled, loss))
        torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


def test_forward_mode_tangents_are_kept(native):
    x, tangent = torch.randn(2, 3, 4, device=native)
    with forward_ad.dual_level():
        y = torch.compile(lambda x: x.t().sin(), backend="rutile")(forward_ad.make_dual(x.clone(), tangent))
        torch.testing.assert_close(forward_ad.unpack_dual(y).tangent, (x.cos() * tangent).t())


def test_a_subclass_is_compiled_as_its_inner_tensors(native):
    x = torch.nested.nested_tensor([torch.randn(2, 3), torch.randn(4, 3)], layout=torch.jagged, device=native)
    got = torch.compile(lambda x: (x * 2).sin(), backend="rutile", fullgraph=True)(x)
    torch.testing.assert_close(got.unbind(), (x * 2).sin().unbind())


def test_a_hook_may_restride_saved_tensors(native):
    x = torch.randn(4, 6, device=native, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.t().contiguous(), torch.t):
        y = torch.compile(lambda x: x.sin() * x, backend="rutile")(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], x.sin() + x * x.cos())


def test_autocast_applies_once(check, native):
    def fn(x, w):
        attended = F.scaled_dot_product_attention(*[x[None, None]] * 3)
        with torch.autocast(native.type, enabled=False):
            exact = x @ w
        return x @ w, attended, exact

    x, w = torch.randn(4, 8, device=native), torch.randn(8, 8, device=native)
    with torch.autocast(native.type, dtype=torch.bfloat16):
        check(fn, x, w)
    check(torch.autocast(native.type, dtype=torch.bfloat16)(lambda x, w: fn(x, w)), x, w)


def test_a_constant_whose_strides_change_is_not_folded(check, native):
    def fn(x, other):
        other.view(4, 3)  # fixes the size that the two share
        x.fill_(2).diagonal().cumsum_(0)

    first, second = (torch.zeros(12, 12 * step, device=native)[:, ::step] for step in (2, 3))
    other = torch.zeros(12, device=native)
    check(fn, first, other, then=[(second, other)], dynamic=True)


def test_folded_constants_outlive_inference_mode(native):
    def fn(x):
        angles = torch.arange(4.0, device=x.device)[:, None] @ torch.ones(1, 4, device=x.device)
        return x @ angles.cos(), angles.sin()

    compiled, x = torch.compile(fn, backend="rutile"), torch.randn(4, 4, device=native)
    for mode in (torch.inference_mode, torch.no_grad, torch.no_grad):
        with mode():
            got = compiled(x)
            torch.testing.assert_close(got, fn(x))
            got[1].zero_()


def test_threads_run_one_plan_at_once(native, plans):
    def fn(x):
        return (x @ x.t() * torch.arange(8, device=x.device)).softmax(-1).sum(0)

    compiled = torch.compile(fn, backend="rutile")
    inputs = [torch.randn(8, 9 + index, device=native) / 8 for index in range(64)]
    # `dynamic=True` would have the threads race to patch and restore Dynamo's settings.
    torch._dynamo.mark_dynamic(inputs[0], 1)
    compiled(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(compiled, inputs)), [fn(x) for x in inputs])
    assert len(plans) == 1


SEEN = []


@torch.library.custom_op("rutile_tests::count_live", mutates_args=())
def count_live(x: torch.Tensor) -> torch.Tensor:
    live = sum(storage() is not None for storage in SEEN)
    SEEN.append(weakref.ref(x.untyped_storage()))
    return torch.full_like(x, live)


count_live.register_fake(torch.empty_like)


def test_tensors_are_released_after_their_last_use(native):
    def fn(x):
        for _ in range(6):
            x = count_live(x.cos())
        return x

    compiled = torch.compile(fn, backend="rutile")
    for _ in range(2):
        SEEN.clear()
        assert compiled(torch.zeros(4, device=native)).max() <= 1
        assert not any(storage() for storage in SEEN)


def test_a_second_process_finds_its_kernels_on_disk(tmp_path):
    program = """
import sys, torch
x = torch.randn(5, 7)
torch.testing.assert_close(torch.compile(lambda x: x.exp().sum(1), backend="rutile")(x), x.exp().sum(1))
assert "torch._inductor.ir" not in sys.modules
"""
    entries = []
    for _ in range(2):
        subprocess.run(
            [sys.executable, "-c", program], check=True, env=os.environ | {"RUTILE_CACHE_DIR": str(tmp_path)}
        )
        entries.append({path: path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()})
    assert entries[0] and entries[0] == entries[1]


def shifted_product(x):
    return (x @ torch.arange(64.0, device=x.device).view(8, 8).cos()).relu() + 1


@needs_gpu
@pytest.mark.parametrize("warmed", [True, False])
def test_capture_in_a_cuda_graph(warmed):
    compiled, x = torch.compile(shifted_product, backend="rutile"), torch.randn(8, 8, device="cuda")
    (compiled if warmed else shifted_product)(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = compiled(x)
    torch.testing.assert_close(compiled(x.normal_()), shifted_product(x))
    graph.replay()
    torch.testing.assert_close(captured, shifted_product(x))


@needs_gpu
def test_a_plan_runs_on_the_current_stream():
    compiled, x = torch.compile(shifted_product, backend="rutile"), torch.zeros(8, 8, device="cuda")
    compiled(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        torch.testing.assert_close(compiled(x.normal_()), shifted_product(x))
