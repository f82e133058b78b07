"""Philox 4x32 and 4x64 (Salmon et al., 2011), keyed and scaled as in Triton, so that a seed gives the same numbers."""

import math
from typing import Any

from ...errors import KernelError
from ..dtypes import get_int_dtype, uint32, uint64
from ..values import to_tensor
from .math import cos, log, sin, sqrt, umulhi
from .tiles import maximum, where

__all__ = [
    "pair_uniform_to_normal",
    "philox",
    "philox_impl",
    "rand",
    "rand4x",
    "randint",
    "randint4x",
    "randn",
    "randn4x",
    "uint_to_uniform_float",
]

_ROUNDS = 10
_MULTIPLIERS = {32: (0xD2511F53, 0xCD9E8D57), 64: (0xD2E7470EE14C6C93, 0xCA5A826395121157)}
_BUMPS = {32: (0x9E3779B9, 0xBB67AE85), 64: (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)}
_SCALES = {32: 4.6566127342e-10, 64: 1.0842020432385337e-19}  # the largest that keep the result below 1


def philox_impl(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any, n_rounds: int = _ROUNDS) -> Any:
    (even, odd), bumps = _MULTIPLIERS[c0.dtype.primitive_bitwidth], _BUMPS[c0.dtype.primitive_bitwidth]
    for _ in range(n_rounds):
        c0, c1, c2, c3 = umulhi(c2, odd) ^ c1 ^ k0, c2 * odd, umulhi(c0, even) ^ c3 ^ k1, c0 * even
        k0, k1 = k0 + bumps[0], k1 + bumps[1]
    return c0, c1, c2, c3


def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: int = _ROUNDS) -> Any:
    if not to_tensor(seed).dtype.is_int():
        raise KernelError(f"a seed must be an integer, not a {to_tensor(seed).dtype}")
    key = to_tensor(seed).to(uint64)
    word = get_int_dtype(to_tensor(c0).dtype.primitive_bitwidth, False)
    first, second, third, fourth = (to_tensor(counter).to(word) for counter in (c0, c1, c2, c3))
    upper = (key >> 32 if word == uint32 else key * 0).to(word)
    return philox_impl(first, second, third, fourth, key.to(word), upper, n_rounds)


def randint4x(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> Any:
    offset = to_tensor(offset)
    upper = offset >> 32 if offset.dtype.primitive_bitwidth > 32 else 0
    return philox(seed, offset.to(uint32), upper, 0, 0, n_rounds)


def randint(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> Any:
    return randint4x(seed, offset, n_rounds)[0]


def uint_to_uniform_float(x: Any) -> Any:
    signed = x.to(get_int_dtype(x.dtype.primitive_bitwidth, True))
    return where(signed < 0, ~signed, signed) * _SCALES[x.dtype.primitive_bitwidth]


def rand4x(seed: Any, offsets: Any, n_rounds: int = _ROUNDS) -> Any:
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


def rand(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> Any:
    return rand4x(seed, offset, n_rounds)[0]


def pair_uniform_to_normal(u1: Any, u2: Any) -> Any:
    """Box and Muller's method."""
    radius, angle = sqrt(-2.0 * log(maximum(u1, 1e-7))), math.tau * u2
    return radius * cos(angle), radius * sin(angle)


def randn4x(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> Any:
    uniform = rand4x(seed, offset, n_rounds)
    return *pair_uniform_to_normal(*uniform[:2]), *pair_uniform_to_normal(*uniform[2:])


def randn(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> Any:
    return randn4x(seed, offset, n_rounds)[0]
