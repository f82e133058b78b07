"""TileLang's `autotune` and `AutoTuner`, on the search in `tuning`."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .errors import ArgumentError
from .jit import JITImpl, freeze, settings
from .kernel import JITKernel
from .shortcuts import Called, Shortcuts
from .tensors import MISSING, duplicate
from .tuning import Candidate, Reference, Search, Settings, Tuning

__all__ = ["AutoTuner", "AutotuneResult", "autotune", "set_autotune_inputs"]

Config = dict[str, Any]


class _Given(threading.local):
    inputs: Sequence[Any] | None = None


_given = _Given()


@contextlib.contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    outer = _given.inputs
    _given.inputs = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], (tuple, list)) else inputs
    try:
        yield
    finally:
        _given.inputs = outer


@dataclass
class AutotuneResult:
    kernel: JITKernel
    config: Config
    latency: float | None
    ref_latency: float | None
    tuning: Tuning
    is_final: bool = True  # false for a stopgap, chosen while a graph was being captured


# These shorten upstream's search, and change nothing here.
_IGNORED = {"early_stop", "early_stop_factor", "do_not_specialize", "cache_input_tensors", "backend"}


class _Method:
    """How candidates are given inputs, checked and timed."""

    def __init__(
        self,
        ref_prog: Callable[..., Any] | None = None,
        supply_prog: Callable[..., Any] | None = None,
        manual_check_prog: Callable[..., Any] | None = None,
        max_mismatched_ratio: float = 0,
        **options: Any,
    ) -> None:
        self.reference = Reference(ref_prog, max_mismatched_ratio, manual_check_prog) if ref_prog else None
        self.supply_prog = supply_prog
        self.settings = Settings(**{name: value for name, value in options.items() if name not in _IGNORED})

    def time(self, kernel: JITKernel, program: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        copies = [duplicate(tensor) for tensor in inputs]
        return kernel.get_profiler().do_bench(program, self.settings.warmup, self.settings.rep, input_tensors=copies)

    def search(
        self,
        name: str,
        configs: Sequence[Config],
        make: Callable[[Config], tuple[JITKernel, Sequence[Any] | None]],
        wants_latency: bool,
    ) -> AutotuneResult:
        """`make` gives a kernel, and the caller's own inputs if there are any. Where the target has no clock,
        `wants_latency` asks for the host's time, as scripts divide by it."""
        search = Search(name, self.settings, self.reference)
        candidates: dict[int, Candidate] = {}
        supplied: dict[str, list[Any]] = {}

        def prepare(config: Config) -> Candidate:
            kernel, inputs = make(config)
            if _given.inputs is not None:
                inputs = _given.inputs
            elif self.supply_prog is not None and search.is_final:
                types = repr(kernel.inputs)
                inputs = supplied[types] = supplied.get(types) or list(self.supply_prog(kernel.inputs))
            return candidates.setdefault(id(config), Candidate(kernel, inputs))

        tuning = search.run(configs, prepare)
        best = candidates[id(tuning.best.config)]
        kernel = best.kernel
        kernel.config, kernel.latency, kernel.tuning = tuning.best.config, tuning.best.latency, tuning
        if search.is_final and self.reference and (wants_latency or tuning.clock == "device"):
            kernel.ref_latency = self.time(kernel, self.reference.program, search.inputs_of(best))
        if search.is_final and kernel.latency is None and wants_latency:
            kernel.latency = self.time(kernel, kernel, search.inputs_of(best))
        return AutotuneResult(kernel, tuning.best.config, kernel.latency, kernel.ref_latency, tuning, search.is_final)


def _split(config: Config, options: dict[str, Any]) -> tuple[Config, dict[str, Any]]:
    """A configuration's arguments, and the compile options with its `pass_configs` added."""
    arguments = dict(config)
    pass_configs = (options.get("pass_configs") or {}) | arguments.pop("pass_configs", {})
    return arguments, options | {"pass_configs": pass_configs}


