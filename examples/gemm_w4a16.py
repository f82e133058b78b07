"""A linear layer with 4-bit weights, two to a byte, and a scale for each 128 of them. The product is taken transposed,
so that the weights go from their registers straight into it."""

import numpy as np
from harness import check

import tilewright
import tilewright.language as T

GROUP = 128


@tilewright.jit
def gemm_w4a16(A, Packed, Scale, block_m=16, block_n=64, stages=3, threads=128):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), T.float16)
    Packed: T.Tensor((N, K // 2), T.uint8)
    Scale: T.Tensor((K // GROUP, N), T.float16)
    C = T.empty((M, N), T.float16)

    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=threads) as (bx, by):
        a = T.alloc_shared((block_m, GROUP), T.float16)
        packed = T.alloc_shared((block_n, GROUP // 2), T.uint8)
        scale = T.alloc_shared((block_n,), T.float16)
        result = T.alloc_shared((block_m, block_n), T.float16)
        pairs = T.alloc_fragment((block_n, GROUP // 2), T.uint8)
        weight = T.alloc_fragment((block_n, GROUP), T.float16)
        c = T.alloc_fragment((block_n, block_m), T.float32)
        T.annotate_layout({packed: tilewright.layout.make_swizzled_layout(packed)})
        T.clear(c)
        for k in T.Pipelined(K // GROUP, num_stages=stages):
            T.copy(A[by * block_m, k * GROUP], a)
            T.copy(Packed[bx * block_n, k * (GROUP // 2)], packed)
            T.copy(Scale[k, bx * block_n], scale)
            T.copy(packed, pairs)
            for i, j in T.Parallel(block_n, GROUP):
                nibble = (T.cast(pairs[i, j // 2], T.int32) >> (j % 2 * 4)) & 15
                weight[i, j] = T.cast(nibble - 8, T.float16) * scale[i]
            T.gemm(weight, a, c, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
        for i, j in T.Parallel(block_n, block_m):
            result[j, i] = c[i, j]
        T.copy(result, C[by * block_m, bx * block_n])

    return C


def case(random, m=10, n=128, k=384):
    a, nibbles = random.normal(size=(m, k)).astype(np.float16), random.integers(16, size=(n, k), dtype=np.uint8)
    scale = random.uniform(0.01, 0.1, size=(k // GROUP, n)).astype(np.float16)
    weight = (nibbles.astype(np.float16) - 8) * scale.T.repeat(GROUP, axis=1)
    return (a, nibbles[:, ::2] | nibbles[:, 1::2] << 4, scale), [a.astype(np.float64) @ weight.T], 2e-3


if __name__ == "__main__":
    check(gemm_w4a16, case)
