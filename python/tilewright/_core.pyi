from collections.abc import Callable, Mapping
from typing import Any

ACTIONS: list[str]

_Exporters = Mapping[type, Callable[[Any], Any]]
_Extents = tuple[int, ...]

class Builder:
    def build(self, action: int | str, file: str, line: int, operands: list[Any], /) -> Any: ...

class Kernel:
    def __init__(
        self,
        text: str,
        target: int,
        arch: str | None = None,
        fast_math: bool = False,
        no_warp_specialization: bool = False,
        no_tma: bool = False,
        library_path: str | None = None,
        z3_library: str | None = None,
        z3_budget: int = 0,
        reuse: int = 0,
        buffer_alignment: int = 0,
        steering: tuple[int, int, int, bool, bool] = ...,
        approximate_math: bool = False,
    ) -> None: ...
    def source(self) -> str: ...
    def ir(self, after: str | None, /) -> str: ...
    def report(self) -> str: ...
    def cubin(self) -> bytes: ...
    def written(self) -> list[bool]: ...
    def describe_outputs(self, arguments: list[Any], exporters: _Exporters, /) -> list[tuple[_Extents, _Extents]]: ...
    def launch(
        self,
        arguments: list[Any],
        exporters: _Exporters,
        stream_of: Callable[[Any, int], int],
        simulation: tuple[bool, str | None, int] = ...,  # timing only, trace path, cycles for a flag between cores
        /,
    ) -> float | None: ...  # simulated microseconds

class Source:
    def __init__(self, text: bytes, path: bytes, entry: str, target: int, /) -> None: ...
    def launch(
        self, blocks: int, arguments: tuple[Any, ...], timing_only: bool, trace: str | None, cross_core_cycles: int, /
    ) -> str: ...

def gpu_count() -> int: ...
def gpu_allocate(device: int, size: int, /) -> int: ...
def gpu_copy(device: int, to: int, source: int, size: int, /) -> None: ...
def gpu_free(device: int, address: int, /) -> None: ...
