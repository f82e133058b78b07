"""Random valid Triton kernels. As in generator.py, a step is kept only if NumPy finds the program still defined."""

import dataclasses
import math

from numpy_language import Undefined
from operands import FACTOR_DTYPES
from programs import Line
from triton_operands import TritonOperands, along, spelled

MOST_LANES = 8192


def arithmetic_type(dtype):
    return "float16" if "float8" in dtype else "int32" if dtype == "bool" else dtype


class TritonGenerator(TritonOperands):
    idle = 0

    # Memory

    def store_and_reload(self):
        access = self.store()
        self.load_through(access)
        if self.chance(0.3):
            mask = f", {access.mask}" if access.mask else ""
            self.emit(f"tl.store({access.pointers}, {self.operand(access.shape, access.dtype)}{mask})")

    def name_pointers(self, shape=None, dtype=None):
        access, name = self.access(shape or self.shape, dtype or self.pick(self.dtypes), False), self.new_name("p")
        self.emit(f"{name} = {access.pointers}")
        self.accesses.append(dataclasses.replace(access, pointers=name))

    def move_pointers(self):
        if not self.accesses:
            self.name_pointers()
        access = self.old(self.accesses)
        steps = ["1", "8", "16", "n", self.pick(access.steps), f"4 * ({self.integer()} & 3)"]
        steps.append(f"({self.broadcast(access.shape, 'int32')} & 1)" if self.chance(0.3) else "4")
        moves = [lambda: self.emit(f"{access.pointers} += {self.pick(steps)}"), lambda: self.load_through(access)]
        for move in self.random.sample(moves, 2):
            move()

    def block(self):
        """Loads or stores through a block pointer or a descriptor."""
        stored = self.source() if self.chance(0.4) else None
        shape, dtype = (stored.shape, stored.dtype) if stored else (self.shape, self.pick(self.dtypes))
        axes = [self.axis(extent) for extent in shape]
        strides, size = self.strides([axis.span for axis in axes])
        parts = f"{self.base(size, dtype, bool(stored))}, [{', '.join(self.number(axis.span) for axis in axes)}], "
        parts += f"[{', '.join(strides)}]"
        at, every = f"[{', '.join(axis.start for axis in axes)}]", tuple(range(len(shape)))
        value = f", {stored.name}" if stored else ""
        verb = "store" if stored else "load"
        if self.chance(0.5):
            text = f"tl.make_tensor_descriptor({parts}, {shape}).{verb}({at}{value})"
        else:
            made = f"tl.make_block_ptr({parts}, {at}, {shape}, {every[::-1]})"
            made = f"tl.advance({made}, {[self.pick([0, 0, 1, -3, 8]) for _ in shape]})"
            text = f"tl.{verb}({made}{value}, boundary_check={every})"
        self.emit(text) if stored else self.define(text, shape, dtype)

    def atomic(self):
        shape, dtype = self.source(accepts=lambda _: True).shape, self.pick(["float32", "int32", "int32", "uint32"])
        kind = self.pick(["add", "add", "max", "min", *["and", "or", "xor"] * ("int" in dtype)])
        is_read, value = self.chance(0.25), self.operand(shape, dtype)
        access = self.access(shape, dtype, is_read)
        pointers = access.pointers
        if not is_read and self.chance(0.3):
            pointers = f"{self.new_tensor(8, dtype)} + ({self.operand(shape, 'int32')} & 7)"
        mask = f"mask={access.mask}, " if access.mask else ""
        call = f"tl.atomic_{kind}({pointers}, {value}, {mask}sem={self.pick([None, 'relaxed'])!r}"
        if is_read:
            self.define(call + ")", shape, dtype, call + ", is_read=True)")
        else:
            self.emit(call + ")")

    # Values

    def compute(self):
        source = self.source(accepts=lambda each: each.shape or self.chance(0.3))
        dtype = arithmetic_type(self.pick([source.dtype] * 3 + [self.pick(self.dtypes)]))
        shape, (a, b) = source.shape, (f"{source.name}.to({spelled(dtype)})", self.broadcast(source.shape, dtype))
        a = source.name if dtype == source.dtype else a
        forms = [f"{a} + {b}", f"{b} - {a}", f"{a} * {b}", f"tl.where({a} > {b}, {a}, 1)", f"tl.abs({a}) - {b}"]
        forms += [f"tl.{name}({a}, {b}).to({spelled(dtype)})" for name in ("maximum", "minimum")]
        if "int" in dtype:
            divisor = self.pick(["3", "4", "7", f"({b} | 1)"])
            forms += [f"{a} // {divisor}", f"{a} % {divisor}", f"({a} ^ {b}) >> 1", f"~{a} & {b}", f"{a} << 3 | {b}"]
            forms += [f"({a} * 1103515245 + 12345) {self.pick(['% 11', '// 1000', '>> 20'])}"] * ("32" in dtype)
        if self.chance(0.12):
            self.define(f"{a} {self.pick(['<', '>=', '==', '!='])} {b}", shape, "bool")
        else:
            self.define(self.pick(forms), shape, dtype)

    def convert(self):
        source, dtype = self.source(), self.pick(self.dtypes)
        through = ".to(tl.float32)" * ("float8" in dtype + source.dtype)
        self.define(f"{source.name}{through}.to({spelled(dtype)})", source.shape, dtype)

    def scalar(self):
        a, b = self.integer(), self.integer()
        forms = f"{a} + 2", f"{a} - {b}", f"({a} - 3) // 2", f"({a} - 4) % 3", f"tl.minimum({a}, {b})", f"{a} * 4 + {b}"
        self.define(self.pick(forms), (), "int32")

    def coordinates(self):
        rows, columns = (along(self.axis(extent).name, at, 2) for at, extent in enumerate(self.shape))
        joint = self.pick(["+", "-", "* 3 -", "^"])
        tail = self.pick(["", "", " // 4", " % 5", " & 15"])
        self.define(f"(({rows} {joint} {columns}){tail}).to(tl.int32)", self.shape, "int32")

    def fill(self):
        shape, dtype = self.pick([self.shape, self.shape[:1], self.shape[1:]]), arithmetic_type(self.pick(self.dtypes))
        self.define(f"tl.full({shape}, {self.pick(['0', '2', self.integer()])}, {spelled(dtype)})", shape, dtype)

    def swap(self):
        a = self.source(accepts=lambda _: True)
        b = self.old(self.variables, lambda each: each is not a and (each.shape, each.dtype) == (a.shape, a.dtype))
        if b:
            self.emit(f"{a.name}, {b.name} = {b.name}, {a.name}")
            a.is_read = b.is_read = False

    def rearrange(self):
        x = self.source()
        shape, size, axis = x.shape, math.prod(x.shape), self.random.randrange(len(x.shape))
        order = tuple(self.random.sample(range(len(shape)), len(shape)))
        forms = [(f"tl.permute({x.name}, {order})", tuple(shape[at] for at in order))] * 2
        forms += [(f"tl.flip({x.name}, {axis})", shape), (f"tl.reshape({x.name}, ({size},))", (size,))]
        for part in (2, 3, 8):
            parted = (*shape[:-1], shape[-1] // part, part)
            forms += [(f"tl.reshape({x.name}, {parted})", parted)] * (shape[-1] % part == 0 and len(shape) < 3)
        if len(shape) == 1 and size * 4 <= MOST_LANES:
            forms.append((f"tl.broadcast_to({x.name}[:, None], ({size}, 4))", (size, 4)))
        if len(shape) > 1 and shape[-1] == 2:
            forms += [(f"tl.split({x.name})[{self.pick([0, 1])}]", shape[:-1])] * 3
        elif len(shape) < 3 and size * 2 <= MOST_LANES and self.chance(0.3):
            forms = [(f"tl.join({x.name}, {self.operand(shape, x.dtype)})", (*shape, 2))]
        if self.chance(0.1):
            index = f"tl.abs({self.operand(shape, 'int32')} % {shape[axis]})"
            forms = [(f"tl.gather({x.name}, {index}, {axis})", shape)]
        self.define(*self.pick(forms), x.dtype)

    def slice(self):
        x = self.source()
        sizes = tuple(self.extents_within(x.shape))
        starts = [
            self.pick(["0", str(a - b), f"({self.integer()} & 1) * {a - b}"])
            for a, b in zip(x.shape, sizes, strict=True)
        ]
        box = f"[{', '.join(starts)}], {sizes}, {(1,) * len(sizes)}"
        if self.chance(0.5):
            self.define(f"tl.extract_slice({x.name}, {box})", sizes, x.dtype)
        elif sizes != x.shape:
            self.define(f"tl.insert_slice({x.name}, {self.operand(sizes, x.dtype)}, {box})", x.shape, x.dtype)

    def fold(self):
        x = self.source()
        dtype, axis = arithmetic_type(x.dtype), self.random.randrange(len(x.shape))
        value, shape = f"{x.name}.to({spelled(dtype)})", x.shape[:axis] + x.shape[axis + 1 :]
        name = self.pick(["sum"] * 4 + ["max", "max", "min", "cumsum", "argmax", "argmin", "xor_sum", "sort"])
        if name == "cumsum":
            text, shape = f"tl.cumsum({value}, {axis}, {self.chance(0.3)})", x.shape
        elif name == "sort" and x.shape[axis] <= 8:
            text, shape = f"tl.sort({value}, {axis})", x.shape
        elif name == "sort" or (name == "xor_sum" and "float" in dtype):
            text, shape = f"tl.sum({value}, None)", ()
        else:
            text = f"tl.{name}({value}, {axis})"
        dtype = "int32" if name.startswith("arg") else dtype
        self.define(f"{text}.to({spelled(dtype)})", shape, dtype)

    def factor(self, shape, dtype):
        shape, ending = (shape[::-1], ".T") if self.chance(0.25) else (shape, "")
        walking = self.old(self.accesses, lambda each: (each.shape, each.dtype) == (shape, dtype))
        if walking and self.chance(0.8):
            loaded = self.load_through(walking)
            self.emit(f"{walking.pointers} += {self.pick(['16', self.pick(walking.steps)])}")
        elif self.chance(0.4):
            return self.operand(shape, dtype) + ending
        else:
            loaded = self.load(shape, dtype)
        loaded.is_read, name = True, self.new_name("f")
        self.emit(f"{name} = {loaded.name}.to({spelled(dtype)})")
        return name + ending

    def dot(self):
        (m, n), dtype = self.shape, self.pick(FACTOR_DTYPES)
        k, sums = self.pick([n, n, 16, 32, 64, 48]), "int32" if dtype == "int8" else "float32"
        a, b = self.factor((m, k), dtype), self.factor((k, n), dtype)
        c = self.old(self.variables, lambda each: (each.shape, each.dtype) == (self.shape, sums))
        if c and self.chance(0.7):
            self.emit(self.pick([f"{c.name} += tl.dot({a}, {b})", f"{c.name} = tl.dot({a}, {b}, {c.name})"]))
            c.is_read = False
        else:
            self.define(f"tl.dot({a}, {b})", self.shape, sums)

    # Control

    def nest(self, head, steps, in_numpy=None):
        outer = self.lines, list(self.variables), list(self.axes), list(self.accesses)
        self.lines = []
        self.depth += 1
        for step in steps:
            step()
        self.store_unread(outer[1])
        self.depth -= 1
        body = self.lines or [Line("pass")]
        self.lines, self.variables, self.axes, self.accesses = outer
        self.emit(head, *body, in_numpy=in_numpy)

    def loop(self):
        steps, index = [self.step] * self.pick([1, 2, 3]), self.new_name("k")
        if self.multiplies and self.chance(0.7):
            self.define(f"tl.full({self.shape}, 0, tl.float32)", self.shape, "float32")
            for _ in range(self.chance(0.5)):
                self.name_pointers((self.shape[0], self.shape[1]), "float16")
            steps[0] = self.dot
        elif self.chance(0.5):
            self.source(self.shape)
            self.name_pointers()
            steps.insert(0, self.move_pointers)
        stop = self.pick(["0", "1", "2", "3", "5", "n", "n", "b + 1", f"({self.integer()} & 3)"])
        self.loops.append((index, int(stop) or 1 if stop.isdigit() else 5))
        if self.chance(0.15):
            self.emit(f"{index} = tl.cast({self.pick([0, 0, 1])}, tl.int32)")
            steps.append(lambda: self.emit(f"{index} += {self.pick([1, 1, 2])}"))
            self.nest(f"while {index} < {stop}:", steps)
        else:
            bounds = self.pick([stop] * 4 + [f"1, {stop}", f"b, {stop}, 2", f"{stop} - 1, -1, -1", f"0, {stop}, n + 1"])
            self.nest(f"for {index} in tl.range({bounds}, num_stages={self.pick([None, None, 1, 2, 3, 4])}):", steps)
        self.loops.pop()

    def branch(self):
        leaves = [lambda: self.emit("return")] * (not self.loops and self.chance(0.15))
        self.nest(f"if {self.condition()}:", [self.step] * self.pick([1, 2]) + leaves)
        if self.chance(0.4):
            self.nest("else:", [self.step])

    def step(self):
        weights = {self.load: 1.5, self.store: 1, self.store_and_reload: 0.7, self.move_pointers: 1, self.block: 1}
        weights |= {self.atomic: 1, self.compute: 7, self.convert: 1, self.scalar: 1.5, self.coordinates: 0.7}
        weights |= {self.fill: 0.5, self.swap: 1, self.rearrange: 3, self.slice: 1.2, self.fold: 4}
        weights |= {self.dot: 6 * self.multiplies, self.loop: (5, 1.5, 0, 0)[self.depth]}
        self.take(weights | {self.branch: (1.5, 2, 1, 0)[self.depth]})

    def store_unread(self, but=()):
        for variable in list(self.variables):
            if not variable.is_read and variable not in but:
                variable.is_read = True
                self.store(variable)

    def remember(self):
        lists, unread = (list(self.variables), list(self.axes), list(self.accesses)), self.unread(self.variables)

        def restore():
            self.variables, self.axes, self.accesses = lists
            for variable in self.variables:
                variable.is_read = variable not in unread

        return restore

    def check(self):
        """Few steps may leave a tensor untouched, as a mask that is never true does."""
        idle = sum(not memory.reach for memory in self.program.memories().values())
        if idle > self.idle and self.chance(0.8):
            raise Undefined
        self.idle = idle

    def finish(self):
        super().finish()
        self.program.trim_tensors()
