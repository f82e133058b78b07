"""Allocation, copies and products."""

from typing import Any

from ...capture.trace import build, current
from ...errors import KernelError, choose
from ...language import arithmetic, memory, tiles
from .cores import launch

__all__ = [
    "alloc_l0a",
    "alloc_l0b",
    "alloc_l0c",
    "alloc_l1",
    "alloc_shared",
    "ascend_set_copy_pad_value",
    "copy",
    "dual_copy",
    "gemm",
    "set_atomic",
    "set_atomic_none",
]

_COMBINES = {"add": "sum", "max": "max", "min": "min"}


def _allocator(allocate: Any) -> Any:
    return lambda shape, dtype, scope=None, layout=True: allocate(shape, dtype)


alloc_shared, alloc_l1 = _allocator(memory.alloc_ub), _allocator(memory.alloc_L1)
alloc_l0a, alloc_l0b, alloc_l0c = map(_allocator, (memory.alloc_L0A, memory.alloc_L0B, memory.alloc_L0C))


def gemm(*args: Any, unit_flag_ctrl: Any = None, **kwargs: Any) -> None:
    tiles.gemm(*args, **kwargs)


def ascend_set_copy_pad_value(value: Any, dtype: Any = None) -> None:
    launch().padding = current().blocks[-1], value


def _padding() -> Any:
    block, value = launch().padding or (None, None)
    if block is None or block.closed:
        raise KernelError("`data_select` needs a padding that is set on every path to it", "Give `pad_value` instead.")
    return value


def set_atomic(op: str = "add", dtype: Any = "float32") -> None:
    build("store_mode", choose(_COMBINES, op, "an atomic mode"))


def set_atomic_none() -> None:
    build("store_mode", None)


def copy(
    src: Any,
    dst: Any,
    *,
    coalesced_width: Any = None,
    transpose: bool = False,
    l2_cache_ctrl: Any = None,
    unit_flag_ctrl: Any = None,
    sub_blockid: Any = None,
    pad_value: Any = None,
    data_select: bool = False,
    annotations: Any = None,
    loop_layout: Any = None,
) -> None:
    if data_select and pad_value is not None:
        raise KernelError("`data_select` and `pad_value` exclude each other")
    if pad_value is not None:
        ascend_set_copy_pad_value(pad_value)
    if sub_blockid is not None:
        current().open("if", arithmetic.cast(launch().sid == sub_blockid, "bool"))
    if launch().function and not transpose:
        tiles.copy(src, dst)
    else:
        build("move", src, dst, False, transpose, _padding() if data_select else pad_value, False)
    if sub_blockid is not None:
        current().close()


def dual_copy(src: Any, dst: Any, *, unit_flag_ctrl: Any = None, l2_cache_ctrl: Any = 0) -> None:
    build("move", src, dst, False, False, None, True)
