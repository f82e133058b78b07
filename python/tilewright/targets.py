"""Targets and compile options."""

import enum
import functools
import os
import shlex
import sys
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from .errors import ArgumentError, SetupError

OVERRIDE = "TILEWRIGHT_TARGET"
NAMES = ("reference", "cuda", "ascend-a2", "ascend-950")  # in the order of tw_target
_SPELLINGS = {"ascend": "ascend-950", "asc": "ascend-950", "ascendc": "ascend-a2", "pto": "ascend-a2"}


class Target(NamedTuple):
    name: str  # or "auto"
    arch: str | None = None

    def __str__(self) -> str:
        return f"{self.name} -arch={self.arch}" if self.arch else self.name


def parse_target(given: Any) -> Target:
    """From "cuda", "cuda -arch=sm_80" or {"kind": "cuda", "arch": "sm_80"}."""
    if isinstance(given, dict):
        given = Target(given.get("kind", "auto"), given.get("arch"))
    return _parse_text(str(given or "auto"))


@functools.cache
def _parse_text(given: str) -> Target:
    name, *options = given.split()
    name = _SPELLINGS.get(name, name)
    if name not in (*NAMES, "auto") or not all(option.startswith("-arch=") for option in options):
        raise ArgumentError(f'there is no target "{given}"', f'Choose from {", ".join(NAMES)} and "cuda -arch=sm_80".')
    return Target(name, options[-1].removeprefix("-arch=").removesuffix("a") if options else None)


def choose_target(given: Any) -> Target:
    """`tilewright run --target` has the last word."""
    return parse_target(os.environ.get(OVERRIDE) or given)


