"""The element types, and the values at which each is likely to go wrong."""

import math

import rutile.language as tl
import torch

SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
INTEGERS = SIGNED + UNSIGNED
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES = [torch.bool, *INTEGERS, *FLOATS]
ONE_OF_EACH_WIDTH = [torch.int8, torch.float16, torch.float32, torch.int64]


def name(value):
    """A test's id for a parameter."""
    if isinstance(value, tuple):
        return "x".join(map(name, value)) or "scalar"
    return getattr(value, "__name__", str(value).removeprefix("torch."))


def language_dtype(dtype):
    return tl.int1 if dtype == torch.bool else getattr(tl, name(dtype))


def bits(dtype):
    return 1 if dtype == torch.bool else 8 * dtype.itemsize


def bounds(dtype):
    """The least and greatest value of an integer type."""
    count = 1 << bits(dtype)
    return (-count // 2, count // 2 - 1) if dtype in SIGNED else (0, count - 1)


def wrap(value, dtype):
    least, greatest = bounds(dtype)
    return (int(value) - least) % (greatest - least + 1) + least


def wrapped(values, dtype):
    return torch.tensor([wrap(value, dtype) for value in values], dtype=dtype)


def edges(dtype):
    """Sixteen values."""
    if dtype == torch.bool:
        return torch.tensor([False, True] * 8)
    if dtype in FLOATS:
        info = torch.finfo(dtype)
        extremes = [info.max, info.min, info.tiny, -info.tiny / 4, info.tiny * info.eps, 1 + info.eps]
        plain = [0.0, -0.0, 1.0, -2.5, 0.1, 7.0, -300.75, math.inf, -math.inf, math.nan]
        return torch.tensor(extremes + plain, dtype=torch.float64).to(dtype)
    half, root = 1 << (bits(dtype) - 1), 1 << (bits(dtype) // 2)
    near_limits = [half, half + 1, half - 1, half - 2, root, root - 1, 0x9E3779B97F4A7C15]
    return wrapped([0, 1, 2, 3, 7, 100, -1, -2, -7, *near_limits], dtype)


def edge_pairs(left, right=None):
    """Every edge of one type beside every edge of another: two tensors of 256."""
    return edges(left).repeat_interleave(16), edges(right or left).repeat(16)


def sample(shape, dtype=torch.int32, seed=0):
    """Whole numbers so small that their sums are exact in any order, in all but the 16-bit floats."""
    generator = torch.Generator().manual_seed(seed)
    least, stop = (0, 2) if dtype == torch.bool else (0, 100) if dtype in UNSIGNED else (-50, 50)
    return torch.randint(least, stop, shape, generator=generator).to(dtype)


def normal(shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)
