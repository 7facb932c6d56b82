import pytest

from .random_kernels import PROGRAMS, RandomKernel

SEEDS = {"host": range(100), "avx2": range(100, 130), "generic": range(130, 150), "neon": range(150, 180)}


@pytest.mark.parametrize("part", range(10))
def test_random_kernels_agree_with_the_interpreter(part, processor, agree):
    for seed in SEEDS[processor][part::10]:
        print("seed", seed)
        kernel = RandomKernel(seed)
        agree(kernel.text(), (PROGRAMS,), kernel.arguments)
