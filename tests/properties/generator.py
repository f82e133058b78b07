"""Random valid kernels. Each step takes tiles that earlier steps filled, and is kept only if NumPy finds the program
still defined. No two iterations of a parallel loop, and no two blocks, write the same element but by atomics."""

import math
import random
from dataclasses import dataclass

import numpy as np
from numpy_language import EXACT, Undefined
from programs import Line, Program, Tensor

THREADS = (32, 64, 96, 128, 128, 160, 192, 256, 256, 384, 512)
DTYPES = ("float32",) * 8 + ("float16",) * 5 + ("bfloat16", "int32") * 2 + ("int8", "int16", "int64", "float8_e4m3fn")
FACTOR_DTYPES = ("float16",) * 6 + ("bfloat16", "bfloat16", "float32", "int8")
WIDE = (1, 2, 3, 4, 4, 8), (160, 229, 576, 2560, 192, 1024, 1000)
SQUARE = ((5, 8, 16, 24, 31, 32, 33, 48, 64, 96),) * 2
MATRIX = (16, 32, 64, 64, 64, 128, 128, 48, 24), (16, 32, 64, 64, 128, 8, 40, 96)
MOST_ELEMENTS, MOST_PER_THREAD, MOST_SHARED_BYTES = 10240, 96, 80 * 1024


@dataclass(eq=False)
class Tile:
    name: str
    shape: tuple[int, ...]
    dtype: str
    space: str
    is_read: bool = False


def box(starts, extents):
    return ", ".join(
        f"{start}:{start + extent}" if isinstance(start, int) else f"{start}:{start} + {extent}"
        for start, extent in zip(starts, extents, strict=True)
    )


