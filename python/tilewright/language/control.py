"""Launches and loops."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from ..capture.scope import Loop, serial_loop
from ..capture.trace import Trace, build, current
from ..capture.values import Expr
from ..errors import KernelError, choose
from . import arithmetic
from .layouts import layout_operand


def _one_or_all(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items


class Kernel:
    def __init__(
        self, *blocks: Any, threads: Any = None, prelude: str | None = None, is_npu: bool = False, pipeline: Any = None
    ) -> None:
        self.prelude = prelude
        self.grid, self.dialect = list(blocks) or [1], "a2" if is_npu else "gpu"
        if threads is None:
            threads = [] if is_npu else [128]
        self.threads = list(threads) if isinstance(threads, (tuple, list)) else [threads]
        self.arrivals: dict[int, tuple[Any, ...]] = {}  # at barriers between cores, by flag: see npu.set_cross_flag
        self.settings: dict[str, Any] = {}  # state that outlasts a call, such as the chip's registers

    def thread_axes(self) -> tuple[list[Any], list[Any]]:
        """The indices, and their extents."""
        if self.dialect == "a2":
            raise KernelError("the A2 dialect has no threads")
        return get_thread_bindings(), get_thread_extents()

    def __enter__(self) -> Any:
        trace = current()
        trace.function.signature_ends()
        self.block_indices, self.thread_indices = trace.open("kernel", self.grid, self.threads, self.dialect)
        if self.prelude and self.dialect == "gpu":
            trace.build("source", self.prelude)
        trace.launch = self
        trace.dialect = self.dialect
        return _one_or_all(self.block_indices + self.thread_indices if self.dialect == "a2" else self.block_indices)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            trace = current()
            if self.arrivals:
                raise KernelError(f"flag {min(self.arrivals)} is set for a barrier at which this core never waits")
            trace.close()
            trace.launch = None
            trace.function.kernel_ends()


def _axes(name: str, absent: int) -> list[Any]:
    launch = current().launch
    if launch is None:
        raise KernelError("there are no blocks or threads outside a kernel", "Move this into `with T.Kernel(...):`.")
    return [*getattr(launch, name), absent, absent][:3]


def get_thread_bindings() -> list[Any]:
    indices = _axes("thread_indices", 0)
    return [0, 0, 0] if current().dialect == "gpu" and math.prod(get_thread_extents()) == 1 else indices


def get_block_bindings() -> list[Any]:
    return _axes("block_indices", 0)


def get_thread_extents() -> list[Any]:
    return _axes("threads", 1)


def get_block_extents() -> list[Any]:
    return _axes("grid", 1)


def get_thread_binding(dim: int = 0) -> Any:
    return get_thread_bindings()[dim]


def thread_binding(start: Any, stop: Any = None, thread: str = "threadIdx.x", **_: Any) -> Any:
    """The index of that name, which must run over that range."""
    axes = zip(get_thread_bindings() + get_block_bindings(), get_thread_extents() + get_block_extents(), strict=True)
    names = [f"{kind}Idx.{axis}" for kind in ("thread", "block") for axis in "xyz"]
    index, extent = choose(dict(zip(names, axes, strict=True)), thread, "`thread`")
    start, stop = (0, start) if stop is None else (start, stop)
    if not isinstance(extent, Expr) and (start, stop) != (0, extent):
        raise KernelError(f"{thread} runs from 0 to {extent}, not from {start} to {stop}", "Give T.Kernel that extent.")
    return index


def get_block_binding(dim: int = 0) -> Any:
    return get_block_bindings()[dim]


def get_thread_extent(dim: int = 0) -> Any:
    return get_thread_extents()[dim]


def get_block_extent(dim: int = 0) -> Any:
    return get_block_extents()[dim]


def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> Loop:
    return serial_loop(start, stop, step)


def unroll(
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    explicit: bool = False,
    unroll_factor: int | None = None,
    annotations: Any = None,
) -> Loop:
    return serial_loop(start, stop, step, unroll=0 if unroll_factor else 2 if explicit else 1)


def vectorized(start: Any, stop: Any = None, *, annotations: Any = None) -> Loop:
    return serial_loop(start, stop, unroll=3)


Serial = parallel = serial
Unroll, Vectorized = unroll, vectorized


def Pipelined(
    start: Any,
    stop: Any = None,
    num_stages: Any = 0,
    order: Any = None,
    stage: Any = None,
    sync: Any = None,
    group: Any = None,
    cross_interval: int = 1,
    annotations: Any = None,
) -> Loop:
    """The scheduler chooses the order and the stages itself; a hand-made schedule only sets how deep it may go."""
    return serial_loop(
        start, stop, stages=max(stage) + 1 if stage and not num_stages else 0 if num_stages is None else num_stages
    )


def Parallel(
    *extents: Any,
    coalesced_width: int | None = None,
    loop_layout: Any = None,
    prefer_async: bool | None = None,
    annotations: Any = None,
) -> Loop:
    def trace_once(trace: Trace) -> Iterator[Any]:
        indices, remark = trace.open("parallel", extents, layout_operand(loop_layout), coalesced_width)
        trace.remark(remark)
        yield _one_or_all(indices)
        trace.close()

    return Loop(trace_once)


@contextlib.contextmanager
def _each_element(shape: Any) -> Iterator[list[Any]]:
    """A parallel loop, for the operations that are written in Python."""
    yield current().open("parallel", shape, None, None)[0]
    current().close()


def grid(*extents: Any) -> Loop:
    def trace_once(trace: Trace) -> Iterator[Any]:
        yield _one_or_all([trace.open("for", 0, extent, 1, 0, False) for extent in extents])
        for _ in extents:
            trace.close()

    return Loop(trace_once)


def Persistent(domain: Any, wave_size: Any, index: Any, group_size: Any = 8, num_stages: int = 0) -> Loop:
    """Every `wave_size`-th tile of the domain, from `index`. Tiles go by groups along the last axis."""

    def trace_once(trace: Trace) -> Iterator[Any]:
        *leading, last = domain
        group = arithmetic.max(1, arithmetic.min(group_size, last))
        grouped = [arithmetic.ceildiv(last, group), *leading, group]
        task = trace.open("for", index, math.prod(grouped), wave_size, num_stages, False)
        outer, *middle, inner = arithmetic.index_to_coordinates(trace.build("name", task, "task"), grouped)
        column = outer * group + inner
        is_ragged = isinstance(last % group, Expr) or last % group != 0
        if is_ragged:
            trace.open("if", column < last)
        yield _one_or_all([*middle, column])
        for _ in range(1 + is_ragged):
            trace.close()

    return Loop(trace_once)


class Block:
    """A `with` statement that opens a run-time block."""

    def __init__(self, action: str, operand: Any) -> None:
        self.action, self.operand = action, operand

    def __enter__(self) -> None:
        current().open(self.action, self.operand)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            current().close()


def If(condition: Any) -> Block:
    """Holds a `with T.Then():`, and perhaps a `with T.Else():`."""
    return Block("if", condition)


Then = contextlib.nullcontext


def Else() -> Any:
    current().open_else()
    return Then()


def loop_break() -> None:
    build("break")


def sync_threads(barrier_id: int | None = None, arrive_count: int | None = None) -> None:
    build("barrier", barrier_id, arrive_count, True)


def sync_grid() -> None:
    build("meet", "all", None)


def device_assert(condition: Any, msg: str = "", no_stack_info: bool = False) -> None:
    build("assert", condition, msg or "assertion failed")


def assume(condition: Any) -> None:
    build("assert", condition, None)


def _hint(*args: Any, **kwargs: Any) -> None:
    """Tunes something that the compiler works out for itself."""


evaluate = func_attr = annotate_compile_flags = annotate_l2_hit_ratio = annotate_min_blocks_per_sm = _hint
annotate_restrict_buffers = annotate_consumer_reg_alloc = annotate_producer_reg_dealloc = _hint
disable_warp_group_reg_alloc = no_set_max_nreg = set_max_nreg = inc_max_nreg = dec_max_nreg = _hint


def annotate_pass_configs(configs: dict[str, Any]) -> None:
    current().function.pass_configs.update(configs)
