"""Compiled kernels."""

import functools
import json
import operator
import os
import shlex
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from . import _core
from .capture.function import Parameter, PrimFunc
from .capture.values import TensorType
from .errors import ArgumentError, TilewrightError
from .shortcuts import Called, Given, Guard, Plan, Shortcuts
from .targets import NAMES, PassConfigKey, PassContext, Target, choose_target, flag_words, kernel_options
from .tensors import (
    EXPORTERS,
    Extents,
    allocate_like,
    allocator_of,
    as_declared,
    bytes_as_pairs,
    default_model,
    is_on_npu,
    is_torch,
    pairs_as_bytes,
    rehearsal,
    spoil,
    stream_of,
)

if TYPE_CHECKING:
    from .explanation import Explanation
    from .profiler import Profiler, TensorSupplyType
    from .tuning import Tuning


class _SimulatedClock(threading.local):
    """The simulated time of this thread's launches so far."""

    microseconds = 0.0


simulated_clock = _SimulatedClock()


def _tensor_indices(function: PrimFunc, given: int | Iterable[int] | None, option: str) -> list[int]:
    count = len(function.params) - len(function.scratch)
    indices = [given] if isinstance(given, int) else list(given or ())
    for index in indices:
        if not -count <= index < count or not isinstance(function.params[index % count].type, TensorType):
            raise ArgumentError(f"`{option}` {index} is not a tensor among the {count} parameters of `{function.name}`")
    return [index % count for index in indices]


def _is_packed(parameter: Parameter) -> bool:
    return isinstance(parameter.type, TensorType) and parameter.type.is_packed


