"""Targets and compile options."""

import enum
import functools
import os
import sys
from typing import Any, NamedTuple

from .errors import ArgumentError

OVERRIDE = "TILEWRIGHT_TARGET"
NAMES = ("reference", "cuda", "ascend-a2", "ascend-950")  # in the order of tw_target
_SPELLINGS = {"ascend": "ascend-950", "ascendc": "ascend-a2", "pto": "ascend-a2"}


class Target(NamedTuple):
    name: str  # or "auto"
    arch: str | None = None

    def __str__(self) -> str:
        return f"{self.name} -arch={self.arch}" if self.arch else self.name


def parse_target(given: Any) -> Target:
    """From "cuda", "cuda -arch=sm_80" or {"kind": "cuda", "arch": "sm_80"}."""
    if isinstance(given, dict):
        given = Target(given.get("kind", "auto"), given.get("arch"))
    name, *options = str(given or "auto").split()
    name = _SPELLINGS.get(name, name)
    if name not in (*NAMES, "auto") or not all(option.startswith("-arch=") for option in options):
        raise ArgumentError(f'there is no target "{given}"', f'Choose from {", ".join(NAMES)} and "cuda -arch=sm_80".')
    return Target(name, options[-1].removeprefix("-arch=").removesuffix("a") if options else None)


def choose_target(given: Any) -> Target:
    """`tilewright run --target` has the last word."""
    return parse_target(os.environ.get(OVERRIDE) or given)


class PassConfigKey(enum.StrEnum):
    """The first three change the code. The rest tune passes that Tilewright does not have."""

    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"

    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS = "tl.debug_merge_shared_memory_allocations"
    TL_DEVICE_COMPILE_FLAGS = "tl.device_compile_flags"
    TL_DISABLE_BUFFER_INIT_CHECK = "tl.disable_buffer_init_check"
    TL_DISABLE_DATA_RACE_CHECK = "tl.disable_data_race_check"
    TL_DISABLE_FAST_MATH = "tl.disable_fast_math"
    TL_DISABLE_LOOP_UNSWITCHING = "tl.disable_loop_unswitching"
    TL_DISABLE_OUT_OF_BOUND_WARNING = "tl.disable_out_of_bound_warning"
    TL_DISABLE_PRELOWER_SEMANTIC_CHECK = "tl.disable_prelower_semantic_check"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"
    TL_DISABLE_SHARED_MEMORY_REUSE = "tl.disable_shared_memory_reuse"
    TL_DISABLE_SHUFFLE_ELECT = "tl.disable_shuffle_elect"
    TL_DISABLE_THREAD_STORAGE_SYNC = "tl.disable_thread_storage_sync"
    TL_DISABLE_WGMMA = "tl.disable_wgmma"
    TL_ENABLE_AGGRESSIVE_SHARED_MEMORY_MERGE = "tl.enable_aggressive_shared_memory_merge"
    TL_ENABLE_ASYNC_COPY = "tl.enable_async_copy"
    TL_ENABLE_LOWER_LDGSTG = "tl.enable_lower_ldgstg"
    TL_ENABLE_LOWER_LDGSTG_PREDICATED = "tl.enable_lower_ldgstg_predicated"
    TL_FORCE_LET_INLINE = "tl.force_let_inline"
    TL_LAYOUT_COST_MODEL = "tl.layout_cost_model"
    TL_LAYOUT_VISUALIZATION_ENABLE = "tl.layout_visualization_enable"
    TL_LAYOUT_VISUALIZATION_FORMATS = "tl.layout_visualization_formats"
    TL_PTXAS_REGISTER_USAGE_LEVEL = "tl.ptxas_register_usage_level"
    TL_STORAGE_REWRITE_DETECT_INPLACE = "tl.storage_rewrite_detect_inplace"
    TIR_DISABLE_VECTORIZE = "tirx.disable_vectorize"
    TIR_MERGE_STATIC_SMEM = "tirx.merge_static_smem"
    TIR_USE_ASYNC_COPY = "tirx.use_async_copy"


@functools.cache
def _nvrtc_folders() -> str:
    """Where NVIDIA's wheels, PyTorch's among them, put the library."""
    folders = (os.path.join(root, "nvidia", name, "lib") for root in sys.path for name in ("cu13", "cuda_nvrtc"))
    return ":".join(filter(os.path.isdir, folders))


def kernel_options(pass_configs: dict[str, Any]) -> dict[str, Any]:
    return {
        "fast_math": bool(pass_configs.get(PassConfigKey.TL_ENABLE_FAST_MATH)),
        "no_warp_specialization": bool(pass_configs.get(PassConfigKey.TL_DISABLE_WARP_SPECIALIZED)),
        "no_tma": bool(pass_configs.get(PassConfigKey.TL_DISABLE_TMA_LOWER)),
        "library_path": _nvrtc_folders() or None,
    }
