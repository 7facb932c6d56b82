# mypy: disable-error-code="empty-body"
"""What Triton offers for NVIDIA alone. Its `libdevice` is the one that every target has."""

import sys

from rutile.language._builtin import cuda_builtin
from rutile.language._tensor import tensor
from rutile.language.core import cast
from rutile.language.extra import libdevice

__all__ = [
    "convert_custom_float8_sm70",
    "convert_custom_float8_sm80",
    "gdc_launch_dependents",
    "gdc_wait",
    "globaltimer",
    "libdevice",
    "num_threads",
    "num_warps",
    "smid",
]

sys.modules[f"{__name__}.libdevice"] = libdevice
sys.modules[f"{__name__}.gdc"] = sys.modules[f"{__name__}.utils"] = sys.modules[__name__]

convert_custom_float8_sm70 = convert_custom_float8_sm80 = cast


@cuda_builtin
def globaltimer() -> tensor:
    """The GPU's clock in nanoseconds, as an int64."""


@cuda_builtin
def smid() -> tensor:
    """The number of the multiprocessor that runs this program."""


@cuda_builtin
def num_warps() -> int:
    """The launch's `num_warps`, known at compile time."""


@cuda_builtin
def num_threads() -> int:
    """32 times `num_warps`."""


@cuda_builtin
def gdc_wait() -> None:
    """Does nothing, since your kernel never starts before the launch ahead of it has ended."""


@cuda_builtin
def gdc_launch_dependents() -> None:
    """Does nothing, like `gdc_wait`."""
