"""Causal attention with an online softmax. The accumulator is written whole, at any head size."""

import math

import numpy as np
from triton_harness import check

import tilewright.triton as triton
import tilewright.triton.language as tl


@triton.jit
def attention_kernel(Q, K, V, Out, length, scale, DIM: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr):
    head = tl.program_id(1) * length * DIM
    queries = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)[:, None]
    dims = tl.arange(0, DIM)[None, :]
    q = tl.load(Q + head + queries * DIM + dims, queries < length)
    peak = tl.full((QUERIES,), -math.inf, tl.float32)
    weight = tl.zeros((QUERIES,), tl.float32)
    total = tl.zeros((QUERIES, DIM), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * QUERIES, KEYS):
        keys = first + tl.arange(0, KEYS)
        k = tl.load(K + head + keys[:, None] * DIM + dims, keys[:, None] < length)
        v = tl.load(V + head + keys[:, None] * DIM + dims, keys[:, None] < length)
        scores = tl.where(keys[None, :] <= queries, tl.dot(q, k.T) * scale, -math.inf)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        rescale = tl.exp(peak - new_peak)
        p = tl.exp(scores - new_peak[:, None])
        weight = weight * rescale + tl.sum(p, 1)
        total = total * rescale[:, None] + tl.dot(p.to(v.dtype), v)
        peak = new_peak
    tl.store(Out + head + queries * DIM + dims, total / weight[:, None], queries < length)


def attention(q, k, v, out, tile=(128, 128), **options):
    heads, length, dim = q.shape
    grid = triton.cdiv(length, tile[0]), heads
    options = {"num_warps": 8, "num_stages": 2} | options
    return attention_kernel[grid](q, k, v, out, length, dim**-0.5, dim, *tile, **options)


def case(random, heads=2, length=200, dim=64):
    q, k, v = (random.normal(size=(heads, length, dim)).astype(np.float16) for _ in range(3))
    weights = np.tril(np.exp(q.astype(np.float64) @ k.swapaxes(1, 2) / math.sqrt(dim)))
    expected = weights / weights.sum(axis=2, keepdims=True) @ v
    return {"q": q, "k": k, "v": v, "out": np.zeros_like(q)}, {"out": expected}, 3e-3


if __name__ == "__main__":
    check(attention, case)
