"""What a function may read besides its arguments, so that kernels kept in memory go when any of it changes.

That is each global, cell and attribute whose name is in its code, the items of small containers, and the same for the
user's functions among them. Taking too much costs only a capture: a kernel is compiled again if its IR has changed.
"""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from .errors import PACKAGE
from .shortcuts import Guard

_LIBRARIES = (PACKAGE, f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", "<frozen")
_MOST_ITEMS, _MOST_GUARDS = 32, 256


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _item_of(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else None


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> frozenset[str]:
    """Annotations that are postponed are strings."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_in(constant)
        elif isinstance(constant, str) and "(" in constant and "\n" not in constant:
            names.update(re.findall(r"\w+", constant))
    return frozenset(names)


def _is_library(value: Any) -> bool:
    if isinstance(value, FunctionType):
        return value.__code__.co_filename.startswith(_LIBRARIES)
    return isinstance(value, ModuleType) and (vars(value).get("__file__") or PACKAGE).startswith(_LIBRARIES)


def _readers(value: Any, names: frozenset[str]) -> Iterator[Callable[[], Any]]:
    if isinstance(value, FunctionType):
        yield from (functools.partial(value.__globals__.get, name) for name in names & value.__globals__.keys())
        yield from (functools.partial(contents_of, cell) for cell in value.__closure__ or ())
    elif type(value) is dict and len(value) <= _MOST_ITEMS:
        yield from (functools.partial(value.get, key) for key in list(value))
    elif type(value) is list and len(value) <= _MOST_ITEMS:
        yield from (functools.partial(_item_of, value, index) for index in range(len(value)))
    elif not type(value).__module__.startswith("tilewright") and hasattr(value, "__dict__"):
        yield from (functools.partial(vars(value).get, name) for name in names & vars(value).keys())


def guards_for(root: Any) -> tuple[Guard, ...]:
    """`root` is a function, or a decorator's object that wraps one."""
    guards: list[Guard] = []
    seen: set[tuple[int, frozenset[str]]] = set()
    pending = [(root, frozenset[str]())]
    while pending and len(guards) < _MOST_GUARDS:
        given, names = pending.pop()
        attributes = getattr(given, "__dict__", {})
        value = attributes.get("__wrapped__", given)
        if isinstance(value, FunctionType):
            # Python does not compile the annotations in a body, but capture's rewrite does.
            rewritten = getattr(attributes.get("source"), "__dict__", {}).get("rewritten", (value,))[0]
            names = _names_in(value.__code__) | _names_in(rewritten.__code__)
        if (id(value), names) in seen or (given is not root and _is_library(value)):
            continue
        seen.add((id(value), names))
        for read in _readers(value, names):
            found = read()
            if not (isinstance(found, ModuleType) and _is_library(found)):
                guards.append((read, found))
                pending.append((found, names))
    return tuple(guards)
