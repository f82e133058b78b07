"""What the statements of a rewritten function mean. On Python values they do what Python does; on run-time values
they build the kernel, and every side of a branch and each loop body is run once."""

import operator
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import KernelError
from .packed import stored
from .trace import Block, Trace, Value
from .values import Buffer, Expr, Held, Scalar, Variable

Later = Callable[[], Any]
_UNBOUND = object()
_CARRY = "Allocate it with T.alloc_var before the block."


class Loop:
    """A run-time loop: a generator that opens its blocks, yields the indices once, and closes them."""

    def __init__(self, trace_once: Callable[[Trace], Iterator[Any]]) -> None:
        self.trace_once = trace_once

    def __iter__(self) -> Iterator[Any]:
        raise KernelError(
            "a run-time loop must be a `for` statement of a kernel or a macro",
            "Make this function a @T.macro; in a comprehension, use range.",
        )


def serial_loop(start: Any, stop: Any = None, step: Any = None, stages: Any = 0, unroll: int = 0) -> Loop:
    bounds = (0, start) if stop is None else (start, stop)

    def trace_once(trace: Trace) -> Iterator[Any]:
        yield trace.open("for", *bounds, 1 if step is None else step, stages, unroll)
        trace.close()

    return Loop(trace_once)


def _contains(item: Any, items: Any) -> Any:
    if not isinstance(item, Expr):
        return item in items
    found: Any = False
    for candidate in items:
        found = found | (item == candidate)
    return found


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": operator.is_,
    "IsNot": operator.is_not,
    "In": _contains,
    "NotIn": lambda item, items: _contains(item, items) ^ True,
}


class Branch:
    def __init__(self, trace: Trace, condition: Any) -> None:
        self.trace = trace
        self.at_run_time = isinstance(condition, Expr)
        self.taken = self.at_run_time or bool(condition)
        if self.at_run_time:
            trace.open("if", condition)

    def __enter__(self) -> "Branch":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self.at_run_time and failure is None:
            self.trace.close()


