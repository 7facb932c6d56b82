"""Matrix products and attention as Triton's users write them, for the points of `sweep.py`."""

import math
from functools import partial

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from kernels import Case
from sweep import Attention, Matmul


@triton.jit
def corner(tile, M, N, BM: tl.constexpr, BN: tl.constexpr):
    """Tiles go down bands of eight rows, so that neighbours share operands."""
    across = tl.cdiv(N, BN)
    m, n = tl.swizzle2d(tile // across, tile % across, tl.cdiv(M, BM), across, 8)
    return m * BM, n * BN


@triton.jit
def matmul_kernel(a, b, out, M, N, K, a_row, a_col, b_row, b_col, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    top, left = corner(tl.program_id(0), M, N, BM, BN)
    m, n, k = top + tl.arange(0, BM)[:, None], left + tl.arange(0, BN)[None, :], tl.arange(0, BK)
    a_tile, b_tile = a + m * a_row + k[None, :] * a_col, b + k[:, None] * b_row + n * b_col
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        x = tl.load(a_tile, (m < M) & (k[None, :] < K - done), 0.0)
        y = tl.load(b_tile, (k[:, None] < K - done) & (n < N), 0.0)
        acc = tl.dot(x, y, acc)
        a_tile += BK * a_col
        b_tile += BK * b_row
    tl.store(out + m * N + n, acc, (m < M) & (n < N))


@triton.jit
def descriptor_kernel(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, NT: tl.constexpr):
    a_blocks = tl.make_tensor_descriptor(a, [M, K], [K, 1], [BM, BK])
    if NT:
        b_blocks = tl.make_tensor_descriptor(b, [N, K], [K, 1], [BN, BK])
    else:
        b_blocks = tl.make_tensor_descriptor(b, [K, N], [N, 1], [BK, BN])
    out_blocks = tl.make_tensor_descriptor(out, [M, N], [N, 1], [BM, BN])
    for tile in tl.range(tl.program_id(0), tl.cdiv(M, BM) * tl.cdiv(N, BN), tl.num_programs(0), flatten=True):
        m, n = corner(tile, M, N, BM, BN)
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            acc = tl.dot(a_blocks.load([m, k]), b_blocks.load([n, k]).T if NT else b_blocks.load([k, n]), acc)
        out_blocks.store([m, n], acc)


def matmul(point: Matmul, device: str) -> Case:
    (m, n, k), dtype = point.mnk, getattr(torch, point.dtype)
    a, b = (
        torch.randn(shape, device=device).to(dtype)
        if way == "n"
        else torch.randn(shape[::-1], device=device).to(dtype).T
        for shape, way in zip([(m, k), (k, n)], point.layout, strict=True)
    )
    is_fp8 = dtype.itemsize == 1
    out = torch.empty(m, n, device=device, dtype=torch.bfloat16 if is_fp8 else dtype)
    tiles = triton.cdiv(m, point.tile[0]) * triton.cdiv(n, point.tile[1])
    if point.descriptors:
        triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=device))
        workers = torch.cuda.get_device_properties().multi_processor_count if device == "cuda" else tiles
        launch = partial(
            descriptor_kernel[(min(tiles, workers),)], a, b, out, m, n, k, *point.tile, point.layout == "nt"
        )
    else:
        launch = partial(matmul_kernel[(tiles,)], a, b, out, m, n, k, *a.stride(), *b.stride(), *point.tile)
    case = Case(partial(launch, num_warps=point.warps, num_stages=point.stages), out, (a, b), torch.matmul)
    if is_fp8:
        # cuBLAS takes only this layout, and no two operands of e5m2. Hopper's sums of fp8 keep some 14 bits.
        left, right = a.contiguous().to(torch.float8_e4m3fn), b.T.contiguous().to(torch.float8_e4m3fn).T
        one = torch.ones((), device=device)
        case.baseline = partial(torch._scaled_mm, left, right, one, one, out_dtype=out.dtype, use_fast_accum=True)
        case.tolerance = 0.02
    return case


@triton.jit
def rows_at(first, length, ROWS: tl.constexpr, D: tl.constexpr):
    """The places of some rows of this program's head."""
    return (tl.program_id(1) * length + first + tl.arange(0, ROWS))[:, None] * D + tl.arange(0, D)[None, :]


