"""The product in a mixture of experts: the rows are sorted by expert, and each run of rows has its own weights."""

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@tilewright.jit
def grouped_gemm(A, B, Bands, block_m=128, block_n=128, block_k=64, stages=3, threads=256, dtype=T.float16):
    M, N, K, E, R = T.const("M, N, K, E, R")
    A: T.Tensor((M, K), dtype)
    B: T.Tensor((E, N, K), dtype)
    Bands: T.Tensor((R, 3), T.int32)
    C = T.empty((M, N), dtype)

    with T.Kernel(T.ceildiv(N, block_n), R, threads=threads) as (bx, band):
        a = T.alloc_shared((block_m, block_k), dtype)
        b = T.alloc_shared((block_n, block_k), dtype)
        c = T.alloc_fragment((block_m, block_n), T.float32)
        expert = Bands[band, 0]
        first = Bands[band, 1]
        rows = Bands[band, 2]
        T.clear(c)
        for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
            T.copy(A[first, k * block_k], a)
            T.copy(B[expert, bx * block_n, k * block_k], b)
            T.gemm(a, b, c, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
        for i, j in T.Parallel(block_m, block_n):
            if i < rows:
                C[first + i, bx * block_n + j] = c[i, j]

    return C


def bands_of(counts, block_m=128):
    """The expert, the first row and the number of rows of each band of blocks."""
    ends = np.cumsum(counts)
    bands = [
        (expert, first, min(block_m, end - first))
        for expert, end in enumerate(ends)
        for first in range(end - counts[expert], end, block_m)
    ]
    return np.array(bands, np.int32)


def case(random, counts=(150, 0, 37), n=128, k=136):
    a = random.normal(size=(sum(counts), k)).astype(np.float16)
    b = random.normal(size=(len(counts), n, k)).astype(np.float16)
    parts = np.split(a.astype(np.float64), np.cumsum(counts)[:-1])
    return (a, b, bands_of(counts)), [np.concatenate([part @ b[i].T for i, part in enumerate(parts)])], 2e-3


if __name__ == "__main__":
    check(grouped_gemm, case)
