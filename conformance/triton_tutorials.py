"""Triton 3.6's tutorials 01 to 09, each run whole. `--checkout triton=PATH` is the root of its sources.

What a tutorial only prints is checked here. On a GPU each of its benchmarks runs for its first size. Tutorial 09 runs
without Proton and its private cuBLAS handle. Without a GPU the tutorials are told that the CPU is an H100, so they take
the same paths, and their kernels are also assembled for sm_90.
"""

import contextlib
import dataclasses
import io
import os
import runpy
import sys
import tempfile
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from unittest import mock

from conformance._frame import Shard, main

Tutorial = SimpleNamespace


def close(found, expected, atol: float) -> None:
    import torch

    torch.testing.assert_close(found.float(), expected.float(), atol=atol, rtol=0)


def same_as_torch(tutorial: Tutorial) -> None:
    close(tutorial.output_triton, tutorial.output_torch, 1e-6)


def dropout(tutorial: Tutorial) -> None:
    x = tutorial.torch.rand(100_000, device=tutorial.DEVICE) + 1
    keep = (x > 1.5).int()
    close(tutorial.dropout(x, keep, 0.5), 2 * x * keep, 1e-6)
    first, again, other = (tutorial.seeded_dropout(x, 0.25, seed) for seed in (1, 1, 2))
    close(first, x / 0.75 * (first != 0), 1e-6)
    assert first.equal(again) and not first.equal(other)
    assert abs((first == 0).float().mean() - 0.25) < 0.01


def attention(length: int, width: int, mode: str, provider: str) -> Callable[[Tutorial], None]:
    return lambda tutorial: tutorial.test_op(1, 2, length, width, True, False, mode, provider)


def persistent(function: str, dtype_name: str, *flags: bool) -> Callable[[Tutorial], None]:
    def check(tutorial: Tutorial) -> None:
        torch = tutorial.torch
        dtype, (device, size) = (
            getattr(torch, dtype_name),
            ("cuda", 2048) if torch.cuda.is_available() else ("cpu", 272),
        )
        a, b = (torch.randn(size, 512, device=device).to(dtype) for _ in range(2))
        found, expected = getattr(tutorial, function)(a, b if flags else b.T, *flags), a.float() @ b.float().T
        rounding = torch.finfo(dtype).eps
        torch.testing.assert_close(found.float(), expected, rtol=rounding, atol=4 * rounding)

    return check


# Tutorials 02, 05 and 08 assert their own results, and 03 prints a cross for a wrong one.
CASES: dict[str, Callable[[Tutorial], None] | None] = {
    "01": same_as_torch,
    "02": None,
    "03": None,
    "04": dropout,
    "05": None,
    **{
        f"06[{length}-{width}-{mode}]": attention(length, width, mode, provider)
        for length in (128, 1024)
        for width in (64, 128)
        for mode, provider in [("bwd", "triton-fp16"), ("fwd", "triton-fp8")]
    },
    "07": same_as_torch,
    "08": None,
    **{
        f"09 {function}[{dtype}{'-specialized' * any(flags)}]": persistent(function, dtype, *flags)
        for dtype in ("float16", "float8_e4m3fn")
        for function, *flags in [
            ("matmul",),
            ("matmul_persistent",),
            ("matmul_tma", False),
            ("matmul_tma_persistent", False),
            ("matmul_descriptor_persistent", False),
            ("matmul_descriptor_persistent", True),
        ]
    },
}


@contextlib.contextmanager
def as_if_hopper() -> Iterator[None]:
    """PyTorch's products of fp16 are also made in fp32, which a CPU does many times faster."""
    import torch
    from rutile.backends.compiler import GPUTarget
    from rutile.backends.driver import CPUDriver

    def layer_norm(x, shape, weight, bias, eps):
        """On the CPU PyTorch sums the gradients of fp16 weights in fp16, which is no reference."""
        return torch.layer_norm(x.float(), shape, weight.float(), bias.float(), eps).to(x.dtype)

    with (
        mock.patch.object(torch.nn.functional, "layer_norm", layer_norm),
        mock.patch.object(torch, "matmul", lambda a, b: (a.float() @ b.float()).to(a.dtype)),
        mock.patch.object(CPUDriver, "get_current_target", lambda _: GPUTarget("cuda", 90, 32)),
        mock.patch.object(torch.cuda, "get_device_capability", lambda *_: (9, 0)),
        mock.patch.object(torch.cuda, "get_device_properties", lambda *_: SimpleNamespace(multi_processor_count=4)),
        mock.patch.object(torch.Tensor, "is_cuda", True),
    ):
        yield


def shorten_benchmarks(device: str) -> None:
    from rutile.testing import Benchmark, Mark

    run = Mark.run

    def run_first(mark: Mark, **options) -> None:
        benchmarks = [mark.benchmarks] if isinstance(mark.benchmarks, Benchmark) else mark.benchmarks
        first = [dataclasses.replace(each, x_vals=list(each.x_vals)[:1]) for each in benchmarks]
        run(Mark(mark.fn, first if device == "cuda" else []), **options)

    Mark.run = run_first


def run(shard: Shard) -> None:
    import rutile

    from conformance._assembled import also_for_hopper

    rutile.install()
    os.environ["MPLBACKEND"] = "agg"
    # Triton's private module, of which tutorial 09 takes a cuBLAS handle as it is imported.
    sys.modules["triton._C"] = sys.modules["triton._C.libtriton"] = mock.Mock()
    shorten_benchmarks(shard.device)
    loaded: dict[str, Tutorial] = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        as_if_hopper() if shard.device == "cpu" else contextlib.nullcontext(),
    ):
        os.chdir(scratch)
        for name in shard.choose(CASES):
            printed = io.StringIO()
            with shard.case(name), also_for_hopper(shard.options.device), contextlib.redirect_stdout(printed):
                if name[:2] not in loaded:
                    (path,) = (shard.checkout / "python" / "tutorials").glob(f"{name[:2]}-*.py")
                    loaded[name[:2]] = Tutorial(**runpy.run_path(str(path)))
                if check := CASES[name]:
                    check(loaded[name[:2]])
                assert "❌" not in printed.getvalue(), printed.getvalue()


if __name__ == "__main__":
    main(run, checkout="triton")
