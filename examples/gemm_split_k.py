"""Adds A @ B.T to C, where A has too few rows to fill the chip: several blocks share each tile's sum."""

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@tilewright.jit
def gemm_split_k(A, B, C, block_m=64, block_n=128, block_k=64, splits=2, stages=4, threads=128, dtype=T.float16):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), dtype)
    B: T.Tensor((N, K), dtype)
    C: T.Tensor((M, N), T.float32)

    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), splits, threads=threads) as (bx, by, split):
        a = T.alloc_shared((block_m, block_k), dtype)
        b = T.alloc_shared((block_n, block_k), dtype)
        c = T.alloc_fragment((block_m, block_n), T.float32)
        steps = T.ceildiv(K, block_k * splits)
        T.clear(c)
        for k in T.Pipelined(steps, num_stages=stages):
            T.copy(A[by * block_m, (split * steps + k) * block_k], a)
            T.copy(B[bx * block_n, (split * steps + k) * block_k], b)
            T.gemm(a, b, c, transpose_B=True)
        T.atomic_add(C[by * block_m, bx * block_n], c)


def case(random, m=24, n=144, k=400):
    a, b = random.normal(size=(m, k)).astype(np.float16), random.normal(size=(n, k)).astype(np.float16)
    c = random.normal(size=(m, n)).astype(np.float32)
    return (a, b, c), [c + a.astype(np.float64) @ b.T], 1e-3


if __name__ == "__main__":
    check(gemm_split_k, case)
