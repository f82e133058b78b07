"""What a function may read besides its arguments, so that kernels kept in memory go when any of it changes.

That is each global and cell that its code reads, each attribute that it names, the items of small containers, and the
same for the user's functions among them. Taking too much costs only a capture, as a kernel whose IR is unchanged stays.
"""

import __future__

import functools
import opcode
import re
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .errors import PACKAGE
from .shortcuts import Guard

_LIBRARIES = (PACKAGE, f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", "<frozen")
_LOAD_GLOBAL = opcode.opmap["LOAD_GLOBAL"]
_MOST_ITEMS, _MOST_GUARDS = 32, 256


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _item_of(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else None


class _Names(NamedTuple):
    globals: frozenset[str] = frozenset()
    attributes: frozenset[str] = frozenset()


def _globals_in(code: CodeType) -> Iterator[str]:
    """Going through `dis` would take as long as compiling the kernel."""
    high = 0
    for operation, low in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if operation == _LOAD_GLOBAL:
            yield code.co_names[(high | low) >> 1]
        high = (high | low) << 8 if operation == opcode.EXTENDED_ARG else 0


@functools.lru_cache(1024)
def _names_in(*codes: CodeType) -> _Names:
    globals, attributes = set[str](), set[str]()
    for code in codes:
        inner = _names_in(*[constant for constant in code.co_consts if isinstance(constant, CodeType)])
        globals.update(_globals_in(code), inner.globals)
        attributes.update(code.co_names, inner.attributes)
        if code.co_flags & __future__.annotations.compiler_flag:  # and then they are strings
            words = re.findall(r"\w+", " ".join(text for text in code.co_consts if type(text) is str and "(" in text))
            globals |= set(words) - {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    return _Names(frozenset(globals), frozenset(attributes))


def _is_library(value: Any) -> bool:
    if isinstance(value, FunctionType):
        return value.__code__.co_filename.startswith(_LIBRARIES)
    return isinstance(value, ModuleType) and (vars(value).get("__file__") or PACKAGE).startswith(_LIBRARIES)


def _readers(value: Any, names: _Names) -> Iterator[Callable[[], Any]]:
    if isinstance(value, FunctionType):
        known = value.__globals__
        yield from (functools.partial(known.get, name) for name in names.globals if name in known)
        yield from (functools.partial(contents_of, cell) for cell in value.__closure__ or ())
    elif type(value) is dict and len(value) <= _MOST_ITEMS:
        yield from (functools.partial(value.get, key) for key in list(value))
    elif type(value) is list and len(value) <= _MOST_ITEMS:
        yield from (functools.partial(_item_of, value, index) for index in range(len(value)))
    elif not type(value).__module__.startswith("tilewright") and hasattr(value, "__dict__"):
        yield from (functools.partial(vars(value).get, name) for name in names.attributes if name in vars(value))


def guards_for(root: Any) -> tuple[Guard, ...]:
    """`root` is a function, or a decorator's object that wraps one."""
    guards: list[Guard] = []
    seen: set[tuple[int, _Names]] = set()
    pending = [(root, _Names())]
    while pending and len(guards) < _MOST_GUARDS:
        given, names = pending.pop()
        attributes = getattr(given, "__dict__", {})
        value = attributes.get("__wrapped__", given)
        if isinstance(value, FunctionType):
            # Python does not compile the annotations in a body, but capture's rewrite does.
            rewritten = getattr(attributes.get("source"), "__dict__", {}).get("rewritten", (value,))[0]
            names = _names_in(value.__code__, rewritten.__code__)
        if (id(value), names) in seen or (given is not root and _is_library(value)):
            continue
        seen.add((id(value), names))
        for read in _readers(value, names):
            found = read()
            if not (isinstance(found, ModuleType) and _is_library(found)):
                guards.append((read, found))
                pending.append((found, names))
    return tuple(guards)
