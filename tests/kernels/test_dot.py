"""`tl.dot`, from one product to whole kernels."""

import pytest
import rutile as triton
import rutile.language as tl
import torch
import torch.nn.functional as F

from .checks import assert_same, places
from .dtypes import name, normal
from .matrices import E4M3, E5M2, accumulator, on_hopper_too, product, small

pytestmark = on_hopper_too

f16, bf16, f32, f64, i8 = torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int8


@triton.jit
def operand(source, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TRANSPOSED: tl.constexpr):
    return tl.load(source + places((COLUMNS, ROWS))).T if TRANSPOSED else tl.load(source + places((ROWS, COLUMNS)))


@triton.jit
def dot_kernel(a, b, out, MNK: tl.constexpr, TRANSPOSED: tl.constexpr, ADD: tl.constexpr, PRECISION: tl.constexpr):
    x, y = operand(a, MNK[0], MNK[2], TRANSPOSED[0]), operand(b, MNK[2], MNK[1], TRANSPOSED[1])
    at = out + places(MNK[:2])
    acc = tl.load(at) if ADD else None
    tl.store(at, tl.dot(x, y, acc, input_precision=PRECISION, out_dtype=out.dtype.element_ty))


def dot(device, a, b, dtype, acc=None, transposed=(False, False), precision=None, num_warps=4):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=dtype, device=device) if acc is None else acc.to(device, copy=True)
    a, b = ((x.T if flipped else x).contiguous().to(device) for x, flipped in zip((a, b), transposed, strict=True))
    dot_kernel[(1,)](a, b, out, (m, n, k), transposed, acc is not None, precision, num_warps=num_warps)
    return out


@pytest.mark.parametrize(
    "left, right, result",
    [
        *[(dtype, dtype, accumulator(dtype)) for dtype in (f16, bf16, f32, f64, i8, E4M3, E5M2)],
        *[(f16, f16, f16), (E4M3, E5M2, f32), (E5M2, E4M3, f16)],
    ],
    ids=name,
)
def test_types(device, left, right, result):
    a, b, acc = small((64, 32), left), small((32, 16), right, 1), small((64, 16), result, 2)
    assert_same(dot(device, a, b, result, acc), product(a, b, result) + acc)


def test_int8_at_its_limits(device):
    a = torch.tensor([-128, 127, -1, 100], dtype=i8).repeat(64, 8)
    b = torch.tensor([-128, 127], dtype=i8).repeat(32, 8)
    assert_same(dot(device, a, b, torch.int32), product(a, b, torch.int32))


@pytest.mark.parametrize("transposed", [(False, True), (True, False), (True, True)], ids=["nt", "tn", "tt"])
@pytest.mark.parametrize("dtype", [f16, f32, E4M3], ids=name)
def test_transposed_operands(device, dtype, transposed):
    a, b = small((64, 32), dtype), small((32, 32), dtype, 1)
    assert_same(dot(device, a, b, f32, transposed=transposed), product(a, b, f32))


@pytest.mark.parametrize(
    "mnk, num_warps",
    [
        *[((16, 16, 16), 1), ((16, 8, 16), 4), ((32, 64, 16), 2), ((64, 64, 128), 4), ((128, 32, 16), 4)],
        *[((128, 64, 32), 8), ((64, 128, 16), 8), ((1, 1, 1), 4), ((1, 32, 64), 4), ((5, 3, 7), 4), ((72, 24, 40), 4)],
    ],
    ids=str,
)
def test_extents_and_warps(device, mnk, num_warps):
    m, n, k = mnk
    a, b = small((m, k), bf16), small((k, n), bf16, 1)
    assert_same(dot(device, a, b, f32, num_warps=num_warps), product(a, b, f32))


@pytest.mark.parametrize("precision, error", [("ieee", 2**-20), ("tf32x3", 2**-18), ("tf32", 2**-9), (None, 2**-9)])
def test_precision_bounds_the_error(device, precision, error):
    a, b = normal((64, 16)), normal((16, 16), seed=1)
    gap = dot(device, a, b, f32, precision=precision).cpu().double() - product(a, b, f64)
    assert (gap.abs() <= error * product(a.abs(), b.abs(), f64)).all()


@pytest.mark.parametrize("dtype, precision", [(f16, None), (f32, "tf32"), (f32, "tf32x3")], ids=name)
def test_infinities_and_nans_stay_in_their_rows_and_columns(device, dtype, precision):
    a, b = small((20, 24), dtype), small((24, 12), dtype, 1)
    a[3, 23], b[5, 7] = torch.inf, torch.nan
    assert_same(dot(device, a, b, f32, precision=precision), product(a, b, f32))


