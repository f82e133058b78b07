"""Tile sizes to start an autotuner from."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

from .capture.values import DType
from .chip import get_num_sms, get_target_compute_version, parse_compute_version
from .errors import ArgumentError

_SHARED_KIB = {(8, 0): 163, (9, 0): 227}


class CUDA:
    def __init__(self, target: Any = "cuda") -> None:
        version = parse_compute_version(get_target_compute_version())
        self.sm_version, self.compute_max_core = 10 * version[0] + version[1], get_num_sms()
        self.smem_cap, self.warp_size = _SHARED_KIB.get(version, 99) * 1024, 32


def CDNA(target: Any) -> None:
    raise ArgumentError("Tilewright has no target for AMD's GPUs", "Use CUDA.")


class NoRasterization:
    """The compiler orders the grid itself."""


@dataclass
class Hint:
    block: list[int]
    warp: list[int]
    rstep: list[int]
    pipeline_stage: int
    rasterization_plan: Any = NoRasterization


class MatmulTemplate:
    def __init__(self, M: int, N: int, K: int, in_dtype: Any = "float16", **_: Any) -> None:
        self.M, self.N, self.K, self.bytes = M, N, K, DType(in_dtype).bytes
        self.arch: CUDA | None = None

    def with_arch(self, arch: CUDA) -> "MatmulTemplate":
        self.arch = arch
        return self

    def equivalent_function(self) -> str:
        return f"C[{self.M}, {self.N}] = A[{self.M}, {self.K}] B[{self.K}, {self.N}]"

    def recommend_hints(self, topk: int = 10) -> list[Hint]:
        """Those that fit, by the bytes that the busiest multiprocessor loads, and then the deepest first."""
        arch = self.arch or CUDA()

        def cost(hint: Hint) -> tuple[int, int]:
            blocks = math.ceil(self.M / hint.block[0]) * math.ceil(self.N / hint.block[1])
            return math.ceil(blocks / arch.compute_max_core) * sum(hint.block), -hint.rstep[0] * hint.pipeline_stage

        hints = [
            Hint([m, n], [m // (4 if m * n < 128 * 256 else 8), n], [k], stages)
            for m, n, k, stages in itertools.product((64, 128, 256), (64, 128, 256), (32, 64), (2, 3, 4))
            if m * n <= 128 * 256 and (m + n) * k * stages * self.bytes <= arch.smem_cap
        ]
        return sorted(hints, key=cost)[:topk]
