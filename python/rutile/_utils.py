"""Small things that programs import from Triton under this name, and the reading of switches in the environment."""

import os
from collections.abc import Callable, Sequence
from typing import Any

TRITON_MAX_TENSOR_NUMEL = 1 << 20

_SPELLINGS = {
    "u1": ["bool", "int1", "uint1", "i1"],
    **{f"i{bits}": [f"int{bits}"] for bits in (8, 16, 64)},
    "i32": ["int32", "int"],
    **{f"u{bits}": [f"uint{bits}"] for bits in (8, 16, 32, 64)},
    "fp8e4nv": ["float8e4nv", "float8_e4m3fn"],
    "fp8e5": ["float8e5", "float8_e5m2"],
    "fp8e4b8": ["float8e4b8", "float8_e4m3fnuz"],
    "fp8e5b16": ["float8e5b16", "float8_e5m2fnuz"],
    "fp8e4b15": ["float8e4b15"],
    "fp16": ["float16", "half"],
    "bf16": ["bfloat16"],
    "fp32": ["float32", "float"],
    "fp64": ["float64", "double"],
    "void": [],
}

type_canonicalisation_dict = {other: name for name, others in _SPELLINGS.items() for other in [name, *others]}
"""From a type's name in Triton, PyTorch or NumPy to its name in a signature."""


def canonicalize_dtype(dtype: object) -> str:
    return type_canonicalisation_dict[str(dtype).rpartition(".")[2]]


def get_iterable_path(iterable: Any, path: Sequence[int]) -> Any:
    """The item of nested sequences that has these indices."""
    for index in path:
        iterable = iterable[index]
    return iterable


def find_paths_if(
    iterable: Any, pred: Callable[[tuple[int, ...], Any], bool], _path: tuple[int, ...] = ()
) -> list[tuple[int, ...]]:
    """The indices of each item of nested tuples and lists that `pred` accepts."""
    if not isinstance(iterable, list | tuple):
        return [_path] if pred(_path, iterable) else []
    return [path for index, item in enumerate(iterable) for path in find_paths_if(item, pred, (*_path, index))]


def is_on(variable: str, default: bool = False) -> bool:
    value = os.environ.get(variable)
    return value.lower() in ("1", "true", "on", "yes", "y") if value else default
