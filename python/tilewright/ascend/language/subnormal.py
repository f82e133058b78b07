"""The 950's exp, log, sqrt and division flush a subnormal float32, and its products do not. These scale around that."""

import math
from typing import Any

from ...language import arithmetic as scalar

_LEAST_NORMAL = 2.0**-126


def _factor(condition: Any, power: int) -> Any:
    return scalar.if_then_else(condition, 2.0**power, 1.0)


def exp(x: Any) -> Any:
    root = scalar.exp(x * _factor(x < -87, -1))
    return root * scalar.if_then_else(x < -87, root, 1.0)


def log(x: Any) -> Any:
    is_tiny = x < _LEAST_NORMAL
    return scalar.log(x * _factor(is_tiny, 24)) - scalar.if_then_else(is_tiny, 24 * math.log(2), 0.0)


def sqrt(x: Any) -> Any:
    return scalar.sqrt(x * _factor(x < _LEAST_NORMAL, 24)) * _factor(x < _LEAST_NORMAL, -12)


def divide(a: Any, b: Any) -> Any:
    both = _factor(abs(b) < _LEAST_NORMAL, 24)
    a, b = a * both, b * both
    is_tiny = abs(a) < scalar.clamp(abs(b), 1.0, 2.0**127) * 2.0**-120
    return a * _factor(is_tiny, 64) / b * _factor(is_tiny, -64)
