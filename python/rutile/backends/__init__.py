"""The kinds of device that Rutile compiles for."""

from typing import NamedTuple

from rutile.backends import compiler, driver
from rutile.backends.compiler import BaseBackend
from rutile.backends.driver import DriverBase

__all__ = ["Backend", "BaseBackend", "DriverBase", "backends", "compiler", "driver"]


class Backend(NamedTuple):
    compiler: type[BaseBackend]
    driver: type[DriverBase]


backends = {"nvidia": Backend(BaseBackend, driver.GPUDriver), "cpu": Backend(BaseBackend, driver.CPUDriver)}
"""By the name that Triton gives each, the preferred one first."""
