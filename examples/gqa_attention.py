"""Attention, causal or not, in which a group of query heads may share each head of keys and values."""

import math

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@tilewright.jit(pass_configs={tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def gqa_attention(Q, K, V, causal=False, block_q=128, block_k=128, stages=2, threads=256):
    H, G, L, D = T.const("H, G, L, D")
    Q: T.Tensor((H, L, D), T.float16)
    K: T.Tensor((G, L, D), T.float16)
    V: T.Tensor((G, L, D), T.float16)
    Out = T.empty((H, L, D), T.float16)

    with T.Kernel(T.ceildiv(L, block_q), H, threads=threads) as (bx, head):
        scale = math.log2(math.e) / math.sqrt(D)
        q = T.alloc_shared((block_q, D), T.float16)
        k = T.alloc_shared((block_k, D), T.float16)
        v = T.alloc_shared((block_k, D), T.float16)
        result = T.alloc_shared((block_q, D), T.float16)
        score = T.alloc_fragment((block_q, block_k), T.float32)
        weight = T.alloc_fragment((block_q, block_k), T.float16)
        out = T.alloc_fragment((block_q, D), T.float32)
        peak = T.alloc_fragment((block_q,), T.float32)
        fade = T.alloc_fragment((block_q,), T.float32)
        part = T.alloc_fragment((block_q,), T.float32)
        total = T.alloc_fragment((block_q,), T.float32)

        T.copy(Q[head, bx * block_q, 0], q)
        T.clear(out)
        T.clear(total)
        T.fill(peak, -T.infinity(T.float32))
        for n in T.Pipelined(T.ceildiv((bx + 1) * block_q if causal else L, block_k), num_stages=stages):
            T.copy(K[head // (H // G), n * block_k, 0], k)
            T.gemm(q, k, score, transpose_B=True, policy=T.GemmWarpPolicy.FullRow, clear_accum=True)
            if causal or L % block_k != 0:
                for i, j in T.Parallel(block_q, block_k):
                    last = bx * block_q + i if causal else L - 1
                    score[i, j] = T.if_then_else(n * block_k + j <= last, score[i, j], -T.infinity(T.float32))
            T.copy(peak, fade)
            T.reduce_max(score, peak, dim=1, clear=False)
            for i, j in T.Parallel(block_q, block_k):
                score[i, j] = T.exp2(score[i, j] * scale - peak[i] * scale)
            T.reduce_sum(score, part, dim=1)
            for i in T.Parallel(block_q):
                fade[i] = T.exp2((fade[i] - peak[i]) * scale)
                total[i] = total[i] * fade[i] + part[i]
            T.copy(score, weight)
            for i, j in T.Parallel(block_q, D):
                out[i, j] *= fade[i]
            T.copy(V[head // (H // G), n * block_k, 0], v)
            T.gemm(weight, v, out, policy=T.GemmWarpPolicy.FullRow)
        for i, j in T.Parallel(block_q, D):
            out[i, j] /= total[i]
        T.copy(out, result)
        T.copy(result, Out[head, bx * block_q, 0])

    return Out


def case(random, heads=4, groups=2, length=150, dim=64):
    q, k, v = (random.normal(size=(count, length, dim)).astype(np.float16) for count in (heads, groups, groups))
    keys, values = (each.repeat(heads // groups, axis=0) for each in (k, v))
    weights = np.exp(q.astype(np.float64) @ keys.swapaxes(1, 2) / math.sqrt(dim))
    return (q, k, v), [weights / weights.sum(axis=2, keepdims=True) @ values], 3e-3


if __name__ == "__main__":
    check(gqa_attention, case)
