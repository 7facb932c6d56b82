"""Kernels whose tiles or indices depend on their sizes keep eager mode's results on each side of a threshold."""

import pytest
import torch
import torch.nn.functional as F


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_upsampling_by_whole_and_other_factors(fused, native, mode):
    def fn(x):
        return [F.interpolate(x, size, mode=mode) for size in [(82, 141), (287, 95)]]

    fused(fn, torch.randn(1, 2, 41, 47, device=native), rtol=0, atol=0)


def test_upsampling_by_a_whole_factor_reads_no_indices(fused, native):
    assert len(fused(lambda x: F.interpolate(x, scale_factor=2), torch.randn(1, 2, 9, 40, device=native)).kernels) == 1


@pytest.mark.parametrize("sizes", [(3, 70001), (2100, 9), (40, 9000)], ids=str)
def test_long_rows_and_columns(fused, native, sizes):
    def fn(x):
        return x.sum(0), x.softmax(0), x.var(1), x.softmax(1), x.argmax(0), x.cumsum(1), (x[:, :1] + x[0]).amax(1)

    fused(fn, torch.randn(sizes, device=native), rtol=1e-3, atol=1e-3)
