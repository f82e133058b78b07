"""Random valid TileLang kernels. Each step takes tiles that earlier steps filled, and is kept only if NumPy finds the
program still defined. No two iterations of a parallel loop, and no two blocks, write one element but by atomics."""

import math

from numpy_language import Undefined
from operands import MOST_SHARED_BYTES, Operands, box
from programs import Line


class Generator(Operands):
    def store(self, tile=None):
        tile = tile or self.source()
        self.emit(f"T.copy({tile.name}, {self.window(tile.shape, tile.dtype if self.chance(0.7) else 'float32')})")

    def store_and_reload(self):
        source = self.source()
        window = self.window(source.shape, source.dtype)
        self.emit(f"T.copy({source.name}, {window})")
        self.emit(f"T.copy({window}, {self.destination(source.shape).name})")

    def copy(self):
        source = self.source()
        self.emit(f"T.copy({source.name}, {self.destination(source.shape, source).name})")

    def copy_slice(self):
        target = self.source()
        source = self.old_tile(lambda tile: len(tile.shape) == len(target.shape))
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
        place = f"{target.name}[{', '.join(places)}]"
        body = [Line(f"{place} = {value}")]
        if self.chance(0.2):
            body.append(Line(f"{self.window(extents, 'float32').at(indices)} = {place}"))
        self.parallel(extents, *body, target=target, may_skip=not is_new)
        self.tiles += [target] * is_new
        target.is_read = False

    def divide(self):
        """Integer arithmetic, on values of either sign."""
        source = self.source()
        indices = "ijl"[: len(source.shape)]
        a, index = f"T.cast({source.name}[{', '.join(indices)}], 'int32')", self.pick(indices)
        a = self.pick([a, f"({a} - {index})", f"T.cast({index} - {self.integer()} - 3, 'int32')"])
        divisor = self.pick(["2", "3", "8", "-4", "(n + 1)", "(-1 - n)", f"({index} % 3 + 1)"])
        value = self.pick([f"{a} // {divisor}", f"{a} % {divisor}", f"T.truncdiv({a}, {divisor})", f"{a} >> 1 & 7"])
        target = self.new_tile(source.shape, self.pick(["int32", "float32"]))
        self.parallel(source.shape, Line(f"{target.name}[{', '.join(indices)}] = {value}"), may_skip=False)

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
        place = self.window(source.shape, "float32").at(indices)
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
            self.parallel(source.shape, line, target=target)

    def factor(self, shape, dtype, is_transposed, space):
        shape = shape[::-1] if is_transposed else shape
        if self.chance(0.12):
            whole = tuple(size * self.pick([1, 2]) for size in shape)
            return f"{self.load(self.new_tile(whole, dtype, 'shared')).name}[{box(self.part(whole, shape), shape)}]"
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
        (m, n), dtype = self.shape, self.pick(self.factor_dtypes) if self.chance(self.oddness + 0.1) else "float16"
        k = self.pick([n, n, 16, 32, 64, 64, 128, 48])
        sums = "int32" if dtype == "int8" else "float16" if self.chance(0.05) else "float32"
        target = self.old_tile(lambda tile: (tile.shape, tile.dtype, tile.space) == ((m, n), sums, "fragment"))
        flips = self.chance(0.2), self.chance(0.5)
        a = self.factor((m, k), dtype, flips[0], self.pick(["shared", "shared", "fragment"]))
        b = self.factor((k, n), dtype, flips[1], "fragment" if self.chance(0.05) else "shared")
        clear = self.pick([False] * 8 + [True, f"{self.integer()} == 1"])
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
        if self.multiplies and self.chance(0.7):
            self.emit(f"T.fill({self.new_tile(self.shape, 'float32', 'fragment').name}, 0)")
            between = self.pick([self.compute, self.compute, self.reduce])
            steps = self.pick([[self.gemm, *steps[1:]]] * 2 + [[self.gemm, between, self.gemm]])
        elif self.chance(0.7):
            self.source(self.shape)
            steps = [lambda: self.load(self.new_tile(self.shape, space="shared")), *steps]
        if self.chance(0.2):
            steps.insert(self.random.randint(0, len(steps)), self.leave)
        uneven = "b // 64 + 1" if self.is_crowded else "b + 1"
        start = self.pick([0, 0, 0, 1, 2, "b % 3"])
        stop = self.pick([0, 1, 2, 3, 4, 5, 6, "n", "n", uneven, *[uneven, 4, 6] * self.is_crowded])
        self.loops.append((f"k{len(self.loops)}", stop if isinstance(stop, int) and stop else 7))
        index = self.loops[-1][0]
        if self.chance(0.15):
            counter = self.new_name("trips")
            self.program.allocations[counter] = 'T.alloc_var("int32", init=0)'
            self.emit(f"{counter} = {start}")
            head = [lambda: self.emit(f"{index} = {counter} + 0"), lambda: self.emit(f"{counter} = {counter} + 1")]
            self.nest(f"while {counter} < {stop}:", head + steps)
        else:
            self.nest(f"for {index} in T.Pipelined({start}, {stop}, num_stages={self.random.randint(0, 5)}):", steps)
        self.loops.pop()

    def leave(self):
        self.emit(f"if {self.condition()}:", Line(self.pick(["break", "break", "continue"])))

    def branch(self):
        self.nest(f"if {self.condition()}:", [self.step] * self.pick([1, 2]))
        if self.chance(0.3):
            self.nest("else:", [self.step])

    def count(self):
        self.emit(f"if {self.condition()}:", Line("count = count + 1"))

    def by_thread(self):
        """Reverses a tile, in code that uses the thread index."""
        source, threads = self.matrix(), self.program.threads
        target, size, columns = self.destination(source.shape, source), math.prod(source.shape), source.shape[1]
        places = [f"{at} // {columns}, {at} % {columns}" for at in ("at", f"({size - 1} - at)")]
        store = Line(f"{target.name}[{places[0]}] = {source.name}[{places[1]}]")
        body = (
            Line(f"at = turn * {threads} + T.get_thread_binding()"),
            Line(f"if at < {size}:", [store], f"with T.where(at < {size}):"),
        )
        self.emit(f"for turn in range({-(-size // threads)}):", *body)

    def step(self):
        weights = {self.load: 1, self.store: 1, self.store_and_reload: 0.5, self.copy: 2, self.copy_slice: 2}
        weights |= {self.fill: 1, self.compute: 7, self.transpose: 1.5, self.update_tensor: 1, self.atomic: 1}
        weights |= {self.reduce: 4, self.reduce_by_hand: 1, self.scan: 1, self.gemm: 7 * self.multiplies}
        weights |= {self.loop: (5 + 10 * self.is_crowded, 1.5, 0, 0)[self.depth], self.branch: (1, 2, 1, 0)[self.depth]}
        self.take(weights | {self.count: 1, self.by_thread: 0.5 * self.has_threads, self.divide: 1})

    def store_unread(self, but=()):
        for tile in self.tiles:
            if not tile.is_read and tile not in but:
                self.store(tile)

    def check(self):
        if self.shared_bytes > MOST_SHARED_BYTES:
            raise Undefined
        self.program.run_in_numpy(sorted({0, 1, self.program.blocks - 1}) if self.is_crowded else None)

    def finish(self):
        super().finish()
        try:
            self.program.run_in_numpy()
        except Undefined:
            self.program.blocks = 2

    def remember(self):
        tiles, unread, shared_bytes = list(self.tiles), self.unread(self.tiles), self.shared_bytes

        def restore():
            self.tiles, self.shared_bytes = tiles, shared_bytes
            for tile in tiles:
                tile.is_read = tile not in unread

        return restore
