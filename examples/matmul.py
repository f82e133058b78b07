"""relu(A @ B + bias), with the loads of later tiles overlapping the product of this one."""

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@tilewright.jit
def matmul_bias_relu(A, B, Bias, block_m=128, block_n=128, block_k=64, stages=3, threads=256):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), T.float16)
    B: T.Tensor((K, N), T.float16)
    Bias: T.Tensor((N,), T.float32)
    C = T.empty((M, N), T.float16)

    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=threads) as (bx, by):
        a = T.alloc_shared((block_m, block_k), T.float16)
        b = T.alloc_shared((block_k, block_n), T.float16)
        c = T.alloc_fragment((block_m, block_n), T.float32)
        T.clear(c)
        for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
            T.copy(A[by * block_m, k * block_k], a)
            T.copy(B[k * block_k, bx * block_n], b)
            T.gemm(a, b, c)
        for i, j in T.Parallel(block_m, block_n):
            c[i, j] = T.max(c[i, j] + Bias[bx * block_n + j], 0)
        T.copy(c, C[by * block_m, bx * block_n])

    return C


def case(random, m=200, n=256, k=320):
    a, b = random.normal(size=(m, k)).astype(np.float16), random.normal(size=(k, n)).astype(np.float16)
    bias = random.normal(size=n).astype(np.float32)
    return (a, b, bias), [np.maximum(a.astype(np.float64) @ b + bias, 0)], 2e-3


if __name__ == "__main__":
    check(matmul_bias_relu, case)
