"""Products written warp by warp, and the layouts that go with them."""

from types import SimpleNamespace
from typing import Any

from .capture.function import macro
from .capture.trace import build
from .capture.values import DType
from .errors import KernelError
from .language import alloc_local, get_thread_binding, unroll, vectorized
from .language.gathers import kept_of_group
from .layout import *  # noqa: F403
from .layout import make_swizzled_layout

make_mma_swizzle_layout = make_swizzled_layout

_SPARSE = ("float32", "float16", "bfloat16", "int8", "uint8", "float8_e4m3fn", "float8_e5m2")
GROUP_CONFIG = {DType(name): kept_of_group(name) for name in _SPARSE}


def get_e_factor(a_dtype: Any, meta_dtype: Any) -> int:
    """How many dense elements one element of T.gemm_sp's `E` describes."""
    return DType(meta_dtype).bits // 4 * kept_of_group(a_dtype)[1]


def get_e_replicate_factor(a_dtype: Any) -> int:
    return 2 if DType(a_dtype).bits > 8 else 1


def get_swizzle_layout(row_idx: Any, col_idx: Any, row_size: int, dtype: Any, swizzle_bytes: int | None = None) -> Any:
    """An element's panel, row and column, where the 16-byte pieces of each row are permuted."""
    size = DType(dtype).bytes
    piece, panel = 16 // size, (swizzle_bytes or min(128, row_size * size)) // size
    turn = row_idx % 8 // (128 // (panel * size))
    return col_idx // panel, row_idx, (col_idx % panel // piece ^ turn) * piece + col_idx % piece


class TensorCoreIntrinEmitter:
    """Each warp multiplies `warp_row_tiles` x `warp_col_tiles` elements, in steps of 16 x 16 or 16 x 8. Its threads
    hold the operands in local arrays, step after step, each in the order that PTX's mma gives."""

    def __init__(
        self,
        a_dtype: Any = "float16",
        b_dtype: Any = "float16",
        accum_dtype: Any = "float16",
        a_transposed: bool = False,
        b_transposed: bool = False,
        block_row_warps: int = 2,
        block_col_warps: int = 2,
        warp_row_tiles: int = 16,
        warp_col_tiles: int = 8,
        chunk: int = 16,
        reduce_k: int = 1,
        num_elems_per_byte: int = 1,
        is_m_first: bool | None = False,
        thread_var: Any = None,
    ) -> None:
        self.a_transposed, self.b_transposed, self.is_m_first = a_transposed, b_transposed, is_m_first
        self.block_row_warps, self.block_col_warps = block_row_warps, block_col_warps
        self.chunk, self.thread_var = chunk, thread_var
        self.micro_size_x, self.micro_size_y = 16, 8 if warp_col_tiles % 16 else 16
        self.micro_size_k = 256 // DType(a_dtype).bits
        if warp_row_tiles % 16 or warp_col_tiles % 8 or chunk % self.micro_size_k:
            raise KernelError(f"a warp's tile and `chunk` must be multiples of 16 x 8 and {self.micro_size_k}")
        self.warp_rows, self.warp_cols = warp_row_tiles // 16, warp_col_tiles // self.micro_size_y
        self.local_size_a, self.local_size_b = self.micro_size_k // 2, self.micro_size_y * self.micro_size_k // 32
        self.local_size_out = self.micro_size_y // 2
        self.threads = 32 * block_row_warps * block_col_warps * reduce_k

    def _place(self) -> Any:
        """This thread's lane, and the first steps down and across of its warp."""
        warp, lane = divmod(get_thread_binding() if self.thread_var is None else self.thread_var, 32)
        down, across = (warp // self.block_col_warps, warp) if self.is_m_first else (warp, warp // self.block_row_warps)
        return SimpleNamespace(
            lane=lane,
            down=down % self.block_row_warps * self.warp_rows,
            across=across % self.block_col_warps * self.warp_cols,
        )

    @macro
    def _load(self, local: Any, tile: Any, first_row: Any, start: Any, words: Any, runs_along_k: bool) -> None:
        """`words` gives the row and the half of K from which each four bytes of the array come."""
        lane, per_word = self._place().lane, self.micro_size_k // 8
        for word, (row, half) in enumerate(words):
            for i in vectorized(per_word):
                at = first_row + row + lane // 4, start + (half * 4 + lane % 4) * per_word + i
                local[word * per_word + i] = tile[at if runs_along_k else at[::-1]]

    def ldmatrix_a(self, A_local_buf: Any, A_shared_buf: Any, ki: Any, rk: Any = 0) -> None:
        words = [(16 * step + row, half) for step in range(self.warp_rows) for half in (0, 1) for row in (0, 8)]
        start = rk * self.chunk + ki * self.micro_size_k
        self._load(A_local_buf, A_shared_buf, self._place().down * 16, start, words, not self.a_transposed)

    def ldmatrix_b(self, B_local_buf: Any, B_shared_buf: Any, ki: Any, rk: Any = 0) -> None:
        words = [(row, half) for row in range(0, self.warp_cols * self.micro_size_y, 8) for half in (0, 1)]
        first, start = self._place().across * self.micro_size_y, rk * self.chunk + ki * self.micro_size_k
        self._load(B_local_buf, B_shared_buf, first, start, words, self.b_transposed)

    @macro
    def mma(self, A_local_buf: Any, B_local_buf: Any, C_local_buf: Any, k_inner: Any = 0) -> None:
        count = self.warp_cols * self.micro_size_y // 8
        for i in unroll(self.warp_rows):
            for j in unroll(count):
                build(
                    "mma",
                    C_local_buf[(i * count + j) * 4],
                    A_local_buf[i * self.local_size_a],
                    B_local_buf[j * self.micro_size_k // 4],
                    self._place().lane,
                )

    @macro
    def stmatrix(self, C_local_buf: Any, C_buf: Any, pid_m: Any = None, pid_n: Any = None) -> None:
        """To a matrix, or to an array of the steps' tiles. With `pid_m` and `pid_n`, to that block of a matrix."""
        place, width = self._place(), self.micro_size_y
        down = place.down + (0 if pid_m is None else pid_m * self.block_row_warps * self.warp_rows)
        across = place.across + (0 if pid_n is None else pid_n * self.block_col_warps * self.warp_cols)
        for pair in unroll(self.warp_rows * self.warp_cols * width // 4):
            step, slot = divmod(pair, width // 4)
            i, j = down + step // self.warp_cols, across + step % self.warp_cols
            for k in vectorized(2):
                row, column = place.lane // 4 + slot % 2 * 8, slot // 2 * 8 + place.lane % 4 * 2 + k
                at = (i, j, row, column) if len(C_buf.shape) == 4 else (i * 16 + row, j * width + column)
                C_buf[at] = C_local_buf[2 * pair + k]


class INT4TensorCoreIntrinEmitter(TensorCoreIntrinEmitter):
    """Each int8 of the operands holds two signed four-bit numbers along K."""

    @macro
    def mma(self, A_local_buf: Any, B_local_buf: Any, C_local_buf: Any, k_inner: Any = 0) -> None:
        a, b = alloc_local(A_local_buf.shape, "int8"), alloc_local(B_local_buf.shape, "int8")
        for shift in (0, 4):
            for wide, pairs in ((a, A_local_buf), (b, B_local_buf)):
                for i in unroll(pairs.shape[0]):
                    wide[i] = (pairs[i] >> shift & 15 ^ 8) - 8
            TensorCoreIntrinEmitter.mma(self, a, b, C_local_buf)
