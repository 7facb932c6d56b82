"""Launches of users' kernels inside compiled functions."""

from collections import namedtuple

import pytest
import rutile
import rutile.language as tl
import torch
from rutile.tools.tensor_descriptor import TensorDescriptor
from rutile.torch import calls
from torch._higher_order_ops import scan, while_loop
from torch.utils.checkpoint import checkpoint


@rutile.jit
def scale(src, dst, count, factor, BLOCK: tl.constexpr = 16):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at, at < count) * factor, at < count)


def scaled(x, factor, out=None, kernel=scale):
    out = torch.empty_like(x) if out is None else out
    kernel[lambda meta: (rutile.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel(), factor)
    return out


@pytest.fixture
def copies(monkeypatch):
    """The tensors that were copied for a launch to write."""
    copied, clone = [], calls.clone_preserve_strides
    monkeypatch.setattr(calls, "clone_preserve_strides", lambda tensor: copied.append(tensor) or clone(tensor))
    return copied


def test_a_launch_joins_the_graph(fused, device, copies):
    def fn(x):
        return scaled(x + 1, 2.0) + scaled(x, 3)

    sizes = [(torch.randn(count, device=device),) for count in (40, 7, 100)]
    report = fused(fn, *sizes[0], then=sizes[1:], dynamic=True)
    assert sorted(report.kernels) == ["fused(add)", "fused(add)", "scale"] and not copies


def test_only_a_constexpr_is_specialised(check, native, plans):
    def fn(x):
        out = torch.empty_like(x)
        scale.run(x, out, x.numel(), 2, BLOCK=rutile.next_power_of_2(x.numel()), grid=(1,), warmup=False, num_warps=2)
        return out

    sizes = [(torch.randn(count, device=native),) for count in (20, 31, 17, 32, 33)]
    check(fn, *sizes[0], then=sizes[1:], dynamic=True)
    assert len(plans) == 2


def test_a_float_argument_may_change(check, native, plans):
    x = torch.randn(5, device=native)
    check(scaled, x, 1.5, then=[(x, 2.5), (x, -0.25), (x, 1e-3), (x, 2.5)], dynamic=None)
    assert len(plans) == 2


def test_an_input_is_written_in_place(fused, native, copies):
    def fn(x, y):
        scaled(x[8:], 2, out=x[8:])
        scaled(y, 3, out=x[1:])
        return x + 1

    report = fused(fn, torch.randn(30, device=native), torch.randn(4, device=native))
    assert report.kernels.count("fused(add)") == 1 and len(report.kernels) == 2 and not copies


@pytest.mark.parametrize("source", [lambda x: x, torch.sin, torch.clone, lambda x: x @ x, lambda x: x.t().contiguous()])
def test_what_was_read_before_a_launch_keeps_its_value(check, device, copies, source):
    def fn(x):
        start = x.cos()
        target = source(start)
        doubled, kept, total = target * 2, target.clone(), target[1:].sum()
        scaled(x, 5, out=target)
        return start + doubled + kept + total + target

    check(fn, torch.randn(4, 4, device=device))
    assert not copies


def test_an_input_that_is_changed_again_after_a_launch(check, native):
    def fn(x):
        before = x + 1
        scaled(x, 2, out=x)
        between = x * 1
        x.copy_(x.flip(0))
        return before, between

    check(fn, torch.randn(5000, device=native))


@rutile.jit
def write_then_read(first, second, out, COUNT: tl.constexpr):
    at = tl.arange(0, COUNT)
    tl.store(first + at, at + 1)
    tl.store(out + at, tl.load(second + at))


ALIASES = {
    "same": lambda x: (x, x),
    "shifted": lambda x: (x[2:], x[:-2]),
    "detached": lambda x: (x[1:].detach(), x),
    "retyped": lambda x: (x[4:].view(torch.int32), x[2:]),
    "retyped apart": lambda x: (x[:8].view(torch.int32), x[8:].detach()),
}


@pytest.mark.parametrize("aliases", ALIASES)
@pytest.mark.parametrize("given", [True, False], ids=["input", "computed"])
def test_arguments_that_alias(check, native, aliases, given):
    def fn(x):
        x = x if given else x + 1
        out = x.new_zeros(16)
        write_then_read[(1,)](*ALIASES[aliases](x), out[4:], 8)
        write_then_read[(1,)](out, out[2:], x[12:], 4)
        return x * 1, out

    check(fn, torch.randn(16, device=native), rtol=0, atol=0)


def test_a_kernel_sees_the_strides_that_it_is_told(check, native):
    def fn(x):
        y, out = x + 1, x.new_empty(3)
        y.t().masked_fill_(x.t() > 0, 9)
        scale[(1,)](y, out, y.stride(0), 1)
        scale[(1,)](out, y, y.stride(0), 2)
        return y, out

    check(fn, torch.randn(4, 3, device=native))


def test_inputs_that_alias(check, native):
    def fn(first, second):
        out = torch.empty_like(first)
        write_then_read[(1,)](first, second, out, 8)
        return out

    x = torch.randn(12, device=native)
    check(fn, x[:8], x[4:])


def test_equal_buffers_stay_apart_in_training(native):
    def fn(x, w):
        first, second, third = torch.zeros_like(x), torch.zeros_like(x), torch.zeros_like(x)
        write_then_read[(1,)](first, second, third, 8)
        return (first + 2 * second + 4 * third + scaled(x, 2) + scaled(x, 3)) * w

    x, w = torch.randn(8, device=native), torch.randn(8, device=native, requires_grad=True)
    got, want = torch.compile(fn, backend="rutile", fullgraph=True)(x, w), fn(x, w)
    torch.testing.assert_close(*([y, *torch.autograd.grad(y.sum(), w)] for y in (got, want)))


class Scale(torch.autograd.Function):
    """Works in place in both directions, as kernel libraries do to save memory."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(scaled(x, 6))
        return scaled(x, 3 * x.shape[0]) * x

    @staticmethod
    def backward(ctx, grad):
        grad = grad * ctx.saved_tensors[0]
        return scaled(grad, grad.shape[0], out=grad)


@pytest.mark.parametrize("apply", [Scale.apply, lambda x: checkpoint(Scale.apply, x, use_reentrant=False)])
def test_in_an_autograd_function(native, apply, copies):
    def fn(x):
        return apply(x.sin()).cos().sum()

    compiled = torch.compile(fn, backend="rutile", fullgraph=True, dynamic=True)
    for count in (5, 19):
        x = torch.randn(count, device=native, requires_grad=True)
        got, want = ([y, *torch.autograd.grad(y, x)] for y in (compiled(x), fn(x)))
        torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    assert not copies


def test_autograd_does_not_see_a_write_to_an_input(native):
    def fn(x):
        y = x + 1
        scaled(x, 2, out=x)
        return y

    x = torch.ones(3, device=native, requires_grad=True)
    torch.compile(fn, backend="rutile", fullgraph=True)(x).sum().backward()
    assert x.tolist() == [2, 2, 2] and x.grad.tolist() == [1, 1, 1]


def test_tuning_heuristics_and_pruning_work_as_in_eager_mode(check, native, plans):
    @rutile.autotune(
        [rutile.Config({"BLOCK": block}, num_warps=warps) for block in (4, 8, 64) for warps in (1, 2)],
        key=["count"],
        reset_to_zero=["dst"],
        prune_configs_by={"early_config_prune": lambda configs, *_, **__: configs[2:4]},
        do_bench=lambda launch, quantiles: launch() or [1.0],
    )
    @rutile.heuristics({"EVEN": lambda given: given["count"] % given["BLOCK"] == 0})
    @rutile.jit
    def accumulate(src, dst, count, factor, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        mask = None if EVEN else at < count
        tl.store(dst + at, tl.load(dst + at, mask) + tl.load(src + at, mask) * factor, mask)

    sizes = [(torch.randn(count, device=native),) for count in (21, 35, 64)]
    check(lambda x: scaled(x, 2, torch.zeros_like(x), accumulate), *sizes[0], then=sizes[1:], dynamic=True)
    assert accumulate.best_config.kwargs == {"BLOCK": 8} and len(plans) == 2


Pair = namedtuple("Pair", ["src", "dst"])


@rutile.jit
def negate(x):
    return -x


@rutile.jit
def configurable(pair, strides, bias, FN: tl.constexpr, DTYPE: tl.constexpr, HOW: tl.constexpr):
    at = tl.arange(0, 4)
    x = FN(tl.load(pair.src + at * strides[0])).to(DTYPE)
    if bias is not None:
        x += tl.load(bias + at)
    tl.store(pair.dst + at * strides[1], x * 2 if HOW == "twice" else x)


def test_every_kind_of_argument(check, native):
    def fn(x, dtype, how):
        out = torch.zeros_like(x)
        configurable[(1,)](Pair(x, out), x.stride(), None, negate, dtype, how)
        configurable[(1,)](Pair(x, out[2]), x.stride(), x, FN=negate, DTYPE=tl.float32, HOW=tl.constexpr("twice"))
        return out

    x = torch.randn(4, 5, device=native) * 9
    check(fn, x, tl.int32, "once", then=[(x, tl.float32, "once"), (x, tl.int32, "twice")], dynamic=True)


@rutile.jit
def copy_block(src, dst):
    dst.store([0, 0], src.load([1, 0]) + 1)


def test_descriptors(check, native, copies):
    def fn(x):
        out = torch.zeros_like(x)
        copy_block[(1,)](
            TensorDescriptor.from_tensor(x, [8, 16]), TensorDescriptor(out, [6, 16], out.stride(), [8, 16])
        )
        return out

    check(fn, torch.randn(9, 16, device=native), then=[(torch.randn(12, 32, device=native),)], dynamic=True)
    assert not copies


def test_a_tensor_under_another_dtype(check, native):
    def fn(x):
        scale[(1,)](x, rutile.reinterpret(x, tl.int32), 4, 2)
        return x.view(torch.int32)

    check(fn, torch.arange(4.0, device=native))


def test_a_kernel_that_writes_nothing_still_runs():
    @rutile.jit(debug=True)
    def insist(src):
        tl.device_assert(tl.load(src) > 0, "not positive")

    def fn(x):
        insist[(1,)](x - 1)
        return x + 1

    compiled = torch.compile(fn, backend="rutile", fullgraph=True)
    compiled(torch.full((1,), 2.0))
    with pytest.raises(Exception, match="not positive"):
        compiled(torch.ones(1))


def test_a_faulty_kernel_raises_as_in_eager_mode():
    @rutile.jit
    def faulty(dst):
        tl.store(dst, tl.no_such_thing)

    with pytest.raises(rutile.CompilationError, match="no_such_thing"):
        torch.compile(lambda x: faulty[(1,)](x), backend="rutile", fullgraph=True)(torch.zeros(1))


def test_a_grid_that_cannot_be_traced_breaks_the_graph(check, native):
    def fn(x):
        out = torch.zeros_like(x)
        scale[lambda _: (torch._dynamo.graph_break() or 1,)](x + 1, out, 4, 2)
        return out + 1

    check(fn, torch.randn(6, device=native), fullgraph=False)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_under_another_back_end(backend):
    x = torch.randn(9)
    got = torch.compile(lambda x: scaled(x[1:], 2, out=x.clone()[:-1]), backend=backend, fullgraph=True)(x)
    torch.testing.assert_close(got, x[1:] * 2)


SEEN = []


@torch.library.custom_op("rutile_tests::add_into", mutates_args=["total"])
def add_into(total: torch.Tensor, term: torch.Tensor) -> torch.Tensor:
    SEEN.append(total.untyped_storage().data_ptr())
    return total.add_(term).sum()


add_into.register_fake(lambda total, term: total.new_empty(()))


def test_launches_in_control_flow(native):
    def fn(x):
        chosen = torch.cond(x.sum() > 0, lambda: scaled(x, 2), lambda: scaled(x, 3))
        _, looped = while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, scaled(y, 2)), (x.new_zeros(()), x))
        total, rows = scan(lambda total, row: (scaled(total, 2) + row, scaled(row, 5)), torch.zeros_like(x[0]), x)
        return chosen, looped, total, rows

    compiled, x = torch.compile(fn, backend="rutile", fullgraph=True), torch.rand(2, 5, device=native)
    for given, factor in (x, 2), (-x, 3):
        torch.testing.assert_close(compiled(given), (given * factor, given * 8, given[0] * 2 + given[1], given * 5))


def test_a_branch_may_not_write_to_its_operand(native):
    def fn(x):
        return torch.cond(x.sum() > 0, lambda: scaled(x, 2, out=x) + 1, lambda: x + 1)

    with pytest.raises(Exception, match="modifying the input"):
        torch.compile(fn, backend="rutile", fullgraph=True)(torch.ones(3, device=native))


def test_launches_in_a_repeated_region(native):
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return scaled(x, 2)

        @staticmethod
        def backward(ctx, gradient):
            return scaled(gradient.contiguous(), 2)

    @torch.compiler.nested_compile_region
    def layer(x):
        return Doubled.apply(x).sin()

    x = torch.randn(20, device=native, requires_grad=True)
    results = torch.compile(lambda x: layer(layer(x)), backend="rutile", fullgraph=True)(x), (2 * (2 * x).sin()).sin()
    torch.testing.assert_close(*((result, torch.autograd.grad(result.sum(), x)) for result in results))


def test_a_custom_operator_writes_in_place(check, native):
    def fn(cache, x):
        before = cache[0] * 2
        return add_into(cache[1], x) + add_into(cache[:, 2], x) + before

    cache, x = torch.randn(4, 4, device=native), torch.randn(4, device=native)
    check(fn, cache, x)
    SEEN.clear()
    torch.compile(fn, backend="rutile")(cache, x)
    assert [cache.data_ptr()] * 2 == SEEN
