"""Printing from a kernel."""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

from ..capture.trace import build, current
from ..capture.values import Buffer, DType
from ..errors import KernelError
from .arithmetic import index_to_coordinates, min
from .control import Kernel

__all__ = ["dump_tensor", "print", "printf"]

_MOST_VALUES = 32  # in one call of CUDA's printf
_PLACE = re.compile(r"%[-+ #0-9.]*[hlz]*(.?)")
_PLACES = {"d": "%d", "i": "%d", "u": "%u", "x": "%x", "p": "0x%x", "f": "%f", "e": "%f", "g": "%f"}


@contextlib.contextmanager
def _in_a_kernel() -> Iterator[None]:
    """Before or after the A2 dialect's kernel, printing is a launch of its own."""
    with contextlib.nullcontext() if current().launch else Kernel(1, threads=1, is_npu=True):
        yield


def _literal(text: Any) -> str:
    return str(text).replace("%", "%%")


def _place_for(dtype: str) -> str:
    return "%f" if "float" in dtype else "%u" if dtype == "uint64" else "%d"


def printf(format_str: str, *args: Any) -> None:
    """Widths and precisions are ignored. A buffer has no address before it is compiled, so it prints as its name."""
    given, values = list(args), []

    def place(found: re.Match[str]) -> str:
        kind = found[1]
        if kind == "%":
            return "%%"
        if kind not in (*_PLACES, "s") or not given:
            raise KernelError(f"`{found[0]}` in this format has no value, or is not one of d i u x p f e g s")
        value = given.pop(0)
        if kind == "s" or isinstance(value, Buffer):
            return _literal(value)
        values.append(value)
        return _PLACES[kind]

    with _in_a_kernel():
        build("print", _PLACE.sub(place, format_str), values + given)


def _print_elements(tile: Buffer, count: Any, per_line: Any) -> None:
    """In as few calls as can be: a GPU keeps each call's text together, and has room for only so many."""
    trace, is_known = current(), isinstance(count, int) and isinstance(per_line, int)
    run = max(n for n in range(1, _MOST_VALUES + 1) if n == 1 or (is_known and math.gcd(count, per_line) % n == 0))
    ends_line = is_known and run == per_line
    first = trace.open("for", 0, count // run, 1, 0, False) * run
    values = [tile[index_to_coordinates(first + i, tile.shape)] for i in range(run)]
    build("print", f" {_place_for(tile.dtype)}" * run + "\n" * ends_line, values)
    if not ends_line:
        trace.open("if", ((first + run) % per_line == 0) | (first + run == count))
        build("print", "\n", [])
        trace.close()
    trace.close()


def dump_tensor(tensor: Buffer, desc: int, dump_size: Any, shape_info: Any = ()) -> None:
    with _in_a_kernel():
        build("print", f"{_literal(tensor)}: desc=%d, dtype={tensor.dtype}\n", [desc])
        _print_elements(tensor, min(dump_size, math.prod(tensor.shape)), (1, *(shape_info or tensor.shape))[-1])


def print(obj: Any = None, msg: str = "", warp_group_id: int = 0, warp_id: int = 0) -> None:
    if obj is None:
        build("print", f"{_literal(msg)}\n", [])
    elif isinstance(obj, Buffer):
        build("print", f"{_literal(msg or obj)}:\n", [])
        _print_elements(obj, math.prod(obj.shape), (1, *obj.shape)[-1])
    else:
        build("print", f"{_literal(msg or obj)}: {_place_for(DType(build('dtype', obj)))}\n", [obj])
