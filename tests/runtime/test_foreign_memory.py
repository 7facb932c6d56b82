"""Pointers that are no tensors: NumPy arrays, DLPack objects, and tensors under another dtype."""

from types import SimpleNamespace

import numpy as np
import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile.tools.mxfp import MXFP4Tensor, MXScaleTensor
from rutile.tools.ragged_tma import create_ragged_descriptor, load_ragged, store_ragged

from tests.conftest import EXECUTORS


@triton.jit
def copy_twice(source, target, step, COUNT: tl.constexpr = 4):
    at = tl.arange(0, COUNT)
    tl.store(target + at, tl.load(source + at * step))
    tl.store(target + COUNT + at, tl.load(source + at * step))


@pytest.fixture
def on_host(device):
    if device.type != "cpu":
        pytest.skip("NumPy's memory is the host's")


@pytest.mark.parametrize("dtype", ["bool", "uint16", "int64", "float16", "float64"])
def test_arrays(dtype, on_host):
    source, target = np.arange(4).astype(dtype), np.zeros(8, dtype)
    copy_twice[(1,)](source, target, 1)
    assert target.tolist() == source.tolist() * 2


def test_views_of_arrays_reach_their_base_and_may_overlap(on_host):
    data, target = np.arange(12.0), torch.zeros(8)
    copy_twice[(1,)](data[::-2], target, -2)
    assert target.tolist() == [11, 9, 7, 5] * 2
    copy_twice[(1,)](data[3:4], target, 2)
    assert target.tolist() == [3, 5, 7, 9] * 2
    copy_twice[(1,)](data, torch.from_numpy(data)[2:], 1)
    assert data.tolist() == [0, 1, 0, 1, 2, 3, 0, 1, 0, 1, 10, 11]


def test_a_read_only_array_is_only_read():
    frozen, target = np.frombuffer(bytes(range(8)), np.uint8), np.zeros(8, np.uint8)
    copy_twice[(1,)](frozen, target, 1)
    assert target.tolist() == [0, 1, 2, 3] * 2
    with pytest.raises(TypeError, match="`target` is a read-only array"):
        copy_twice[(1,)](target, frozen, 1)


@pytest.mark.parametrize(
    ("dtype", "text"), [("complex64", "dtype complex64"), (object, "dtype object"), (">f4", "other byte order")]
)
def test_arrays_that_kernels_cannot_read(dtype, text):
    with pytest.raises(TypeError, match=f"`source` has the {text}"):
        copy_twice[(1,)](np.zeros(4, dtype), np.zeros(8), 1)


def shared(tensor):
    return SimpleNamespace(__dlpack__=tensor.__dlpack__, __dlpack_device__=tensor.__dlpack_device__)


def by_address(tensor):
    return SimpleNamespace(data_ptr=tensor.data_ptr, dtype=tensor.dtype, device=tensor.device)


@pytest.mark.parametrize("wrap", [shared, by_address])
def test_other_libraries_tensors(wrap, device):
    source, target = torch.arange(4.0, device=device), torch.zeros(8, device=device)
    copy_twice[(1,)](wrap(source), wrap(target), 1)
    assert target.tolist() == [0, 1, 2, 3] * 2


def test_what_dlpack_refuses_is_named():
    with pytest.raises(TypeError, match="`source` cannot be shared through DLPack"):
        copy_twice[(1,)](shared(torch.zeros(4, requires_grad=True)), torch.zeros(8), 1)


def test_reinterpret(device):
    source, target = torch.tensor([-1, -2, 3, 4], dtype=torch.int8, device=device), torch.zeros(8, device=device)
    unsigned = triton.reinterpret(source, tl.uint8)
    copy_twice[(1,)](unsigned, target, 1)
    assert target.tolist() == [255, 254, 3, 4] * 2
    assert triton.reinterpret(unsigned, torch.int8) is source


def test_microscaling_formats():
    values = torch.tensor([[0.25, 0.75, 1.25, -1.75, 2.5], [3.5, 5.0, -5.1, 100.0, 0.3]])
    elements = MXFP4Tensor(values)
    assert elements.to(torch.float32).tolist() == [[0, 1, 1, -2, 2], [4, 4, -6, 6, 0.5]]
    packed = elements.to_packed_tensor(1)
    assert packed[0].tolist() == [0x20, 0xC2, 0x04]
    assert torch.equal(elements.unpack_packed_tensor(packed, 1, values.shape), elements.data)
    assert MXScaleTensor(torch.tensor([0.75, 1, 5, 0, -1])).data.tolist() == [126, 127, 129, 255, 255]
    assert set(MXScaleTensor(size=200).random(0.5, 2).to(torch.float32).tolist()) == {0.5, 1, 2}


@triton.jit
def copy_rows(source, target, first, count):
    block = load_ragged(source, first, count, [0, 0])
    store_ragged(target, first + 1, count + 1, [0, 0], block + 1)


@pytest.mark.parametrize("executor", [*EXECUTORS, "simulator90"], indirect=True)
def test_ragged_descriptors_keep_to_their_rows(device):
    source, target = torch.arange(160.0, device=device).view(10, 16), torch.zeros(10, 16, device=device)
    copy_rows[(1,)](*(create_ragged_descriptor(each, [8, 16]) for each in (source, target)), 2, 3)
    expected = torch.zeros_like(target)
    expected[3:6], expected[6] = source[2:5] + 1, 1
    assert torch.equal(target, expected)
