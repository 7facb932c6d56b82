"""Rutile's own matrix products, attention and convolutions keep eager mode's results.

The cost model leaves work as small as this to the library, so the tests choose a tile, as `max-autotune` does.
"""

import math

import pytest
import torch
import torch.nn.functional as F
from rutile import _testing, llvm
from rutile.torch import host, tuning
from rutile.torch.backend import CompiledGraph
from rutile.torch.freezing import Freezer
from rutile.torch.settings import Settings
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import scaled_dot_product_attention as attention

from .conftest import GPUS, ON_GPUS
from .precision import product_precision

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
TOLERANCE = {
    torch.float32: CLOSE,
    torch.bfloat16: {"rtol": 3e-2, "atol": 1e-1},
    torch.half: {"rtol": 5e-3, "atol": 2e-2},
}
ON_CPU = pytest.mark.parametrize("executor", ["cpu"], indirect=True)


def take_tile(monkeypatch, place):
    def choices(module, settings):
        return {node: place for node in module.graph.nodes if node.op == "call_function"}

    monkeypatch.setattr(tuning, "choices", choices)


@pytest.fixture
def own(fused, monkeypatch):
    """As `fused`, for a function that must not call the library either."""
    take_tile(monkeypatch, 0)

    def own(*args, **kwargs):
        report = fused(*args, **kwargs)
        assert not report.library_calls, report
        return report

    return own


@pytest.fixture
def randn(device):
    return lambda *sizes, dtype=torch.float32: torch.randn(sizes, device=device).to(dtype)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_bias_activation_and_residual_join_the_product(own, randn, dtype):
    def fn(x, weight, bias, residual):
        return F.gelu(F.linear(x, weight, bias)) + residual

    arguments = [randn(*sizes, dtype=dtype) for sizes in [(3, 7, 40), (19, 40), (19,), (3, 7, 19)]]
    assert len(own(fn, *arguments, **TOLERANCE[dtype]).kernels) == 1


@ON_CPU
def test_gating_is_one_kernel(own, randn):
    report = own(
        lambda x, a, b: F.silu(x @ a.T) * (x @ b.T), randn(9, 256), randn(70, 256), randn(70, 256), atol=1e-2, rtol=1e-4
    )
    assert len(report.kernels) == 1


@ON_CPU
@pytest.mark.parametrize("rows", [16, 37])
def test_few_rows_are_turned_once_for_many_columns(own, randn, rows):
    def fn(x, gate, up, down):
        normed = F.rms_norm(x, [200])
        return F.linear(F.silu(F.linear(normed, gate)) * F.linear(normed, up), down), normed

    given = [randn(*it) / 8 for it in [(rows, 200), (520, 200), (520, 200), (512, 520)]]
    own(fn, *given, **CLOSE)


@ON_CPU
def test_any_strides(own, randn):
    def fn(a, b, row):
        return a.T @ b[:, ::2], a[1:, :18] @ b[:18, 3:], row.expand(5, 20) @ b, a.T @ row[:, None].expand(20, 3)

    own(fn, randn(20, 35), randn(20, 66), randn(20), **CLOSE)


@ON_CPU
def test_depth_past_the_end_adds_nothing(own, randn):
    """A factor that is the same along the depth must be masked too, or its infinity would meet a padded zero."""
    column = randn(4, 1).index_fill(0, torch.tensor([2]), math.inf)
    own(lambda column, b: column.expand(4, 331) @ b, column, randn(331, 5).abs(), **CLOSE)


@ON_CPU
def test_batches_and_weights_of_terms(own, randn):
    def fn(a, b, c, nan):
        return torch.baddbmm(c, a, b, beta=0.5, alpha=-2), torch.addmm(nan, a[0], b[0], beta=0), a @ b[1]

    own(fn, randn(3, 5, 17), randn(3, 17, 6), randn(5, 1), torch.full((5, 6), math.nan), **CLOSE)


