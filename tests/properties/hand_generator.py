"""Random TileLang kernels that do by hand what generator.py leaves to the compiler: threads, groups and rings."""

import math

from generator import Generator
from operands import box
from programs import Line

WARP = 32


class HandGenerator(Generator):
    """A value is the name of an `int32` in every thread. A method that takes one returns an expression."""

    me = "T.get_thread_binding()"
    members = None  # the condition on the threads of the group in hand

    def __init__(self, seed, target):
        """Any use of the thread index changes how a whole kernel is compiled, so some kernels have none."""
        super().__init__(seed, target)
        self.has_threads &= self.chance(0.6)

    def named(self, expression):
        name = self.new_name("v")
        self.emit(f"{name} = {expression}")
        return name

    def scattered(self, size):
        return f"({self.me} * {self.pick([1, 1, 2, 3, 8])} + {self.pick([0, 1, 5, 'n'])}) % {size}"

    def when(self, value, line):
        """Perhaps in only some threads."""
        if self.chance(0.5):
            condition = self.pick([f"{value} > 0", f"{self.me} % 3 != 1", f"{self.me} < 40", f"{self.me} // 32 == 1"])
            line = Line(f"if {condition}:", [line], f"with T.where({condition}):")
        self.lines.append(line)

    def shuffle(self, value):
        kind, width = self.pick(["sync", "xor", "up", "down"]), self.pick([32, 32, 16, 8, 2])
        which = self.pick([1, 2, 5, 16, "n", f"{self.me} % 7"])
        return f"T.shfl_{kind}({value}, {which}, width={width})"

    def across_warp(self, value):
        folds = [f"T.warp_reduce_{kind}({value})" for kind in ("sum", "max", "min")]
        votes = [f"T.{name}({value} > 0) + {value}" for name in ("any_sync", "all_sync", "syncthreads_count")]
        return self.pick(folds + votes)

    def through_tile(self, value):
        threads = self.program.threads
        tile = self.new_tile((threads,), self.pick(["int32", "float32", "int16"]), self.pick(["shared", "fragment"]))
        place = f"{tile.name}[{self.pick([self.me, f'{threads - 1} - {self.me}', f'({self.me} + 3) % {threads}'])}]"
        self.emit(f"{place} = {value}")
        if self.chance(0.5):
            self.when(value, Line(f"{place} = {tile.name}[{self.scattered(threads)}] + 1"))
        return f"T.cast({tile.name}[{self.scattered(threads)}], 'int32')"

    def through_array(self, value):
        array, size, dtype = self.new_name("own"), self.pick([1, 2, 4, 6, 8, 16]), self.pick(["int32", "float16"])
        self.program.allocations[array] = f'T.alloc_local({size}, "{dtype}")'
        shape, head = (self.program.threads, size), f"for j in T.{self.pick(['vectorized', 'unroll'])}({size}):"
        self.emit(head, Line(f"{array}[j] = {self.window(shape, dtype, True).at([self.me, 'j'])}"))
        trips = self.pick([f"{self.me} % 3", f"{value} % 4", "n"])
        update = Line(f"{array}[(j + {self.pick([0, self.me])}) % {size}] += {value}")
        self.emit(f"for j in range({trips}):", update, in_numpy=f"for j in T.each_range({trips}):")
        if self.chance(0.5):
            self.when(value, Line(head, [Line(f"{self.window(shape, dtype).at([self.me, 'j'])} = {array}[j]")]))
        return f"T.cast({array}[{self.pick([0, self.scattered(size)])}], 'int32')"

    def count_up(self, value):
        target, place = self.new_tensor([5], self.pick(["int32", "float32"])), self.pick([0, self.scattered(5)])
        in_numpy = f"T.atomic('sum', {target}, ({place},), {value})"
        self.when(value, Line(f"T.atomic_add({target}[{place}], {value})", in_numpy=in_numpy))
        return value

    def in_threads(self):
        source = self.source()
        value = self.named(f"T.cast({source.name}[{', '.join(map(self.scattered, source.shape))}], 'int32')")
        moves = [self.across_warp, self.through_tile, self.through_array, self.count_up]
        for _ in range(self.pick([1, 2, 3])):
            value = self.named(self.pick(moves + [self.shuffle] * (self.program.threads % WARP == 0))(value))
        self.when(value, Line(f"{self.window((self.program.threads,), 'int32').at([self.me])} = {value}"))

    # Two groups of threads, joined by a ring. In NumPy the ring has a slot for each trip, so the first can run ahead.

    def count(self):
        if not self.members:
            super().count()

    def as_member(self, ring):
        value = self.named(f"T.cast({ring}[slot, {', '.join(map(self.scattered, self.shape))}], 'int32')")
        store = f"{self.window((self.program.threads,), 'int32').at([self.me])} = {value}"
        target, among = self.new_tensor([1], "int32"), f"with T.where({self.members}):"
        self.emit(store, in_numpy=f"{among} {store}")
        self.emit(f"T.atomic_add({target}[0], {value})", in_numpy=f"{among} T.atomic('sum', {target}, (0,), {value})")

    def group(self, members, trips, slots, waits, work, frees):
        def trip():
            self.emit(f"slot = k0 % {slots}", in_numpy="slot = k0")
            self.emit(f"T.barrier_wait({waits})", in_numpy="pass")
            work()
            self.emit(f"T.barrier_arrive({frees}[slot])", in_numpy="pass")

        outer, had_threads = self.tiles, self.has_threads
        self.tiles, self.members, self.has_threads, self.loops = [], members, False, [("k0", 5)]
        try:
            steps = [trip] + [self.step] * self.pick([0, 1, 2])
            self.nest(f"if {members}:", [lambda: self.nest(f"for k0 in range({trips}):", steps)])
        finally:
            self.tiles, self.members, self.has_threads, self.loops = outer, None, had_threads, []
        self.lines[-1].in_numpy = "if True:"

    def in_groups(self):
        threads, slots, trips = self.program.threads, self.pick([1, 2, 3]), self.pick([1, 2, 5, "n"])
        low, dtype = WARP * self.random.randrange(1, threads // WARP), self.pick(["float16", "float32"])
        (producers, made), (consumers, taken) = self.random.sample(
            [(f"{self.me} < {low}", low), (f"{self.me} >= {low}", threads - low)], 2
        )
        ring, full, empty = map(self.new_name, ("ring", "full", "empty"))
        for_slots = f"{ring} = T.alloc_shared(({{}}, *{self.shape}), '{dtype}')".format
        self.emit(for_slots(slots), in_numpy=for_slots(5))
        barriers = f"T.alloc_barrier({[made] * slots}), T.alloc_barrier({[taken] * slots})"
        self.emit(f"{full}, {empty} = {barriers}", in_numpy="pass")
        self.shared_bytes += 4 * slots * math.prod(self.shape)
        slot = f"{ring}[slot, {box((0, 0), self.shape)}]"

        def produce():
            source = self.window(self.shape, dtype, True) if self.chance(0.5) else self.source(self.shape).name
            self.emit(f"T.copy({source}, {slot})")

        def consume():
            self.emit(f"T.copy({slot}, {self.new_tile(self.shape).name})")
            if self.chance(0.4):
                self.as_member(ring)

        self.group(producers, trips, slots, f"{empty}[slot], k0 // {slots} & 1 ^ 1", produce, full)
        self.group(consumers, trips, slots, f"{full}[slot], k0 // {slots} & 1", consume, empty)

    def prefetch(self):
        """Slots of one shared tile are loaded before a loop, and again in it, whole or in part."""
        slots, (rows, columns), index = self.pick([2, 2, 3]), self.shape, f"k{len(self.loops)}"
        ring = self.new_tile((slots, rows, columns), self.pick(["float16", "float16", "float32"]), "shared")
        self.tiles.pop()

        def slot(height=rows):
            which = self.pick([0, slots - 1, *[f"({index} + {lag}) % {slots}" for lag in (0, 0, 1, 1)]])
            return f"{ring.name}[{which}, {box((self.pick([0, rows - height]), 0), (height, columns))}]"

        def load():
            height = self.pick([rows, rows, rows, -(-rows // 2)])
            self.emit(f"T.copy({self.window((height, columns), ring.dtype, True)}, {slot(height)})")

        def use():
            if not self.multiplies or ring.dtype != "float16" or self.chance(0.4):
                self.emit(f"T.copy({slot()}, {self.destination(self.shape).name})")
                return
            right = self.factor((columns, columns), "float16", True, "shared")
            operands = f"{slot()}, {right}, {self.new_tile(self.shape, 'float32', 'fragment').name}"
            self.emit(f"T.gemm({operands}, transpose_A=False, transpose_B=True, policy=0, clear_accum=True)")

        def load_sometimes():
            self.nest(f"if {self.condition()}:", [load])

        if self.chance(0.5):
            self.emit(f"T.copy({self.window(ring.shape, ring.dtype, True)}, {ring.name})")
        else:
            for number in range(slots):
                self.emit(
                    f"T.copy({self.window(self.shape, ring.dtype, True)}, {ring.name}[{number}, 0:{rows}, 0:{columns}])"
                )
        steps = [self.pick([load, load, load_sometimes]), use, *self.random.sample([load, use], self.pick([0, 0, 1]))]
        self.random.shuffle(steps)
        self.loops.append((index, 5))
        self.nest(
            f"for {index} in T.Pipelined(0, {self.pick([1, 3, 4, 'n'])}, num_stages={self.pick([0, 2, 3])}):", steps
        )
        self.loops.pop()
        if self.chance(0.5):
            self.emit(f"T.copy({ring.name}[0, 0:{rows}, 0:{columns}], {self.destination(self.shape).name})")

    def step(self):
        can_split = self.has_threads and not self.depth and self.program.threads >= 2 * WARP
        weights = {self.in_threads: 3 * self.has_threads, self.in_groups: 2 * can_split}
        self.take(weights | {super().step: 4, self.prefetch: 2 * (self.depth < 2)})