def test_tf32x3_is_not_biased_and_takes_the_greatest_number(device):
    a, b = normal((64, 16)).abs(), normal((16, 16), seed=1).abs() / 8
    a[0, 0] = torch.finfo(f32).max
    errors = dot(device, a, b, f32, precision="tf32x3").cpu().double() / product(a, b, f64) - 1
    assert errors.mean().abs() < 2**-23 and errors.abs().max() < 2**-20


def test_tf32x3_keeps_an_accumulator_an_infinity_and_a_nan_of_low_bits(device):
    a, b, acc = normal((64, 32)), normal((32, 16), seed=1), normal((64, 16), seed=2) * 100
    a[3, 5], a.view(torch.int32)[7, 1] = -torch.inf, 0x7F800001
    got = dot(device, a, b, f32, acc, precision="tf32x3").cpu().double()
    torch.testing.assert_close(got, product(a, b, f64) + acc, rtol=2**-22, atol=2**-14, equal_nan=True)


@pytest.mark.parametrize("batch, dtype", [((1,), f16), ((4,), bf16), ((3,), f32), ((2, 2), i8)], ids=name)
def test_batches(device, batch, dtype):
    @triton.jit
    def kernel(a, b, out, A: tl.constexpr, B: tl.constexpr):
        result = tl.dot(tl.load(a + places(A)), tl.load(b + places(B)))
        tl.store(out + places(result.shape), result)

    a, b = small((*batch, 16, 32), dtype), small((*batch, 32, 8), dtype, 1)
    out = torch.empty(*batch, 16, 8, dtype=accumulator(dtype), device=device)
    kernel[(1,)](a.to(device), b.to(device), out, tuple(a.shape), tuple(b.shape))
    assert_same(out, product(a, b, out.dtype))


@pytest.mark.parametrize("dtype", [f16, f32], ids=name)
def test_operands_computed_in_registers(device, dtype):
    """A product feeds the left of a second and the right of a third, and those feed reductions and broadcasts."""

    @triton.jit
    def kernel(a, b, out):
        x, y = tl.load(a + places((64, 16))), tl.load(b + places((16, 32)))
        first = tl.clamp(tl.dot(x, y), -3, 3).to(x.dtype)
        second = tl.dot(first, (places((32, 16)) % 3).to(x.dtype))
        third = tl.dot(tl.trans(x + 1), first)
        tl.store(out + places((64, 16)), second - tl.max(second, 1)[:, None] + tl.sum(third, 1)[None, :])

    a, b, out = small((64, 16), dtype), small((16, 32), dtype, 1), torch.empty(64, 16, device=device)
    kernel[(1,)](a.to(device), b.to(device), out)
    first = product(a, b, f32).clamp(-3, 3)
    second, third = product(first, torch.arange(512).view(32, 16) % 3, f32), product(a.T + 1, first, f32)
    assert_same(out, second - second.amax(1, keepdim=True) + third.sum(1))


def test_an_accumulator_keeps_its_value_for_other_uses(device):
    @triton.jit
    def kernel(a, out, trips):
        x = tl.load(a + places((64, 16)))
        acc, before = tl.full((64, 64), 1, tl.float32), tl.zeros((64, 64), tl.float32)
        for _ in range(trips):
            acc, before = tl.dot(x, x.T, acc), before + acc
        tl.store(out + places((64, 64)), tl.dot(x, x.T, acc) + acc * 2 + before)

    a, out = small((64, 16), f16), torch.empty(64, 64, device=device)
    kernel[(1,)](a.to(device), out, 3)
    assert_same(out, product(a, a.T, f32) * (4 + 6 + 3) + 1 + 2 + 3)


@pytest.mark.parametrize("stages", [1, 3])
def test_a_loop_reads_what_its_last_trip_stored(device, stages):
    """Loads may not be started early past a store that they could see."""

    @triton.jit
    def kernel(data, b, trips):
        at, y = places((64, 16)), tl.load(b + places((16, 16)))
        for trip in range(trips):
            tl.store(data + (trip + 1) * 1024 + at, tl.dot(tl.load(data + trip * 1024 + at), y) % 5)

    want, b = small((5, 64, 16), f16).abs(), small((16, 16), f16, 1).abs()
    data = want.to(device, copy=True)
    kernel[(1,)](data, b.to(device), 4, num_stages=stages)
    for trip in range(4):
        want[trip + 1] = product(want[trip], b, f16) % 5
    assert_same(data, want)


