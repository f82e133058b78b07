"""`jit`: a function that is launched on a grid, or called by another."""

import functools
import inspect
import itertools
import operator
import os
import struct
import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from ..capture.function import Parameter, PrimFunc
from ..capture.trace import tracing
from ..capture.values import DType
from ..dependencies import contents_of
from ..errors import PACKAGE, ArgumentError, KernelError, SetupError, TilewrightError, user_position
from ..kernel import JITKernel
from ..redirect_triton import script
from ..shortcuts import Given, Guard, Indexed, Plan, Shortcuts, grid_plan, hold
from ..targets import PassConfigKey, Target
from ..tensors import is_on_npu, rehearsal
from . import arguments, options
from .arguments import Scalar, constant, specialise
from .device import active, target_for
from .dtypes import constexpr, dtype, unwrap
from .language.extension import VECTOR_CORES, SubBlockNeededError, parallel
from .rewrite import rewritten
from .scope import Scope
from .values import TritonTrace, build, current

_EXTENT = Scalar("int32", 1, True)
_ANNOTATIONS = {"i1": "int1", "u1": "int1"} | {
    f"{short}{bits}": f"{long}{bits}" for short, long in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)
}


class KernelParam(NamedTuple):
    num: int
    name: str
    default: Any
    is_constexpr: bool
    do_not_specialize: bool
    dtype: str | None  # of a scalar, if it is annotated with one

    @property
    def has_default(self) -> bool:
        return self.default is not inspect.Parameter.empty


def _describe(number: int, parameter: inspect.Parameter, unspecialised: Sequence[Any]) -> KernelParam:
    annotation = parameter.annotation
    text = annotation.rpartition(".")[2] if isinstance(annotation, str) else ""
    named = annotation if isinstance(annotation, dtype) else dtype.named.get(_ANNOTATIONS.get(text, text))
    return KernelParam(
        number,
        parameter.name,
        parameter.default,
        annotation is constexpr or isinstance(annotation, constexpr) or "constexpr" in text,
        number in unspecialised or parameter.name in unspecialised,
        getattr(named, "long_name", None) if text != "bool" else None,
    )


class KernelInterface:
    run: Callable[..., Any]

    def __init_subclass__(cls) -> None:
        """Libraries derive their own wrappers, and expect each launch to come through their `run`."""
        if "run" in vars(cls) and "_general" not in vars(cls) and "__getitem__" not in vars(cls):
            cls.__getitem__ = KernelInterface.__getitem__  # type: ignore[method-assign]

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return functools.partial(self.run, grid=grid, warmup=False)

    def warmup(self, *args: Any, grid: Any, **kwargs: Any) -> Any:
        return self.run(*args, grid=grid, warmup=True, **kwargs)


