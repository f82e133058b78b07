"""Triton's types, and its wrapper for constants."""

import operator
from collections.abc import Callable
from typing import Any, ClassVar

from ..errors import KernelError


class dtype:
    named: ClassVar[dict[str, "dtype"]] = {}  # by Triton's name and by the builder's
    SINT_TYPES: ClassVar[list[str]] = ["int8", "int16", "int32", "int64"]
    UINT_TYPES: ClassVar[list[str]] = ["int1", "uint8", "uint16", "uint32", "uint64"]
    STANDARD_FP_TYPES: ClassVar[list[str]] = ["fp16", "bf16", "fp32", "fp64"]
    FP_TYPES: ClassVar[list[str]] = ["fp8e4b15", "fp8e4nv", "fp8e4b8", "fp8e5", "fp8e5b16", *STANDARD_FP_TYPES]

    def __new__(cls, *arguments: Any, **_: Any) -> Any:
        return cls.named[arguments[0]] if cls is dtype and len(arguments) == 1 else super().__new__(cls)

    def __init__(self, name: str, long_name: str = "", bits: int = 0, mantissa: int = 0, bias: int = 0) -> None:
        if name in self.named:
            return
        self.name, self.long_name, self.primitive_bitwidth, self.itemsize = name, long_name, bits, bits // 8
        self.fp_mantissa_width, self.exponent_bias, self.int_bitwidth = mantissa, bias, bits
        self.named[name] = self.named[long_name or name] = self

    @property
    def scalar(self) -> "dtype":
        return self

    def for_builder(self) -> str:
        if not self.long_name:
            raise KernelError(f"no target has the type {self}", "Use tl.float8e4nv or tl.float8e5.")
        return self.long_name

    def __getattr__(self, name: str) -> Callable[[], bool]:
        """`is_fp16()` and its many relatives."""
        own = self.__dict__.get("name", "")
        kind = name.removeprefix("is_")
        families = {
            "fp8": ("fp8",),
            "floating": ("fp", "bf"),
            "standard_floating": tuple(self.STANDARD_FP_TYPES),
            "int": ("int", "uint"),
            "int_signed": tuple(self.SINT_TYPES),
            "ptr": ("pointer",),
            "block": ("<",),
        }
        if kind in families and kind != name:
            return lambda: own.startswith(families[kind])
        if kind == "int_unsigned":
            return lambda: own == "int1" or own.startswith("uint")
        if kind != name and (kind in self.named or kind == "const"):
            return lambda: own == ("int1" if kind == "bool" else kind)
        raise AttributeError(f"the type {own} has no `{name}`")

    def get_int_max_value(self) -> int:
        return (1 << self.int_bitwidth - self.is_int_signed()) - 1

    def get_int_min_value(self) -> int:
        return -self.get_int_max_value() - 1 if self.is_int_signed() else 0

    def __eq__(self, other: object) -> bool:
        other = unwrap(other)
        return isinstance(other, dtype) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


class pointer_type(dtype):
    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        if not isinstance(element_ty, dtype):
            raise KernelError(f"a pointer cannot point to a {type(element_ty).__name__}")
        self.element_ty, self.name, self.primitive_bitwidth = element_ty, f"pointer<{element_ty}>", 64

    def for_builder(self) -> str:
        return "int64"


class block_type(dtype):
    def __init__(self, element_ty: dtype, shape: Any) -> None:
        self.element_ty, self.shape, self.name = element_ty, tuple(shape), f"<{list(shape)}, {element_ty}>"

    @property
    def scalar(self) -> dtype:
        return self.element_ty

    def get_block_shapes(self) -> tuple[int, ...]:
        return self.shape


void = dtype("void", "")
int1 = dtype("int1", "bool", 1)
int8, int16, int32, int64 = (dtype(f"int{bits}", f"int{bits}", bits) for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (dtype(f"uint{bits}", f"uint{bits}", bits) for bits in (8, 16, 32, 64))
float8e4nv = dtype("fp8e4nv", "float8_e4m3fn", 8, 3, 7)
float8e5 = dtype("fp8e5", "float8_e5m2", 8, 2, 15)
float8e4b8, float8e4b15 = dtype("fp8e4b8", "", 8, 3, 8), dtype("fp8e4b15", "", 8, 3, 15)
float8e5b16 = dtype("fp8e5b16", "", 8, 2, 16)
float16, bfloat16 = dtype("fp16", "float16", 16, 10, 15), dtype("bf16", "bfloat16", 16, 7, 127)
float32, float64 = dtype("fp32", "float32", 32, 23, 127), dtype("fp64", "float64", 64, 52, 1023)
pi32_t = pointer_type(int32)


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    return int1 if bitwidth == 1 else dtype(f"{'' if signed else 'u'}int{bitwidth}")


class const:
    """Annotates a pointer that is only read, which the compiler sees for itself."""


class constexpr:
    """Marks a parameter or a global as known at compile time. Inside a kernel, only the value is seen."""

    def __init__(self, value: Any) -> None:
        self.value = unwrap(value)

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)


def unwrap(value: Any) -> Any:
    return value.value if type(value) is constexpr else value


def _forward(name: str) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(constexpr, f"__{name}__", lambda self, *others: function(self.value, *map(unwrap, others)))
    setattr(constexpr, f"__r{name}__", lambda self, other: function(other, self.value))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "getitem"):
    _forward(_name)
for _name in ("and", "or", "xor", "lshift", "rshift", "eq", "ne", "lt", "le", "gt", "ge"):
    _forward(_name)
