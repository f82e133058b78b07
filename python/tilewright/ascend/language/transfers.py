"""Allocation and copies."""

from typing import Any

from ...capture.packed import Packed
from ...capture.trace import build, current
from ...capture.values import DType
from ...errors import KernelError, choose
from ...language import arithmetic, memory, npu, tiles
from .cores import launch
from .registers import Address, for_lanes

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


def _reorder(to: Address, source: Address) -> None:
    for_lanes(to.size, lambda i: to.store(i, source.load(i)))


def _is_raw(part: Any, other: Any) -> bool:
    """Between a tensor and UB a transfer moves bytes as they lie, so it sees a tile of fractals in that order."""
    *_, number, space = build("locate", part)
    return number in current().fractals and (space, build("locate", other)[3]) == ("ub", "global")


def _move(src: Any, dst: Any, *options: Any) -> None:
    is_load = current().fractals and _is_raw(dst, src)
    if not is_load and not (current().fractals and _is_raw(src, dst)):
        build("move", src, dst, False, *options)
        return
    tile, offset, *_ = build("locate", dst if is_load else src)
    fractals, raw = Address(tile, 0, True), Address(memory.alloc_ub(tile.shape, tile.dtype), 0, False)
    start, extents = arithmetic.index_to_coordinates(offset, tile.shape), build("shape", dst if is_load else src)
    indexed = len(start) - len(extents)
    part = raw.tile[start[:indexed] + [slice(i, i + n) for i, n in zip(start[indexed:], extents, strict=True)]]
    _reorder(raw, fractals)
    build("move", *((src, part) if is_load else (part, dst)), False, *options)
    if is_load:
        _reorder(fractals, raw)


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
        _move(src, dst, transpose, _padding(dst.dtype) if data_select else pad_value, False)
    if sub_blockid is not None:
        current().close()


def dual_copy(src: Any, dst: Any, *, unit_flag_ctrl: Any = None, l2_cache_ctrl: Any = 0) -> None:
    _move(*_as_stored(src, dst), False, None, True)
