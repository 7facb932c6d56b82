"""What a kernel is compiled for, between Triton's signatures and the descriptions that Rust takes and gives.

A description is one of these tuples, with types under the tile IR's names:

    ("pointer", type, a divisor of its address, the number of its storage)
    ("number", type, a divisor, whether it is 1)
    ("constant", value)
    ("tuple", descriptions, a named tuple's class or None)
    ("descriptor", descriptions of its base, extents and strides, block shape, padding)
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rutile._utils import type_canonicalisation_dict

Description = tuple[Any, ...]
Path = tuple[int, ...]
"""A parameter's index, then those within its nested tuples."""

_IRREGULAR = {
    "u1": "bool",
    "fp8e4nv": "f8e4m3",
    "fp8e5": "f8e5m2",
    "fp8e4b8": "f8e4m3fnuz",
    "fp8e5b16": "f8e5m2fnuz",
    "fp8e4b15": "f8e4m3b15",
}
_IR_NAMES = {name: _IRREGULAR.get(name, name.replace("fp", "f")) for name in type_canonicalisation_dict.values()}
_TRITON_NAMES = {own: name for name, own in _IR_NAMES.items()}


def ir_name(dtype: object) -> str:
    """The tile IR's name for a dtype of Triton, PyTorch or NumPy. One that it lacks keeps its own."""
    name = str(dtype).rpartition(".")[2]
    return _IR_NAMES.get(type_canonicalisation_dict.get(name, name), name)


def leaves(descriptions: Sequence[Description], path: Path = ()) -> Iterator[tuple[Path, Description]]:
    """All but the tuples, in order."""
    for index, description in enumerate(descriptions):
        if description[0] == "tuple":
            yield from leaves(description[1], (*path, index))
        else:
            yield (*path, index), description


def spell(description: Description) -> Any:
    """As a signature has it."""
    match description:
        case ("pointer" | "number" as kind, name, *_):
            return "*" * (kind == "pointer") + _TRITON_NAMES.get(name, name)
        case ("tuple", items, _):
            return tuple(map(spell, items))
        case ("descriptor", (base, *_), block, _):
            return f"tensordesc<{spell(base)[1:]}{list(block)}>"
    return "constexpr"


def attributes(descriptions: Sequence[Description]) -> dict[Path, list[list[Any]]]:
    """As `ASTSource.attrs` has them."""
    values = [(path, leaf) for path, leaf in leaves(descriptions) if leaf[0] in ("pointer", "number")]
    return {path: [["tt.divisibility", leaf[2]]] for path, leaf in values if leaf[2] > 1}


def constants(descriptions: Sequence[Description]) -> dict[Path, Any]:
    return {path: leaf[1] for path, leaf in leaves(descriptions) if leaf[0] == "constant"}


def parse(spelled: Any, path: Path, values: Mapping[Path, Any], attrs: Mapping[Path, Any]) -> Description:
    """Describes one entry of a signature. Any two of its pointers may overlap."""
    if path in values:
        return "constant", values[path]
    if isinstance(spelled, tuple | list):
        items = tuple(parse(item, (*path, index), values, attrs) for index, item in enumerate(spelled))
        return "tuple", items, type(spelled) if hasattr(spelled, "_fields") else None
    if spelled in ("constexpr", None):
        raise ValueError("is a constexpr, and has no value in `constexprs`")
    if found := re.fullmatch(r"tensordesc<(\w+)\[([\d, ]+)\]>", str(spelled)):
        block = [int(extent) for extent in found[2].split(",")]
        extents, strides = [("number", "i32", 1, False)] * len(block), [("number", "i64", 1, False)] * (len(block) - 1)
        return "descriptor", (("pointer", ir_name(found[1]), 16, 0), *extents, *strides), block, "zero"
    found = re.fullmatch(r"\s*(\*k?)?(\w+)(?::(\d+))?\s*", str(spelled))
    if not found or found[2] not in type_canonicalisation_dict:
        raise ValueError(f"has the type {spelled!r}; expected one such as *fp32, i32 or constexpr")
    divisor = dict(attrs.get(path, ())).get("tt.divisibility", int(found[3] or 1))
    if divisor < 1 or divisor & (divisor - 1):
        raise ValueError(f"has the divisibility {divisor}; expected a power of two")
    return ("pointer", ir_name(found[2]), divisor, 0) if found[1] else ("number", ir_name(found[2]), divisor, False)


def _changed(descriptions: Sequence[Description], change: Any) -> tuple[Description, ...]:
    def one(each: Description) -> Description:
        return (each[0], _changed(each[1], change), *each[2:]) if each[0] in ("tuple", "descriptor") else change(each)

    return tuple(map(one, descriptions))


def apart(descriptions: Sequence[Description]) -> tuple[Description, ...]:
    """With a storage for each pointer."""
    numbers = iter(range(1 << 31))
    return _changed(descriptions, lambda each: (*each[:3], next(numbers)) if each[0] == "pointer" else each)


def unspecialized(descriptions: Sequence[Description]) -> tuple[Description, ...]:
    """With only types and constants known."""
    return _changed(descriptions, lambda each: each if each[0] == "constant" else (*each[:2], 1, 0))
