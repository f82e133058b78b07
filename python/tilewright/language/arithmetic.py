"""Scalar functions: the IR's operators, and a few that are written in terms of them."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ..capture.values import DType, Held, apply, power
from ..errors import KernelError


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda x: apply("unary", name, x)


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda x, y: apply("binary", name, x, y)


def _folded(name: str) -> Callable[..., Any]:
    return lambda *values: functools.reduce(_binary(name), values)


abs = fabs = _unary("abs")
exp, exp2, log, log2 = _unary("exp"), _unary("exp2"), _unary("log"), _unary("log2")
sqrt, rsqrt, erf = _unary("sqrt"), _unary("rsqrt"), _unary("erf")
sin, cos, tanh = _unary("sin"), _unary("cos"), _unary("tanh")
floor, ceil, trunc = _unary("floor"), _unary("ceil"), _unary("trunc")
nearbyint = _unary("round")
bitwise_not = _unary("not")

min, max = _folded("min"), _folded("max")
Min, Max = min, max
floordiv, floormod = _binary("floor_div"), _binary("floor_mod")
truncdiv, truncmod = _binary("trunc_div"), _binary("trunc_mod")
bitwise_and, bitwise_or, bitwise_xor = _binary("and"), _binary("or"), _binary("xor")
shift_left, shift_right = _binary("shift_left"), _binary("shift_right")
pow, pow_of_int = power, power


def cast(value: Any, dtype: Any) -> Any:
    return apply("cast", DType(dtype), value)


def Cast(dtype: Any, value: Any) -> Any:
    return cast(value, dtype)


IntImm = FloatImm = Cast


def reinterpret(value: Any, dtype: Any) -> Any:
    if isinstance(value, str):
        value, dtype = dtype, value
    if isinstance(value, Held):
        return value.reinterpret(dtype)
    return apply("bitcast", DType(dtype), value)


def if_then_else(condition: Any, then: Any, otherwise: Any) -> Any:
    return apply("select", condition, then, otherwise)


Select = if_then_else


def And(*conditions: Any) -> Any:
    return functools.reduce(bitwise_and, [cast(condition, "bool") for condition in conditions])


def Or(*conditions: Any) -> Any:
    return functools.reduce(bitwise_or, [cast(condition, "bool") for condition in conditions])


def Not(condition: Any) -> Any:
    return bitwise_not(cast(condition, "bool"))


all, any = And, Or


def infinity(dtype: Any) -> Any:
    """A conversion to an 8-bit float saturates, so the infinity of the one that has it is given by its bits."""
    return reinterpret(cast(0x7C, "uint8"), dtype) if DType(dtype) == "float8_e5m2" else cast(math.inf, dtype)


def max_value(dtype: Any) -> Any:
    return apply("extreme", DType(dtype), True)


def min_value(dtype: Any) -> Any:
    return apply("extreme", DType(dtype), False)


def ceildiv(a: Any, b: Any) -> Any:
    return (a + (b - 1)) // b


cdiv = ceildiv


def align_up(x: Any, y: Any) -> Any:
    return ceildiv(x, y) * y


def round(x: Any, rounding_mode: str = "ties-to-even") -> Any:
    if rounding_mode == "ties-to-even":
        return nearbyint(x)
    if rounding_mode != "ties-away-from-zero":
        raise KernelError(f'`rounding_mode` cannot be "{rounding_mode}"', "Choose ties-to-even or ties-away-from-zero.")
    return if_then_else(abs(x - trunc(x)) == 0.5, if_then_else(x < 0, floor(x), ceil(x)), nearbyint(x))


def clamp(value: Any, min_val: Any, max_val: Any) -> Any:
    return min(max(value, min_val), max_val)


def isnan(x: Any) -> Any:
    return x != x


def isinf(x: Any) -> Any:
    return abs(x) == math.inf


def isfinite(x: Any) -> Any:
    return abs(x) < math.inf


def _widened(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Works in float32 at least, and rounds to the operand's type once."""

    def wrapper(x: Any) -> Any:
        dtype = DType(apply("dtype", x))
        result = function(cast(x, "float64" if dtype == "float64" else "float32"))
        return cast(result, dtype) if "float" in dtype else result

    return wrapper


sigmoid = _widened(lambda x: 1 / (1 + exp(-x)))
exp10 = _widened(lambda x: power(10.0, x))
log10 = _widened(lambda x: log2(x) * math.log10(2))
tan = _widened(lambda x: sin(x) / cos(x))
cosh = _widened(lambda x: (exp(x) + exp(-x)) / 2)
sinh = _widened(lambda x: tanh(x) * cosh(x))
# 1 + x is rounded, and the quotient of the two differences corrects for that.
log1p = _widened(lambda x: if_then_else(Or(1 + x == 1, isinf(x)), x, log(1 + x) * (x / (1 + x - 1))))


def index_to_coordinates(index: Any, shape: Any) -> list[Any]:
    coordinates = []
    for extent in reversed(shape):
        coordinates.append(index % extent)
        index = index // extent
    return coordinates[::-1]
