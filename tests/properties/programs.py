"""A program is the text of a kernel, as a tree of lines, and its tensors. It runs on a target, or in NumPy."""

import copy
import linecache
import re
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from numpy_language import Language, Tile

import tilewright.language


@dataclass
class Line:
    text: str
    body: list["Line"] = field(default_factory=list)
    in_numpy: str | None = None  # where that differs


@dataclass
class Tensor:
    name: str
    values: np.ndarray
    dtype: str
    is_dynamic: tuple[bool, ...]
    offset: int  # in elements, from an aligned address

    def array(self):
        memory = np.empty(self.values.size + self.offset, getattr(ml_dtypes, self.dtype, self.dtype))
        memory[self.offset :] = self.values.flat
        return memory[self.offset :].reshape(self.values.shape)

    def declaration(self):
        sizes = [
            f'T.dynamic("{self.name}_{axis}")' if is_dynamic else str(size)
            for axis, (size, is_dynamic) in enumerate(zip(self.values.shape, self.is_dynamic, strict=True))
        ]
        return f'{self.name}: T.Tensor([{", ".join(sizes)}], "{self.dtype}"),  # {self.values.shape} + {self.offset}'


def render(lines, depth, for_numpy):
    for line in lines:
        yield "    " * depth + ((for_numpy and line.in_numpy) or line.text)
        yield from render(line.body, depth + 1, for_numpy)


@dataclass
class Program:
    blocks: int
    threads: int
    n: int  # a scalar argument
    is_grid_dynamic: bool = False
    tensors: list[Tensor] = field(default_factory=list)
    allocations: dict[str, str] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)

    def used(self):
        """The tensors and the allocations that the lines name."""
        words = set(re.findall(r"\w+", "\n".join(render(self.lines, 0, False))))
        allocations = [Line(f"{name} = {call}") for name, call in self.allocations.items() if name in words]
        return [tensor for tensor in self.tensors if tensor.name in words], allocations

    def source(self):
        tensors, allocations = self.used()
        parameters = [f"    {tensor.declaration()}" for tensor in tensors]
        scalars = f"    n: T.int32, blocks: T.int32,  # {self.n}, {self.blocks}"
        head = ["@T.prim_func", "def kernel(", *parameters, scalars, "):"]
        grid = "blocks" if self.is_grid_dynamic else self.blocks
        launch = Line(f"with T.Kernel({grid}, threads={self.threads}) as b:", allocations + self.lines)
        return "\n".join([*head, *render([launch], 1, False), ""])

    def function(self):
        source, file, names = self.source(), f"<program {id(self)}>", {"T": tilewright.language}
        linecache.cache[file] = (len(source), None, source.splitlines(True), file)
        exec(compile(source, file, "exec"), names)
        return names["kernel"]

    def run(self, runner):
        """The tensors afterwards, by name."""
        arrays = {each.name: each.array() for each in self.used()[0]}
        runner(self.function(), *arrays.values(), self.n, self.blocks)
        return {name: array.astype(np.float64) for name, array in arrays.items()}

    def run_in_numpy(self):
        language = Language(self.threads)
        tensors, allocations = self.used()
        tiles = {each.name: Tile(language, each.values.astype(np.float64), each.dtype, True) for each in tensors}
        code = compile("\n".join(render(allocations + self.lines, 0, True)), "<numpy>", "exec")
        for block in range(self.blocks):
            exec(code, {"T": language, "b": block, "n": self.n, **tiles})
        return {name: tile.values for name, tile in tiles.items()}

    def smaller(self):
        """Programs with one line, or one block, fewer."""
        if self.blocks > 1:
            yield Program(**{**vars(self), "blocks": 1})
        for lines in _without_a_line(self.lines):
            yield Program(**{**vars(self), "lines": lines})


def _without_a_line(lines):
    for i, line in reversed(list(enumerate(lines))):
        before, after = lines[:i], lines[i + 1 :]
        if before or after:
            yield before + after
        if line.text.startswith(("if", "else")):
            yield before + line.body + after
        for body in _without_a_line(line.body):
            changed = copy.copy(line)
            changed.body = body
            yield [*before, changed, *after]


def assert_same(found, wanted):
    for name, values in wanted.items():
        wrong = np.argwhere(found[name] != values)
        assert not len(wrong), (
            f"{len(wrong)} of {values.size} elements of {name} are wrong; "
            f"{wrong[0].tolist()} is {found[name][tuple(wrong[0])]}, not {values[tuple(wrong[0])]}"
        )
