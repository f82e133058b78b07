"""One new token attends to a paged cache, with a group of query heads for each key head. Each split of a sequence
gives its own result and log-sum-exp. The keys are gathered as written, a tile of pointers at a time."""

import math

import numpy as np
from triton_harness import check

import tilewright.triton as triton
import tilewright.triton.language as tl


@triton.jit
def decode_kernel(
    Q,  # [sequence, head, KEY_DIM]
    Keys,  # [slot, key head, KEY_DIM]
    Values,  # [slot, key head, VALUE_DIM]
    Starts,  # where each sequence's slots start in Slots
    Slots,
    Out,  # [sequence, head, split, VALUE_DIM]
    LogSums,  # [sequence, head, split]
    scale,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    KEY_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
):
    sequence, split, splits = tl.program_id(0), tl.program_id(2), tl.num_programs(2)
    key_head = tl.program_id(1) // tl.cdiv(GROUP, ROWS)
    members = tl.program_id(1) % tl.cdiv(GROUP, ROWS) * ROWS + tl.arange(0, ROWS)
    heads, is_head = sequence * HEADS + key_head * GROUP + members, members < GROUP
    key_dims, value_dims = tl.arange(0, KEY_DIM)[None, :], tl.arange(0, VALUE_DIM)[None, :]
    start, end = tl.load(Starts + sequence), tl.load(Starts + sequence + 1)
    share = tl.cdiv(tl.cdiv(end - start, splits), TOKENS) * TOKENS
    start += split * share
    end = min(start + share, end)

    q = tl.load(Q + heads[:, None] * KEY_DIM + key_dims, is_head[:, None])
    peak = tl.full((ROWS,), -math.inf, tl.float32)
    weight = tl.zeros((ROWS,), tl.float32)
    total = tl.zeros((ROWS, VALUE_DIM), tl.float32)
    for first in range(start, end, TOKENS):
        tokens = first + tl.arange(0, TOKENS)
        exists = tokens < end
        rows = tl.load(Slots + tokens, exists)[:, None] * (HEADS // GROUP) + key_head
        k = tl.load(Keys + rows * KEY_DIM + key_dims, exists[:, None])
        v = tl.load(Values + rows * VALUE_DIM + value_dims, exists[:, None])
        scores = tl.where(exists[None, :], tl.dot(q, k.T) * scale, -math.inf)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        rescale = tl.exp(peak - new_peak)
        p = tl.exp(scores - new_peak[:, None])
        weight = weight * rescale + tl.sum(p, 1)
        total = total * rescale[:, None] + tl.dot(p.to(v.dtype), v)
        peak = new_peak

    results = heads * splits + split
    tl.store(Out + results[:, None] * VALUE_DIM + value_dims, total / tl.maximum(weight, 1)[:, None], is_head[:, None])
    tl.store(LogSums + results, peak + tl.log(weight), is_head)


def decode_attention(q, keys, values, starts, slots, out, log_sums, rows=16, tokens=16):
    (sequences, heads, key_dim), (_, key_heads, value_dim) = q.shape, values.shape
    group = heads // key_heads
    grid = sequences, key_heads * triton.cdiv(group, rows), out.shape[2]
    tensors = q, keys, values, starts, slots, out, log_sums
    return decode_kernel[grid](*tensors, key_dim**-0.5, heads, group, key_dim, value_dim, rows, tokens)


def case(random, lengths=(50, 9), heads=8, key_heads=2, key_dim=96, value_dim=64, splits=2, tokens=16):
    q = random.normal(size=(len(lengths), heads, key_dim)).astype(np.float16)
    keys, values = (
        random.normal(size=(sum(lengths), key_heads, dim)).astype(np.float16) for dim in (key_dim, value_dim)
    )
    starts, slots = np.cumsum([0, *lengths]).astype(np.int32), random.permutation(sum(lengths))
    out = np.zeros((len(lengths), heads, splits, value_dim))
    log_sums = np.full(out.shape[:3], -np.inf)
    for sequence, head, split in np.ndindex(log_sums.shape):
        share = -(-lengths[sequence] // (splits * tokens)) * tokens
        chosen = slots[starts[sequence] : starts[sequence + 1]][split * share :][:share], head * key_heads // heads
        if len(chosen[0]):
            weights = np.exp(keys[chosen].astype(np.float64) @ q[sequence, head] / math.sqrt(key_dim))
            out[sequence, head, split] = weights / weights.sum() @ values[chosen]
            log_sums[sequence, head, split] = math.log(weights.sum())
    expected = {"out": out, "log_sums": log_sums}
    outputs = {name: np.ones(array.shape, np.float32) for name, array in expected.items()}
    return {"q": q, "keys": keys, "values": values, "starts": starts, "slots": slots, **outputs}, expected, 3e-3


if __name__ == "__main__":
    check(decode_attention, case)
