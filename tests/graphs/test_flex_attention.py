"""`flex_attention` is one kernel that keeps eager mode's results, and runs in pieces where it cannot be that."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
GPUS = ["simulator90", *["cuda"] * torch.cuda.is_available()]
ON_CPU = pytest.mark.parametrize("executor", ["cpu"], indirect=True)


def heads(count, length, device="cpu", dtype=torch.float32, width=16):
    return torch.randn(2, length, count, width, device=device).to(dtype).transpose(1, 2)


def attending(report):
    """The kernels that attend, which must hold the scores themselves."""
    kernels = [kernel for kernel in map(str, report.kernels) if "attend" in kernel or "scores" in kernel]
    assert all("attend" in kernel for kernel in kernels), report
    return kernels


@pytest.mark.parametrize("executor", ["cpu", "simulator", *GPUS], indirect=True)
@pytest.mark.parametrize("dtype", [torch.float32, torch.half], ids=str)
def test_modified_scores_under_a_block_mask(fused, device, dtype):
    slopes, documents = torch.rand(2, device=device) / 8, torch.arange(150, device=device) // 70

    def capped(score, batch, head, row, column):
        return (score / 3).tanh() * 3 + slopes[head] * (column - row) + score * batch

    def shows(batch, head, row, column):
        return (row > column) & (documents[row] == documents[column])

    def fn(query, key, value):
        return flex_attention(query, key, value, capped, mask, enable_gqa=True) + 1

    mask = create_block_mask(shows, None, None, 150, 150, device=device, BLOCK_SIZE=64)
    given = [heads(count, 150, device, dtype) for count in (2, 1, 1)]
    tolerance = CLOSE if dtype == torch.float32 else {"rtol": 5e-3, "atol": 5e-3}
    assert len(attending(fused(fn, *given, **tolerance))) == 1


@ON_CPU
@pytest.mark.parametrize("block", [16, (128, 64), 100])
def test_any_blocks_for_each_batch_and_head(fused, executor, block):
    def shows(batch, head, row, column):
        return ((row - column).abs() < 20 + 30 * head) | (column < 70 * batch)

    mask = create_block_mask(shows, 2, 3, 130, 270, device="cpu", BLOCK_SIZE=block)
    given = heads(3, 130), heads(3, 270), heads(3, 270, width=24)
    assert len(attending(fused(lambda *given: flex_attention(*given, block_mask=mask), *given, **CLOSE))) == 1


@ON_CPU
@pytest.mark.parametrize("dynamic", [False, True])
def test_no_block_mask(fused, executor, dynamic):
    def fn(query, key):
        query, key = query[..., :8], key[..., :8]
        causal = flex_attention(query, key, key, lambda score, b, h, row, column: score.where(row > column, -math.inf))
        return (
            causal,
            flex_attention(query, key, key, scale=2.0),
            flex_attention(query, key, key, lambda s, b, h, row, column: column / 9),
        )

    then = [(heads(2, 9), heads(2, 131))] * dynamic
    fused(fn, heads(2, 70), heads(2, 33), then=then, dynamic=dynamic, **CLOSE)


@pytest.mark.parametrize("executor", ["cpu", *GPUS], indirect=True)
def test_blocks_that_are_not_listed_are_skipped(device):
    """Eager mode ignores the lists. A NaN among the values of a dead block shows whether it was read."""
    query, key, value = (heads(1, 256, device, torch.half) for _ in range(3))
    counts, places = torch.tensor([[[1, 1]]], device=device), torch.tensor([[[[1, 0], [1, 0]]]], device=device)
    mask = BlockMask.from_kv_blocks(counts.int(), places.int())
    expected = F.scaled_dot_product_attention(query, key[:, :, 128:], value[:, :, 128:])
    value[:, :, :128] = math.nan
    got = torch.compile(flex_attention, backend="rutile")(query, key, value, block_mask=mask)
    torch.testing.assert_close(got, expected, rtol=5e-3, atol=5e-3)


@ON_CPU
def test_an_index_that_is_read_is_checked(fused, executor):
    def fn(query, table, buckets):
        return flex_attention(query, query, query, lambda score, b, h, row, column: score + table[buckets[row, column]])

    query, table, buckets = heads(2, 70), torch.randn(5), torch.randint(5, (70, 70))
    assert len(attending(fused(fn, query, table, buckets, **CLOSE))) == 1
    buckets[69, 68] = 5
    with pytest.raises(IndexError):
        torch.compile(fn, backend="rutile")(query, table, buckets)


@ON_CPU
def test_a_table_read_at_fixed_places(fused, executor):
    def fn(query, table, layer):
        def biased(score, batch, head, row, column):
            return score * table[head, 0, 1] + table[1, head, layer] * column + table[head, 2][row % 3]

        return flex_attention(query, query, query, biased)

    assert len(attending(fused(fn, heads(2, 40), torch.rand(2, 3, 3), torch.tensor(2), **CLOSE))) == 1


@ON_CPU
def test_a_query_that_batches_and_heads_share(fused, executor):
    fused(lambda query, key: flex_attention(query.expand_as(key), key, key), torch.randn(40, 16), heads(2, 40), **CLOSE)


@ON_CPU
def test_what_cannot_be_fused_runs_in_pieces(check, executor):
    mask = create_block_mask(lambda batch, head, row, column: row > column, None, None, 40, 40, "cpu", BLOCK_SIZE=16)
    weights = torch.rand(3)

    def folded(score, batch, head, row, column):
        return (score * weights).amax()

    report = check(lambda query: flex_attention(query, query, query, folded, mask), heads(2, 40), **CLOSE)
    assert "rutile.attend" in str(report.fallbacks)


def test_autocast_and_the_sums_of_weights(check, native):
    def fn(query):
        with torch.autocast(native.type, torch.bfloat16):
            return flex_attention(query, query, query)

    check(fn, heads(2, 40, native), rtol=3e-2, atol=3e-2)
    if native.type == "cuda":
        check(lambda query: flex_attention(query, query, query, return_lse=True), heads(2, 40, native), **CLOSE)
