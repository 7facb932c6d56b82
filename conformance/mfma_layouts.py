"""Triton still chooses the layouts of MFMA that Rutile's are tested against.

Each line of the table has a GPU, a dtype, the extents m, n and k, the warps and Triton's `kpack`. Then comes what
Triton makes of that product: its instruction, how long a run of k each lane holds, and for the result and each factor
the row-major index to which each bit of a lane's number leads.
"""

import importlib.util
import re
from pathlib import Path
from unittest import SkipTest

from conformance._frame import Shard, main

TABLE = Path(__file__).parents[1] / "crates" / "rutile-gpu" / "src" / "matrix" / "triton_mfma.txt"


def chosen(arch: str, dtype: str, m: int, n: int, k: int, warps: int, kpack: int) -> str:
    global tl
    import triton
    import triton.language as tl
    from triton._C.libtriton import gluon_ir, ir
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def product(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, PRECISION: tl.constexpr):
        rows, columns, along = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, K)
        left, right = tl.load(a + rows * K + along[None, :]), tl.load(b + along[:, None] * N + columns)
        tl.store(out + rows * N + columns, tl.dot(left, right, input_precision=PRECISION))

    target, pointer = GPUTarget("hip", arch, 64), "*" + re.sub("^t?f", "fp", dtype)
    constants = {"M": m, "N": n, "K": k, "PRECISION": "tf32" if dtype == "tf32" else "ieee"}
    source = triton.compiler.ASTSource(product, {"a": pointer, "b": pointer, "out": "*fp32"}, constants)
    text = triton.compile(source, target, {"num_warps": warps, "kpack": kpack}).asm["ttgir"]
    found = re.search(r"amd_mfma<{version = (\d), warpsPerCTA = (.*?]), instrShape = (.*?]), isTransposed = true", text)
    spread, instruction = ([int(number) for number in re.findall(r"\d+", found[group])] for group in (2, 3))
    run, context = int(re.search(r"kWidth = (\d+)", text)[1]), ir.context()
    ir.load_dialects(context)
    builder = gluon_ir.GluonOpBuilder(context)
    sums = builder.get_amd_mfma_layout(
        int(found[1]), spread, instruction, True, [], [1, 1], 64 if dtype == "f64" else 32
    )
    factors = (builder.get_dot_operand_layout(side, sums, run) for side in (0, 1))
    lanes = (
        " ".join(str(row * shape[1] + column) for row, column in builder.to_linear_layout(layout, shape).lane_bases)
        for layout, shape in zip([sums, *factors], ([m, n], [m, k], [k, n]), strict=True)
    )
    return " | ".join([" ".join(map(str, [*instruction, run])), *lanes])


def run(shard: Shard) -> None:
    table = dict(line.split(" | ", 1) for line in TABLE.read_text().splitlines())
    for product in shard.choose(table):
        with shard.case(product):
            if not importlib.util.find_spec("triton"):
                raise SkipTest("Triton is not installed")
            arch, dtype, *numbers = product.split()
            assert (found := chosen(arch, dtype, *map(int, numbers))) == table[product], found


if __name__ == "__main__":
    main(run)
