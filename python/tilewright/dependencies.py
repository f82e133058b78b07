"""What a function may read besides plain arguments, so that kernels kept in memory go when any of it changes.

The walk starts at the function and at the objects that it is given. It follows the globals and cells that code reads,
the items of containers, and each attribute that any code on the way names. Taking too much costs only a capture, as a
kernel whose IR is unchanged stays. What cannot be followed gives a guard that never holds.
"""

import __future__

import builtins
import collections
import functools
import opcode
import operator
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from .errors import PACKAGE
from .shortcuts import Guard
from .tensors import is_torch

# These and Python's own are taken as fixed. pytest rewrites each `assert` to call it.
_LIBRARIES = {"tilewright", "tilelang", "numpy", "ml_dtypes", "torch", "torch_npu", "pytest", "_pytest"}
_ATOMS = {int, float, bool, complex, str, bytes, type(None), range, slice}
_REFLECTION = {"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}  # may reach any attribute
_WRAPPERS = {  # and what they hold
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
}
_LOAD_GLOBAL, _IMPORT_NAME = opcode.opmap["LOAD_GLOBAL"], opcode.opmap["IMPORT_NAME"]
_MOST_OBJECTS, _MOST_ARRAY_BYTES = 4096, 1 << 20
_ABSENT = object()


class RecaptureWarning(UserWarning):
    """A function is captured at every call, as nothing else can show that its kernel is still right."""


class _OpaqueError(Exception):
    pass


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


class _Names(NamedTuple):
    globals: set[str]
    attributes: set[str]
    imports: set[str]


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> _Names:
    """Going through `dis` would take as long as compiling the kernel."""
    texts = [constant for constant in code.co_consts if type(constant) is str]
    names, high = _Names(set(), {*code.co_names, *filter(str.isidentifier, texts)}, set()), 0
    for operation, low in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if operation == _LOAD_GLOBAL:
            names.globals.add(code.co_names[(high | low) >> 1])
        elif operation == _IMPORT_NAME:
            names.imports.add(code.co_names[high | low])
        high = (high | low) << 8 if operation == opcode.EXTENDED_ARG else 0
    if code.co_flags & __future__.annotations.compiler_flag:  # and then they are strings
        words = set(re.findall(r"\w+", " ".join(text for text in texts if "(" in text)))
        names.globals.update(words - {*code.co_varnames, *code.co_cellvars, *code.co_freevars})
        names.attributes.update(words)
    for constant in code.co_consts:
        for ours, inner in zip(names, _names_in(constant), strict=True) if isinstance(constant, CodeType) else ():
            ours.update(inner)
    return names


def _is_library(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None)
    return not file or file.startswith(os.path.dirname(os.__file__))  # a script may have such a name


def _has_items(read: Callable[[], Iterable[Any]], items: list[Any]) -> bool:
    now = list(read())
    return len(now) == len(items) and all(map(operator.is_, now, items))


def _is_equal(read: Callable[[], Any], value: Any) -> bool:
    return bool(read() == value)


class _Walk:
    def __init__(self, attributes: Iterable[str]) -> None:
        self.guards: list[Guard] = []
        self.names = set(attributes)
        self.pending: list[Any] = []
        self.seen: dict[int, Any] = {}
        self.owners: list[tuple[Any, set[str]]] = []  # each with the names that have been looked up in it

    def follow(self, roots: Iterable[Any]) -> tuple[Guard, ...]:
        """The guards that these add to those of earlier roots."""
        self.guards, self.pending = [], list(roots)
        while self.pending:
            while self.pending:
                value = self.pending.pop()
                if type(value) not in _ATOMS and id(value) not in self.seen:
                    self.seen[id(value)] = value
                    self.visit(value)
            for owner, done in self.owners:
                self.look_up(owner, done)
        return tuple(self.guards)

    def guard(self, read: Callable[..., Any], *args: Any) -> None:
        value = read(*args)
        if not (isinstance(value, ModuleType) and value.__name__.startswith("tilewright")):
            self.guards.append((functools.partial(read, *args), value))
            self.pending.append(value)

    def guard_value(self, read: Callable[[], Any]) -> None:
        value = read()
        is_shared = value is read()
        self.guards.append((read, value) if is_shared else (functools.partial(_is_equal, read, value), True))

    def guard_items(self, read: Callable[[], Iterable[Any]]) -> None:
        items = list(read())
        self.guards.append((functools.partial(_has_items, read, items), True))
        self.pending += items

    def visit(self, value: Any) -> None:
        kind = type(value)
        if len(self.seen) > _MOST_OBJECTS:
            raise _OpaqueError(f"it reaches more than {_MOST_OBJECTS} objects")
        if isinstance(value, FunctionType):
            self.visit_function(value)
        elif isinstance(value, ModuleType):
            self.owners += [] if _is_library(value.__name__) else [(value, set())]
        elif isinstance(value, type):
            self.visit_class(value)
        elif is_torch(value) or (kind.__module__ == "numpy" and hasattr(value, "ctypes")):
            self.visit_tensor(value)
        elif isinstance(value, Iterator):
            raise _OpaqueError(f"it reads an iterator, a {kind.__name__}")
        else:
            self.visit_object(value)

    def visit_function(self, function: FunctionType) -> None:
        space = function.__globals__
        self.pending.append(vars(function).get("__wrapped__"))
        if function.__code__.co_filename.startswith(PACKAGE) or _is_library(space.get("__name__")):
            return
        names = _names_in(function.__code__)
        for name in names.globals & {"eval", "exec", "globals"}:
            raise _OpaqueError(f"`{function.__name__}` calls `{name}`")
        self.names |= names.attributes
        self.pending += [function.__defaults__, *(function.__kwdefaults__ or {}).values()]
        self.pending += map(sys.modules.get, names.imports)
        self.owners += [(function, set())] if vars(function) else []
        for name in names.globals:
            if name in space or not hasattr(builtins, name):
                self.guard(space.get, name)
        for cell in function.__closure__ or ():
            self.guard(contents_of, cell)
        if names.attributes & {"environ", "getenv"}:
            for name in filter(str.isupper, names.attributes):
                self.guard_value(functools.partial(os.environ.get, name))

    def visit_class(self, kind: type) -> None:
        if not _is_library(kind.__module__):
            self.pending += kind.__bases__
            self.guard_value(vars(kind).__len__)
            self.owners.append((kind, set()))
            # Code calls these without naming them.
            self.names.update(name for name, each in vars(kind).items() if name[:2] == "__" and callable(each))

    def visit_tensor(self, tensor: Any) -> None:
        if is_torch(tensor) and not tensor.is_inference():
            self.guard_value(lambda: (tensor._version, tensor.shape, tensor.dtype))
        elif not is_torch(tensor) and tensor.nbytes <= _MOST_ARRAY_BYTES:
            self.guard_value(lambda: (tensor.tobytes(), tensor.shape, tensor.dtype))
        else:
            raise _OpaqueError("it reads a tensor whose changes cannot be seen cheaply")

    def visit_object(self, value: Any) -> None:
        kind = type(value)
        for wrapper, parts in _WRAPPERS.items():
            self.pending += [getattr(value, part) for part in parts] if isinstance(value, wrapper) else []
        if isinstance(value, dict):
            self.guard_items(lambda: (*value, *value.values()))
        elif isinstance(value, (list, set, bytearray, collections.deque)):
            self.guard_items(value.__iter__)
        elif isinstance(value, (tuple, frozenset)):
            self.pending += value
        attributes = getattr(value, "__dict__", {})
        self.pending += [kind, attributes.get("__wrapped__")]
        if str(kind.__module__).startswith("tilewright"):
            # Python does not compile the annotations in a body, but capture's rewrite does.
            self.pending += getattr(attributes.get("source"), "__dict__", {}).get("rewritten", ())[:1]
        elif not isinstance(value, tuple(_WRAPPERS)) and value is not os.environ:
            self.owners.append((value, set()))
            if hasattr(value, "__dict__"):
                self.guard_value(attributes.__len__)

    def look_up(self, owner: Any, done: set[str]) -> None:
        own, kind = getattr(owner, "__dict__", {}), type(owner)
        names = set(self.names)
        if names & _REFLECTION and not isinstance(owner, FunctionType):
            names.update(name for name in (*own, *getattr(kind, "__slots__", ())) if name[:2] != "__")
        for name in names - done:
            if name in own:
                self.guard(own.get, name)
            elif name[:2] == "__" or isinstance(owner, (type, ModuleType, FunctionType)):
                continue
            elif isinstance(getattr(kind, name, None), MemberDescriptorType):
                self.guard(getattr, owner, name, None)
            elif hasattr(kind, "__getattr__") and not hasattr(kind, name):  # as a torch.nn.Module has
                found = getattr(owner, name, _ABSENT)
                if found is not _ABSENT and found is getattr(owner, name):
                    self.guard(getattr, owner, name, None)
        done |= names


def guards_for(
    root: Any, arguments: Iterable[Any] = (), attributes: Iterable[str] = ()
) -> tuple[tuple[Guard, ...], tuple[Guard, ...]]:
    """Those for `root`, which is usually a function, and those that its arguments add. `attributes` are names that
    other code reads."""
    walk = _Walk(attributes)
    try:
        return walk.follow([root]), walk.follow(arguments)
    except Exception as reason:  # any object may be in the way, with any behaviour
        name = getattr(root, "__name__", type(root).__name__)
        warnings.warn(f"`{name}` is captured again at every call, as {reason}", RecaptureWarning, stacklevel=2)
        return (), ((object, None),)
