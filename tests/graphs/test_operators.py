"""Each family of operators against eager mode. A graph holds many, since every compilation takes time."""

import pytest
import torch
import torch.nn.functional as F

INF, NAN = float("inf"), float("nan")
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1.5, 3.0, 1e-30, -1e30, 88.0, -104.0, INF, -INF, NAN]

UNARY = [
    *("abs", "neg", "sign", "reciprocal", "sqrt", "rsqrt", "square", "floor", "ceil", "trunc", "round", "relu"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tanh", "sigmoid", "erf"),
    *("isnan", "isinf", "isfinite", "logical_not"),
]
ACTIVATIONS = ["gelu", "silu", "leaky_relu", "elu", "hardtanh", "relu6", "hardsigmoid", "hardswish", "softplus", "mish"]
BINARY = [
    *("add", "sub", "mul", "div", "maximum", "minimum"),
    *("eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor"),
]


def special(device, dtype=torch.float32):
    return torch.cat([torch.tensor(SPECIAL), torch.randn(22) * 3]).to(device, dtype)


def integers(*shape, device, low=-9, high=9, dtype=torch.int64):
    return torch.randint(low, high, shape, device=device).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_unary(fused, device, dtype):
    def fn(x):
        return {name: getattr(torch, name)(x) for name in UNARY}

    fused(fn, special(device, dtype))


def test_activations(fused, device):
    def fn(x):
        return {name: getattr(F, name)(x) for name in ACTIVATIONS} | {"tanh gelu": F.gelu(x, approximate="tanh")}

    # PyTorch's devices disagree on these at the infinities.
    fused(fn, special(device).nan_to_num(NAN, 50, -50))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_binary(fused, device, dtype):
    def fn(x, y):
        # Eager mode takes these for square roots, but for float16 on the CPU. That shows at -0 and at -inf.
        roots = (0.5, -0.5) if dtype == torch.float32 else ()
        powers = {power: x**power for power in (0, 1, 2, 3, -1, -2, 1.7, *roots)}
        return {name: getattr(torch, name)(x, y) for name in BINARY} | {
            "powers": powers,
            "alpha": torch.sub(x, y, alpha=2),
            "reflected": (2 - x, 2 / x, 2**y),
            "where": (torch.where(x > y, x, y), torch.where(x > 0, 1.5, y), x.masked_fill(x < 0, -INF)),
            "clamp": (x.clamp(-1, 2), x.clamp(min=0), x.clamp(max=y), x.clamp(2, -1)),
        }

    fused(fn, special(device, dtype)[:, None], special(device, dtype)[:20])


@pytest.mark.parametrize("dtype", [torch.int64, torch.int8, torch.uint8], ids=str)
def test_integers(fused, device, dtype):
    def fn(x, y):
        return {name: getattr(torch, name)(x, y) for name in BINARY} | {
            "division": (x // y, x % y, torch.fmod(x, y), torch.div(x, y, rounding_mode="trunc"), x // 3, x % 3),
            "bits": (x & y, x | y, x ^ y, ~x, x << 2, x >> 1),
            "wrapping": (x * 100 + 77, -x, x.abs(), x**2),
            "as floats": (x.sqrt(), x * 0.5, x > 0.5),
        }

    x = torch.tensor([0, 1, -1, 7, -7, 100, -127, 127], device=device).to(dtype)
    fused(fn, x[:, None], x[1:].clone())


def test_promotion_and_casts(fused, device):
    def fn(flag, small, whole, half, single, scalar):
        tensors = (flag, small, whole, half, single)
        return {
            "sums": [a + b for a in tensors for b in tensors],
            "with a scalar tensor": [tensor * scalar for tensor in tensors],
            "with numbers": [(tensor + 1, tensor * 1.5, tensor + True) for tensor in tensors],
            "casts": [a.to(b.dtype) for a in tensors for b in tensors if a is not b],
        }

    x = torch.rand(9, device=device) * 9
    fused(fn, x > 4, x.to(torch.uint8), x.int(), x.bfloat16(), x, torch.tensor(2.5, dtype=torch.float64, device=device))


def test_a_cast_that_was_written_still_rounds(fused, device):
    fused(
        lambda x: (x.bfloat16().float() - x, x.half().double(), x.int() * 2.0),
        torch.randn(40, device=device) * 9,
        rtol=0,
        atol=0,
    )


def test_neutral_arithmetic_is_still_done(fused, device):
    def fn(x):
        results = [x * 1.0, x + 0, x / 1.0, x - 0, x * 0 + 2, x - x, x / x, x.clone(), x.clone(), x.clamp(-INF, INF)]
        return results, 1 / (x + 0.0), 1 / (0 - x), 1 / -x, 1 / (x * 0), x == x

    fused(fn, special(device), rtol=0, atol=0)


def clamped_zeros(x):
    return [1 / y for y in (x.relu(), F.relu6(x), x.clamp(max=0), x.clamp(-1, -0.0))]


def test_clamping_gives_eager_modes_sign_of_zero(fused, native):
    fused(clamped_zeros, special(native))


@pytest.mark.parametrize("executor", ["simulator"], indirect=True)
def test_on_a_gpu_clamping_takes_negative_zero_for_the_lesser(executor):
    got = torch.compile(clamped_zeros, backend="rutile")(torch.tensor([0.0, -0.0]))
    assert torch.stack(got).sign().tolist() == [[1, 1], [1, 1], [1, -1], [-1, -1]]


def test_bounds_that_are_nan(check, native):
    check(lambda x: (x.clamp(min=NAN), x.clamp(max=NAN), x.clamp(0, NAN), x.clamp_min(NAN)), special(native))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_rarer_functions(fused, device, dtype):
    def fn(x, y):
        unary = ("asinh", "acosh", "atanh", "erfinv", "lgamma", "signbit", "hardshrink")
        unary += ("angle",) * (dtype == torch.float32 or not x.is_cuda)
        binary = ("copysign", "nextafter", "fmax", "fmin", "hypot", "logaddexp2")
        return (
            {name: getattr(y, name)() for name in unary},
            {name: getattr(x, name)(y) for name in binary},
            (
                torch.special.entr(y),
                y.fmod(0.3),
                *y.cummax(0),
                *x.cummin(0),
                x[:, :8].float().trace(),
                torch.isin(x, y[:5]),
            ),
        )

    y = torch.cat([special(device, dtype), torch.rand(20, device=device).to(dtype)])
    fused(fn, y[:20, None].expand(-1, len(y)).contiguous(), y)


def test_the_multiply_add_that_dynamo_makes_of_an_optimisers_step(fused, device):
    from torch._inductor.inductor_prims import fma

    fused(lambda x, y: fma(x, y, y[0]).relu(), *torch.randn(2, 3, 5, device=device))


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 1, 1100), (600, 3, 2)], ids=str)
def test_reductions(fused, device, shape):
    def fn(x):
        def along(dim):
            return {name: getattr(x, name)(dim) for name in ("sum", "mean", "amax", "amin", "argmax", "argmin")} | {
                "with places": (*x.max(dim), *x.min(dim, keepdim=True)),
                "spread": x.var(dim, correction=0),
                "flags": ((x > 1).any(dim), (x > -1).all(dim), (x > 0).sum(dim)),
            }

        whole = (x.sum(), x.mean(), x.max(), x.min(), x.argmax(), x.std(), (x > 9).any())
        return along(0), along(-1), whole, x.sum((0, 2), keepdim=True), x.sum(1, dtype=torch.float64)

    fused(fn, torch.randn(shape, device=device), rtol=1e-4, atol=1e-4)