class CompiledKernel:
    """One specialisation. It also has the methods of a JITKernel, such as `get_ir` and `report`."""

    def __init__(self, function: "JITFunction", key: Any, target: Target, given: dict[str, Any]) -> None:
        self.function, self.name, self._options = function, function.__name__, given
        started = time.perf_counter()
        threads, self._preferences = (
            options.threads_for(given, target.name),
            options.preferences_for(given, target.name),
        )
        try:
            trace = self._capture(key, False)
        except SubBlockNeededError:
            trace = self._capture(key, True)
        with trace.at(*function.position):
            text, origins = trace.build("finish", self.name, threads)
        self._origins = origins
        self.takes_only_values = all(how == "value" for _, how, _ in origins)
        self._numbers = [number for number, _, _ in origins]
        self.constants_read = list(trace.constants_read.values())
        parameters = [Parameter(f"{how} {number}", DType(name)) for number, how, name in origins]
        configs = options.pass_configs_for(given, target.name)
        configs[PassConfigKey.TL_APPROXIMATE_MATH] = not trace.needs_exact_math
        elapsed = (time.perf_counter() - started) * 1e3
        captured = PrimFunc(self.name, [text], parameters, [], [], elapsed, [[]], {}, "gpu", [text])
        self.kernel = JITKernel(captured, target=str(target), pass_configs=configs)
        self._threads, self._stages = threads, self._preferences.product_stages

    def _capture(self, key: Any, in_sub_blocks: bool) -> TritonTrace:
        function, trace = self.function, TritonTrace()
        trace.is_debugging = bool(self._options.get("debug") or function.debug or os.environ.get("TRITON_DEBUG") == "1")
        *kinds, is_long = key
        numbers = itertools.count().__next__
        with tracing(trace):
            with trace.at(*function.position):
                build("prefer", *self._preferences)
                given = {
                    name: kind.declare(name, numbers) for name, kind in zip(function.arg_names, kinds, strict=True)
                }
                for name, has_extent in zip("xyz", (True, *is_long), strict=True):
                    trace.grid.append(_EXTENT.declare(f"programs_{name}", numbers) if has_extent else 1)
                    if not has_extent:
                        numbers()
                trace.program_ids = build("grid", *trace.grid)
                if in_sub_blocks:
                    trace.sub_block = parallel(VECTOR_CORES, bind_sub_block=True).open()
            function.call_with(given)
            if in_sub_blocks:
                build("leave", [])
        return trace

    def passed(self, values: list[Any]) -> list[Any]:
        """The arguments of the JITKernel."""
        if self.takes_only_values:
            return [values[number] for number in self._numbers]
        beside = next((value for value in values if not isinstance(value, (int, float))), None)
        makers: dict[str, Callable[[int, str], Any]] = {
            "value": lambda number, _: values[number],
            "address": lambda number, _: arguments.address_of(values[number]),
            "anywhere": lambda _, name: arguments.anywhere(beside, name),
        }
        return [makers[how](number, name) for number, how, name in self._origins]

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        given = {name: value for name, value in self._options.items() if name not in self.function.arg_names}
        return functools.partial(self.function.run, grid=grid, warmup=False, **given)

    def export(self, *args: Any, **kwargs: Any) -> None:
        if not self.takes_only_values:
            raise ArgumentError(f"`{self.name}` converts between pointers and integers, so it cannot be exported")
        self.kernel.export(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "kernel"), name)

    def _init_handles(self) -> None:
        """Loading waits for the first launch."""

    @property
    def asm(self) -> dict[str, str]:
        return {"tile_ir": self.kernel.get_ir(), "source": self.kernel.get_kernel_source()}

    @functools.cached_property
    def metadata(self) -> Any:
        # Scripts divide by it.
        shared = max(self.kernel.report()["kernels"][0].get("shared_bytes", 1), 1)
        warps = self._threads // options.WARP
        return SimpleNamespace(name=self.name, num_warps=warps, num_stages=self._stages, num_ctas=1, shared=shared)

    @functools.cached_property
    def n_regs(self) -> int:
        """As NVRTC allots them; without that, as many as a thread may have."""
        most = min(255, 65536 // self._threads)
        try:
            return _registers_in(self.kernel.get_cubins()[0]) or most
        except (ArgumentError, SetupError):
            return most


def _registers_in(cubin: bytes) -> int:
    """From the attributes in an ELF file's `.nv.info` section."""
    nv_info, register_count, has_size = 0x70000000, 0x2F, 4
    start, size, count = struct.unpack_from("<40xQ10xHH", cubin)
    for section in range(count):
        kind, at, length = struct.unpack_from("<4xI16xQQ", cubin, start + section * size)
        end = at + length
        while kind == nv_info and at < end:
            form, attribute, extra = struct.unpack_from("<BBH", cubin, at)
            if attribute == register_count:
                return int(struct.unpack_from("<8xI", cubin, at)[0])
            at += 4 + extra * (form == has_size)
    return 0


class JITFunction(Indexed, KernelInterface):
    def __init__(
        self, fn: Callable[..., Any], do_not_specialize: Sequence[Any] | None = None, debug: bool | None = None
    ) -> None:
        if not hasattr(fn, "__code__"):
            raise KernelError(f"a {type(fn).__name__} cannot be a kernel", "Decorate a function.")
        functools.update_wrapper(self, fn)
        self.__name__: str = fn.__name__
        self.fn, self.debug, self.signature = fn, debug, inspect.signature(fn)
        self.position = fn.__code__.co_filename, fn.__code__.co_firstlineno
        self.params = [
            _describe(*each, do_not_specialize or ()) for each in enumerate(self.signature.parameters.values())
        ]
        self.arg_names = [parameter.name for parameter in self.params]
        self.constexprs = [parameter.num for parameter in self.params if parameter.is_constexpr]
        self._defaults = {parameter.name: parameter.default for parameter in self.params if parameter.has_default}
        self._keywords = options.NAMES | set(self.arg_names)
        self.cache: dict[Any, CompiledKernel] = {}
        self.run_time = [parameter.name for parameter in self.params if not parameter.is_constexpr]
        self._shortcuts = Shortcuts(self.arg_names, self.run_time, reaches_storage=True)
        self._table = self._shortcuts.table
        self.pre_run_hooks: list[Callable[..., Any]] = []

    def __repr__(self) -> str:
        return f"JITFunction({self.fn.__module__}:{self.fn.__qualname__})"

    @property
    def src(self) -> str:
        return inspect.getsource(self.fn)

    def add_pre_run_hook(self, hook: Callable[..., Any]) -> None:
        self.pre_run_hooks.append(hook)

    # In a kernel

    def call_with(self, given: dict[str, Any]) -> Any:
        bound = inspect.BoundArguments(self.signature, given)
        scope = Scope(current(), self.fn.__globals__, {name: unwrap(value) for name, value in given.items()})
        try:
            for cell in self.fn.__closure__ or ():
                scope.trace.depend_on(cell, "", functools.partial(contents_of, cell))
            for helper in filter(inspect.isfunction, given.values()):
                scope.trace.depend_on_all(helper)
            return rewritten(self.fn)[0](scope, *bound.args, **bound.kwargs)
        except (TilewrightError, SubBlockNeededError):
            raise
        except Exception as error:
            raise KernelError(f"{type(error).__name__}: {error}", "", *_position_of(error)) from error

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            current()
        except KernelError:
            raise KernelError(f"`{self.__name__}` is a kernel", f"Launch it: {self.__name__}[grid](...).") from None
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self.call_with(bound.arguments)

    # From the host

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Arguments and options, by name."""
        named = dict(zip(self.arg_names, args, strict=False))
        for name in kwargs.keys() - self._keywords:
            raise options.UnknownOptionError(f"`{name}` is neither a parameter of `{self.__name__}` nor an option")
        if len(args) > len(named) or not named.keys().isdisjoint(kwargs):
            raise ArgumentError(f"`{self.__name__}` takes ({', '.join(self.arg_names)}), each once")
        return {**self._defaults, **named, **kwargs}

    def _kinds_of(self, named: dict[str, Any], values: list[Any], firsts: dict[int, str]) -> list[Any]:
        """Fills in the values to pass, and by position among them, the parameters whose first value is there."""
        kinds: list[Any] = []
        for _, name, _, is_constexpr, is_unspecialised, annotated in self.params:
            if name not in named:
                raise ArgumentError(f"`{self.__name__}` is not given its argument `{name}`")
            value, firsts[len(values)] = named[name], name
            if is_constexpr:
                kinds.append(constant(value))
            elif annotated and isinstance(value, (int, float)):
                values.append(value)
                is_index = annotated in ("int32", "int64") and isinstance(value, int) and not is_unspecialised
                kinds.append(arguments.integer(int(value))._replace(dtype=annotated) if is_index else Scalar(annotated))
            else:
                kinds.append(specialise(value, values, not is_unspecialised))
        return kinds

    def prepare(self, args: Sequence[Any], kwargs: dict[str, Any], grid: Any) -> tuple[CompiledKernel, list[Any]]:
        """The kernel for a launch, and the values to start it with."""
        return self._prepare(self.bind(args, kwargs), grid, {})

    def _prepare(self, named: dict[str, Any], grid: Any, firsts: dict[int, str]) -> tuple[CompiledKernel, list[Any]]:
        values = list[Any]()
        kinds = self._kinds_of(named, values, firsts)
        extents = _extents_of(grid(named) if callable(grid) else grid)
        values += extents
        given = {name: named[name] for name in named.keys() & options.NAMES}
        target = target_for(is_on_npu(next((x for x in values if type(x) not in (int, float, bool)), None)))
        key = (*kinds, (extents[1] != 1, extents[2] != 1))
        whole_key = key, target, str(sorted(given.items())) if given else ""
        compiled = self.cache.get(whole_key)
        if compiled is None or not hold(compiled.constants_read):
            compiled = self.cache[whole_key] = CompiledKernel(self, key, target, given)
        return compiled, values

    def _before_launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if "stream" in kwargs and "stream" not in self.arg_names:
            _check_stream(kwargs.pop("stream"))
        for hook in self.pre_run_hooks:
            hook(*args, **kwargs)

    def _general(self, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any) -> Any:
        return self.launch_and_learn(self._shortcuts, args, kwargs, grid, {}, [])

    def launch_and_learn(
        self,
        shortcuts: Shortcuts,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        grid: Any,
        added: dict[str, Any],
        guards: list[Guard],
    ) -> CompiledKernel | None:
        """`added` holds keywords that the caller's own arguments settle, for as long as the guards hold."""
        if rehearsal.outputs_of:
            return None
        every, extents = added | kwargs, grid
        self._before_launch(args, every)
        firsts: dict[int, str] = {}

        def find_extents(named: dict[str, Any]) -> Any:
            nonlocal extents
            extents = grid(named) if callable(grid) else grid
            return extents

        compiled, values = self._prepare(self.bind(args, every), find_extents, firsts)
        _, plan_from = compiled.kernel.launch(tuple(compiled.passed(values)), {})

        def named_origins() -> dict[str, Any]:
            positional, keywords = shortcuts.origins(args, kwargs)
            return self.bind(positional, added | keywords)

        def plan() -> Plan | None:
            named, origins, first_extent = named_origins(), list(values), len(values) - 3
            for position, name in firsts.items():
                if position < first_extent and isinstance(named[name], Given):
                    origins[position] = named[name]
            for axis in range(len(extents)):
                origins[first_extent + axis] = Given(len(args) + len(kwargs) + axis)
            made = plan_from(tuple(compiled.passed(origins)), {}) if compiled.takes_only_values else None
            return made and made._replace(value=compiled)

        if every.keys() >= kwargs.keys():  # a stream has to be checked each time
            guards = [*guards, (self.pre_run_hooks.__len__, 0)]
            if callable(grid):
                shortcuts.learn(args, kwargs, lambda: grid_plan(named_origins()), guards, grid)
            guards += [*compiled.constants_read, (_is_for_ascend, script.is_for_ascend)]
            shortcuts.learn(args, kwargs, plan, guards, extents)
        return compiled

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if not warmup:
            return Indexed.__getitem__(self, grid)(*args, **kwargs)
        self._before_launch(args, kwargs)
        return self.prepare(args, kwargs, grid)[0]


_is_for_ascend = functools.partial(getattr, script, "is_for_ascend")


def _check_stream(stream: int | None) -> None:
    if stream is not None and stream != active.get_current_stream():
        raise ArgumentError("a kernel runs on PyTorch's current stream", "Make this stream the current one.")


def _extents_of(grid: Any) -> list[int]:
    try:
        extents = [operator.index(extent) for extent in grid]
    except TypeError:
        extents = []
    if not 1 <= len(extents) <= 3 or not all(0 <= extent < 1 << 31 for extent in extents):
        raise ArgumentError(f"a grid is one to three counts, each below 2^31, not {grid!r}")
    return extents + [1] * (3 - len(extents))


def _position_of(error: BaseException) -> tuple[str, int]:
    """The innermost line of the user's that it passed through."""
    position, step = user_position(), error.__traceback__
    while step is not None:
        file = step.tb_frame.f_code.co_filename
        position = position if file.startswith((PACKAGE, inspect.__file__)) else (file, step.tb_lineno)
        step = step.tb_next
    return position


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    do_not_specialize: Sequence[Any] | None = None,
    do_not_specialize_on_alignment: Sequence[Any] | None = None,
    debug: bool | None = None,
    noinline: bool | None = None,
    version: Any = None,
    repr: Any = None,
    launch_metadata: Any = None,
) -> Any:
    if fn is None:
        return functools.partial(JITFunction, do_not_specialize=do_not_specialize, debug=debug)
    return JITFunction(fn, do_not_specialize, debug)
