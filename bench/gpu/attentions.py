"""The rows of attention. The references work in float32, a head at a time."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from problem import Problem, configurations, normal, returning
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

TILE = "block_q block_k stages threads"
BAND = 4096  # of queries, so that a reference's scores stay small


def attend(q, k, v, causal):
    """One head's result, and the base-2 logarithm of each row's sum."""
    outs, log_sums = [], []
    for first in range(0, len(q), BAND):
        scores = q[first : first + BAND].float() @ k.float().T / math.sqrt(q.shape[1])
        if causal:
            scores = scores + torch.full_like(scores, -math.inf).triu(first + 1)
        outs.append(scores.softmax(1) @ v.float())
        log_sums.append(scores.logsumexp(1) * math.log2(math.e))
    return torch.cat(outs), torch.cat(log_sums)


def by_cudnn(q, k, v, causal):
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal, enable_gqa=len(q) != len(k))[0]


@dataclass
class Attention(Problem):
    heads: int
    length: int
    dim: int
    causal: bool
    group: int = 1
    family = "Attention"
    tolerance = 0.02
    products = 2
    style = ""

    def __post_init__(self):
        kind = " causal" * self.causal + " GQA" * (self.group > 1) + self.style
        self.name = f"{self.family}{kind} {self.heads}x{self.length}x{self.dim}"
        self.operations = self.products * self.heads * self.length**2 * self.dim * (1 if self.causal else 2)
        self.is_large = self.family == "Attention" and self.dim == 128 and self.length >= 4096

    @property
    def sources(self):
        tiles = (128, 128, 2, 256), (128, 64, 3, 256), (64, 64, 2, 128) if self.dim == 128 else (64, 128, 2, 128)
        if self.dim == 64:
            tiles += ((192, 128, 2, 384),)
        in_triton = (128, 128, 3, 256), (128, 64, 3, 256), (64, 64, 3, 128), (128, 64, 3, 128)
        return {
            "tilelang": ("gqa_attention", configurations(TILE, *tiles)),
            "triton": ("triton_gqa_attention", configurations(TILE, *in_triton)),
        }

    def inputs(self):
        shared = self.heads // self.group
        return [normal(heads, self.length, self.dim) for heads in (self.heads, shared, shared)]

    def expected(self, q, k, v):
        return [
            torch.stack([attend(q[i], k[i // self.group], v[i // self.group], self.causal)[0] for i in range(len(q))])
        ]

    def libraries(self, *inputs):
        return {"cuDNN": {"": partial(by_cudnn, *inputs, self.causal)}}

    def tilelang(self, module, *inputs, **config):
        return partial(module.gqa_attention, *inputs, causal=self.causal, **config)

    def triton(self, module, q, k, v, **config):
        return returning(partial(torch.empty_like, q), module.gqa_attention, q, k, v, causal=self.causal, **config)


class PlainestAttention(Attention):
    """The shortest sources: every tile is scaled and masked, and there is no fast math."""

    style = " plainest"

    @property
    def sources(self):
        return {
            "tilelang": ("attention", configurations(TILE, (128, 128, 2, 256), (128, 64, 3, 256), (64, 64, 2, 128))),
            "triton": (
                "triton_attention",
                configurations(TILE, (128, 128, 3, 256), (128, 64, 3, 256), (64, 64, 3, 128)),
            ),
        }

    def tilelang(self, module, *inputs, **config):
        return partial(module.causal_attention, *inputs, **config)

    def triton(self, module, q, k, v, block_q, block_k, stages, threads):
        config = {"tile": (block_q, block_k), "num_stages": stages, "num_warps": threads // 32}
        return returning(partial(torch.empty_like, q), module.attention, q, k, v, **config)


class AttentionBackward(Attention):
    family = "Attention backward"
    products = 5

    @property
    def sources(self):
        tiles = (64, 128, 2, 256), (64, 64, 2, 128), (32, 128, 2, 256) if self.dim == 128 else (128, 128, 2, 256)
        return {"tilelang": ("attention_backward", configurations(TILE, *tiles))}

    def inputs(self):
        q, k, v = super().inputs()
        out, log_sum = map(
            torch.stack, zip(*(attend(*head, self.causal) for head in zip(q, k, v, strict=True)), strict=True)
        )
        return q, k, v, out.half(), log_sum, normal(*q.shape)

    def expected(self, q, k, v, out, log_sum, grad):
        def of_head(i):
            leaves = [each[i].float().requires_grad_() for each in (q, k, v)]
            return torch.autograd.grad(attend(*leaves, self.causal)[0], leaves, grad[i].float())

        return [torch.stack(each) for each in zip(*map(of_head, range(len(q))), strict=True)]

    def libraries(self, q, k, v, out, log_sum, grad):
        # With the batch's axis in the leaves and in the result, autograd adds no copies to cuDNN's own work.
        leaves = [each[None].detach().requires_grad_() for each in (q, k, v)]
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            result = scaled_dot_product_attention(*leaves, is_causal=self.causal)
        return {"cuDNN": {"": lambda: [each[0] for each in torch.autograd.grad(result, leaves, grad[None], True)]}}

    def tilelang(self, module, *inputs, **config):
        return partial(module.attention_backward, *inputs, causal=self.causal, **config)


@dataclass
class MlaDecode(Problem):
    batch: int
    length: int
    heads: int = 128
    dim: int = 512
    rope: int = 64
    family = "MLA decode"
    tolerance = 0.02

    def __post_init__(self):
        self.name = f"{self.family} {self.batch}x{self.length}"
        self.operations = 2 * self.batch * self.heads * self.length * (2 * self.dim + self.rope)
        tiles = configurations("block_h block_k stages threads", (64, 64, 2, 256), (64, 32, 4, 256))
        self.sources = {"tilelang": ("mla_decode", tiles)}

    def inputs(self):
        return [normal(self.batch, rows, dim) for rows in (self.heads, self.length) for dim in (self.dim, self.rope)]

    def expected(self, *inputs):
        def of_sequence(q, q_rope, latent, k_rope):
            return attend(torch.cat([q, q_rope], 1), torch.cat([latent, k_rope], 1), latent, False)[0]

        return [torch.stack([of_sequence(*each) for each in zip(*inputs, strict=True)])]

    def tilelang(self, module, *inputs, **config):
        return partial(module.mla_decode, *inputs, **config)


ROWS = [
    Attention(64, 4096, 128, causal=False),
    Attention(64, 4096, 128, causal=True),
    PlainestAttention(64, 4096, 128, causal=True),
    Attention(32, 8192, 128, causal=True, group=4),
    Attention(8, 16384, 128, causal=False, group=4),
    Attention(64, 4096, 64, causal=False),
    Attention(64, 4096, 64, causal=True),
    AttentionBackward(32, 4096, 128, causal=True),
    AttentionBackward(32, 4096, 64, causal=False),
    MlaDecode(64, 4096),
    MlaDecode(128, 1024),
]
