"""@jit, in both styles. A lazy function returns a @T.prim_func, and calling it gives a kernel. An eager function is
the kernel: calling it compiles if need be, and launches. Kernels are kept by their compile-time arguments."""

import functools
import os
import sys
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

from .capture.function import Capture, PrimFunc, Source, is_run_time
from .capture.trace import Value
from .capture.values import DType, TensorType
from .dependencies import guards_for
from .errors import ArgumentError, KernelError
from .kernel import JITKernel, in_threads
from .shortcuts import Called, Guard, Plan, Shortcuts, hold
from .targets import OVERRIDE, PassContext, active_context
from .tensors import MISSING, strides_of

_PLAIN = {int, str, DType, type(None)}


def freeze(value: Any) -> Any:
    """A key that tells apart what Python calls equal but a kernel does not: 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if isinstance(value, (tuple, list)):
        return (kind, *value) if _PLAIN.issuperset(map(type, value)) else (kind, *map(freeze, value))
    if isinstance(value, float):
        return kind, value.hex()
    if kind is bool:
        return kind, value
    if isinstance(value, dict):
        return kind, *[(key, freeze(item)) for key, item in value.items()]
    if isinstance(value, set):
        return kind, frozenset(value)
    if isinstance(value, Value):
        return _Identity(value)
    if kind.__name__ == "SymInt":  # PyTorch's, which this fixes at its present value
        return int(value)
    if isinstance(value, TensorType):
        return kind, freeze(vars(value))
    if not isinstance(value, Hashable) or hasattr(kind, "__dlpack__"):
        raise ArgumentError(
            f"a {kind.__name__} cannot be a compile-time argument",
            "Annotate a tensor parameter as `name: T.Tensor(shape, dtype)`; pass other values as tuples or numbers.",
        )
    return kind, value


def settings() -> Hashable:
    """What decides a compilation besides the function, its arguments and its decorator."""
    return os.environ.get(OVERRIDE), freeze(PassContext.current().config)


class _Identity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


_Picker = Callable[[list[Any]], Sequence[Any]]


def _picker(positions: list[int]) -> _Picker:
    return itemgetter(*positions) if len(positions) > 1 else lambda values: [values[i] for i in positions]


class _Family:
    """A function's kernels for one set of compile-time arguments, by the values of its T.const symbols."""

    def __init__(self, arguments: Any, sources: list[tuple[str, int, str, int]]) -> None:
        self.arguments = arguments
        self.guards: tuple[Guard, ...] = ()  # of what the function reaches through those
        self.sources = sources  # a symbol, and the argument, "shape" or "strides" and axis that give it
        self.kernels: dict[tuple[int, ...], tuple[JITKernel, _Picker]] = {}