class AutoTuner:
    """Tunes a function that takes a configuration as keywords and returns a @T.prim_func."""

    def __init__(self, kernel: Callable[..., Any], configs: Sequence[Config]) -> None:
        self.kernel, self.configs = kernel, configs
        self.options: dict[str, Any] = {}
        self.method = _Method()

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Sequence[Config]) -> "AutoTuner":
        return cls(kernel, configs)

    def set_compile_args(self, **options: Any) -> "AutoTuner":
        self.options = options
        return self

    def set_profile_args(self, **options: Any) -> "AutoTuner":
        self.method = _Method(**options)
        return self

    def run(
        self, warmup: float | None = None, rep: float | None = None, timeout: float | None = None, **_: Any
    ) -> AutotuneResult:
        given = {name: value for name, value in {"warmup": warmup, "rep": rep, "timeout": timeout}.items() if value}
        self.method.settings = dataclasses.replace(self.method.settings, **given)  # type: ignore[arg-type]

        def make(config: Config) -> tuple[JITKernel, None]:
            arguments, options = _split(config, self.options)
            return JITKernel(self.kernel(**arguments), **options), None

        return self.method.search(getattr(self.kernel, "__name__", "kernel"), self.configs, make, True)

    __call__ = run


def _ask(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function that cannot take the call's arguments takes them as a tuple and a dictionary."""
    import inspect

    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return function(args, kwargs)
    return function(*args, **kwargs)


class _Tuned(Called):
    """A @jit function whose tunable arguments are filled in, once for each set of the others."""

    def __init__(self, function: JITImpl, configs: Any, method: _Method) -> None:
        if not isinstance(function, JITImpl):
            raise ArgumentError("@autotune needs a @jit function", "Put @jit under it.")
        self.function, self.configs, self.method = function, configs, method
        self.best: dict[Hashable, tuple[JITImpl, Config]] = {}
        self.variants: dict[Hashable, JITImpl] = {}  # by pass configs
        self.tuning: Tuning | None = None  # of the last search
        functools.update_wrapper(self, function.func)

    @functools.cached_property
    def _shortcuts(self) -> Shortcuts:
        return self.function.make_shortcuts()

    def _configured(self, config: Config) -> tuple[JITImpl, Config]:
        arguments, options = _split(config, self.function.options)
        variant = JITImpl(self.function.source, options)
        return self.variants.setdefault(freeze(options["pass_configs"]), variant), arguments

    def _best(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[JITImpl, Config, bool]:
        """The function and the keywords to call it with, and whether that choice is to last."""
        function = self.function
        given = dict(zip(function.names, args, strict=False)) | kwargs
        launched = [function.names[i] for i in function.run_time or ()]
        tensors = [given.get(name) for name in launched]
        places = [(tuple(getattr(x, "shape", ())), str(getattr(x, "device", ""))) for x in tensors]
        key = freeze((places, {name: value for name, value in given.items() if name not in launched})), settings()
        if key in self.best:
            return *self.best[key], True
        configs = _ask(self.configs, args, kwargs) if callable(self.configs) else self.configs
        # What the caller has fixed is not tuned.
        free = [{name: value for name, value in config.items() if name not in given} for config in configs]
        distinct = list({freeze(config): config for config in free}.values())

        def make(config: Config) -> tuple[JITKernel, list[Any] | None]:
            variant, arguments = self._configured(config)
            kernel = variant.compile(*args, **kwargs, **arguments)
            values = dict(zip(function.names, variant.bind(args, kwargs)[0], strict=True)) if launched else {}
            own = [values.get(parameter.name, MISSING) for parameter in kernel.inputs]
            return kernel, own if launched and not any(each is MISSING for each in own) else None

        config: Config = {}
        if distinct != [{}]:
            result = self.method.search(function.func.__name__, distinct, make, function.run_time is None)
            config, self.tuning = result.config, result.tuning
            if not result.is_final:
                return *self._configured(config), False
        self.best[key] = self._configured(config)
        return *self.best[key], True

    def _general(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._table = self._shortcuts.table
        function, arguments, is_final = self._best(args, kwargs)
        if not is_final:
            return function(*args, **kwargs, **arguments)
        return function.call_and_learn(self._shortcuts, args, kwargs, arguments)

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        function, arguments, _ = self._best(args, kwargs)
        return function.compile(*args, **kwargs, **arguments)


def autotune(configs: Any, **options: Any) -> Callable[[JITImpl], Any]:
    """`configs` is a list of dictionaries of compile-time arguments, or a function of the call that returns one."""
    return lambda function: _Tuned(function, configs, _Method(**options))
