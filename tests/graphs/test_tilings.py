"""Kernels whose tiles or indices depend on their sizes keep eager mode's results on each side of a threshold."""

import math

import pytest
import torch
import torch.nn.functional as F

from .conftest import ON_GPUS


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


@ON_GPUS
@pytest.mark.parametrize(("sizes", "axis"), [((7, 20000), 1), ((7, 33000), 1), ((4200, 7), 0)], ids=str)
@pytest.mark.parametrize("dynamic", [False, True])
def test_softmax_and_variance_of_what_a_gpu_holds_or_cuts(fused, device, sizes, axis, dynamic):
    x = torch.randn(sizes, device=device)
    rows = x.movedim(axis, 1)
    rows[0] += 1000
    rows[1, :4100], rows[1, 4100:] = -math.inf, rows[1, 4100:] - 300
    rows[2], rows[3, -1], rows[4, 5], rows[5, -1] = -math.inf, math.inf, math.nan, 80

    def fn(x):
        return x.softmax(axis), x.log_softmax(axis), x.logsumexp(axis), x.var(axis)

    fused(fn, x, then=[(x.narrow(axis, 0, 3001).contiguous(),)] * dynamic, dynamic=dynamic, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("length", [16_000, 500_000])
def test_a_running_sum_on_the_cpu_does_not_drift(length):
    x = torch.full((2, length), 0.1)
    got = torch.compile(lambda x: x.cumsum(1), backend="rutile")(x)
    torch.testing.assert_close(got.double(), x.double().cumsum(1), rtol=1e-7, atol=0)


@pytest.mark.parametrize("columns", [3, 130])
def test_a_sum_on_the_cpu_does_not_drift_far_past_its_first_size(columns):
    fn = torch.compile(lambda x: (x.mean(0), x.mean()), backend="rutile")
    for rows in 10, 11, 300_000:
        for mean in fn(torch.full((rows, columns), 0.1)):
            torch.testing.assert_close(mean, torch.full_like(mean, 0.1), rtol=2e-6, atol=0)


@ON_GPUS
def test_a_cut_variance_keeps_its_digits_under_a_large_mean(device):
    x = (torch.arange(640.0)[:, None] / 640 + 1e4 + torch.randn(640, 64) / 100).to(device)
    got = torch.compile(lambda x: x.var(0), backend="rutile")(x)
    torch.testing.assert_close(got.double(), x.double().var(0), rtol=2e-4, atol=0)


@ON_GPUS
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_norms_of_many_pixels(fused, device, layout):
    def fn(x):
        return F.batch_norm(x, None, None, training=True), F.group_norm(x, 1), x.var()

    x = torch.randn(3, 4, 110, 101, device=device) * torch.arange(1, 111, device=device)[:, None] + 50
    fused(fn, x.contiguous(memory_format=layout), rtol=1e-4, atol=1e-4)


@ON_GPUS
@pytest.mark.parametrize(("width", "stride"), [(16, 1), (14, 1), (24, 2)])
def test_a_thread_takes_several_points_of_a_stencil(fused, device, width, stride):
    def fn(x, weight):
        return F.conv2d(x.permute(0, 3, 1, 2), weight, None, (1, stride), (1, 2), groups=72).relu()

    given = [torch.randn(sizes, device=device).half() for sizes in [(5, 125, width, 72), (72, 1, 3, 5)]]
    assert not fused(fn, *given, rtol=5e-3, atol=2e-2).library_calls
