"""What Triton offers for AMD alone. Its `libdevice` is the one that every target has."""

import sys

from rutile.language.extra import libdevice

__all__ = ["libdevice"]

sys.modules[f"{__name__}.libdevice"] = libdevice
