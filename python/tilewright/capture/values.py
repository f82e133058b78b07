"""The objects that stand for run-time numbers and buffers. They only pass operations on; the builder types them.

Shapes and layouts are written where no kernel is being traced. There an expression is a `Formula`, which is built
each time that a kernel uses it.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from ..errors import KernelError
from .packed import BYTES_OF, FLOAT4, halved, in_bytes
from .trace import Trace, Value, active, current

_ALIASES = {
    "float": "float32",
    "tfloat32": "float32",
    "half": "float16",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "handle": "int64",
    "Pointer": "int64",
    "float8_e4m3": "float8_e4m3fn",
    "e4m3_float8": "float8_e4m3fn",
    "e5m2_float8": "float8_e5m2",
}


class DType(str):
    """An element type. It is its own name, and calling it converts a value."""

    __slots__ = ()

    def __new__(cls, given: Any) -> "DType":
        name = given.__name__ if isinstance(given, type) else str(given).removeprefix("torch.")
        return super().__new__(cls, _ALIASES.get(name, name))

    def __call__(self, value: Any = None) -> Any:
        return Size("size", self) if value is None else apply("cast", self, _number(value))

    @property
    def bits(self) -> int:
        return 8 if self == "bool" else int(self.split("_")[0].lstrip("bfloatuin"))

    @property
    def bytes(self) -> int:
        return self.bits // 8

    itemsize = bytes

    def as_torch(self) -> Any:
        import torch

        return getattr(torch, self)


def _number(value: Any) -> Any:
    return float(value) if isinstance(value, str) else value


def _has_symbols(operand: Any) -> bool:
    return isinstance(operand, Symbol) or (isinstance(operand, Formula) and any(map(_has_symbols, operand.operands)))


class _Folded(int):
    """Upstream gives a constant here, which scripts unwrap."""

    __slots__ = ()
    value = property(int)


def apply(action: str, *operands: Any) -> Any:
    """An action without effects, which needs no kernel."""
    if active.trace is not None:
        return active.trace.build(action, *operands)
    formula = Formula(action, operands)
    if any(isinstance(operand, _Built) for operand in operands) or _has_symbols(formula):
        return formula
    folded = Trace().build(action, *operands)
    return formula if isinstance(folded, Value) else _Folded(folded) if type(folded) is int else folded


def _operator(name: str, swapped: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if other is None or isinstance(other, (str, tuple, list)):
            return NotImplemented
        return apply("binary", name, other, self) if swapped else apply("binary", name, self, other)

    return method


def power(base: Any, exponent: Any) -> Any:
    """A whole exponent multiplies, so that it suits integers and negative bases."""
    if not isinstance(exponent, int) or not 0 <= exponent <= 64:
        return apply("binary", "pow", base, exponent)
    if exponent < 2:
        return base if exponent else apply("cast", apply("dtype", base), 1)
    half = power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


class Expr(Value):
    """A run-time number."""

    __slots__ = ()
    __hash__ = Value.__hash__

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floor_div"), _operator("floor_div", True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __pow__, __rpow__ = power, _operator("pow", True)

    def __neg__(self) -> Any:
        return apply("unary", "neg", self)

    def __pos__(self) -> "Expr":
        return self

    def __invert__(self) -> Any:
        return apply("unary", "not", self)

    def __abs__(self) -> Any:
        return apply("unary", "abs", self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __bool__(self) -> NoReturn:
        raise KernelError(
            f"Python needs the value of `{self}` now, but it is known only when the kernel runs",
            "Use T.min, T.max, T.cast or T.if_then_else, and make a helper function that branches a @T.macro.",
        )

    __index__ = __float__ = __bool__

    def astype(self, dtype: Any) -> Any:
        return apply("cast", DType(dtype), self)

    @property
    def dtype(self) -> DType:
        return DType((active.trace or Trace()).build("dtype", self))


class Formula(Expr):
    __slots__ = ("action", "operands")

    def __init__(self, action: str, operands: tuple[Any, ...]) -> None:
        self.action, self.operands = action, operands

    def operand(self, trace: Trace) -> Any:
        return trace.operand(trace.build(self.action, *self.operands))

    def __repr__(self) -> str:
        trace = Trace()
        return str(trace.build(self.action, *self.operands))


class Symbol(Expr):
    """A variable of formulas. Each trace makes it once."""

    __slots__ = ()

    def declare(self, trace: Trace) -> Any:
        raise NotImplementedError

    def operand(self, trace: Trace) -> Any:
        if self not in trace.symbols:
            trace.symbols[self] = self.declare(trace)
        return trace.operand(trace.symbols[self])


class Size(Symbol):
    """A size that is read from the tensors at each launch."""

    __slots__ = ("name", "type")

    def __init__(self, name: str, dtype: Any) -> None:
        self.name, self.type = name, DType(dtype)

    def declare(self, trace: Trace) -> Any:
        return trace.build("scalar", self.name, self.type, True)

    def __repr__(self) -> str:
        return self.name


class _Built(Value):
    __slots__ = ("_handle", "_trace")

    def __init__(self, trace: Trace, handle: tuple[bool, int]) -> None:
        self._trace, self._handle = trace, handle

    def operand(self, trace: Trace) -> Any:
        if trace is not self._trace:
            raise KernelError(f"`{self}` belongs to another kernel", "Pass it to this one as a parameter.")
        return self._handle

    def __repr__(self) -> str:
        return str(self._trace.build("show", self))


class Scalar(_Built, Expr):
    __slots__ = ()


class Address(Scalar):
    """An element, taken for the place where it lies."""

    __slots__ = ()

    def __init__(self, element: Scalar) -> None:
        super().__init__(element._trace, element._handle)


def _indices(key: Any) -> Any:
    return key if isinstance(key, (tuple, list)) else (key,)


class Buffer(_Built):
    """A buffer, or a slice of one."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        return current().build("index", self, _indices(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        current().build("store", self[key], value)

    def access_ptr(self, access_mask: Any = "rw", offset: Any = 0, **_: Any) -> Address:
        return Address(self[[0] * (len(self.shape) - 1) + [offset] if self.shape else []])

    def __iter__(self) -> NoReturn:
        raise KernelError(f"the buffer `{self}` cannot be iterated over", "Loop over its indices with T.serial.")

    def __bool__(self) -> NoReturn:
        raise KernelError(f"the buffer `{self}` is neither true nor false", "Test one element, or use `is not None`.")

    # So that the builder explains what is wrong with arithmetic on whole tiles.
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _operator("add")

    @property
    def dtype(self) -> DType:
        return DType(self._trace.build("dtype", self))

    @property
    def data(self) -> "Buffer":
        return self

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self._trace.build("shape", self))

    @property
    def strides(self) -> tuple[Any, ...]:
        return tuple(self._trace.build("strides", self))


