"""What other caches, such as PyTorch's, need to know of Rutile."""

from rutile import _rutile

__all__ = ["triton_key"]


def triton_key() -> str:
    """A text that changes whenever the compiler does."""
    return f"rutile-{_rutile.__version__}-{_rutile.BUILD}"
