"""What writes a random program, and random tiles, tensors and scalars for the steps of generator.py."""

import math
import random
from dataclasses import dataclass

import numpy as np
from numpy_language import EXACT, Undefined
from programs import Line, Tensor, TileLangProgram

THREADS = (32, 64, 96, 128, 128, 160, 192, 256, 256, 384, 512) * 3 + (16, 48, 100)
DTYPES = (
    *("float32",) * 14,
    *("float16",) * 9,
    *("bfloat16", "int32") * 4,
    *("int8", "int16", "int64", "float8_e4m3fn") * 2,
    *("uint8", "uint16", "uint32", "uint64", "float8_e5m2", "float64"),
)
FACTOR_DTYPES = ("float16",) * 6 + ("bfloat16", "bfloat16", "float32", "int8")
WIDE = (1, 2, 3, 4, 4, 8), (160, 229, 576, 2560, 192, 1024, 1000)
SQUARE = ((1, 5, 8, 16, 24, 31, 32, 33, 48, 64, 96),) * 2
MATRIX = (16, 32, 64, 64, 64, 128, 128, 48, 24), (16, 32, 64, 64, 128, 8, 40, 96)
WARP_GROUPS = (64, 64, 128), (16, 32, 64, 64, 128)  # with few tails, so that most copies can be asynchronous
LARGEST_TENSOR, PERIOD = 600_000, 8191  # a prime, so that no wrong row or tile repeats the right one
MOST_ELEMENTS, MOST_PER_THREAD, MOST_SHARED_BYTES = 10240, 96, 80 * 1024


@dataclass(eq=False)
class Tile:
    name: str
    shape: tuple[int, ...]
    dtype: str
    space: str
    is_read: bool = False


def box(starts, extents):
    """An extent of None makes a plain index."""
    return ", ".join(
        str(start)
        if extent is None
        else f"{start}:{start + extent}"
        if isinstance(start, int)
        else f"{start}:{start} + {extent}"
        for start, extent in zip(starts, extents, strict=True)
    )


@dataclass
class Window:
    """A tile's place in a tensor."""

    name: str
    starts: list[int | str]
    extents: list[int | None]

    def __str__(self):
        return f"{self.name}[{box(self.starts, self.extents)}]"

    def at(self, indices):
        steps = iter(indices)
        places = [
            f"{start} + {next(steps)}" if extent else str(start)
            for start, extent in zip(self.starts, self.extents, strict=True)
        ]
        return f"{self.name}[{', '.join(places)}]"


def dtypes_for(target):
    """Ascend has no float64, and the A2 no 8-bit floats."""
    lacks = {"a2": ("float64", "float8"), "950": ("float64",)}.get(target, ())
    return [dtype for dtype in DTYPES if not dtype.startswith(lacks)]


