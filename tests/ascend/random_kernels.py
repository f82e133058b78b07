"""Random kernels in text IR, whose values are all small whole numbers, so that every order of summing is exact."""

import random

import ml_dtypes
import numpy as np

DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "i32": np.int32, "i16": np.int16}
DTYPES |= {"i8": np.int8, "i64": np.int64}
SIDES = [1, 3, 8, 16, 16, 17, 32, 32, 40, 64, 64, 65, 96, 128]


class Kernel:
    def __init__(self, seed, steps=6):
        self.random, self.data = random.Random(seed), np.random.default_rng(seed)
        self.pick, self.names = self.random.choice, 0
        self.sides = [self.pick(SIDES) for _ in range(3)]
        self.blocks = self.pick([1, 2, 3, 5 if max(self.sides) > 40 else 53])
        self.trips = self.pick([0, 1, 2, 3, 5])
        self.parameters, self.sizes, self.arguments = ["scalar trips: i32"], [], [self.trips]
        self.allocations, self.lines, self.tiles, self.loops = [], [], {}, []
        self.block(steps)
        for tile in list(self.tiles)[-4:]:
            self.store(tile)
        parts = [*self.parameters, *self.sizes, f"grid b = {self.blocks}", "threads t = 128", *self.allocations]
        self.text = "\n".join(["tilewright 1", "kernel random {", *parts, *self.lines, "}\n"])

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def tensor(self, dtype, shape):
        name, extents = self.name("T"), [str(extent) for extent in shape]
        for axis in range(len(shape)):
            if self.chance(0.15):
                extents[axis] = self.name("n")
                self.sizes.append(f"size {extents[axis]}: i32")
        self.parameters.append(f"tensor {name}: {dtype}[{', '.join(extents)}]")
        self.arguments.append(self.data.integers(-3, 4, shape).astype(DTYPES[dtype]))
        return name

    def new_tile(self, shape, dtype):
        """The caller writes all of it, and then adds it to self.tiles."""
        name = self.name("x")
        self.allocations.append(f"alloc {name}: {self.pick(['shared', 'fragment'])} {dtype}{list(shape)}")
        return name

    def any_shape(self):
        return tuple(self.pick(self.sides) for _ in range(self.pick([1, 2, 2, 2])))

    def tile(self, shape=None):
        fitting = [name for name, (own, _) in self.tiles.items() if shape in (None, own)]
        return self.pick(fitting[-4:]) if fitting and self.chance(0.85) else self.load(shape)

    def window(self, dtype, shape):
        """A new tensor, and where in it this block and iteration have a box of their own, which may hang over."""
        extents, starts = list(shape), ["0"] * len(shape)
        for index, count in [*self.loops, ("b", self.blocks)]:
            axis = self.random.randrange(len(shape))
            starts[axis] += f" + {index} * {extents[axis]}"
            extents[axis] *= count
        for axis in range(len(shape)):
            starts[axis] += self.pick([""] * 8 + [" + 3", " - 5", " - 16"])
            extents[axis] = max(1, extents[axis] + self.pick([0, 0, 0, -1, -7, 4]))
        return self.tensor(dtype, extents), starts

    def box(self, dtype, shape):
        tensor, starts = self.window(dtype, shape)
        return f"{tensor}[{', '.join(f'{start} +: {extent}' for start, extent in zip(starts, shape, strict=True))}]"

    def element(self, dtype, shape, indices):
        tensor, starts = self.window(dtype, shape)
        return f"{tensor}[{', '.join(f'{start} + {index}' for start, index in zip(starts, indices, strict=True))}]"

    def any_dtype(self):
        return self.pick(["f32"] * 6 + ["f16"] * 3 + ["i32"] * 2 + ["bf16", "i16", "i64"])

    def load(self, shape=None, dtype=None, keep=True):
        shape, dtype = shape or self.any_shape(), dtype or self.any_dtype()
        tile = self.new_tile(shape, dtype)
        self.lines.append(f"copy {tile}, {self.box(dtype if self.chance(0.9) else self.any_dtype(), shape)}")
        if keep:
            self.tiles[tile] = shape, dtype
        return tile

    def store(self, tile=None):
        tile = tile or self.tile()
        shape, dtype = self.tiles[tile]
        dtype, indices = self.pick([dtype, dtype, "f32", "f16"]), "ij"[: len(shape)]
        if self.chance(0.7):
            self.lines.append(f"copy {self.box(dtype, shape)}, {tile}")
            return
        value = f"{tile}[{', '.join(indices)}]"
        if self.chance(0.4):
            effect = f"atomic {self.tensor('f32', shape)}[{', '.join(indices)}], f32({value})"
            effect += self.pick(["", " combine=max"])
        else:
            flip = self.pick([1, 1, 1, -1])
            effect = f"{self.element(dtype, shape[::flip], indices[::flip])} = {dtype}({value})"
        self.parallel(shape, self.guarded(shape, effect))

    def parallel(self, shape, body):
        self.lines.append(f"parallel {', '.join('ij'[: len(shape)])} = {', '.join(map(str, shape))} {{ {body} }}")

    def guarded(self, shape, body):
        return f"if {self.condition(shape, 'f32', None)} {{ {body} }}" if self.chance(0.2) else body

    def index(self, shape):
        return self.pick([*"ij"[: len(shape)], "b", "trips", *(index for index, _ in self.loops)])

    def condition(self, shape, dtype, target):
        if self.chance(0.5):
            return f"{self.index(shape)} {self.pick(['<', '<=', '!='])} {self.index(shape)} + {self.pick([0, 2, 20])}"
        return f"{self.operand(shape, dtype, target)} {self.pick(['<', '<=', '=='])} {dtype}(1)"

    def operand(self, shape, dtype, target):
        indices, kind = list("ij"[: len(shape)]), self.random.randrange(10)
        if kind == 0:
            return f"{dtype}({self.index(shape)} % {self.pick([4, 4, 4, 5])})"
        if kind == 1:
            axis = self.random.randrange(len(shape))
            shape, indices = shape[axis : axis + 1], indices[axis : axis + 1]
        elif kind == 2:
            shape, indices = shape[::-1], indices[::-1]
        elif kind == 3 and self.chance(0.5):
            indices[-1] = self.pick([f"{indices[-1]} // 2", f"{shape[-1] - 1} - {indices[-1]}", "0"])
        tile = self.tile(shape) if self.chance(0.8) else target
        if tile is None or (tile == target and kind < 4) or tile not in self.tiles or self.tiles[tile][0] != shape:
            return f"{dtype}({self.element(self.any_dtype(), shape, indices)})"
        return f"{dtype}({tile}[{', '.join(indices)}])"

    def value(self, shape, dtype, target, depth):
        if depth == 0 or self.chance(0.2):
            return self.operand(shape, dtype, target)
        a, b = (self.value(shape, dtype, target, depth - 1) for _ in range(2))
        if self.chance(0.15):
            return f"select({self.condition(shape, dtype, target)}, {a}, {b})"
        return self.pick([f"({a} + {b})", f"({a} - {b})", f"max({a}, {b})", f"({a} * {dtype}(2))", f"abs({a})"])

    def clamped(self, value, dtype, limit):
        return f"min(max({value}, {dtype}(-{limit})), {dtype}({limit}))"

    def compute(self):
        old = self.tile()
        (shape, dtype), work = self.tiles[old], self.pick(["f32", "f32", "f32", "i32"])
        is_new = self.chance(0.5)
        dtype = self.any_dtype() if is_new else dtype
        tile = self.new_tile(shape, dtype) if is_new else old
        value = self.clamped(self.value(shape, work, tile, 2), work, 50)
        store = f"{tile}[{', '.join('ij'[: len(shape)])}] = {dtype}({value})"
        if not is_new and self.chance(0.15):
            own = f"{tile}[{', '.join('ij'[: len(shape)])}]"
            store = f"let v = {value}; for r = 0, trips {{ {own} = {dtype}(max({work}({own}), v + {work}(r))) }}"
        self.parallel(shape, store if is_new else self.guarded_apart(shape, store, tile))
        self.tiles[tile] = shape, dtype

    def guarded_apart(self, shape, body, target):
        return f"if {self.condition(shape, 'f32', target)} {{ {body} }}" if self.chance(0.2) else body

    def matrix(self, shape, dtype):
        if self.chance(0.65):
            return self.load(shape, dtype, keep=dtype != "i8" and self.chance(0.15))
        source, tile = self.tile(shape), self.new_tile(shape, dtype)
        self.parallel(shape, f"{tile}[i, j] = {dtype}({self.clamped(f'f32({source}[i, j])', 'f32', 3)})")
        return tile

    def multiply(self):
        m, n, k = (self.pick(self.sides) for _ in range(3))
        dtype = self.pick(["f16", "f16", "bf16", "f32", "i8"])
        sums = (m, n), "i32" if dtype == "i8" else "f32"
        known = [name for name, own in self.tiles.items() if own == sums]
        tile = self.pick(known) if known and self.chance(0.6) else self.new_tile(*sums)
        if tile not in self.tiles or self.chance(0.2):
            self.lines.append(f"fill {tile}, {sums[1]}({self.pick([0, 0, 0, 1])})")
        self.tiles[tile] = sums

        def product():
            turns = self.pick([0, 1]), self.pick([0, 1])
            a = self.matrix((k, m) if turns[0] else (m, k), dtype)
            b = self.matrix((n, k) if turns[1] else (k, n), dtype)
            clear = self.pick(["false"] * 4 + ["true", f"{self.index(())} == 0"])
            self.lines.append(f"gemm {tile}, {a}, {b}, {clear} transpose_a={turns[0]} transpose_b={turns[1]}")

        self.repeat(product) if self.chance(0.5) else product()

    def fold(self):
        source = self.tile()
        shape, dtype = self.tiles[source]
        axis, dtype = self.random.randrange(len(shape)), "i32" if dtype[0] == "i" else "f32"
        kept = (shape[1 - axis],) if len(shape) == 2 else (1,)
        if self.chance(0.15):
            kept, line = shape, f"scan @, {source} axis={axis} combine=max reverse={self.pick([0, 1])}"
        else:
            line = f"reduce @, {source} axis={axis} combine={self.pick(['sum', 'max', 'min'])}"
        tile = self.new_tile(kept, dtype)
        if line[0] == "r" and self.chance(0.3):
            self.lines.append(f"fill {tile}, {dtype}(2)")
            line += " keep=1"
        self.lines.append(line.replace("@", tile))
        indices = ", ".join("ij"[: len(kept)])
        self.parallel(kept, f"{tile}[{indices}] = {self.clamped(f'{tile}[{indices}]', dtype, 999)}")
        self.tiles[tile] = kept, dtype

    def patch(self):
        """Overwrites part of a tile."""
        tile = self.tile()
        shape, dtype = self.tiles[tile]
        extents = [self.pick([side, side, max(side // 2, 1)]) for side in shape]
        starts = [self.pick([0, side - extent]) for side, extent in zip(shape, extents, strict=True)]
        part = f"{tile}[{', '.join(f'{start} +: {extent}' for start, extent in zip(starts, extents, strict=True))}]"
        source = self.pick([lambda: self.box(dtype, extents), lambda: self.load(tuple(extents), dtype)])
        self.lines.append(f"fill {part}, {dtype}(3)" if self.chance(0.3) else f"copy {part}, {source()}")

    def scoped(self, head, body):
        outer = dict(self.tiles)
        self.lines.append(head + " {")
        body()
        self.lines.append("}")
        self.tiles = outer

    def repeat(self, body=None):
        body = body or (lambda: self.block(3))
        if len(self.loops) == 2:
            return body()
        index, count = self.name("k"), self.pick([1, 2, 3, 4])
        stop, count = self.pick([(count, count), ("trips", max(self.trips, 1)), ("b % 3", 2)])
        self.loops.append((index, count))
        self.scoped(f"for {index} = 0, {stop} stages={self.pick([0, 2, 2, 3])}", body)
        self.loops.pop()

    def branch(self):
        condition = f"{self.index(())} % 2 == 0"
        if self.chance(0.3):
            tile = self.tile()
            condition = f"f32({tile}{[side // 2 for side in self.tiles[tile][0]]}) < 1.0"
        self.scoped(f"if {condition}", lambda: self.block(2))

    def block(self, steps):
        simple = [self.compute] * 4 + [self.multiply] * 2 + [self.fold, self.fold, self.patch, self.store]
        for _ in range(self.random.randint(1, steps)):
            self.pick(simple + [self.repeat, self.repeat, self.branch] * (len(self.lines) < 20))()
