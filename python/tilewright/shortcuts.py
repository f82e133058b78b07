"""A call that is like an earlier one is made in C, with no Python in between.

Each way of calling a kernel has a general path in Python. Afterwards it may leave a plan: where each of the kernel's
arguments came from, and how each output was allocated. The plan is filed under the call's signature, which tells apart
any two calls that the general path might, and it lapses when something else that the general path read has changed.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from . import _core
from .tensors import EXPORTERS, stream_of

_MOST_PLANS = 4096

Guard = tuple[Callable[[], Any], Any]  # holds while the function returns that very object


def hold(guards: Iterable[Guard]) -> bool:
    return all(read() is value for read, value in guards)


class Given(NamedTuple):
    """Stands for an argument of the call: the positional ones are counted first, then keywords, then a grid."""

    number: int


class Plan(NamedTuple):
    kernels: tuple[_core.Kernel, ...] = ()
    # For each parameter: the number of an argument, (a number,), or (an allocator, its arguments, its keywords).
    steps: tuple[Any, ...] = ()
    returned: tuple[int, ...] = ()  # the steps whose tensors are the result
    value: Any = None  # the result if there are none
    guards: tuple[Guard, ...] = ()


class Shortcuts:
    def __init__(self, names: Sequence[str], run_time: Collection[str], reaches_storage: bool = False) -> None:
        """The `run_time` parameters are passed to the kernel, and the other ones are constants."""
        self._plans: dict[int, Any] = {}
        self._names, self._run_time = names, frozenset(run_time)
        positions = bytes(name in self._run_time for name in names)
        self.table = self._plans, positions, self._run_time, EXPORTERS, stream_of, reaches_storage

    def take(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The call's result, or NotImplemented if there is no plan for it."""
        return _core.take_shortcut(self.table, args, kwargs)

    def origins(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The call, with a Given in place of each run-time argument."""
        pairs = enumerate((*zip(self._names, args, strict=False), *kwargs.items()))
        found = [Given(i) if name in self._run_time else value for i, (name, value) in pairs]
        return tuple(found[: len(args)]), dict(zip(kwargs, found[len(args) :], strict=True))

    def learn(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        make_plan: Callable[[], Plan | None],
        guards: Iterable[Guard] = (),
        grid: Any = (),
    ) -> None:
        signature = _core.call_signature(self.table, args, kwargs, grid)
        if signature is NotImplemented:
            return
        named = (*zip(self._names, args, strict=False), *kwargs.items())
        constants = [value for name, value in named if name not in self._run_time]
        plan = None if any(hasattr(value, "__dlpack__") for value in constants) else make_plan()
        if plan is None:
            return
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[signature[0]] = signature[1], *plan[:-1], (*plan.guards, *guards), constants


def grid_plan(named: dict[str, Any]) -> Plan:
    """For a grid that is a function of these arguments."""
    given = {name: value.number for name, value in named.items() if isinstance(value, Given)}
    return Plan(steps=tuple(part for pair in given.items() for part in pair), value=named)


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


_hidden_call: list[Callable[..., Any]] = []


class _HasShortcuts:
    _table = Shortcuts((), ()).table  # until the object has its own
    _general: Callable[..., Any]

    def _missed(self, *call: Any) -> Any:
        """`torch.compile` must not follow, as it would trace the compiler and the user's kernel."""
        if not _hidden_call and hasattr(sys.modules.get("torch._dynamo"), "disable"):
            _hidden_call.append(sys.modules["torch"].compiler.disable(_call))
        return _hidden_call[0](self._general, *call) if _hidden_call else self._general(*call)


class Called(_core.Called, _HasShortcuts):
    """A call takes a plan from `_table`, or else goes to `_general(args, kwargs)`."""


class Indexed(_core.Indexed, _HasShortcuts):
    """So does `self[grid](...)`, with `_general(args, kwargs, grid)`."""
