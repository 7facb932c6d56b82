"""Kernels as Python objects: decorating, tuning and launching."""

import importlib
from typing import Any

from rutile.errors import InterpreterError, OutOfResources
from rutile.runtime.autotuner import Autotuner, Config, Heuristics, autotune, heuristics
from rutile.runtime.jit import JITFunction, KernelInterface, MockTensor, TensorWrapper, reinterpret

__all__ = [
    "Autotuner",
    "Config",
    "Heuristics",
    "InterpreterError",
    "JITFunction",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "autotune",
    "heuristics",
    "reinterpret",
]


def __getattr__(name: str) -> Any:
    if name in ("cache", "driver", "errors", "interpreter"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
