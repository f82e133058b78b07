"""The keywords of a launch that are not the kernel's parameters."""

from typing import Any, NamedTuple

from ..errors import ArgumentError
from ..targets import PassConfigKey

WARP = 32
_MOST_WARPS = 32

_COUNTS = {
    "set_workspace_multibuffer": PassConfigKey.TL_WORKSPACE_VERSIONS,
    "tile_mix_vector_loop": PassConfigKey.TL_VECTOR_PIECES,
    "tile_mix_cube_loop": PassConfigKey.TL_CUBE_PIECES,
}
_SWITCHES = {
    "multibuffer": PassConfigKey.TL_DISABLE_MULTIBUFFER,
    "enable_hivm_auto_cv_balance": PassConfigKey.TL_DISABLE_CV_BALANCE,
}
# These tune passes that Tilewright does not have.
_IGNORED = """
    add_auto_scheduling allow_fp8e4nv arch auto_blockify_size auto_tile_and_bind_subblock
    auto_vectorize_v2_max_fused_ops_num bisheng_options cluster_dims compile_mode default_dot_input_precision
    disable_auto_inject_block_sync disable_fma disable_size_align_for_cast disable_tightly_coupled_buffer_reuse
    enable_auto_bind_sub_block enable_auto_vectorize_v2 enable_bishengir_simt_optimization enable_cce_vf_auto_sync
    enable_cce_vf_remove_membar enable_drop_unit_dims enable_flatten enable_fp_fusion enable_linearize
    enable_mask_fallback_conversion enable_mixed_cv enable_nd2nz_on_vector enable_persistent enable_reflect_ftz
    enable_select_analysis enable_simt_reorder_instruction enable_sync_block_lock enable_ubuf_saving enable_vf_fusion
    enable_warp_specialization extern_libs force_simt_only force_simt_template hfusion_enable_multiple_consumer_fusion
    inject_barrier_all inject_block_all launch_cooperative_grid launch_pdl limit_auto_multi_buffer_of_local_buffer
    limit_auto_multi_buffer_only_for_local_buffer max_num_imprecise_acc_default maxnreg mix_mode num_buffers_warp_spec
    num_consumer_groups num_ctas optimize_dynamic_offset optimize_epilogue parallel_mode prevec_max_fused_ops_num
    ptx_options reg_dec_producer reg_inc_consumer sanitize_overflow shared_mem_dynamic_size simt_stack_limit sync_solver
    unit_flag use_bytecode vf_merge_level
"""
NAMES = frozenset(["num_warps", "num_stages", "debug", *_COUNTS, *_SWITCHES, *_IGNORED.split()])


class UnknownOptionError(ArgumentError, KeyError):
    """A keyword is neither a parameter nor an option."""


class Preferences(NamedTuple):
    """How the IR is written for a target. None of it changes a result."""

    product_stages: int  # of a loop that multiplies. The scheduler takes fewer if memory is short
    other_stages: int
    finds_regions: bool
    turns_tails: bool


def preferences_for(options: dict[str, Any], target: str) -> Preferences:
    if target.startswith("ascend"):
        return Preferences(4, 2, True, True)
    # The reference target takes every lane's own address, and so checks the others' pointer analysis.
    stages = options.get("num_stages")
    return Preferences(3 if stages is None else stages, 0, target != "reference", False)


def threads_for(options: dict[str, Any], target: str) -> int:
    warps = options.get("num_warps")
    if warps is None or target.startswith("ascend"):
        return 4 * WARP
    if not isinstance(warps, int) or warps < 1 or warps & (warps - 1):
        raise ArgumentError(f"`num_warps` must be a power of two, not {warps}")
    return min(warps, _MOST_WARPS) * WARP


def pass_configs_for(options: dict[str, Any], target: str) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & _COUNTS:
        if not isinstance(given[name], int) or given[name] < 1:
            raise ArgumentError(f"`{name}` must be a positive integer, not {given[name]!r}")
    configs: dict[str, Any] = {key: given[name] for name, key in _COUNTS.items() if name in given}
    configs |= {key: not given[name] for name, key in _SWITCHES.items() if name in given}
    return configs if target.startswith("ascend") else {}
