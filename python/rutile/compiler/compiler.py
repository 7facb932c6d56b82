"""What a launch returns."""

from rutile._rutile import CompiledKernel

__all__ = ["CompiledKernel"]
