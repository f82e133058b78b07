"""Random values, axes and accesses for the steps of triton_generator.py."""

import math
from dataclasses import dataclass

from operands import Writer, dtypes_for
from programs import TritonProgram

SHAPES = (
    ((1, 2, 3, 4, 8), (64, 100, 128, 229, 512)),
    ((5, 8, 16, 31, 32, 33),) * 2,
    ((16, 32, 64, 24), (16, 32, 64, 40)),
    ((64,), (32, 64)),
    ((64, 96, 128), (2, 3, 4)),
)


@dataclass(eq=False)
class Variable:
    name: str
    shape: tuple[int, ...]
    dtype: str
    is_read: bool = False


@dataclass(eq=False)
class Axis:
    """A vector of coordinates, most of them below `span`, and the mask that goes with it."""

    name: str
    extent: int
    span: int
    limit: str
    mask: str | None
    start: str


@dataclass(eq=False)
class Access:
    pointers: str
    mask: str | None
    shape: tuple[int, ...]
    dtype: str
    steps: list[str]


def spelled(dtype):
    return "tl." + {"bool": "int1", "float8_e4m3fn": "float8e4nv", "float8_e5m2": "float8e5"}.get(dtype, dtype)


def along(vector, axis, rank):
    return f"({vector})[{', '.join(':' if each == axis else 'None' for each in range(rank))}]" if rank > 1 else vector


