"""Kernels as Triton's users write them, each with PyTorch's way to the same result.

`triton` is whichever compiler the process has put under that name.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import triton
import triton.language as tl


@dataclass
class Case:
    launch: Callable[[], object]
    out: torch.Tensor
    inputs: tuple[torch.Tensor, ...]
    reference: Callable[..., torch.Tensor]
    baseline: Callable[[], object] | None = None
    """What PyTorch is timed on, if that is not the reference."""
    tolerance: float = 1e-5
    """The error that is allowed beyond the rounding of the result."""


def activations(device: str, columns: int) -> torch.Tensor:
    """About 256 MB of bf16 on a GPU and 16 MB of fp32 on a CPU."""
    count, dtype = (1 << 27, torch.bfloat16) if device == "cuda" else (1 << 22, torch.float32)
    return torch.randn(count // columns, columns, device=device, dtype=dtype)


@triton.jit
def swiglu_kernel(gate, up, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(gate + at, mask=at < count).to(tl.float32)
    tl.store(out + at, g * tl.sigmoid(g) * tl.load(up + at, mask=at < count), mask=at < count)


def swiglu(device: str, shape: tuple[int, ...] | None = None) -> Case:
    gate = activations(device, 2816) if shape is None else torch.randn(shape, device=device)
    up, out, count = torch.randn_like(gate), torch.empty_like(gate), gate.numel()
    grid = (triton.cdiv(count, 1024),)
    return Case(
        lambda: swiglu_kernel[grid](gate, up, out, count, BLOCK=1024), out, (gate, up), lambda g, u: F.silu(g) * u
    )


def one_program(device: str) -> Case:
    """Its time is that of a launch."""
    return swiglu(device, (100,))


@triton.jit
def rms_norm_kernel(x, gain, out, stride, columns, eps, BLOCK: tl.constexpr):
    row, column = tl.program_id(0) * stride, tl.arange(0, BLOCK)
    values = tl.load(x + row + column, mask=column < columns, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / columns + eps)
    tl.store(out + row + column, values * scale * tl.load(gain + column, mask=column < columns), mask=column < columns)


def rms_norm(device: str) -> Case:
    x = activations(device, 3072)
    gain, out = torch.randn_like(x[0]), torch.empty_like(x)
    return Case(
        lambda: rms_norm_kernel[(len(x),)](x, gain, out, x.stride(0), 3072, 1e-6, BLOCK=4096, num_warps=8),
        out,
        (x, gain),
        lambda x, gain: F.rms_norm(x, (3072,), gain, 1e-6),
    )


@triton.jit
def short_softmax_kernel(x, out, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    at, inside = row * columns + column, (row < rows) & (column < columns)
    values = tl.load(x + at, mask=inside, other=-1e30).to(tl.float32)
    weight = tl.exp(values - tl.max(values, axis=1, keep_dims=True))
    tl.store(out + at, weight / tl.sum(weight, axis=1, keep_dims=True), mask=inside)


def short_softmax(device: str) -> Case:
    x = activations(device, 96)
    out, grid = torch.empty_like(x), (triton.cdiv(len(x), 16),)
    return Case(
        lambda: short_softmax_kernel[grid](x, out, len(x), 96, ROWS=16, COLUMNS=128), out, (x,), lambda x: x.softmax(1)
    )


@triton.jit
def column_sum_kernel(x, out, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, rows, ROWS):
        row = first + tl.arange(0, ROWS)
        inside = (row[:, None] < rows) & (column[None, :] < columns)
        total += tl.load(x + row[:, None] * columns + column[None, :], mask=inside, other=0.0)
    tl.store(out + column, tl.sum(total, axis=0), mask=column < columns)


def column_sum(device: str) -> Case:
    columns = 1 << 17 if device == "cuda" else 1 << 13
    x = activations(device, columns)
    out = torch.empty_like(x[0])
    return Case(
        lambda: column_sum_kernel[(columns // 128,)](x, out, len(x), columns, ROWS=32, COLUMNS=128),
        out,
        (x,),
        lambda x: x.sum(0),
    )


@triton.jit
def rotary_kernel(x, cos, sin, out, HEADS: tl.constexpr, HALF: tl.constexpr):
    token, pair = tl.program_id(0), tl.arange(0, HALF)[None, :]
    c, s = tl.load(cos + token * HALF + pair).to(tl.float32), tl.load(sin + token * HALF + pair).to(tl.float32)
    at = (token * HEADS + tl.arange(0, HEADS)[:, None]) * 2 * HALF + pair
    low, high = tl.load(x + at), tl.load(x + at + HALF)
    tl.store(out + at, low * c - high * s)
    tl.store(out + at + HALF, high * c + low * s)


def rotary(device: str) -> Case:
    x = activations(device, 32 * 128).view(-1, 32, 128)
    angle = torch.randn(len(x), 1, 64, device=device, dtype=x.dtype)
    cos, sin, out = angle.cos(), angle.sin(), torch.empty_like(x)

    def reference(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        low, high = x.chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    return Case(lambda: rotary_kernel[(len(x),)](x, cos, sin, out, HEADS=32, HALF=64), out, (x, cos, sin), reference)


@triton.jit
def embedding_kernel(table, tokens, out, count, width, TOKENS: tl.constexpr, WIDTH: tl.constexpr):
    place = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)[:, None]
    column = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)[None, :]
    token = tl.load(tokens + place, mask=place < count)
    inside = (place < count) & (column < width)
    tl.store(out + place * width + column, tl.load(table + token * width + column, mask=inside), mask=inside)


def embedding(device: str) -> Case:
    table = activations(device, 768)
    tokens, out = torch.randint(len(table), (len(table),), device=device), torch.empty_like(table)
    grid = (triton.cdiv(len(tokens), 8), 3)
    return Case(
        lambda: embedding_kernel[grid](table, tokens, out, len(tokens), 768, TOKENS=8, WIDTH=256),
        out,
        (table,),
        lambda table: F.embedding(tokens, table),
    )


@triton.jit
def argmax_kernel(x, out, columns, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * columns + column, mask=column < columns, other=-float("inf"))
    tl.store(out + row, tl.argmax(values, axis=0))


def argmax(device: str) -> Case:
    x = activations(device, 4000)
    out = torch.empty(len(x), dtype=torch.int64, device=device)
    return Case(lambda: argmax_kernel[(len(x),)](x, out, 4000, BLOCK=4096), out, (x,), lambda x: x.argmax(1))


@triton.jit
def compose(decay_a, state_a, decay_b, state_b):
    return decay_a * decay_b, state_a * decay_b + state_b


@triton.jit
def recurrence_kernel(decay, x, out, STEPS: tl.constexpr):
    at = tl.program_id(0) * STEPS + tl.arange(0, STEPS)
    pair = tl.load(decay + at).to(tl.float32), tl.load(x + at).to(tl.float32)
    tl.store(out + at, tl.associative_scan(pair, 0, compose)[1])


def recurrence(device: str) -> Case:
    x = activations(device, 1024)
    decay, out = 1 - torch.rand_like(x) / 64, torch.empty_like(x)

    def reference(decay: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        product = decay.cumprod(1)
        return product * (x / product).cumsum(1)

    return Case(lambda: recurrence_kernel[(len(x),)](decay, x, out, STEPS=1024), out, (decay, x), reference)


CASES = {
    case.__name__: case
    for case in (one_program, swiglu, rms_norm, short_softmax, column_sum, rotary, embedding, argmax, recurrence)
}