def test_reductions_of_ties_and_special_values(fused, device):
    def fn(x, flags):
        hit = flags.any(1)
        return x.amax(1), x.argmax(1), x.argmin(1), *x.max(1), x.sum(1), x.softmax(1), x.log_softmax(1), hit * 150 + 170

    rows = [[1, NAN, 3, NAN], [-INF] * 4, [2, 5, 5, 2], [INF, 0, -INF, INF], [-INF, 1e4, -1e4, 0]]
    flags = torch.tensor([[0, 0, 0], [0, 9, 0], [255, 1, 2]], dtype=torch.uint8, device=device)
    fused(fn, torch.tensor(rows, device=device), flags)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_normalisations(fused, device, dtype):
    def fn(x, gain, bias, mean, variance):
        return {
            "layer": (F.layer_norm(x, [6], gain, bias), F.layer_norm(x, [5, 6]), F.layer_norm(x.transpose(1, 3), [6])),
            "rms": F.rms_norm(x, [6], gain, 1e-5),
            "batch": (F.batch_norm(x, mean, variance, gain, bias), F.batch_norm(x, mean, variance)),
            "group": F.group_norm(x, 2, gain, bias),
            "softmax": (x.softmax(-1), x.softmax(1), x.log_softmax(0), x.softmax(2, dtype=torch.float32)),
        }

    x, vectors = torch.randn(2, 6, 5, 6, device=device).to(dtype), (torch.rand(4, 6, device=device) + 0.5).to(dtype)
    fused(fn, x, *map(torch.clone, vectors), **({"rtol": 0.02, "atol": 0.02} if dtype == torch.bfloat16 else {}))


