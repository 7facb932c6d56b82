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