class Generator:
    def __init__(self, seed, for_ascend):
        """The A2 has no 8-bit floats, and keeps fragments in the same small memory as shared tiles."""
        self.for_ascend = for_ascend
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtypes = [dtype for dtype in DTYPES if not (for_ascend and "float8" in dtype)]
        self.pick = self.random.choice
        self.family = self.pick([WIDE, SQUARE, MATRIX])
        self.shape = (MOST_ELEMENTS, 2)
        while math.prod(self.shape) > MOST_ELEMENTS:
            self.shape = tuple(map(self.pick, self.family))
        threads = self.pick([count for count in THREADS if count * MOST_PER_THREAD >= math.prod(self.shape)])
        if self.family is MATRIX and self.chance(0.5):
            threads = self.pick([128, 256])
        self.program = Program(self.pick([1, 2, 3]), threads, self.pick([0, 1, 2, 3, 5]))
        self.lines = self.program.lines
        self.tiles = []  # those that are sure to hold values here
        self.loops = []  # the index and the most iterations of each enclosing loop
        self.shared_bytes = self.depth = 0

    def chance(self, probability):
        return self.random.random() < probability

    def emit(self, text, *body, in_numpy=None):
        self.lines.append(Line(text, list(body), in_numpy))

    # ---- Operands ----

    def new_tile(self, shape, dtype=None, space=None):
        name = f"t{len(self.program.allocations)}"
        tile = Tile(
            name, shape, dtype or self.pick(self.dtypes), space or self.pick(["fragment", "fragment", "shared"])
        )
        self.program.allocations[name] = f'T.alloc_{tile.space}({shape}, "{tile.dtype}")'
        if tile.space == "shared" or self.for_ascend:
            self.shared_bytes += math.prod(shape) * (8 if tile.dtype == "int64" else 2 if "16" in tile.dtype else 4)
        self.tiles.append(tile)
        return tile

    def old_tile(self, accepts=lambda tile: True):
        """The newest are the likeliest, so that steps form chains."""
        candidates = [tile for tile in self.tiles if accepts(tile)]
        return self.random.choices(candidates, [2**i for i in range(len(candidates))])[0] if candidates else None

    def source(self, shape=None, unlike=None):
        tile = self.old_tile(lambda tile: tile is not unlike and shape in (None, tile.shape))
        tile = tile or self.load(self.new_tile(shape or self.shape))
        tile.is_read = True
        return tile

    def matrix(self):
        tile = self.old_tile(lambda tile: len(tile.shape) == 2)
        return self.source(tile.shape if tile else self.shape)

    def destination(self, shape, *unlike):
        tile = self.old_tile(lambda tile: tile.shape == shape and tile not in unlike)
        tile = tile if tile and self.chance(0.6 if self.depth else 0.25) else self.new_tile(shape)
        tile.is_read = False
        return tile

    def new_tensor(self, shape, dtype):
        """Values have long tails, so that a maximum depends on every element."""
        limit = min(EXACT[dtype] // 4, 60)
        values = np.clip(self.numbers.laplace(0, 2, shape).round(), -limit, limit)
        is_dynamic = tuple(self.chance(0.12) for _ in shape)
        self.program.tensors.append(Tensor(f"G{len(self.program.tensors)}", values, dtype, is_dynamic))
        return self.program.tensors[-1].name

    def window(self, shape, dtype):
        """A new tensor, and the start of a tile in it that moves with the block and the loops, and may hang over."""
        starts, sizes = [0] * len(shape), list(shape)
        for index, count in [*self.loops, ("b", self.program.blocks)]:
            axis = self.random.randrange(len(shape))
            starts[axis] = f"{index} * {sizes[axis]}" + (f" + {starts[axis]}" if starts[axis] else "")
            sizes[axis] *= count
        for axis in range(len(shape)):
            if self.chance(0.3):
                sizes[axis] = max(1, sizes[axis] + self.pick([-1, -3, -8, -8, -16, 1, 8]))
            if self.chance(0.08):
                # An index that is always negative would count from the end.
                shift = self.pick([1, 4, 8, -1 if self.program.blocks > 1 and "b" in str(starts[axis]) else 2])
                starts[axis] = f"{starts[axis]} + {shift}" if starts[axis] else shift
        return self.new_tensor(sizes, dtype), starts

    def part(self, shape, extents):
        return [
            self.pick([0, size - extent, self.random.randint(0, size - extent)])
            for size, extent in zip(shape, extents, strict=True)
        ]

    def extents_within(self, *shapes):
        return [
            self.pick([size, size, max(size // 2, 1), self.random.randint(1, size)])
            for size in map(min, zip(*shapes, strict=True))
        ]

    def scalar(self):
        if self.tiles and self.chance(0.3):
            tile = self.source()
            return f"{tile.name}[{', '.join(str(self.random.randrange(size)) for size in tile.shape)}]"
        return self.pick(["b", "n", f"{self.new_tensor([4], 'int32')}[b]", *[index for index, _ in self.loops] * 2])

    def element(self, indices, extents, target):
        """Something to read in iteration `indices`, which is not another iteration's element of `target`."""
        kind = self.pick(
            ["same", "same", "broadcast", "broadcast", "transposed", "moved", "grouped", "global", "scalar"]
        )
        indices, shape, axis = list(indices), list(extents), self.random.randrange(len(extents))
        if kind == "scalar":
            return self.pick(["2", "n", f"{indices[axis]} % 7"])
        if kind == "global":
            name, starts = self.window(shape, self.pick(self.dtypes))
            return f"{name}[{', '.join(f'{start} + {index}' for start, index in zip(starts, indices, strict=True))}]"
        if kind == "broadcast" and len(shape) > 1:
            del indices[axis], shape[axis]
        elif kind == "transposed":
            indices, shape = indices[::-1], shape[::-1]
        elif kind == "moved":
            index, size = indices[axis], shape[axis]
            moves = [
                f"({index} + 1) % {size}",
                f"({index} + {size // 2}) % {size}",
                f"{size - 1} - {index}",
                str(size // 3),
            ]
            indices[axis] = self.pick(moves)
        elif kind == "grouped":
            group = self.pick([2, 4, 5, 16, 32])
            indices[axis], shape[axis] = f"{indices[axis]} // {group}", -(-shape[axis] // group)
        return f"{self.source(tuple(shape), target).name}[{', '.join(indices)}]"

    def parallel(self, extents, statement, target=None, may_skip=True):
        indices = "ijl"[: len(extents)]
        if may_skip and self.chance(0.3):
            condition = f"{self.element(indices, extents, target)} {self.pick(['>= 0', '!= 1', '< 2'])}"
            statement = Line(f"if {condition}:", [statement], f"with T.where({condition}):")
        self.emit(f"for {', '.join(indices)} in T.Parallel({', '.join(map(str, extents))}):", statement)

    # ---- Steps ----

    def load(self, tile=None):
        tile = tile or self.destination(self.shape)
        name, starts = self.window(tile.shape, tile.dtype if self.chance(0.85) else self.pick(self.dtypes))
        self.emit(f"T.copy({name}[{box(starts, tile.shape)}], {tile.name})")
        return tile

    def store(self, tile=None):
        tile = tile or self.source()
        name, starts = self.window(tile.shape, tile.dtype if self.chance(0.7) else "float32")
        self.emit(f"T.copy({tile.name}, {name}[{box(starts, tile.shape)}])")

    def store_and_reload(self):
        source = self.source()
        name, starts = self.window(source.shape, source.dtype)
        self.emit(f"T.copy({source.name}, {name}[{box(starts, source.shape)}])")
        self.emit(f"T.copy({name}[{box(starts, source.shape)}], {self.destination(source.shape).name})")

    def copy(self):
        source = self.source()
        self.emit(f"T.copy({source.name}, {self.destination(source.shape, source).name})")

    def copy_slice(self):
        target = self.source()
        source = self.old_tile(lambda tile: tile is not target and len(tile.shape) == len(target.shape))
        source = source or self.source(target.shape, target)
        extents = self.extents_within(source.shape, target.shape)
        boxes = [f"{tile.name}[{box(self.part(tile.shape, extents), extents)}]" for tile in (source, target)]
        self.emit(f"T.copy({boxes[0]}, {boxes[1]})")
        target.is_read = False

    def fill(self):
        value = self.pick(["0", "3", self.scalar()])
        target = self.source()
        extents = self.extents_within(target.shape)
        self.emit(f"T.fill({target.name}[{box(self.part(target.shape, extents), extents)}], {value})")
        target.is_read = False

    def compute(self):
        source = self.source()
        indices, extents = list("ijl"[: len(source.shape)]), source.shape
        places = indices
        if self.chance(0.2):
            target, extents = source, self.extents_within(source.shape)
            places = [
                f"{index} + {start}" for index, start in zip(indices, self.part(source.shape, extents), strict=True)
            ]
        else:
            target = self.destination(source.shape)
        is_new = target is self.tiles[-1] and target is not source
        if is_new:
            self.tiles.pop()
        a, b = f"{source.name}[{', '.join(places)}]", self.element(indices, extents, target)
        value = self.pick(
            [f"{a} + {b}", f"{a} - {b}", f"{a} * ({b})", f"T.max({a}, {b})", f"T.if_then_else({a} > 0, {b}, 1)"]
        )
        self.parallel(extents, Line(f"{target.name}[{', '.join(places)}] = {value}"), target, not is_new)
        self.tiles += [target] * is_new
        target.is_read = False

    def transpose(self):
        source = self.matrix()
        target = self.destination(source.shape[::-1], source)
        statement = self.pick(
            [f"{target.name}[j, i] = {source.name}[i, j]", f"{target.name}[i, j] = {source.name}[j, i]"]
        )
        extents = source.shape if statement.endswith("[i, j]") else target.shape
        self.emit(f"for i, j in T.Parallel{extents}:", Line(statement))

    def update_tensor(self):
        source = self.source()
        indices = "ijl"[: len(source.shape)]
        name, starts = self.window(source.shape, "float32")
        place = f"{name}[{', '.join(f'{start} + {index}' for start, index in zip(starts, indices, strict=True))}]"
        self.parallel(source.shape, Line(f"{place} {self.pick(['=', '+='])} {source.name}[{', '.join(indices)}]"))

    def reduce(self):
        source = self.matrix()
        operand, shape = source.name, source.shape
        groups = [group for group in (2, 3, 4, 5, 8, 32) if shape[1] % group == 0 and shape[1] > group]
        if groups and self.chance(0.2):
            group = self.pick(groups)
            shape = (shape[0], shape[1] // group, group)
            operand = f"T.reshape({operand}, {shape})"
        elif self.chance(0.15):
            shape = tuple(self.extents_within(shape))
            operand = f"{operand}[{box(self.part(source.shape, shape), shape)}]"
        dim = self.pick([0, len(shape) - 1, len(shape) - 1])
        kept = shape[:dim] + (1,) * self.chance(0.15) + shape[dim + 1 :]
        kind, clear = self.pick(["sum", "sum", "sum", "max", "max", "min", "absmax"]), self.chance(0.6)
        target = self.new_tile(kept, self.pick([source.dtype, "float32"])) if clear else self.source(kept, source)
        self.emit(f"T.reduce_{kind}({operand}, {target.name}, dim={dim}, clear={clear})")
        target.is_read = False

    def reduce_by_hand(self):
        source, axis = self.matrix(), self.pick([0, 1])
        kept, other, shape = "ij"[axis], "ji"[axis], (source.shape[axis],)
        value = f"{source.name}[i, j]"
        if source.shape[1 - axis] <= 64 and self.chance(0.5):
            target = self.source(shape)
            inner = Line(
                f"for {other} in range({source.shape[1 - axis]}):", [Line(f"{target.name}[{kept}] += {value}")]
            )
            self.emit(f"for {kept} in T.Parallel({shape[0]}):", inner)
        else:
            reducer = self.new_tile(shape, "float32", "reducer").name
            self.tiles.pop()
            self.emit(f"T.fill({reducer}, 0)")
            in_numpy = f"T.atomic('sum', {reducer}, ({kept},), {value})"
            self.parallel(source.shape, Line(f"{reducer}[{kept}] += {value}", in_numpy=in_numpy))
            target = self.new_tile(shape, "float32", "fragment")
            self.emit(f"T.finalize_reducer({reducer}, {target.name})", in_numpy=f"T.copy({reducer}, {target.name})")
        target.is_read = False

    def scan(self):
        source = self.source()
        target = source if self.chance(0.5) else self.destination(source.shape)
        options = f"dim={self.random.randrange(len(source.shape))}, reverse={self.chance(0.3)}"
        self.emit(f"T.{self.pick(['cumsum', 'cumsum', 'cummax'])}({source.name}, {target.name}, {options})")
        target.is_read = False

    def atomic(self):
        source, kind = self.source(), self.pick(["add", "add", "add", "max", "min"])
        dtype, indices = self.pick([dtype for dtype in self.dtypes if "32" in dtype]), "ijl"[: len(source.shape)]
        axes = sorted(self.random.sample(range(len(indices)), self.random.randint(1, len(indices))))
        shape, key = tuple(source.shape[axis] for axis in axes), ", ".join(indices[axis] for axis in axes)
        value, target = f"{source.name}[{', '.join(indices)}]", None
        if self.chance(0.25):
            target = self.load(self.new_tile(shape, dtype, "shared"))
        name = target.name if target else self.new_tensor(shape, dtype)
        if shape == source.shape and self.chance(0.5):
            key, value = box([0] * len(shape), shape), source.name
        combine = "sum" if kind == "add" else kind
        line = Line(
            f"T.atomic_{kind}({name}[{key}], {value})", [], f"T.atomic('{combine}', {name}, T.key[{key},], {value})"
        )
        if value == source.name:
            self.lines.append(line)
        else:
            self.parallel(source.shape, line, target)

    def factor(self, shape, dtype, is_transposed, space):
        shape = shape[::-1] if is_transposed else shape
        if self.chance(0.12):
            whole = tuple(size * self.pick([1, 2]) for size in shape)
            starts = [self.pick([0, size - extent]) for size, extent in zip(whole, shape, strict=True)]
            return f"{self.load(self.new_tile(whole, dtype, 'shared')).name}[{box(starts, shape)}]"
        old = self.old_tile(lambda tile: tile.shape == shape)
        if old and self.chance(0.6):
            old.is_read = True
            tile = self.new_tile(shape, dtype, space)
            self.emit(f"T.copy({old.name}, {tile.name})")
        else:
            tile = self.load(self.new_tile(shape, dtype, space))
        tile.is_read = True
        return tile.name

    def gemm(self):
        (m, n), dtype = self.shape, self.pick(FACTOR_DTYPES)
        k = self.pick([n, n, 16, 32, 64, 64, 128, 48])
        sums = "int32" if dtype == "int8" else "float32"
        target = self.old_tile(lambda tile: (tile.shape, tile.dtype, tile.space) == ((m, n), sums, "fragment"))
        flips = self.chance(0.2), self.chance(0.5)
        a = self.factor((m, k), dtype, flips[0], self.pick(["shared", "shared", "fragment"]))
        b = self.factor((k, n), dtype, flips[1], "fragment" if self.chance(0.05) else "shared")
        clear = self.chance(0.1)
        if not target or self.chance(0.3):
            target, clear = self.new_tile((m, n), sums, "fragment"), self.chance(0.5)
            if not clear:
                self.emit(f"T.fill({target.name}, 0)")
        options = f"transpose_A={flips[0]}, transpose_B={flips[1]}, policy={self.pick([0, 0, 1, 2])}"
        self.emit(f"T.gemm({a}, {b}, {target.name}, {options}, clear_accum={clear})")
        self.tiles.remove(target)
        self.tiles.append(target)
        target.is_read = False

    def nest(self, head, steps):
        outer_lines, outer_tiles, self.lines = self.lines, list(self.tiles), []
        self.depth += 1
        for step in steps:
            step()
        self.store_unread(outer_tiles)
        self.depth -= 1
        body, self.lines, self.tiles = self.lines, outer_lines, outer_tiles
        self.emit(head, *body)

    def loop(self):
        steps = [self.step] * self.pick([1, 2, 3])
        if self.family is MATRIX and self.chance(0.7):
            self.emit(f"T.fill({self.new_tile(self.shape, 'float32', 'fragment').name}, 0)")
            steps = [self.gemm, *steps[1:]]
        elif self.chance(0.7):
            self.source(self.shape)
            steps = [lambda: self.load(self.new_tile(self.shape, space="shared")), *steps]
        start, stop = self.pick([0, 0, 0, 1, 2, "b"]), self.pick([0, 1, 2, 3, 4, 5, 6, "n", "n", "b + 1"])
        self.loops.append((f"k{len(self.loops)}", stop if isinstance(stop, int) and stop else 5))
        self.nest(
            f"for {self.loops[-1][0]} in T.Pipelined({start}, {stop}, num_stages={self.random.randint(0, 4)}):", steps
        )
        self.loops.pop()

    def branch(self):
        self.nest(f"if {self.scalar()} {self.pick(['> 0', '!= 1', '< 2'])}:", [self.step] * self.pick([1, 2]))

    def step(self):
        weights = {self.load: 1, self.store: 1, self.copy: 2, self.copy_slice: 2, self.fill: 1, self.compute: 7}
        weights |= {self.transpose: 1.5, self.update_tensor: 1, self.reduce: 4, self.scan: 1, self.atomic: 1}
        weights |= {
            self.gemm: 7 * (self.family is MATRIX),
            self.loop: (5, 1.5, 0, 0)[self.depth],
            self.branch: (1, 2, 1, 0)[self.depth],
        }
        weights |= {self.store_and_reload: 0.5, self.reduce_by_hand: 1}
        self.random.choices(list(weights), list(weights.values()))[0]()

    def store_unread(self, but=()):
        for tile in self.tiles:
            if not tile.is_read and tile not in but:
                self.store(tile)

    def try_step(self):
        lines, tiles, shared_bytes = list(self.lines), {tile: tile.is_read for tile in self.tiles}, self.shared_bytes
        self.step()
        try:
            if self.shared_bytes > MOST_SHARED_BYTES:
                raise Undefined
            self.program.run_in_numpy()
        except Undefined:
            self.lines[:], self.tiles, self.shared_bytes = lines, list(tiles), shared_bytes
            for tile, is_read in tiles.items():
                tile.is_read = is_read
            return False
        return True


def random_program(seed, target):
    generator = Generator(seed, target == "a2")
    for _ in range(generator.random.randint(2, 5)):
        while not generator.try_step():
            pass
    generator.store_unread()
    return generator.program
