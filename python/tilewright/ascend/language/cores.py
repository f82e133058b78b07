"""Launches, regions and synchronisation."""

import contextlib
from typing import Any, NoReturn

from ...capture.trace import build, current
from ...errors import KernelError
from ...language import control, npu

__all__ = [
    "Cube",
    "Kernel",
    "MixedKernel",
    "PerCoreTask",
    "SimdVF",
    "SimtVF",
    "Stage",
    "Task",
    "Vector",
    "annotate_buffer_addresses",
    "annotate_buffer_versions",
    "annotate_manual_multi_buffer",
    "annotate_unlimit_memory",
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
    "assume_conflict",
    "assume_no_conflict",
    "get_thread_binding",
    "get_thread_bindings",
    "get_thread_extent",
    "get_thread_extents",
    "set_hf32_mode",
    "set_mmad_direction",
]


class Kernel(control.Kernel):
    def __init__(self, *blocks: Any, prelude: str | None = None) -> None:
        super().__init__(*blocks, threads=[])
        self.dialect = "950"
        self.function: SimdVF | None = None  # the one that is open
        self.padding: Any = None  # the block in which it was set, and its value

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
        self.count = vector

    def __enter__(self) -> Any:
        super().__enter__()
        return launch().sid if self.count == 2 else 0


class SimdVF(control.Block):
    threads: list[Any] | None = None

    def __init__(self, latency: int = 0) -> None:
        super().__init__("scope", "main")

    def __enter__(self) -> None:
        if launch().function:
            raise KernelError("a vector function cannot be inside another")
        launch().function = self
        super().__enter__()

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        launch().function = None
        super().__exit__(failure)


class SimtVF(SimdVF):
    def __init__(self, threads: Any = 128, latency: int = 0) -> None:
        super().__init__()
        self.threads = list(threads) if isinstance(threads, (tuple, list)) else [threads]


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


def ascend_cross_core_set_flag(mode_id: int, pipe: str, flag_id: Any) -> None:
    npu.set_cross_flag(_pipe(pipe), flag_id, mode_id)


def ascend_cross_core_wait_flag(mode_id: int, pipe: str, flag_id: Any) -> None:
    npu.check_flag_mode(mode_id)
    npu.wait_cross_flag(flag_id)


def ascend_sync_inter_wait(pipe: str, flag_id: Any) -> NoReturn:
    npu.sync_all()


def _scheduling(*args: Any, **kwargs: Any) -> Any:
    """Says how to order, overlap or place work that keeps its sequential meaning. The compiler decides that."""
    return contextlib.nullcontext()


Stage = Task = PerCoreTask = assume_conflict = assume_no_conflict = set_mmad_direction = set_hf32_mode = _scheduling
annotate_buffer_versions = annotate_manual_multi_buffer = annotate_unlimit_memory = _scheduling
annotate_buffer_addresses = ascend_pipe_barrier = ascend_threadfence = ascend_sync_inter_arrive = _scheduling
ascend_set_flag = ascend_wait_flag = ascend_get_buf = ascend_rls_buf = _scheduling
