"""The kinds of device that Rutile compiles for."""

from rutile.backends import compiler

__all__ = ["backends", "compiler"]

backends = {"nvidia": "cuda", "cpu": "cpu"}
"""From the name that Triton gives each back end to the device type that it serves."""
