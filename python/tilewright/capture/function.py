"""Kernel functions and macros.

A parameter gets its type from the signature, or from an annotation in the body. The body's may mention T.const
symbols, which must be numbers by the time the kernel is built: so a first run goes only as far as the annotations, to
learn which tensor's shape gives each symbol, and a second run builds the kernel.
"""

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from ..errors import KernelError
from ..targets import PassConfigKey
from .packed import seen_as, stored
from .rewrite import rewrite
from .scope import Scope
from .trace import Trace, Value, current, tracing
from .values import Buffer, DType, Expr, Size, TensorType, Variable


class Ref:
    """Marks a macro's parameter as passed by reference."""


class Pointer(Value):
    """A parameter that has not been given its type yet."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise KernelError(f"`{self.name}` has no type", f"Annotate it: `{self.name}: T.Tensor(shape, dtype)`.")

    __getitem__ = __setitem__ = operand = _refuse


class Parameter(NamedTuple):
    name: str
    type: TensorType | DType

    @property
    def shape(self) -> tuple[Any, ...]:
        return getattr(self.type, "shape", ())

    @property
    def dtype(self) -> DType:
        return self.type.dtype if isinstance(self.type, TensorType) else self.type


@dataclass
class PrimFunc:
    """A captured function: the text IR of each of its kernels, which share its parameters."""

    name: str
    texts: list[str]
    params: list[Parameter]
    outputs: list[int]  # what the function returns, as indices of parameters
    scratch: list[int]  # allocated like outputs, and not returned
    capture_ms: float
    fallbacks: list[list[dict[str, Any]]]
    pass_configs: dict[str, Any]
    dialect: str
    manual_texts: list[str]  # for when automatic scheduling is off

    def texts_for(self, pass_configs: dict[str, Any]) -> list[str]:
        return self.texts if pass_configs.get(PassConfigKey.TL_ENABLE_AUTO_SCHEDULE, True) else self.manual_texts

    def script(self) -> str:
        return "\n".join(self.texts)

    __str__ = script

    def show(self) -> None:
        print(self)


class _SignatureKnownError(Exception):
    pass


def _outer_names(function: Callable[..., Any], frame: FrameType | None) -> dict[str, Any]:
    """Under `from __future__ import annotations`, a function closes over nothing for its annotations' sake."""
    postponed = function.__code__.co_flags & 0x1000000
    if not postponed or frame is None or frame.f_locals is frame.f_globals:
        return {}
    return {name: value for name, value in frame.f_locals.items() if name.isidentifier() and "·" not in name}


class Source:
    """A function of the user's, rewritten when it is first needed."""

    def __init__(self, function: Callable[..., Any], definer: FrameType | None) -> None:
        if not hasattr(function, "__code__"):
            raise KernelError(f"a {type(function).__name__} cannot be a kernel", "Decorate a function.")
        self.function = function
        self.outer_names = _outer_names(function, definer)
        code = function.__code__
        self.names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    @functools.cached_property
    def rewritten(self) -> Any:
        return rewrite(self.function, self.outer_names)

    def annotation(self, name: str) -> Any:
        given = self.function.__annotations__.get(name)
        if type(given) is str:
            return eval(given, self.function.__globals__, self.outer_names)
        return given

    def run(self, trace: Trace, arguments: dict[str, Any], *more: Any) -> Any:
        rest = dict(arguments)
        positional = [rest.pop(name) for name in self.names[: self.function.__code__.co_argcount]]
        return self.rewritten[0](Scope(trace), *positional, *more, **rest)


def is_run_time(annotation: Any) -> bool:
    """Whether a parameter so annotated is passed at launch."""
    is_bare_tensor = getattr(annotation, "makes_tensor_types", False) or annotation is Pointer
    return is_bare_tensor or isinstance(annotation, (TensorType, DType))


