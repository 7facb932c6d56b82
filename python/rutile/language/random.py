# mypy: disable-error-code="empty-body"
"""Random numbers. Each is a function of a seed and an offset, and has the bits that it has in Triton."""

from __future__ import annotations

from typing import TypeAlias

from rutile.language._builtin import builtin
from rutile.language._constexpr import constexpr
from rutile.language._tensor import Int, Operand, tensor

__all__ = [
    "pair_uniform_to_normal",
    "philox",
    "philox_impl",
    "rand",
    "rand4x",
    "randint",
    "randint4x",
    "randn",
    "randn4x",
    "uint_to_uniform_float",
]

N_ROUNDS_DEFAULT = constexpr(10)

_Four: TypeAlias = "tuple[tensor, tensor, tensor, tensor]"


@builtin
def randint(seed: Operand, offset: Operand, n_rounds: Int = 10) -> tensor:
    """A random uint32 for each offset."""


@builtin
def randint4x(seed: Operand, offset: Operand, n_rounds: Int = 10) -> _Four:
    """Four random uint32 for each offset, at the cost of one."""


@builtin
def rand(seed: Operand, offset: Operand, n_rounds: Int = 10) -> tensor:
    """A float32 that is uniform in [0, 1) for each offset."""


@builtin
def rand4x(seed: Operand, offsets: Operand, n_rounds: Int = 10) -> _Four:
    """Four uniform float32 for each offset."""


@builtin
def randn(seed: Operand, offset: Operand, n_rounds: Int = 10) -> tensor:
    """A standard normal float32 for each offset."""


@builtin
def randn4x(seed: Operand, offset: Operand, n_rounds: Int = 10) -> _Four:
    """Four standard normal float32 for each offset."""


@builtin
def philox(seed: Operand, c0: Operand, c1: Operand, c2: Operand, c3: Operand, n_rounds: Int = 10) -> _Four:
    """Philox of a counter of four 32- or 64-bit words, keyed by a seed."""


@builtin
def philox_impl(
    c0: Operand, c1: Operand, c2: Operand, c3: Operand, k0: Operand, k1: Operand, n_rounds: Int = 10
) -> _Four:
    """Philox of a counter, keyed by two words."""


@builtin
def uint_to_uniform_float(x: Operand) -> tensor:
    """A float32 in [0, 1) from a random 32- or 64-bit integer."""


@builtin
def pair_uniform_to_normal(u1: Operand, u2: Operand) -> tuple[tensor, tensor]:
    """Two standard normal numbers from two uniform ones."""
