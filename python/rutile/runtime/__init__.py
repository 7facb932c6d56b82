"""Kernels as Python objects: decorating, tuning and launching."""

from rutile.errors import OutOfResources
from rutile.runtime.autotuner import Autotuner, Config, Heuristics, autotune, heuristics
from rutile.runtime.jit import JITFunction, KernelInterface

__all__ = [
    "Autotuner",
    "Config",
    "Heuristics",
    "JITFunction",
    "KernelInterface",
    "OutOfResources",
    "autotune",
    "heuristics",
]
