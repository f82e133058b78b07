"""Causal attention with an online softmax: the scores never leave the chip."""

import math

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@tilewright.jit
def causal_attention(Q, K, V, block_q=128, block_k=128, stages=2, threads=256):
    H, L, D = T.const("H, L, D")
    Q: T.Tensor((H, L, D), T.float16)
    K: T.Tensor((H, L, D), T.float16)
    V: T.Tensor((H, L, D), T.float16)
    Out = T.empty((H, L, D), T.float16)

    with T.Kernel(T.ceildiv(L, block_q), H, threads=threads) as (bx, head):
        scale = math.log2(math.e) / math.sqrt(D)
        q = T.alloc_shared((block_q, D), T.float16)
        k = T.alloc_shared((block_k, D), T.float16)
        v = T.alloc_shared((block_k, D), T.float16)
        s = T.alloc_fragment((block_q, block_k), T.float32)
        p = T.alloc_fragment((block_q, block_k), T.float16)
        o = T.alloc_fragment((block_q, D), T.float32)
        row_max = T.alloc_fragment((block_q,), T.float32)
        row_sum = T.alloc_fragment((block_q,), T.float32)
        rescale = T.alloc_fragment((block_q,), T.float32)

        T.copy(Q[head, bx * block_q, 0], q)
        T.clear(o)
        T.clear(row_sum)
        T.fill(row_max, -T.infinity(T.float32))
        for n in T.Pipelined(T.ceildiv((bx + 1) * block_q, block_k), num_stages=stages):
            T.copy(K[head, n * block_k, 0], k)
            T.copy(V[head, n * block_k, 0], v)
            T.gemm(q, k, s, transpose_B=True, policy=T.GemmWarpPolicy.FullRow, clear_accum=True)
            for i, j in T.Parallel(block_q, block_k):
                s[i, j] = s[i, j] * scale if n * block_k + j <= bx * block_q + i else -T.infinity(T.float32)
            T.copy(row_max, rescale)
            T.reduce_max(s, row_max, clear=False)
            for i in T.Parallel(block_q):
                rescale[i] = T.exp2(rescale[i] - row_max[i])
                row_sum[i] *= rescale[i]
            for i, j in T.Parallel(block_q, block_k):
                s[i, j] = T.exp2(s[i, j] - row_max[i])
            T.reduce_sum(s, row_sum, clear=False)
            for i, j in T.Parallel(block_q, D):
                o[i, j] *= rescale[i]
            T.copy(s, p)
            T.gemm(p, v, o, policy=T.GemmWarpPolicy.FullRow)
        for i, j in T.Parallel(block_q, D):
            o[i, j] /= row_sum[i]
        T.copy(o, Out[head, bx * block_q, 0])

    return Out


def case(random, heads=2, length=200, dim=64):
    q, k, v = random.normal(size=(3, heads, length, dim)).astype(np.float16)
    weights = np.tril(np.exp(q.astype(np.float64) @ k.swapaxes(1, 2) / math.sqrt(dim)))
    return (q, k, v), [weights / weights.sum(axis=2, keepdims=True) @ v], 3e-3


if __name__ == "__main__":
    check(causal_attention, case)
