"""The parts of `torch_npu`, besides its device functions, that Triton scripts touch."""

import contextlib
import enum
import sys
import warnings
from types import ModuleType, SimpleNamespace
from typing import Any

import torch


class _Profile(contextlib.AbstractContextManager["_Profile"]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        warnings.warn("no chip is profiled; `tilewright run --report` has the simulated pipes' ratios", stacklevel=2)

    def step(self, *args: Any) -> None:
        pass

    start = stop = __exit__ = step


def _fusion_attention(
    query: Any,
    key: Any,
    value: Any,
    head_num: int,
    input_layout: str,
    padding_mask: Any = None,
    atten_mask: Any = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2**31 - 1,
    next_tockens: int = 2**31 - 1,
    sparse_mode: int = 0,
) -> Any:
    """A reference result, in plain PyTorch. Modes 2 and 3 are causal; in mode 0 the mask says what is hidden."""
    if input_layout != "BNSD" or padding_mask is not None or keep_prob != 1 or sparse_mode not in (0, 2, 3):
        raise NotImplementedError("the stand-in for npu_fusion_attention takes BNSD, without dropout or padding")
    scores = query.float() @ key.float().mT * scale
    rows, columns = scores.shape[-2:]
    if sparse_mode:
        atten_mask = torch.ones(rows, columns).triu(1 + (columns - rows) * (sparse_mode == 3))
    if atten_mask is not None:
        scores = scores.masked_fill(atten_mask.bool(), -torch.inf)
    return ((scores.softmax(-1) @ value.float()).to(query.dtype), *[None] * 6)


def add_submodules(npu: Any) -> None:
    def settings(*args: Any, **kwargs: Any) -> Any:
        return SimpleNamespace(**kwargs)

    profiler = sys.modules["torch_npu.profiler"] = ModuleType("torch_npu.profiler")
    vars(profiler).update(
        dict.fromkeys(("schedule", "_ExperimentalConfig", "tensorboard_trace_handler"), settings),
        profile=_Profile,
        ProfilerActivity=enum.Enum("ProfilerActivity", "CPU NPU"),
        ProfilerLevel=enum.Enum("ProfilerLevel", "Level0 Level1 Level2"),
        AiCMetrics=enum.Enum("AiCMetrics", "PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB L2Cache"),
    )
    # A device counts integers too.
    on_floats = torch.histc
    torch.histc = lambda x, *args, **kwargs: on_floats(x.double(), *args, **kwargs).to(x.dtype)
    vars(npu).update(
        npu=npu,
        utils=npu,
        profiler=profiler,
        matmul=SimpleNamespace(allow_hf32=False),
        npu_fusion_attention=_fusion_attention,
        memory_allocated=lambda *_: 0,
        memory_reserved=lambda *_: 0,
    )
