"""PTX for each generation of GPU, and kernels that no GPU can take."""

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile.errors import CompilationError, OutOfResources


@triton.jit
def double(x, N: tl.constexpr = 256, POLICY: tl.constexpr = ""):
    at = x + tl.arange(0, N)
    tl.store(at, tl.load(at, eviction_policy=POLICY) * 2, eviction_policy=POLICY)


@pytest.mark.parametrize(
    ("arch", "target", "version"),
    [
        ("sm_80", "sm_80", "7.0"),
        ("sm_86", "sm_86", "7.1"),
        ("sm_87", "sm_87", "7.4"),
        ("sm_89", "sm_89", "7.8"),
        ("sm_90", "sm_90", "7.8"),
        ("sm_103", "sm_100", "8.6"),
        ("sm_121", "sm_120", "8.7"),
    ],
)
def test_target_is_the_newest_known_in_its_first_version_of_ptx(build, arch, target, version):
    code = build(double, torch.empty(1, dtype=torch.bfloat16), arch=arch)
    assert code.ptx.startswith(f".version {version}\n.target {target}\n")


@pytest.mark.parametrize("policy", ["evict_first", "evict_last"])
def test_eviction_policy_raises_the_version(build, policy):
    code = build(double, torch.empty(1), POLICY=policy, arch="sm_80")
    assert code.ptx.startswith(".version 7.4\n")
    assert code.count(f"L1::{policy}") == 2


@triton.jit
def transposed(x, N: tl.constexpr):
    at = x + tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(at, tl.load(at).T)


@pytest.mark.parametrize(
    ("kernel", "options", "error", "message"),
    [
        (double, {"N": 1 << 20}, CompilationError, "smaller block or more warps"),
        (transposed, {"N": 256, "num_warps": 32}, OutOfResources, "shared memory"),
    ],
)
def test_what_a_gpu_cannot_take_is_refused(build, kernel, options, error, message):
    with pytest.raises(error, match=message):
        build(kernel, torch.empty(1), **options)


@triton.jit
def cleared_in_a_loop(x, N: tl.constexpr):
    at = x + tl.arange(0, N)
    while tl.load(x) > 1:
        tl.store(at, 0)


@pytest.mark.parametrize(
    ("kernel", "size", "warps", "threads"),
    [
        (double, 1 << 15, 16, 512),
        (double, 1 << 14, 4, 512),
        (double, 1 << 16, 4, 1024),
        (cleared_in_a_loop, 1 << 16, 16, 512),
    ],
)
def test_crowded_threads_get_company(build, kernel, size, warps, threads):
    code = build(kernel, torch.empty(1), N=size, num_warps=warps)
    assert f".reqntid {threads}\n{{" in code.ptx
