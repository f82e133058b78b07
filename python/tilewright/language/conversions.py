"""The Ascend chips' conversions, which take a rounding: R to nearest even, A away from zero on a tie, F floor,
C ceiling, Z toward zero, O to odd."""

import itertools
from collections.abc import Callable
from typing import Any

from ..capture.values import DType
from ..errors import choose
from . import arithmetic as scalar

_TO_WHOLE: dict[str, Callable[[Any], Any]] = {
    "R": scalar.nearbyint,
    "A": lambda x: scalar.round(x, "ties-away-from-zero"),
    "F": scalar.floor,
    "C": scalar.ceil,
    "Z": scalar.trunc,
}


def _narrowed(x: Any, dtype: DType, rounding: str) -> Any:
    """A float in a narrower format: the nearest, or else the neighbour that the rounding asks for."""
    nearest = scalar.cast(x, dtype)
    if rounding == "R":
        return nearest
    whole = f"int{dtype.bits}"
    bits = scalar.cast(scalar.reinterpret(nearest, whole), "int32")
    inward = bits - (scalar.abs(scalar.cast(nearest, x.dtype)) > scalar.abs(x))
    low, high = (scalar.cast(scalar.reinterpret(scalar.cast(inward + i, whole), dtype), x.dtype) for i in (0, 1))
    goes_out: dict[str, Callable[[], Any]] = {
        "Z": lambda: False,
        "F": lambda: x < low,
        "C": lambda: x > low,
        "A": lambda: (x != low) & (scalar.abs(x - low) >= scalar.abs(high - x)),
        "O": lambda: (x == x) & (x != low) & (inward % 2 == 0),
    }
    return scalar.cast(scalar.if_then_else(choose(goes_out, rounding, "a rounding")(), high, low), dtype)


def convert(x: Any, to: DType, rounding: str, saturates: bool = True) -> Any:
    """A float that keeps its type is rounded to a whole number."""
    given = DType(x.dtype)
    if "float" in given and "float" in to and to != given:
        return _narrowed(x, to, rounding) if to.bits < given.bits else scalar.cast(x, to)
    if "float" in given:
        x = choose(_TO_WHOLE, rounding, "a rounding to whole numbers")(x)
    if "float" not in to and to.bits < 32 and to != given:
        x = scalar.cast(x, "int32")
        x = scalar.clamp(x, scalar.min_value(to), scalar.max_value(to)) if saturates else x
    return scalar.cast(x, to)


_FLOAT4 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def from_float4(code: Any) -> Any:
    """The float32 that the low four bits of an int32 stand for."""
    size = code & 7
    bits = scalar.if_then_else(size < 2, size * (126 << 23), (size + 252) << 22)
    return scalar.reinterpret(bits | (code & 8) << 28, "float32")


def to_float4(x: Any, rounding: str) -> Any:
    """The four bits, in an int32. It saturates."""
    x = scalar.cast(x, "float32")
    size, sign, code = scalar.abs(x), scalar.reinterpret(x, "int32") >> 28 & 8, 0
    for i, (low, high) in enumerate(itertools.pairwise(_FLOAT4)):
        middle = (low + high) / 2
        passes = {"R": size >= middle if i % 2 else size > middle, "A": size >= middle, "Z": size >= high}
        passes |= {"F": (size >= high) | (x < -low), "C": (size >= high) | (x > low)}
        code = code + scalar.cast(choose(passes, rounding, "a rounding to four bits"), "int32")
    return sign | code
