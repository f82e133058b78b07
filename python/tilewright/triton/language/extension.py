"""Stands for `triton.language.extra.cann.extension`. It works on every target.

A kernel is one sequential program, which the compiler divides between the cores and orders with flags. So scopes,
flags between Cube and Vector, and hints are checked and then left to it.
"""

import contextlib
import enum
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from ...errors import KernelError, choose
from ..dtypes import constexpr, int32, int64, unwrap
from ..values import build, current, known, method, tensor, to_tensor
from . import tiles as core
from .folds import sort  # noqa: F401
from .libdevice import atan2, finitef, isfinited  # noqa: F401
from .memory import load, store
from .tiles import axis_of, coordinates, flip, where  # noqa: F401

PIPE = enum.Enum("PIPE", "PIPE_S PIPE_V PIPE_M PIPE_MTE1 PIPE_MTE2 PIPE_MTE3 PIPE_ALL PIPE_FIX")
CORE = enum.Enum("CORE", "VECTOR CUBE CUBE_OR_VECTOR CUBE_AND_VECTOR")
MODE = enum.Enum("MODE", "SIMD SIMT MIX")
SYNC_IN_VF = enum.Enum(
    "SYNC_IN_VF", "VV_ALL VST_VLD VLD_VST VST_VST VS_ALL VST_LD VLD_ST VST_ST SV_ALL ST_VLD LD_VST ST_VST"
)
ascend_address_space = enum.Enum("ascend_address_space", "UB L1 L0A L0B L0C")
VECTOR_CORES = 2
_LAST_EVENT = 15
IN_ORDER = "Write the Cube's and the Vector cores' work as one program, in order; the compiler overlaps them."


def _per_axis(given: Any, rank: int, what: str) -> list[Any]:
    items = list(given) if isinstance(unwrap(given), (tuple, list)) else [given]
    if len(items) != rank:
        raise KernelError(f"a tile of rank {rank} needs as many {what}, not {len(items)}")
    return items


# Slices


@method
def extract_slice(ful: Any, offsets: Any, sizes: Any, strides: Any) -> Any:
    rank = len(ful.shape)
    starts, extents = _per_axis(offsets, rank, "offsets"), known(_per_axis(sizes, rank, "sizes"))
    steps = known(_per_axis(strides, rank, "strides"))
    for axis, start in enumerate(known(starts)):
        first = start if isinstance(start, int) else 0
        if first < 0 or steps[axis] < 0 or first + (extents[axis] - 1) * steps[axis] >= ful.shape[axis]:
            raise KernelError(f"on axis {axis}, a slice of shape {extents} does not fit in {list(ful.shape)}")
    at = [within * steps[axis] + starts[axis] for axis, within in enumerate(coordinates(extents))]
    return build("take", ful, at)


@method
def insert_slice(ful: Any, sub: Any, offsets: Any, sizes: Any, strides: Any) -> Any:
    rank = len(ful.shape)
    part = core.reshape(sub, _per_axis(sizes, rank, "sizes"))
    return build("insert", ful, part, _per_axis(offsets, rank, "offsets"), known(_per_axis(strides, rank, "strides")))


@method
def get_element(src: Any, indice: Any) -> Any:
    return build("take", src, _per_axis(indice, len(src.shape), "indices"))


def cast(
    input: Any, dtype: Any, fp_downcast_rounding: Any = None, bitcast: bool = False, overflow_mode: Any = None
) -> Any:
    input = to_tensor(input)
    saturates = choose({None: False, "trunc": False, "saturate": True}, overflow_mode, "`overflow_mode`")
    if not saturates or bitcast or not dtype.is_int() or dtype.is_bool():
        return input.to(dtype, fp_downcast_rounding, bitcast)
    low, high = dtype.get_int_min_value(), dtype.get_int_max_value()
    if input.dtype.is_int():
        low, high = max(low, input.dtype.get_int_min_value()), min(high, input.dtype.get_int_max_value())
    limits = [core.full((), end, input.dtype) for end in (low, high)]
    return where(input <= limits[0], low, where(input >= limits[1], high, input.to(dtype)))


# The two Vector cores


