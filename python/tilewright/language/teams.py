"""Warp specialisation by hand. Asynchronous work means what it would if it were done at once, so waits for it add
nothing; src/capture/teams.h says what becomes of the mbarriers."""

from typing import Any

from ..capture.trace import build, current
from ..errors import KernelError
from . import arithmetic as scalar
from .control import Block, _hint
from .tiles import copy
from .warps import thread_number

__all__ = [
    "WarpSpecialize",
    "alloc_barrier",
    "async_copy",
    "barrier_arrive",
    "barrier_wait",
    "cp_async_barrier_noinc",
    "fence_proxy_async",
    "get_warp_group_idx",
    "mbarrier_arrive",
    "mbarrier_arrive_expect_tx",
    "mbarrier_expect_tx",
    "mbarrier_wait_parity",
    "named_barrier_arrive",
    "pdl_sync",
    "pdl_trigger",
    "ptx_commit_group",
    "ptx_cp_async",
    "ptx_wait_group",
    "shuffle_elect",
    "tma_copy",
    "tma_store_arrive",
    "tma_store_wait",
    "wait_wgmma",
    "warpgroup_arrive",
    "warpgroup_commit_batch",
    "warpgroup_fence_operand",
    "warpgroup_wait",
    "ws",
]

wait_wgmma = warpgroup_arrive = warpgroup_commit_batch = warpgroup_wait = warpgroup_fence_operand = _hint
ptx_commit_group = ptx_wait_group = tma_store_arrive = tma_store_wait = fence_proxy_async = _hint
pdl_trigger = pdl_sync = _hint  # a kernel starts only once the one before it has ended


def get_warp_group_idx(warp_size: int = 32, warps_per_group: int = 4) -> Any:
    return thread_number()[0] // (warp_size * warps_per_group)


def ws(*warp_group_idx: int) -> Block:
    groups = scalar.ceildiv(thread_number()[1], 128)
    if not warp_group_idx or not all(0 <= group < groups for group in warp_group_idx):
        raise KernelError(f"this block has the warp groups 0 to {groups - 1}", "Name some of those.")
    return Block("if", scalar.Or(*[get_warp_group_idx() == group for group in warp_group_idx]))


WarpSpecialize = ws


def shuffle_elect(thread_extent: int) -> Any:
    """Holds in one thread of every `thread_extent`, or of the block if that is 0."""
    thread, count = thread_number()
    return thread % (thread_extent or count) == 0


class Barriers:
    """An array of mbarriers, which stands for its first."""

    def __init__(self, first: Any, count: int) -> None:
        self.first, self.count, self.launch = first, count, current().launch

    def __getitem__(self, index: Any) -> "Barriers":
        if isinstance(index, int) and not 0 <= index < self.count:
            raise KernelError(f"there are {self.count} barriers here, so {index} is outside them")
        return Barriers(self.first + index, 1)


def alloc_barrier(arrive_count: Any) -> Barriers:
    counts = arrive_count if isinstance(arrive_count, (tuple, list)) else [arrive_count]
    return Barriers(build("new_barriers", counts), len(counts))


def _number_of(mbarrier: Any) -> Any:
    if not isinstance(mbarrier, Barriers) or mbarrier.launch is not current().launch:
        raise KernelError("this is not one of the kernel's mbarriers", "Make it with T.alloc_barrier.")
    return mbarrier.first


def mbarrier_arrive(mbarrier: Any) -> None:
    build("mbarrier", _number_of(mbarrier), None)


def mbarrier_expect_tx(mbarrier: Any, tx: Any) -> None:
    raise KernelError(
        "a barrier cannot be told to expect bytes, as T.tma_copy counts its own", "Copy first, then T.barrier_arrive."
    )


mbarrier_arrive_expect_tx = mbarrier_expect_tx


def mbarrier_wait_parity(mbarrier: Any, parity: Any) -> None:
    build("mbarrier", _number_of(mbarrier), parity)


barrier_arrive = cp_async_barrier_noinc = mbarrier_arrive
barrier_wait = mbarrier_wait_parity


def named_barrier_arrive(barrier_id: int, thread_count: int) -> None:
    build("barrier", barrier_id, thread_count, False)


def tma_copy(src: Any, dst: Any, *, barrier: Any = None, leader_scope_threads: Any = None, **hints: Any) -> None:
    if hints.pop("cluster_mask", None):
        raise KernelError("a copy cannot name the blocks of a cluster", "Let each block copy its own tile.")
    if barrier is not None:
        _number_of(barrier)
    copy(src, dst, **hints)


async_copy = copy


def ptx_cp_async(dst: Any, src: Any, num_elems: int, predicate: Any = True) -> None:
    """Each thread copies its own run of elements, or zeros where the predicate fails."""
    trace, runs = current(), [build("run", pointer, num_elems) for pointer in (dst, src)]
    wanted = build("name", predicate, "is_wanted")
    step = trace.open("for", 0, num_elems, 1, 0, 3)
    runs[0][step] = scalar.if_then_else(wanted, runs[1][step], 0)
    trace.close()
