"""Attention with shared key heads, on a length that the tiles divide. Only the tiles on the diagonal are masked."""

import math

import numpy as np
from triton_harness import check

import tilewright.triton as triton
import tilewright.triton.language as tl


@triton.jit
def attend(state, q, K, V, queries, start, end, scale, DIM: tl.constexpr, KEYS: tl.constexpr, MASKED: tl.constexpr):
    total, weight, peak = state
    dims = tl.arange(0, DIM)
    for first in range(start, end, KEYS):
        keys = first + tl.arange(0, KEYS)
        scores = tl.dot(q, tl.load(K + keys[None, :] * DIM + dims[:, None]))
        if MASKED:
            scores = tl.where(keys[None, :] <= queries[:, None], scores, -math.inf)
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        p = tl.exp2(scores * scale - new_peak[:, None])
        fade = tl.exp2(peak - new_peak)
        weight = weight * fade + tl.sum(p, 1)
        v = tl.load(V + keys[:, None] * DIM + dims[None, :])
        total = tl.dot(p.to(v.dtype), v, total * fade[:, None])
        peak = new_peak
    return total, weight, peak


@triton.jit
def gqa_kernel(
    Q, K, V, Out, length, group, scale, DIM: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr, CAUSAL: tl.constexpr
):
    first, head = tl.program_id(0) * ROWS, tl.program_id(1)
    queries = first + tl.arange(0, ROWS)
    at = (head * length + queries[:, None]) * DIM + tl.arange(0, DIM)[None, :]
    K += head // group * length * DIM
    V += head // group * length * DIM
    q = tl.load(Q + at)
    state = tl.zeros((ROWS, DIM), tl.float32), tl.zeros((ROWS,), tl.float32), tl.full((ROWS,), -math.inf, tl.float32)
    if CAUSAL:
        state = attend(state, q, K, V, queries, 0, first, scale, DIM, KEYS, False)
        state = attend(state, q, K, V, queries, first, first + ROWS, scale, DIM, KEYS, True)
    else:
        state = attend(state, q, K, V, queries, 0, length, scale, DIM, KEYS, False)
    tl.store(Out + at, state[0] / state[1][:, None])


def gqa_attention(q, k, v, out, causal=True, block_q=128, block_k=64, stages=2, threads=256):
    heads, length, dim = q.shape
    assert length % block_q == block_q % block_k == 0
    sizes = length, heads // k.shape[0], math.log2(math.e) / math.sqrt(dim), dim, block_q, block_k
    launch = gqa_kernel[length // block_q, heads]
    return launch(q, k, v, out, *sizes, causal, num_stages=stages, num_warps=threads // 32)


def case(random, heads=2, groups=1, length=256, dim=64):
    q, k, v = (random.normal(size=(count, length, dim)).astype(np.float16) for count in (heads, groups, groups))
    keys, values = (each.repeat(heads // groups, axis=0) for each in (k, v))
    weights = np.tril(np.exp(q.astype(np.float64) @ keys.swapaxes(1, 2) / math.sqrt(dim)))
    expected = weights / weights.sum(axis=2, keepdims=True) @ values
    return {"q": q, "k": k, "v": v, "out": np.zeros_like(q)}, {"out": expected}, 3e-3


if __name__ == "__main__":
    check(gqa_attention, case)
