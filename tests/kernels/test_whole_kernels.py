"""Kernels as libraries write them, against PyTorch's operators."""

import pytest
import rutile as triton
import rutile.language as tl
import torch
import torch.nn.functional as F
from rutile.language.extra import libdevice

from .checks import assert_same
from .dtypes import name, normal, sample

each_precision = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=name)


def assert_close(got, exact):
    torch.testing.assert_close(got.cpu(), exact.to(got.dtype))


@each_precision
@pytest.mark.parametrize("cols, num_warps", [(1, 4), (781, 4), (2048, 8)])
def test_softmax(device, cols, num_warps, dtype):
    @triton.jit
    def kernel(source, out, cols, BLOCK: tl.constexpr):
        col = tl.arange(0, BLOCK)
        at = tl.program_id(0) * cols + col
        x = tl.load(source + at, mask=col < cols, other=float("-inf")).to(tl.float32)
        weight = tl.exp(x - tl.max(x))
        tl.store(out + at, weight / tl.sum(weight), mask=col < cols)

    x = normal((3, cols), dtype) * 4 - 200
    out = torch.empty_like(x, device=device)
    kernel[(3,)](x.to(device), out, cols, triton.next_power_of_2(cols), num_warps=num_warps)
    assert_close(out, x.double().softmax(1))


@each_precision
@pytest.mark.parametrize("cols", [333, 768])
def test_layer_norm_in_passes(device, cols, dtype):
    @triton.jit
    def kernel(source, gain, bias, out, cols, eps, BLOCK: tl.constexpr):
        source += tl.program_id(0) * cols
        out += tl.program_id(0) * cols
        sums = tl.zeros([BLOCK], tl.float32)
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            sums += tl.load(source + col, mask=col < cols, other=0.0)
        mean = tl.sum(sums) / cols
        squares = 0.0
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            gap = tl.where(col < cols, tl.load(source + col, mask=col < cols) - mean, 0.0)
            squares += tl.sum(gap * gap)
        scale = tl.rsqrt(squares / cols + eps)
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            inside = col < cols
            normalised = (tl.load(source + col, mask=inside) - mean) * scale
            tl.store(out + col, normalised * tl.load(gain + col, inside) + tl.load(bias + col, inside), inside)

    x, (gain, bias) = normal((3, cols), dtype) + 2, normal((2, cols), dtype, seed=1)
    out = torch.empty_like(x, device=device)
    kernel[(3,)](x.to(device), gain.to(device), bias.to(device), out, cols, 1e-5, 256)
    assert_close(out, F.layer_norm(x.double(), (cols,), gain.double(), bias.double()))


@each_precision
def test_rms_norm_of_several_rows_with_a_residual(device, dtype):
    @triton.jit
    def kernel(data, residual, gain, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
        row, col = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLS)
        at, inside = row[:, None] * cols + col, (row < rows)[:, None] & (col < cols)
        x = tl.load(data + at, inside) + tl.load(residual + at, inside)
        tl.store(residual + at, x, inside)
        x = x.to(tl.float32)
        scale = 1 / tl.sqrt(tl.sum(x * x, 1, keep_dims=True) / cols + 1e-6)
        tl.store(data + at, (x * scale * tl.load(gain + col, col < cols)).to(data.dtype.element_ty), inside)

    x, y, gain = normal((11, 96), dtype), normal((11, 96), dtype, seed=1), normal((96,), dtype, seed=2)
    data, residual = x.to(device, copy=True), y.to(device, copy=True)
    kernel[(3,)](data, residual, gain.to(device), 11, 96, 4, 128)
    assert_same(residual, x + y)
    assert_close(data, F.rms_norm((x + y).double(), (96,), gain.double(), 1e-6))


