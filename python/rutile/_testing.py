"""What Rutile's own tests need beyond the public interface."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from unittest import mock

import torch

from rutile import _rutile


@contextmanager
def host_executor(name: str) -> Iterator[None]:
    """Runs kernels on CPU tensors with `cpu`, `interpreter` or a simulated GPU such as `sm_80`."""
    before = _rutile.set_host_executor(name)
    try:
        yield
    finally:
        _rutile.set_host_executor(before)


@contextmanager
def cpu_target(cpu: str, features: str = "") -> Iterator[None]:
    """Compiles for another processor, which this one must be able to stand in for."""
    from rutile import llvm

    try:
        with mock.patch.object(llvm, "host", return_value=(llvm.host()[0], cpu, features)):
            _rutile.forget_compiled()
            yield
    finally:
        _rutile.forget_compiled()


@contextmanager
def gpu_capability(newest: int) -> Iterator[None]:
    """Compiles for a newer GPU as if it had this compute capability, such as 80."""
    try:
        _rutile.limit_capability(newest)
        _rutile.forget_compiled()
        yield
    finally:
        _rutile.limit_capability(None)
        _rutile.forget_compiled()


def run_ir(text: str, grid: tuple[int, ...], arguments: Sequence[torch.Tensor | float]) -> None:
    """Compiles the text form of tile IR and runs it. The arguments must bear out the parameters' facts."""
    devices = (argument.device for argument in arguments if isinstance(argument, torch.Tensor))
    kernel = _rutile.compile_ir(text, next(devices, torch.device("cpu")))
    if not kernel.try_launch(grid, list(arguments)):
        raise ValueError("the arguments do not bear out the parameters' facts")
