"""What the threads of a warp, or of a block, do together."""

import contextlib
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ..capture.trace import build, current
from ..capture.values import Scalar
from ..errors import KernelError
from . import arithmetic as scalar
from .memory import alloc_shared, alloc_var
from .tiles import clear, reduce_sum

__all__ = [
    "all_sync",
    "any_sync",
    "attr",
    "ballot",
    "ballot_sync",
    "comm_reducer",
    "get_lane_idx",
    "get_warp_idx",
    "get_warp_idx_sync",
    "shfl_down",
    "shfl_sync",
    "shfl_up",
    "shfl_xor",
    "sync_warp",
    "syncthreads_and",
    "syncthreads_count",
    "syncthreads_or",
    "tvm_thread_allreduce",
    "tvm_warp_shuffle",
    "tvm_warp_shuffle_down",
    "tvm_warp_shuffle_up",
    "warp_reduce_bitand",
    "warp_reduce_bitor",
    "warp_reduce_max",
    "warp_reduce_min",
    "warp_reduce_sum",
]

_WARP, _ALL = 32, 2**32 - 1


def thread_number() -> tuple[Any, int]:
    """Counted with the first axis fastest; and how many threads there are."""
    launch = current().launch
    (x, y, z), extents = launch.thread_axes() if launch else ((0, 0, 0), (1, 1, 1))
    return x + extents[0] * (y + extents[1] * z), math.prod(extents)


def get_lane_idx(warp_size: int = _WARP) -> Any:
    return thread_number()[0] % warp_size


def get_warp_idx(warp_size: int = _WARP) -> Any:
    return thread_number()[0] // warp_size


get_warp_idx_sync = get_warp_idx


def sync_warp(mask: Any = None) -> None:
    """Barriers are placed for you."""


def _of_lane(value: Any, lane: Any) -> Any:
    return build("shuffle", value, lane, thread_number()[0])


