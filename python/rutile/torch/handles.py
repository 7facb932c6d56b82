"""How Rust gets from a Python tensor to PyTorch's C interface. Launches import this, so it imports nothing."""

__all__: list[str] = []

IMPLEMENTATION = "_cdata"
"""The attribute that holds the address of a tensor's `TensorImpl`."""
