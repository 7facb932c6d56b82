"""`autotune`, `heuristics` and `do_bench`."""

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile.testing import do_bench


@triton.jit
def add_one(data, count, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= 64)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(data + at, tl.load(data + at, mask=at < count) + 1, mask=at < count)


def configs(*blocks):
    return [triton.Config({"BLOCK": block}) for block in blocks]


def launch(kernel, count, device="cpu"):
    data = torch.arange(count, device=device)
    kernel[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](data, count)
    return data.tolist()


def scripted(*times):
    """A stand-in for `do_bench` that gives these times in turn."""
    remaining = iter(times)

    def bench(call, quantiles):
        call()
        return [next(remaining)] * len(quantiles)

    return bench


def test_the_fastest_config_is_kept_for_each_key():
    bench = scripted(2, 1, 1, 2)
    tuned = triton.autotune(configs(16, 32, 128), ["count"], restore_value=["data"], do_bench=bench)(add_one)
    for count, block in [(50, 32), (50, 32), (20, 16), (50, 32)]:
        assert launch(tuned, count) == list(range(1, count + 1))
        assert tuned.best_config.kwargs == {"BLOCK": block}


def test_reset_to_zero_with_real_timing(device):
    tuned = triton.autotune(configs(16, 32), ["count"], reset_to_zero=["data"])(add_one)
    assert launch(tuned, 20, device) == [1] * 20


def test_pruning():
    pruning = {
        "early_config_prune": lambda configs, named, **_: [c for c in configs if c.kwargs["BLOCK"] < named["count"]],
        "perf_model": lambda BLOCK, **_: -BLOCK,
        "top_k": 2,
    }
    tuned = triton.autotune(configs(4, 8, 16, 64), [], pruning, restore_value=["data"], do_bench=scripted(2, 1))(
        add_one
    )
    assert launch(tuned, 20) == list(range(1, 21))
    assert tuned.best_config.kwargs == {"BLOCK": 8}


def test_heuristics():
    kernel = triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["count"])})(add_one)
    assert launch(kernel, 20) == list(range(1, 21))
    with pytest.raises(triton.CompilationError):
        launch(kernel, 65)


def test_do_bench_gives_ordered_quantiles():
    low, middle, high = do_bench(lambda: torch.ones(9).sum(), warmup=1, rep=5, quantiles=[0.1, 0.5, 0.9])
    assert 0 < low <= middle <= high
    with pytest.raises(ValueError, match="return_mode"):
        do_bench(print, return_mode="mode")


def test_integer_helpers():
    assert [triton.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
    assert [triton.next_power_of_2(n) for n in (0, 1, 2, 3, 1024, 1025)] == [0, 1, 2, 4, 1024, 2048]
