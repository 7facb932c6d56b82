"""`driver.active`: the GPU if PyTorch sees one, and else the CPU."""

from functools import cached_property
from typing import Any

from rutile.backends import backends
from rutile.backends.driver import DriverBase

__all__ = ["DriverConfig", "driver"]


class DriverConfig:
    """Only answers questions. A launch goes where its tensors are."""

    _active: DriverBase | None = None

    @cached_property
    def default(self) -> DriverBase:
        return next(backend.driver() for backend in backends.values() if backend.driver.is_active())

    @property
    def active(self) -> DriverBase:
        return self._active or self.default

    def set_active(self, driver: DriverBase) -> None:
        self._active = driver

    def reset_active(self) -> None:
        self._active = None


driver = DriverConfig()


def __getattr__(name: str) -> Any:
    """In Triton `runtime.driver` names both this module and the object in it."""
    return getattr(driver, name)
