"""Libraries beyond the core language."""

from rutile.language.extra import cuda, libdevice

__all__ = ["cuda", "libdevice"]
