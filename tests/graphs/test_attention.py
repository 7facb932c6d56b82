"""Attention stays whole, and loses a mask that is proved all true or causal."""

import pytest
import torch
from rutile.torch import host
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attention

ATTENTION = torch.ops.aten.scaled_dot_product_attention.default


@pytest.fixture
def calls(monkeypatch):
    """How each call that plans make of attention is masked."""
    seen = []

    def record(query, key, value, mask, dropout, is_causal, **keywords):
        seen.append("given" if mask is not None else "causal" if is_causal else "none")
        return attention(query, key, value, mask, dropout, is_causal, **keywords)

    monkeypatch.setitem(host._BINDINGS, ATTENTION, record)
    return seen


def heads(length, device, count=2):
    return torch.randn(3, length, count, 8, device=device).transpose(1, 2)


RECOGNISED = {
    "all true": (lambda row, column: (row >= 0) & (column >= 0), "none"),
    "lower triangle": (lambda row, column: column <= row, "causal"),
    "strictly below the next": (lambda row, column: row + 1 > column, "causal"),
}
NEAR_MISSES = {
    "one ahead": lambda row, column: column <= row + 1,
    "upper triangle": lambda row, column: column >= row,
    "window": lambda row, column: (column <= row) & (column > row - 5),
    "all but one": lambda row, column: row * column != 25,
    "causal but for one": lambda row, column: (column <= row) & ((row != 5) | (column != 0)),
    "added as numbers": lambda row, column: (column <= row).float(),
}


def attend_under(masks):
    def fn(query, key, value):
        rows, columns = (torch.arange(tensor.shape[2], device=query.device) for tensor in (query, key))
        built = [mask(rows[:, None], columns).expand(query.shape[0], 1, -1, -1) for mask in masks]
        return [attention(query, key, value, mask).transpose(1, 2).flatten(2) for mask in built]

    return fn


@pytest.mark.parametrize("dynamic", [False, True])
def test_needless_masks_are_dropped(fused, calls, device, dynamic):
    masks, kinds = zip(*RECOGNISED.values(), strict=True)
    report = fused(attend_under(masks), *(heads(6, device) for _ in range(3)), dynamic=dynamic, rtol=1e-4, atol=1e-4)
    assert set(calls) == set(kinds)
    assert not report.kernels


def test_a_dropped_mask_costs_no_copy(fused, native, monkeypatch):
    def fn(x):
        # No fused kernel takes a mask of three axes, so the trace has the strides of the written-out formula.
        mask = (torch.arange(6, device=x.device) >= 0)[:, None].expand(2, 6, 6)
        return attention(x, x, x, mask).transpose(1, 2).reshape(3, 6, 16)

    monkeypatch.delattr(host.Host, "copy")
    assert not fused(fn, heads(6, native), rtol=1e-4, atol=1e-4).kernels


def test_strides_that_show_are_eager_modes(check, native):
    def fn(x):
        mask = (torch.arange(6, device=x.device) >= 0)[:, None].expand(2, 6, 6)
        return attention(x, x, x, mask), attention(x, x, x, mask).view(6, 6, 8)

    check(fn, heads(6, native), rtol=1e-4, atol=1e-4)


def test_near_misses_are_kept(check, calls, device):
    check(attend_under(list(NEAR_MISSES.values())), *(heads(6, device) for _ in range(3)), rtol=1e-4, atol=1e-4)
    assert calls == ["given"] * len(NEAR_MISSES)


@pytest.mark.parametrize("dynamic", [False, True])
def test_more_keys_than_queries(check, device, dynamic):
    def fn(query, key, value):
        past = key.shape[2] - query.shape[2]
        return attend_under([lambda row, column: column <= row + past, torch.ge])(query, key, value)

    check(fn, heads(4, device), heads(7, device), heads(7, device), dynamic=dynamic, rtol=1e-4, atol=1e-4)


def test_a_mask_from_an_input_is_kept(check, calls, device):
    query, mask = heads(6, device), torch.ones(6, 6, dtype=torch.bool, device=device)
    check(lambda x, mask: attention(x, x, x, mask) + 1, query, mask, then=[(query, mask.triu())], rtol=1e-4, atol=1e-4)
    assert calls == ["given", "given"]


def test_keywords_and_shared_heads(fused, native):
    def fn(query, key):
        repeated = key[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)
        return (
            attention(query, key, key, is_causal=True, scale=0.3, enable_gqa=True),
            attention(query=query, key=repeated, value=repeated * 2),
            attention(query, repeated, repeated, is_causal=True),
            attention(query, key.repeat(1, 2, 1, 1), repeated),
            attention(query[0], query[0], query[0]),
        )

    fused(fn, heads(6, native, count=4), heads(6, native), rtol=1e-4, atol=1e-4)


def test_a_choice_of_kernel_inside_the_function_holds(check, calls, native):
    def fn(x):
        with sdpa_kernel(SDPBackend.MATH):
            return attention(x, x, x)

    assert "aten.bmm.default" in check(fn, heads(6, native)).library_calls
    assert not calls


def test_batching_is_left_to_pytorch(check, native):
    check(lambda x: torch.vmap(attention)(x, x, x), heads(6, native))


def test_dropout_zeroes_some_weights_and_scales_the_rest(native):
    """Values that are the identity give the weights themselves."""
    x, identity = heads(8, native), torch.eye(8, device=native).repeat(3, 2, 1, 1)
    dropped = torch.compile(lambda x, v: attention(x, x, v, dropout_p=0.5), backend="rutile", fullgraph=True)
    torch.manual_seed(1)
    first, second = dropped(x, identity), dropped(x, identity)
    torch.testing.assert_close(first, 2 * attention(x, x, identity) * (first != 0))
    assert 0.35 < (first == 0).float().mean() < 0.65
    assert not torch.equal(first, second)
    torch.manual_seed(1)
    assert torch.equal(first, dropped(x, identity))
