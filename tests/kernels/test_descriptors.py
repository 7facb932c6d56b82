"""Tensor descriptors, made in the kernel and on the host."""

import pytest
import rutile as triton
import rutile.language as tl
import torch
import torch.nn.functional as F
from rutile.tools.tensor_descriptor import TensorDescriptor

from .checks import assert_same, places
from .dtypes import ONE_OF_EACH_WIDTH, name, sample
from .matrices import E4M3, on_hopper_too, product, small

pytestmark = on_hopper_too

from_either_side = pytest.mark.parametrize("on_host", [False, True], ids=["kernel", "host"])


@triton.jit
def described(matrix, BLOCK: tl.constexpr, PADDING: tl.constexpr = "zero"):
    """`matrix` is a descriptor, or the makings of one."""
    if isinstance(matrix, tl.tensor_descriptor):
        return matrix
    else:
        return tl.make_tensor_descriptor(matrix[0], matrix[1], matrix[2], BLOCK, PADDING)


def describe(tensor, block, on_host, padding="zero"):
    if on_host:
        return TensorDescriptor.from_tensor(tensor, list(block), padding)
    return tensor, tuple(tensor.shape), tensor.stride()


@triton.jit
def load_kernel(source, out, offsets, BLOCK: tl.constexpr, PADDING: tl.constexpr):
    tl.store(out + places(BLOCK), described(source, BLOCK, PADDING).load(offsets))


def check_load(x, offsets, block, on_host, padding="zero"):
    out = torch.empty(block, dtype=x.dtype, device=x.device)
    load_kernel[(1,)](describe(x, block, on_host, padding), out, offsets, block, padding)
    padded = F.pad(x.cpu(), [side for extent in block[::-1] for side in (extent, 2 * extent)], value=PADS[padding])
    window = tuple(slice(at + extent, at + 2 * extent) for at, extent in zip(offsets, block, strict=True))
    assert_same(out, padded[window])


PADS = {"zero": 0, "nan": torch.nan}


@from_either_side
@pytest.mark.parametrize("dtype", ONE_OF_EACH_WIDTH, ids=name)
def test_loads_inside_across_and_outside(device, dtype, on_host):
    x = sample((21, 64), dtype).to(device)[:, :41]
    for offsets in [(0, 0), (16, 32), (-3, -16), (24, 0)]:
        check_load(x, offsets, (8, 16), on_host)


@from_either_side
def test_nan_padding(device, on_host):
    check_load(sample((5, 8), torch.bfloat16).to(device), (2, 0), (8, 16), on_host, "nan")


@pytest.mark.parametrize("shape", [(20,), (3, 5, 20), (2, 3, 2, 3, 20)], ids=name)
def test_ranks(device, shape):
    outer = len(shape) - 1
    check_load(sample(shape, torch.float32).to(device), (2,) * outer + (16,), (2,) * outer + (8,), True)


@from_either_side
def test_stores_convert_and_stay_inside(device, on_host):
    @triton.jit
    def kernel(out):
        window = described(out, (8, 16))
        tl.static_assert(window.block_shape == (8, 16) and window.dtype == tl.float16)
        tl.store_tensor_descriptor(window, [window.shape[0] - 5, 16], places(window.block_type.shape))

    whole = torch.full((16, 48), -1, dtype=torch.float16, device=device)
    want = whole.to("cpu", copy=True)
    want[6:11, 16:24] = torch.arange(128).view(8, 16)[:5, :8]
    kernel[(1,)](describe(whole[:11, :24], (8, 16), on_host))
    assert_same(whole, want)


def test_windows_and_pointers_see_each_others_stores(device):
    @triton.jit
    def kernel(data, out):
        window, at = tl.make_tensor_descriptor(data, [16, 16], [16, 1], [16, 16]), places((16, 16))
        tl.store(data + at, at)
        window.store([0, 0], window.load([1, 0]).T)
        window.store([8, 0], window.load([0, 0]) + 1)
        tl.store(out + at, tl.load(data + at))

    data, out = torch.zeros(2, 16, 16, dtype=torch.int32, device=device)
    kernel[(1,)](data, out)
    want = F.pad(torch.arange(256, dtype=torch.int32).view(16, 16)[1:], (0, 0, 0, 1)).T
    assert_same(out, torch.cat([want[:8], want[:8] + 1]))