def test_variance_far_from_zero(fused, device):
    x = torch.randn(3, 700, device=device) + 1000
    fused(lambda x: (x.var(1), F.layer_norm(x, [700])), x, rtol=1e-3, atol=1e-3)


def test_views_and_joins(fused, device):
    def fn(x):
        return {
            "reshaped": (x.transpose(0, 2).reshape(8, 9) + 1, x.permute(1, 2, 0).flatten(1).contiguous()),
            "sliced": (x[1:, ::2, -3:] * 2, x[-1, :, 2] + 1, x[:, 3:99] - 1, x[:, 2:1] + 1),
            "split": [part + 1 for part in (*x.split(4, -1), *x.split([1, 3], 1), *x.unbind(0))],
            "expanded": (x[:, None].expand(-1, 2, -1, -1).reshape(6, 4, 6), x[:1].squeeze().repeat(2, 1, 2)),
            "joined": (torch.cat([x, x[:, :1].exp(), x[:, :0]], 1), torch.stack([x, -x], -1), torch.cat([x, x.long()])),
            "moved": (x.flip(0, 2), x.roll(2, 2), x.tril(), x.triu(1)),
            "padded": (F.pad(x, (1, 2, 0, 1), value=3.0), F.pad(x, (-1, 2))),
        }

    fused(fn, torch.randn(3, 4, 6, device=device))


def test_factories(fused, device):
    def fn(x):
        to = {"device": x.device}
        return {
            "ranges": (torch.arange(5, **to), torch.arange(7, -3, -2, **to), torch.arange(0.5, 2, 0.25, **to)),
            "filled": (torch.full((2, 3), 2.5, **to), torch.zeros(3, **to), torch.zeros(3, **to), torch.ones((), **to)),
            "alike": (torch.zeros_like(x.t()), torch.full_like(x, 7, dtype=torch.int8), x.new_ones(2, dtype=bool)),
        }

    fused(fn, torch.randn(3, 4, device=device))


def test_lookups(fused, device):
    def fn(table, rows, columns):
        return {
            "embedding": F.embedding(rows, table) * 2,
            "index": (table[rows - 7], table[rows, columns], table[:, columns], table[rows[:, :1], columns[0].int()]),
            "nested": table[rows.flatten()[columns]],
            "select": table.index_select(1, columns[0]),
            "gather": (table.gather(1, columns), table.exp().gather(0, rows)),
        }

    rows, columns = integers(2, 3, low=0, high=7, device=device), integers(2, 3, low=0, high=5, device=device)
    fused(fn, torch.randn(7, 5, device=device), rows, columns)


@pytest.mark.parametrize(
    ("fn", "bad"),
    [
        (lambda x, at: F.embedding(at, x) + 1, [4, -1]),
        (lambda x, at: x[at].sum(), [4, -5, 2**32]),
        (lambda x, at: x.index_select(0, at), [4, -1]),
        (lambda x, at: x.gather(0, at[:, None]), [4, -1]),
        (lambda x, at: 7 // at, [0]),
        (lambda x, at: F.cross_entropy(x.t()[:2], at), [4, -1]),
    ],
    ids=["embedding", "index", "index_select", "gather", "division", "class"],
)
def test_bad_data_raises_what_eager_mode_does(executor, device, fn, bad):
    if executor == "cuda":
        pytest.skip("a failed assertion ends the process's use of the GPU")
    compiled, x = torch.compile(fn, backend="rutile"), torch.randn(4, 3)
    for index in bad:
        with pytest.raises((IndexError, RuntimeError)) as eager:
            fn(x, torch.tensor([1, index]))
        with pytest.raises(eager.type):
            compiled(x, torch.tensor([1, index]))
    torch.testing.assert_close(compiled(x, torch.tensor([1, 3])), fn(x, torch.tensor([1, 3])))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["first", "last"])
def test_pooling_and_convolutions(fused, device, layout):
    def fn(x, w, bias):
        return {
            "max": (F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True), F.max_pool2d(x, 2, 1, dilation=2)),
            "places": F.max_pool2d(x.round(), 3, 2, 1, return_indices=True),
            "average": (F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 3, 2, 1, False, False)),
            "adaptive": F.adaptive_avg_pool2d(x, 1),
            "chain": F.conv2d(F.conv2d(x, w, bias, padding=1).relu() + x, w, stride=2).sigmoid(),
            "grouped": F.conv2d(x, w[:, :2], bias, groups=2) + 1,
            "transposed": F.conv_transpose2d(x, w, bias, stride=2) * 2,
            "one axis": F.conv1d(x[:, :, 0], w[:, :, 0], bias).tanh(),
        }

    x, w = torch.randn(2, 4, 7, 9, device=device), torch.randn(4, 4, 3, 3, device=device) / 6
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        fused(fn, x.contiguous(memory_format=layout), w, torch.randn(4, device=device), rtol=1e-4, atol=1e-4)


