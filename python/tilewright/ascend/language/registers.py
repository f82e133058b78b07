"""What `T.simd` works on. A register is a function from a lane to its value; one that took work is kept in a fragment
of 256 bytes, which is written once. So SIMD code is ordinary parallel loops, and runs on any target."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

from ...capture.packed import FLOAT4, Packed
from ...capture.trace import build, current
from ...capture.values import DType, Held, Variable
from ...errors import KernelError
from ...language import arithmetic as scalar
from ...language.memory import alloc_fragment, view

BYTES = 256
Lanes = Callable[[Any], Any]


def element_type(name: Any) -> DType:
    """Of "float32" or "float32x64". A lane of four-bit floats is a byte that holds two."""
    element = DType(name).split("x")[0]
    return DType("uint8" if element.startswith(FLOAT4) else element)


def for_lanes(count: int, body: Callable[[Any], None], condition: Lanes = lambda _: True) -> None:
    trace = current()
    (lane,), _ = trace.open("parallel", (count,), None, None)
    holds = condition(lane)
    if holds is not True:
        trace.open("if", holds)
    body(lane)
    for _ in range(1 + (holds is not True)):
        trace.close()


def tabulate(count: int, dtype: DType, function: Lanes) -> Any:
    tile = alloc_fragment(count, dtype)
    for_lanes(count, lambda lane: tile.__setitem__(lane, function(lane)))
    return tile


class Register(Held):
    home: "RegisterVariable | None" = None  # where it was read from
    is_packed = False  # its bytes are pairs of four-bit floats

    def __init__(self, element: DType, lane: Lanes) -> None:
        self.element, self.count, self._lane = element, BYTES // element.bytes, lane

    @classmethod
    def computed(cls, element: DType, function: Lanes) -> "Register":
        tile = tabulate(BYTES // element.bytes, element, function)
        made = cls(element, tile.__getitem__)
        made.place = tile
        return made

    @property
    def dtype(self) -> str:
        return f"{self.element}x{self.count}"

    def __getitem__(self, lane: Any) -> Any:
        return scalar.cast(self._lane(lane), self.element)

    def reinterpret(self, dtype: Any) -> "Register":
        to = element_type(dtype)
        if to.bits == self.element.bits:
            made = Register(to, lambda lane: scalar.reinterpret(self[lane], to))
        else:
            tile = tabulate(self.count, self.element, self.__getitem__) if self.place is None else self.place
            made = Register(to, view(tile, BYTES // to.bytes, to).__getitem__)
        made.is_packed = str(dtype).startswith(FLOAT4)
        return made

    def store_in(self, tile: Any, index: tuple[Any, ...]) -> None:
        for_lanes(self.count, lambda lane: tile.__setitem__((*index, lane), self[lane]))


class Merging(Register):
    """A result whose other lanes are those of the variable that it is assigned to."""

    def __init__(self, result: Register, active: Lanes) -> None:
        super().__init__(result.element, self._refuse)
        self.result, self.active = result, active

    def _refuse(self, lane: Any) -> NoReturn:
        raise KernelError("a merging result must be assigned to a mutable register", "Make one with T.simd.alloc_var.")

    def store_in(self, tile: Any, index: tuple[Any, ...]) -> None:
        for_lanes(self.count, lambda lane: tile.__setitem__((*index, lane), self.result[lane]), self.active)


class Predicate(Held):
    """A bit for each byte of a register, of which only every `step`-th may be set. A lane goes by its first byte."""

    dtype = "boolx256"

    def __init__(self, step: int, lane: Lanes) -> None:
        self.step, self._lane = step, lane

    @classmethod
    def computed(cls, step: int, function: Lanes) -> "Predicate":
        tile = tabulate(BYTES // step, DType("bool"), function)
        made = cls(step, tile.__getitem__)
        made.place = tile
        return made

    def at(self, lane: Any, step: int) -> Any:
        """For a lane of `step` bytes."""
        if step >= self.step:
            return self._lane(lane * (step // self.step))
        return (lane % (self.step // step) == 0) & self._lane(lane // (self.step // step))

    def store_in(self, tile: Any, index: tuple[Any, ...]) -> None:
        for_lanes(BYTES, lambda lane: tile.__setitem__((*index, lane), self.at(lane, 1)))


class RegisterVariable(Variable):
    __slots__ = ("index",)

    def __init__(self, place: Any, index: tuple[Any, ...] = ()) -> None:
        super().__init__(place)
        self.index = index

    def read(self) -> Any:
        tile: Any = self.place
        if tile.dtype == "bool":
            return Predicate.computed(1, lambda lane: tile[(*self.index, lane)])
        made = Register.computed(tile.dtype, lambda lane: tile[(*self.index, lane)])
        made.home = self
        return made

    def write(self, value: Any) -> None:
        tile: Any = self.place
        if not isinstance(value, (Register, Predicate)) or element_type(value.dtype) != tile.dtype:
            raise KernelError(f"`{tile}` holds a register of {tile.dtype}", "Convert with T.simd.vcvt or T.simd.vdup.")
        value.store_in(tile, self.index)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.write(value)


class RegisterArray(Held):
    def __init__(self, place: Any) -> None:
        self.place = place

    def _variable(self, key: Any) -> RegisterVariable:
        return RegisterVariable(self.place, key if isinstance(key, tuple) else (key,))

    def __getitem__(self, key: Any) -> Any:
        return self._variable(key).read()

    def __setitem__(self, key: Any, value: Any) -> None:
        self._variable(key).write(value)


class Address(Held):
    """A place in a UB tile, counted in elements as they lie in memory."""

    def __init__(self, tile: Any, offset: Any, is_fractal: bool) -> None:
        self.tile, self.offset, self.is_fractal = tile, offset, is_fractal
        self.size = math.prod(tile.shape)

    @classmethod
    def of(cls, given: Any, dtype: DType | None = None) -> "Address":
        if isinstance(given, Address):
            made = given
        elif isinstance(given, Packed):
            made = cls.of(given.pairs)
        else:
            tile, offset, number, space = build("locate", given)
            if space != "ub":
                raise KernelError(f"SIMD code cannot reach `{tile}`", "Copy it to a T.alloc_shared tile first.")
            made = cls(tile, offset, number in current().fractals)
            made.offset = made._swapped(offset, False)
        own = made.tile.dtype
        if dtype is None or dtype == own:
            return made
        shape = (*made.tile.shape[:-1], made.tile.shape[-1] * own.bytes // dtype.bytes)
        other = build(
            "view", made.tile, shape if made.is_fractal else (made.size * own.bytes // dtype.bytes,), dtype, True, None
        )
        return cls(other, made.offset * own.bytes // dtype.bytes, made.is_fractal)

    def _swapped(self, offset: Any, from_memory: bool) -> Any:
        """Between row-major order and the fractal one, which has a column of 32-byte blocks at a time."""
        if not self.is_fractal:
            return offset
        (rows, columns), block = self.tile.shape[-2:], 32 // self.tile.dtype.bytes
        outer, inner = (columns // block, rows) if from_memory else (rows, columns // block)
        blocks = offset // block
        matrix = blocks // (outer * inner) * (outer * inner)
        return (matrix + blocks % inner * outer + blocks // inner % outer) * block + offset % block

    def moved(self, step: Any) -> "Address":
        return Address(self.tile, self.offset + step, self.is_fractal)

    def holds(self, step: Any) -> Any:
        return build("within", self.offset + step, self.size)

    def load(self, step: Any) -> Any:
        """A whole register may be read where only part of one is left."""
        element = build("flat", self.tile, self._swapped(self.offset + step, True))
        return scalar.if_then_else(self.holds(step), element, scalar.cast(0, self.tile.dtype))

    def store(self, step: Any, value: Any) -> None:
        build("store", build("flat", self.tile, self._swapped(self.offset + step, True)), value)


class AddressVariable(Variable):
    __slots__ = ("start",)

    def __init__(self, start: Address) -> None:
        super().__init__(build("allocate", "local", "int32", ()))
        self.start = start
        self.write(start)

    def read(self) -> Any:
        return Address(self.start.tile, super().read(), self.start.is_fractal)

    def write(self, value: Any) -> None:
        if not isinstance(value, Address) or not build("overlaps", value.tile, self.start.tile):
            raise KernelError("a pointer stays within its tile", "Make another with T.simd.make_ubuf_ptr.")
        build("store", super().read(), value.offset)