def test_any_sizes(own, randn, executor):
    sizes = [(5, 33, 18), (2, 3, 2), (131, 70, 67)]
    first, *rest = [(randn(2, m, k), randn(n, k), randn(n)) for m, k, n in sizes]
    report = own(lambda x, w, b: F.linear(x, w, b).relu(), *first, then=rest, dynamic=True, **CLOSE)
    # Hopper first copies each factor to aligned rows.
    assert len(report.kernels) <= (3 if executor in GPUS else 2)


@ON_CPU
def test_any_count_of_rows(own, randn):
    weight = randn(40, 48)
    first, *rest = [(randn(rows, 48),) for rows in (30, 2, 126, 127, 300)]
    assert len(own(lambda x: (x @ weight.T).tanh(), *first, then=rest, dynamic=True, **CLOSE).kernels) == 1


@ON_CPU
def test_skinny_products(own, randn):
    def fn(x, weight, bias):
        return (
            F.linear(x[:1], weight, bias).relu(),
            bias[None] @ weight,
            weight @ x[:1].T,
            bias[:, None] @ x[:1],
            x @ weight.T,
        )

    own(fn, randn(2, 50), randn(37, 50), randn(37), **CLOSE)


@ON_CPU
def test_consumers_of_other_shapes(own, randn):
    def fn(x, weight):
        heads, pairs, turned, normed = (x @ (weight + shift) for shift in range(4))
        heads, pairs = heads.view(2, 9, 4, 6).transpose(1, 2).contiguous(), pairs.view(18, 12, 2)
        return heads, pairs[..., 0] * pairs[..., 1], turned.T.contiguous() + 1, F.layer_norm(normed, [24]), normed

    own(fn, randn(18, 20), randn(20, 24), **CLOSE)


@ON_CPU
def test_a_product_may_replace_its_own_factor(own, randn):
    own(lambda x, weight: x.copy_(x @ weight + x), randn(6, 200), randn(200, 200), **CLOSE)


@pytest.mark.parametrize(
    "executor", ["cpu", "simulator", "simulator90", *["cuda"] * torch.cuda.is_available()], indirect=True
)
@pytest.mark.parametrize("place", range(4))
def test_each_tile(fused, monkeypatch, randn, executor, place):
    take_tile(monkeypatch, place)
    arguments = [randn(*sizes, dtype=torch.half) for sizes in [(130, 72), (136, 72), (136,)]]
    assert not fused(lambda *given: F.linear(*given).relu(), *arguments, **TOLERANCE[torch.half]).library_calls


@pytest.mark.parametrize("executor", ["simulator90", *["cuda"] * torch.cuda.is_available()], indirect=True)
def test_factors_that_are_windows_or_nearly(own, randn):
    def fn(a, b):
        return a[:, :40] @ b[:40, :23], a.T @ b, a[1:, 8:24] @ b[:16], a[:, 3:19] @ b[:16]

    own(fn, randn(70, 48, dtype=torch.half), randn(70, 40, dtype=torch.half), **TOLERANCE[torch.half])


@pytest.mark.parametrize("executor", ["simulator", *["cuda"] * torch.cuda.is_available()], indirect=True)
@pytest.mark.parametrize("precision", ["highest", "high"])
def test_a_gpu_rounds_factors_only_if_it_may(monkeypatch, device, precision):
    take_tile(monkeypatch, 0)
    a, b = torch.full((16, 16), 1 + 2**-20, device=device), torch.eye(16, device=device)
    with product_precision(precision):
        assert torch.equal(torch.compile(torch.mm, backend="rutile")(a, b), a) == (precision == "highest")


