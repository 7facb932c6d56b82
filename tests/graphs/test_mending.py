"""Where AOTAutograd alone would differ from eager mode."""

import pytest
import torch
from rutile.torch import overlaps

WRITES = {
    "masked": lambda y: y.masked_fill_(y > 1, 2),
    "indexed": lambda y: y.split(2)[1].index_put_([torch.arange(1, device=y.device)], y.new_ones(())),
    "diagonal": lambda y: y.diagonal().sub_(1),
    "transposed": lambda y: y.t().cumsum_(0),
}


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_write_keeps_the_strides_of_a_result(check, native, dynamic):
    def fn(x):
        results = [(y * 2, write) for y in (x, x.t()) for write in WRITES.values()]
        return [(write(y), y) for y, write in results]

    check(fn, torch.randn(3, 4, device=native), dynamic=dynamic)


WINDOWS = {
    "with gaps": lambda y: y.unfold(1, 2, 3).mul_(3),
    "short of the end": lambda y: y.unfold(1, 3, 3).add_(1),
    "one of several that overlap": lambda y: y.unfold(1, 3, 1)[:, 2].sub_(2),
    "of a view": lambda y: y[1:].t().unfold(0, 2, 4).fill_(5),
    "twice unfolded": lambda y: y.unfold(0, 1, 2).unfold(1, 2, 3)[1:].neg_(),
    "one copy of an expansion": lambda y: y.expand(3, -1, -1)[1].mul_(3),
    "a slice of an expansion": lambda y: y.unsqueeze(1).expand(-1, 2, -1)[:, ::2].clamp_(1, 4),
    "an expansion that repeats nothing": lambda y: y[1:].expand(1, -1, -1).add_(2),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("write", WINDOWS.values(), ids=WINDOWS)
def test_a_write_through_windows_changes_only_what_they_show(check, native, write, dynamic):
    def fn(x):
        y = x + 1
        earlier = y[0]
        return write(y) * 2, y, earlier, write(x) * 2

    check(fn, torch.randn(5, 9, device=native)[1:, 2:], dynamic=dynamic)


@pytest.mark.parametrize("write", WINDOWS.values(), ids=WINDOWS)
def test_the_gradient_of_a_write_through_windows(native, write):
    def fn(x):
        y = x * 2
        return write(y).square().sum() + y.square().sum()

    x = torch.randn(4, 7, device=native, requires_grad=True)
    got, want = (torch.autograd.grad(function(x), x) for function in (torch.compile(fn, backend="rutile"), fn))
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("dynamic", [False, True])
def test_filling_an_expansion_fills_each_element_once(check, native, dynamic):
    def fn(x):
        y = x + 1
        return y[1:3].expand(3, -1, -1).fill_(2) * 2, y

    check(fn, torch.randn(4, 7, device=native), dynamic=dynamic)


def test_adding_to_an_expansion_is_an_error_as_in_eager_mode(native):
    def fn(x):
        return (x + 1).expand(3, -1).add_(1)

    with pytest.raises(RuntimeError, match=r"share memory|single memory location"):
        torch.compile(fn, backend="rutile")(torch.ones(4, device=native))


@pytest.mark.parametrize("through", [torch.Tensor.detach, lambda x: x], ids=["detached", "differentiated"])
def test_each_written_input_gets_its_own_new_value(native, through):
    def fn(x, count):
        through(x).neg_()
        return count.add_(1)

    x, count = torch.full((3,), 5.0, device=native, requires_grad=True) * 1, torch.ones(3, device=native)
    assert torch.compile(fn, backend="rutile")(x, count) is count
    assert x.tolist() == [-5] * 3 and count.tolist() == [2] * 3


def test_a_window_made_after_a_write_keeps_its_place(check, native):
    def fn(x):
        wide = x.expand(2, -1, -1)
        x.mul_(2)
        wide[1, 2].neg_()

    check(fn, torch.randn(5, 6, device=native)[1:, 1:])


@pytest.mark.parametrize("detached", [torch.Tensor.detach, lambda x: x.detach()[1:]], ids=["whole", "part"])
def test_a_write_through_detach_leaves_the_gradient(native, detached):
    def fn(x):
        row = x[1]
        detached(row).neg_()
        return row, x * 3

    outcomes = []
    for function in torch.compile(fn, backend="rutile"), fn:
        x = torch.ones(3, 4, device=native, requires_grad=True)
        outcomes.append((x, torch.autograd.grad([result.sum() for result in function(x)], x)))
    torch.testing.assert_close(*outcomes)


def test_results_that_alias_overlapping_inputs(check, native):
    def fn(first, second):
        return first.add_(1), second[1], second.t() * 2

    x = torch.randn(5, 6, device=native)
    check(fn, x[1:4, 2:], x[2:], then=[(x[:3, :4], x[1:4]), (x[:3, :4].clone(), x[1:4])])


def test_a_write_is_seen_through_an_input_that_overlaps_only_later(check, native):
    def fn(first, second):
        first.add_(1)
        return second * 2

    x = torch.randn(12, device=native)
    check(fn, x[:4].clone(), x[:4].clone(), then=[(x[:4], x[2:6]), (x[3:7], x[2:6]), (x[:4], x[4:8])])


def test_a_write_of_the_backward_pass_is_seen_through_an_input_that_overlaps(native):
    class Counted(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, counts, scales):
            ctx.save_for_backward(counts, scales)
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            counts, scales = ctx.saved_tensors
            counts.add_(1)
            return gradient * scales, None, None

    compiled = torch.compile(lambda *given: Counted.apply(*given), backend="rutile", fullgraph=True)
    for start, expected in (3, [1, 1, 1]), (1, [2, 2, 1]):
        x, state = torch.ones(3, device=native, requires_grad=True), torch.ones(6, device=native)
        compiled(x, state[:3], state[start : start + 3]).sum().backward()
        assert x.grad.tolist() == expected and state.tolist() == [2, 2, 2, 1, 1, 1]


def test_columns_of_one_matrix_are_apart(native, monkeypatch):
    def fn(first, second):
        return first.add_(second) * 2

    uncompiled = []
    monkeypatch.setattr(overlaps, "_warn", lambda: uncompiled.append(True))
    compiled, x = torch.compile(fn, backend="rutile"), torch.ones(4, 6, device=native)
    assert compiled(x[:, :3], x[:, 3:]).eq(4).all() and not uncompiled
    with torch.no_grad():
        torch.compile(lambda a, b: a.add_(1) * b, backend="rutile")(x[:, :3], x[:, 2:5])
    assert uncompiled


def test_pytorchs_settings_are_left_as_they_were():
    def settings():
        config = torch._dynamo.config.get_config_copy() | torch._functorch.config.get_config_copy()
        return config, set(torch.fx.node._side_effectful_functions)

    compiled, x = torch.compile(torch.linalg.cholesky, backend="rutile"), torch.eye(2, requires_grad=True)
    compiled(x)
    before = settings()
    assert before[0]["skip_tensor_guards_with_matching_dict_tags"]
    compiled(x.double()).sum().backward()
    assert settings() == before
    with pytest.raises(torch.linalg.LinAlgError):
        compiled(-x)
