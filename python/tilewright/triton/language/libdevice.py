"""Stands for the `libdevice` of each vendor. What the IR lacks is built here from what it has, to the accuracy of
float32, so every target has all of it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ...errors import UnknownNameError
from ..dtypes import float32, get_int_dtype, int32, int64
from ..values import binary, build, current, to_tensor
from . import math as basic
from .folds import max as largest
from .math import abs, ceil, cos, div_rn, erf, floor, fma, log, log2, sin, sqrt_rn, tanh, umulhi, unary  # noqa: F401
from .tiles import broadcast, maximum, minimum, where

exp, exp2, sqrt, rsqrt = (unary(name, True) for name in ("exp", "exp2", "sqrt", "rsqrt"))
trunc, rint = unary("trunc"), unary("round")
nearbyint, fabs, mulhi, fmax, fmin = rint, abs, umulhi, maximum, minimum
fast_expf, fast_logf, fast_log2f, fast_dividef = basic.exp, basic.log, basic.log2, basic.fdiv
fast_sinf, fast_cosf, fast_tanhf = sin, cos, tanh


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*_: Any) -> Any:
        raise UnknownNameError(f"`libdevice` has no `{name}` in Tilewright")

    return missing


def _in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Or in float64, for operands of that type. The result has the operands' type."""

    @functools.wraps(function)
    def widened(*values: Any) -> Any:
        current().needs_exact_math = True
        dtype = functools.reduce(lambda a, b: binary("add", a, b), values[1:] or [0], values[0]).dtype
        wide = dtype if dtype.is_fp64() else float32
        result = function(*(to_tensor(value).to(wide) for value in values))
        return result.to(dtype) if dtype.is_floating() and result.dtype.is_floating() else result

    return widened


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """From the constant term up."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


# Bits


def _bits(x: Any) -> Any:
    return x.to(get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True)


def float_as_int(x: Any) -> Any:
    return _bits(to_tensor(x))


def int_as_float(x: Any) -> Any:
    return to_tensor(x).to(float32, bitcast=True)


def signbit(x: Any) -> Any:
    return _bits(to_tensor(x)) < 0


def isnan(x: Any) -> Any:
    return to_tensor(x) != x


def isinf(x: Any) -> Any:
    return abs(x) == math.inf


def isfinited(x: Any) -> Any:
    return abs(x) < math.inf


finitef = isfinited


@_in_float32
def copysign(x: Any, y: Any) -> Any:
    return where(signbit(y), -abs(x), abs(x))


def nextafter(x: Any, y: Any) -> Any:
    bits = _bits(x)
    moved = where((x < y) == (x > 0), bits + 1, bits - 1).to(x.dtype, bitcast=True)
    least = (bits * 0 + 1).to(x.dtype, bitcast=True)
    return where(isnan(x) | isnan(y), math.nan, where(x == y, y, where(x == 0, where(y > 0, least, -least), moved)))


@_in_float32
def ilogb(x: Any) -> Any:
    mantissa, bias = x.dtype.fp_mantissa_width, x.dtype.exponent_bias
    is_tiny = abs(x) < 2.0 ** (1 - bias)
    exponent = (_bits(abs(where(is_tiny, x * 2.0**mantissa, x))) >> mantissa).to(int32) - where(is_tiny, mantissa, 0)
    return where(isinf(x), 2**31 - 1, where((x == 0) | isnan(x), -(2**31), exponent - bias))


def ldexp(x: Any, exponent: Any) -> Any:
    result, rest = x.to(float32) if x.dtype.primitive_bitwidth < 32 else x, to_tensor(exponent).to(int32)
    for _ in range(17 if x.dtype.is_fp64() else 3):
        step = minimum(maximum(rest, -126), 127)
        result, rest = result * int_as_float(step + 127 << 23), rest - step
    return result.to(x.dtype)


scalbn = ldexp


def popc(x: Any) -> Any:
    return sum((x >> bit & 1).to(int32) for bit in range(x.dtype.primitive_bitwidth))


# Rounding and arithmetic


@_in_float32
def round(x: Any) -> Any:
    whole = trunc(x)
    return where(abs(x - whole) >= 0.5, whole + copysign(1.0, x), whole)


def llrint(x: Any) -> Any:
    return rint(x).to(int64)


def float2int_rn(x: Any) -> Any:
    return rint(x).to(int32)


def _halves(x: Any) -> tuple[Any, Any]:
    """Short enough that their products are exact."""
    high = (_bits(x) & -(1 << (x.dtype.fp_mantissa_width + 2) // 2)).to(x.dtype, bitcast=True)
    return high, x - high


def _less_product(x: Any, a: Any, b: Any) -> Any:
    """x - a b, without rounding the product, where the two are close."""
    for left in _halves(a):
        for right in _halves(b):
            x = x - left * right
    return x


def _less_multiples(size: Any, period: Any, quotient: Any) -> Any:
    """Exact while the quotient is below 2^24, in float32."""
    rest = _less_product(size, floor(quotient), period)
    return where(size < period, size, where(rest < 0, rest + period, where(rest >= period, rest - period, rest)))


@_in_float32
def short_fmod(x: Any, y: Any) -> Any:
    """What `%` is in Triton: one division."""
    return copysign(_less_multiples(abs(x), abs(y), abs(x / y)), x)


@_in_float32
def fmod(x: Any, y: Any) -> Any:
    """Long division, 20 bits at a time, for as long as any lane needs."""
    digits, period = 2.0**20, abs(y)
    size = abs(broadcast(x, y)[0])

    def is_long(size: Any) -> Any:
        return (size > period * digits) & (size < math.inf) & (period > 0)

    def reduced(size: Any, step: Any) -> Any:
        scale = where(step < 2.0**-100, 2.0**30, 1.0)  # as a chip's division may take a subnormal for zero
        return _less_multiples(size, step, size * scale / (step * scale))

    def shortened(size: Any) -> list[Any]:
        step = ldexp(period, maximum(ilogb(size) - ilogb(period) - 19, 0) * is_long(size))
        size = where(is_long(size), reduced(size, step), size)
        return [largest(is_long(size).to(float32)) > 0, size]

    first = [largest(is_long(size).to(float32)) > 0, size]
    build("while")
    tried = shortened(build("enter", first)[1])
    size = build("leave", shortened(build("again", tried)[1]))[1]
    return copysign(reduced(size, period), x)


@_in_float32
def div_rz(x: Any, y: Any) -> Any:
    quotient = x / y
    is_too_large = (_less_product(abs(x), abs(quotient), abs(y)) < 0) & (quotient != 0)
    return where(is_too_large, (_bits(quotient) - 1).to(x.dtype, bitcast=True), quotient)


@_in_float32
def reciprocal(x: Any) -> Any:
    return 1 / x


rcp_rn = reciprocal


def relu(x: Any) -> Any:
    return where(x < 0, 0, x)


@_in_float32
def saturatef(x: Any) -> Any:
    return minimum(maximum(x, 0), 1)


@_in_float32
def pow(x: Any, y: Any) -> Any:
    return binary("pow", x, y)


fast_powf = pow


@_in_float32
def hypot(x: Any, y: Any) -> Any:
    large, small = maximum(abs(x), abs(y)), minimum(abs(x), abs(y))
    ratio = where(large == 0, 0, small / large)
    return where(isinf(large), large, where(isnan(x + y), math.nan, large * sqrt(1 + ratio * ratio)))


@_in_float32
def cbrt(x: Any) -> Any:
    return copysign(pow(abs(x), 1 / 3), x)


# Exponentials and logarithms


@_in_float32
def log1p(x: Any) -> Any:
    """Kahan's: the rounding of 1 + x cancels."""
    grown = 1 + x
    return where((grown == 1) | (x == math.inf), x, log(grown) * (x / (grown - 1)))


