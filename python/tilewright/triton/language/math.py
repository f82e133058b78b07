"""Stands for `triton.language.math`."""

from collections.abc import Callable
from typing import Any

from ...errors import KernelError
from ..dtypes import float32, get_int_dtype, uint64
from ..values import binary, build, current, method, tensor, to_tensor

__all__ = [
    "abs",
    "cdiv",
    "ceil",
    "cos",
    "div_rn",
    "erf",
    "exp",
    "exp2",
    "fdiv",
    "floor",
    "fma",
    "log",
    "log2",
    "rsqrt",
    "sigmoid",
    "sin",
    "sqrt",
    "sqrt_rn",
    "umulhi",
]


def unary(name: str, is_exact: bool = False) -> Callable[[Any], Any]:
    """Triton approximates `exp`, roots and division on a GPU. A kernel that has nothing else may too."""

    def apply(x: Any) -> Any:
        current().needs_exact_math |= is_exact
        return build("unary", name, x)

    apply.__name__ = name
    return apply


abs, floor, ceil = method(unary("abs")), method(unary("floor")), method(unary("ceil"))
exp, exp2, sqrt, rsqrt = (method(unary(name)) for name in ("exp", "exp2", "sqrt", "rsqrt"))
log, log2, sin, cos, tanh, erf = (method(unary(name)) for name in ("log", "log2", "sin", "cos", "tanh", "erf"))
sqrt_rn = unary("sqrt", True)
tensor.sqrt_rn = sqrt_rn  # type: ignore[attr-defined]


def fdiv(x: Any, y: Any, ieee_rounding: bool = False) -> Any:
    current().needs_exact_math |= bool(ieee_rounding)
    return binary("div", x, y)


def div_rn(x: Any, y: Any) -> Any:
    return fdiv(x, y, True)


def fma(x: Any, y: Any, z: Any) -> Any:
    dtype = (binary("mul", x, y) + z).dtype
    wide = float32 if dtype.is_floating() and dtype.primitive_bitwidth < 32 else dtype
    return (to_tensor(x).to(wide) * to_tensor(y).to(wide) + to_tensor(z).to(wide)).to(dtype)


@method
def sigmoid(x: Any) -> Any:
    x = to_tensor(x)
    wide = x.to(float32) if x.dtype.is_floating() and x.dtype.primitive_bitwidth < 32 else x
    return (1 / (1 + exp(-wide))).to(x.dtype)


@method
def cdiv(x: Any, div: Any) -> Any:
    if (
        isinstance(x, float)
        or isinstance(div, float)
        or any(isinstance(each, tensor) and each.dtype.is_floating() for each in (x, div))
    ):
        quotient = x / div
        return ceil(quotient).to(to_tensor(x).dtype) if isinstance(quotient, tensor) else -int(-quotient // 1)
    return (x + (div - 1)) // div


def umulhi(x: Any, y: Any) -> Any:
    dtype = binary("mul", x, y).dtype
    bits = dtype.primitive_bitwidth
    if not dtype.is_int() or bits < 32:
        raise KernelError(f"`umulhi` takes integers of 32 or 64 bits, not {dtype}")
    a, b = (to_tensor(value).to(dtype).to(get_int_dtype(bits, False)).to(uint64) for value in (x, y))
    if bits == 32:
        return (a * b >> 32).to(dtype)
    low = 0xFFFFFFFF
    middle = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32)
    carry = (a & low) * (b >> 32) + (middle & low)
    return ((a >> 32) * (b >> 32) + (middle >> 32) + (carry >> 32)).to(dtype)
