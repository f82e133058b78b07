"""One run of a kernel's function, and the way into the C builder."""

import numbers
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from .. import _core
from ..errors import KernelError, user_position

_ACTIONS = {name: number for number, name in enumerate(_core.ACTIONS)}
_LITERALS = {type(None), bool, float, str}


class Value:
    """Something that exists when the kernel runs."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy's scalars then leave their operators to us
    of_handle: ClassVar[dict[bool, Any]] = {}  # the class for a handle, by whether it is a tile's

    def operand(self, trace: "Trace") -> Any:
        raise NotImplementedError


class Block:
    """A run-time block. Its kind is the action that opened it."""

    __slots__ = ("closed", "kind")

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.closed = False


class Trace:
    def __init__(self) -> None:
        self._builder = _core.Builder()
        self._position: tuple[str, int] | None = None
        self.blocks = [Block("function")]
        self.symbols: dict[Value, Any] = {}
        self.launch: Any = None  # the T.Kernel that is open
        self.dialect = "gpu"  # of the last T.Kernel
        self.keeps_own_sync = False  # a 950 kernel's flags and mutexes within a core, which the scheduler replaces
        self.has_own_sync = False
        self.fractals: set[int] = set()  # the buffers that were given that layout
        self.function: Any = None  # the capture.function.Capture that this serves
        self.fallbacks: list[dict[str, Any]] = []

    def build(self, action: str, *operands: Any) -> Any:
        file, line = self._position or user_position()
        return self._result(self._builder.build(_ACTIONS[action], file, line, [self.operand(x) for x in operands]))

    @contextmanager
    def at(self, file: str, line: int) -> Iterator[None]:
        """Blames a line that is not being run."""
        self._position = file, line
        try:
            yield
        finally:
            self._position = None

    def operand(self, value: Any) -> Any:
        if isinstance(value, Value):
            return value.operand(self)
        if type(value) in _LITERALS or isinstance(value, str):
            return value
        if isinstance(value, (int, numbers.Integral)):
            if not -(2**63) <= int(value) < 2**64:
                raise KernelError(f"{value} does not fit in 64 bits")
            return int(value)
        if isinstance(value, (tuple, list)):
            return [self.operand(item) for item in value]
        if isinstance(value, slice):
            return slice(self.operand(value.start), self.operand(value.stop), self.operand(value.step))
        if getattr(value, "shape", None) == ():
            return self.operand(value.item())
        raise KernelError(
            f"a kernel cannot use a Python {type(value).__name__} here",
            "Use numbers, and pass tensors as annotated parameters.",
        )

    def _result(self, result: Any) -> Any:
        if type(result) is tuple:
            return Value.of_handle[result[0]](self, result)
        return [self._result(item) for item in result] if type(result) is list else result

    def open(self, action: str, *operands: Any) -> Any:
        result = self.build(action, *operands)
        self.blocks.append(Block(action))
        return result

    def open_else(self) -> None:
        self.build("else")
        self.blocks[-1].closed = True
        self.blocks[-1] = Block("else")

    def close(self) -> None:
        self.build("end")
        self.blocks.pop().closed = True

    def remark(self, reason: str | None) -> None:
        """Records a hint that was dropped, for the report."""
        if reason:
            self.fallbacks.append({"line": user_position()[1], "reason": reason})


class _Active(threading.local):
    trace: Trace | None = None


active = _Active()


@contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    outer, active.trace = active.trace, trace
    try:
        yield
    finally:
        active.trace = outer


def current() -> Trace:
    if active.trace is None:
        raise KernelError("this can only be used in a kernel", "Decorate the function with @T.prim_func or @jit.")
    return active.trace


def build(action: str, *operands: Any) -> Any:
    return current().build(action, *operands)
