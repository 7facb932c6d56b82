"""The exceptions that Rutile raises, under Triton's names."""

__all__ = [
    "AutotunerError",
    "CheckError",
    "CompilationError",
    "CompileTimeAssertionFailure",
    "InterpreterError",
    "OutOfResources",
    "PTXASError",
    "TritonError",
    "UnsupportedLanguageConstruct",
]


class TritonError(Exception):
    """The base of Rutile's own exceptions."""

    @property
    def error_message(self) -> str:
        return super().__str__()


class CompilationError(TritonError):
    """A kernel cannot be compiled. The message shows the source line and the calls that led to it."""

    # Triton's handlers test these before they print an excerpt, which the message has already.
    src = node = None

    @property
    def message(self) -> str:
        return str(self)


class CompileTimeAssertionFailure(CompilationError):
    """A `tl.static_assert` does not hold."""


class UnsupportedLanguageConstruct(CompilationError):
    """For code that catches it. Rutile raises `CompilationError` itself for syntax that kernels may not use."""


class InterpreterError(TritonError):
    """A kernel went wrong in the interpreter."""


class CheckError(InterpreterError):
    """The checker found a fault in a kernel. The message shows the line, the program, the lane and the values."""


class PTXASError(TritonError):
    """NVIDIA's assembler refused a kernel's PTX."""


class AutotunerError(TritonError):
    """`autotune` has nothing to choose from."""

    def __str__(self) -> str:
        return f"Autotuner error: {super().__str__()}"


class OutOfResources(TritonError):
    """A kernel needs more of something than the device has."""

    def __init__(self, required: int, limit: int, name: str) -> None:
        super().__init__(required, limit, name)
        self.required, self.limit, self.name = required, limit, name

    def __str__(self) -> str:
        # Programs look for Triton's words in it.
        needs = f"out of resource: {self.name}, Required: {self.required}, Hardware limit: {self.limit}."
        return f"{needs} Smaller blocks may fit."
