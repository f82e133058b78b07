"""How to order, overlap and place work that keeps its sequential meaning."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ...capture.packed import stored
from ...capture.trace import build, current
from ...errors import KernelError, choose
from ...language import npu
from .cores import launch

__all__ = [
    "PerCoreTask",
    "Stage",
    "Task",
    "annotate_buffer_addresses",
    "annotate_buffer_versions",
    "annotate_manual_multi_buffer",
    "annotate_unlimit_memory",
    "assume_conflict",
    "assume_no_conflict",
    "set_mmad_direction",
]

annotate_buffer_addresses = npu.annotate_address


@contextlib.contextmanager
def Stage(stage: int) -> Iterator[None]:
    if launch().function:
        raise KernelError("a T.Stage cannot be inside a vector function", "Put it around the function.")
    launch().advise(staged=True, stage=stage)
    yield
    launch().end_advice()


@contextlib.contextmanager
def Task(latency: int | None = None, ii: int | None = None) -> Iterator[None]:
    if ii is not None and not 0 < ii <= (ii if latency is None else latency):
        raise KernelError(f"a task's `ii` cannot be {ii}", "Make it positive, and no more than its `latency`.")
    launch().start_task(latency=latency or 0, interval=ii or 0)
    yield
    launch().end_advice()


def PerCoreTask() -> contextlib.AbstractContextManager[None]:
    """Sync is placed correctly around branches without the promise that exactly one is taken."""
    return Task()


def annotate_buffer_versions(buffer_versions_map: dict[Any, Any]) -> None:
    """Our clocks count the runs of a block, which serves for every mode."""
    for buffer, given in buffer_versions_map.items():
        count, mode = (
            given if isinstance(given, tuple) else (None, given) if isinstance(given, str) else (given, "auto")
        )
        choose(dict.fromkeys(("auto", "iteration", "counter", "write_counter")), mode, "a mode of versions")
        if count is not None:
            build("versions", stored(buffer), count)


def annotate_manual_multi_buffer(*items: Any) -> None:
    """The author picks the slots, so the compiler adds no versions of its own."""
    for item in items:
        annotate_buffer_versions(dict.fromkeys(item if isinstance(item, dict) else [item], 1))


def annotate_unlimit_memory(*scopes: str) -> None:
    """The scheduler knows which buffers share bytes, so its limits are the real ones, and stay."""
    for scope in scopes:
        choose(dict.fromkeys(("shared", "shared.l1", "shared.l0a", "shared.l0b", "shared.l0c")), scope, "a memory")


def set_mmad_direction(direction: str) -> None:
    """The compiler chooses it along with the unit flags."""
    choose({"m": None, "n": None}, direction, "a direction")


def _hint(exists: bool) -> Callable[..., None]:
    def hint(a: Any, b: Any = None, *, level: int | None = None, cross: bool | None = None, group: Any = None) -> None:
        when = choose({None: (True, True), True: (False, True), False: (True, False)}, cross, "`cross`")
        first = second = build("site", stored(a))
        said = (level, *when, exists)
        if b is not None and group is not None:
            raise KernelError("each hint of a group names one region", "Leave out `b` or `group`.")
        if b is not None:
            second = build("site", stored(b))
        elif group in launch().groups:
            second, earlier = launch().groups.pop(group)
            if earlier != said:
                raise KernelError(f'the two hints of the group "{group}" say different things')
        elif group is not None:
            launch().groups[group] = first, said
            return
        current().remark(build("conflict", first, second, *said))

    return hint


assume_conflict, assume_no_conflict = _hint(True), _hint(False)