class Held:
    """A value of a dialect's own, such as a register. The buffer that holds it, if any, takes its name."""

    place: Any = None

    def reinterpret(self, dtype: Any) -> Any:
        raise KernelError(f"a {type(self).__name__} cannot be reinterpreted")


class Variable(Expr):
    """A mutable number: T.alloc_var's, or the element that a macro's T.Ref parameter stands for."""

    __slots__ = ("block", "place")

    def __init__(self, place: Value) -> None:
        self.place = place
        self.block = current().blocks[-1]

    def read(self) -> Any:
        return current().build("index", self.place, ())

    def write(self, value: Any) -> None:
        current().build("store", self.read(), value)

    def operand(self, trace: Trace) -> Any:
        return trace.operand(self.read())

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Value) or key != 0:
            raise KernelError(f"`{self}` is one number, so its only index is 0", "Use T.alloc_local for an array.")
        return self.read()

    def __setitem__(self, key: Any, value: Any) -> None:
        current().build("store", self[key], value)

    def __repr__(self) -> str:
        return repr(self.place)


Value.of_handle.update({False: Scalar, True: Buffer})


class TensorType:
    """What T.Tensor(...) gives: the type of a parameter."""

    def __init__(self, shape: Any, dtype: Any = "float32", strides: Any = None) -> None:
        self.shape = tuple(_indices(shape))
        self.dtype = DType(dtype)
        self.strides = strides if strides is None else tuple(_indices(strides))
        self.element, self.is_packed = self.dtype, self.dtype == FLOAT4
        if self.element in BYTES_OF:
            self.shape, self.dtype = in_bytes(self.shape), DType(BYTES_OF[self.element])
            self.strides = self.strides and (*map(halved, self.strides[:-1]), self.strides[-1])

    def __repr__(self) -> str:
        return f"Tensor({self.shape}, {self.dtype})"
