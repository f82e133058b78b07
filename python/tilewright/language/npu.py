"""The A2 dialect's scopes, products and flags. Its vector calls are in `tile`."""

from typing import Any, NoReturn

from ..capture.trace import build
from ..errors import KernelError
from .control import Block
from .tiles import gemm

__all__ = [
    "Scope",
    "barrier_all",
    "gemm_v0",
    "mma",
    "pipe_barrier",
    "reinterpretcast",
    "set_cross_flag",
    "set_flag",
    "shmem_get_nbi",
    "shmem_put_nbi",
    "shmem_ub_get_nbi",
    "shmem_ub_put_nbi",
    "sync_all",
    "wait_cross_flag",
    "wait_flag",
]


class Scope(Block):
    def __init__(self, name: str) -> None:
        super().__init__("scope", "vector" if name == "V" else "cube")


def gemm_v0(A: Any, B: Any, C: Any, transpose_A: bool = False, transpose_B: bool = False, init: Any = False) -> None:
    gemm(A, B, C, transpose_A, transpose_B, clear_accum=init)


def mma(A: Any, B: Any, C: Any, init: Any = False) -> None:
    gemm(A, B, C, clear_accum=init)


def reinterpretcast(dst: Any, src: Any, casttype: str) -> None:
    """The C type is `dst`'s own."""
    build("view", src, dst.shape, dst.dtype, True, dst)


def set_flag(src: str, dst: str, eventId: Any) -> None:
    build("flag", False, src.lower(), dst.lower(), eventId)


def wait_flag(src: str, dst: str, eventId: Any) -> None:
    build("flag", True, src.lower(), dst.lower(), eventId)


def check_flag_mode(mode: int) -> None:
    if mode != 2:
        raise KernelError(f"a flag's `mode` cannot be {mode}", "Only mode 2, between Cube and Vector, is supported.")


def set_cross_flag(pipe: str, flag: Any, mode: int = 2) -> None:
    check_flag_mode(mode)
    build("flag", False, pipe.lower(), None, flag)


def wait_cross_flag(flag: Any, pipe: str = "") -> None:
    build("flag", True, None, "s", flag)


def pipe_barrier(pipe: str) -> None:
    build("drain", None if pipe.lower() == "all" else pipe.lower())


def barrier_all() -> None:
    build("drain", None)


def sync_all() -> NoReturn:
    raise KernelError("a barrier over all blocks is not supported", "Put what follows it in a second T.Kernel.")


def _between_devices(*args: Any, **kwargs: Any) -> NoReturn:
    raise KernelError("transfers between devices are not supported", "Exchange the data on the host, between kernels.")


shmem_put_nbi = shmem_get_nbi = shmem_ub_put_nbi = shmem_ub_get_nbi = _between_devices
