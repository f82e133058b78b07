"""Random TileLang kernels in which each thread also computes values of its own, among the steps of generator.py."""

from generator import Generator
from programs import Line

WARP = 32


class ThreadGenerator(Generator):
    """A value is the name of an `int32` in every thread. A method that takes one returns an expression."""

    me = "T.get_thread_binding()"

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

    def step(self):
        (self.in_threads if self.has_threads and self.chance(0.5) else super().step)()
