"""The operators of `torch_npu` that scripts take their expected results from, in plain PyTorch.

They are reference results for the stand-in device, not kernels. Each takes only the arguments that it honours.
"""

from typing import Any

import torch
from torch.nn import functional


def npu_gelu_backward(grad: Any, x: Any, approximate: str = "none") -> Any:
    return torch.ops.aten.gelu_backward(grad.float(), x.float(), approximate=approximate).to(x.dtype)


def npu_swiglu(x: Any, dim: int = -1) -> Any:
    gate, value = x.float().chunk(2, dim)
    return (functional.silu(gate) * value).to(x.dtype)


def npu_rotary_mul(x: Any, cos: Any, sin: Any, rotary_mode: str = "half") -> Any:
    shape, axis = {"half": ((2, -1), -2), "interleave": ((-1, 2), -1)}[rotary_mode]
    first, second = x.float().unflatten(-1, shape).unbind(axis)
    return (x.float() * cos + torch.stack([-second, first], axis).flatten(-2) * sin).to(x.dtype)


def npu_moe_token_permute(tokens: Any, indices: Any, num_out_tokens: int | None = None) -> Any:
    """The tokens sorted by expert, and where each of a token's copies went."""
    order = indices.flatten().argsort(stable=True)
    copies = indices.numel() // len(tokens)
    return tokens.float()[order[: num_out_tokens or None] // copies].to(tokens.dtype), order.argsort().int()


def npu_moe_token_unpermute(permuted_tokens: Any, sorted_indices: Any, probs: Any = None) -> Any:
    copies = permuted_tokens.float()[sorted_indices.long()]
    if probs is not None:
        copies = (copies.unflatten(0, probs.shape) * probs.float()[..., None]).sum(1)
    return copies.to(permuted_tokens.dtype)


def npu_sparse_flash_attention(
    query: Any,
    key: Any,
    value: Any,
    sparse_indices: Any,
    scale_value: float,
    *,
    block_table: Any,
    actual_seq_lengths_query: Any,
    actual_seq_lengths_kv: Any,
    query_rope: Any,
    key_rope: Any,
    **form: Any,
) -> Any:
    """Each token attends to the keys that its indices name, in a paged cache with one head."""
    known = {
        "sparse_block_size": 1,
        "layout_query": "TND",
        "layout_kv": "PA_BSND",
        "sparse_mode": 0,
        "attention_mode": 2,
    }
    if form != known:
        raise NotImplementedError(f"the stand-in for npu_sparse_flash_attention takes only {known}")
    batch = torch.bucketize(torch.arange(len(query)), actual_seq_lengths_query, right=True)[:, None]
    chosen, page = sparse_indices[:, 0].long(), key.shape[1]
    exists = (chosen >= 0) & (chosen < actual_seq_lengths_kv[batch])
    place = block_table[batch, chosen * exists // page].long(), chosen % page, 0
    queries, keys = torch.cat([query, query_rope], -1), torch.cat([key[place], key_rope[place]], -1)
    scores = (queries.float() @ keys.float().mT * scale_value).masked_fill(~exists[:, None], -torch.inf)
    return (scores.softmax(-1) @ value[place].float()).to(query.dtype), None, None


OPERATORS = {name: function for name, function in globals().items() if name.startswith("npu_")}
