"""One run of a Triton kernel's function, and the tensors that it computes with."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..capture.trace import Trace, Value, active
from ..dependencies import guards_for
from ..errors import KernelError, user_position
from ..redirect_triton import script
from .dtypes import block_type, constexpr, dtype, get_int_dtype, int1, int8, pointer_type, unwrap


class TritonTrace(Trace):
    def __init__(self) -> None:
        super().__init__()
        self.program_ids: list[tensor] = []
        self.grid: list[Any] = []
        self.sub_block: tensor | None = None  # the Vector core's index, in a kernel that asks for it
        self.trials = 0  # how many of the open loops are only being tried
        self.flags: Counter[Any] = Counter()  # between Cube and Vector: how often each is sure to be raised here
        self.in_combine = 0  # above 0, scalar code runs on whole tiles
        self.needs_exact_math = False
        self.is_debugging = False
        self.constants_read: dict[tuple[int, str], tuple[Callable[[], Any], Any]] = {}  # how to read each again

    def depend_on(self, owner: Any, name: str, read: Callable[[], Any]) -> None:
        self.constants_read[id(owner), name] = read, read()

    def depend_on_all(self, value: Any, attributes: Sequence[str] = ()) -> None:
        for guards in guards_for(value, attributes=attributes):
            for number, (read, _) in enumerate(guards):
                self.depend_on(value, f"{attributes} {number}", read)

    def build(self, action: str, *operands: Any) -> Any:
        file, line = self._position or user_position()
        return self._result(self._builder.build(action, file, line, [self.operand(x) for x in operands]))

    def operand(self, value: Any) -> Any:
        if isinstance(value, dtype):
            return value.for_builder()
        return super().operand(unwrap(value))

    def _result(self, result: Any) -> Any:
        if type(result) is not list:
            return result
        return tensor(self, *result) if result and type(result[0]) is tuple else [self._result(x) for x in result]


def current() -> TritonTrace:
    if not isinstance(active.trace, TritonTrace):
        raise KernelError("this can only be used in a Triton kernel", "Decorate the function with @triton.jit.")
    return active.trace


def build(action: str, *operands: Any) -> Any:
    return current().build(action, *operands)


def binary(name: str, a: Any, b: Any) -> "tensor":
    # The Ascend fork keeps bools in bytes, so that there a sum of two does not wrap.
    if name == "add" and script.is_for_ascend and all(isinstance(x, tensor) and x.dtype == int1 for x in (a, b)):
        a = a.to(int8)
    result: tensor = build("binary", name, a, b)
    result.made_by = name, a, b
    return result


def to_tensor(x: Any) -> "tensor":
    return x if isinstance(x, tensor) else build("full", (), x, None)


def known(value: Any) -> Any:
    """Python's own value for what must be known at compile time, as far as it is."""
    value = unwrap(value)
    if isinstance(value, (tuple, list)):
        return [known(item) for item in value]
    return value.constant if isinstance(value, tensor) and value.constant is not None and not value.shape else value


def _operator(name: str, is_reflected: bool = False) -> Callable[["tensor", Any], "tensor"]:
    return lambda self, other: binary(name, other, self) if is_reflected else binary(name, self, other)


def _remainder(a: Any, b: Any) -> "tensor":
    from .language.libdevice import short_fmod

    are_floats = any(to_tensor(x).dtype.is_floating() for x in (a, b))
    return short_fmod(a, b) if are_floats else binary("trunc_mod", a, b)


