"""Matrix products, and the four-bit floats that scaled ones take."""

from typing import Any

from ...capture.function import macro
from ...capture.packed import Packed
from ...capture.trace import build, current
from ...capture.values import DType
from ...errors import KernelError, choose
from ...language import arithmetic as scalar
from ...language import memory, tiles
from ...language.control import Parallel
from ...language.conversions import from_float4

__all__ = ["alloc_l0a_sf", "alloc_l0b_sf", "blockscaled_gemm", "gemm", "gemm_blockscaled", "set_hf32_mode"]

_GROUP = 32  # elements along K that share a scale


def gemm(*args: Any, unit_flag_ctrl: Any = None, **kwargs: Any) -> None:
    tiles.gemm(*args, **kwargs)


def set_hf32_mode(mode: str | None = None) -> None:
    build("hf32_mode", choose({None: "none", "nearest_zero": "down", "nearest_even": "even"}, mode, "an HF32 mode"))


def _scales_for(buf: Any, sf_dtype: Any = "uint16", sf_shape: Any = None) -> Any:
    per_element = _GROUP * DType(sf_dtype).bytes
    if sf_shape is None and buf.shape[-1] % per_element:
        raise KernelError(f"`{buf}` has no whole number of scales in a row", "If it is transposed, give `sf_shape`.")
    return memory.alloc_L1(sf_shape or (*buf.shape[:-1], buf.shape[-1] // per_element), sf_dtype)


alloc_l0a_sf = alloc_l0b_sf = _scales_for


def _element(matrix: Any, row: Any, column: Any) -> Any:
    """Of the last two axes."""
    return matrix[(*[0] * (len(matrix.shape) - 2), row, column)]


def _room(matrix: Any) -> list[int]:
    """The most that its last two extents can be."""
    tile = build("locate", matrix.pairs if isinstance(matrix, Packed) else matrix)[0]
    whole = (Packed(tile) if isinstance(matrix, Packed) else tile).shape[-2:]
    return [n if isinstance(n, int) else most for n, most in zip(matrix.shape[-2:], whole, strict=True)]


@macro
def _as_eight_bits(matrix: Any) -> Any:
    """Exact."""
    rows, columns = matrix.shape[-2:]
    wide = memory.alloc_L1(_room(matrix), "float8_e4m3fn")
    for i, j in Parallel(rows, columns):
        wide[i, j] = from_float4(scalar.cast(_element(matrix.pairs, i, j // 2), "int32") >> j % 2 * 4)
    return wide[:rows, :columns]


def _from_byte(scales: Any, row: Any, i: Any, k: Any) -> Any:
    count = scales.dtype.bytes
    bits = scalar.reinterpret(_element(scales, row, i // count), f"uint{8 * count}")
    return scalar.if_then_else(i * _GROUP < k, scalar.cast(bits >> i % count * 8 if count > 2 else bits, "uint16"), 0)


@macro
def _paired(scales: Any, rows: Any, k: Any, most_rows: int, most_k: int) -> Any:
    """As the IR has them: two bytes to an element, and a column for each row. Past the matrix they are zero."""
    pairs = memory.alloc_L1((-(-most_k // (2 * _GROUP)), most_rows), "uint16")
    for row, pair in Parallel(*pairs.shape[::-1]):
        if row >= rows:
            pairs[pair, row] = 0
        elif scales.dtype.bytes > 1:
            pairs[pair, row] = _from_byte(scales, row, 2 * pair, k)
        else:
            pairs[pair, row] = _from_byte(scales, row, 2 * pair, k) | _from_byte(scales, row, 2 * pair + 1, k) << 8
    return pairs


def gemm_blockscaled(
    A: Any,
    B: Any,
    C: Any,
    SFA: Any,
    SFB: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    clear_accum: Any = False,
    unit_flag_ctrl: Any = None,
) -> None:
    operands, paired = [], []
    are_pairs = isinstance(A, Packed) and isinstance(B, Packed) and transpose_B and not transpose_A
    for matrix, scales, step in ((A, SFA, -1 if transpose_A else 1), (B, SFB, 1 if transpose_B else -1)):
        rows, k = matrix.shape[-2:][::step]
        if not matrix.dtype.startswith(("float8", "float4")) or "int" not in scales.dtype:
            raise KernelError("a scaled product takes 8-bit or 4-bit floats, and scales that are held as integers")
        needed = rows, scalar.ceildiv(k, _GROUP * scales.dtype.bytes)
        if any((have < need) is True for have, need in zip(scales.shape[-2:], needed, strict=True)):
            raise KernelError(f"`{scales}` has too few scales for `{matrix}`", f"Give it the shape {needed}.")
        paired.append(_paired(scales, rows, k, *_room(matrix)[::step]))
        if isinstance(matrix, Packed) and not are_pairs:
            current().remark("unless both operands have four bits and run along K, the Vector cores widen them")
        operands.append(matrix.pairs if are_pairs else _as_eight_bits(matrix) if isinstance(matrix, Packed) else matrix)
    build("gemm", *operands, C, transpose_A, transpose_B, "any", clear_accum, paired)


blockscaled_gemm = gemm_blockscaled