class JITKernel(Called):
    """Call it with a tensor or a number for each parameter that is not an output. It returns the outputs."""

    observers: ClassVar[list[Callable[["JITKernel"], None]]] = []  # told of each compilation and first launch

    # Set by the autotuner.
    config: dict[str, Any] | None = None
    latency: float | None = None
    ref_latency: float | None = None
    tuning: "Tuning | None" = None

    def __init__(
        self,
        func: PrimFunc,
        out_idx: int | Iterable[int] | None = None,
        execution_backend: str | None = None,
        target: Any = None,
        target_host: Any = None,
        verbose: bool | None = None,
        pass_configs: dict[str, Any] | None = None,
        compile_flags: Any = None,
        workspace_idx: int | Iterable[int] | None = None,
        platform: str | None = None,
    ) -> None:
        if not isinstance(func, PrimFunc):
            raise ArgumentError(f"a {type(func).__name__} cannot be compiled", "Pass a @T.prim_func.")
        self.prim_func, self.params = func, func.params
        if func.outputs and out_idx is not None:
            raise ArgumentError(
                "`out_idx` is for kernels that return nothing", "Leave it out: T.empty names the outputs."
            )
        self.out_idx = func.outputs or _tensor_indices(func, out_idx, "out_idx")
        self.pass_configs = {**PassContext.current().config, **func.pass_configs, **(pass_configs or {})}
        if compile_flags:
            key = PassConfigKey.TL_DEVICE_COMPILE_FLAGS
            self.pass_configs[key] = shlex.join(flag_words(self.pass_configs.get(key)) + flag_words(compile_flags))
        self._allocated = sorted({*self.out_idx, *func.scratch, *_tensor_indices(func, workspace_idx, "workspace_idx")})
        self.inputs = [parameter for i, parameter in enumerate(func.params) if i not in self._allocated]
        self._tensors = [i for i, parameter in enumerate(self.inputs) if isinstance(parameter.type, TensorType)]
        types = [func.params[i].type for i in self._allocated]
        extents = [each for type in types for part in ("shape", "strides") for each in getattr(type, part) or ()]
        self._is_static = all(isinstance(extent, int) for extent in extents)
        names = [parameter.name for parameter in self.inputs]
        self._shortcuts = Shortcuts(names, names)
        self._table = self._shortcuts.table
        self._packed = [i for i, parameter in enumerate(func.params) if _is_packed(parameter)]
        self._described: list[Any] = []
        self._has_run = False
        self._asked = choose_target(target)
        usual = "cuda" if func.dialect == "gpu" else f"ascend-{func.dialect}"
        self._compile(self._asked._replace(name=usual) if self._asked.name == "auto" else self._asked)

    def _compile(self, target: Target) -> None:
        self.target = target
        self._kernels, self._compile_ms = [], []
        for text in self.prim_func.texts_for(self.pass_configs):
            started = time.perf_counter()
            options = kernel_options(self.pass_configs)
            self._kernels.append(_core.Kernel(text, NAMES.index(target.name), target.arch, **options))
            self._compile_ms.append((time.perf_counter() - started) * 1e3)
        self._compile_ms[0] += self.prim_func.capture_ms
        self._notify()

    def _notify(self) -> None:
        for observer in self.observers:
            observer(self)

    def _general(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result, plan_from = self.launch(args, kwargs)
        self._shortcuts.learn(args, kwargs, lambda: plan_from(*self._shortcuts.origins(args, kwargs)))
        return result

    def adapt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """A call's arguments as the compiled kernels take them, one for each input."""
        if self.prim_func.dialect == "a2" and self._allocated == list(range(len(self.inputs), len(args))):
            args = args[: len(self.inputs)]  # that dialect lets a caller pass the last outputs, and ignores them
        if kwargs or len(args) != len(self.inputs):
            args = self._by_position(args, kwargs)
        if (
            not self._has_run
            and self._asked.name == "auto"
            and self.target.name == "cuda"
            and any(map(is_on_npu, args))
        ):
            self._compile(Target("ascend-a2"))
        if self.prim_func.dialect == "a2":
            args = tuple(map(as_declared, args, [parameter.shape for parameter in self.inputs]))
        if self._packed:
            args = tuple(
                pairs_as_bytes(arg) if _is_packed(of) else arg for arg, of in zip(args, self.inputs, strict=True)
            )
        return args

    def launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Callable[..., Plan | None]]:
        """The general path. Gives the result, and what makes a plan from the origins of these arguments."""
        inputs = self.adapt(args, kwargs)
        if rehearsal.outputs_of:
            return self._result(rehearsal.outputs_of(self, inputs)), lambda *_: None
        arguments = self._with_outputs(inputs) if self._allocated else list(inputs)
        simulated = [kernel.launch(arguments, EXPORTERS, stream_of) for kernel in self._kernels]
        simulated_clock.microseconds += sum(filter(None, simulated))
        if not self._has_run:
            self._has_run = True
            self._notify()

        def plan_from(origins: tuple[Any, ...], named: dict[str, Any]) -> Plan | None:
            count = len(inputs)
            is_unchanged = all(map(operator.is_, inputs, self._by_position(args[:count], kwargs)))
            is_plain = is_unchanged and not self._packed and not any(simulated)
            return self._plan(self._by_position(origins[:count], named), arguments) if is_plain else None

        return self._result(arguments), plan_from

    def _result(self, arguments: Any) -> Any:
        outputs = [bytes_as_pairs(arguments[i]) if i in self._packed else arguments[i] for i in self.out_idx]
        return outputs[0] if len(outputs) == 1 else outputs or None

    def layout(self, parameter: int) -> list[str]:
        """As tw_kernel_layout."""
        return self._kernels[0].layout(parameter).splitlines()

    @functools.cached_property
    def _is_predictable(self) -> bool:
        """Whether the layouts of the inputs settle those of the outputs."""
        return self._is_static or not any("argument" in each for i in self._allocated for each in self.layout(i))

    def _plan(self, origins: Sequence[Any], arguments: list[Any]) -> Plan | None:
        if not self._is_predictable or not all(isinstance(origin, (Given, int, float)) for origin in origins):
            return None
        steps: list[Any] = [origin.number if isinstance(origin, Given) else (origin,) for origin in origins]
        guards: list[Guard] = []
        for i in self._allocated:
            made = arguments[i]
            if not self._tensors or not is_torch(made) or (made.is_cpu and i not in self.out_idx):
                return None
            step, guards = allocator_of(made)
            steps.insert(i, step)
        return Plan(tuple(self._kernels), tuple(steps), tuple(self.out_idx), guards=tuple(guards))

    def simulate(
        self, *args: Any, timing_only: bool = False, trace_path: str | None = None, cross_core_cycles: int = 0
    ) -> float | None:
        """Launches, and returns the simulated time in microseconds, or None if no timing model ran."""
        arguments = self._with_outputs(self._by_position(args, {}))
        options = timing_only, trace_path, cross_core_cycles
        times = [kernel.launch(arguments, EXPORTERS, stream_of, options) for kernel in self._kernels]
        return None if None in times else sum(filter(None, times))

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        names = [parameter.name for parameter in self.inputs]
        if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
            given = ", ".join([f"{len(args)} by position", *(f"`{name}`" for name in kwargs)])
            raise ArgumentError(f"`{self.prim_func.name}` takes ({', '.join(names)}), but was given {given}")
        return (*args, *(kwargs[name] for name in names[len(args) :]))

    def _with_outputs(self, args: tuple[Any, ...]) -> list[Any]:
        arguments, described = list(args), self._described or self.describe_outputs(args)
        if self._is_static:
            self._described = described
        models = [args[i] for i in self._tensors] or [default_model(self.target.name)]
        for i, shape, strides in described:
            arguments.insert(i, allocate_like(models, shape, strides, self.params[i].dtype))
            if i not in self.out_idx:
                spoil(arguments[i])
        return arguments

    def describe_outputs(self, args: Sequence[Any]) -> list[tuple[int, Extents, Extents]]:
        """For each tensor that a call allocates, in order: its place among the parameters, shape and strides."""
        arguments = list(args)
        for i in self._allocated:
            arguments.insert(i, None)
        described = self._kernels[0].describe_outputs(arguments, EXPORTERS)
        return [(i, *described[i]) for i in self._allocated]

    def saved(self) -> list[bytes]:
        """Each kernel's IR and options, for another process."""
        return [kernel.save([], False) for kernel in self._kernels]

    @property
    def reach(self) -> int:
        """As tw_kernel_reach."""
        return max(kernel.reach() for kernel in self._kernels)

    def written_inputs(self) -> list[int]:
        """The positions of the arguments that a call may change."""
        flags = [any(each) for each in zip(*(kernel.written() for kernel in self._kernels), strict=True)]
        given = [flag for i, flag in enumerate(flags) if i not in self._allocated]
        return [i for i, flag in enumerate(given) if flag]

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        return "\n".join(kernel.source() for kernel in self._kernels)

    @property
    def kernel_source(self) -> str:
        return self.get_kernel_source()

    def get_ir(self, after: str | None = None) -> str:
        """The text IR as captured, or after the named pass."""
        return "\n".join(kernel.ir(after) for kernel in self._kernels)

    def get_cubins(self) -> list[bytes]:
        """Compiles each CUDA kernel with NVRTC. Needs no GPU."""
        return [kernel.cubin() for kernel in self._kernels]

    def export(self, path: str | os.PathLike[str], name: str | None = None, archs: Sequence[str] | None = None) -> None:
        """Writes a C header, and C source or a shared library as `path` ends in .c or .so. The function is named after
        the file. A CUDA kernel is built for `archs`, or else for its target's or this machine's GPUs."""
        from .export import export

        export(self._kernels, self.target, Path(path), name, archs)

    export_library = export

    def get_tuner_result(self) -> dict[str, Any]:
        clock = self.tuning and self.tuning.clock
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency, "clock": clock}

    def get_profiler(self, tensor_supply_type: "TensorSupplyType | None" = None) -> "Profiler":
        from .profiler import Profiler, TensorSupplyType

        return Profiler(self, tensor_supply_type or TensorSupplyType.Auto)

    def report(self) -> dict[str, Any]:
        """What the compiler decided, and what the launches so far took: one entry for each T.Kernel."""
        entries = []
        for kernel, elapsed, dropped in zip(self._kernels, self._compile_ms, self.prim_func.fallbacks, strict=True):
            entry = json.loads(kernel.report())
            entries.append({**entry, "compile_ms": elapsed, "fallbacks": dropped + entry["fallbacks"]})
        return {"kernels": entries}

    def explain(self) -> "Explanation":
        """What limits the kernel and what to try: text when printed, and a page in a notebook."""
        from .explanation import Explanation, facts_of

        parts = zip(self._kernels, self.prim_func.fallbacks, strict=True)
        return Explanation([facts_of(kernel.explain(), dropped, self.config) for kernel, dropped in parts])


def compile(func: PrimFunc, *args: Any, **kwargs: Any) -> JITKernel:
    """Takes the arguments of JITKernel."""
    return JITKernel(func, *args, **kwargs)


def lower(func_or_mod: PrimFunc, target: Any = "auto", *_: Any, **__: Any) -> JITKernel:
    """The result's `kernel_source` is the emitted source. As with `compile`, no device is touched before a call."""
    return JITKernel(func_or_mod, target=target)


def in_threads(make: Callable[[Any], JITKernel], items: Iterable[Any], workers: int | None, lenient: bool) -> list[Any]:
    def attempt(item: Any) -> JITKernel | None:
        try:
            return make(item)
        except TilewrightError:
            if not lenient:
                raise
            return None

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(attempt, items))


def par_compile(
    funcs: Iterable[PrimFunc], *args: Any, num_workers: int | None = None, ignore_error: bool = False, **kwargs: Any
) -> list[Any]:
    return in_threads(lambda func: JITKernel(func, *args, **kwargs), funcs, num_workers, ignore_error)
