"""A linear layer, A @ B.T, for 16-bit and 8-bit floats."""

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@tilewright.jit
def gemm(
    A, B, block_m=128, block_n=128, block_k=64, stages=3, threads=256, staged=True, dtype=T.float16, out_dtype=T.float16
):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), dtype)
    B: T.Tensor((N, K), dtype)
    C = T.empty((M, N), out_dtype)

    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=threads) as (bx, by):
        a = T.alloc_shared((block_m, block_k), dtype)
        b = T.alloc_shared((block_n, block_k), dtype)
        c = T.alloc_fragment((block_m, block_n), T.float32)
        T.use_swizzle(panel_size=16)
        T.clear(c)
        for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
            T.copy(A[by * block_m, k * block_k], a)
            T.copy(B[bx * block_n, k * block_k], b)
            T.gemm(a, b, c, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
        if staged:
            result = T.alloc_shared((block_m, block_n), out_dtype)
            T.copy(c, result)
            T.copy(result, C[by * block_m, bx * block_n])
        else:
            T.copy(c, C[by * block_m, bx * block_n])

    return C


def case(random, m=200, n=144, k=272):
    a, b = random.normal(size=(m, k)).astype(np.float16), random.normal(size=(n, k)).astype(np.float16)
    return (a, b), [a.astype(np.float64) @ b.T], 2e-3


if __name__ == "__main__":
    check(gemm, case)
