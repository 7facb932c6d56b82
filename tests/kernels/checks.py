"""Gets many values out of one kernel, each with its type and shape, and compares them with the expected ones.

A kernel appends to its first argument with `log = record(log, value)`, and `run` gives the values back as tensors.
"""

import math

import rutile as triton
import rutile.language as tl
import torch

from .dtypes import DTYPES, FLOATS, SIGNED, bits

LOG_WORDS = 1 << 18


@triton.jit
def places(SHAPE: tl.constexpr):
    """Each lane's place in row-major order."""
    at = 0
    for axis in tl.static_range(len(SHAPE)):
        at = tl.expand_dims(at, axis) * SHAPE[axis] + tl.arange(0, SHAPE[axis])
    return at


@triton.jit
def record(log, value):
    """Writes a word with the extents, the rank and the type, then a word for each lane."""
    header = tl.full((), 0, tl.int64)
    for axis in tl.static_range(len(value.shape)):
        header = (header << (48 // len(value.shape))) + value.shape[axis]
    header = header * 8 + len(value.shape)
    if value.dtype == tl.bfloat16:
        kind = 3
    elif value.dtype.is_floating():
        kind = 2
    elif value.dtype.is_int_signed():
        kind = 1
    else:
        kind = 0
    tl.store(log, header * 512 + kind * 128 + value.dtype.primitive_bitwidth)
    words = value.to(tl.float64).to(tl.int64, bitcast=True) if value.dtype.is_floating() else value.to(tl.int64)
    tl.store(log + 1 + places(value.shape), words)
    return log + 1 + value.numel


def type_code(dtype):
    kind = 3 if dtype == torch.bfloat16 else 2 if dtype in FLOATS else 1 if dtype in SIGNED else 0
    return kind * 128 + bits(dtype)


DTYPE_OF_CODE = {type_code(dtype): dtype for dtype in DTYPES}


def decode(log):
    values = []
    while header := log[0].item():
        dtype, rank, extents = DTYPE_OF_CODE[header % 512], header >> 9 & 7, header >> 12
        shape = [(extents >> 48 // rank * axis) % (1 << 48 // rank) for axis in reversed(range(rank))]
        words, log = log[1 : 1 + math.prod(shape)], log[1 + math.prod(shape) :]
        wide = words.view(torch.float64) if dtype in FLOATS else words
        value = wide.to(dtype)
        assert_same(value.to(wide.dtype), wide, f"value {len(values)}, which lies outside its type")
        values.append(value.reshape(shape))
    return values


def run(kernel, device, *args, **options):
    """Launches one program, with tensors moved to the device, and gives what it recorded."""
    log = torch.zeros(LOG_WORDS, dtype=torch.int64, device=device)
    kernel[(1,)](log, *(arg.to(device) if isinstance(arg, torch.Tensor) else arg for arg in args), **options)
    return decode(log.cpu())


def assert_lanes(right, got, want, what):
    wrong = (~right).flatten().nonzero().flatten().tolist()
    shown = [(lane, got.flatten()[lane].item(), want.flatten()[lane].item()) for lane in wrong[:8]]
    assert not wrong, f"{what}: {len(wrong)} of {right.numel()} lanes are wrong; (lane, got, wanted): {shown}"


def assert_same(got, want, what="the result"):
    """Equal in type, shape and bits, but that all NaNs are alike."""
    got, want = got.cpu(), want.cpu()
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{what}: {got.dtype}{got.shape} for {want}"
    right = got == want
    if got.is_floating_point():
        right = (right & (got.signbit() == want.signbit())) | (got.isnan() & want.isnan())
    assert_lanes(right, got, want, what)


def assert_all_same(got, want):
    assert len(got) == len(want), f"{len(got)} values were recorded and {len(want)} wanted"
    for index, pair in enumerate(zip(got, want, strict=True)):
        assert_same(*pair, f"value {index}")


def assert_within(got, exact, ulps, what="the result", floor=0.0):
    """At most `ulps` units in the last place, or `floor`, from the fp64 values, and with their special cases."""
    got, info = got.cpu(), torch.finfo(got.dtype)
    rounded = exact.to(got.dtype)
    unit = exact.abs().clamp(info.tiny, info.max).log2().floor().exp2() * info.eps
    near = (got.double() - exact).abs() <= (unit * ulps).clamp(min=floor)
    assert_lanes(near | (got == rounded) | (got.isnan() & rounded.isnan()), got, exact, what)


def i32(values):
    return torch.as_tensor(values).to(torch.int32)