class TritonOperands(Writer):
    def __init__(self, seed, target):
        super().__init__(seed)
        self.dtypes = [*dtypes_for(target), "int32", "int32", "bool"]
        family = self.pick(SHAPES)
        self.shape, self.multiplies = tuple(map(self.pick, family)), family in SHAPES[2:4]
        grid = self.pick([(1,), (2,), (3,), (2, 2)])
        self.program = TritonProgram(grid, self.pick([1, 2, 4, 4, 4, 8]), self.random.randint(1, 4), self.chance(0.1))
        self.lines = self.program.lines
        self.variables, self.axes, self.accesses = [], [], []  # those that are sure to be defined here
        self.emit(f"b = tl.program_id(0) + {grid[0]} * tl.program_id(1)")
        self.emit(f"n = tl.cast({self.argument(self.pick([0, 1, 2, 3, 5]))}, tl.int32)")

    def argument(self, value):
        name = f"a{len(self.program.scalars)}"
        self.program.scalars[name] = value
        return name

    def number(self, value):
        """Known at the launch, or sooner."""
        return self.argument(value) if self.chance(0.6) else str(value)

    def new_tensor(self, size, dtype):
        return self.add_tensor((size,), dtype, (False,), int(self.chance(0.05)))

    # Values

    def define(self, text, shape, dtype, in_numpy=None):
        """Often as a new value of an old variable, which loops then carry and branches merge."""
        old = self.old(self.variables, lambda each: each.shape == shape and (each.dtype == dtype or self.chance(0.3)))
        if not old or not self.chance(0.7 if self.depth else 0.15):
            old = Variable(self.new_name("v"), shape, dtype)
            self.variables.append(old)
        ending = f".to({spelled(old.dtype)})" if old.dtype != dtype else ""
        text, in_numpy = (
            each and f"{old.name} = " + (f"({each}){ending}" if ending else each) for each in (text, in_numpy)
        )
        self.emit(text, in_numpy=in_numpy)
        old.is_read = False
        return old

    def source(self, shape=None, accepts=lambda each: each.shape):
        found = self.old(self.variables, lambda each: each.shape == shape if shape is not None else accepts(each))
        found = found or self.load(self.shape if shape is None else shape)
        found.is_read = True
        return found

    def operand(self, shape, dtype):
        found = self.source(shape)
        return found.name if found.dtype == dtype else f"{found.name}.to({spelled(dtype)})"

    def broadcast(self, shape, dtype):
        """Something that broadcasts to the shape."""
        kind = self.pick(["same", "same", "vector", "vector", "scalar", "literal", "coordinates"]) if shape else "same"
        axis = self.random.randrange(len(shape) or 1)
        if kind == "vector":
            return along(self.operand((shape[axis],), dtype), axis, len(shape))
        if kind == "coordinates":
            return f"({along(self.axis(shape[axis]).name, axis, len(shape))} % 7).to({spelled(dtype)})"
        if kind == "literal" and dtype != "bool":
            return f"tl.full((), {self.random.randint(1, 3)}, {spelled(dtype)})"
        return f"({self.integer()}).to({spelled(dtype)})" if kind == "scalar" else self.operand(shape, dtype)

    def integer(self):
        found = self.old(self.variables, lambda each: (each.shape, each.dtype) == ((), "int32"))
        if found and self.chance(0.4):
            return found.name
        if self.chance(0.15):
            return f"tl.load({self.new_tensor(8, 'int32')} + {self.pick(['b', *[index for index, _ in self.loops]])})"
        return self.pick(["b", "n", *[index for index, _ in self.loops] * 2])

    def condition(self):
        return f"{self.integer()} {self.pick(['> 0', '!= 1', '< 2', '% 2 == 0'])}"

    # Accesses

    def axis(self, extent):
        found = self.old(self.axes, lambda each: each.extent == extent)
        if found and self.chance(0.7):
            return found
        count = math.prod(self.program.grid)
        starts = [("0", 1), ("0", 1), ("b", count), ("b // 2", 2), ("b % (n + 1)", count), *self.loops * 2]
        index, trips = self.pick([*starts, (f"({self.integer()} & 1)", 2)])
        shift = self.pick([0] * 8 + [3, 16, -1, -2])
        name, span = self.new_name("i"), trips * extent + max(shift, 0)
        start = f"{index} * {extent}" + (f" + {self.number(shift)}" if shift else "")
        wide = ".to(tl.int64)" * self.chance(0.12)
        self.emit(f"{name} = ({start} + tl.arange(0, {extent})){wide}")
        if self.chance(0.7):
            span = max(1, span - self.pick([0, 1, 3, 8, extent // 2, extent + 1]))
        limit = self.number(span) if self.chance(0.85) else f"({self.integer()} + {max(span - 2, 1)})"
        tests = [f"{name} < {limit}"] * 5 + [f"{name} <= {limit} - 1", f"~({name} >= {limit})", f"2 * {name} < {limit}"]
        parts = [self.pick(tests)] * (span < trips * extent or self.chance(0.3))
        parts += [f"{name} >= {self.pick(['0', '0', '2', 'n'])}"] * (shift < 0 or self.chance(0.08))
        parts += [f"{name} % 3 != 1"] * self.chance(0.04)
        self.axes.append(Axis(name, extent, span, limit, " & ".join(f"({part})" for part in parts) or None, start))
        return self.axes[-1]

    def read_along(self, axis):
        """Coordinates, and their mask."""
        name, limit = axis.name, axis.limit
        if self.chance(0.06):
            return f"({self.operand((axis.extent,), 'int32')} & 7)", None
        if self.chance(0.06):
            return f"({axis.span - 1} - {name})", axis.mask
        if self.chance(0.2):
            forms = f"({name} % {limit})", f"tl.minimum({name}, {limit} - 1)", f"tl.where({name} < {limit}, {name}, 0)"
            return self.pick(forms), None
        return name, axis.mask

    def strides(self, spans):
        """The strides of a tensor whose axes lie in some order, and its size."""
        order, strides, size = list(range(len(spans)))[::-1], [0] * len(spans), self.pick([1] * 15 + [2])
        if self.chance(0.2):
            self.random.shuffle(order)
        for axis in order:
            strides[axis] = size
            size *= self.pick([spans[axis]] * 2 + [spans[axis] + 3, -(-spans[axis] // 16) * 16])
        return [self.number(stride) for stride in strides], size

    def base(self, size, dtype, is_own):
        """Each program has its own part of a tensor that it writes."""
        size, count = size + self.pick([0, 0, 16]), math.prod(self.program.grid)
        tensor = self.new_tensor(size * count * 2 + 256, dtype)
        if is_own or self.chance(0.3):
            return f"{tensor} + b * {self.number(size)}"
        return tensor + self.pick(
            ["", "", f" + {self.number(self.pick([1, 8, 16]))}", f" + ({self.integer()} & 3) * 4"]
        )

    def access(self, shape, dtype, is_written):
        axes = [self.axis(extent) for extent in shape]
        steps, size = self.strides([axis.span for axis in axes])
        places = [(axis.name, axis.mask) if is_written else self.read_along(axis) for axis in axes]
        terms = [f"{along(place[0], at, len(shape))} * {steps[at]}" for at, place in enumerate(places)]
        masks = [along(mask, at, len(shape)) for at, (_, mask) in enumerate(places) if mask]
        masks += [f"({self.condition()})"] * self.chance(0.08)
        if shape and self.chance(0.05):
            masks.append(f"({self.operand(shape, 'float32')} >= 0)")
        pointers = " + ".join([self.base(size, dtype, is_written), *terms])
        return Access(pointers, " & ".join(masks) or None, shape, dtype, steps)

    def load(self, shape=None, dtype=None):
        shape = self.shape if shape is None else shape
        return self.load_through(self.access(shape, dtype or self.pick(self.dtypes), False))

    def load_through(self, access):
        rest = f", {access.mask}" + self.pick(["", ", 0", ", 1"]) if access.mask else ""
        return self.define(f"tl.load({access.pointers}{rest})", access.shape, access.dtype)

    def store(self, variable=None):
        variable = variable or self.source()
        dtype = variable.dtype if "float" not in variable.dtype or self.chance(0.7) else "float32"
        access = self.access(variable.shape, dtype, True)
        self.emit(f"tl.store({access.pointers}, {variable.name}{f', {access.mask}' if access.mask else ''})")
        return access
