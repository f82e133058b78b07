"""The gradients of attention, in three kernels. Each block of the second keeps a band of keys, works out the weights
again from the forward pass's log-sums, and adds its share to the gradient of every query."""

import math

import numpy as np
from harness import check

import tilewright
import tilewright.language as T

ROWS = 64  # for each block of the first and last kernels


@tilewright.jit(pass_configs={tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def attention_backward(Q, K, V, Out, LogSum, GradOut, causal=True, block_k=128, block_q=64, stages=2, threads=256):
    H, L, D = T.const("H, L, D")
    Q: T.Tensor((H, L, D), T.float16)
    K: T.Tensor((H, L, D), T.float16)
    V: T.Tensor((H, L, D), T.float16)
    Out: T.Tensor((H, L, D), T.float16)
    LogSum: T.Tensor((H, L), T.float32)  # in base 2
    GradOut: T.Tensor((H, L, D), T.float16)
    GradQ = T.empty((H, L, D), T.float16)
    GradK = T.empty((H, L, D), T.float16)
    GradV = T.empty((H, L, D), T.float16)
    Delta = T.alloc_global((H, L), T.float32)
    SumQ = T.alloc_global((H, L, D), T.float32)

    with T.Kernel(T.ceildiv(L, ROWS), H, threads=256) as (bx, head):
        products = T.alloc_fragment((ROWS, D), T.float32)
        sums = T.alloc_fragment((ROWS,), T.float32)
        for i, j in T.Parallel(ROWS, D):
            products[i, j] = T.float32(Out[head, bx * ROWS + i, j]) * T.float32(GradOut[head, bx * ROWS + i, j])
        T.reduce_sum(products, sums, dim=1)
        T.copy(sums, Delta[head, bx * ROWS])
        for i, j in T.Parallel(ROWS, D):
            SumQ[head, bx * ROWS + i, j] = 0

    with T.Kernel(T.ceildiv(L, block_k), H, threads=threads) as (bx, head):
        scale = 1 / math.sqrt(D)
        by_rows = T.GemmWarpPolicy.FullRow
        k = T.alloc_shared((block_k, D), T.float16)
        v = T.alloc_shared((block_k, D), T.float16)
        q = T.alloc_shared((block_q, D), T.float16)
        grad_out = T.alloc_shared((block_q, D), T.float16)
        log_sum = T.alloc_shared((block_q,), T.float32)
        delta = T.alloc_shared((block_q,), T.float32)
        grad_score_shared = T.alloc_shared((block_k, block_q), T.float16)
        weight = T.alloc_fragment((block_k, block_q), T.float32)
        weight_half = T.alloc_fragment((block_k, block_q), T.float16)
        grad_weight = T.alloc_fragment((block_k, block_q), T.float32)
        grad_score = T.alloc_fragment((block_k, block_q), T.float16)
        grad_q = T.alloc_fragment((block_q, D), T.float32)
        grad_k = T.alloc_fragment((block_k, D), T.float32)
        grad_v = T.alloc_fragment((block_k, D), T.float32)

        T.copy(K[head, bx * block_k, 0], k)
        T.copy(V[head, bx * block_k, 0], v)
        T.clear(grad_k)
        T.clear(grad_v)
        for n in T.Pipelined(bx * block_k // block_q if causal else 0, T.ceildiv(L, block_q), num_stages=stages):
            T.copy(Q[head, n * block_q, 0], q)
            T.copy(GradOut[head, n * block_q, 0], grad_out)
            T.copy(LogSum[head, n * block_q], log_sum)
            T.copy(Delta[head, n * block_q], delta)
            T.gemm(k, q, weight, transpose_B=True, policy=by_rows, clear_accum=True)
            T.gemm(v, grad_out, grad_weight, transpose_B=True, policy=by_rows, clear_accum=True)
            for i, j in T.Parallel(block_k, block_q):
                weight[i, j] = T.exp2(weight[i, j] * (scale * math.log2(math.e)) - log_sum[j])
            if causal:
                for i, j in T.Parallel(block_k, block_q):
                    weight[i, j] = T.if_then_else(bx * block_k + i <= n * block_q + j, weight[i, j], 0)
            T.copy(weight, weight_half)
            T.gemm(weight_half, grad_out, grad_v, policy=by_rows)
            for i, j in T.Parallel(block_k, block_q):
                grad_score[i, j] = weight[i, j] * (grad_weight[i, j] - delta[j]) * scale
            T.gemm(grad_score, q, grad_k, policy=by_rows)
            T.copy(grad_score, grad_score_shared)
            T.gemm(grad_score_shared, k, grad_q, transpose_A=True, clear_accum=True)
            T.atomic_add(SumQ[head, n * block_q : (n + 1) * block_q, :], grad_q)
        T.copy(grad_k, GradK[head, bx * block_k, 0])
        T.copy(grad_v, GradV[head, bx * block_k, 0])

    with T.Kernel(T.ceildiv(L, ROWS), H, threads=256) as (bx, head):
        for i, j in T.Parallel(ROWS, D):
            GradQ[head, bx * ROWS + i, j] = SumQ[head, bx * ROWS + i, j]

    return GradQ, GradK, GradV


def case(random, heads=1, length=200, dim=64):
    inputs = q, k, v, grad_out = random.normal(size=(4, heads, length, dim)).astype(np.float16)
    q64, k64, v64, grad64 = inputs.astype(np.float64)
    powers = np.tril(np.exp(q64 @ k64.swapaxes(1, 2) / math.sqrt(dim)))
    weight = powers / powers.sum(axis=2, keepdims=True)
    out, log_sum = weight @ v64, np.log2(powers.sum(axis=2))
    grad_score = weight * (grad64 @ v64.swapaxes(1, 2) - (out * grad64).sum(axis=2, keepdims=True)) / math.sqrt(dim)
    expected = [grad_score @ k64, grad_score.swapaxes(1, 2) @ q64, weight.swapaxes(1, 2) @ grad64]
    return (q, k, v, out.astype(np.float16), log_sum.astype(np.float32), grad_out), expected, 5e-3


if __name__ == "__main__":
    check(attention_backward, case)
