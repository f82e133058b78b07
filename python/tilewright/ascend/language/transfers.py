"""Allocation and copies."""

from typing import Any

from ...capture.packed import Packed
from ...capture.trace import build, current
from ...capture.values import DType
from ...errors import KernelError, choose
from ...language import arithmetic, memory, npu, tiles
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
    "set_atomic",
    "set_atomic_none",
]

_COMBINES = {"add": "sum", "max": "max", "min": "min"}


def _allocator(allocate: Any) -> Any:
    return lambda shape, dtype, scope=None, layout=True: allocate(shape, dtype)


alloc_shared, alloc_l1 = _allocator(memory.alloc_ub), _allocator(memory.alloc_L1)
alloc_l0a, alloc_l0b, alloc_l0c = map(_allocator, (memory.alloc_L0A, memory.alloc_L0B, memory.alloc_L0C))


def ascend_set_copy_pad_value(value: Any, dtype: Any = None) -> None:
    """The register holds bits."""
    value = value if dtype is None else arithmetic.cast(value, dtype)
    bits = arithmetic.reinterpret(value, f"uint{DType(build('dtype', value)).bits}")
    npu.remember("padding", arithmetic.cast(bits, "uint32"))


def _padding(dtype: DType) -> Any:
    bits = npu.recall("padding")
    if bits is None:
        raise KernelError("`data_select` needs a padding that is set on every path to it", "Give `pad_value` instead.")
    return arithmetic.reinterpret(arithmetic.cast(bits, f"uint{dtype.bits}"), dtype)


def _as_stored(src: Any, dst: Any, transposes: bool = False) -> tuple[Any, Any]:
    """Four-bit floats move as their bytes."""
    return (
        (src.pairs, dst.pairs) if isinstance(src, Packed) and isinstance(dst, Packed) and not transposes else (src, dst)
    )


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
    src, dst = _as_stored(src, dst, transpose)
    if pad_value is not None and dst.dtype.bits <= 32:
        ascend_set_copy_pad_value(pad_value, dst.dtype)
    if sub_blockid is not None:
        current().open("if", arithmetic.cast(launch().sid == sub_blockid, "bool"))
    if launch().function and not transpose:
        tiles.copy(src, dst)
    else:
        build("move", src, dst, False, transpose, _padding(dst.dtype) if data_select else pad_value, False)
    if sub_blockid is not None:
        current().close()


def dual_copy(src: Any, dst: Any, *, unit_flag_ctrl: Any = None, l2_cache_ctrl: Any = 0) -> None:
    build("move", *_as_stored(src, dst), False, False, None, True)
