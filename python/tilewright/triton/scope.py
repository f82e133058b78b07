"""What the statements of a rewritten Triton function mean. On constants they do what Python does."""

import builtins
import functools
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ..capture.scope import _COMPARISONS
from ..errors import KernelError
from .dtypes import constexpr, int1, unwrap
from .language import printing
from .language import tiles as core
from .language.extension import IN_ORDER
from .values import TritonTrace, is_numeric, known, leaves_of, rebuilt, tensor, to_tensor

Later = Callable[[], Any]


class _Unusable(NamedTuple):
    """What a name holds when the paths that lead here give it values that cannot be merged."""

    why: str


def _extreme(python: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    def choose(*values: Any, **options: Any) -> Any:
        if not any(isinstance(value, tensor) for value in values):
            return python(*values)
        return functools.reduce(functools.partial(ours, **options), values)

    return choose


_BUILTINS: dict[Any, Any] = {
    builtins.range: core.range,
    builtins.print: printing.device_print,
    builtins.min: _extreme(min, core.minimum),
    builtins.max: _extreme(max, core.maximum),
}


def _signature(value: Any) -> Any:
    """What two values must share for a branch or a loop to have either."""
    return [repr(to_tensor(leaf)) if is_numeric(leaf) else leaf for leaf in leaves_of(value)]


def _numbers_of(values: Sequence[Any]) -> list[tensor]:
    return [to_tensor(leaf) for leaf in leaves_of(values) if is_numeric(leaf)]


def _with_numbers(models: Sequence[Any], numbers: Sequence[tensor]) -> Any:
    rest = iter(numbers)
    return rebuilt(models, (next(rest) if is_numeric(leaf) else leaf for leaf in leaves_of(models)))


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, (int, float, str)) and a == b)


def _contents(values: Iterable[Any]) -> list[Any]:
    """What lists and dicts hold, however deep, and how much."""
    found: list[Any] = []
    for value in values:
        if isinstance(value, (list, tuple, dict, set)):
            items = [*value, *value.values()] if isinstance(value, dict) else list(value)
            found += [len(items), *items, *_contents(items)]
    return found


def _refuse_changes(names: dict[str, Any], body: Callable[[], Any]) -> Any:
    """Runs the body of a loop or a branch. Only names are carried or merged, so it must change nothing in place."""
    contents = _contents(names.values())
    result = body()
    after = _contents(names.values())
    if len(after) != len(contents) or not all(map(_is_same, after, contents)):
        raise KernelError("a list or a dict is changed in a run-time loop or branch", "Assign a new one to its name.")
    return result


