"""Atomic accesses: by a thread that runs alone, by one that does not, and by several at once."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from rutile import _rutile

from .writer import Writer

INTEGERS = {"i32": torch.int32, "u32": torch.int32, "i64": torch.int64, "u64": torch.int64}
FLOATS = {"f32": torch.float32, "f64": torch.float64}
NARROW = {"f16": torch.float16, "bf16": torch.bfloat16}
TYPES = {
    "add": INTEGERS | FLOATS | NARROW,
    "xor": INTEGERS,
    "min": INTEGERS | FLOATS,
    "max": INTEGERS | FLOATS,
    "exchange": {"i64": torch.int64, "f32": torch.float32},
    "compare_exchange": {"i16": torch.int16, "f16": torch.float16, "i32": torch.int32, "f64": torch.float64},
}


def numbers(dtype, count, seed):
    pool = [-3, -1, 0, 1, 2, 7, *[-0.0, 0.3, torch.inf, -torch.inf, torch.nan, -torch.nan] * dtype.is_floating_point]
    return torch.tensor(pool, dtype=dtype)[torch.randint(len(pool), [count], generator=torch.manual_seed(seed))]


@pytest.mark.parametrize("op", TYPES)
def test_each_update_of_each_type(op, agree):
    """The system's scope rules out plain accesses, and a result that goes unused lets lanes share an instruction."""
    w, arguments = Writer(), []
    lane = w.index([37], 0)
    for name, dtype in TYPES[op].items():
        places, data = w.param(f"*{name}", f"storage {len(arguments)}"), w.param(f"*{name}", "storage 99")
        arguments += [numbers(dtype, 192, 1), numbers(dtype, 192, 2)]
        value, expected = (w.load(w.op("offset", data, w.op("add", lane, start))) for start in (0, 1))
        for row, (scope, is_used) in enumerate([("gpu", True), ("sys", True), ("sys", False)]):
            at = w.op("add", lane, 64 * row)
            operands = [w.op("offset", places, at), value, *[expected] * (op == "compare_exchange")]
            found = w.atomic(f"{op} acq_rel {scope}", *operands, w.op("ne", lane, 20))
            if is_used:
                w.store(w.op("offset", data, w.op("add", at, 64)), found)
    agree(w.text(), (1,), arguments)


@pytest.fixture
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


def adder(name, stride, scope):
    w = Writer()
    pointers = w.op("offset", w.param(f"*{name}"), w.op("mul", w.index([64], 0), stride))
    w.atomic(f"add relaxed {scope}", pointers, w.const(1, name))
    return w.text()


@pytest.mark.parametrize(
    "name, dtype, stride", [("f32", torch.float32, 1), ("f64", torch.float64, 3), ("i32", torch.int32, 0)]
)
def test_launches_from_several_threads_lose_no_update(name, dtype, stride, run_here, four_threads):
    sums, programs = torch.zeros(192, dtype=dtype), 4000
    kernels = [_rutile.compile_ir(adder(name, stride, scope), sums.device) for scope in ("gpu", "gpu", "sys")]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda kernel: kernel.try_launch((programs,), [sums]), kernels * 2))
    assert torch.equal(sums, torch.bincount(torch.arange(64) * stride, minlength=192).to(dtype) * 6 * programs)


def spin(w, condition):
    w.inst("while", [])
    with w.block() as yields:
        yields.append(condition())
    with w.block():
        pass


def test_a_lock_keeps_programs_apart(run_here, four_threads):
    w = Writer()
    lock, pointers = w.param("*i32"), w.op("offset", w.param("*i32", "storage 1"), w.index([100], 0))
    spin(w, lambda: w.op("ne", w.atomic("compare_exchange acquire gpu", lock, w.const(1), w.const(0)), 0))
    w.store(pointers, w.op("add", w.load(pointers), 1))
    w.atomic("exchange release gpu", lock, w.const(0))
    counts = torch.zeros(100, dtype=torch.int32)
    run_here(w.text(), (20_000,), [torch.zeros(1, dtype=torch.int32), counts])
    assert counts.tolist() == [20_000] * 100


def test_as_many_programs_as_threads_meet_at_a_barrier(run_here, four_threads):
    w = Writer()
    arrived, seen = w.param("*i32"), w.param("*i32", "storage 1")
    w.atomic("add release gpu", arrived, w.const(1))
    spin(w, lambda: w.op("lt", w.atomic("add acquire gpu", arrived, w.const(0)), 4))
    w.store(w.op("offset", seen, w.value("program_id 0", [], "i32", ())), w.load(arrived))
    counts = torch.zeros(4, dtype=torch.int32)
    run_here(w.text(), (4,), [torch.zeros(1, dtype=torch.int32), counts])
    assert counts.tolist() == [4] * 4
