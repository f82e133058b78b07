"""A program is the text of a kernel, as a tree of lines, and its tensors. It runs on a target, or in NumPy."""

import copy
import dataclasses
import linecache
import math
import os
import re
from dataclasses import dataclass, field
from unittest import mock

import ml_dtypes
import numpy as np
import numpy_triton
from numpy_language import Language, Tile

import tilewright.language
import tilewright.triton.language
from tilewright.targets import OVERRIDE
from tilewright.triton import arguments as triton_arguments
from tilewright.triton import options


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
        text = (for_numpy and line.in_numpy) or line.text
        yield "    " * depth + (text.replace("while ", "while T.spend() and ") if for_numpy else text)
        yield from render(line.body, depth + 1, for_numpy)


def defined(source, **names):
    """The function `kernel` of a text, with its lines where a traceback would find them."""
    file = f"<program {hash(source):x}>"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    exec(compile(source, file, "exec"), names)
    return names["kernel"]


def comparable(array):
    return array if array.dtype.kind in "iub" else array.astype(np.float64)


@dataclass(kw_only=True)
class Program:
    tensors: list[Tensor] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)

    def words(self):
        return set(re.findall(r"\w+", "\n".join(render(self.lines, 0, False))))

    def used_tensors(self):
        words = self.words()
        return [tensor for tensor in self.tensors if tensor.name in words]

    def run(self, runner):
        """The tensors afterwards, by name."""
        arrays = {each.name: each.array() for each in self.used_tensors()}
        self.launch(runner, list(arrays.values()))
        return {name: comparable(array) for name, array in arrays.items()}

    def smaller(self):
        """Programs with one block, or with one line fewer."""
        if (alone := self.with_one_block()) is not None:
            yield alone
        for lines in _without_a_line(self.lines):
            yield dataclasses.replace(self, lines=lines)


@dataclass
class TileLangProgram(Program):
    blocks: int
    threads: int
    n: int  # a scalar argument
    is_grid_dynamic: bool = False
    allocations: dict[str, str] = field(default_factory=dict)

    def used(self):
        """The tensors and the allocations that the lines name."""
        words = self.words()
        return self.used_tensors(), [
            Line(f"{name} = {call}") for name, call in self.allocations.items() if name in words
        ]

    def source(self):
        tensors, allocations = self.used()
        parameters = [f"    {tensor.declaration()}" for tensor in tensors]
        scalars = f"    n: T.int32, blocks: T.int32,  # {self.n}, {self.blocks}"
        head = ["@T.prim_func", "def kernel(", *parameters, scalars, "):"]
        grid = "blocks" if self.is_grid_dynamic else self.blocks
        launch = Line(f"with T.Kernel({grid}, threads={self.threads}) as b:", allocations + self.lines)
        return "\n".join([*head, *render([launch], 1, False), ""])

    def function(self):
        return defined(self.source(), T=tilewright.language)

    def compile(self, target):
        return tilewright.compile(self.function(), target=target)

    def launch(self, runner, arrays):
        runner(self.function(), *arrays, self.n, self.blocks)

    def run_in_numpy(self, blocks=None):
        language = Language(self.threads)
        tensors, allocations = self.used()
        tiles = {each.name: Tile(language, each.values.astype(np.float64), each.dtype, True) for each in tensors}
        code = compile("\n".join(render(allocations + self.lines, 0, True)), "<numpy>", "exec")
        for block in blocks or range(self.blocks):
            language.steps, language.most_steps = 0, 500 if self.blocks < 10 else 80
            exec(code, {"T": language, "b": block, "n": self.n, **tiles})
        return {name: tile.values for name, tile in tiles.items()}

    def with_one_block(self):
        return dataclasses.replace(self, blocks=1) if self.blocks > 1 else None


@dataclass
class TritonProgram(Program):
    grid: tuple[int, ...]
    warps: int
    stages: int
    is_wide: bool = False  # compiled as for tensors of 2^31 elements
    scalars: dict[str, int] = field(default_factory=dict)

    def used_scalars(self):
        words = self.words()
        return {name: value for name, value in self.scalars.items() if name in words}

    def source(self, for_numpy=False):
        tensors = [
            f"    {each.name},  # {each.dtype}[{each.values.size}] + {each.offset}" for each in self.used_tensors()
        ]
        scalars = f"    {''.join(f'{name}, ' for name in self.used_scalars())} # {[*self.used_scalars().values()]}"
        launch = f"):  # on {self.grid}, num_warps={self.warps}, num_stages={self.stages}{', wide' * self.is_wide}"
        return "\n".join(["def kernel(", *tensors, scalars, launch, *render(self.lines, 1, for_numpy), ""])

    def start(self, target, arguments, warmup):
        kernel = tilewright.triton.jit(defined(self.source(), tl=tilewright.triton.language))
        settings = {"grid": self.grid, "num_warps": self.warps, "num_stages": self.stages, "warmup": warmup}
        pointer = triton_arguments._pointer
        widened = (lambda *given: pointer(*given)._replace(is_wide=True)) if self.is_wide else pointer
        with mock.patch.dict(os.environ, {OVERRIDE: target}), mock.patch.object(triton_arguments, "_pointer", widened):
            return kernel.run(*arguments, *self.used_scalars().values(), **settings).kernel

    def compile(self, target):
        return self.start(target, [each.array() for each in self.used_tensors()], True)

    def launch(self, runner, arrays):
        """On the evaluator, half the programs get the pointer analysis that is otherwise for chips."""
        moved = [tilewright.DeviceArray(array) for array in arrays] if runner.name == "gpu" else arrays
        chosen = options.preferences_for
        for_chips = runner.name == "reference" and self.stages > 2
        target = {3: "cuda", 4: "ascend-a2"}[self.stages] if for_chips else None
        with mock.patch.object(options, "preferences_for", lambda given, own: chosen(given, target or own)):
            runner.kernel = self.start(runner.target, moved, False)
        for array, copied in zip(arrays, moved, strict=True):
            array[...] = copied.numpy() if runner.name == "gpu" else copied

    def memories(self):
        memories = {each.name: numpy_triton.Memory(each.values, each.dtype) for each in self.used_tensors()}
        code = compile(self.source(for_numpy=True), "<numpy>", "exec")
        for number in range(math.prod(self.grid)):
            language = numpy_triton.Language(divmod(number, self.grid[0])[::-1], number)
            exec(code, names := {"tl": language, "T": language})
            names["kernel"](*map(numpy_triton.Pointer, memories.values()), *self.used_scalars().values())
        return memories

    def run_in_numpy(self):
        return {name: memory.data for name, memory in self.memories().items()}

    def trim_tensors(self):
        """Every other tensor ends at the last element that is touched, so that a simulator sees a lane stray."""
        memories = self.memories()
        for tensor in self.used_tensors()[::2]:
            tensor.values = tensor.values[: memories[tensor.name].reach or 1]

    def with_one_block(self):
        return dataclasses.replace(self, grid=(1,)) if self.grid != (1,) else None


def _without_a_line(lines):
    for i, line in reversed(list(enumerate(lines))):
        before, after = lines[:i], lines[i + 1 :]
        if before or after:
            yield before + after
        if line.text.startswith(("if", "else", "for", "while")):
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
