"""The calls of HIP, against the mock. They need a process of their own, which test_mock.py starts."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile._testing import host_executor

from tests.gpu.amd import code_objects, mock

rocm = mock.install()
streams = (ctypes.c_void_p * 3).in_dll(rocm.library, "mock_current_streams")
last_stream = ctypes.c_void_p.in_dll(rocm.library, "mock_last_stream")


def current_device():
    ordinal = ctypes.c_int()
    rocm.library.hipGetDevice(ctypes.byref(ordinal))
    return ordinal.value


@triton.jit
def places(out, byte: tl.int8, flag, wide, real):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    place = (z * tl.num_programs(1) + y) * tl.num_programs(0) + x
    tl.store(out + place, place + tl.num_programs(2) * byte + flag + (wide >> 40) + real)


@pytest.mark.parametrize("ordinal", [0, 1])
def test_a_launch_goes_to_its_tensors_gpu_and_that_gpus_stream(ordinal):
    out, streams[:2] = torch.zeros(24), [0x100, 0x200]
    with rocm.tensors_on(ordinal):
        compiled = places[2, 3, 4](out, -3, True, 5 << 40, 0.5)
    assert out.tolist() == [place - 12 + 1 + 5 + 0.5 for place in range(24)]
    assert (last_stream.value, current_device()) == (streams[ordinal], 0)
    assert compiled.metadata.target == triton.backends.compiler.GPUTarget("hip", ["gfx90a", "gfx942"][ordinal], 64)
    assert compiled.n_regs == code_objects.read(compiled.asm["hsaco"])["vgpr_count"]


def test_threads_share_a_kernel_that_is_loaded_once():
    outs = torch.zeros(8, 4)
    with rocm.tensors_on(1):
        places[(1,)](outs[0], 2, False, 1 << 41, 0.0, num_warps=2)
        loads = rocm.number("mock_loads").value
        triton._rutile.forget_compiled()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda out: places[(4,)](out, 2, False, 1 << 41, 0.0, num_warps=2), outs))
    assert outs.tolist() == [[4, 5, 6, 7]] * 8
    assert rocm.number("mock_loads").value == loads


@pytest.mark.parametrize(
    ("ordinal", "grid", "error", "message"),
    [
        (0, (1 << 24,), ValueError, r"too large.*\[16777215, "),
        (2, (1,), RuntimeError, "cuda:2 is a gfx1100.*gfx90a and gfx942"),
        (7, (1,), RuntimeError, "HIP error: invalid device ordinal"),
    ],
)
def test_what_a_gpu_cannot_run_is_refused(ordinal, grid, error, message):
    with rocm.tensors_on(ordinal), pytest.raises(error, match=message):
        places[grid](torch.zeros(4), 0, False, 1 << 40, 0.0)


def test_a_failed_assertion_traps_and_the_device_is_put_back():
    @triton.jit
    def kernel(x):
        tl.device_assert(tl.load(x + tl.arange(0, 512)) >= 0)

    x = torch.zeros(512)
    with rocm.tensors_on(1):
        kernel[(1,)](x, debug=True)
        x[300] = -1
        with pytest.raises(RuntimeError, match="HIP error: launch failure"):
            kernel[(1,)](x, debug=True)
    assert current_device() == 0


def test_printed_lines_are_the_interpreters(capfd):
    @triton.jit
    def kernel(x):
        tile = tl.load(x + tl.arange(0, 12)).reshape(3, 4)
        tl.device_print("100% of", tile, tile.to(tl.int8))
        tl.device_print("bits", tl.sum(tile), hex=True)
        tl.device_print("done")

    printed = []
    for executor in ("interpreter", "cuda:0"):
        with host_executor(executor):
            kernel[(2,)](torch.arange(12.0) - 5.5)
        printed.append(sorted(capfd.readouterr().out.splitlines()))
    assert printed[0] == printed[1] != []


def test_a_compiled_graph_launches_on_the_current_stream():
    def function(x, rows):
        return torch.softmax(x[rows] * 2, -1).cumsum(0)

    x, rows, streams[1] = torch.randn(10, 300), torch.tensor([3, 9, 0]), 0x300
    launches = rocm.number("mock_launches").value
    with host_executor("cuda:1"), rocm.tensors_on(1):
        got = torch.compile(function, backend="rutile")(x, rows)
    torch.testing.assert_close(got, function(x, rows))
    assert rocm.number("mock_launches").value > launches
    assert last_stream.value == 0x300