class Scope:
    """One call of a rewritten function."""

    def __init__(self, trace: TritonTrace, namespace: dict[str, Any], names: dict[str, Any]) -> None:
        self.trace, self.namespace, self.names = trace, namespace, names

    # Names

    def read(self, name: str) -> Any:
        if name not in self.names:
            raise KernelError(f"`{name}` has no value here", "Assign it before the loop or branch that does.")
        value = self.names[name]
        if type(value) is _Unusable:
            raise KernelError(f"`{name}` is {value.why}", "Give it one type and shape.")
        return value

    def outer(self, name: str, value: Any) -> Any:
        if name in self.namespace and not isinstance(value, ModuleType):
            self.trace.depend_on(self.namespace, name, functools.partial(self.namespace.get, name))
        self._depend_on_inside(value)
        return _BUILTINS.get(value, value) if name in ("range", "print", "min", "max") else unwrap(value)

    def attribute(self, owner: Any, name: str) -> Any:
        owner = unwrap(owner)
        if not hasattr(owner, name):
            if name == "value" and not isinstance(known(owner), tensor):
                return known(owner)
            owner = to_tensor(owner) if is_numeric(owner) else owner
        value = getattr(owner, name)
        is_ours = (owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__).startswith("tilewright")
        if not is_ours and value is getattr(owner, name):
            self.trace.depend_on(owner, name, functools.partial(getattr, owner, name, None))
            self._depend_on_inside(value)
        elif not is_ours:  # a property or a method
            self.trace.depend_on_all(owner, [name])
        return unwrap(value)

    def _depend_on_inside(self, value: Any) -> None:
        """On what a container holds, and on what a function other than a kernel reads."""
        module = value.__module__ if isinstance(value, FunctionType) else type(value).__module__
        if not str(module).startswith("tilewright") and (
            callable(value) or isinstance(value, (list, dict, set, tuple))
        ):
            self.trace.depend_on_all(value)

    def bind(self, name: str, value: Any) -> None:
        value = unwrap(value)
        if isinstance(value, tensor):
            made_by, value = value.made_by, self.trace.build("name", value, name)
            value.made_by = made_by
        self.names[name] = value

    def assign(self, name: str, value: Any) -> None:
        """A number becomes a tensor, and so no longer takes its type from what it is used with."""
        is_number = is_numeric(value) and not isinstance(value, constexpr)
        self.bind(name, to_tensor(value) if is_number else value)

    def unpack(self, value: Any) -> Any:
        return value

    # Expressions

    def _join(self, is_and: bool, value: Any, rest: tuple[Later, ...]) -> Any:
        for side in rest:
            if not isinstance(value, tensor):
                if bool(value) != is_and:
                    break
                value = side()
                continue
            other = unwrap(side())
            if isinstance(other, tensor):
                value = value.logical_and(other) if is_and else value.logical_or(other)
            elif bool(other) != is_and:
                return other
        return value

    def both(self, first: Any, *rest: Later) -> Any:
        return self._join(True, unwrap(first), rest)

    def either(self, first: Any, *rest: Later) -> Any:
        return self._join(False, unwrap(first), rest)

    def negate(self, value: Any) -> Any:
        if not isinstance(value, tensor):
            return not value
        # Triton refuses a tile of integers here, and its Ascend fork inverts their bits.
        return ~value if value.shape and value.dtype.is_int() else ~value.to(int1)

    def choose(self, condition: Any, then: Later, otherwise: Later) -> Any:
        return self.branch(condition, then, otherwise, True)

    def compare(self, left: Any, op: str, later: Later, *links: Any) -> Any:
        right = later()
        holds = _COMPARISONS[op](left, right)
        return self.both(holds, lambda: self.compare(right, *links)) if links else holds

    def check(self, condition: Any, message: Later) -> None:
        (printing.device_assert if isinstance(condition, tensor) else printing.static_assert)(condition, message())

    # Branches

    def branch(self, condition: Any, then: Later, otherwise: Later, gives_value: bool) -> Any:
        condition = known(condition)
        if not isinstance(condition, tensor):
            return then() if condition else otherwise()
        # A function that combines scalars is run on tiles, where each lane takes its own side.
        condition = condition.to(int1)
        by_lane = bool(self.trace.in_combine)
        before, sides, flags, left = self.names, [], self.trace.flags, []
        for side, opening in ((then, ("if", condition)), (otherwise, ("else",))):
            if not by_lane:
                self.trace.build(*opening)
            self.names = dict(before)
            self.trace.flags = flags.copy()
            result = _refuse_changes(before, side)
            left.append(self.trace.flags)
            sides.append({"": result} if gives_value else self.names)
        self.trace.flags = left[0] & left[1]

        merged = {name: value for name, value in sides[0].items() if name in sides[1]}
        differing = []
        for name, value in merged.items():
            other = sides[1][name]
            if _is_same(value, other):
                continue
            if by_lane or (_Unusable not in (type(value), type(other)) and _signature(value) == _signature(other)):
                differing.append(name)
            else:
                merged[name] = _Unusable(f"a {value!r} on one side of a branch, and a {other!r} on the other")
        numbers = [_numbers_of([side[name] for name in differing]) for side in sides]
        if by_lane:
            results = [core.where(condition, a, b) for a, b in zip(*numbers, strict=True)]
        else:
            results = self.trace.build("merge", *numbers)
        merged.update(zip(differing, _with_numbers([merged[name] for name in differing], results), strict=True))
        if not gives_value:
            self.names = merged
            for name in differing:
                self.bind(name, merged[name])
            return None
        self.names = before
        if type(merged[""]) is _Unusable:
            raise KernelError(f"the result is {merged[''].why}", "Give both one type and shape.")
        return merged[""]

    # Loops

    def _carry(self, assigned: Sequence[str], body: Later) -> None:
        """Runs the body of the loop that is open, and closes that."""
        before = self.names
        names = [name for name in assigned if name in before and type(before[name]) is not _Unusable]
        first = [before[name] for name in names]

        def enter(numbers: Sequence[tensor]) -> None:
            self.names = dict(before)
            for name, value in zip(names, _with_numbers(first, numbers), strict=True):
                self.bind(name, value)

        def run(numbers: Sequence[tensor]) -> list[tensor]:
            enter(numbers)
            flags = self.trace.flags.copy()
            _refuse_changes(self.names.copy(), body)
            if flags - self.trace.flags:
                raise KernelError("each trip of this loop waits for a flag more often than it sets it", IN_ORDER)
            self.trace.flags = flags
            for name, old in zip(names, first, strict=True):
                if _signature(old) != _signature(self.read(name)):
                    cause = f"`{name}` is a {old!r} before this loop, and a {self.names[name]!r} after a trip"
                    raise KernelError(cause, "A loop cannot change a type or a shape.")
            return _numbers_of([self.names[name] for name in names])

        numbers = _numbers_of(first)
        if numbers:
            self.trace.trials += 1
            tried = run(self.trace.build("enter", numbers))
            self.trace.trials -= 1
            numbers = self.trace.build("again", tried)
        enter(self.trace.build("leave", run(numbers)))

    def loop(self, over: Any, assigned: Sequence[str], body: Callable[[Any], None]) -> None:
        if isinstance(over, core.range):
            index = over.open()
            self._carry(assigned, lambda: body(index))
        else:
            for item in over:
                body(item)

    def repeat(self, test: Later, assigned: Sequence[str], body: Callable[[Any], None]) -> None:
        name = "goes on"  # which no kernel can write

        def decide() -> None:
            self.names[name] = core.reshape(to_tensor(test()).to(int1), ())

        def trip() -> None:
            body(None)
            decide()

        decide()
        if known(self.names[name]) is not self.names[name] and not self.names[name]:
            return
        self.trace.build("while")
        self._carry([name, *(each for each in assigned if each != name)], trip)