def _shuffle(source: Callable[[Any, Any, int], Any], looks_back: bool = False) -> Callable[..., Any]:
    """`source` counts from the start of the group of `width`. A thread that is sent past its group keeps its own value,
    as does one that is sent before it, unless `looks_back`."""

    def shuffle(value: Any, which: Any, width: int = _WARP, mask: Any = _ALL) -> Any:
        lane = get_lane_idx()
        chosen = source(lane, which, width)
        is_reached = chosen < width if looks_back else (chosen >= 0) & (chosen < width)
        return _of_lane(value, scalar.if_then_else(is_reached, lane // width * width + chosen, lane))

    return shuffle


shfl_sync = _shuffle(lambda _, lane, width: lane % width)
shfl_xor = _shuffle(lambda own, bits, width: (own ^ bits) - own // width * width, looks_back=True)
shfl_down = _shuffle(lambda own, delta, width: own % width + delta)
shfl_up = _shuffle(lambda own, delta, width: own % width - delta)


def _mask_first(shuffle: Callable[..., Any]) -> Callable[..., Any]:
    return lambda mask, value, which, width=_WARP, warp_size=_WARP: shuffle(value, which, width, mask)


tvm_warp_shuffle, tvm_warp_shuffle_up, tvm_warp_shuffle_down = map(_mask_first, (shfl_sync, shfl_up, shfl_down))


def _across(value: Any, combine: Callable[[Any, Any], Any], bits: int) -> Any:
    """Over the lanes whose numbers differ only in these bits."""
    for bit in (16, 8, 4, 2, 1):
        if bits & bit:
            value = build("name", value, "partial")
            value = combine(value, _of_lane(value, get_lane_idx() ^ bit))
    return value


def _reduction(combine: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    def reduce(value: Any) -> Any:
        thread, count = thread_number()
        if count % _WARP == 0:
            return _across(value, combine, _WARP - 1)
        for distance in (1, 2, 4, 8, 16):  # the last warp is short
            value = build("name", value, "partial")
            other = _of_lane(value, scalar.min(thread + distance, count - 1))
            value = scalar.if_then_else(thread + distance < count, combine(value, other), value)
        return _of_lane(value, 0)

    return reduce


warp_reduce_sum, warp_reduce_max, warp_reduce_min = map(_reduction, (operator.add, scalar.max, scalar.min))
warp_reduce_bitand, warp_reduce_bitor = _reduction(operator.and_), _reduction(operator.or_)


def ballot_sync(predicate: Any, mask: Any = _ALL) -> Any:
    """The clear needs every thread, so this is refused where some may be absent."""
    thread, count = thread_number()
    board, first = alloc_shared(scalar.align_up(count, _WARP), "uint32"), thread // _WARP * _WARP
    clear(board)
    board[thread] = scalar.cast(predicate, "bool")
    return scalar.cast(
        sum(board[first + lane] << lane for lane in range(_WARP)) & scalar.cast(mask, "uint32"), "uint64"
    )


def ballot(predicate: Any) -> Any:
    return ballot_sync(predicate)


def any_sync(predicate: Any, mask: Any = _ALL) -> Any:
    return scalar.cast(ballot_sync(predicate, mask) != 0, "int32")


def all_sync(predicate: Any, mask: Any = _ALL) -> Any:
    return 1 - any_sync(scalar.Not(predicate), mask)


# The whole block.


def syncthreads_count(predicate: Any) -> Any:
    thread, count = thread_number()
    votes, total = alloc_shared(count, "int32"), alloc_shared(1, "int32")
    votes[thread] = scalar.cast(predicate, "bool")
    reduce_sum(votes, total)
    return total[0]


def syncthreads_or(predicate: Any) -> Any:
    return scalar.cast(syncthreads_count(predicate) != 0, "int32")


def syncthreads_and(predicate: Any) -> Any:
    return 1 - syncthreads_or(scalar.Not(predicate))


class comm_reducer(NamedTuple):
    combiner: Callable[..., Any]
    identity: Any


def attr(node: Any, key: str, value: Any = None) -> Any:
    """Only "reduce_scope" has a meaning: it names the reducer of the calls of T.tvm_thread_allreduce that follow."""
    if key == "reduce_scope":
        current().launch.settings["reducer"] = node
    return contextlib.nullcontext()


def _is_same(a: Any, b: Any) -> bool:
    return isinstance(a, Scalar) and isinstance(b, Scalar) and a.operand(current()) == b.operand(current())


def tvm_thread_allreduce(count: Any, value: Any, condition: Any, result: Any, *indices: Any, dtype: Any = None) -> None:
    """Combines the values of the threads that differ only in these indices."""
    trace = current()
    reducer, (bindings, extents) = trace.launch.settings.get("reducer"), trace.launch.thread_axes()
    axes = [axis for axis in range(3) if any(_is_same(index, bindings[axis]) for index in indices)]
    if not isinstance(reducer, comm_reducer) or len(axes) != sum(not isinstance(index, int) for index in indices):
        raise KernelError(
            "T.tvm_thread_allreduce combines one value along thread indices",
            'Pass what T.get_thread_binding gives, under `with T.attr(T.comm_reducer(...), "reduce_scope", ...)`.',
        )
    value, steps = scalar.if_then_else(condition, value, reducer.identity[0]), [1, 1, 1]
    if all(extent.bit_count() == 1 for extent in extents):
        # Shuffles cover as much of each axis as lies within a warp.
        strides = 1, extents[0], extents[0] * extents[1]
        value = _across(value, reducer.combiner, sum((extents[axis] - 1) * strides[axis] for axis in axes))
        steps = [max(_WARP // stride, 1) for stride in strides]
    axes = [axis for axis in axes if extents[axis] > steps[axis]]
    if not axes:
        build("store", result, value)
        return
    board = alloc_shared(extents[::-1], value.dtype)
    board[bindings[::-1]] = value
    total = alloc_var(value.dtype, reducer.identity[0])
    other = [
        trace.open("for", 0, extents[axis], steps[axis], 0, 0) if axis in axes else bindings[axis] for axis in range(3)
    ]
    total.write(reducer.combiner(total.read(), board[other[::-1]]))
    for _ in axes:
        trace.close()
    build("store", result, total)