class PassConfigKey(enum.StrEnum):
    """The first group changes the code. The rest tune passes that Tilewright does not have."""

    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_ENABLE_AUTO_SCHEDULE = "tl.enable_auto_schedule"
    TL_DISABLE_SHARED_MEMORY_REUSE = "tl.disable_shared_memory_reuse"
    TL_DEVICE_COMPILE_FLAGS = "tl.device_compile_flags"
    # Our own.
    TL_APPROXIMATE_MATH = "tl.approximate_math"
    TL_EXACT_SCHEDULE = "tl.exact_schedule"
    TL_EXACT_SCHEDULE_BUDGET = "tl.exact_schedule_budget"
    TL_ALWAYS_REUSE_MEMORY = "tl.always_reuse_memory"
    TL_BUFFER_ALIGNMENT = "tl.buffer_alignment"
    TL_WORKSPACE_VERSIONS = "tl.workspace_versions"
    TL_VECTOR_PIECES = "tl.vector_pieces"
    TL_CUBE_PIECES = "tl.cube_pieces"
    TL_DISABLE_MULTIBUFFER = "tl.disable_multibuffer"
    TL_DISABLE_CV_BALANCE = "tl.disable_cv_balance"

    CUDA_KERNELS_OUTPUT_DIR = "cuda.kernels_output_dir"
    TIR_ADD_LOWER_PASS = "tirx.add_lower_pass"
    TIR_DISABLE_CSE = "tirx.disable_cse_tir"
    TIR_DISABLE_STORAGE_REWRITE = "tirx.disable_storage_rewrite"
    TIR_DISABLE_VECTORIZE = "tirx.disable_vectorize"
    TIR_ENABLE_DEBUG = "tirx.enable_debug"
    TIR_ENABLE_EQUIV_TERMS_IN_CSE = "tir.enable_equiv_terms_in_cse_tir"
    TIR_MERGE_STATIC_SMEM = "tirx.merge_static_smem"
    TIR_NOALIAS = "tirx.noalias"
    TIR_SIMPLIFY = "tirx.Simplify"
    TIR_USE_ASYNC_COPY = "tirx.use_async_copy"
    TL_ASCEND_AUTO_CV_COMBINE = "tl.ascend_auto_cv_combine"
    TL_ASCEND_AUTO_CV_SYNC = "tl.ascend_auto_cross_core_sync"
    TL_ASCEND_AUTO_SYNC = "tl.ascend_auto_sync"
    TL_ASCEND_MEMORY_PLANNING = "tl.ascend_memory_planning"
    TL_AST_PRINT_ENABLE = "tl.ast_print_enable"
    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS = "tl.debug_merge_shared_memory_allocations"
    TL_DISABLE_BUFFER_INIT_CHECK = "tl.disable_buffer_init_check"
    TL_DISABLE_DATA_RACE_CHECK = "tl.disable_data_race_check"
    TL_DISABLE_FAST_MATH = "tl.disable_fast_math"
    TL_DISABLE_LOOP_UNSWITCHING = "tl.disable_loop_unswitching"
    TL_DISABLE_OUT_OF_BOUND_WARNING = "tl.disable_out_of_bound_warning"
    TL_DISABLE_PRELOWER_SEMANTIC_CHECK = "tl.disable_prelower_semantic_check"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"
    TL_DISABLE_SHUFFLE_ELECT = "tl.disable_shuffle_elect"
    TL_DISABLE_THREAD_STORAGE_SYNC = "tl.disable_thread_storage_sync"
    TL_DISABLE_VECTORIZE_256 = "tl.disable_vectorize_256"
    TL_DISABLE_WGMMA = "tl.disable_wgmma"
    TL_DUMP_IR_DIR = "tl.dump_ir_path"
    TL_EMIT_LINE_DIRECTIVES = "tl.emit_line_directives"
    TL_ENABLE_AGGRESSIVE_SHARED_MEMORY_MERGE = "tl.enable_aggressive_shared_memory_merge"
    TL_ENABLE_ASYNC_COPY = "tl.enable_async_copy"
    TL_ENABLE_AUTO_WARP_SPECIALIZATION = "tl.enable_auto_warp_specialization"
    TL_ENABLE_DUMP_IR = "tl.enable_dump_ir"
    TL_ENABLE_FP32X2_REDUCTION = "tl.enable_fp32x2_reduction"
    TL_ENABLE_LOWER_LDGSTG = "tl.enable_lower_ldgstg"
    TL_ENABLE_LOWER_LDGSTG_PREDICATED = "tl.enable_lower_ldgstg_predicated"
    TL_ENABLE_REDUCER_PLAN_VERBOSE = "tl.enable_reducer_plan_verbose"
    TL_ENABLE_VECTORIZE_PLANNER_VERBOSE = "tl.enable_vectorize_planner_verbose"
    TL_FORCE_LET_INLINE = "tl.force_let_inline"
    TL_IF_STMT_BINDING_INLINE_REPLAYABLE_BINDS = "tl.if_stmt_binding_inline_replayable_binds"
    TL_LAYOUT_COST_MODEL = "tl.layout_cost_model"
    TL_LAYOUT_VISUALIZATION_ENABLE = "tl.layout_visualization_enable"
    TL_LAYOUT_VISUALIZATION_FORMATS = "tl.layout_visualization_formats"
    TL_LOOP_UNSWITCHING_ALLOW_NON_TRIVIAL_ELSE = "tl.loop_unswitching_allow_non_trivial_else"
    TL_PASS_PROFILE = "tl.pass_profile"
    TL_PASS_PROFILE_THRESHOLD_MS = "tl.pass_profile_threshold_ms"
    TL_PTXAS_REGISTER_USAGE_LEVEL = "tl.ptxas_register_usage_level"
    TL_REDUCER_FORCE_BASELINE = "tl.reducer_force_baseline"
    TL_SIMPLIFY = "tl.Simplify"
    TL_STORAGE_REWRITE_DETECT_INPLACE = "tl.storage_rewrite_detect_inplace"


_KEYS = frozenset(PassConfigKey)


