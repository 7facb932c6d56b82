"""How a launch binds its arguments, and which variant it picks."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import rutile as triton
import rutile.language as tl
import torch


@triton.jit
def put(out, value):
    tl.store(out, value)


@triton.jit
def put_constant(out, VALUE: tl.constexpr):
    tl.store(out, VALUE)


@triton.jit
def affine(out, x, scale=3, SHIFT: tl.constexpr = 10):
    tl.store(out, x * scale + SHIFT)


def result(kernel, *args, dtype=torch.int64, device="cpu", **kwargs):
    out = torch.zeros((), dtype=dtype, device=device)
    kernel[(1,)](out, *args, **kwargs)
    return out.item()


def test_keywords_and_defaults(device):
    assert result(affine, 2, device=device) == 16
    assert result(affine, SHIFT=1, x=2, device=device) == 7
    assert result(affine, 2, 5, 7, num_warps=2, num_stages=4, device=device) == 17
    assert result(affine, **{"".join(["sc", "ale"]): 4, "x": 2}, device=device) == 18


def test_integers_keep_their_value(device):
    for value in [0, 1, 16, -1, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**63 - 1, -(2**63), True]:
        assert result(put, value, device=device) == value
    assert result(put, 2**64 - 1, dtype=torch.uint64, device=device) == 2**64 - 1


def test_numpy_scalars_are_numbers():
    assert result(put, np.int64(2**40)) == 2**40
    assert result(put, np.float32(1.5), dtype=torch.float32) == 1.5


def test_annotations_give_numbers_their_type(device):
    @triton.jit
    def typed(out, wide: tl.int64, precise: tl.float64, whole: "float"):
        tl.store(out, wide * wide)
        tl.store(out + 1, precise)
        tl.store(out + 2, whole / 2)

    out = torch.zeros(3, dtype=torch.float64, device=device)
    typed[(1,)](out, 2**20, 0.1, 3)
    assert out.tolist() == [2.0**40, 0.1, 1.5]


def test_constants_that_compare_equal_are_told_apart():
    @triton.jit
    def describe(out, VALUE: tl.constexpr):
        tl.store(out, isinstance(VALUE[0], float) * 2 + isinstance(VALUE[0], bool))

    assert [result(describe, (value,)) for value in (1, 1.0, True, 1)] == [0, 2, 1, 0]
    zeros = [result(put_constant, zero, dtype=torch.float32) for zero in (0.0, -0.0, tl.constexpr(0.0))]
    assert list(map(str, zeros)) == ["0.0", "-0.0", "0.0"]


def test_equal_objects_with_different_fields_are_told_apart():
    @dataclass(frozen=True)
    class Setting:
        fill: float

    @triton.jit
    def put_field(out, SETTING: tl.constexpr):
        tl.store(out, SETTING.fill)

    assert [str(result(put_field, Setting(zero), dtype=torch.float32)) for zero in (0.0, -0.0)] == ["0.0", "-0.0"]


def test_tuples_none_and_functions_as_arguments(device):
    @triton.jit
    def double(x):
        return x * 2

    @triton.jit
    def mixed(out, SHAPE: tl.constexpr, pair, absent, fn):
        if absent is None:
            tl.store(out, fn(tl.load(pair[0]) + pair[1][0]) + SHAPE[1][0])

    five = torch.tensor(5, device=device)
    assert result(mixed, [1, (100,)], (five, (2, "unused")), None, double, device=device) == 114


def test_a_variant_is_compiled_once_for_each_kind_of_arguments():
    out = torch.zeros(8)
    first = put[(1,)](out, 3)
    assert put[(1,)](torch.zeros(3), 5) is first
    others = [put[(1,)](*args) for args in [(out, 1), (out, 16), (out, 3.0), (out[1:], 3), (out.int(), 3)]]
    assert len({id(kernel) for kernel in [first, *others]}) == 6


def test_do_not_specialize():
    kernel = triton.jit(do_not_specialize=["value"], do_not_specialize_on_alignment=[0])(put.fn)
    out = torch.zeros(2)
    assert kernel[(1,)](out, 1) is kernel[(1,)](out[1:], 32)
    assert out.tolist() == [1, 32]


def test_distinct_storages_over_one_buffer_count_as_overlapping(executor):
    @triton.jit
    def shift(source, target):
        at = tl.arange(0, 256)
        tl.store(target + at, tl.load(source + at))

    shift[(1,)](torch.zeros(256, dtype=torch.int64), torch.zeros(256, dtype=torch.int64))
    buffer = np.arange(320)
    shift[(1,)](torch.from_numpy(buffer[:256]), torch.from_numpy(buffer[64:]))
    assert buffer[64:].tolist() == list(range(256))


def test_cpu_tensors_may_lie_at_any_byte():
    @triton.jit
    def reverse(source, target, count):
        at = tl.arange(0, 128)
        tl.store(target + at, tl.load(source + count - 1 - at, at < count) + tl.load(source + at // 2), at < count)

    source, target = (torch.frombuffer(bytearray(803), dtype=torch.float64, offset=3) for _ in range(2))
    source.copy_(torch.arange(100))
    reverse[(1,)](source, target, 100)
    assert target.tolist() == [99 - at + at // 2 for at in range(100)]


GAIN = tl.constexpr(3)


@triton.jit
def amplify(out):
    tl.store(out, GAIN)


def test_a_changed_global_is_seen(monkeypatch):
    assert result(amplify) == 3
    monkeypatch.setitem(globals(), "GAIN", tl.constexpr(8))
    assert result(amplify) == 8


def test_a_subclass_may_replace_run():
    class Doubling(triton.JITFunction):
        def run(self, out, value, **kwargs):
            return super().run(out, value * 2, **kwargs)

    assert result(Doubling(put.fn), 4) == 8


def test_warmup_compiles_without_running():
    out = torch.zeros(1)
    kernel = put.warmup(out, 7, grid=(1,))
    assert out.item() == 0
    assert kernel.name == "put"
    assert "store" in kernel.asm["ttir"]
    assert put[(1,)](out, 7) is kernel


def test_threads_compile_and_launch_at_once(device):
    with ThreadPoolExecutor(8) as pool:
        values = list(pool.map(lambda value: result(put_constant, value % 12, device=device), range(48)))
    assert values == [value % 12 for value in range(48)]


def test_a_kernel_that_refers_to_itself_is_collected():
    def launched():
        @triton.jit
        def count(out, DEPTH: tl.constexpr):
            if DEPTH > 0:
                count(out, DEPTH - 1)
            tl.store(out, tl.load(out) + 1)

        assert result(count, 2) == 3
        return weakref.ref(count)

    kernel = launched()
    gc.collect()
    assert kernel() is None


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_every_program_runs_once_on_any_number_of_threads(threads):
    @triton.jit
    def visit(counts):
        program = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
        at = program * 1024 + tl.arange(0, 1024)
        tl.store(counts + at, tl.load(counts + at) + program + 1)

    counts = torch.zeros(37 * 5 * 3, 1024, dtype=torch.int32)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        visit[(37, 5, 3)](counts)
    finally:
        torch.set_num_threads(before)
    assert (counts == torch.arange(1, len(counts) + 1)[:, None]).all()
