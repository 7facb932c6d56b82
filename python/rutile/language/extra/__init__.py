"""Libraries beyond the core language."""

from rutile.language.extra import cuda, hip, libdevice

__all__ = ["cuda", "hip", "libdevice"]