@pytest.mark.parametrize("executor", ["simulator", "simulator90", *["cuda"] * torch.cuda.is_available()], indirect=True)
def test_attention_and_convolutions_on_a_gpu(own, randn, device):
    def fn(query, key, visible, image, weight):
        attended = attention(query, key, key, visible), attention(key, key, key, is_causal=True)
        return *attended, F.conv2d(image, weight, padding=1).relu()

    sizes = (1, 2, 20, 16), (1, 2, 70, 16), (1, 16, 5, 6), (24, 16, 3, 3)
    query, key, image, weight = (randn(*it, dtype=torch.half) for it in sizes)
    visible = (torch.rand(20, 70, device=device) < 0.8) & (torch.arange(70, device=device) < 60)
    own(fn, query, key, visible, image, weight, rtol=5e-3, atol=5e-2)


@ON_GPUS
def test_gating_is_one_kernel_on_a_gpu(own, randn):
    given = [randn(rows, 136, dtype=torch.half) / 4 for rows in (130, 264, 264)]
    assert len(own(lambda x, a, b: F.silu(x @ a.T) * (x @ b.T), *given, **TOLERANCE[torch.half]).kernels) == 1


@ON_GPUS
@pytest.mark.parametrize("dynamic", [False, True])
def test_factors_whose_rows_are_not_aligned(own, randn, dynamic):
    """The copy that aligns one serves its transpose too."""

    def fn(odd, right, left, batch):
        return odd @ right, odd.T @ left, left.T @ odd[:, 1:], batch @ batch.mT

    own(
        fn,
        *(randn(*it, dtype=torch.half) for it in [(24, 75), (75, 16), (24, 32), (3, 9, 21)]),
        dynamic=dynamic,
        **TOLERANCE[torch.half],
    )


@ON_GPUS
def test_alike_products_are_launched_abreast(own, randn, plans):
    """But not one that reads another, nor one that overwrites what another reads."""

    def fn(x, weights, bias):
        query, key, value = (F.linear(x, weight, bias) for weight in weights)
        return F.linear(F.linear(query * key.flip(0) * value.flip(1), weights[0], bias), weights[1], bias)

    def overwriting(x, weights):
        shared = (x @ weights[2]).flip(0).cumsum(0)
        return x @ weights[0] + shared, x @ weights[1] + shared

    x, weights, bias = (randn(*it, dtype=torch.half) / 4 for it in [(150, 72), (3, 72, 72), (72,)])
    own(fn, x, weights, bias, **TOLERANCE[torch.half])
    assert sum(launches for _, launches in plans[0].kernels) == 4
    own(overwriting, x, weights, rtol=5e-3, atol=5e-2)


@ON_GPUS
@pytest.mark.parametrize("place", range(7))
def test_each_tile_of_a_gpu_at_its_full_size(fused, monkeypatch, randn, place):
    def fn(x, weights, other, bias, residual):
        return F.silu(F.linear(x, weights[0], bias)) * F.linear(x, weights[1]), (x @ other + residual) * x[:, :1]

    take_tile(monkeypatch, place)
    arguments = [randn(*it, dtype=torch.half) / 2 for it in [(130, 136), (2, 264, 136), (136, 264), (264,), (130, 264)]]
    assert not fused(fn, *arguments, **TOLERANCE[torch.half]).library_calls


@pytest.mark.parametrize("executor", ["simulator90"], indirect=True)
@pytest.mark.parametrize(("columns", "calls"), [(8, 1), (7, 0)])
def test_the_library_gets_a_long_odd_depth_unless_its_rows_are_ragged(fused, randn, columns, calls):
    left, right = (randn(*it, dtype=torch.half) / 8 for it in [(8, 8200), (8200, columns)])
    assert len(fused(torch.mm, left, right, **TOLERANCE[torch.half]).library_calls) == calls


@ON_GPUS
@pytest.mark.parametrize("sizes", [(5, 4096, 72), (70, 4800, 40)], ids=str)
def test_a_long_depth_is_summed_in_parts_by_what_follows(fused, randn, sizes):
    def fn(x, weight, bias, residual):
        return F.rms_norm(F.linear(x, weight, bias) + residual, [columns])

    rows, depth, columns = sizes
    given = [randn(*it, dtype=torch.half) / 8 for it in [(rows, depth), (columns, depth), (columns,), (rows, columns)]]
    report = fused(fn, *given, **TOLERANCE[torch.half])
    assert (len(report.kernels), len(report.library_calls)) == (2, 0)
    batched = [torch.stack([it, -it]) for it in given[:2]]
    assert not fused(lambda x, weight: x @ weight.mT, *batched, **TOLERANCE[torch.half]).library_calls


