"""Which launches get clusters, tensor stores and particular instructions."""

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile import _rutile
from rutile._testing import host_executor

from tests.kernels import test_pipelines as cases
from tests.kernels.test_arithmetic import shifted_out


@pytest.fixture
def launched(monkeypatch, tmp_path):
    """Gives the PTX of all that a check launches on a simulated Hopper."""

    def launched(check, *args, **options):
        monkeypatch.setenv("RUTILE_DUMP_DIR", str(tmp_path))
        with host_executor("sm_90"):
            _rutile.forget_compiled()
            check("cpu", *args, **options)
        return "".join(path.read_text() for path in tmp_path.glob("*.ptx"))

    return launched


@pytest.mark.parametrize(
    ("mnk", "band", "shares"),
    [
        ((128, 64, 1040), 2, True),
        ((128, 64, 1040), 1, True),
        ((128, 96, 1040), 2, True),
        ((192, 64, 1040), 2, False),
        ((128, 96, 1040), 1, False),
        ((128, 64, 128), 2, False),
    ],
)
def test_neighbours_with_one_operand_and_a_long_loop_make_a_cluster(launched, mnk, band, shares):
    ptx = launched(cases.check_banded, mnk, band=band, rows=cases.ROWS)
    assert ("multicast" in ptx, "reqnctapercluster" in ptx) == (shares, shares)


def test_few_programs_and_large_tiles_make_no_cluster(launched):
    assert "multicast" not in launched(cases.check_banded, (128, 64, 1040))
    large = {"block": (64, 128, 128), "rows": cases.ROWS, "num_stages": 4}
    assert "multicast" not in launched(cases.check_banded, (128, 128, 2048), **large)


@pytest.mark.parametrize(("depth", "rows", "slots"), [(1040, 1, 8), (1040, 133, 3), (512, 1, 3)])
def test_a_long_loop_of_few_programs_loads_further_ahead(launched, depth, rows, slots):
    assert launched(cases.check_banded, (64, 32, depth), rows=rows).count("mbarrier.init") == 4 * slots


@pytest.mark.parametrize(("columns", "is_copied"), [(48, True), (43, False)])
def test_a_copy_stores_no_row_that_ends_within_a_vector(launched, columns, is_copied):
    assert ("bulk_group" in launched(cases.check_banded, (64, columns, 96), flipped="b")) == is_copied


@pytest.mark.parametrize("flipped", ["", "b"])
def test_padded_columns_are_neither_copied_nor_multiplied(launched, flipped):
    ptx = launched(cases.check_banded, (64, 192, 128), block=(64, 192, 64), flipped=flipped)
    assert "m64n192k16" in ptx and "m64n256" not in ptx and "cp.async.cg" not in ptx and "ld.global" not in ptx


@pytest.mark.parametrize(("programs", "shares"), [(4, True), (3, False)])
def test_persistent_programs_make_clusters_if_they_pair_off(launched, programs, shares):
    assert ("multicast" in launched(cases.check_persistent, programs, 1024)) == shares


@pytest.mark.parametrize(("shift", "is_copied"), [(0, True), (-5, False)])
def test_a_tile_that_starts_in_its_tensor_is_stored_by_a_copy(launched, shift, is_copied):
    ptx = launched(cases.check_persistent, 2, 64, shift=shift)
    assert ("stmatrix" in ptx, "bulk_group" in ptx, "st.global" not in ptx) == (is_copied,) * 3


@triton.jit
def product_then(a, out, flag, K, AFTER: tl.constexpr, SIZE: tl.constexpr):
    i, j, k = tl.arange(0, SIZE[0])[:, None], tl.arange(0, SIZE[1])[None, :], tl.arange(0, 64)
    for tile in range(tl.program_id(0), K):
        acc = tl.zeros(SIZE, tl.float32)
        for done in range(0, K, 64):
            acc = tl.dot(tl.load(a + i * K + done + k[None, :]), tl.load(a + j * K + done + k[:, None]), acc)
        tl.store(out + (tile * SIZE[0] + i) * SIZE[1] + j, acc)
    if AFTER == "read":
        tl.store(flag, tl.load(out))
    elif AFTER == "signal":
        tl.atomic_add(flag, 1.0, sem="release")


@pytest.mark.parametrize(
    ("after", "size", "is_copied"),
    [("", (128, 64), True), ("read", (128, 64), False), ("signal", (128, 64), False), ("", (128, 256), False)],
)
def test_a_store_runs_on_only_if_nothing_awaits_it_and_the_rings_keep_their_room(build, after, size, is_copied):
    tensors = torch.empty(64, dtype=torch.float16), torch.empty(64), torch.empty(64)
    code = build(product_then, *tensors, 4096, after, size, num_warps=8, may_spill=size[1] == 256)
    assert code.count("tile.mbarrier") > 0
    assert (code.count("bulk_group") > 0) == is_copied


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_the_assembler_sees_no_shift_by_the_whole_width(build, dtype):
    code = build(shifted_out, torch.empty(64, dtype=dtype), 8 * dtype.itemsize)
    assert code.count(r"sh[lr]\.[bsu](32|64) .*, \1;") == 0 < code.count("shr")


@triton.jit
def square(a, out, PRECISION: tl.constexpr):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    x = tl.load(a + at).to(tl.float32)
    tl.store(out + at, tl.dot(x, x, input_precision=PRECISION))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_tf32x3_is_three_products_on_tensor_cores(build, arch):
    one, three = (build(square, *torch.empty(2, 64), precision, arch=arch) for precision in ("tf32", "tf32x3"))
    assert three.count(r"mma\S+tf32") == 3 * one.count(r"mma\S+tf32") > 0


@pytest.mark.parametrize(("arch", "pairs"), [("sm_80", 0), ("sm_89", 16), ("sm_90", 16)])
def test_fp8_is_converted_two_lanes_at_a_time(build, arch, pairs):
    a, out = torch.empty(64, dtype=torch.float8_e4m3fn), torch.empty(64, dtype=torch.float8_e5m2)
    code = build(square, a, out, "tf32", arch=arch)
    assert (code.count(r"f16x2\.e4m3x2"), code.count(r"e5m2x2\.f32")) == (pairs, pairs)
