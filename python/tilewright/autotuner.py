"""Tries each configuration in turn, on copies of the inputs, and keeps the fastest that is right.

Where there is no clock for the target, only the host's, the first that is right is kept.
"""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .errors import ArgumentError, KernelError
from .jit import JITImpl, freeze
from .kernel import JITKernel
from .profiler import HostTimeWarning, TensorSupplyType
from .tensors import MISSING, duplicate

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
    latency: float
    ref_latency: float | None


@dataclass
class _Trial:
    """How a candidate is checked and timed."""

    warmup: float = 25
    rep: float = 100
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    ref_prog: Callable[..., Any] | None = None
    supply_prog: Callable[..., Any] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0
    skip_check: bool = False
    manual_check_prog: Callable[..., Any] | None = None
    # These shorten upstream's search, and change nothing here.
    early_stop: bool = False
    early_stop_factor: float = 0
    do_not_specialize: Sequence[str] = ()
    timeout: float = 0
    cache_input_tensors: bool = False
    backend: str = "event"

    def inputs(self, kernel: JITKernel, own: Sequence[Any] | None) -> Sequence[Any]:
        if _given.inputs is not None:
            return _given.inputs
        if self.supply_prog is not None:
            return list(self.supply_prog(kernel.inputs))
        return kernel.get_profiler(self.supply_type)._get_inputs() if own is None else own

    def check(self, kernel: JITKernel, inputs: Sequence[Any]) -> None:
        if self.ref_prog is None or self.skip_check:
            return
        if self.manual_check_prog is not None:
            kernel.get_profiler().manual_assert_close(self.ref_prog, inputs, self.manual_check_prog)
        else:
            kernel.get_profiler().assert_allclose(
                self.ref_prog, inputs, self.atol, self.rtol, self.max_mismatched_ratio
            )

    def time(self, kernel: JITKernel, program: Callable[..., Any], inputs: Sequence[Any]) -> tuple[float, bool]:
        """Milliseconds, and whether they are only the host's."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", HostTimeWarning)
            copies = [duplicate(tensor) for tensor in inputs]
            latency = kernel.get_profiler().do_bench(program, self.warmup, self.rep, input_tensors=copies)
        return latency, any(warning.category is HostTimeWarning for warning in caught)

    def search(
        self, configs: Sequence[Config], make: Callable[[Config], tuple[JITKernel, Sequence[Any] | None]]
    ) -> AutotuneResult:
        best: AutotuneResult | None = None
        failure: Exception = ArgumentError("there are no configurations to try")
        for config in configs:
            try:
                kernel, own = make(config)
                inputs = self.inputs(kernel, own)
                self.check(kernel, inputs)
            except (KernelError, AssertionError) as error:
                # Not fitting the chip is routine; a wrong result is not.
                if isinstance(error, AssertionError):
                    warnings.warn(f"the configuration {config} is skipped: {error}", stacklevel=3)
                failure = error
                continue
            latency, on_host = self.time(kernel, kernel, inputs)
            if best is None or latency < best.latency:
                best, best_inputs = AutotuneResult(kernel, config, latency, None), inputs
            if on_host:
                warnings.warn("only the host's time is known, so nothing was tuned", HostTimeWarning, stacklevel=3)
                break
        if best is None:
            failure.add_note(f"None of the {len(configs)} configurations could be used.")
            raise failure
        if self.ref_prog is not None:
            best.ref_latency, _ = self.time(best.kernel, self.ref_prog, best_inputs)
        best.kernel.config, best.kernel.latency, best.kernel.ref_latency = best.config, best.latency, best.ref_latency
        return best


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
        self.trial = _Trial()

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Sequence[Config]) -> "AutoTuner":
        return cls(kernel, configs)

    def set_compile_args(self, **options: Any) -> "AutoTuner":
        self.options = options
        return self

    def set_profile_args(self, **options: Any) -> "AutoTuner":
        self.trial = _Trial(**options)
        return self

    def run(self, warmup: float | None = None, rep: float | None = None, **_: Any) -> AutotuneResult:
        self.trial.warmup, self.trial.rep = warmup or self.trial.warmup, rep or self.trial.rep

        def make(config: Config) -> tuple[JITKernel, None]:
            arguments, options = _split(config, self.options)
            return JITKernel(self.kernel(**arguments), **options), None

        return self.trial.search(self.configs, make)

    __call__ = run


def _ask(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function that cannot take the call's arguments takes them as a tuple and a dictionary."""
    import inspect

    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return function(args, kwargs)
    return function(*args, **kwargs)


class _Tuned:
    """A @jit function whose tunable arguments are filled in, once for each set of the others."""

    def __init__(self, function: JITImpl, configs: Any, trial: _Trial) -> None:
        if not isinstance(function, JITImpl):
            raise ArgumentError("@autotune needs a @jit function", "Put @jit under it.")
        self.function, self.configs, self.trial = function, configs, trial
        self.best: dict[Hashable, tuple[JITImpl, Config]] = {}
        self.variants: dict[Hashable, JITImpl] = {}  # by pass configs
        functools.update_wrapper(self, function.func)

    def _configured(self, config: Config) -> tuple[JITImpl, Config]:
        arguments, options = _split(config, self.function.options)
        variant = JITImpl(self.function.source, options)
        return self.variants.setdefault(freeze(options["pass_configs"]), variant), arguments

    def _best(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[JITImpl, Config]:
        function = self.function
        given = dict(zip(function.names, args, strict=False)) | kwargs
        launched = [function.names[i] for i in function.run_time or ()]
        shapes = [tuple(getattr(given.get(name), "shape", ())) for name in launched]
        key = freeze((shapes, {name: value for name, value in given.items() if name not in launched}))
        if key not in self.best:
            configs = _ask(self.configs, args, kwargs) if callable(self.configs) else self.configs
            # What the caller has fixed is not tuned.
            free = [{name: value for name, value in config.items() if name not in given} for config in configs]
            distinct = list({freeze(config): config for config in free}.values())

            def make(config: Config) -> tuple[JITKernel, list[Any] | None]:
                variant, arguments = self._configured(config)
                kernel = variant.compile(*args, **kwargs, **arguments)
                own = [given.get(parameter.name, MISSING) for parameter in kernel.inputs]
                return kernel, own if launched and not any(each is MISSING for each in own) else None

            self.best[key] = self._configured({} if distinct == [{}] else self.trial.search(distinct, make).config)
        return self.best[key]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function, arguments = self._best(args, kwargs)
        return function(*args, **kwargs, **arguments)

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        function, arguments = self._best(args, kwargs)
        return function.compile(*args, **kwargs, **arguments)


def autotune(configs: Any, **options: Any) -> Callable[[JITImpl], Any]:
    """`configs` is a list of dictionaries of compile-time arguments, or a function of the call that returns one."""
    return lambda function: _Tuned(function, configs, _Trial(**options))
