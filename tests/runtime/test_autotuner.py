"""`autotune` and `heuristics`."""

import copy
import itertools
import math
import os
import pty
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile.runtime import Autotuner
from rutile.runtime._race import race
from rutile.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def add_one(data, count, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= 64)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(data + at, tl.load(data + at, mask=at < count) + 1, mask=at < count)


@pytest.fixture(autouse=True)
def nothing_remembered(tmp_path, monkeypatch):
    monkeypatch.setenv("RUTILE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("rutile.runtime._race._BUDGET_SECONDS", 0.01)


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


def test_integer_helpers():
    assert [triton.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
    assert [triton.next_power_of_2(n) for n in (0, 1, 2, 3, 1024, 1025)] == [0, 1, 2, 4, 1024, 2048]


def test_what_trials_overwrite_is_restored_unasked(device):
    assert launch(triton.autotune(configs(16, 32, 128), ["count"])(add_one), 50, device) == list(range(1, 51))


@triton.jit
def partial_sums(source, targets, BLOCK: tl.constexpr):
    """Each candidate writes other places, and none reads them."""
    tl.store(targets[0] + tl.program_id(0), tl.sum(source.load([tl.program_id(0) * BLOCK])))


@pytest.mark.parametrize("options", [{}, {"do_bench": lambda call, quantiles: [call() or 1.0] * 3}])
def test_what_only_other_candidates_write_is_restored(options):
    def fit(arguments):
        arguments["source"].block_shape = [arguments["BLOCK"]]

    tuned = triton.autotune([triton.Config({"BLOCK": b}, pre_hook=fit) for b in (32, 8)], [], **options)(partial_sums)
    sums = torch.zeros(8)
    tuned[lambda meta: (64 // meta["BLOCK"],)](TensorDescriptor.from_tensor(torch.ones(64), [1]), (sums,))
    assert sums.sum() == 64


@triton.jit
def append(count, items, value, BLOCK: tl.constexpr):
    tl.store(items + tl.load(count), value)
    tl.store(count, tl.load(count) + 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.zeros(1, dtype=torch.int32).expand(3),
        lambda: torch.inference_mode()(torch.zeros)((), dtype=torch.int32),
        lambda: triton.reinterpret(torch.zeros(1, dtype=torch.int32), tl.uint32),
        lambda: np.zeros(1, np.int32),
    ],
)
def test_each_trial_finds_the_inputs_as_they_were(make):
    items = torch.zeros(2000, requires_grad=True)
    triton.autotune(configs(1, 2), [])(append)[(1,)](make(), items[:2], 5)
    assert (items[0], items.sum(), items._version) == (5, 5, 0)


def test_an_interrupt_leaves_the_arguments_as_they_were():
    data, calls = torch.zeros(8), itertools.count()

    def grid(meta):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return (1,)

    tuned = triton.autotune(configs(8, 16), ["count"])(add_one)
    with pytest.raises(KeyboardInterrupt):
        tuned[grid](data, 8)
    assert not data.any()
    tuned[grid](data, 8)
    assert data.tolist() == [1] * 8


def grids_asked_for(tuned, count=50):
    asked, data = [], torch.zeros(count)
    tuned[lambda meta: asked.append(meta["BLOCK"]) or (triton.cdiv(count, meta["BLOCK"]),)](data, count)
    assert data.tolist() == [1] * count
    return asked


def test_the_choice_is_remembered_on_disk(capsys, monkeypatch):
    monkeypatch.setenv("TRITON_PRINT_AUTOTUNING", "1")
    first, second = (triton.autotune(configs(16, 32), [])(add_one) for _ in range(2))
    assert set(grids_asked_for(first)) == {16, 32}
    assert f"best config selected: {first.best_config};" in capsys.readouterr().out
    assert grids_asked_for(second) == [first.best_config.kwargs["BLOCK"]]
    assert capsys.readouterr() == ("", "")
    changed = triton.jit(add_one.fn)
    changed._unsafe_update_src(add_one.src.replace("<= 64", "<= 65"))
    for kernel, blocks, count in [(add_one, (16, 64), 50), (add_one, (16, 32), 500), (changed, (16, 32), 50)]:
        assert len(grids_asked_for(triton.autotune(configs(*blocks), [])(kernel), count)) > 1


def test_a_remembered_choice_also_resets_to_zero():
    for _ in range(2):
        assert launch(triton.autotune(configs(16, 32), [], reset_to_zero=["data"])(add_one), 20) == [1] * 20


@pytest.mark.parametrize("cache_results", [False, True])
def test_the_users_timing_is_remembered_only_on_request(cache_results):
    bench = mock.Mock(side_effect=scripted(2, 1, 1, 2))
    for block in [32, 32 if cache_results else 16]:
        tuned = triton.autotune(configs(16, 32), ["count"], do_bench=bench, cache_results=cache_results)(add_one)
        assert launch(tuned, 50) == list(range(1, 51))
        assert tuned.best_config.kwargs == {"BLOCK": block}
    assert bench.call_count == (2 if cache_results else 4)


def test_hooks_surround_each_trial():
    seen = []
    hooks = {
        "pre_hook": lambda args, reset_only=False: seen.append((args["BLOCK"], reset_only)),
        "post_hook": lambda args, exception: seen.append(type(exception).__name__),
    }
    launch(triton.autotune(configs(128, 16), [], do_bench=scripted(1), **hooks)(add_one), 20)
    assert seen == [(128, False), "CompileTimeAssertionFailure", (16, False), "NoneType", (16, True)]


def test_a_subclass_may_time_or_run_in_its_own_way():
    class Widest(Autotuner):
        def _bench(self, *args, config, **meta):
            assert self.nargs["count"] == 50
            return [-config.kwargs["BLOCK"]]

    class Own(Autotuner):
        def run(self, *args, **kwargs):
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            best = min(self.prune_configs(kwargs), key=lambda config: self._bench(*args, config=config, **kwargs))
            return self.fn.run(*args, **kwargs, **best.all_kwargs())

    widest = Widest(add_one, add_one.arg_names, configs(16, 64, 32), ["count"], None, None)
    own = Own(add_one, add_one.arg_names, configs(16, 128), [], None, ["data"], warmup=1, rep=1)
    assert launch(widest, 50) == launch(copy.deepcopy(own), 50) == list(range(1, 51))
    assert widest.cache == {(50, "torch.int64", *["cpu"] * torch.cuda.is_available()): triton.Config({"BLOCK": 64})}


def test_a_wrapper_that_ignores_warmup():
    class Eager(triton.KernelInterface):
        fn, arg_names = add_one, add_one.arg_names

        def run(self, *args, grid, warmup, **kwargs):
            return self.fn[grid](*args, **kwargs)

    assert launch(triton.autotune(configs(16, 32), [])(Eager()), 50) == list(range(1, 51))


def test_threads_share_a_tuner():
    tuned, counts = triton.autotune(configs(16, 32), ["count"])(add_one), [16, 32, 48] * 8
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda count: launch(tuned, count), counts)) == [list(range(1, n + 1)) for n in counts]
    assert len(tuned.cache) == 3


def test_candidates_that_do_not_fit():
    tuned = triton.autotune([triton.Config({"BLOCK": 16}, num_warps=64), *configs(16, 128)], [])(add_one)
    launch(tuned, 20)
    assert [math.isinf(times[0]) for times in tuned.configs_timings.values()] == [True, False, True]
    with pytest.raises(triton.CompilationError, match="BLOCK <= 64"):
        launch(triton.autotune(configs(128, 256), [])(add_one), 20)


def test_mistakes_in_the_setup():
    with pytest.raises(ValueError, match="Conflicting meta-parameters: BLOCK"):
        triton.autotune(configs(16, 32), [])(add_one)[(1,)](torch.zeros(4), 4, BLOCK=8)
    with pytest.raises(ValueError, match="no parameter dta"):
        launch(triton.autotune(configs(16, 32), [], restore_value=["dta"])(add_one), 4)
    with pytest.raises(triton.TritonError, match="No valid autotuner configs"):
        launch(triton.autotune(configs(16, 32), [], {"early_config_prune": lambda *_, **__: []})(add_one), 4)


def test_hopeless_candidates_leave_early(monkeypatch):
    monkeypatch.setattr("rutile.runtime._race._BUDGET_SECONDS", 1000)
    runs = Counter()

    def measure(order):
        # The best has a slow first run, and every seventh run of each is disturbed.
        taken = [runs.update([ms]) or ms + 4 * (runs[ms] == 1) * (ms == 1) + ms * (runs[ms] % 7 == 0) for ms in order]
        return taken

    assert race([50, 2, 1.04, 1, 1.02], measure, lambda _: None)[0] == 1
    assert runs[50] == 1 < runs[2] < runs[1.04] < runs[1.02] == runs[1]


def test_progress_shows_on_a_terminal_and_is_erased():
    reader, writer = pty.openpty()
    with open(writer, "w") as terminal, open(reader, "rb", buffering=0) as screen:
        with mock.patch.object(sys, "stderr", terminal):
            launch(triton.autotune(configs(16, 32), [])(add_one), 20)
        os.write(writer, b"$")
        shown = b""
        while not shown.endswith(b"$"):
            shown += screen.read(4096)
    assert b"rutile: tuning add_one: compiled 2 of 2" in shown
    assert shown.split(b"\r")[-2].isspace()
