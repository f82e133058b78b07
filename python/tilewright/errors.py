"""What Tilewright raises. Each error gives a cause, a remedy if there is one, and the user's line."""

import contextlib
import linecache
import os
import sys
from collections.abc import Mapping
from types import CodeType, FrameType
from typing import Any

PACKAGE = os.path.dirname(__file__) + os.sep
_LONG_CODE = 4096  # bytes of bytecode
_latest_lines: tuple[CodeType | None, list[int]] = None, []


def _line_of(frame: FrameType) -> int:
    """`f_lineno` reads the table of lines from its start, which would make a long kernel's capture quadratic."""
    global _latest_lines
    if frame.f_lasti < _LONG_CODE:
        return frame.f_lineno or 0
    code, lines = _latest_lines
    if code is not frame.f_code:
        lines = [line or 0 for start, end, line in frame.f_code.co_lines() for _ in range(start, end, 2)]
        _latest_lines = frame.f_code, lines
    return lines[frame.f_lasti // 2]


def user_position() -> tuple[str, int]:
    """The innermost line being run that is not ours."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith((PACKAGE, contextlib.__file__)):
            return file, _line_of(frame)
        frame = frame.f_back
    return "", 0


class TilewrightError(Exception):
    def __init__(self, cause: str, remedy: str = "", file: str = "", line: int = 0) -> None:
        if not line:
            file, line = user_position()
        super().__init__(cause, remedy, file, line)
        self.cause, self.remedy, self.file, self.line = cause, remedy, file, line

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        lines = [f"{self.file}:{self.line}: {self.cause}", source and f"    {source}", self.remedy]
        return "\n".join(filter(None, lines))


class KernelError(TilewrightError):
    """The kernel is not valid, or the chip cannot run it."""


class UnknownNameError(KernelError, AttributeError):
    """The language has no such name."""


class ArgumentError(TilewrightError, ValueError, TypeError):
    """An argument does not fit its parameter."""


class SetupError(TilewrightError, RuntimeError):
    """A driver, library or compiler is missing or failed."""


class LaunchError(TilewrightError, RuntimeError):
    """The kernel failed while running, or the simulator found a fault."""


class InternalError(TilewrightError):
    """A fault in Tilewright."""


def choose(table: Mapping[Any, Any], name: Any, what: str) -> Any:
    """Looks up a name that a kernel gave."""
    if name not in table:
        raise KernelError(f'{what} cannot be "{name}"', f"Choose from {', '.join(map(str, table))}.")
    return table[name]


def from_diagnostic(kind: int, cause: str, remedy: str, file: str, line: int) -> TilewrightError:
    if remedy:
        remedy = remedy[0].upper() + remedy[1:].removesuffix(".") + "."
    error = (KernelError, ArgumentError, SetupError, LaunchError, InternalError)[kind]
    # A bad argument is the fault of the call, not of the line that declared the parameter.
    return error(cause, remedy) if error is ArgumentError else error(cause, remedy, file, line)
