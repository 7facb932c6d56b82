"""Questions about the target that a kernel is compiled for. Outside a kernel they are about the default device."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rutile.language._constexpr import constexpr_function

if TYPE_CHECKING:
    from rutile.backends.compiler import GPUTarget

__all__ = ["cuda_capability_geq", "current_target", "is_cuda", "is_hip", "is_hip_cdna3", "is_hip_cdna4"]


@constexpr_function
def current_target() -> GPUTarget:
    """The target, whose `backend` is "cuda", "hip" or "cpu"."""
    from rutile.runtime._targets import compiling_for

    return compiling_for()


@constexpr_function
def is_cuda() -> bool:
    """Whether the target is an NVIDIA GPU."""
    return current_target().backend == "cuda"


@constexpr_function
def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    """Whether the target is an NVIDIA GPU of at least this compute capability."""
    return is_cuda() and int(current_target().arch) >= 10 * major + minor


@constexpr_function
def is_hip() -> bool:
    """Whether the target is an AMD GPU."""
    return current_target().backend == "hip"


@constexpr_function
def is_hip_cdna3() -> bool:
    """Whether the target is gfx942."""
    return current_target().arch == "gfx942"


@constexpr_function
def is_hip_cdna4() -> bool:
    """Whether the target is gfx950."""
    return current_target().arch == "gfx950"
