"""Operations on tiles. Keywords that only pick one of upstream's instructions are accepted, and change nothing."""

import enum
import itertools
from collections.abc import Callable
from typing import Any

from ..capture.trace import build, current
from ..errors import KernelError
from . import nibbles
from .arithmetic import And, Or
from .layouts import layout_operand
from .memory import alloc_fragment

_COMBINES = {"bitand": "and", "bitor": "or", "bitxor": "xor", "abssum": "sum", "absmax": "max"}


class GemmWarpPolicy(enum.IntEnum):
    Square = 0
    FullRow = 1
    FullCol = 2


def copy(
    src: Any,
    dst: Any,
    enable_relu: bool = False,
    transpose: bool = False,
    pad_value: Any = None,
    *,
    coalesced_width: int | None = None,
    disable_tma: bool = False,
    eviction_policy: str | None = None,
    prefer_instruction: str | None = None,
    annotations: Any = None,
    loop_layout: Any = None,
) -> None:
    if current().dialect == "a2" or enable_relu or transpose or pad_value is not None:
        build("move", src, dst, enable_relu, transpose, pad_value, False)
    elif nibbles.are_among(src, dst):
        nibbles.copy(src, dst)
    else:
        current().remark(build("copy", src, dst, layout_operand(loop_layout), coalesced_width))


def transpose(src: Any, dst: Any, annotations: Any = None) -> None:
    build("transpose", src, dst)


def fill(buffer: Any, value: Any, annotations: Any = None) -> None:
    build("fill", buffer, value)


def clear(buffer: Any, annotations: Any = None) -> None:
    fill(buffer, 0)


def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
    wg_wait: int = 0,
    annotations: Any = None,
) -> None:
    split = {0: "any", 1: "rows", 2: "columns"}.get(policy, policy)
    if current().dialect == "gpu":
        A, B = nibbles.as_operand(A, B), nibbles.as_operand(B, A)
    build("gemm", A, B, C, transpose_A, transpose_B, split, clear_accum, None)


wgmma_gemm = gemm


def _real_parts(src: Any, out: Any, dim: int, real_shape: Any) -> tuple[Any, Any]:
    """The last axes of the source cut to `real_shape`, where 0 keeps one, and as much of `out` as that gives."""
    cut = [slice(None) if isinstance(extent, int) and not extent else slice(extent) for extent in real_shape]
    cut = ([slice(None)] * len(src.shape) + cut)[-len(src.shape) :]
    src, kept = src[cut], [extent for axis, extent in enumerate(src[cut].shape) if axis != dim % len(cut)]
    lengths = iter([extent for extent in kept if extent != 1] + [1] * len(out.shape))
    return src, out[[slice(1 if extent == 1 else next(lengths)) for extent in out.shape]]


def reduce(
    buffer: Any,
    out: Any,
    reduce_type: str,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Any = None,
    real_shape: Any = None,
) -> None:
    if isinstance(clear, (tuple, list)):  # as older versions of the A2 dialect had it
        clear, real_shape = True, clear
    if real_shape is not None:
        buffer, out = _real_parts(buffer, out, dim, real_shape)
    combine = _COMBINES.get(reduce_type, reduce_type)
    build("reduce", combine, buffer, out, dim, clear, reduce_type.startswith("abs"), nan_propagate)


def _reduction(kind: str) -> Callable[..., None]:
    return lambda buffer, out, *args, **kwargs: reduce(buffer, out, kind, *args, **kwargs)


reduce_sum, reduce_max, reduce_min = _reduction("sum"), _reduction("max"), _reduction("min")
reduce_abssum, reduce_absmax = _reduction("abssum"), _reduction("absmax")
reduce_bitand, reduce_bitor, reduce_bitxor = _reduction("bitand"), _reduction("bitor"), _reduction("bitxor")


def _scan(combine: str) -> Callable[..., None]:
    def scan(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Any = None) -> None:
        build("scan", combine, src, src if dst is None else dst, dim, reverse)

    return scan


cumsum, cummax = _scan("sum"), _scan("max")


def _is_ordered(memory_order: str) -> bool:
    orders = ("relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst")
    if memory_order not in orders:
        raise KernelError(f'`memory_order` cannot be "{memory_order}"', f"Choose from {', '.join(orders)}.")
    return memory_order != "relaxed"


def _atomic(combine: str) -> Callable[..., Any]:
    def atomic(
        dst: Any,
        value: Any,
        memory_order: str | None = None,
        return_prev: bool = False,
        use_tma: bool = False,
        annotations: Any = None,
    ) -> Any:
        return build("atomic", combine, dst, value, return_prev, 1, _is_ordered(memory_order or "relaxed"))

    return atomic


atomic_add, atomic_max, atomic_min, atomic_or = _atomic("sum"), _atomic("max"), _atomic("min"), _atomic("or")


def atomic_load(src: Any, memory_order: str = "seq_cst") -> Any:
    """Adds minus zero, which changes no number."""
    return build("atomic", "sum", src, -0.0, True, 1, _is_ordered(memory_order))


def atomic_store(dst: Any, src: Any, memory_order: str = "seq_cst") -> None:
    build("atomic", None, dst, src, False, 1, _is_ordered(memory_order))


def atomic_addx2(dst: Any, value: Any, return_prev: bool = False) -> None:
    build("atomic", "sum", dst, value, return_prev, 2, False)


def atomic_addx4(dst: Any, value: Any, return_prev: bool = False) -> None:
    build("atomic", "sum", dst, value, return_prev, 4, False)


def _elements(tile: Any) -> list[Any]:
    return [build("index", tile, at) for at in itertools.product(*map(range, build("shape", tile)))]


def any_of(buffer: Any) -> Any:
    return Or(*_elements(buffer))


def all_of(buffer: Any) -> Any:
    return And(*_elements(buffer))


def alloc_reducer(shape: Any, dtype: Any, op: str = "sum", replication: str | None = None) -> Any:
    reducer = alloc_fragment(shape, dtype)
    build("reducer", reducer, _COMBINES.get(op, op))
    return reducer


def reducer_init(reducer: Any, init: Any = None) -> None:
    if init is None:
        build("reset", reducer)
    else:
        fill(reducer, init)


def reducer_update(target: Any, value: Any) -> None:
    build("contribute", target, value)


def finalize_reducer(reducer: Any, dst: Any = None, batch: int = 1, annotations: Any = None) -> None:
    """A reducer is complete as soon as each parallel loop ends."""
    if dst is not None:
        copy(reducer, dst)