@ON_GPUS
@pytest.mark.parametrize("place", range(7))
def test_addends_of_products(own, monkeypatch, randn, place):
    """They may be several, wider, transposed, or the kernel's to overwrite."""

    def fn(x, weight, residual, wide, turned):
        dying = residual.cumsum(0)
        return (x @ weight + dying) * residual, x @ -weight + wide, x @ weight.flip(0) - turned.T

    take_tile(monkeypatch, place)
    given = [randn(*it, dtype=torch.half) / 8 for it in [(136, 264), (264, 200), (136, 200), (136, 200), (200, 136)]]
    own(fn, *given[:3], given[3].float(), given[4], **TOLERANCE[torch.half])


@ON_GPUS
def test_addends_of_more_tiles_than_programs(own, randn):
    given = [randn(140, *it, dtype=torch.half) / 4 for it in [(64, 72), (72, 64), (64, 64)]]
    own(lambda a, b, c: (a @ b + c).relu(), *given, **TOLERANCE[torch.half])
    own(lambda a, b, c: ((y := a @ b - c) * c.flip(0), y), *given, **TOLERANCE[torch.half])


@ON_GPUS
def test_more_tiles_than_programs(own, randn):
    given = randn(140, 20, 16, dtype=torch.half), randn(140, 16, 24, dtype=torch.half)
    own(lambda a, b: (a @ b).relu(), *given, **TOLERANCE[torch.half])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="the simulator would take minutes")
@pytest.mark.parametrize("dynamic", [False, True])
def test_tiles_are_taken_in_bands(own, dynamic):
    left, right = (torch.randn(rows, 256, device="cuda", dtype=torch.half) / 4 for rows in (2400, 30001))
    own(F.linear, left, right, dynamic=dynamic, **TOLERANCE[torch.half])


@ON_GPUS
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("lengths", [(200, 200), (70, 192), (192, 70)], ids=str)
def test_attention_on_a_gpu_skips_what_is_hidden(own, randn, device, lengths, dynamic):
    query, key = (
        randn(1, length, count, 16, dtype=torch.half).transpose(1, 2)
        for length, count in zip(lengths, (2, 1), strict=True)
    )
    visible = torch.rand(lengths, device=device) < 0.8
    # Each query sees a key, since cuDNN does not give zeros to one that sees none.
    visible[:64, :64], visible[:, 64], visible[:, 128:] = False, True, False
    bias = randn(*lengths, dtype=torch.half).masked_fill(~visible, -math.inf)

    def fn(query, key, visible, bias):
        rows, columns = torch.arange(query.shape[2], device=device)[:, None], torch.arange(key.shape[2], device=device)
        masks = None, columns <= rows, columns <= rows + 100, columns + 65 >= rows // 2, visible, visible[-1:], bias
        return [attention(query, key, key, mask, enable_gqa=True) for mask in masks]

    torch._dynamo.mark_static(query, 3), torch._dynamo.mark_static(key, 3)
    own(
        lambda q, k, *masks: fn(q[..., :16], k[..., :16], *masks),
        query,
        key,
        visible,
        bias,
        dynamic=dynamic,
        rtol=5e-3,
        atol=5e-3,
    )


def heads(count, length, width=16, dtype=torch.float32):
    return torch.randn(2, length, count, width).to(dtype).transpose(1, 2)


@ON_CPU
@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_attention_is_one_kernel(own, executor, dtype):
    def fn(query, key, value):
        return (attention(query, key, value, is_causal=True) * 2).transpose(1, 2).flatten(2)

    assert len(own(fn, *(heads(3, 150, dtype=dtype) for _ in range(3)), **TOLERANCE[dtype]).kernels) == 1