def test_descriptors_that_differ_by_program_and_by_trip(device):
    @triton.jit
    def kernel(source, lengths, out):
        rows = tl.load(lengths + tl.program_id(0))
        window = tl.make_tensor_descriptor(source + tl.program_id(0) * 128, [rows, 16], [16, 1], [8, 16])
        total = tl.zeros((8, 16), tl.float32)
        for trip in range(2):
            total += tl.load_tensor_descriptor(window, [0, 0])
            window = tl.make_tensor_descriptor(source, [trip + 1, 16], [16, 1], [8, 16])
        tl.store(out + tl.program_id(0) * 128 + places((8, 16)), total)

    x, lengths, out = sample((2, 8, 16), torch.float32), torch.tensor([3, 7]), torch.empty(2, 8, 16, device=device)
    kernel[(2,)](x.to(device), lengths.to(device), out)
    want = torch.where(torch.arange(8)[:, None] < lengths[:, None, None], x, 0)
    want[:, 0] += x[0, 0]
    assert_same(out, want)


@triton.jit
def matmul_kernel(a, b, out, B_TRANSPOSED: tl.constexpr, FLATTEN: tl.constexpr):
    left, right, result = described(a, (64, 32)), described(b, (32, 32)), described(out, (64, 32))
    across = tl.cdiv(result.shape[1], 32)
    tiles = tl.cdiv(result.shape[0], 64) * across
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=FLATTEN, warp_specialize=FLATTEN):
        m, n = tile // across * 64, tile % across * 32
        acc = tl.zeros((64, 32), tl.float32)
        for k in range(0, left.shape[1], 32):
            acc = tl.dot(left.load([m, k]), right.load([n, k]).T if B_TRANSPOSED else right.load([k, n]), acc)
        result.store([m, n], acc)


@pytest.mark.parametrize(
    "dtype, transposed, flatten, on_host, stages",
    [
        (torch.bfloat16, False, True, False, 3),
        (torch.float16, True, False, True, 2),
        (torch.float32, False, False, False, 1),
        (E4M3, True, True, True, 4),
    ],
    ids=name,
)
def test_persistent_matmul(device, dtype, transposed, flatten, on_host, stages):
    """Programs take three tiles, one or none, and the tiles cross the edges."""
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=device))
    for m, k, programs in [(80, 112, 2), (16, 16, 4)]:
        a, b = small((m, k), dtype), small((k, 80), dtype, 1)
        out = torch.empty(m, 80, dtype=torch.float16, device=device)
        operands = [(a, (64, 32)), (b.T.contiguous() if transposed else b, (32, 32)), (out, (64, 32))]
        matrices = (describe(matrix.to(device), block, on_host) for matrix, block in operands)
        matmul_kernel[(programs,)](*matrices, transposed, flatten, num_stages=stages)
        assert_same(out, product(a, b, torch.float16))


def test_a_launch_sees_a_descriptor_that_was_changed(device):
    """An autotuner's hook sets the block's shape between launches."""

    @triton.jit
    def kernel(window, out):
        tl.store(out, tl.sum(window.load([0, 0])))

    x, out = sample((8, 16)).to(device), torch.empty(1, dtype=torch.int32, device=device)
    window = TensorDescriptor(x, [8, 16], [16, 1], [1, 1])
    for window.block_shape, window.shape in [([4, 8], [8, 16]), ([8, 4], [8, 16]), ([8, 4], [3, 16])]:
        kernel[(1,)](window, out)
        assert out.item() == x[: min(window.block_shape[0], window.shape[0]), : window.block_shape[1]].sum().item()