class PassContext:
    """Gives its pass configs to every kernel that is compiled inside the `with` statement."""

    def __init__(self, opt_level: int = 2, config: dict[str, Any] | None = None) -> None:
        self.config = dict(config or {})

    @staticmethod
    def current() -> "PassContext":
        return active_context() or PassContext()

    def __enter__(self) -> "PassContext":
        self._token = _context.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _context.reset(self._token)


_context: ContextVar[PassContext | None] = ContextVar("pass context", default=None)
active_context = _context.get


@functools.cache
def _nvrtc_folders() -> str:
    """Where NVIDIA's wheels, PyTorch's among them, put the library."""
    folders = (os.path.join(root, "nvidia", name, "lib") for root in sys.path for name in ("cu13", "cuda_nvrtc"))
    return ":".join(filter(os.path.isdir, folders))


def _z3_library() -> str:
    package = find_spec("z3")
    for library in Path(package.origin).parent.glob("lib/libz3.*") if package and package.origin else ():
        return str(library)
    raise SetupError("exact scheduling needs Z3", "Install it: pip install 'tilewright[z3]'.")


def flag_words(flags: Any) -> list[str]:
    return [word for flag in ([flags] if isinstance(flags, str) else flags or ()) for word in shlex.split(flag)]


def _preprocessor_flags(words: list[str]) -> str | None:
    """Scripts give nvcc's flags. NVRTC has few of the others, and none that the emitted code needs."""
    spellings = {"-I": "-I", "-isystem": "-I", "-D": "-D", "-U": "-U", "-include": "--pre-include="}
    rest = iter(words)
    joined = [spellings[word] + next(rest, "") if word in spellings else word for word in rest]
    return "\n".join(word for word in joined if word.startswith(tuple(spellings.values()))) or None


def kernel_options(pass_configs: dict[str, Any]) -> dict[str, Any]:
    for key in pass_configs.keys() - _KEYS:
        raise ArgumentError(f'there is no pass config "{key}"', "Use the members of PassConfigKey.")
    flags = flag_words(pass_configs.get(PassConfigKey.TL_DEVICE_COMPILE_FLAGS))
    never_reuses = pass_configs.get(PassConfigKey.TL_DISABLE_SHARED_MEMORY_REUSE)
    return {
        "reuse": 1 if never_reuses else 2 if pass_configs.get(PassConfigKey.TL_ALWAYS_REUSE_MEMORY) else 0,  # tw_reuse
        "buffer_alignment": pass_configs.get(PassConfigKey.TL_BUFFER_ALIGNMENT, 0),
        "steering.workspace_versions": pass_configs.get(PassConfigKey.TL_WORKSPACE_VERSIONS, 0),
        "steering.vector_pieces": pass_configs.get(PassConfigKey.TL_VECTOR_PIECES, 0),
        "steering.cube_pieces": pass_configs.get(PassConfigKey.TL_CUBE_PIECES, 0),
        "steering.no_multibuffer": bool(pass_configs.get(PassConfigKey.TL_DISABLE_MULTIBUFFER)),
        "steering.no_cv_balance": bool(pass_configs.get(PassConfigKey.TL_DISABLE_CV_BALANCE)),
        "compile_flags": _preprocessor_flags(flags),
        "fast_math": bool(pass_configs.get(PassConfigKey.TL_ENABLE_FAST_MATH)) or "--use_fast_math" in flags,
        "approximate_math": bool(pass_configs.get(PassConfigKey.TL_APPROXIMATE_MATH)),
        "no_warp_specialization": bool(pass_configs.get(PassConfigKey.TL_DISABLE_WARP_SPECIALIZED)),
        "no_tma": bool(pass_configs.get(PassConfigKey.TL_DISABLE_TMA_LOWER)),
        "library_path": _nvrtc_folders() or None,
        "z3_library": _z3_library() if pass_configs.get(PassConfigKey.TL_EXACT_SCHEDULE) else None,
        "z3_budget": pass_configs.get(PassConfigKey.TL_EXACT_SCHEDULE_BUDGET, 0),
    }
