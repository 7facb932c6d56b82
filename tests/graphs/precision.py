"""Sets the precision of fp32 products for a while, and leaves no trace of it."""

import contextlib

import torch


@contextlib.contextmanager
def product_precision(precision):
    """Going back to "highest" leaves each library at "ieee", where it may have had no setting of its own."""
    overall = torch.get_float32_matmul_precision()
    were = {library: torch._C._get_fp32_precision_getter(library, "matmul") for library in ("cuda", "mkldnn")}
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for library, was in were.items():
            torch._C._set_fp32_precision_setter(library, "matmul", was)
