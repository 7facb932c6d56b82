"""What kernels come to on AMD's GPUs."""

import re

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile import llvm
from rutile._testing import host_executor
from rutile.backends.compiler import GPUTarget
from rutile.errors import CompilationError, OutOfResources

from ..test_atomics import add_tile, locked_sum
from ..test_products import arguments, matmul
from . import code_objects

needs_tools = pytest.mark.skipif(not code_objects.TOOLS, reason=code_objects.NO_TOOLS)


def build(kernel, *args, arch="gfx942", **options):
    with host_executor(arch):
        return kernel.warmup(*args, grid=(1,), **options)


def instructions(compiled, pattern):
    return re.findall(rf"^\s+({pattern})\b", compiled.asm["amdgcn"], re.MULTILINE)


@triton.jit
def mixed(x, flag, byte, wide, half, y, real, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.sum(tl.load(x + at, mask=flag)) + byte + wide + half + real)


SIGNATURE = {"x": "*fp16", "flag": "i1", "byte": "i8", "wide": "i64", "half": "i16", "y": "*fp32", "real": "fp64"}


def compile_for(arch, **options):
    source = triton.compiler.ASTSource(mixed, SIGNATURE, {"BLOCK": 4096})
    return triton.compile(source, GPUTarget("hip", arch, 64), options)


@needs_tools
@pytest.mark.parametrize(("arch", "warps", "threads"), [("gfx90a", 2, 128), ("gfx942:sramecc+:xnack-", 32, 1024)])
def test_code_object_for_a_gpu_that_is_not_here(arch, warps, threads):
    compiled = compile_for(arch, num_warps=warps)
    fields = code_objects.read(compiled.asm["hsaco"])
    assert {"amdgcn", "hsaco", "llir"} <= compiled.asm.keys()
    assert fields["machine"] == code_objects.MACHINES[compiled.metadata.target.arch]
    assert [arg[1:] for arg in fields["args"]] == [(0, 8), (8, 1), (9, 1), (16, 8), (24, 2), (32, 8), (40, 8)]
    assert fields["workgroup"] == [threads, 1, 1]
    assert fields["group_segment_fixed_size"] == compiled.metadata.shared > 1
    assert (compiled.n_regs, compiled.n_spills) == (fields["vgpr_count"], 0)


def test_only_the_code_object_needs_a_linker(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(llvm, "_ROCM_PROGRAMS", str(tmp_path))
    compiled = compile_for("gfx90a")
    assert "s_endpgm" in compiled.asm["amdgcn"]
    with pytest.raises(FileNotFoundError, match=r"ld\.lld"):
        compiled.asm["hsaco"]


@pytest.mark.parametrize("arch", ["gfx1100", "sm_90", 90])
def test_another_gpu_is_refused_by_name(arch):
    with pytest.raises(ValueError, match="gfx90a or gfx942"):
        compile_for(arch)


def test_inline_ptx_is_refused_with_its_line():
    @triton.jit
    def kernel(out):
        tl.store(out, tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, True, 1))

    with pytest.raises(CompilationError, match=r"(?s)only an NVIDIA GPU.*test_code\.py:\d+.*%smid"):
        build(kernel, torch.int32)


@pytest.mark.parametrize(
    ("arch", "dtype", "rows", "instruction"),
    [
        ("gfx90a", torch.float16, 64, "f32_32x32x8f16"),
        ("gfx90a", torch.bfloat16, 16, "f32_16x16x16bf16_1k"),
        ("gfx90a", torch.float8_e5m2, 64, "f32_32x32x8bf16_1k"),
        ("gfx90a", torch.float32, 16, "f32_16x16x4f32"),
        ("gfx90a", torch.int8, 64, "i32_32x32x8i8"),
        ("gfx942", torch.float32, 64, "f32_32x32x4_xf32"),
        ("gfx942", torch.float64, 16, "f64_16x16x4_f64"),
        ("gfx942", torch.int8, 16, "i32_16x16x32_i8"),
    ],
)
def test_products_use_matrix_cores_and_wide_loads(arch, dtype, rows, instruction):
    compiled = build(matmul, *arguments(dtype, (rows, 64, 64), gather=False), arch=arch, num_warps=2)
    assert set(instructions(compiled, r"v_mfma_\w+")) == {f"v_mfma_{instruction}"}
    assert instructions(compiled, "global_load_dwordx4")
    assert compiled.n_spills == 0


def test_tiles_that_overflow_lds_are_refused():
    with pytest.raises(OutOfResources, match="shared memory"):
        build(matmul, *arguments(torch.float16, (128, 256, 128)), num_warps=8)


@pytest.mark.parametrize(
    ("arch", "dtype", "instruction"),
    [
        ("gfx90a", torch.float32, "add_f32"),
        ("gfx90a", torch.float16, "pk_add_f16"),
        ("gfx90a", torch.float64, "add_f64"),
        ("gfx90a", torch.bfloat16, "cmpswap"),
        ("gfx942", torch.bfloat16, "pk_add_bf16"),
        ("gfx942", torch.int64, "add_x2"),
    ],
)
def test_atomics_are_instructions_where_the_gpu_has_them(arch, dtype, instruction):
    compiled = build(add_tile, dtype, dtype, "relaxed", False, arch=arch)
    assert set(instructions(compiled, r"global_atomic_\w+")) == {f"global_atomic_{instruction}"}


def test_a_lock_orders_the_caches_and_all_the_waves():
    compiled = build(locked_sum, torch.int32, torch.float32)
    found = " ".join(instructions(compiled, r"global_(?:atomic|load|store)\w+|s_barrier|buffer_(?:inv|wbl2)"))
    assert re.search(
        r"cmpswap buffer_inv .*s_barrier .*global_load.* global_store\w+ s_barrier buffer_wbl2 \w+swap", found
    )


def test_every_wave_awaits_its_stores_before_a_lock_is_released():
    text = build(locked_sum, torch.int32, torch.float32).asm["amdgcn"]
    assert "vmcnt(0)" in text.rpartition("global_store")[2].partition("s_barrier")[0]


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint32, torch.int64])
def test_integers_of_24_bits_are_not_divided_as_floats(dtype):
    @triton.jit
    def kernel(x):
        at = x + tl.arange(0, 256)
        a, b = tl.load(at) & 0xFFFFFF, tl.load(at + 256) & 0xFFFF
        tl.store(at, a // b + (a >> 1) % (b & 255))

    assert not instructions(build(kernel, dtype), r"v_trunc_f32\w*")


@needs_tools
def test_no_text_of_the_users_reaches_llvm():
    @triton.jit
    def größe(x):
        tl.device_print('"} unreachable ; %s @größe', tl.load(x))
        tl.device_assert(tl.load(x) > 0, '"} unreachable')

    listings = build(größe, torch.float32, debug=True).asm
    assert "unreachable" not in listings["llir"]
    assert ("hidden_printf_buffer", 32, 8) in code_objects.check(listings["ttir"], listings["llir"])["args"]