@each_precision
def test_cross_entropy_overwrites_logits_with_their_gradient(device, dtype):
    @triton.jit
    def kernel(logits, labels, loss, classes, BLOCK: tl.constexpr):
        row = tl.program_id(0).to(tl.int64)
        logits += row * classes
        label = tl.load(labels + row)
        if label == -100:
            for start in range(0, classes, BLOCK):
                col = start + tl.arange(0, BLOCK)
                tl.store(logits + col, 0.0, mask=col < classes)
            return
        picked = tl.load(logits + label).to(tl.float32)
        top, total = float("-inf"), 0.0
        for start in range(0, classes, BLOCK):
            col = start + tl.arange(0, BLOCK)
            x = tl.load(logits + col, mask=col < classes, other=float("-inf")).to(tl.float32)
            higher = tl.maximum(top, tl.max(x))
            total = total * tl.exp(top - higher) + tl.sum(tl.exp(x - higher))
            top = higher
        for start in range(0, classes, BLOCK):
            col = start + tl.arange(0, BLOCK)
            x = tl.load(logits + col, mask=col < classes).to(tl.float32)
            tl.store(logits + col, tl.exp(x - top) / total, mask=col < classes)
        tl.store(logits + label, tl.load(logits + label) - 1)
        tl.store(loss + row, top + tl.log(total) - picked)

    x, labels = normal((4, 1001), dtype) * 3, torch.tensor([1000, -100, 0, 517])
    logits, loss = x.to(device, copy=True), torch.zeros(4, device=device)
    kernel[(4,)](logits, labels.to(device), loss, 1001, 512)
    wide = x.double().requires_grad_()
    want = F.cross_entropy(wide, labels, reduction="none")
    assert_close(loss, want)
    assert_close(logits, torch.autograd.grad(want.sum(), wide)[0])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32], ids=name)
@pytest.mark.parametrize("rows, cols", [(128, 64), (70, 131)])
def test_transpose(device, rows, cols, dtype):
    @triton.jit
    def kernel(source, out, rows, cols, BLOCK: tl.constexpr):
        r = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        c = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        inside = (r[:, None] < rows) & (c[None, :] < cols)
        tl.store(out + r[:, None] + c * rows, tl.load(source + r[:, None] * cols + c, inside), inside)

    x, out = sample((rows, cols), dtype), torch.empty(cols, rows, dtype=dtype, device=device)
    kernel[(triton.cdiv(rows, 64), triton.cdiv(cols, 64))](x.to(device), out, rows, cols, 64)
    assert_same(out, x.T)


@each_precision
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding_in_place(device, interleaved, dtype):
    @triton.jit
    def kernel(data, heads, HEADS: tl.constexpr, HALF: tl.constexpr, INTERLEAVED: tl.constexpr):
        position, head, pair = tl.program_id(0), tl.arange(0, HEADS)[:, None], tl.arange(0, HALF)[None, :]
        angle = position * tl.exp2(-8.0 * pair / HALF)
        first = data + (position * heads + head) * 2 * HALF + (pair * 2 if INTERLEAVED else pair)
        second = first + (1 if INTERLEAVED else HALF)
        a, b = tl.load(first, head < heads), tl.load(second, head < heads)
        tl.store(first, a * tl.cos(angle) - b * tl.sin(angle), head < heads)
        tl.store(second, a * tl.sin(angle) + b * tl.cos(angle), head < heads)

    x = normal((5, 6, 64), dtype)
    data = x.to(device, copy=True)
    kernel[(5,)](data, 6, 8, 32, interleaved)
    a, b = x.double().view(5, 6, 32, 2).unbind(3) if interleaved else x.double().chunk(2, 2)
    turned = torch.complex(a, b) * torch.exp(1j * torch.arange(5)[:, None, None] * 2 ** (torch.arange(32) / -4))
    assert_close(data, torch.stack([turned.real, turned.imag], 3 if interleaved else 2).flatten(2))


