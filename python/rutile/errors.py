"""The exceptions that Rutile raises, under Triton's names."""

__all__ = ["CompilationError", "CompileTimeAssertionFailure", "OutOfResources", "TritonError"]


class TritonError(Exception):
    """The base of Rutile's own exceptions."""


class CompilationError(TritonError):
    """A kernel cannot be compiled. The message shows the source line and the calls that led to it."""


class CompileTimeAssertionFailure(CompilationError):
    """A `tl.static_assert` does not hold."""


class OutOfResources(TritonError):
    """A kernel needs more of something than the device has."""

    def __init__(self, required: int, limit: int, name: str) -> None:
        super().__init__(required, limit, name)
        self.required, self.limit, self.name = required, limit, name

    def __str__(self) -> str:
        return (
            f"out of resources: the kernel needs {self.required} {self.name}, and the device has {self.limit}. "
            "Smaller blocks may fit."
        )