@triton.jit
def matmul_kernel(a, b, out, M, N, K, a_strides, b_strides, BLOCK: tl.constexpr, STAGES: tl.constexpr):
    m = tl.program_id(0) * BLOCK[0] + tl.arange(0, BLOCK[0])[:, None]
    n = tl.program_id(1) * BLOCK[1] + tl.arange(0, BLOCK[1])[None, :]
    k = tl.arange(0, BLOCK[2])
    a += m * a_strides[0] + k[None, :] * a_strides[1]
    b += k[:, None] * b_strides[0] + n * b_strides[1]
    acc = tl.zeros(BLOCK[:2], out.dtype.element_ty)
    for done in tl.range(0, K, BLOCK[2], num_stages=STAGES):
        x = tl.load(a, (m < M) & (k[None, :] < K - done), 0.0)
        y = tl.load(b, (k[:, None] < K - done) & (n < N), 0.0)
        acc += tl.dot(x, y)
        a, b = a + BLOCK[2] * a_strides[1], b + BLOCK[2] * b_strides[0]
    tl.store(out + m * N + n, acc, (m < M) & (n < N))


def check_matmul(device, mnk, dtype, layout="nn", block=(64, 32, 32), loop_stages=None, **options):
    m, n, k = mnk
    a = small((m, k), dtype).to(device) if layout[0] == "n" else small((k, m), dtype).to(device).T
    b = small((k, n), dtype, 1).to(device) if layout[1] == "n" else small((n, k), dtype, 1).to(device).T
    out = torch.empty(m, n, dtype=accumulator(dtype), device=device)
    grid = (triton.cdiv(m, block[0]), triton.cdiv(n, block[1]))
    matmul_kernel[grid](a, b, out, m, n, k, a.stride(), b.stride(), block, loop_stages, **options)
    assert_same(out, product(a, b, out.dtype))


@pytest.mark.parametrize("stages", [1, 2, 4])
def test_loops_of_no_one_and_many_trips(device, stages):
    for k in (0, 32, 48, 192):
        check_matmul(device, (64, 32, k), f16, num_stages=stages)


def test_a_loops_own_stages(device):
    check_matmul(device, (64, 32, 160), bf16, loop_stages=2, num_stages=5)


@pytest.mark.parametrize(
    "dtype, layout",
    [(bf16, "nt"), (bf16, "tn"), (f16, "tt"), (f32, "nn"), (f64, "nt"), (i8, "nn"), (i8, "nt"), (E4M3, "nt")],
    ids=name,
)
def test_matmul(device, dtype, layout):
    check_matmul(device, (80, 48, 80), dtype, layout)


@pytest.mark.parametrize("dtype", [f16, f64], ids=name)
def test_small_tiles_are_read_before_the_next_copy_lands(device, dtype):
    """They are multiplied from registers. On a card the race needs many programs to show."""
    size = 1024 if device.type == "cuda" else 32
    check_matmul(device, (size, size, 1024), dtype, block=(32, 32, 32), num_stages=4)


@pytest.mark.parametrize("mnk", [(67, 33, 71), (1, 40, 100), (70, 1, 3)], ids=name)
def test_ragged_matmul(device, mnk):
    check_matmul(device, mnk, f16)


def test_matmul_of_two_warp_groups(device):
    check_matmul(device, (128, 64, 192), bf16, block=(128, 64, 64), num_warps=8)


@triton.jit
def rows_of(source, first, length, ROWS: tl.constexpr, D: tl.constexpr):
    row = first + tl.arange(0, ROWS)[:, None]
    return source + row * D + tl.arange(0, D), row < length


@triton.jit
def scores_of(query, key, first_query, first_key, length, scale, CAUSAL: tl.constexpr):
    rows, columns = first_query + tl.arange(0, query.shape[0]), first_key + tl.arange(0, key.shape[0])
    visible = columns[None, :] <= rows[:, None] if CAUSAL else columns[None, :] < length
    return tl.where(visible, tl.dot(query, key.T) * scale, -float("inf"))


@triton.jit
def attention_kernel(q, k, v, out, totals, length, scale, D: tl.constexpr, CAUSAL: tl.constexpr):
    first = tl.program_id(0) * 64
    query = tl.load(*rows_of(q, first, length, 64, D))
    acc, top, total = tl.zeros((64, D), tl.float32), tl.full((64,), -1e30, tl.float32), tl.zeros((64,), tl.float32)
    for start in range(0, min(first + 64, length) if CAUSAL else length, 32):
        scores = scores_of(query, tl.load(*rows_of(k, start, length, 32, D)), first, start, length, scale, CAUSAL)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        acc = tl.dot(weights.to(query.dtype), tl.load(*rows_of(v, start, length, 32, D)), acc * fade[:, None])
        top, total = new_top, total * fade + tl.sum(weights, 1)
    at, inside = rows_of(out, first, length, 64, D)
    tl.store(at, acc / total[:, None], inside)
    row = first + tl.arange(0, 64)
    tl.store(totals + row, top + tl.log(total), row < length)


