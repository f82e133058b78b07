"""The A2 dialect's scopes, products and flags. Its vector calls are in `tile`."""

from typing import Any, NoReturn

from ..capture.packed import stored
from ..capture.trace import build, current
from ..capture.values import Variable
from ..errors import KernelError, choose
from .arithmetic import cast
from .control import Block
from .tiles import gemm

__all__ = [
    "Scope",
    "annotate_address",
    "barrier_all",
    "gemm_v0",
    "mma",
    "pipe_barrier",
    "reinterpretcast",
    "set_cross_flag",
    "set_deq_scale",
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


def annotate_address(address_map: dict[Any, int]) -> None:
    for buffer, address in address_map.items():
        build("pin", stored(buffer), address)


def remember(name: str, value: Any) -> None:
    """Sets one of the chip's registers."""
    trace = current()
    if recall(name) is None:
        trace.launch.settings[name] = Variable(build("allocate", "local", build("dtype", value), ()))
    trace.launch.settings[name].write(value)


def recall(name: str) -> Any:
    """None unless it has been set on every path to here."""
    variable = current().launch and current().launch.settings.get(name)
    return None if variable is None or variable.block.closed else variable.read()


def set_deq_scale(scale: Any) -> None:
    remember("deq_scale", cast(scale, "float32"))


def set_flag(src: str, dst: str, eventId: Any) -> None:
    build("flag", False, src.lower(), dst.lower(), eventId, False)


def wait_flag(src: str, dst: str, eventId: Any) -> None:
    build("flag", True, src.lower(), dst.lower(), eventId, False)


def set_cross_flag(pipe: str, flag: Any, mode: int = 2) -> None:
    """Modes 0 and 1 arrive at a barrier. It stands where the same block then waits for that flag."""
    among = choose({0: "kind", 1: "pair", 2: None, 4: None}, mode, "a flag's mode")
    if among is None:
        build("flag", False, pipe.lower(), None, flag, mode == 4)
    elif not isinstance(flag, int):
        raise KernelError("the flag of a barrier between cores must be known at compile time")
    else:
        current().launch.arrivals[flag] = current().blocks[-1], among, pipe.lower()


def wait_cross_flag(flag: Any, pipe: str = "", mode: int | None = None) -> None:
    trace = current()
    block, *meeting = trace.launch.arrivals.pop(flag, (None,)) if isinstance(flag, int) else (None,)
    if block is trace.blocks[-1]:
        build("meet", *meeting)
    elif block is not None or mode in (0, 1):
        raise KernelError(
            "a core waits at this barrier without having arrived in the same block",
            "Set the flag and wait for it under the same loops and conditions.",
        )
    else:
        build("flag", True, None, pipe.lower() if mode else "s", flag, mode == 4)


def pipe_barrier(pipe: str) -> None:
    build("drain", None if pipe.lower() == "all" else pipe.lower())


def barrier_all() -> None:
    build("drain", None)


def sync_all() -> None:
    build("meet", "all", None)


def _between_devices(*args: Any, **kwargs: Any) -> NoReturn:
    raise KernelError("transfers between devices are not supported", "Exchange the data on the host, between kernels.")


shmem_put_nbi = shmem_get_nbi = shmem_ub_put_nbi = shmem_ub_get_nbi = _between_devices
