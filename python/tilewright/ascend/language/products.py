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


def _number(matrix: Any, row: Any, column: Any) -> Any:
    if isinstance(matrix, Packed):
        return from_float4(scalar.cast(_element(matrix.pairs, row, column // 2), "int32") >> column % 2 * 4)
    return scalar.cast(_element(matrix, row, column), "float32")


def _scale(scales: Any, row: Any, k: Any) -> Any:
    """Each byte is the exponent of a float32, the first in the low bits. The largest stands for a NaN."""
    count = scales.dtype.bytes
    exponent = scalar.cast(_element(scales, row, k // (_GROUP * count)), "int32") >> k // _GROUP % count * 8 & 255
    return scalar.reinterpret(exponent << 23 | scalar.cast(exponent % 255 == 0, "int32") << 22, "float32")


@macro
def _scaled(matrix: Any, scales: Any, is_k_first: bool) -> Any:
    """Exact, as a bfloat16 has the exponent of a float32 and more fraction than these formats."""
    rows, columns = matrix.shape[-2:]
    room = build("locate", matrix.pairs if isinstance(matrix, Packed) else matrix)[0]
    room = (Packed(room) if isinstance(matrix, Packed) else room).shape[-2:]
    scaled = memory.alloc_L1(
        [n if isinstance(n, int) else most for n, most in zip((rows, columns), room, strict=True)], "bfloat16"
    )
    for i, j in Parallel(rows, columns):
        scaled[i, j] = _number(matrix, i, j) * (_scale(scales, j, i) if is_k_first else _scale(scales, i, j))
    return scaled[:rows, :columns]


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
    for matrix, scales, is_k_first in ((A, SFA, transpose_A), (B, SFB, not transpose_B)):
        k, rows = matrix.shape[-2:] if is_k_first else matrix.shape[:-3:-1]
        if not matrix.dtype.startswith(("float8", "float4")) or "int" not in scales.dtype:
            raise KernelError("a scaled product takes 8-bit or 4-bit floats, and scales that are held as integers")
        needed = rows, scalar.ceildiv(k, _GROUP * scales.dtype.bytes)
        if any((have < need) is True for have, need in zip(scales.shape[-2:], needed, strict=True)):
            raise KernelError(f"`{scales}` has too few scales for `{matrix}`", f"Give it the shape {needed}.")
    current().remark("the Vector cores apply the scales of this product, and the Cube multiplies in bfloat16")
    a, b = _scaled(A, SFA, transpose_A), _scaled(B, SFB, not transpose_B)
    tiles.gemm(a, b, C, transpose_A, transpose_B, clear_accum=clear_accum)


blockscaled_gemm = gemm_blockscaled
