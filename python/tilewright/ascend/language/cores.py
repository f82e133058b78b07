"""Launches, regions and synchronisation."""

import math
from collections.abc import Callable
from typing import Any

from ...capture.trace import build, current
from ...errors import KernelError, choose
from ...language import control, npu

__all__ = [
    "Cube",
    "Kernel",
    "MixedKernel",
    "SimdVF",
    "SimtVF",
    "Vector",
    "ascend_cross_core_set_flag",
    "ascend_cross_core_wait_flag",
    "ascend_get_buf",
    "ascend_pipe_barrier",
    "ascend_rls_buf",
    "ascend_set_flag",
    "ascend_sync_inter_arrive",
    "ascend_sync_inter_wait",
    "ascend_threadfence",
    "ascend_wait_flag",
    "get_thread_binding",
    "get_thread_bindings",
    "get_thread_extent",
    "get_thread_extents",
]


class Kernel(control.Kernel):
    def __init__(self, *blocks: Any, prelude: str | None = None) -> None:
        super().__init__(*blocks, threads=[])
        self.dialect = "950"
        self.function: SimdVF | None = None  # the one that is open
        self.advice = [0]  # of each region that is open
        self.task_count = 0
        self.groups: dict[str, tuple[Any, ...]] = {}  # the first halves of conflict hints

    def advise(self, **fields: Any) -> None:
        self.advice.append(build("advise", self.advice[-1], list(fields.items())))

    def end_advice(self) -> None:
        self.advice.pop()
        build("advise", self.advice[-1], [])

    def start_task(self, **fields: Any) -> None:
        self.task_count += 1
        self.advise(task=self.task_count, **fields)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self.groups and failure is None:
            raise KernelError(f'the group "{min(self.groups)}" has only one conflict hint', "Give it exactly two.")
        super().__exit__(failure)

    def thread_axes(self) -> tuple[list[Any], list[Any]]:
        return get_thread_bindings(), get_thread_extents()

    @property
    def sid(self) -> Any:
        return self.thread_indices[0] if self.thread_indices else 0


class MixedKernel(Kernel):
    def __init__(self, *blocks: Any, sids: int = 2, prelude: str | None = None) -> None:
        super().__init__(*blocks)
        self.threads = [] if sids == 2 else [sids]

    def __enter__(self) -> Any:
        return super().__enter__(), self.sid


def launch() -> Kernel:
    found = current().launch
    if not isinstance(found, Kernel):
        raise KernelError("this belongs to the 950 dialect", "Open the kernel with tilewright.ascend.language.Kernel.")
    return found


def Cube() -> control.Block:
    return npu.Scope("C")


class Vector(npu.Scope):
    def __init__(self, vector: int = 2) -> None:
        super().__init__("V")
        self.is_single = choose({1: True, 2: False}, vector, "`vector`")

    def __enter__(self) -> Any:
        super().__enter__()
        if not self.is_single:
            return launch().sid
        current().open("if", launch().sid == 0)
        return 0

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for _closed in range(1 + self.is_single):
            super().__exit__(failure)


class SimdVF(control.Block):
    threads: list[Any] | None = None

    def __init__(self, latency: int = 0) -> None:
        super().__init__("scope", "main")
        self.fields = {"function": "simd", "latency": latency}

    def __enter__(self) -> None:
        if launch().function:
            raise KernelError("a vector function cannot be inside another")
        launch().function = self
        launch().start_task(**self.fields)
        super().__enter__()

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        launch().function = None
        super().__exit__(failure)
        launch().end_advice()


class SimtVF(SimdVF):
    def __init__(self, threads: Any = 128, latency: int = 0) -> None:
        super().__init__(latency)
        self.threads = list(threads) if isinstance(threads, (tuple, list)) else [threads]
        self.fields |= {"function": "simt", "threads": math.prod(self.threads)}


def get_thread_extents() -> list[Any]:
    function = launch().function
    if function is None or function.threads is None:
        raise KernelError("there are threads only in a T.SimtVF")
    return [*function.threads, 1, 1][:3]


def get_thread_bindings() -> Any:
    return build("threads", get_thread_extents())


def get_thread_extent(dim: int = 0) -> Any:
    return get_thread_extents()[dim]


def get_thread_binding(dim: int = 0) -> Any:
    return get_thread_bindings()[dim]


def _pipe(name: str) -> str:
    return name.lower().removeprefix("pipe_")


def _is_kept() -> bool:
    """Within a core, the author's sync only restores program order, as the scheduler's does unless it is turned off."""
    trace = current()
    trace.has_own_sync = True
    return trace.keeps_own_sync and not launch().function


def _flag(call: Callable[[str, str, Any], None]) -> Callable[[str, Any], None]:
    def flag(hard_event: str, event_id: Any) -> None:
        source, _, target = hard_event.partition("_")
        if _is_kept():
            call(source, target, event_id)

    return flag


def _mutex(lets_go: bool) -> Callable[..., None]:
    def mutex(pipe: str, buf_id: Any, mode: bool = False) -> None:
        if _is_kept():
            build("mutex", lets_go, _pipe(pipe), buf_id, bool(mode))

    return mutex


ascend_set_flag, ascend_wait_flag = _flag(npu.set_flag), _flag(npu.wait_flag)
ascend_get_buf, ascend_rls_buf = _mutex(False), _mutex(True)


def ascend_pipe_barrier(pipe_t: str) -> None:
    if _is_kept():
        npu.pipe_barrier("all" if _pipe(pipe_t) == "s" else _pipe(pipe_t))


def ascend_threadfence() -> None:
    """Threads see each other's writes in program order anyway."""
    launch()


def ascend_cross_core_set_flag(mode_id: int, pipe: str, flag_id: Any) -> None:
    npu.set_cross_flag(_pipe(pipe), flag_id, mode_id)


def ascend_cross_core_wait_flag(mode_id: int, pipe: str, flag_id: Any) -> None:
    npu.wait_cross_flag(flag_id, _pipe(pipe), mode_id)


def ascend_sync_inter_arrive(pipe: str, flag_id: Any) -> None:
    ascend_cross_core_set_flag(0, pipe, flag_id)


def ascend_sync_inter_wait(pipe: str, flag_id: Any) -> None:
    ascend_cross_core_wait_flag(0, pipe, flag_id)