class Capture:
    """One run of a kernel function. With `constants` None it only learns where each T.const comes from."""

    def __init__(self, source: Source, constants: dict[str, int] | None) -> None:
        self.source, self.constants = source, constants
        self.trace = Trace()
        self.trace.function = self
        self.pending: set[str] = set()
        self.declared: dict[str, tuple[Value, TensorType | DType]] = {}
        self.allocated: list[tuple[Buffer, TensorType, bool]] = []
        self.symbols: dict[str, Size] = {}
        self.pass_configs: dict[str, Any] = {}
        self.fallbacks: list[list[dict[str, Any]]] = []

    def constant(self, name: str, dtype: DType) -> Any:
        if self.constants is None:
            return self.symbols.setdefault(name, Size(name, dtype))
        if name not in self.constants:
            raise KernelError(
                f"T.const `{name}` has no value",
                f"In a @jit function, make it, by itself, an extent or stride of a tensor, or pass `{name}=`.",
            )
        value = self.constants[name]
        return int(value) if dtype == "int32" and isinstance(value, Integral) else dtype(value)

    def declare(self, parameter: Any, annotation: Any) -> Any:
        if not isinstance(annotation, (TensorType, DType)):
            return parameter
        if not isinstance(parameter, Pointer) or parameter.name in self.declared:
            raise KernelError("only a parameter that has no type yet can be given one", "Annotate each one once.")
        if isinstance(annotation, DType):
            value = self.trace.build("scalar", parameter.name, annotation, False)
        else:
            value = self.trace.build("tensor", parameter.name, annotation.dtype, annotation.shape, annotation.strides)
        self.declared[parameter.name] = value, annotation
        self.pending.discard(parameter.name)
        if not self.pending:
            self.signature_ends()
        return value if isinstance(annotation, DType) else seen_as(value, annotation.element)

    def signature_ends(self) -> None:
        if self.constants is None:
            raise _SignatureKnownError

    def allocate(self, type: TensorType, is_returned: bool) -> Any:
        buffer: Buffer = self.trace.build("tensor", None, type.dtype, type.shape, None)
        self.allocated.append((buffer, type, is_returned))
        return seen_as(buffer, type.element)

    def kernel_ends(self) -> None:
        self.fallbacks.append(self.trace.fallbacks)
        self.trace.fallbacks = []

    def _run(self, given: dict[str, Any]) -> Any:
        arguments = dict(given)
        self.pending = {name for name in self.source.names if name not in given}
        for name in [name for name in self.source.names if name in self.pending]:
            with self.trace.at(self.source.function.__code__.co_filename, self.source.rewritten[1].lines[name]):
                arguments[name] = self.declare(Pointer(name), self.source.annotation(name))
        try:
            with tracing(self.trace):
                return self.source.run(self.trace, arguments)
        except NameError as error:
            raise _at_raise(error) from None

    def learn(self, given: dict[str, Any]) -> list[tuple[str, str, str, int]]:
        """For each T.const that a tensor gives: its name, the tensor's, "shape" or "strides", and the axis."""
        with contextlib.suppress(_SignatureKnownError):
            self._run(given)
        found: dict[str, tuple[str, str, str, int]] = {}
        for tensor, (_, type) in self.declared.items():
            for part in ("shape", "strides"):
                for axis, item in enumerate(getattr(type, part, None) or ()):
                    if isinstance(item, Size) and self.symbols.get(item.name) is item:
                        found.setdefault(item.name, (item.name, tensor, part, axis))
        return list(found.values())

    def build(self, given: dict[str, Any], started: float) -> PrimFunc:
        """`given` holds the compile-time arguments."""
        result = self._run(given)
        code = self.source.function.__code__
        declared = [(name, *self.declared[name]) for name in self.source.names if name in self.declared]
        every = declared + [(repr(buffer), buffer, type) for buffer, type, _ in self.allocated]
        index = {id(buffer): len(declared) + i for i, (buffer, _, _) in enumerate(self.allocated)}
        returned = () if result is None else result if isinstance(result, (tuple, list)) else (result,)
        names = {repr(buffer): index[id(buffer)] for buffer, _, _ in self.allocated}
        with self.trace.at(code.co_filename, code.co_firstlineno):
            outputs = [index.get(id(stored(value)), -1) for value in returned]
            wanted = {index[id(buffer)] for buffer, _, is_returned in self.allocated if is_returned}
            if set(outputs) != wanted:
                listed = ", ".join(f"`{name}`" for name, i in names.items() if i in wanted) or "none"
                raise KernelError(
                    f"a kernel function returns every T.empty tensor and nothing else; here those are: {listed}",
                    "Allocate scratch space with T.alloc_global.",
                    code.co_filename,
                    code.co_firstlineno,
                )
            texts = self.trace.build("finish", code.co_name, [value for _, value, _ in every])
        parameters = [Parameter(name, type) for name, _, type in every]
        scratch = sorted(set(index.values()) - wanted)
        manual_texts = texts
        if self.trace.has_own_sync and not self.trace.keeps_own_sync:
            again = Capture(self.source, self.constants)
            again.trace.keeps_own_sync = True
            manual_texts = again.build(given, started).texts
        elapsed = (time.perf_counter() - started) * 1e3
        return PrimFunc(
            code.co_name,
            texts,
            parameters,
            outputs,
            scratch,
            elapsed,
            self.fallbacks,
            self.pass_configs,
            self.trace.dialect,
            manual_texts,
        )


def _at_raise(error: Exception) -> KernelError:
    step = error.__traceback__
    assert step is not None
    while step.tb_next:
        step = step.tb_next
    made = KernelError(str(error), "Define it before this line.", step.tb_frame.f_code.co_filename, step.tb_lineno)
    return made.with_traceback(error.__traceback__)


def prim_func(function: Callable[..., Any] | None = None, **_: Any) -> Any:
    """Captures a function whose parameters are all passed at launch."""
    if function is None:
        return prim_func
    started = time.perf_counter()
    return Capture(Source(function, sys._getframe(1)), {}).build({}, started)


class Macro:
    """A function that is inlined into the kernel that calls it."""

    def __init__(self, function: Callable[..., Any], definer: FrameType | None) -> None:
        self.source = Source(function, definer)
        functools.update_wrapper(self, function)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        scope = Scope(current())
        names = self.source.names[: self.source.function.__code__.co_argcount]
        positional = [self._pass(scope, name, value) for name, value in zip(names, args, strict=False)]
        keywords = {name: self._pass(scope, name, value) for name, value in kwargs.items()}
        return self.source.rewritten[0](scope, *positional, *args[len(names) :], **keywords)

    def _pass(self, scope: Scope, name: str, value: Any) -> Any:
        annotation = self.source.function.__annotations__.get(name)
        by_reference = annotation is Ref or (type(annotation) is str and annotation.split(".")[-1] in ("Ref", "Var"))
        if by_reference and not isinstance(value, (Buffer, Variable)):
            variable = Variable(value)
            variable.read()
            return variable
        if by_reference or not isinstance(value, Expr):
            return value
        return scope.bind(name, value.read() if isinstance(value, Variable) else value)


def macro(function: Callable[..., Any] | None = None) -> Any:
    return macro if function is None else Macro(function, sys._getframe(1))