class Scope:
    """One call of a rewritten function."""

    range = staticmethod(serial_loop)

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.depth = len(trace.blocks)
        self.unrolled: list[int | None] = []  # for each open loop: how many blocks it is in, if Python runs it
        self.homes: dict[str, Block] = {}  # where each name was last bound
        self.changed_in: dict[str, Block] = {}  # for names whose value depends on whether that block ran
        self.read_in: dict[str, list[Block]] = {}
        self.bindings: dict[str, list[tuple[Block, Any]]] = {}
        self.breaks = 0

    # Names

    def look_up(self, name: str, value: Any) -> Any:
        if self.trace.dialect == "a2" and name in self.homes and self.homes[name].closed:
            value = self._visible(name, value)
        elif name in self.changed_in and self.changed_in[name].closed:
            raise KernelError(f"`{name}` was changed in a run-time loop or branch, and is used after it", _CARRY)
        self.read_in[name] = self.trace.blocks[:]
        return value

    def read(self, name: str, value: Any) -> Any:
        value = self.look_up(name, value)
        return value.read() if isinstance(value, Variable) else value

    def bind(self, name: str, value: Any) -> Any:
        home = self.homes[name] = self.trace.blocks[-1]
        self.changed_in.pop(name, None)
        buffer = value.place if isinstance(value, (Variable, Held)) else stored(value)
        if type(value) is Scalar:
            value = self.trace.build("name", value, name)
        elif isinstance(buffer, Buffer):
            self.trace.build("name", buffer, name)
        self.bindings.setdefault(name, []).append((home, value))
        return value

    def _visible(self, name: str, value: Any) -> Any:
        """In the A2 dialect, a binding hides an outer one only until its own block ends."""
        return next((bound for home, bound in reversed(self.bindings.get(name, ())) if not home.closed), value)

    def assign(self, name: str, value: Any) -> Any:
        old = sys._getframe(1).f_locals.get(name, _UNBOUND)
        if self.trace.dialect == "a2":
            old = self._visible(name, old)
        if isinstance(old, Variable) and not old.block.closed and not isinstance(value, (Variable, Buffer)):
            old.write(value)
            return old
        if self.trace.dialect == "a2":
            return self.bind(name, value)
        block, home = self.trace.blocks[-1], self.homes.get(name, self.trace.blocks[self.depth - 1])
        same = old is value or (type(old) is type(value) and isinstance(old, (int, float, str)) and old == value)
        if same and name not in self.changed_in:
            return value if not home.closed else self.bind(name, value)
        is_conditional = old is not _UNBOUND and home is not block and block.kind != "kernel"
        if is_conditional and not home.closed:
            self._check_not_carried(name, old, home)
        changed_in = block if is_conditional or self.changed_in.get(name) is block else None
        value = self.bind(name, value)
        if changed_in:
            self.changed_in[name] = changed_in
        return value

    def _check_not_carried(self, name: str, old: Any, home: Block) -> None:
        """A name that a loop reads and then rebinds looks like an accumulator, but no iteration sees another's."""
        inside = self.trace.blocks[self.trace.blocks.index(home) + 1 :]
        if any(block.kind in ("for", "while") and block in self.read_in.get(name, ()) for block in inside):
            cause = f"`{name}` is read and then assigned in a run-time loop, but carries nothing to the next iteration"
            if not isinstance(old, Value):
                raise KernelError(cause, _CARRY)
            warnings.warn(f"{cause}. {_CARRY}", SyntaxWarning, stacklevel=3)

    def unpack(self, value: Any) -> Any:
        return (value,) if isinstance(value, Expr) else value

    def declare(self, parameter: Any, annotation: Any) -> Any:
        return self.trace.function.declare(parameter, annotation)

    # Expressions

    def _without_effects(self, side: Later) -> Any:
        before = self.trace.build("effects")
        value = side()
        if self.trace.build("effects") != before:
            raise KernelError(
                "a macro or an atomic with effects is used under a run-time `and`, `or` or `... if ... else ...`",
                "Use an `if` statement.",
            )
        return value

    def _join(self, op: str, value: Any, rest: tuple[Later, ...]) -> Any:
        for side in rest:
            if isinstance(value, Expr):
                sides = (self.trace.build("cast", "bool", x) for x in (value, self._without_effects(side)))
                value = self.trace.build("binary", op, *sides)
            elif bool(value) == (op == "and"):
                value = side()
            else:
                break
        return value

    def both(self, first: Any, *rest: Later) -> Any:
        return self._join("and", first, rest)

    def either(self, first: Any, *rest: Later) -> Any:
        return self._join("or", first, rest)

    def negate(self, value: Any) -> Any:
        return ~value.astype("bool") if isinstance(value, Expr) else not value

    def choose(self, condition: Any, then: Later, otherwise: Later) -> Any:
        if not isinstance(condition, Expr):
            return then() if condition else otherwise()
        return self.trace.build("select", condition, self._without_effects(then), self._without_effects(otherwise))

    def compare(self, left: Any, op: str, later: Later, *links: Any) -> Any:
        right = later()
        holds = _COMPARISONS[op](left, right)
        return self.both(holds, lambda: self.compare(right, *links)) if links else holds

    # Statements

    def branch(self, condition: Any) -> Branch:
        return Branch(self.trace, condition)

    def otherwise(self, branch: Branch) -> bool:
        if branch.at_run_time:
            self.trace.open_else()
        return branch.at_run_time or not branch.taken

    def loop(self, over: Any) -> Iterator[Any]:
        if isinstance(over, range):
            over = serial_loop(over.start, over.stop, over.step)
        self.unrolled.append(None if isinstance(over, Loop) else len(self.trace.blocks))
        yield from over.trace_once(self.trace) if isinstance(over, Loop) else over
        self.unrolled.pop()

    def repeat(self, test: Later) -> Iterator[None]:
        self.trace.open("while")
        condition = test()
        self.trace.build("test", condition if isinstance(condition, Expr) else bool(condition))
        if isinstance(condition, Expr) or condition:
            self.unrolled.append(None)
            breaks = self.breaks
            yield
            self.unrolled.pop()
            if not isinstance(condition, Expr) and breaks == self.breaks:
                raise KernelError("this loop never ends: its condition is a constant", "Test a T.alloc_var, or break.")
        self.trace.close()

    def jump(self, statement: str) -> bool:
        """Whether Python should jump too."""
        depth = self.unrolled[-1]
        if depth is None:
            self.trace.build(statement)
            self.breaks += statement == "break"
            return False
        if depth != len(self.trace.blocks):
            raise KernelError(
                f"a run-time `{statement}` cannot leave a loop over Python values", "Loop with range or T.serial."
            )
        if statement == "break":
            self.unrolled.pop()
        return True

    def leave(self, statement: str) -> None:
        if any(block.kind != "kernel" for block in self.trace.blocks[self.depth :]):
            raise KernelError(
                f"`{statement}` cannot be inside a run-time loop or branch",
                "Guard the rest with `if`, and keep a result in a T.alloc_var." if statement == "return" else "Assert.",
            )

    def check(self, condition: Any, message: Later) -> None:
        if isinstance(condition, Expr):
            self.trace.build("assert", condition, str(message()))
        elif not condition:
            raise AssertionError(message())