@pytest.mark.parametrize("length, causal, dtype", [(128, True, bf16), (77, False, f16), (70, True, f32)], ids=name)
def test_attention(device, length, causal, dtype):
    q, k, v = normal((3, length, 32), dtype)
    out, totals = torch.empty_like(q, device=device), torch.empty(length, device=device)
    inputs = (x.to(device) for x in (q, k, v))
    attention_kernel[(triton.cdiv(length, 64),)](*inputs, out, totals, length, 0.2, 32, causal)
    want = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=causal, scale=0.2)
    torch.testing.assert_close(out.cpu().double(), want, rtol=0, atol=0.02 if dtype == bf16 else 0.005)


@triton.jit
def attention_backward_kernel(q, k, v, d_out, totals, deltas, d_q, d_k, d_v, length, scale, D: tl.constexpr):
    """Each program has 64 keys, and a part of the queries' gradient to itself."""
    first = tl.program_id(0) * 64
    key, value = tl.load(*rows_of(k, first, length, 64, D)), tl.load(*rows_of(v, first, length, 64, D))
    d_key, d_value = tl.zeros((64, D), tl.float32), tl.zeros((64, D), tl.float32)
    for start in range(first, length, 32):
        query, d_rows = tl.load(*rows_of(q, start, length, 32, D)), tl.load(*rows_of(d_out, start, length, 32, D))
        row = start + tl.arange(0, 32)
        scores = scores_of(query, key, start, first, length, scale, True)
        weights = tl.exp(scores - tl.load(totals + row, row < length)[:, None])
        d_value = tl.dot(weights.T.to(key.dtype), d_rows, d_value)
        d_weights = tl.dot(d_rows, value.T) - tl.load(deltas + row, row < length)[:, None]
        d_scores = (weights * d_weights * scale).to(key.dtype)
        d_key += tl.dot(d_scores.T, query)
        at, inside = rows_of(d_q + tl.program_id(0) * length * D, start, length, 32, D)
        tl.store(at, tl.dot(d_scores, key), inside)
    at, inside = rows_of(0, first, length, 64, D)
    tl.store(d_k + at, d_key, inside)
    tl.store(d_v + at, d_value, inside)


def test_attention_backward(device):
    q, k, v, d_out = normal((4, 90, 32), f16)
    exact = [x.double().requires_grad_() for x in (q, k, v)]
    scores = (exact[0] @ exact[1].T * 0.2).masked_fill(torch.ones(90, 90).triu(1).bool(), -torch.inf)
    out = scores.softmax(1) @ exact[2]
    out.backward(d_out.double())
    totals, deltas = scores.logsumexp(1).detach().float(), (out * d_out).sum(1).detach().float()
    d_q, (d_k, d_v) = torch.zeros(2, 90, 32, device=device), torch.empty(2, 90, 32, device=device)
    inputs = (x.to(device) for x in (q, k, v, d_out, totals, deltas))
    attention_backward_kernel[(2,)](*inputs, d_q, d_k, d_v, 90, 0.2, 32)
    for got, leaf in zip((d_q.sum(0), d_k, d_v), exact, strict=True):
        torch.testing.assert_close(got.cpu().double(), leaf.grad, rtol=0, atol=0.005)


@triton.jit
def repeated_rows_kernel(a, b, out, ROWS: tl.constexpr, DEPTH: tl.constexpr):
    m, k, n = tl.arange(0, ROWS)[:, None], tl.arange(0, DEPTH), tl.arange(0, 16)[None, :]
    left = tl.load(a + m * 0 + k[None, :] * 0) + 1
    tl.store(out + m + n * ROWS, tl.dot(left.to(a.dtype.element_ty), tl.load(b + k[:, None] + n * DEPTH)))


@pytest.mark.parametrize("rows", [128, 256])
@pytest.mark.parametrize(("dtype", "depth"), [(torch.int8, 32), (torch.float16, 16), (torch.float16, 64)], ids=str)
def test_rows_that_repeat(device, dtype, depth, rows):
    a, b = torch.full([1], 2, dtype=dtype, device=device), small((16, depth), dtype).to(device)
    out = torch.zeros(16, rows, dtype=accumulator(dtype), device=device)
    repeated_rows_kernel[(1,)](a, b, out, rows, depth)
    assert_same(out, (3 * b.sum(1, keepdim=True)).expand(16, rows).to(out.dtype))
