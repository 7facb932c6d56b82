# mypy: disable-error-code="empty-body"
"""The ways to add a lane-wise function to the language."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rutile.language._builtin import builtin
from rutile.language._tensor import Flag, Int, Operand, tensor
from rutile.language._types import dtype


@builtin
def map_elementwise(scalar_fn: object, *args: Operand, pack: Int = 1) -> Any:
    """Applies a jitted function of scalars to each lane, or to each `pack` neighbouring lanes.

    The function may branch, but may not access memory or loop at run time.
    """


@builtin
def inline_asm_elementwise(
    asm: str, constraints: str, args: Sequence[Operand], dtype: dtype | Sequence[dtype], is_pure: Flag, pack: Int
) -> Any:
    """Runs PTX on each `pack` lanes, on NVIDIA's GPUs alone. `$0`, `$1`, ... are the results, then the operands."""


@builtin
def extern_elementwise(
    lib_name: str, lib_path: str, args: Sequence[Operand], arg_type_symbol_dict: Mapping[Any, Any], is_pure: Flag
) -> tensor:
    """Calls the symbol of libdevice that the dict lists for the arguments' dtypes. No other library is linked."""
