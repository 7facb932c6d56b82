"""What the tests of matrix products share: operands whose products are exact, and a second simulated GPU."""

import pytest
import torch

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2

# Hopper multiplies and copies with other instructions than the oldest supported GPU does.
on_hopper_too = pytest.mark.parametrize(
    "executor",
    [
        "interpreter",
        "cpu",
        "simulator",
        "simulator90",
        "gfx90a",
        "gfx942",
        *["cuda", "cuda80"] * torch.cuda.is_available(),
    ],
    indirect=True,
)


def small(shape, dtype, seed=0):
    """Whole numbers that every type holds, so that 128 products sum exactly in any order, even in fp16."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def product(a, b, dtype):
    # A sum that starts from zero is never a negative zero.
    return (a.cpu().double() @ b.cpu().double() + 0.0).to(dtype)


def accumulator(dtype):
    return {torch.int8: torch.int32, torch.float64: torch.float64}.get(dtype, torch.float32)