@ON_CPU
@pytest.mark.parametrize("dynamic", [False, True])
def test_attention_under_masks(own, executor, dynamic):
    """Some rows see nothing, some see nothing in their first blocks, and some blocks are seen by no row."""
    query, key = heads(2, 37), heads(2, 171)
    visible = torch.rand(2, 1, 37, 171) < 0.7
    visible[0, :, 3], visible[1, :, 5, :130], visible[0, ..., 50:140] = False, False, False
    bias = torch.randn(2, 37, 171).masked_fill(~visible[0], -math.inf)

    def fn(query, key, visible, bias):
        rows, columns = torch.arange(query.shape[2])[:, None], torch.arange(key.shape[2])
        masks = visible, bias, visible[:, :, :1], columns + 2 <= rows
        return [attention(query, key, key * 2, mask, scale=0.2) for mask in masks]

    torch._dynamo.mark_static(query, 3), torch._dynamo.mark_static(key, 3)
    own(lambda q, k, *masks: fn(q[..., :8], k[..., :8], *masks), query, key, visible, bias, dynamic=dynamic, **CLOSE)


@ON_CPU
def test_attention_with_shared_heads_and_other_shapes(own, executor):
    def fn(query, key, value):
        repeated = key[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)
        return (
            attention(query, key, value, enable_gqa=True),
            attention(query, repeated, repeated, is_causal=True),
            attention(query[0, :, :2], repeated[0], repeated[1]),
        )

    own(fn, heads(4, 9), heads(2, 21), heads(2, 21, width=6), **CLOSE)


@ON_CPU
def test_attention_spreads_nan_and_infinity_as_eager_mode_does(own, executor):
    query, key, value = (heads(2, 140) for _ in range(3))
    query[0, 0, 1, 0], key[0, 1, 100, 2], value[1, 0, 4, 3], key[1, 1, 7, 0] = math.nan, math.nan, math.inf, math.inf
    own(attention, query, key, value, **CLOSE)


# The input's sizes, the weight's, and the keywords.
CONVOLUTIONS = {
    "pointwise": ((2, 20, 5, 7), (18, 20, 1, 1), {"stride": 2}),
    "padded": ((2, 16, 9, 7), (24, 16, 3, 3), {"padding": 1}),
    "strided and dilated": ((1, 17, 12, 11), (5, 17, 3, 2), {"stride": (2, 1), "dilation": (1, 2), "padding": (2, 1)}),
    "few channels": ((2, 3, 17, 19), (20, 3, 7, 7), {"stride": 2, "padding": 3}),
    "patches": ((1, 3, 16, 24), (20, 3, 8, 8), {"stride": 8}),
    "grouped": ((2, 32, 6, 5), (12, 16, 3, 3), {"groups": 2, "padding": 1}),
    "depthwise": ((2, 20, 9, 8), (20, 1, 3, 3), {"groups": 20, "padding": 1, "stride": 2}),
    "large depthwise": ((1, 24, 9, 8), (24, 1, 7, 7), {"groups": 24, "padding": 3}),
    "one axis": ((2, 16, 21), (7, 16, 5), {"padding": 2}),
    "three axes": ((1, 4, 5, 6, 7), (6, 4, 2, 3, 3), {"padding": 1}),
}


@ON_CPU
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(own, randn, name):
    sizes, window, keywords = CONVOLUTIONS[name]
    convolve = getattr(F, f"conv{len(sizes) - 2}d")
    x, weight, bias = randn(*sizes), randn(*window), randn(window[0])
    last = [tensor.movedim(1, -1).contiguous().movedim(-1, 1) for tensor in (x, weight)]
    own(lambda *given: convolve(*given, **keywords).relu(), x, weight, bias, then=[(*last, None)], **CLOSE)


