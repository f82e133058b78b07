"""The part of Triton that random programs use, in NumPy. It shares nothing with Tilewright.

Integers have their own types, and wrap. Floats are small whole numbers held in float64, as in numpy_language.py. A
program raises `Undefined` if a float leaves that range, if it reaches outside a tensor, or if its accesses race.
"""

import functools
import operator

import numpy as np
from numpy_language import EXACT, Undefined, within
from numpy_language import Language as TileLang

NOBODY, SEVERAL = -1, -2


class Value:
    def __init__(self, data, dtype):
        if "float" in dtype:
            self.data = within(EXACT[dtype], np.asarray(data, np.float64))
        else:
            self.data = np.asarray(data).astype(dtype)
        self.dtype, self.shape = dtype, self.data.shape

    def moved(self, data):
        return Value(data, self.dtype)

    def to(self, dtype):
        if "float" in self.dtype and "int" in dtype and np.any(self.data.astype(np.int64).astype(dtype) != self.data):
            raise Undefined
        return Value(self.data, dtype)

    def __getitem__(self, key):
        return self.moved(self.data[key])

    def __bool__(self):
        return bool(self.data)

    def __index__(self):
        return int(self.data)

    def __neg__(self):
        return self.moved(-self.data)

    def __invert__(self):
        return self.moved(~self.data)

    @property
    def T(self):
        return self.moved(self.data.T)


def alike(a, b):
    """A literal takes the type beside it. Of two tensors, only int32 and int64 may differ."""
    dtype = max(each.dtype for each in (a, b) if isinstance(each, Value))
    return [Value(each.data if isinstance(each, Value) else each, dtype) for each in (a, b)]


def elementwise(function, result=None):
    def apply(a, b):
        if isinstance(b, Pointer):
            return b + a
        a, b = alike(a, b)
        with np.errstate(over="ignore"):
            return Value(function(a.data, b.data), result or a.dtype)

    return apply


def remainder(a, b):
    if np.any(b == 0) or (b.dtype.kind == "i" and np.any((b == -1) & (a == np.iinfo(a.dtype).min))):
        raise Undefined
    return np.fmod(a, b)


def quotient(a, b):
    return (a - remainder(a, b)) // b


_DIVISIONS = {"floordiv": quotient, "mod": remainder}
for _name in ("add", "sub", "mul", "and", "or", "xor", "lshift", "rshift", *_DIVISIONS):
    _apply = elementwise(_DIVISIONS.get(_name, getattr(operator, f"__{_name}__")))
    setattr(Value, f"__{_name}__", _apply)
    setattr(Value, f"__r{_name}__", lambda a, b, apply=_apply: apply(b, a))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Value, f"__{_name}__", elementwise(getattr(operator, _name), "bool"))


def data_of(value):
    return value.data if isinstance(value, Value) else value


class Memory:
    def __init__(self, values, dtype):
        self.data, self.dtype, self.reach = Value(values, dtype).data.copy(), dtype, 0
        self.readers, self.writers = np.full((2, values.size), NOBODY)

    def touch(self, places, program, writes):
        if np.any((places < 0) | (places >= self.data.size)):
            raise Undefined
        self.reach = max(self.reach, int(places.max(initial=-1)) + 1)
        for others in (self.writers, self.readers)[: 1 + writes]:
            if np.any((others[places] != NOBODY) & (others[places] != program)):
                raise Undefined
        own = self.writers if writes else self.readers
        own[places] = np.where((own[places] == NOBODY) | (own[places] == program), program, SEVERAL)


class Pointer:
    def __init__(self, memory, offsets=0):
        self.memory, self.offsets = memory, np.asarray(offsets, np.int64)

    def __add__(self, distance):
        return Pointer(self.memory, self.offsets + np.asarray(data_of(distance), np.int64))

    def __sub__(self, distance):
        return self + -distance


class Block:
    """A block pointer, or with `at` left out a descriptor."""

    def __init__(self, language, base, shape, strides, block_shape, at=None):
        self.language, self.parts, self.at = language, (base, shape, strides, block_shape), at

    def lanes(self, at):
        pointers, mask = self.parts[0], True
        for index, start, size, stride in zip(np.indices(self.parts[3]), at, *self.parts[1:3], strict=True):
            index = index + int(start)
            pointers, mask = pointers + index * int(stride), mask & (index >= 0) & (index < int(size))
        return pointers, mask

    def load(self, at):
        return self.language.load(*self.lanes(at))

    def store(self, at, value):
        pointers, mask = self.lanes(at)
        self.language.store(pointers, value, mask)


def rearranging(function):
    return staticmethod(lambda x, *rest: x.moved(function(x.data, *rest)))


def widened(x, floats_too=False):
    if "32" in x.dtype or "64" in x.dtype or ("float" in x.dtype and not floats_too):
        return x
    return x.to("float32" if "float" in x.dtype else "uint32" if x.dtype[0] in "ub" and not floats_too else "int32")


def summed(function, x, axis):
    x = widened(x)
    if "float" in x.dtype:
        x.moved(np.abs(x.data).sum(axis))
    return x.moved(function(x.data, axis))


