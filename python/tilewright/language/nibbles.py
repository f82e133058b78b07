"""Four-bit numbers in the GPU dialect. A code is one's four bits, in the low half of a wider integer."""

from typing import Any

from ..capture.packed import BYTES_OF, FLOAT4, Packed, in_bytes
from ..capture.trace import build
from ..capture.values import Address, Scalar
from . import arithmetic as scalar
from .control import _each_element
from .conversions import from_float4, to_float4
from .memory import alloc_fragment, alloc_shared


class Element(Address):
    """Its value, in a wider type. As a side of a copy, it stands for the place."""

    __slots__ = ("place",)
    place: Packed


def _value(code: Any, dtype: str) -> Any:
    code = scalar.cast(code, "int32") & 15
    return from_float4(code) if dtype == FLOAT4 else (code ^ 8) - 8 if dtype == "int4" else code


def _code(value: Any, dtype: str) -> Any:
    return to_float4(value, "R") if dtype == FLOAT4 else scalar.cast(value, "int32") & 15


def _byte(tile: Packed, key: Any) -> tuple[Scalar, Any]:
    """And how far up in it the code lies."""
    return (tile.pairs[key], 0) if tile.is_spaced else (tile.pairs[[*key[:-1], key[-1] // 2]], key[-1] % 2 * 4)


def read(tile: Packed, key: Any) -> Element:
    byte, shift = _byte(tile, key)
    element = Element(_value(byte >> shift, tile.dtype))
    element.place = Packed(byte, tile.dtype, tile.is_spaced)
    return element


def write(tile: Packed, key: Any, value: Any) -> None:
    """Another thread may be writing the other half of the byte."""
    (byte, shift), code = _byte(tile, key if isinstance(key, (tuple, list)) else [key]), _code(value, tile.dtype)
    if tile.is_spaced:
        build("store", byte, code)
    else:
        build("atomic", "and", byte, 0xF0 >> shift, False, 1, False)
        build("atomic", "or", byte, code << shift, False, 1, False)


def are_among(*tiles: Any) -> bool:
    return any(isinstance(tile, (Packed, Element)) for tile in tiles)


def _shape(tile: Any) -> Any:
    """Empty for a point."""
    return () if not build("shape", getattr(tile, "pairs", tile)) else tile.shape


def _readable(src: Any, shape: Any) -> Any:
    """A source that may be indexed from zero."""
    if _shape(src):
        return src
    is_packed = isinstance(src, Packed)
    staged = alloc_fragment(
        in_bytes(shape) if is_packed and not src.is_spaced else shape, BYTES_OF[src.dtype] if is_packed else src.dtype
    )
    build("copy", src.pairs if is_packed else src, staged, None, None)
    return Packed(staged, src.dtype, src.is_spaced) if is_packed else staged


def copy(src: Any, dst: Any) -> None:
    src, dst = (tile.place if isinstance(tile, Element) else tile for tile in (src, dst))
    are_alike = isinstance(src, Packed) and isinstance(dst, Packed) and src.dtype == dst.dtype
    if are_alike and src.is_spaced == dst.is_spaced:
        build("copy", src.pairs, dst.pairs, None, None)
        return
    shape = _shape(src) or _shape(dst)
    src = _readable(src, shape)

    def code_at(index: list[Any]) -> Any:
        if not are_alike:
            return _code(src[index], dst.dtype)
        byte, shift = _byte(src, index)
        return byte >> shift & 15

    is_packed = isinstance(dst, Packed)
    is_paired = is_packed and not dst.is_spaced
    result = alloc_fragment(in_bytes(shape) if is_paired else shape, BYTES_OF[dst.dtype] if is_packed else dst.dtype)
    with _each_element(result.shape) as index:
        if is_paired:
            result[index] = code_at([*index[:-1], 2 * index[-1]]) | code_at([*index[:-1], 2 * index[-1] + 1]) << 4
        else:
            result[index] = code_at(index) if is_packed else src[index]
    build("copy", result, dst.pairs if is_packed else dst, None, None)


def as_operand(tile: Any, other: Any) -> Any:
    """For a product: in the other operand's type, or else the narrowest that tensor cores take."""
    if not isinstance(tile, Packed):
        return tile
    own = "float16" if tile.dtype == FLOAT4 else "int8"
    wide = alloc_shared(tile.shape, own if isinstance(other, Packed) else other.dtype)
    copy(tile, wide)
    return wide
