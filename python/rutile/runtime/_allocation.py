"""The allocator that Triton's kernels take workspaces from. Rutile's need none."""

from collections.abc import Callable
from contextvars import ContextVar

Allocator = Callable[[int, int, int | None], object]


class NullAllocator:
    def __call__(self, size: int, alignment: int, stream: int | None) -> object:
        raise RuntimeError("no allocator is set: call set_allocator")


_NONE = NullAllocator()
_allocator: ContextVar[Allocator] = ContextVar("_allocator", default=_NONE)


def set_allocator(allocator: Allocator) -> None:
    """Accepted for Triton's sake, and never called: no kernel of Rutile's needs a workspace for its descriptors."""
    _allocator.set(allocator)