def test_matrix_products(fused, device):
    def fn(x, w, bias):
        return {
            "linear": (F.linear(x, w, bias).relu(), F.linear(x.transpose(0, 1), w), F.linear(x[0, 0], w, bias)),
            "batched": (x @ x.transpose(1, 2) * 2, torch.einsum("abc,dc->dab", x.exp(), w)),
            "scaled": (
                torch.addmm(bias, x[0], w.t(), beta=0.5, alpha=2) + 1,
                torch.addmm(bias / 0, x[0], w.t(), beta=0) + 1,
            ),
            "strided": x[:, ::2, 1:3] @ w[:1, :3].expand(2, 3),
        }

    fused(fn, torch.randn(2, 3, 4, device=device), torch.randn(5, 4, device=device), torch.randn(5, device=device))


def test_composites(fused, device):
    def fn(x, y, image, classes):
        unary = ("frac", "isneginf", "isposinf", "logit", "sinc", "count_nonzero", "nansum")
        losses = (F.binary_cross_entropy_with_logits, F.huber_loss, F.mse_loss, F.smooth_l1_loss)
        return {name: getattr(torch, name)(x) for name in unary} | {
            "log sigmoid": F.logsigmoid(x),
            "binary": (torch.heaviside(x, y), torch.logaddexp(x, y), torch.xlogy(x, y)),
            "reductions": (*x.aminmax(dim=1), torch._weight_norm(image, image[:, :1, :1, :1].clone())),
            "losses": [loss(x, y, reduction="none") for loss in losses],
            "classes": (
                F.cross_entropy(image, classes, ignore_index=1),
                F.nll_loss(image[..., 0, 0], classes[:, 0, 0]),
            ),
            "shuffles": (F.channel_shuffle(image, 2), F.pixel_shuffle(image, 2), F.pixel_unshuffle(image, 2)),
            "moved": (image.diag_embed(), torch.eye(3, device=x.device), F.unfold(image, 2), image.rot90()),
        }

    x, y = (tensor.contiguous() for tensor in torch.meshgrid(*[special(device)[:20]] * 2, indexing="ij"))
    fused(fn, x, y, torch.randn(2, 4, 4, 6, device=device), integers(2, 4, 6, low=0, high=4, device=device))


def test_the_long_tail(check, device):
    def fn(x, at):
        return {
            "scans": (x.cumsum(1), (x > 0).cumsum(0), x.cumprod(1)),
            "buckets": torch.bucketize(x + 1, at * 2, right=True, out_int32=True) + 1,
            "writes": (
                x.index_put((at,), x[0], accumulate=True),
                x.scatter(1, at[None], 2.0),
                x.index_add(0, at, x[:3]),
            ),
            "math": (
                x.atan2(x.flip(0)),
                x.tan(),
                x.asin(),
                x.sinh(),
                x.lerp(x.flip(1), 0.3),
                x % 0.7,
                x // 0.7,
                x.frac(),
            ),
            "norms": (x.norm(dim=1), x.logsumexp(0), x.prod(1), F.normalize(x), F.cross_entropy(x[:3], at)),
            "resampled": (F.interpolate(x[None, None], scale_factor=1.5), F.pad(x, (2, 1), "reflect")),
            "windows": (x.unfold(1, 3, 2) + 1, x.diagonal(1) + 1, (x + 1).as_strided((2, 3), (1, 4), 2) + 1),
            "bits": x.view(torch.int32) >> 23,
            "complex": torch.full((4, 1), 4.0, dtype=torch.complex64, device=x.device) + torch.complex(x, -x),
        }

    check(fn, torch.randn(4, 5, device=device), torch.tensor([0, 2, 3], device=device), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
@pytest.mark.parametrize("executor", ["simulator", *["cuda"] * torch.cuda.is_available()], indirect=True)
def test_quick_activations_of_a_gpu_lose_no_bit_that_shows(device, dtype):
    def fn(x):
        gradients = torch.ops.aten.silu_backward(x, x), torch.ops.aten.gelu_backward(x, x)
        return x.tanh(), x.sigmoid(), F.silu(x), F.gelu(x), F.gelu(x, approximate="tanh"), *gradients

    x = torch.cat([torch.linspace(-12, 12, 2000), torch.logspace(-30, 2, 100), torch.tensor([0, -104, NAN])]).to(dtype)
    got = [result.cpu().double() for result in torch.compile(fn, backend="rutile")(x.to(device))]
    torch.testing.assert_close(got, fn(x.double()), rtol=torch.finfo(dtype).eps, atol=5e-5, equal_nan=True)