@triton.jit
def attention_kernel(q, k, v, out, length, scale, D: tl.constexpr, CAUSAL: tl.constexpr):
    first = tl.program_id(0) * 128
    query, rows = tl.load(q + rows_at(first, length, 128, D)), first + tl.arange(0, 128)
    acc, top, total = tl.zeros((128, D), tl.float32), tl.full((128,), -1e30, tl.float32), tl.zeros((128,), tl.float32)
    for start in range(0, first + 128 if CAUSAL else length, 64):
        at = rows_at(start, length, 64, D)
        scores = tl.dot(query, tl.load(k + at).T) * (scale * 1.4426950408889634)
        if CAUSAL:
            scores = tl.where(start + tl.arange(0, 64)[None, :] <= rows[:, None], scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        acc = tl.dot(weights.to(query.dtype), tl.load(v + at), acc * fade[:, None])
        top, total = new_top, total * fade + tl.sum(weights, 1)
    tl.store(out + rows_at(first, length, 128, D), acc / total[:, None])


@triton.jit
def backward_kernel(
    q, k, v, d_out, totals, deltas, d_q, d_k, d_v, length, scale, D: tl.constexpr, CAUSAL: tl.constexpr
):
    """A program finds the gradients of 64 keys and values, and then those of 64 queries."""
    first, head = tl.program_id(0) * 64, tl.program_id(1) * length
    own, own_at = first + tl.arange(0, 64), rows_at(first, length, 64, D)

    key, value = tl.load(k + own_at), tl.load(v + own_at)
    d_key, d_value = tl.zeros((64, D), tl.float32), tl.zeros((64, D), tl.float32)
    for start in range(first if CAUSAL else 0, length, 64):
        others, at = start + tl.arange(0, 64), rows_at(start, length, 64, D)
        queries, d_rows = tl.load(q + at), tl.load(d_out + at)
        weights = tl.exp(tl.dot(key, queries.T) * scale - tl.load(totals + head + others)[None, :])
        if CAUSAL:
            weights = tl.where(own[:, None] <= others[None, :], weights, 0.0)
        d_value = tl.dot(weights.to(key.dtype), d_rows, d_value)
        d_scores = weights * (tl.dot(value, d_rows.T) - tl.load(deltas + head + others)[None, :])
        d_key = tl.dot(d_scores.to(key.dtype), queries, d_key)
    tl.store(d_k + own_at, d_key * scale)
    tl.store(d_v + own_at, d_value)

    query, d_row, d_query = tl.load(q + own_at), tl.load(d_out + own_at), tl.zeros((64, D), tl.float32)
    total, delta = tl.load(totals + head + own)[:, None], tl.load(deltas + head + own)[:, None]
    for start in range(0, first + 64 if CAUSAL else length, 64):
        others, at = start + tl.arange(0, 64), rows_at(start, length, 64, D)
        keys = tl.load(k + at)
        weights = tl.exp(tl.dot(query, keys.T) * scale - total)
        if CAUSAL:
            weights = tl.where(others[None, :] <= own[:, None], weights, 0.0)
        d_scores = weights * (tl.dot(d_row, tl.load(v + at).T) - delta)
        d_query = tl.dot(d_scores.to(keys.dtype), keys, d_query)
    tl.store(d_q + own_at, d_query * scale)


def attention(point: Attention, device: str) -> Case:
    length, width, scale = point.length, point.width, point.width**-0.5
    q, k, v, d_out = torch.randn(4, 1, point.heads, length, width, device=device, dtype=getattr(torch, point.dtype))
    attend = partial(F.scaled_dot_product_attention, is_causal=point.causal)
    if not point.backward:
        out, grid = torch.empty_like(q), (length // 128, point.heads)
        launch = partial(attention_kernel[grid], q, k, v, out, length, scale, width, point.causal, num_warps=8)
        return Case(launch, out, (q, k, v), attend)

    def gradients(*inputs: torch.Tensor) -> partial[tuple[torch.Tensor, ...]]:
        """Runs the forward pass, and gives a call that runs the backward one."""
        leaves = [tensor.detach().requires_grad_() for tensor in inputs[:3]]
        return partial(torch.autograd.grad, attend(*leaves), leaves, inputs[3], retain_graph=True)

    scores = q.float() @ k.float().mT * scale
    if point.causal:
        scores += torch.full((length, length), -math.inf, device=device).triu(1)
    totals, deltas = scores.logsumexp(-1), (scores.softmax(-1) @ v.float() * d_out).sum(-1)
    out, grid = q.new_empty(3, *q.shape), (length // 64, point.heads)
    launch = partial(backward_kernel[grid], q, k, v, d_out, totals, deltas, *out, length, scale, width, point.causal)
    inputs = q, k, v, d_out
    return Case(launch, out, inputs, lambda *inputs: torch.stack(gradients(*inputs)()), gradients(*inputs))


def case(point: Matmul | Attention, device: str) -> Case:
    return matmul(point, device) if isinstance(point, Matmul) else attention(point, device)