@ON_GPUS
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_on_a_gpu(own, randn, name):
    sizes, window, keywords = CONVOLUTIONS[name]
    convolve = getattr(F, f"conv{len(sizes) - 2}d")
    given = [randn(*it, dtype=torch.half) / 2 for it in (sizes, window, window[:1])]
    own(lambda *given: convolve(*given, **keywords).relu(), *given, **TOLERANCE[torch.half])


@ON_CPU
@pytest.mark.parametrize("dynamic", [False, True])
def test_channels_stay_last_between_convolutions(own, randn, dynamic):
    nn = torch.nn
    first, second, third = (
        nn.Sequential(nn.Conv2d(16, 16, n, padding=n // 2), nn.BatchNorm2d(16)).eval() for n in (3, 1, 1)
    )

    def fn(x):
        x = F.max_pool2d(first(x).relu(), 2)
        y = (second(x) + x).relu()
        normed = F.layer_norm(y.permute(0, 2, 3, 1), [16]).permute(0, 3, 1, 2)
        return third(normed + y), y.flatten(1).sum(1), x.mean((2, 3))

    own(fn, randn(2, 16, 10, 12), then=[(randn(3, 16, 7, 18),)] * dynamic, dynamic=dynamic, **CLOSE)


@pytest.mark.parametrize("executor", ["cpu", *GPUS], indirect=True)
def test_the_library_convolves_with_channels_last(fused, monkeypatch, executor, randn):
    take_tile(monkeypatch, None)
    seen, convolution = [], torch.ops.aten.convolution.default

    def record(*given):
        seen.append(all(tensor.is_contiguous(memory_format=torch.channels_last) for tensor in given[:2]))
        return convolution(*given)

    def fn(x, wide, point):
        y = F.conv2d(x, wide, padding=1).relu()
        biased = F.conv2d(y, wide, x[0, :, 0, 0])
        # On a GPU, a result that is returned as it is keeps its own layout.
        return F.conv2d(y, point) + y, biased if executor == "cpu" else biased * 2

    monkeypatch.setitem(host._BINDINGS, convolution, record)
    dtype = torch.float32 if executor == "cpu" else torch.half
    x, wide, point = (randn(*it, dtype=dtype) for it in [(2, 40, 30, 31), (40, 40, 3, 3), (40, 40, 1, 1)])
    fused(fn, x, wide / 20, point, **TOLERANCE[dtype])
    assert seen == [True] * 3


ZEN = "znver4", "+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512bf16,+avx2,+fma,+f16c"
AMX = "sapphirerapids", ZEN[1] + ",+amx-bf16"


@pytest.mark.skipif(not llvm.host()[0].startswith("x86"), reason="the processors are x86's")
@pytest.mark.parametrize(
    ("processor", "threads", "sizes", "dtype", "is_own"),
    [
        (ZEN, 2, (128, 512, 512), torch.float32, True),
        (AMX, 2, (128, 512, 512), torch.float32, True),
        (AMX, 2, (128, 512, 512), torch.bfloat16, False),
        (AMX, 2, (1024, 64, 1024), torch.float32, False),
        (ZEN, 64, (32, 4096, 64), torch.float32, False),
        (ZEN, 2, (8, 16, 16), torch.float32, False),
        (("x86-64", ""), 2, (128, 512, 512), torch.float32, False),
    ],
)
def test_the_library_is_kept_where_it_may_win(monkeypatch, processor, threads, sizes, dtype, is_own):
    """The plan is compiled, but never run."""

    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    factors = [torch.empty(sizes[first : first + 2], dtype=dtype) for first in range(2)]
    with _testing.cpu_target(*processor):
        plan = CompiledGraph(make_fx(lambda a, b: [a @ b], tracing_mode="fake")(*factors), factors).plan
        assert plan.library_calls == ([] if is_own else ["aten.mm.default"])


@pytest.mark.parametrize("dynamic", [False, True])
def test_max_autotune_measures_once(monkeypatch, native, plans, dynamic):
    measured, fastest = [], tuning._fastest
    monkeypatch.setattr(tuning, "_fastest", lambda *args: measured.append(fastest(*args)) or 0)
    x, weight = torch.randn(33 + dynamic, 48, device=native), torch.randn(48, 48, device=native)
    state = torch.get_rng_state()
    for fn in (lambda x: ((x @ weight).relu() @ weight).relu(), lambda x: (x @ weight).cos()):
        compiled = torch.compile(fn, backend="rutile", mode="max-autotune-no-cudagraphs", dynamic=dynamic)
        torch.testing.assert_close(compiled(x), fn(x), rtol=1e-3, atol=1e-3)
        assert not plans[-1].library_calls
    assert len(measured) == 1
    assert torch.equal(state, torch.get_rng_state())


def test_max_autotune_times_convolutions_and_attention(monkeypatch, native):
    counts, fastest = [], tuning._fastest
    monkeypatch.setattr(tuning, "_fastest", lambda node, plans: counts.append(len(plans)) or fastest(node, plans))

    def fn(x, weight, visible):
        x = F.conv2d(x, weight)
        return attention(x, x, x, visible)

    given = torch.randn(1, 2, 9, 10), torch.randn(3, 2, 2, 3), torch.rand(8, 8) < 0.8
    given = [tensor.to(native) for tensor in given]
    compiled = torch.compile(fn, backend="rutile", mode="max-autotune-no-cudagraphs")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        torch.testing.assert_close(compiled(*given), fn(*given), rtol=1e-3, atol=1e-3)
    assert len(counts) == 2 and min(counts) >= 2


def test_frozen_weights_are_folded_until_they_change(monkeypatch, native):
    take_tile(monkeypatch, 0)
    nn = torch.nn
    layers = nn.Conv2d(16, 20, 3), nn.BatchNorm2d(20), nn.Conv2d(20, 20, 3, groups=20), nn.Flatten(2), nn.Linear(12, 70)
    model, x = nn.Sequential(*layers).eval().to(native), torch.randn(2, 16, 7, 8, device=native)
    frozen, plan_for = [], Freezer.plan_for
    monkeypatch.setattr(Freezer, "plan_for", lambda *args: frozen.append(plan_for(*args)) or frozen[-1])
    compiled = torch.compile(model, backend="rutile", options={"freeze": True})
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for changed in [(), (), (model[1].running_var, model[4].weight), (model[4].weight,)]:
            for weight in changed:
                weight.mul_(2)
            torch.testing.assert_close(compiled(x), model(x), **CLOSE)
    assert [plan is frozen[0] for plan in frozen] == [True, True, False, False]
    assert frozen[2] is frozen[3]
    assert any(launches == 0 for _, launches in frozen[0].kernels)


def test_a_frozen_model_may_be_trained_between_calls(native):
    model, x = torch.nn.BatchNorm1d(8).to(native), torch.randn(16, 8, device=native) * 3
    compiled = torch.compile(model, backend="rutile", options={"freeze": True})
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        with torch.no_grad():
            model.eval()
            torch.testing.assert_close(compiled(x), model(x))
        model.train()(x).square().sum().backward()
        optimiser.step()


@pytest.mark.parametrize("convolutions", ["ieee", "tf32"])
def test_a_gpu_rounds_the_factors_of_a_convolution_only_if_it_may(monkeypatch, convolutions):
    monkeypatch.setattr(torch._C, "_get_fp32_precision_getter", lambda _, of: convolutions if of == "conv" else "tf32")
    monkeypatch.setattr(tuning, "_name", lambda node: "known")
    monkeypatch.setattr(tuning._rutile, "cache_read", lambda name: b"0")
    module = make_fx(F.conv1d, tracing_mode="fake")(torch.ones(1, 2, 3), torch.ones(2, 2, 1))
    [node] = module.graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
    node.meta["val"].fake_device = torch.device("cuda", 0)
    assert (node in tuning.choices(module, Settings("max-autotune"))) == (convolutions == "tf32")
