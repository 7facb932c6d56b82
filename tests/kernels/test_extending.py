"""Functions that a kernel's author adds, printing, pointers made from integers, and assertions in combiners."""

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile.backends.compiler import GPUTarget

from .checks import assert_all_same, i32, places, record, run
from .dtypes import sample


@triton.jit
def sign_and_half(x, limit):
    if x < -limit:
        return -1, x * 0.5
    elif x > limit:
        return 1, x * 0.5
    return 0, 0.0


@triton.jit
def order_pair(a, b):
    return min(a, b), max(a, b)


def test_map_elementwise(device):
    @triton.jit
    def kernel(log, x):
        tile = tl.load(x + places((3, 8)))
        for value in (*tl.map_elementwise(sign_and_half, tile, 9), *tl.map_elementwise(order_pair, tile, pack=2)):
            log = record(log, value)

    x = sample((3, 8))
    far = x.abs() > 9
    wanted = [x.sign() * far, torch.where(far, x * 0.5, 0), x.view(12, 2).sort().values.view(3, 8)]
    assert_all_same(run(kernel, device, x), wanted)


@tl.core.extern
def round_down(x, _semantic=None):
    symbols = {(tl.dtype("fp32"),): ("__nv_floorf", tl.float32), (tl.float64,): ("__nv_floor", tl.float64)}
    return tl.core.extern_elementwise("", "", [x], symbols, is_pure=True, _semantic=_semantic)


@tl.core.builtin
def count_to_double(n, *, _semantic):
    stop = 2 * tl.core._unwrap_if_constexpr(n)
    return _semantic.add(tl.arange(0, stop, _semantic=_semantic), 1, True)


def test_functions_of_plain_python(device):
    @triton.jit
    def kernel(log):
        tile = round_down(count_to_double(tl.standard._log2(4)) * 0.75)
        record(record(log, tile), tl.reduce(tile, 0, tl.standard._elementwise_max))

    assert_all_same(run(kernel, device), [torch.tensor([0.0, 1, 2, 3]), torch.tensor(3.0)])


@triton.jit
def assembled(out):
    at = tl.arange(0, 128)
    total, gap = tl.inline_asm_elementwise(
        "add.s32 $0, $2, $3; sub.s32 $1, $2, $3;", "=r,=r,r,r", [at, 5], (tl.int32, tl.int32), True, 1
    )
    is_sane = (tl.extra.cuda.smid() >= 0) & (tl.extra.cuda.globaltimer() > 0)
    tl.store(out + at, total * gap + tl.extra.cuda.num_threads(), is_sane)


def test_inline_assembly_compiles_for_nvidia(ptxas, tmp_path):
    source = triton.compiler.ASTSource(assembled, {"out": "*i32"})
    ptx = triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["ptx"]
    (tmp_path / "assembled.ptx").write_text(ptx)
    ptxas([tmp_path / "assembled.ptx"])
    assert "%smid" in ptx and "%globaltimer" in ptx
    with pytest.raises(triton.CompilationError, match="only an NVIDIA GPU"):
        assembled[(1,)](torch.zeros(128, dtype=torch.int32))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
def test_inline_assembly_runs():
    out = torch.zeros(128, dtype=torch.int32, device="cuda")
    assembled[(1,)](out, num_warps=2)
    assert out.tolist() == [at * at - 25 + 64 for at in range(128)]


def test_printing(device, capfd):
    @triton.jit
    def kernel(x):
        print("50% {done}")
        tl.device_print("x:", tl.load(x + tl.arange(0, 2)))
        tl.device_print("both", tl.program_id(0) + 26, 1.0, hex=True)

    kernel[(1,)](torch.tensor([0.5, -2.0], device=device))
    if device.type == "cuda":
        torch.cuda.synchronize()
    assert sorted(capfd.readouterr().out.splitlines()) == [
        "pid (0, 0, 0) 50% {done}",
        "pid (0, 0, 0) idx () both: (operand 0) 0x0000001a",
        "pid (0, 0, 0) idx () both: (operand 1) 0x3f800000",
        "pid (0, 0, 0) idx (0) x: 0.500000",
        "pid (0, 0, 0) idx (1) x: -2.000000",
    ]


def test_pointers_made_from_integers(device):
    @triton.jit
    def kernel(log, table, rows):
        starts = tl.load(table + tl.arange(0, 2)).to(tl.pointer_type(tl.int32))
        tl.store(tl.load(table).to(rows.dtype), -1)
        record(record(log, tl.load(starts[:, None] + tl.arange(0, 4))), tl.load(rows + 4))

    rows = torch.arange(8, dtype=torch.int32, device=device).view(2, 4)
    table = torch.tensor([rows[1].data_ptr(), rows[0].data_ptr()])
    assert_all_same(run(kernel, device, table, rows), [i32([[-1, 5, 6, 7], [0, 1, 2, 3]]), i32(-1)])


@triton.jit
def add_naturals(a, b):
    tl.device_assert(a + b >= 0, "the sum overflows")
    assert a >= 0 and b >= 0
    return a + b


def test_a_combiner_may_assert(device, executor):
    @triton.jit(debug=True)
    def kernel(log, x):
        tile = tl.load(x + tl.arange(0, 37))
        record(record(log, tl.reduce(tile, 0, add_naturals)), tl.associative_scan(tile, 0, add_naturals))

    x = sample((37,)).abs()
    assert_all_same(run(kernel, device, x), [i32(x.sum()), i32(x.cumsum(0))])
    if executor != "cuda":
        x[[3, 30]] = 1 << 30
        with pytest.raises(Exception, match="the sum overflows"):
            run(kernel, device, x)
