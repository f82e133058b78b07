"""C's fmod, which is exact: a long division of the two significands, as many bits at a time as an int64 holds."""

import math
from typing import Any

from ..capture.function import macro
from . import arithmetic as scalar
from .control import serial
from .memory import alloc_var

__all__ = ["fmod"]


def _parts(x: Any, fraction: int) -> tuple[Any, Any]:
    """The significand and the biased exponent of a float that is not negative."""
    bits = scalar.cast(scalar.reinterpret(x, f"int{x.dtype.bits}"), "int64")
    exponent = scalar.max(bits >> fraction, 1)
    return bits - (exponent - 1 << fraction), exponent


def _step(rest: Any, divisor: Any, places: Any, i: Any, fraction: int) -> Any:
    most = 62 - fraction
    return scalar.truncmod(rest << scalar.clamp(places - i * most, 0, most), divisor)


@macro
def _many_steps(first: Any, divisor: Any, places: Any) -> Any:
    rest = alloc_var("int64", first)
    for i in serial(places // 10 + 1):
        rest = _step(rest, divisor, places, i, 52)
    return rest + 0


def fmod(a: Any, b: Any) -> Any:
    rough = scalar.truncmod(a, b)
    if "float" not in getattr(rough, "dtype", ""):
        return rough
    dtype, fraction = ("float64", 52) if rough.dtype == "float64" else ("float32", 23)
    x, y = (scalar.cast(scalar.cast(each, rough.dtype), dtype) for each in (a, b))
    (rest, high), (divisor, low) = _parts(abs(x), fraction), _parts(abs(y), fraction)
    divisor = scalar.max(divisor, 1)
    if dtype == "float64":
        rest = _many_steps(rest, divisor, high - low)
    for i in range(7 if dtype == "float32" else 0):
        rest = _step(rest, divisor, high - low, i, fraction)
    unit = scalar.reinterpret(scalar.cast(low << fraction, f"int{x.dtype.bits}"), dtype)
    size = scalar.cast(rest, dtype) * 2.0**-fraction * unit
    result = scalar.if_then_else(abs(x) < abs(y), x, scalar.if_then_else(x < 0, -size, size))
    is_defined = (abs(x) < math.inf) & (abs(y) > 0)
    return scalar.cast(scalar.if_then_else(is_defined, result, math.nan), rough.dtype)
