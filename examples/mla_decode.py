"""One step of multi-head latent attention. Every head reads the same cache, whose latent part is both key and value."""

import math

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@tilewright.jit(pass_configs={tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def mla_decode(Q, QRope, Latent, KRope, block_h=64, block_k=64, stages=2, threads=256):
    B, H, L, D, R = T.const("B, H, L, D, R")
    Q: T.Tensor((B, H, D), T.float16)
    QRope: T.Tensor((B, H, R), T.float16)
    Latent: T.Tensor((B, L, D), T.float16)
    KRope: T.Tensor((B, L, R), T.float16)
    Out = T.empty((B, H, D), T.float16)

    with T.Kernel(T.ceildiv(H, block_h), B, threads=threads) as (bx, sequence):
        scale = math.log2(math.e) / math.sqrt(D + R)
        by_columns = T.GemmWarpPolicy.FullCol
        q = T.alloc_shared((block_h, D), T.float16)
        q_rope = T.alloc_shared((block_h, R), T.float16)
        latent = T.alloc_shared((block_k, D), T.float16)
        k_rope = T.alloc_shared((block_k, R), T.float16)
        weight = T.alloc_shared((block_h, block_k), T.float16)
        score = T.alloc_fragment((block_h, block_k), T.float32)
        out = T.alloc_fragment((block_h, D), T.float32)
        peak = T.alloc_fragment((block_h,), T.float32)
        fade = T.alloc_fragment((block_h,), T.float32)
        part = T.alloc_fragment((block_h,), T.float32)
        total = T.alloc_fragment((block_h,), T.float32)

        T.copy(Q[sequence, bx * block_h, 0], q)
        T.copy(QRope[sequence, bx * block_h, 0], q_rope)
        T.clear(out)
        T.clear(total)
        T.fill(peak, -T.infinity(T.float32))
        for n in T.Pipelined(T.ceildiv(L, block_k), num_stages=stages):
            T.copy(Latent[sequence, n * block_k, 0], latent)
            T.copy(KRope[sequence, n * block_k, 0], k_rope)
            T.gemm(q, latent, score, transpose_B=True, policy=by_columns, clear_accum=True)
            T.gemm(q_rope, k_rope, score, transpose_B=True, policy=by_columns)
            if L % block_k != 0:
                for i, j in T.Parallel(block_h, block_k):
                    score[i, j] = T.if_then_else(n * block_k + j < L, score[i, j], -T.infinity(T.float32))
            T.copy(peak, fade)
            T.reduce_max(score, peak, dim=1, clear=False)
            for i, j in T.Parallel(block_h, block_k):
                score[i, j] = T.exp2(score[i, j] * scale - peak[i] * scale)
            T.reduce_sum(score, part, dim=1)
            T.copy(score, weight)
            for i in T.Parallel(block_h):
                fade[i] = T.exp2((fade[i] - peak[i]) * scale)
                total[i] = total[i] * fade[i] + part[i]
            for i, j in T.Parallel(block_h, D):
                out[i, j] *= fade[i]
            T.gemm(weight, latent, out, policy=by_columns)
        for i, j in T.Parallel(block_h, D):
            out[i, j] /= total[i]
        T.copy(out, Out[sequence, bx * block_h, 0])

    return Out


def case(random, batch=2, heads=64, length=150, dim=128, rope=64):
    q, keys = (random.normal(size=(batch, rows, dim + rope)).astype(np.float16) for rows in (heads, length))
    weights = np.exp(q.astype(np.float64) @ keys.swapaxes(1, 2) / math.sqrt(dim + rope))
    inputs = [part.copy() for each in (q, keys) for part in np.split(each, [dim], axis=2)]
    return inputs, [weights / weights.sum(axis=2, keepdims=True) @ keys[..., :dim]], 3e-3


if __name__ == "__main__":
    check(mla_decode, case)