class Language:
    """Stands for `tl`, in one program of the grid."""

    maximum, minimum = (staticmethod(elementwise(each)) for each in (np.maximum, np.minimum))
    abs, flip, reshape, permute = map(rearranging, (np.abs, np.flip, np.reshape, np.transpose))
    broadcast_to, sort = map(rearranging, (np.broadcast_to, np.sort))
    spend, steps, most_steps = TileLang.spend, 0, TileLang.most_steps

    def __init__(self, ids, number):
        self.ids, self.number = ids, number

    def __getattr__(self, name):
        if name.startswith("atomic_"):
            return functools.partial(self.atomic, name.removeprefix("atomic_"))
        return {"int1": "bool", "float8e4nv": "float8_e4m3fn", "float8e5": "float8_e5m2"}.get(name, name)

    def program_id(self, axis):
        return Value(self.ids[axis], "int32")

    def range(self, *bounds, num_stages=None):
        return [Value(index, "int32") for index in range(*bounds)]

    def arange(self, start, stop):
        return Value(np.arange(start, stop), "int32")

    def full(self, shape, value, dtype):
        return Value(np.full(shape, data_of(value)), dtype)

    def cast(self, x, dtype):
        return (x if isinstance(x, Value) else Value(x, "int32")).to(dtype)

    def where(self, condition, a, b):
        a, b = alike(a, b)
        return a.moved(np.where(condition.data, a.data, b.data))

    # Memory

    def load(self, pointers, mask=True, other=0, boundary_check=None):
        if isinstance(pointers, Block):
            return pointers.load(pointers.at)
        memory = pointers.memory
        places, mask, other = np.broadcast_arrays(pointers.offsets, data_of(mask), data_of(other))
        memory.touch(places[mask], self.number, False)
        return Value(np.where(mask, memory.data[places * mask], Value(other, memory.dtype).data), memory.dtype)

    def written(self, pointers, value, mask):
        places, mask, data = np.broadcast_arrays(pointers.offsets, data_of(mask), value.to(pointers.memory.dtype).data)
        return places[mask], data[mask], mask

    def store(self, pointers, value, mask=True, boundary_check=None):
        if isinstance(pointers, Block):
            return pointers.store(pointers.at, value)
        places, data, _ = self.written(pointers, value, mask)
        if np.unique(places).size < places.size:
            raise Undefined
        pointers.memory.touch(places, self.number, True)
        pointers.memory.data[places] = data
        return None

    def atomic(self, kind, pointers, value, mask=True, sem=None, is_read=False):
        """One whose result is read is alone on its elements. The rest commute, and nothing else touches theirs."""
        memory, (places, data, mask) = pointers.memory, self.written(pointers, value, mask)
        combine = {"add": np.add, "max": np.maximum, "min": np.minimum}.get(kind) or getattr(np, f"bitwise_{kind}")
        if is_read and np.unique(places).size < places.size:
            raise Undefined
        memory.touch(places, self.number if is_read else SEVERAL, True)
        old, worst = np.zeros(mask.shape, memory.data.dtype), np.abs(memory.data)
        old[mask] = memory.data[places]
        if "float" in memory.dtype:
            combine.at(worst, places, np.abs(data))
            within(EXACT[memory.dtype] // 8, worst)  # with room for the other programs, in any order
        combine.at(memory.data, places, data)
        return Value(old, memory.dtype)

    def make_block_ptr(self, base, shape, strides, at, block_shape, order):
        return Block(self, base, shape, strides, block_shape, at)

    def make_tensor_descriptor(self, base, shape, strides, block_shape):
        return Block(self, base, shape, strides, block_shape)

    def advance(self, block, steps):
        return Block(self, *block.parts, [start + step for start, step in zip(block.at, steps, strict=True)])

    # Tiles

    def sum(self, x, axis):
        return summed(np.sum, x, axis)

    def cumsum(self, x, axis, reverse):
        order = functools.partial(np.flip, axis=axis if reverse else ())
        return summed(lambda data, _: order(np.cumsum(order(data), axis)), x, axis)

    def max(self, x, axis):
        return widened(x, True).moved(x.data.max(axis))

    def min(self, x, axis):
        return widened(x, True).moved(x.data.min(axis))

    def argmax(self, x, axis):
        return Value(x.data.argmax(axis), "int32")

    def argmin(self, x, axis):
        return Value(x.data.argmin(axis), "int32")

    def xor_sum(self, x, axis):
        return x.moved(np.bitwise_xor.reduce(x.data, axis))

    def dot(self, a, b, c=None):
        left, right = a.data.astype(np.float64), b.data.astype(np.float64)
        old = 0 if c is None else c.data.astype(np.float64)
        within(2**24, np.abs(left) @ np.abs(right) + np.abs(old))
        return Value(left @ right + old, "float32" if "float" in a.dtype else "int32")

    def gather(self, x, index, axis):
        return x.moved(np.take_along_axis(x.data, index.data, axis))

    def join(self, a, b):
        return a.moved(np.stack([a.data, b.data], -1))

    def split(self, x):
        return x[..., 0], x[..., 1]

    def box(self, x, starts, sizes, strides):
        spans = [int(start) + np.arange(size) * step for start, size, step in zip(starts, sizes, strides, strict=True)]
        if any(span[0] < 0 or span[-1] >= size for span, size in zip(spans, x.shape, strict=True)):
            raise Undefined
        return np.ix_(*spans)

    def extract_slice(self, x, *box):
        return x[self.box(x, *box)]

    def insert_slice(self, x, part, *box):
        data = x.data.copy()
        data[self.box(x, *box)] = part.data
        return x.moved(data)
