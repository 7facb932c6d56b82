"""`warmup`, and how its back ends come to run on other threads."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

    from rutile.runtime._compiled import CompiledKernel
    from rutile.runtime.jit import JITFunction

active_mode: ContextVar[AsyncCompileMode | None] = ContextVar("active_mode", default=None)


class FutureKernel:
    """A kernel whose machine code is on its way."""

    def __init__(self, kernel: CompiledKernel, future: Future[None]) -> None:
        self.kernel, self.future = kernel, future

    def result(self, ignore_errors: bool = False) -> CompiledKernel | None:
        if ignore_errors and self.future.exception():
            return None
        self.future.result()
        return self.kernel


class AsyncCompileMode:
    """Within it `warmup` runs only the front end, and gives a `FutureKernel`. Leaving it waits for them all."""

    # Whether warmups have the grids of launches to come, so that code may be made for just those.
    _trusts_grids = False

    def __init__(self, executor: Executor, *, ignore_errors: bool = False) -> None:
        self.executor, self.ignore_errors = executor, ignore_errors
        self.future_kernels: dict[CompiledKernel, FutureKernel] = {}

    def _submit(self, kernel: CompiledKernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> FutureKernel:
        if kernel not in self.future_kernels:
            self.future_kernels[kernel] = FutureKernel(kernel, self.executor.submit(kernel._init_handles))
        return self.future_kernels[kernel]

    def __enter__(self) -> AsyncCompileMode:
        self._token = active_mode.set(self)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        active_mode.reset(self._token)
        for future in self.future_kernels.values() if kind is None else ():
            future.result(self.ignore_errors)


def warm_up(
    fn: JITFunction[Any], grid: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> CompiledKernel | FutureKernel | None:
    mode = active_mode.get()
    kernel = fn._launcher.translate(fn, grid if mode and mode._trusts_grids else None, *args, **kwargs)
    if kernel is None:
        return None
    if mode:
        return mode._submit(kernel, args, kwargs)
    kernel._init_handles()
    return kernel