@pytest.mark.parametrize("width", [48, 50])
def test_embedding(device, width):
    @triton.jit
    def kernel(table, tokens, out, count, width, ROWS: tl.constexpr, COLS: tl.constexpr):
        row, col = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLS)[None, :]
        token = tl.load(tokens + row, mask=row < count)
        inside = (row[:, None] < count) & (col < width)
        tl.store(out + row[:, None] * width + col, tl.load(table + token[:, None] * width + col, inside), inside)

    table, tokens = normal((100, width), torch.float16), sample((37,), torch.int64) + 50
    out = torch.empty(37, width, dtype=torch.float16, device=device)
    kernel[(3,)](table.to(device), tokens.to(device), out, 37, width, 16, 64)
    assert_same(out, table[tokens])


@each_precision
def test_gated_activations(device, dtype):
    @triton.jit
    def kernel(source, out, n):
        at = tl.program_id(0) * 512 + tl.arange(0, 512)
        x, gate = tl.load(source + at, at < n).to(tl.float32), tl.load(source + n + at, at < n)
        tl.store(out + at, x * tl.sigmoid(x) * gate, at < n)
        tl.store(out + n + at, 0.5 * x * (1 + tl.erf(x * 0.7071067811865476)) * gate, at < n)
        tl.store(out + 2 * n + at, 0.5 * x * (1 + libdevice.tanh(0.7978845608 * (x + 0.044715 * x * x * x))), at < n)

    source, out = normal((2, 700), dtype) * 2, torch.empty(3, 700, dtype=dtype, device=device)
    kernel[(2,)](source.to(device), out, 700)
    x, gate = source.double()
    assert_close(out, torch.stack([F.silu(x) * gate, F.gelu(x) * gate, F.gelu(x, approximate="tanh")]))


def test_matrix_product_by_broadcasting(device):
    @triton.jit
    def kernel(left, right, out, depth):
        r, k, c = tl.arange(0, 16), tl.arange(0, 8), tl.arange(0, 32)
        a, b = left + r[:, None] * depth + k, right + k[:, None] * 32 + c
        total = tl.zeros((16, 32), tl.float32)
        for done in range(0, depth, 8):
            x, y = tl.load(a, k[None, :] < depth - done), tl.load(b, k[:, None] < depth - done)
            total += tl.sum(x[:, :, None] * y[None, :, :], 1)
            a += 8
            b += 8 * 32
        tl.store(out + r[:, None] * 32 + c, total)

    a, b = sample((16, 21), torch.float32), sample((21, 32), torch.float32, seed=1)
    out = torch.empty(16, 32, device=device)
    kernel[(1,)](a.to(device), b.to(device), out, 21)
    assert_same(out, a @ b)


def test_unpacking_four_bit_weights(device):
    @triton.jit
    def kernel(packed, scales, out):
        at = tl.arange(0, 1024)
        nibble = (tl.load(packed + at // 2) >> (at % 2 * 4).to(tl.uint8)) & 15
        tl.store(out + at, (nibble.to(tl.int8) - 8) * tl.load(scales + at // 64))

    packed, scales = sample((512,)).mul(5).byte(), normal((16,), torch.float16)
    out = torch.empty(1024, dtype=torch.float16, device=device)
    kernel[(1,)](packed.to(device), scales.to(device), out)
    nibbles = torch.stack([packed & 15, packed >> 4], 1).flatten()
    assert_same(out, (nibbles.char() - 8) * scales.repeat_interleave(64))


def test_binary_search(device):
    @triton.jit
    def kernel(items, sorted_values, out, n):
        at = tl.arange(0, 256)
        item, low, high = tl.load(items + at), tl.zeros((256,), tl.int32), tl.full((256,), n, tl.int32)
        while tl.max(high - low) > 0:
            middle, searching = (low + high) // 2, low < high
            above = tl.load(sorted_values + middle, mask=searching) < item
            low = tl.where(searching & above, middle + 1, low)
            high = tl.where(searching & ~above, middle, high)
        tl.store(out + at, low)

    items, values = sample((256,)), sample((23,), seed=1).sort().values
    out = torch.empty(256, dtype=torch.int64, device=device)
    kernel[(1,)](items.to(device), values.to(device), out, 23)
    assert_same(out, torch.searchsorted(values, items))
