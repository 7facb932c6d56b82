"""`knobs`, and the hooks around compiles and launches."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile import knobs


def put_source(out, value, TIMES: tl.constexpr = 1, DTYPE: tl.constexpr = tl.int32):
    assert value != 13, "unlucky"
    tl.store(out, (value * 1.5 + 1).to(DTYPE) * TIMES)


@pytest.fixture
def put():
    direct = vars(triton.JITFunction)["_direct_run"]
    with knobs.runtime.scope(), knobs.language.scope():
        yield triton.jit(put_source)
    triton.JITFunction._direct_run = direct


def test_launch_hooks_see_the_metadata(put):
    seen, out = [], torch.zeros(1)
    put.launch_metadata = lambda grid, metadata, args: {"grid": grid, "warps": metadata.num_warps, **args}
    knobs.runtime.launch_enter_hook = knobs.HookChain()
    knobs.runtime.launch_enter_hook.add(lambda metadata: seen.append(metadata.get()))
    knobs.runtime.launch_exit_hook = lambda _: seen.append(out.item())
    kernel = put[lambda meta: (meta["TIMES"],)](out, 2, TIMES=3, num_warps=2)
    kernel[(1,)](out, 4)
    assert [seen[0][name] for name in ("name", "grid", "warps", "value")] == ["put_source", (3,), 2, 2]
    assert (seen[1], seen[2]["value"], seen[3]) == (12, 4, 21)


def test_a_hook_before_each_run(put):
    seen = []
    put[(1,)](torch.zeros(1), 2)
    put.add_pre_run_hook(lambda out, value, **_: seen.append(value))
    put[(1,)](torch.zeros(1), 3)
    assert seen == [3]


def test_what_a_compile_hook_is_told_can_be_preloaded(put):
    told, out = [], torch.zeros(1)
    knobs.runtime.jit_cache_hook = lambda compile, **_: told.append(compile)
    first = put[(1,)](out, 32, 2, tl.int64, num_warps=2)
    assert told[0]["signature"] == {"out": "*fp32", "value": "i32", "TIMES": "constexpr", "DTYPE": "constexpr"}
    assert list(put.device_caches[0][0].values()) == [first]
    put.device_caches[0][0].clear()
    assert put.preload(told[0]["specialization_data"]).hash == first.hash or torch.cuda.is_available()
    put[(1,)](out, 48, 2, tl.int64, num_warps=2)
    assert len(told) == 2 + torch.cuda.is_available()


def test_a_compile_hook_may_decline(put):
    knobs.runtime.jit_cache_hook = lambda **_: True
    out = torch.zeros(1)
    assert put[(1,)](out, 2) is None
    assert out.item() == 0


def test_knobs_reach_kernels_that_were_compiled(put):
    out = torch.zeros(1)
    assert put[(1,)](out, 13).metadata.enable_fp_fusion
    with knobs.language.scope():
        knobs.language.default_fp_fusion = False
        assert not put[(1,)](out, 13).metadata.enable_fp_fusion
    assert put[(1,)](out, 13).metadata.enable_fp_fusion
    knobs.runtime.debug = True
    with pytest.raises(AssertionError, match="unlucky"):
        put[(1,)](out, 13)


def test_warmups_on_other_threads(put):
    out = torch.zeros(1)
    with ThreadPoolExecutor(2) as pool, triton.AsyncCompileMode(pool):
        futures = [put.warmup(out, 2, times, grid=(1,)) for times in (1, 2, 2)]
    assert futures[1] is futures[2]
    assert put[(1,)](out, 2, 2) is futures[1].result()
    assert out.item() == 8


def test_a_name_for_profilers():
    put = triton.jit(repr=lambda known: f"put_{known.constants['TIMES']}_{known.signature['value']}")(put_source)
    kernel = put[(1,)](torch.zeros(1), 2, 5)
    assert kernel.name == "put_5_i32"
    assert "put_5_i32" in kernel.asm["ttir"]


def test_only_libdevice_may_be_named(put):
    put[(1,)](torch.zeros(1), 2, extern_libs={"libdevice": "libdevice.10.bc"})
    with pytest.raises(ValueError, match="extern_libs names `mine`"):
        put[(1,)](torch.zeros(1), 2, extern_libs={"mine": "mine.bc"})