class Shape(tuple[int, ...]):
    """Equal to a list too, as Triton's is."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (tuple, list)) and list(self) == list(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class tensor(Value):
    """A scalar or a tile. The functions of the language that take one first are its methods too."""

    def __init__(
        self, trace: TritonTrace, handle: Any, name: str, is_pointer: bool, shape: list[int], constant: int | None
    ) -> None:
        self.trace, self.handle, self.shape, self.constant = trace, handle, Shape(shape), constant
        self.dtype: Any = pointer_type(dtype(name)) if is_pointer else dtype(name)
        self.made_by: tuple[Any, ...] = ()  # the operation and its operands, of a binary one or a conversion

    def operand(self, trace: Trace) -> Any:
        if trace is not self.trace:
            raise KernelError("this tensor belongs to another kernel")
        return self.handle

    @property
    def type(self) -> Any:
        return block_type(self.dtype, self.shape) if self.shape else self.dtype

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "tensor":
        result: tensor = build("permute", self, [*range(len(self.shape) - 2), len(self.shape) - 1, len(self.shape) - 2])
        return result

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape) if self.shape else ''}"

    def __hash__(self) -> int:
        return id(self)

    def __index__(self) -> int:
        if self.constant is None or self.shape:
            raise KernelError(f"this {self} is not known at compile time", "Annotate it with tl.constexpr.")
        return self.constant

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def __iter__(self) -> Iterator[Any]:
        raise KernelError("a tensor cannot be unpacked or looped over", "Use tl.split, or index it by a mask.")

    def __getitem__(self, index: Any) -> "tensor":
        rest, shape = list(self.shape), []
        for part in index if isinstance(index, (tuple, list)) else [index]:
            if part is not None and not (isinstance(part, slice) and part == slice(None)):
                raise KernelError("a tile is indexed only by `:` and None", "Use tl.gather, or extract_slice.")
            shape += [1] if part is None else [rest.pop(0)] if rest else []
        result: tensor = build("reshape", self, shape + rest)
        return result

    def __neg__(self) -> "tensor":
        result: tensor = build("unary", "neg", self)
        return result

    def __pos__(self) -> "tensor":
        return self

    def __invert__(self) -> "tensor":
        result: tensor = build("unary", "not", self)
        return result

    def __abs__(self) -> "tensor":
        result: tensor = build("unary", "abs", self)
        return result

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("trunc_div"), _operator("trunc_div", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __mod__ = _remainder

    def __rmod__(self, other: Any) -> "tensor":
        return _remainder(other, self)

    def to(
        self, dtype: Any, fp_downcast_rounding: str | None = None, bitcast: bool = False, overflow_mode: Any = None
    ) -> "tensor":
        wanted = unwrap(dtype)
        if not hasattr(wanted, "for_builder"):
            raise KernelError(f"{wanted!r} is no type of Triton's", "Use one such as tl.float32.")
        is_pointer = wanted.scalar.is_ptr()
        result: tensor = build(
            "cast", self, wanted.scalar.element_ty if is_pointer else wanted.scalar, is_pointer, bitcast
        )
        result.made_by = () if bitcast else ("cast", self)
        if fp_downcast_rounding in (None, "rtne") or bitcast:
            return result
        bits = result.dtype.primitive_bitwidth
        narrows = self.dtype.is_floating() and result.dtype.is_floating() and bits < self.dtype.primitive_bitwidth
        if fp_downcast_rounding != "rtz" or not narrows:
            raise KernelError('`fp_downcast_rounding` is "rtne" or "rtz", for a float that becomes a narrower one')
        pattern = result.to(get_int_dtype(bits, True), bitcast=True)
        truncated: tensor = build("select", abs(result.to(self.dtype)) > abs(self), pattern - 1, pattern)
        return truncated.to(wanted, bitcast=True)

    def logical_and(self, other: Any) -> "tensor":
        return self.to(int1) & to_tensor(other).to(int1)

    def logical_or(self, other: Any) -> "tensor":
        return self.to(int1) | to_tensor(other).to(int1)


def method(function: Callable[..., Any]) -> Any:
    setattr(tensor, function.__name__, function)
    return function


class Aggregate:
    """A value made of others, such as a block pointer. Loops and branches carry its parts."""

    parts: Any

    def with_parts(self, parts: Any) -> "Aggregate":
        made = object.__new__(type(self))
        vars(made).update(vars(self), parts=parts)
        return made


def leaves_of(value: Any) -> list[Any]:
    value = value.parts if isinstance(value, Aggregate) else value
    return [leaf for item in value for leaf in leaves_of(item)] if isinstance(value, (tuple, list)) else [value]


def rebuilt(model: Any, leaves: Iterator[Any]) -> Any:
    """The model with other leaves."""
    if isinstance(model, Aggregate):
        return model.with_parts(rebuilt(model.parts, leaves))
    if not isinstance(model, (tuple, list)):
        return next(leaves)
    items = [rebuilt(item, leaves) for item in model]
    return type(model)(*items) if hasattr(model, "_fields") else type(model)(items)


def is_numeric(value: Any) -> bool:
    return isinstance(value, (tensor, int, float)) or (isinstance(value, constexpr) and is_numeric(value.value))
