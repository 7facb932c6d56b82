"""The target of the compile that is in progress."""

from rutile.backends.compiler import GPUTarget
from rutile.runtime._compiled import translating
from rutile.runtime.driver import driver


def compiling_for() -> GPUTarget:
    """Outside a compile, the target of the active driver."""
    code = translating.get()
    return driver.active.get_current_target() if code is None else GPUTarget(*code.target)