class Writer:
    """What the generators of both languages share. Each adds `step`, `check`, `store_unread` and `remember`."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.pick = self.random.choice
        self.loops = []  # the index and the most iterations of each enclosing loop
        self.depth = self.names = 0

    def chance(self, probability):
        return self.random.random() < probability

    def take(self, weighted_steps):
        self.random.choices(list(weighted_steps), list(weighted_steps.values()))[0]()

    def old(self, items, accepts=lambda item: True):
        """The newest are the likeliest, so that steps form chains."""
        candidates = [item for item in items if accepts(item)]
        return self.random.choices(candidates, [2**i for i in range(len(candidates))])[0] if candidates else None

    def unread(self, items):
        return [item for item in items if not item.is_read]

    def extents_within(self, *shapes):
        return [
            self.pick([size, size, max(size // 2, 1), self.random.randint(1, size)])
            for size in map(min, zip(*shapes, strict=True))
        ]

    def new_name(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def emit(self, text, *body, in_numpy=None):
        self.lines.append(Line(text, list(body), in_numpy))

    def add_tensor(self, shape, dtype, is_dynamic, offset):
        """Values have long tails, so that a maximum depends on every element."""
        if math.prod(shape) > LARGEST_TENSOR:
            raise Undefined
        limit = min(EXACT[dtype] // 4, 60) or 1
        values = np.clip(self.numbers.laplace(0, 2, min(math.prod(shape), PERIOD)).round(), -limit, limit)
        values = np.resize(np.abs(values) if dtype.startswith(("uint", "bool")) else values, shape)
        self.program.tensors.append(Tensor(f"G{len(self.program.tensors)}", values, dtype, is_dynamic, offset))
        return self.program.tensors[-1].name

    def attempt(self, step):
        """Keeps the step only if the program is still defined."""
        lines, restore = list(self.lines), self.remember()
        try:
            step()
            self.check()
        except Undefined:
            self.lines, self.loops, self.depth = self.program.lines, [], 0
            self.lines[:] = lines
            restore()
            return False
        return True

    def finish(self):
        any(self.attempt(self.store_unread) for _ in range(20))

    def write(self):
        for _ in range(self.random.randint(2, 6)):
            while not self.attempt(self.step):
                pass
        self.finish()
        return self.program


class Operands(Writer):
    def __init__(self, seed, target):
        """Ascend keeps fragments in the same small memory as shared tiles."""
        super().__init__(seed)
        self.for_ascend, self.dtypes = target in ("a2", "950"), dtypes_for(target)
        self.has_threads = target != "a2"
        self.family = self.pick([WIDE, SQUARE, MATRIX, WARP_GROUPS])
        self.multiplies = self.family in (MATRIX, WARP_GROUPS)
        self.oddness = 0.2 if self.family is WARP_GROUPS else 1
        self.shape = (MOST_ELEMENTS, 2)
        while math.prod(self.shape) > MOST_ELEMENTS:
            self.shape = tuple(map(self.pick, self.family))
        threads = self.pick([count for count in THREADS if count * MOST_PER_THREAD >= math.prod(self.shape)])
        if self.multiplies and not self.chance(self.oddness / 2):
            threads = self.pick([128, 256])
        self.program = TileLangProgram(self.pick([1, 2, 3]), threads, self.pick([0, 1, 2, 3, 5]))
        if self.chance(0.3):
            self.program.is_grid_dynamic = True
            self.program.blocks = self.pick([1, 4, 7] if self.multiplies else [1, 2])
        # More blocks than cores, which are then looped over, paired or reordered.
        self.is_crowded = self.family is WARP_GROUPS and math.prod(self.shape) <= 2048 and self.chance(0.3)
        if self.is_crowded:
            self.program.blocks = self.pick([27, 50] if self.for_ascend else [134, 256])
        self.factor_dtypes = FACTOR_DTYPES + ("float8_e4m3fn",) * ("float8_e4m3fn" in self.dtypes)
        self.program.allocations["count"] = 'T.alloc_var("int32", init=0)'
        self.lines = self.program.lines
        self.tiles = []  # those that are sure to hold values here
        self.shared_bytes = 0

    def new_tile(self, shape, dtype=None, space=None):
        name = f"t{len(self.program.allocations)}"
        tile = Tile(
            name, shape, dtype or self.pick(self.dtypes), space or self.pick(["fragment", "fragment", "shared"])
        )
        self.program.allocations[name] = f'T.alloc_{tile.space}({shape}, "{tile.dtype}")'
        if tile.space == "shared" or self.for_ascend:
            self.shared_bytes += math.prod(shape) * (8 if "64" in tile.dtype else 2 if "16" in tile.dtype else 4)
        if tile.space != "reducer" and len(shape) == 2 and self.chance(0.06 * self.oddness):
            self.emit(f"T.annotate_layout({{{name}: {self.layout(tile)}}})", in_numpy="pass")
        self.tiles.append(tile)
        return tile

    def layout(self, tile):
        (rows, columns), threads = tile.shape, self.program.threads
        if tile.space == "shared":
            return f"T.Layout({tile.shape}, lambda i, j: {self.pick(['(j, i)', f'i * {columns + 4} + j'])})"
        flat, width = self.pick([f"(i * {columns} + j)", f"(j * {rows} + i)"]), self.pick([1, 2, 4])
        slot = f"{flat} // {width * threads} * {width} + {flat} % {width}"
        return f"T.Fragment({tile.shape}, lambda i, j: ({flat} // {width} % {threads}, {slot}))"

    def old_tile(self, accepts=lambda tile: True):
        return self.old(self.tiles, accepts)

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
        is_dynamic = tuple(self.chance(0.12) for _ in shape)
        return self.add_tensor(shape, dtype, is_dynamic, int(self.chance(0.05 * self.oddness)))

    def window(self, shape, dtype, is_input=False):
        """Of a new tensor. It moves with the block and the loops, and may hang over the edge."""
        starts, sizes, extents = [0] * len(shape), list(shape), list(shape)
        for index, count in [*self.loops, ("b", self.program.blocks)]:
            if is_input and index == "b" and (self.is_crowded or self.chance(0.15)):
                index, count = self.pick([("0", 1), ("0", 1), ("b // 2 % 3", 3), ("b % 2", 2)])
            elif is_input and self.chance(0.15):
                index = f"{self.integer()} % {count}"
            axis = self.random.randrange(len(sizes))
            if self.chance(0.15):
                starts.insert(axis, index), sizes.insert(axis, count), extents.insert(axis, None)
            else:
                starts[axis] = f"{index} * {sizes[axis]}" + (f" + {starts[axis]}" if starts[axis] else "")
                sizes[axis] *= count
        for axis in range(len(sizes)):
            if extents[axis] and self.chance(0.3):
                sizes[axis] = max(
                    1, sizes[axis] + (self.pick([-1, -3, -8, -16, 1, 8]) if self.chance(self.oddness) else -8)
                )
            if extents[axis] and self.chance(0.08):
                # An index that is always negative would count from the end.
                moves = self.program.blocks > 1 and str(starts[axis]).startswith("b *")
                shift = self.pick([1, 4, 8, -1 if moves else 2])
                starts[axis] = f"{starts[axis]} + {shift}" if starts[axis] else shift
        return Window(self.new_tensor(sizes, dtype), starts, extents)

    def part(self, shape, extents):
        """Where a box starts within a tile."""
        return [
            self.pick([0, room, self.random.randint(0, room), f"{self.integer()} % 2 * {room}"]) if room else 0
            for room in np.subtract(shape, extents).tolist()
        ]

    def integer(self):
        if self.chance(0.15):
            return f"{self.new_tensor([7], 'int32')}[{self.pick(['b', *[index for index, _ in self.loops]])}]"
        return self.pick(["b", "n", "count", *[index for index, _ in self.loops] * 3])

    def scalar(self):
        if self.tiles and self.chance(0.3):
            tile = self.source()
            return f"{tile.name}[{', '.join(str(self.random.randrange(size)) for size in tile.shape)}]"
        return self.integer()

    def condition(self):
        return f"{self.scalar()} {self.pick(['> 0', '!= 1', '< 2'])}"

    def element(self, indices, extents, target):
        """Something to read in iteration `indices`, which is not another iteration's element of `target`."""
        kind = self.pick(
            ["same", "same", "broadcast", "broadcast", "transposed", "moved", "grouped", "global", "scalar"]
        )
        indices, shape, axis = list(indices), list(extents), self.random.randrange(len(extents))
        if kind == "scalar":
            return self.pick(["2", "n", f"{indices[axis]} % 7"])
        if kind == "global":
            return self.window(shape, self.pick(self.dtypes), True).at(indices)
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
                f"({index} + {self.integer()}) % {size}",
            ]
            indices[axis] = self.pick(moves)
        elif kind == "grouped":
            group = self.pick([2, 4, 5, 16, 32])
            indices[axis], shape[axis] = f"{indices[axis]} // {group}", -(-shape[axis] // group)
        return f"{self.source(tuple(shape), target).name}[{', '.join(indices)}]"

    def parallel(self, extents, *body, target=None, may_skip=True):
        indices, bounds = "ijl"[: len(extents)], list(map(str, extents))
        if may_skip and self.chance(0.3):
            condition = f"{self.element(indices, extents, target)} {self.pick(['>= 0', '!= 1', '< 2'])}"
            body = [Line(f"if {condition}:", list(body), f"with T.where({condition}):")]
        if may_skip and self.chance(0.1):
            axis = self.random.randrange(len(extents))
            bounds[axis] = f"T.min(n * {extents[axis] // 3 + 1}, {extents[axis]})"
        if self.chance(0.05):
            bounds.append(f"coalesced_width={self.pick([1, 2, 4, 8])}")
        self.emit(f"for {', '.join(indices)} in T.Parallel({', '.join(bounds)}):", *body)

    def load(self, tile=None):
        tile = tile or self.destination(self.shape)
        dtype = self.pick(self.dtypes) if self.chance(0.15 * self.oddness) else tile.dtype
        self.emit(f"T.copy({self.window(tile.shape, dtype, True)}, {tile.name})")
        return tile
