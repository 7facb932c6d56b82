"""The types of a kernel's values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, ClassVar

from rutile.language._constexpr import constexpr_function, constexpr_type, unwrap

# Width, bits of mantissa and exponent bias.
_FLOATS = {
    "fp8e4b15": (8, 3, 15),
    "fp8e4nv": (8, 3, 7),
    "fp8e4b8": (8, 3, 8),
    "fp8e5": (8, 2, 15),
    "fp8e5b16": (8, 2, 16),
    "fp16": (16, 10, 15),
    "bf16": (16, 7, 127),
    "fp32": (32, 23, 127),
    "fp64": (64, 52, 1023),
}
_FP8_IR_NAMES = {
    "fp8e4nv": "f8e4m3",
    "fp8e5": "f8e5m2",
    "fp8e4b8": "f8e4m3fnuz",
    "fp8e5b16": "f8e5m2fnuz",
    "fp8e4b15": "f8e4m3b15",
}


def _is_one_of(*names: str) -> Callable[[dtype], bool]:
    return lambda self: self.name in names


class dtype:
    """The type of a number."""

    SINT_TYPES: ClassVar = ["int8", "int16", "int32", "int64"]
    UINT_TYPES: ClassVar = ["int1", "uint8", "uint16", "uint32", "uint64"]
    FP_TYPES: ClassVar = list(_FLOATS)
    STANDARD_FP_TYPES: ClassVar = ["fp16", "bf16", "fp32", "fp64"]
    OTHER_TYPES: ClassVar = ["void"]

    class SIGNEDNESS(Enum):
        SIGNED = 0
        UNSIGNED = 1

    class KIND(Enum):
        BOOLEAN = 0
        INTEGRAL = 1
        FLOATING = 2

    def __init__(self, name: str) -> None:
        self.name: str = unwrap(name)
        self._ir_name = self.name
        self.primitive_bitwidth = 0
        if self.is_floating():
            self.primitive_bitwidth, self.fp_mantissa_width, self.exponent_bias = _FLOATS[self.name]
            self._ir_name = _FP8_IR_NAMES.get(self.name, self.name.replace("fp", "f"))
        elif self.is_int():
            self.primitive_bitwidth = self.int_bitwidth = int(self.name.rpartition("int")[2])
            self.int_signedness = dtype.SIGNEDNESS.SIGNED if self.is_int_signed() else dtype.SIGNEDNESS.UNSIGNED
            self._ir_name = "bool" if self.is_bool() else f"{self.name[0]}{self.int_bitwidth}"
        elif not self.is_void():
            raise ValueError(f"there is no dtype named {name!r}")
        self.itemsize = self.primitive_bitwidth // 8

    is_void = _is_one_of("void")
    is_bool = is_int1 = _is_one_of("int1")
    is_int8 = _is_one_of("int8")
    is_int16 = _is_one_of("int16")
    is_int32 = _is_one_of("int32")
    is_int64 = _is_one_of("int64")
    is_uint8 = _is_one_of("uint8")
    is_uint16 = _is_one_of("uint16")
    is_uint32 = _is_one_of("uint32")
    is_uint64 = _is_one_of("uint64")
    is_fp8e4b15 = _is_one_of("fp8e4b15")
    is_fp8e4nv = _is_one_of("fp8e4nv")
    is_fp8e4b8 = _is_one_of("fp8e4b8")
    is_fp8e5 = _is_one_of("fp8e5")
    is_fp8e5b16 = _is_one_of("fp8e5b16")
    is_fp16 = _is_one_of("fp16")
    is_bf16 = _is_one_of("bf16")
    is_fp32 = _is_one_of("fp32")
    is_fp64 = _is_one_of("fp64")
    is_int_signed = _is_one_of(*SINT_TYPES)
    is_int_unsigned = _is_one_of(*UINT_TYPES)
    is_int = _is_one_of(*SINT_TYPES, *UINT_TYPES)
    is_floating = _is_one_of(*FP_TYPES)
    is_standard_floating = _is_one_of(*STANDARD_FP_TYPES)

    def is_fp8(self) -> bool:
        return self.name.startswith("fp8")

    def is_ptr(self) -> bool:
        return isinstance(self, pointer_type)

    def is_block(self) -> bool:
        return isinstance(self, block_type)

    def is_const(self) -> bool:
        return isinstance(self, pointer_type) and self.const

    @staticmethod
    def is_dtype(type_str: str) -> bool:
        return type_str in dtype.SINT_TYPES + dtype.UINT_TYPES + dtype.FP_TYPES + dtype.OTHER_TYPES

    def kind(self) -> dtype.KIND:
        if self.is_floating():
            return dtype.KIND.FLOATING
        return dtype.KIND.BOOLEAN if self.int_bitwidth == 1 else dtype.KIND.INTEGRAL

    def get_int_min_value(self) -> int:
        return -(self.is_int_signed() << self.int_bitwidth - 1)

    def get_int_max_value(self) -> int:
        return self.get_int_min_value() + (1 << self.int_bitwidth) - 1

    @property
    def scalar(self) -> dtype:
        """The type of one lane."""
        return self.element_ty if isinstance(self, block_type) else self

    def with_element_ty(self, element_ty: dtype) -> dtype:
        """The type of the same shape with other lanes."""
        return block_type(element_ty, self.shape) if isinstance(self, block_type) else element_ty

    def codegen_name(self) -> str:
        """The name that this type has in `tl`."""
        return self.name.replace("fp", "float").replace("bf16", "bfloat16")

    def __eq__(self, other: object) -> bool:
        other = unwrap(other)
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        # Programs that generate kernels paste this into source text that imports `triton`.
        return f"triton.language.{self.codegen_name()}" if type(self) is dtype else self.name


class pointer_type(dtype):
    """The type of an address of numbers."""

    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        self.element_ty: dtype = unwrap(element_ty)
        if not isinstance(self.element_ty, dtype):
            raise TypeError(f"a pointer points to a dtype such as tl.float32, not to {element_ty!r}")
        self.address_space = address_space
        self.const = const
        self.name = f"{'const_' if const else ''}pointer<{self.element_ty}>"
        self._ir_name = f"*{self.element_ty._ir_name}"


class block_type(dtype):
    """The type of a tile: that of its lanes, and its shape."""

    def __init__(self, element_ty: dtype, shape: Sequence[int]) -> None:
        self.element_ty: dtype = unwrap(element_ty)
        self.shape: tuple[int, ...] = tuple(map(unwrap, shape))
        self.numel = math.prod(self.shape)
        self.name = f"<{self.shape}, {self.element_ty}>"
        self._ir_name = f"{self.element_ty._ir_name}{list(self.shape)}"

    def get_block_shapes(self) -> tuple[int, ...]:
        return self.shape

    @property
    def nbytes(self) -> int:
        return self.numel * self.element_ty.itemsize


class tuple_type:
    """The type of a tuple: those of its items, and their names if it has any."""

    def __init__(self, types: Sequence[Any], fields: Sequence[str] | None = None) -> None:
        self.types = list(types)
        self.fields = list(fields or [""] * len(self.types))

    def __getitem__(self, index: int) -> Any:
        return self.types[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple_type) and (self.types, self.fields) == (other.types, other.fields)


class tensor_descriptor_type:
    """The type of a descriptor of blocks of `block_type`."""

    def __init__(self, block_type: block_type, shape_type: tuple_type, strides_type: tuple_type) -> None:
        self.block_type, self.shape_type, self.strides_type = block_type, shape_type, strides_type


class const:
    """As an annotation, a pointer parameter that the kernel only reads through."""


void = dtype("void")
int1 = dtype("int1")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
uint8 = dtype("uint8")
uint16 = dtype("uint16")
uint32 = dtype("uint32")
uint64 = dtype("uint64")
float8e4b15 = dtype("fp8e4b15")
float8e4nv = dtype("fp8e4nv")
float8e4b8 = dtype("fp8e4b8")
float8e5 = dtype("fp8e5")
float8e5b16 = dtype("fp8e5b16")
float16 = dtype("fp16")
bfloat16 = dtype("bf16")
float32 = dtype("fp32")
float64 = dtype("fp64")
pi32_t = pointer_type(int32)

_BY_IR_NAME = {value._ir_name: value for value in list(globals().values()) if type(value) is dtype}


def from_ir(name: str, is_pointer: bool, shape: Sequence[int]) -> dtype:
    """The object that stands for one of the compiler's types."""
    element = pointer_type(_BY_IR_NAME[name]) if is_pointer else _BY_IR_NAME[name]
    return block_type(element, shape) if shape else element


def str_to_ty(name: str | tuple[Any, ...], c: object = None) -> Any:
    """The type that a signature calls `name`, such as "*fp32" or "i64". For "constexpr" it is that of the value `c`."""
    if isinstance(name, tuple):
        return tuple_type([str_to_ty(item, c) for item in name], getattr(name, "_fields", None))
    if name.startswith("*"):
        return pointer_type(str_to_ty(name[1:].removeprefix("k")), const=name.startswith("*k"))
    if name.startswith("constexpr"):
        return constexpr_type(c)
    return dtype(name) if name in _FLOATS else int1 if name in ("i1", "u1", "B") else _BY_IR_NAME[name]


@constexpr_function
def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    """The integer type of a width."""
    return int1 if bitwidth == 1 else _BY_IR_NAME[dtype(f"{'' if signed else 'u'}int{bitwidth}")._ir_name]
