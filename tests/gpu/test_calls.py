"""Inline assembly and printing, whose text is the user's."""

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile._testing import host_executor
from rutile.errors import CompilationError


@triton.jit
def assembled(x, out, TEXT: tl.constexpr, CONSTRAINTS: tl.constexpr, PACK: tl.constexpr, PURE: tl.constexpr = True):
    at = tl.arange(0, 1000)
    dtype: tl.constexpr = out.dtype.element_ty
    tl.store(out + at, tl.inline_asm_elementwise(TEXT, CONSTRAINTS, [tl.load(x + at)], dtype, PURE, PACK))


@pytest.mark.parametrize(
    ("source", "result", "text", "constraints", "pack"),
    [
        (torch.int8, torch.int8, "and.b32 $0, $1, 0x1f1f1f1f;", "=r, r", 4),
        (torch.float16, torch.float32, "cvt.f32.f16 $0, $1;", "=f,h", 1),
        (torch.float32, torch.float16, "cvt.rn.f16x2.f32 $0, $2, $1;", "=r,f,f", 2),
        (torch.float32, torch.uint8, "cvt.rn.satfinite.e4m3x2.f32 $0, $2, $1;", "=h,r,r", 2),
        (torch.int64, torch.bool, "setp.eq.s64 ${0}, ${1}, 7;", "=b,l,~{memory}", 1),
        (torch.int32, torch.int32, ".reg .b32 %r<99>; mov.b32 %r1, 1; add.s32 $0, $0, %r1; // no line end", "=r,0", 1),
        (torch.int32, torch.int32, "bra $$done${:uid}; $$done${:uid}: mov.b32 $0, $1;", "=&r,r", 1),
    ],
)
def test_each_group_of_lanes_gets_a_copy_of_the_text(build, source, result, text, constraints, pack):
    assert build(assembled, source, result, text, constraints, pack).count(r"\.reg \S+ \$operand0;") == 8 // pack


def test_assembly_with_effects_skips_padding_and_keeps_its_place(build):
    code = build(assembled, torch.int32, torch.int32, "mov.b32 $0, $1;", "=r,r", 1, False)
    assert code.count(r"@!%p\d+ bra \$L\d+;\s+{") > 0
    assert code.outline() == "load barrier store"
    assert code.count(r"bar\.sync") == 2


@pytest.mark.parametrize(
    ("text", "constraints", "pack", "problem"),
    [
        ("mov.b32 $0, $2;", "=r,r", 1, r"names `\$2`, but has 2 operands"),
        ("mov.b32 $0, $x;", "=r,r", 1, r"write `\$\$`"),
        ("mov.b32 $0, $1; // \u00e9", "=r,r", 1, "ASCII"),
        ("", "=r,v", 1, 'constraint "v"'),
        ("", "r,=r", 1, "outputs before its inputs"),
        ("", "=r,r", 2, "fill 2 registers"),
        ("", "=h,r", 1, "32 bits of i32 in a register of 16"),
        ("", "=r,n", 1, "only at run time"),
    ],
)
def test_assembly_that_makes_no_sense_is_refused_with_its_line(build, text, constraints, pack, problem):
    with pytest.raises(CompilationError, match=rf"(?s){problem}.*test_calls\.py:\d+"):
        build(assembled, torch.int32, torch.int32, text, constraints, pack)


@triton.jit
def talkative(x):
    tile = tl.load(x + tl.arange(0, 12)).reshape(3, 4)
    tl.device_print('"}; exit; // 100%s', tile, tile.to(tl.int8), tile > 0)
    tl.device_print("bits", tl.sum(tile).to(tl.float16), hex=True)
    tl.device_print("done")


def test_a_label_stays_text(build):
    code = build(talkative, torch.float32)
    assert code.count("call .*vprintf") == 5
    assert not code.count("exit")


def test_printed_lines_are_the_interpreters(capfd):
    printed = []
    for executor in ("interpreter", "sm_80", "gfx942"):
        with host_executor(executor):
            talkative[(2,)](torch.arange(12.0) - 5.5)
        printed.append(sorted(capfd.readouterr().out.splitlines()))
    assert printed[0] == printed[1] == printed[2] != []
