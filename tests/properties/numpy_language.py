"""The part of the kernel language that random programs use, in NumPy. It shares nothing with Tilewright.

Values are small integers held in float64, so every order of summation gives the same result. A program that leaves
that range for one of its types, or that reads what it never wrote, raises `Undefined`. A parallel loop runs once, on
arrays of indices.
"""

import contextlib
import functools

import numpy as np

# Every integer up to this magnitude has a value in the type.
EXACT = {
    "bool": 1,
    "float8_e5m2": 8,
    "float8_e4m3fn": 16,
    "int8": 127,
    "uint8": 255,
    "bfloat16": 256,
    "float16": 2048,
    "int16": 32767,
    "uint16": 65535,
    **dict.fromkeys(["float32", "float64", "int32", "uint32", "int64", "uint64"], 2**24),
}
COMBINES = {"sum": np.add, "max": np.maximum, "min": np.minimum, "abssum": np.add, "absmax": np.maximum}


class Undefined(Exception):
    pass


def within(limit, values):
    if not np.all(np.abs(values) <= limit):
        raise Undefined
    return values


def natural(values):
    if np.any(np.asarray(values) < 0):
        raise Undefined


class Tile:
    """`values` may be a view. Indexing with slices gives a `Region`, and with numbers or arrays gives elements."""

    def __init__(self, language, values, dtype, is_global=False):
        self.language, self.values, self.limit, self.is_global = language, values, EXACT[dtype], is_global
        self.dtype = dtype

    def locate(self, key):
        """The indices, clipped, and where they lie inside and the loop's condition holds."""
        self.language.spend()
        mask, tests = (
            self.language.mask,
            [(index >= 0) & (index < n) for index, n in zip(key, self.values.shape, strict=True)],
        )
        inside = functools.reduce(np.logical_and, tests, np.True_)
        if not self.is_global and np.any(mask & ~inside):
            raise Undefined
        return [np.asarray(index * test, int) for index, test in zip(key, tests, strict=True)], inside & mask

    def read(self, key):
        indices, inside = self.locate(key)
        return within(self.limit, np.where(inside, self.values[tuple(indices)], 0))

    def fitting(self, values):
        if self.dtype.startswith("uint"):
            natural(values)
        return within(self.limit, values)

    def write(self, key, values, combine=None):
        indices, inside = self.locate(key)
        *indices, inside, values = np.broadcast_arrays(*indices, inside, values)
        place = tuple(index[inside] for index in indices)
        values = self.fitting(values[inside])
        if combine is None:
            self.values[place] = values
            return
        worst = np.abs(self.values)
        combine.at(worst, place, np.abs(values))
        within(self.limit // 4, worst[place])  # with room for the other blocks, in any order
        combine.at(self.values, place, values)

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if any(isinstance(each, slice) for each in key):
            spans = [each if isinstance(each, slice) else slice(each, each + 1) for each in key]
            return Region(self, [slice(int(span.start), int(span.stop)) for span in spans])
        self.language.narrowest = min(self.language.narrowest, self.limit)
        self.language.has_unsigned |= self.dtype.startswith("uint")
        values = self.read(key)
        self.language.has_negatives |= bool(np.any(values < 0))
        return values

    def __setitem__(self, key, values):
        self.write(key if isinstance(key, tuple) else (key,), self.language.computed(values))


class OwnArray(Tile):
    """An array in each thread: a tile whose first index is the thread's."""

    def locate(self, key):
        return super().locate((self.language.get_thread_binding(), *key))


class Region:
    def __init__(self, tile, spans):
        self.tile, self.spans, self.shape = tile, spans, tuple(span.stop - span.start for span in spans)
        is_inside = all(
            0 <= span.start < span.stop <= size for span, size in zip(spans, tile.values.shape, strict=True)
        )
        self.view = tile.values[tuple(spans)] if is_inside else None
        tile.language.spend()

    def key(self):
        return np.ix_(*(np.arange(span.start, span.stop) for span in self.spans))

    def read(self):
        return self.tile.read(self.key()) if self.view is None else within(self.tile.limit, self.view.copy())

    def write(self, values, combine=None):
        values = np.reshape(values, self.shape) if np.ndim(values) else values
        if combine or self.view is None:
            self.tile.write(self.key(), values, combine)
        else:
            self.view[...] = self.tile.fitting(values)


def region(operand):
    return operand if isinstance(operand, Region) else Region(operand, [slice(0, n) for n in operand.values.shape])


class Language:
    """Stands for `T`."""

    max, min, abs, if_then_else = map(staticmethod, (np.maximum, np.minimum, np.abs, np.where))
    key, steps, most_steps = np.s_, 0, 500

    def __init__(self, threads):
        self.threads = threads
        self.mask, self.narrowest, self.has_unsigned, self.has_negatives = True, np.inf, False, False
        for name in COMBINES:
            setattr(self, f"reduce_{name}", functools.partial(self.reduce, name))
        for name in ("sum", "max", "min"):
            setattr(self, f"warp_reduce_{name}", functools.partial(self.across_warp, COMBINES[name]))
        for name in ("sync", "xor", "up", "down"):
            setattr(self, f"shfl_{name}", functools.partial(self.shuffle, name))
        self.any_sync, self.all_sync = self.warp_reduce_max, self.warp_reduce_min
        self.cumsum, self.cummax = functools.partial(self.scan, np.add), functools.partial(self.scan, np.maximum)

    def computed(self, values):
        """Arithmetic may happen in the narrowest type that the statement read, or in an unsigned one."""
        if self.has_unsigned:
            natural(-1 if self.has_negatives else values)
        self.has_unsigned = self.has_negatives = False
        limit, self.narrowest = self.narrowest, np.inf
        return within(limit, values)

    def alloc_fragment(self, shape, dtype):
        return Tile(self, np.full(shape, np.nan), dtype)

    alloc_shared = alloc_reducer = alloc_fragment

    def alloc_local(self, size, dtype):
        return OwnArray(self, np.full((self.threads, size), np.nan), dtype)

    def alloc_var(self, dtype, init):
        return init

    def spend(self):
        """A program must be quick to run, and shrinking may have left a `while` without an end."""
        self.steps += 1
        if self.steps > self.most_steps:
            raise Undefined
        return True

    def cast(self, values, dtype):
        self.has_unsigned = False
        return values.astype(np.int64)

    def truncdiv(self, a, b):
        return np.trunc(a / b)

    def reshape(self, tile, shape):
        return Tile(self, tile.values.reshape(shape), tile.dtype)

    def Parallel(self, *extents, coalesced_width=None):
        indices = np.indices(extents)
        yield indices if len(extents) > 1 else indices[0]

    def Pipelined(self, start, stop, num_stages):
        return range(start, stop)

    @contextlib.contextmanager
    def where(self, condition):
        """Stands for an `if` inside a parallel loop."""
        self.mask = condition
        yield
        self.mask = True

    # A value in each thread is an array of them.

    vectorized = unroll = range

    def get_thread_binding(self):
        return np.arange(self.threads)

    def each_range(self, trips):
        """Stands for a loop whose length differs between threads."""
        for trip in range(np.max(trips)):
            with self.where(trip < trips):
                yield trip

    def shuffle(self, name, values, which, width):
        """As the CUDA programming guide words it."""
        thread = self.get_thread_binding()
        first = thread // width * width
        source = {"sync": first + which % width, "xor": thread ^ which, "up": thread - which, "down": thread + which}
        is_reached = (source[name] < first + width) & ((source[name] >= first) | (name == "xor"))
        return values[np.where(is_reached, source[name], thread)]

    def across_warp(self, combine, values):
        return combine.reduceat(values.astype(np.int64), range(0, self.threads, 32))[self.get_thread_binding() // 32]

    def syncthreads_count(self, truths):
        return np.full(self.threads, truths.sum())

    def copy(self, source, destination):
        region(destination).write(region(source).read())

    def fill(self, destination, value):
        region(destination).write(self.computed(value))

    def atomic(self, name, tile, key, values):
        """Stands for `T.atomic_NAME(tile[key], values)`."""
        if isinstance(values, Tile):
            tile[key].write(region(values).read(), COMBINES[name])
        else:
            tile.write(key, self.computed(values), COMBINES[name])

    def reduce(self, name, source, destination, dim, clear):
        source, destination = region(source), region(destination)
        values = within(destination.tile.limit, source.read())
        if destination.tile.dtype.startswith("uint"):
            natural(values)
        values = np.abs(values) if name.startswith("abs") else values
        if not clear:
            old = destination.read().reshape(np.delete(source.shape, dim))
            values = np.concatenate([values, np.expand_dims(old, dim)], dim)
        within(destination.tile.limit, COMBINES[name].reduce(np.abs(values), dim))
        destination.write(COMBINES[name].reduce(values, dim))

    def scan(self, combine, source, destination, dim, reverse):
        order = functools.partial(np.flip, axis=dim if reverse else ())
        values = order(region(source).read())
        if region(destination).tile.dtype.startswith("uint"):
            natural(values)
        within(region(destination).tile.limit, combine.reduce(np.abs(values), dim))
        region(destination).write(order(combine.accumulate(values, dim)))

    def gemm(self, a, b, c, transpose_A, transpose_B, policy, clear_accum):
        left, right = region(a).read(), region(b).read()
        left, right = left.T if transpose_A else left, right.T if transpose_B else right
        within(2048, left), within(2048, right)  # float32 is multiplied as TF32
        old = 0 if clear_accum else region(c).read()
        within(region(c).tile.limit, np.abs(old) + np.abs(left) @ np.abs(right))
        region(c).write(old + left @ right)