class JITImpl(Called):
    def __init__(self, source: Source, options: dict[str, Any]) -> None:
        self.source, function = source, source.function
        functools.update_wrapper(self, function)
        self.func, self.options = function, options
        self.names = self.source.names
        positional = self.names[: function.__code__.co_argcount]
        defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
        defaults.update(function.__kwdefaults__ or {})
        self._defaults = [defaults.get(name, MISSING) for name in self.names]
        self._positions = {name: i for i, name in enumerate(self.names)}
        self._positional_count = len(positional)
        self._kept: dict[Hashable, _Family] = {}
        self._guards: tuple[Guard, ...] = ()  # of all that is kept
        self._compiled: dict[Hashable, JITKernel] = {}  # by IR and settings
        self._unbilled = 0.0  # seconds spent on the source, which the next compilation reports

    @property
    def __jit_impl__(self) -> Any:
        """Where scripts in the A2 dialect look for their own options."""
        return SimpleNamespace(**self.options)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    @functools.cached_property
    def run_time(self) -> list[int] | None:
        """The positions of an eager function's run-time parameters; None for a lazy function."""
        code = self.func.__code__
        names = code.co_names + code.co_freevars
        if "prim_func" in names or "PrimFunc" in names:
            return None
        started = time.perf_counter()
        has_kernel = "Kernel" in names
        mentions_tensors = not {"Tensor", "StridedTensor", "const", "dynamic", "empty"}.isdisjoint(names)
        if not (has_kernel or mentions_tensors or any(map(is_run_time, self.func.__annotations__.values()))):
            return None
        declared = self.source.rewritten[1].declared
        found = [i for i, name in enumerate(self.names) if name in declared or is_run_time(self._annotation(name))]
        self._compile_time = [i for i in range(len(self.names)) if i not in found]
        self._compile_time_of = _picker(self._compile_time)
        self._unbilled = time.perf_counter() - started
        return found if found or has_kernel or "empty" in names else None

    def _annotation(self, name: str) -> Any:
        try:
            return self.source.annotation(name)
        except NameError:  # a type that is imported only for the type checker
            return None

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """A value or MISSING for each parameter, and the other keywords."""
        if len(args) > self._positional_count:
            raise ArgumentError(f"`{self.func.__name__}` takes {self._positional_count} arguments, not {len(args)}")
        values, extra = [*args, *self._defaults[len(args) :]], {}
        for name, value in kwargs.items():
            position = self._positions.get(name)
            if position is None:
                extra[name] = value
            elif position < len(args):
                raise ArgumentError(f"argument `{name}` is given twice")
            else:
                values[position] = value
        return values, extra

    def make_shortcuts(self) -> Shortcuts:
        return Shortcuts(self.names, [self.names[i] for i in self.run_time or ()])

    _shortcuts = functools.cached_property(make_shortcuts)

    def _find(self, arguments: Any) -> tuple[Hashable, _Family | None]:
        """The key for these compile-time arguments, and what is kept under it."""
        if not hold(self._guards):
            self._kept = {}
        key = freeze(arguments), settings()
        family = self._kept.get(key)
        return key, family if family and hold(family.guards) else None

    def _watch(self, family: _Family) -> None:
        """After each capture, so that what a capture itself changes, such as a count of them, spoils nothing."""
        self._guards, family.guards = guards_for(self, family.arguments)

    def _guards_of(self, family: _Family) -> tuple[Guard, ...]:
        return *self._guards, *family.guards, (active_context, active_context())

    def _kernel_for(self, function: PrimFunc) -> JITKernel:
        key = freeze((function.texts, function.manual_texts, function.outputs, function.pass_configs)), settings()
        return self._compiled.get(key) or self._compiled.setdefault(key, JITKernel(function, **self.options))

    def _lazy(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[JITKernel, _Family]:
        key, family = self._find((args, kwargs))
        if family is None:
            family = _Family([*args, *kwargs.values()], [])
            family.kernels[()] = self._kernel_for(self.get_tir(*args, **kwargs)), _picker([])
            self._watch(family)
            self._kept[key] = family
        return family.kernels[()][0], family

    def _given(self, values: list[Any]) -> dict[str, Any]:
        for i in self._compile_time:
            if values[i] is MISSING:
                raise ArgumentError(f"argument `{self.names[i]}` is missing")
        return {self.names[i]: values[i] for i in self._compile_time}

    def _family(self, values: list[Any], extra: dict[str, Any]) -> _Family:
        key, family = self._find((self._compile_time_of(values), extra))
        if family is None:
            started = time.perf_counter()
            capture = Capture(self.source, None)
            found = capture.learn(self._given(values))
            for name in extra.keys() - capture.symbols.keys():
                raise ArgumentError(f"`{self.func.__name__}` has no parameter or T.const called `{name}`")
            sources = [(name, self._positions[tensor], *at) for name, tensor, *at in found if name not in extra]
            family = _Family([*self._compile_time_of(values), *extra.values()], sources)  # type: ignore[arg-type]
            self._watch(family)
            self._kept[key] = family
            self._unbilled += time.perf_counter() - started
        return family

    def _sizes(self, values: list[Any], family: _Family) -> tuple[int, ...]:
        sizes = []
        for name, position, part, axis in family.sources:
            tensor = values[position]
            try:
                sizes.append(int((tensor.shape if part == "shape" else strides_of(tensor))[axis]))
            except AttributeError:
                problem = "is missing" if tensor is MISSING else f"is a {type(tensor).__name__}, not a tensor"
                raise ArgumentError(f"argument `{self.names[position]}`, which gives `{name}`, {problem}") from None
            except IndexError:
                problem = f"has rank {len(tensor.shape)}, but its axis {axis} should give `{name}`"
                raise ArgumentError(f"argument `{self.names[position]}` {problem}") from None
        return tuple(sizes)

    def _capture(self, values: list[Any], extra: dict[str, Any], family: _Family | None = None) -> PrimFunc:
        family = family or self._family(values, extra)
        sizes = dict(zip([name for name, *_ in family.sources], self._sizes(values, family), strict=True))
        started, self._unbilled = time.perf_counter() - self._unbilled, 0.0
        return Capture(self.source, sizes | extra).build(self._given(values), started)

    def _eager(self, values: list[Any], extra: dict[str, Any]) -> tuple[JITKernel, _Picker, _Family]:
        """The kernel, what picks its arguments from the function's, and its family."""
        family = self._family(values, extra)
        sizes = self._sizes(values, family)
        found = family.kernels.get(sizes)
        if found is None:
            kernel = self._kernel_for(self._capture(values, extra, family))
            self._watch(family)
            found = family.kernels[sizes] = kernel, _picker([self._positions[name] for name, _ in kernel.inputs])
        return *found, family

    def _general(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._table = self._shortcuts.table
        return self.call_and_learn(self._shortcuts, args, kwargs, {})

    def call_and_learn(
        self, shortcuts: Shortcuts, args: tuple[Any, ...], kwargs: dict[str, Any], added: dict[str, Any]
    ) -> Any:
        """The general path. `added` holds keywords that the caller's own arguments settle."""
        if self.run_time is None:
            made, family = self._lazy(args, kwargs | added)
            shortcuts.learn(args, kwargs, lambda: Plan(value=made), self._guards_of(family))
            return made
        values, extra = self.bind(args, kwargs | added)
        kernel, pick, family = self._eager(values, extra)
        result, plan_from = kernel.launch(tuple(pick(values)), {})

        def plan() -> Plan | None:
            origins, named = shortcuts.origins(args, kwargs)
            return plan_from(tuple(pick(self.bind(origins, named | added)[0])), {})

        shortcuts.learn(args, kwargs, plan, self._guards_of(family))
        return result

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        return (self._lazy(args, kwargs) if self.run_time is None else self._eager(*self.bind(args, kwargs)))[0]

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        if self.run_time is not None:
            return self._capture(*self.bind(args, kwargs))
        function = self.func(*args, **kwargs)
        if not isinstance(function, PrimFunc):
            code = self.func.__code__
            raise KernelError(
                f"`{code.co_name}` launches no kernel and returns no @T.prim_func",
                "Return the inner function, or put `with T.Kernel(...):` in this one.",
                code.co_filename,
                code.co_firstlineno,
            )
        return function

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        return self.compile(*args, **kwargs).get_kernel_source()

    def par_compile(self, configs: Iterable[Any], num_workers: int | None = None, ignore_error: bool = False) -> Any:
        """Each config is a dictionary of keywords or a tuple of arguments."""

        def make(config: Any) -> JITKernel:
            return self.compile(**config) if isinstance(config, dict) else self.compile(*config)

        return in_threads(make, configs, num_workers, ignore_error)


def jit(
    func: Any = None,
    *,
    out_idx: Any = None,
    workspace_idx: Any = None,
    target: Any = None,
    platform: str | None = None,
    target_host: Any = None,
    execution_backend: str | None = None,
    verbose: bool | None = None,
    pass_configs: dict[str, Any] | None = None,
    debug_root_path: str | None = None,
    compile_flags: Any = None,
) -> Any:
    options = {"out_idx": out_idx, "workspace_idx": workspace_idx, "target": target, "pass_configs": pass_configs}
    options["compile_flags"] = compile_flags
    definer = sys._getframe(1)

    def decorate(function: Any) -> Any:
        if isinstance(function, PrimFunc):
            return JITKernel(function, **options)
        return JITImpl(Source(function, definer), options)

    return decorate if func is None else decorate(func)
