"""Without a GPU: has each kernel that a case runs on the CPU also compiled for sm_90, and assembled by `ptxas`."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import rutile
from rutile import _rutile
from rutile._testing import host_executor
from rutile.compiler import CompiledKernel
from rutile.runtime._async_compile import active_mode

# An autotuner has dozens of candidates, and `ptxas` takes up to seconds for each.
MOST_VARIANTS = 4

_assembled: set[str] = set()


def _assemble(kernel: CompiledKernel, is_candidate: bool) -> None:
    with host_executor("sm_90"):
        simulated = CompiledKernel(
            kernel._fn, _rutile.Specialization(kernel._code.arguments, kernel._options, "cpu", 0)
        )
    try:
        if simulated.hash not in _assembled:
            assert simulated.asm["cubin"]
            _assembled.add(simulated.hash)
    except rutile.TritonError as error:
        if not (is_candidate and isinstance(error, rutile.OutOfResources)):
            raise AssertionError(f"{kernel.name} does not compile for sm_90: {error}") from error


@contextmanager
def also_for_hopper(device: str) -> Iterator[None]:
    """`device` is the suite's. The block's own failure comes first."""
    made: dict[str, list[tuple[CompiledKernel, bool]]] = {}
    specialize = rutile.JITFunction._specialize

    def note(fn, code, is_warmup):
        kernel = specialize(fn, code, is_warmup)
        made.setdefault(kernel.name, []).append((kernel, active_mode.get() is not None))
        return kernel

    with mock.patch.object(rutile.JITFunction, "_specialize", note if device == "cpu" else specialize):
        yield
    for variants in made.values():
        for variant in variants[:: -(-len(variants) // MOST_VARIANTS)]:
            _assemble(*variant)