@_in_float32
def expm1(x: Any) -> Any:
    return where(abs(x) < 0.5, x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 10)]), exp(x) - 1)


@_in_float32
def log10(x: Any) -> Any:
    return log2(x) * math.log10(2)


@_in_float32
def exp10(x: Any) -> Any:
    return pow(10.0, x)


@_in_float32
def sinh(x: Any) -> Any:
    root = exp(abs(x) / 2)
    return copysign(where(abs(x) > 20, root / 2 * root, (expm1(abs(x)) - expm1(-abs(x))) / 2), x)


@_in_float32
def cosh(x: Any) -> Any:
    root = exp(abs(x) / 2)
    return root / 2 * root + 0.5 / root / root


@_in_float32
def asinh(x: Any) -> Any:
    size = abs(x)
    return copysign(where(size > 1e8, log(size) + math.log(2), log1p(size + x * x / (1 + sqrt(1 + x * x)))), x)


@_in_float32
def acosh(x: Any) -> Any:
    return where(x > 1e8, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


@_in_float32
def atanh(x: Any) -> Any:
    return copysign(log1p(2 * abs(x) / (1 - abs(x))) / 2, x)


# Angles


@_in_float32
def tan(x: Any) -> Any:
    return sin(x) / cos(x)


@_in_float32
def atan(x: Any) -> Any:
    """The series, after a turn by 0, 45 or 90 degrees."""
    size = abs(x)
    is_steep, is_flat = size > math.tan(3 * math.pi / 8), size < math.tan(math.pi / 8)
    rest = where(is_flat, size, where(is_steep, -1 / size, (size - 1) / (size + 1)))
    series = rest * _polynomial(rest * rest, [(-1) ** n / (2 * n + 1) for n in range(9)])
    return copysign(series + where(is_flat, 0.0, where(is_steep, math.pi / 2, math.pi / 4)), x)


@_in_float32
def atan2(y: Any, x: Any) -> Any:
    slope = where((y == 0) & (x == 0), 0, where(isinf(x) & isinf(y), 1, abs(y / x)))
    return copysign(where(signbit(x), math.pi - atan(slope), atan(slope)), y)


@_in_float32
def asin(x: Any) -> Any:
    return atan(x / sqrt((1 - x) * (1 + x)))


@_in_float32
def acos(x: Any) -> Any:
    return 2 * atan(sqrt((1 - x) / (1 + x)))


# Special functions


@_in_float32
def erfc(x: Any) -> Any:
    """Beyond 1.5, Laplace's continued fraction."""
    tail = functools.reduce(lambda rest, n: x + n / 2 / rest, range(24, 0, -1), x)
    return where(x < 1.5, 1 - erf(x), exp(-x * x) / math.sqrt(math.pi) / tail)


@_in_float32
def erfinv(x: Any) -> Any:
    """Winitzki's estimate, and two of Newton's steps."""
    size, shape = abs(x), 0.147
    spread = log1p(-size) + log1p(size)
    middle = 2 / (math.pi * shape) + spread / 2
    root = sqrt(-spread / shape / (sqrt(middle * middle - spread / shape) + middle))
    for _ in range(2):
        error = where(size < 0.5, erf(root) - size, 1 - size - erfc(root))
        root = root - error * (math.sqrt(math.pi) / 2) * exp(root * root)
    return copysign(where(size == 1, math.inf, root), x)


def _log_gamma_of_positive(x: Any) -> Any:
    """Stirling's series, after four steps up for a small x."""
    is_small = x < 4
    large = where(is_small, x + 4, x)
    series = _polynomial(1 / (large * large), [1 / 12, -1 / 360, 1 / 1260, -1 / 1680]) / large
    steps = where(is_small, log(x * (x + 1) * (x + 2) * (x + 3)), 0)
    return (large - 0.5) * (log(large) - 1) + (math.log(math.tau) - 1) / 2 + series - steps


@_in_float32
def lgamma(x: Any) -> Any:
    value = _log_gamma_of_positive(where(x < 0, 1 - x, x))
    reflected = math.log(math.pi) - log(abs(sin(math.pi * (x - rint(x))))) - value
    return where(isinf(x), math.inf, where(x < 0, reflected, value))


@_in_float32
def gamma(x: Any) -> Any:
    is_negative = signbit(x) & ((x == 0) | (floor(x / 2) * 2 != floor(x)))
    return where((x < 0) & (x == floor(x)), math.nan, where(is_negative, -1.0, 1.0) * exp(lgamma(x)))


tgamma = gamma


@_in_float32
def cyl_bessel_i0(x: Any) -> Any:
    size = abs(x)
    near = _polynomial(x * x / 64, [16**n / math.factorial(n) ** 2 for n in range(20)])
    far = _polynomial(1 / size, [math.prod(range(1, 2 * n, 2)) ** 2 / math.factorial(n) / 8**n for n in range(8)])
    return where(isinf(x), size, where(size < 10, near, far * exp(size / 2) / sqrt(math.tau * size) * exp(size / 2)))
