"""Tile operations whose operand has to be gathered first."""

from typing import Any

from ..capture.trace import current
from ..capture.values import DType
from ..errors import KernelError
from . import arithmetic as scalar
from .control import _each_element
from .memory import alloc_shared
from .tiles import GemmWarpPolicy, gemm

__all__ = ["c2d_im2col", "gemm_sp", "im2col", "wgmma_gemm_sp"]


def im2col(
    img: Any, col: Any, nhw_step: Any, c_step: Any, kernel: int, stride: int, dilation: int, pad: int, **_: Any
) -> None:
    """A tile of the matrix whose rows are the pixels of a convolution's result, and whose columns are the window's
    rows, columns and channels."""
    if len(img.shape) != 4 or len(col.shape) != 2:
        raise KernelError("T.im2col takes an image of the shape (N, H, W, C), and fills a matrix")
    _, height, width, channels = img.shape
    down, across = ((size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1 for size in (height, width))
    with _each_element(col.shape) as (i, j):
        pixel, column = nhw_step * col.shape[0] + i, c_step * col.shape[1] + j
        tap, channel = divmod(column, channels)
        y = pixel // across % down * stride + tap // kernel * dilation - pad
        x = pixel % across * stride + tap % kernel * dilation - pad
        # A negative index might count from the end.
        element = img[pixel // (down * across), scalar.max(y, 0), scalar.max(x, 0), channel]
        col[i, j] = scalar.if_then_else(scalar.And(tap < kernel * kernel, y >= 0, x >= 0), element, 0)


c2d_im2col = im2col


def kept_of_group(dtype: Any) -> tuple[int, int]:
    """How many elements of how many a sparse matrix keeps."""
    return (1, 2) if DType(dtype).bits == 32 else (2, 4)


def gemm_sp(
    A_sparse: Any,
    E: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    **_: Any,
) -> None:
    """Each group along K has four bits of `E`, low bits first: the places of its two kept elements, or of the two
    halves of its one."""
    kept, group = kept_of_group(A_sparse.dtype)
    rows, depth = A_sparse.shape[::-1] if transpose_A else A_sparse.shape
    per_word, dense = E.dtype.bits // 4, alloc_shared((rows, depth // kept * group), A_sparse.dtype)
    with _each_element(dense.shape) as (i, k):
        number, value = k // group, scalar.cast(0, dense.dtype)
        word = E[number // per_word, i] if transpose_E else E[i, number // per_word]
        for which in range(kept):
            place = (word >> number % per_word * 4 + 2 * which & 3) // (4 // group)
            element = A_sparse[number * kept + which, i] if transpose_A else A_sparse[i, number * kept + which]
            value = scalar.if_then_else(place == k % group, element, value)
        dense[i, k] = value
    current().remark("the sparse operand is expanded, and multiplied as a dense one")
    gemm(dense, B, C, False, transpose_B, policy, clear_accum)


wgmma_gemm_sp = gemm_sp
