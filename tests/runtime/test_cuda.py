"""What only a real GPU shows: streams, graphs and devices."""

import pytest
import rutile as triton
import rutile.language as tl
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@triton.jit
def add_constant(source, target, VALUE: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(target + at, tl.load(source + at) + VALUE)


def test_a_launch_goes_on_the_current_stream():
    source, target = torch.zeros(128, device="cuda"), torch.zeros(128, device="cuda")
    add_constant[(1,)](source, target, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        source.fill_(5)
        add_constant[(1,)](source, target, 1)
    torch.cuda.synchronize()
    assert target.tolist() == [6] * 128


@pytest.mark.parametrize("compiled_before", [True, False])
def test_a_launch_can_be_captured(compiled_before):
    data, value = torch.zeros(128, device="cuda"), 2 + compiled_before
    if compiled_before:
        add_constant.warmup(data, data, value, grid=(1,))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        add_constant[(1,)](data, data, value)
    assert not data.any()
    for _ in range(3):
        graph.replay()
    assert data.tolist() == [3 * value] * 128


def test_tensors_on_different_devices():
    with pytest.raises(ValueError, match="`source` is on cpu and `target` is on cuda:0"):
        add_constant[(1,)](torch.zeros(128), torch.zeros(128, device="cuda:0"), 1)


def test_an_empty_tensor_goes_with_any_device():
    @triton.jit
    def optional(absent, target):
        tl.store(target, 3)

    target = torch.zeros((), device="cuda")
    optional[(1,)](torch.empty(0), target)
    assert target.item() == 3


def test_a_launch_without_tensors_goes_to_the_current_gpu():
    @triton.jit
    def through_integer(address):
        tl.store(address.to(tl.pointer_type(tl.float32)), 3)

    target = torch.zeros((), device="cuda")
    through_integer[(1,)](target.data_ptr())
    assert target.item() == 3


def test_pinned_memory_is_within_reach():
    target = torch.zeros(128, device="cuda")
    source = torch.ones(128, pin_memory=True)
    add_constant[(1,)](source, target, 1)
    assert target.tolist() == [2] * 128


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_launch_goes_to_the_tensors_device():
    data = torch.zeros(128, device="cuda:1")
    add_constant[(1,)](data, data, 1)
    assert data.tolist() == [1] * 128
    assert torch.cuda.current_device() == 0


def test_a_compiled_kernel_reports_its_registers():
    data = torch.zeros(128, device="cuda")
    kernel = add_constant[(1,)](data, data, 1)
    assert 0 < kernel.n_regs <= 255
    assert kernel.n_spills == 0
    assert ".entry" in kernel.asm["ptx"]


def test_a_compiled_kernel_takes_a_stream():
    source, target, stream = torch.zeros(128, device="cuda"), torch.zeros(128, device="cuda"), torch.cuda.Stream()
    kernel = add_constant[(1,)](source, target, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        source.fill_(5)
    kernel[(1, 1, 1)](source, target, 1, stream=stream.cuda_stream)
    torch.cuda.synchronize()
    assert target.tolist() == [6] * 128


def test_a_tuned_kernel_can_be_captured_before_it_is_tuned():
    tuned = triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2)], [])(add_constant)
    data, graph = torch.zeros(128, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tuned[(1,)](data, data, 4)
    graph.replay()
    assert not tuned.cache
    tuned[(1,)](data, data, 4)
    assert data.tolist() == [8] * 128


def test_an_array_does_not_go_with_a_gpu():
    with pytest.raises(ValueError, match="`source` is on cpu"):
        add_constant[(1,)](torch.zeros(128).numpy(), torch.zeros(128, device="cuda"), 1)
