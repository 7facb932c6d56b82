"""What a kernel prints, and the refusal of inline assembly."""

import pytest
import torch
from rutile import _testing

from .writer import Writer


def test_the_processor_prints_what_the_interpreter_does(run_here, capfd):
    w = Writer()
    shape = (3, 1, 11)
    number = w.op("sub", w.op("mul", w.index(shape, 0), 100), w.index(shape, 2))
    for dtype in ("bool", "i8", "u16", "i64", "f16", "f32"):
        w.inst('print " x: "', [w.cast(number, dtype)])
        w.inst('print " bits: " hex', [w.cast(number, dtype)])
    w.inst('print " 100%s \\"é\\" "', [w.const(7)])
    w.inst('print " pointer: "', [w.param("*f32")])
    w.inst('print " alone"', [])
    data, printed = torch.zeros(1), []
    for executor in ("cpu", "interpreter"):
        with _testing.host_executor(executor):
            run_here(w.text(), (1, 2), [data])
        printed.append(capfd.readouterr().out.splitlines())
    assert printed[0] == printed[1]
    assert {
        "pid (0, 1, 0) idx (2, 0,  3) x: 197.000000",
        "pid (0, 0, 0) idx (0, 0, 10) x: -10",
        "pid (0, 0, 0) idx (0, 0,  1) bits: 0xffff",
        'pid (0, 0, 0) idx () 100%s "é" 7',
        "pid (0, 1, 0) alone",
    } <= set(printed[0])


@pytest.mark.parametrize("executor", ["cpu", "interpreter"])
def test_inline_assembly_is_refused(executor):
    w = Writer()
    w.store(w.param("*i32"), w.value('assembly "mov.u32 $0, %laneid;" "=r" 1 pure', [], "i32", ()))
    with _testing.host_executor(executor), pytest.raises(Exception, match="only an NVIDIA GPU"):
        _testing.run_ir(w.text(), (1,), [torch.zeros(1, dtype=torch.int32)])
