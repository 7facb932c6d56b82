"""A GPU as plain data."""

from dataclasses import dataclass

from rutile.runtime.cache import triton_key

__all__ = ["BaseBackend", "GPUTarget"]


@dataclass(frozen=True)
class GPUTarget:
    """Such as `GPUTarget("cuda", 90, 32)` for an H100."""

    backend: str
    arch: int | str
    warp_size: int


class BaseBackend:
    """Stands for the compiler of one target, in other caches' keys."""

    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return target.backend in ("cuda", "hip", "cpu")

    def hash(self) -> str:
        return f"{triton_key()}-{self.target.backend}-{self.target.arch}"
