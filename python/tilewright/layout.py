"""Ready-made layouts."""

from typing import Any

from .language.layouts import AnySwizzle, Fractal, Fragment, Layout

make_swizzled_layout = make_wgmma_swizzled_layout = AnySwizzle
make_full_bank_swizzled_layout = make_half_bank_swizzled_layout = make_quarter_bank_swizzled_layout = AnySwizzle
make_ascend_compact_nz_layout = make_ascend_nz_layout = Fractal
make_ascend_major_k_layout = make_ascend_major_mn_layout = make_ascend_l0c_layout = AnySwizzle
make_zn_layout = make_nz_layout = AnySwizzle


def make_linear_layout(buffer: Any) -> Layout:
    return Layout(buffer.shape, lambda *coordinates: coordinates)


def make_fully_replicated_layout_fragment(buffer: Any, threads: int) -> Fragment:
    return Fragment(buffer.shape, forward_thread_fn=lambda *given: given[-1] if threads > 1 else 0, replicate=threads)
