"""A GPU as plain data."""

from dataclasses import dataclass

__all__ = ["GPUTarget"]


@dataclass(frozen=True)
class GPUTarget:
    """Such as `GPUTarget("cuda", 90, 32)` for an H100."""

    backend: str
    arch: int | str
    warp_size: int
