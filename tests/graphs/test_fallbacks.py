"""Whatever has no lowering is a call through the dispatcher, whatever it takes and gives."""

import pytest
import torch

LOG = []


@torch.library.custom_op("rutile_tests::transposed", mutates_args=())
def transposed(x: torch.Tensor) -> torch.Tensor:
    return x.t().contiguous().t()


transposed.register_fake(lambda x: x.new_empty(x.shape))


@torch.library.custom_op("rutile_tests::shorter", mutates_args=())
def shorter(x: torch.Tensor) -> torch.Tensor:
    return x[1:].clone()


shorter.register_fake(torch.empty_like)


@torch.library.custom_op("rutile_tests::narrower", mutates_args=())
def narrower(x: torch.Tensor) -> torch.Tensor:
    return x.half()


narrower.register_fake(torch.empty_like)


@torch.library.custom_op("rutile_tests::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, terms: list[torch.Tensor], label: str, *, scale: float = 1.0) -> None:
    total += sum(terms) * scale * len(label)


@torch.library.custom_op("rutile_tests::log", mutates_args=())
def log(x: torch.Tensor, label: str) -> None:
    LOG.append((label, x.sum().item()))


log.register_fake(lambda x, label: None)
log.register_effect(torch._library.effects.EffectType.ORDERED)


def test_every_kind_of_argument_and_result(check, native):
    def fn(x, square):
        values, order = x.sort(dim=0, descending=True, stable=True)
        return {
            "tuple": (values + 1, order),
            "part of a tuple": x.topk(2).indices,
            "list": torch._foreach_add([x, square], 2.0),
            "list of one": torch._foreach_neg([x])[0] * 2,
            "text": torch.searchsorted(values[:, 0].flip(0), x, side="right"),
            "defaults": torch.linalg.qr(square).R.abs(),
            "none": torch.linalg.vector_norm(square, 3),
            "dtype": torch.logcumsumexp(x, 1).to(torch.float8_e4m3fn).float(),
            "device": torch.tril_indices(3, 4, device=x.device),
            "complex": torch.fft.rfft(x) * (1 + 2j),
            "constant": torch.tensor([1.0, 2.0, 3.0], device=x.device),
            "no tensor": (None, 3, "text"),
        }

    report = check(fn, torch.randn(5, 4, device=native), torch.randn(3, 3, device=native))
    assert "aten.sort.stable" in report.fallbacks


def test_tensors_that_kernels_cannot_read(check, native):
    z = torch.randn(3, 4, dtype=torch.complex64, device=native)
    check(
        lambda z, conjugate, negated: (z.real + 1, z.abs() * 2, conjugate * z, negated + 1), z, z.conj(), z.conj().imag
    )


def test_a_tensor_on_another_device(native):
    compiled = torch.compile(lambda x, meta, scalar: (x * scalar + 1, meta + 1, x.cpu() * 2), backend="rutile")
    x = torch.randn(4, device=native)
    product, meta, moved = compiled(x, torch.empty(3, device="meta"), torch.tensor(3.0))
    torch.testing.assert_close((product, moved), (x * 3 + 1, x.cpu() * 2))
    assert (meta.device.type, meta.shape) == ("meta", (3,))


def test_a_result_with_other_strides_than_traced_is_copied(device):
    x = torch.randn(4, 6, device=device)
    got = torch.compile(lambda x: transposed(x).flatten()[1:] + 1, backend="rutile")(x)
    torch.testing.assert_close(got, x.flatten()[1:] + 1)


@pytest.mark.parametrize("operator", [shorter, narrower], ids=["size", "dtype"])
def test_a_result_unlike_its_trace_never_reaches_a_kernel(native, operator):
    with pytest.raises(RuntimeError, match=r"rutile_tests\.\w+\.default gave a tensor .* as traced"):
        torch.compile(lambda x: operator(x) + 1, backend="rutile")(torch.randn(9, device=native))


def test_a_custom_operator_that_writes(check, native):
    def fn(total, x):
        before = total * 2
        accumulate(total[1:], [x, x + 1], "abc", scale=0.5)
        return before, total + 1

    report = check(fn, torch.randn(5, device=native), torch.randn(4, device=native))
    assert any("rutile_tests.accumulate" in name for name in report.fallbacks)


def test_effects_keep_their_order(native):
    def fn(x):
        late = x * 3
        log(x + 1, "first")
        log(late, "second")
        log(x, "third")
        return x - 1

    LOG.clear()
    torch.compile(fn, backend="rutile", fullgraph=True)(torch.ones(2, device=native))
    assert LOG == [("first", 4), ("second", 6), ("third", 2)]


def test_random_fallbacks_draw_what_eager_mode_does(check, native):
    def fn(x):
        first, again = torch.poisson(x.abs()), torch.poisson(x.abs())
        return torch.randperm(9, device=x.device) * 2, again - first

    check(fn, torch.randn(4, 8, device=native))


def test_higher_order_operators(check, native):
    def fn(x, count):
        chosen = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x * 2,))
        _, doubled = torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (count, chosen + 1))
        return doubled - 1

    x, count = torch.rand(3, 4, device=native), torch.tensor(0, device=native)
    check(fn, x, count, then=[(-x, count + 1)])


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_sizes_and_numbers_that_depend_on_data(check, device):
    def fn(x, count):
        chosen, places, n = x[x > 0], x.nonzero(), count.item()
        torch._check(n >= 0)
        scaled = x * x.max().item()
        return chosen * 2 + 1, chosen.sum(), places + 1, torch.ones(n, 2, device=x.device) * n, chosen.shape[0], scaled

    x = torch.randn(4, 5, device=device)
    counts = torch.tensor([3, 0, 1], device=device)
    check(fn, x, counts[0].clone(), then=[(-x.abs(), counts[1].clone()), (x.relu(), counts[2].clone())])


@torch._dynamo.config.patch(capture_scalar_outputs=True)
def test_a_failed_check_raises(native):
    def fn(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        return x.narrow(0, 0, n) + 1

    compiled, x = torch.compile(fn, backend="rutile", fullgraph=True), torch.randn(4, device=native)
    torch.testing.assert_close(compiled(x, torch.tensor(2)), x[:2] + 1)
    with pytest.raises(RuntimeError):
        compiled(x, torch.tensor(5))


def test_an_operators_exception_comes_through(native):
    compiled = torch.compile(lambda x: torch.linalg.cholesky(x - 1), backend="rutile")
    with pytest.raises(torch.linalg.LinAlgError):
        compiled(torch.zeros(2, 2, device=native))