class parallel(core.range):
    def __init__(self, *args: Any, bind_sub_block: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.binds_sub_blocks = bool(bind_sub_block)


class SubBlockNeededError(Exception):
    """The kernel must be read again, inside a loop over the Vector cores."""


def sub_vec_id() -> Any:
    index = current().sub_block
    if index is None:
        raise SubBlockNeededError
    return index.to(int64)


def sub_vec_num() -> int:
    return VECTOR_CORES


# Hints and order


def compile_hint(ptr: Any, hint_name: str, hint_val: Any = None) -> None:
    if not isinstance(ptr, tensor) or not isinstance(hint_name, str):
        raise KernelError("a hint takes a tensor and a name")
    if hint_name == "overflow_mode" and hint_val == "saturate":
        if ptr.made_by[:1] != ("cast",):
            raise KernelError("this hint is for the result of a conversion")
        vars(ptr).update(vars(cast(ptr.made_by[1], ptr.dtype, overflow_mode=hint_val)))


def multibuffer(src: Any, size: Any) -> None:
    choose({2: None}, known(size), "the size of `multibuffer`")
    compile_hint(src, "multi_buffer")


@contextlib.contextmanager
def scope(core_mode: str | None = None, **attributes: Any) -> Iterator[None]:
    choose(dict.fromkeys([None, "cube", "vector"]), core_mode, "`core_mode`")
    yield


def _check_event(event_id: Any) -> None:
    if not isinstance(known(event_id), tensor) and not 0 <= known(event_id) <= _LAST_EVENT:
        raise KernelError(f"an event's id is from 0 to {_LAST_EVENT}, not {event_id}")


def _flag(sender: str, receiver: str, event_id: Any, sender_pipe: Any = None, receiver_pipe: Any = None) -> Any:
    if {sender, receiver} != {"cube", "vector"}:
        raise KernelError('a flag passes between "cube" and "vector"')
    if (sender_pipe is None) != (receiver_pipe is None):
        raise KernelError("a flag takes both pipes, or neither")
    _check_event(event_id)
    return sender, None if isinstance(known(event_id), tensor) else known(event_id)


def sync_block_set(*args: Any, **kwargs: Any) -> None:
    current().flags[_flag(*args, **kwargs)] += 1


def sync_block_wait(*args: Any, **kwargs: Any) -> None:
    """If no wait would block in the order of the text, that order is one that the author allows."""
    flag = _flag(*args, **kwargs)
    if not current().flags[flag]:
        raise KernelError("no earlier line is sure to have set this flag", IN_ORDER)
    current().flags[flag] -= 1


def sync_block_all(mode: str, event_id: Any) -> None:
    _check_event(event_id)
    modes = {"all": True, "all_cube": True, "all_vector": True, "all_sub_vector": False}
    if choose(modes, mode, "`mode`"):
        build("meet", "all")


def debug_barrier(sync_mode: Any = None) -> None:
    core.debug_barrier()


def custom(*_: Any, **__: Any) -> NoReturn:
    raise KernelError("a kernel cannot call a routine from outside", "Write it with Triton's operations.")


def copy(*_: Any, **__: Any) -> NoReturn:
    raise KernelError(
        "a Triton kernel has no buffers of its own here", "Use tiles: the compiler places and moves them."
    )


fixpipe = copy_from_ub_to_l1 = copy


def register_custom_op(op: Any) -> Any:
    return op


# Indexed accesses


def _address(base: Any, at: Sequence[Any], strides: Sequence[Any]) -> Any:
    for index, stride in zip(at, _per_axis(strides, len(at), "strides"), strict=True):
        base = base + index.to(int64) * stride
    return base


def _all(conditions: Sequence[Any]) -> Any:
    result = to_tensor(True)
    for condition in conditions:
        result = result & condition
    return result


def _along(index: Any, axis: int, rank: int) -> Any:
    return core.reshape(index, [index.numel if each == axis else 1 for each in range(rank)])


def index_select_simd(src: Any, dim: Any, index: Any, src_shape: Any, src_offset: Any, read_shape: Any) -> Any:
    rank = len(src_shape)
    axis = axis_of(dim, rank)
    shape = [index.numel if each == axis else size for each, size in enumerate(known(read_shape))]
    at = [within + src_offset[each] for each, within in enumerate(coordinates(shape))]
    at[axis] = _along(index, axis, rank)
    strides = [1]
    for size in reversed(src_shape[1:]):
        strides.insert(0, strides[0] * size)
    return load(_address(src, at, strides), _all([at[each] < src_shape[each] for each in range(rank) if each != axis]))


def _indexed(
    base: Any, shape: Sequence[int], index: Any, limit: Any, axis: int, strides: Any, ends: Any, starts: Any
) -> tuple[Any, Any]:
    at = [within + starts[each] for each, within in enumerate(coordinates(shape))]
    inside = [position < end for position, end in zip(at, ends, strict=True)]
    at[axis] = index + starts[axis]
    return _address(base, at, strides), _all([*inside, index >= 0, index < limit])


def gather_out_to_ub(
    src: Any,
    index: Any,
    index_boundary: Any,
    dim: Any,
    src_stride: Any,
    end_offset: Any,
    start_offset: Any,
    other: Any = None,
) -> Any:
    axis = axis_of(dim, len(index.shape))
    return load(*_indexed(src, index.shape, index, index_boundary, axis, src_stride, end_offset, start_offset), other)


def scatter_ub_to_out(
    ptr: Any, value: Any, index: Any, index_boundary: Any, dim: Any, dst_stride: Any, end_offset: Any, start_offset: Any
) -> None:
    axis = axis_of(dim, len(index.shape))
    pointers, mask = _indexed(ptr, index.shape, index, index_boundary, axis, dst_stride, end_offset, start_offset)
    store(pointers, value, mask)


def index_put(
    ptr: Any, index: Any, value: Any, dim: Any, index_boundary: Any, end_offset: Any, start_offset: Any, dst_stride: Any
) -> None:
    rank = len(value.shape)
    axis = axis_of(dim, rank)
    rows = _along(index, axis, rank)
    starts, ends = list(start_offset), list(end_offset)
    starts[axis], ends[axis] = 0, ends[axis] - starts[axis]
    pointers, mask = _indexed(ptr, value.shape, rows, index_boundary, axis, dst_stride, ends, starts)
    store(pointers, value, mask)


def gather_2d_simd(
    src_ptr: Any,
    idx_ptr: Any,
    out_ptr: Any,
    M: constexpr,
    N: constexpr,
    K: constexpr,
    XBLOCK: constexpr,
    XBLOCK_SUB: constexpr,
) -> None:
    """`triton.language.extra.kernels` has this as a kernel: out[m, k] = src[m, index[m, k]]."""
    for first in range(0, XBLOCK, XBLOCK_SUB):
        rows = (core.program_id(0) * XBLOCK + first + core.arange(0, XBLOCK_SUB))[:, None]
        table = load(src_ptr + rows * N + core.arange(0, N), rows < M)
        chosen = load(idx_ptr + rows * K + core.arange(0, K), rows < M).to(int32)
        store(out_ptr + rows * K + core.arange(0, K), core.gather(table, chosen, 1), rows < M)
