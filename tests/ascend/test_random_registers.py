"""Random loops on tiles in UB give the reference's bits on the simulated 950, and all run in registers."""

import copy
import os
import random

import ml_dtypes
import numpy as np
import pytest

from tilewright import _core
from tilewright.targets import NAMES
from tilewright.tensors import EXPORTERS, stream_of

COUNT = int(os.environ.get("TILEWRIGHT_RANDOM_KERNELS", 16))
INTEGERS = {f"{kind[0]}{bits}": np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32)}
FLOATS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f8e4m3": ml_dtypes.float8_e4m3fn}
DTYPES = INTEGERS | FLOATS


class Loops:
    """Floats stay small whole numbers, so that no order of sums or precision of a unit shows."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.rows, self.columns = self.pick([1, 3, 8, 33]), self.pick([1, 5, 16, 64, 100, 128, 229, 400])
        self.dtypes = [self.pick(list(DTYPES)) for _ in range(self.pick([1, 2, 4]))]
        self.tiles = [self.pick(self.dtypes) for _ in range(4)]
        self.sums = self.pick(["f32", "i32", "f16"])
        shape = f"[{self.rows}, {self.columns}]"
        tiles = [(f"t{i}", dtype, shape) for i, dtype in enumerate(self.tiles)]
        tiles += [("r", self.sums, f"[{self.rows}]"), ("c", self.sums, f"[{self.columns}]")]
        lines = [f"tensor {name.upper()}: {dtype}{shape}" for name, dtype, shape in tiles] + [
            "scalar n: i32",
            "grid b = 1",
        ]
        lines += [f"alloc {name}: shared {dtype}{shape}\ncopy {name}, {name.upper()}" for name, dtype, shape in tiles]
        lines += [self.step() for _ in range(6)]
        lines += [f"copy {name.upper()}, {name}" for name, _, _ in tiles if self.chance(0.7) or name == "t0"]
        self.text = "tilewright 1\nkernel loops {\n" + "\n".join(lines) + "\n}\n"
        numbers = np.random.default_rng(seed)
        self.arguments = [numbers.integers(0, 8, eval(shape)).astype(DTYPES[dtype]) for _, dtype, shape in tiles]
        self.arguments.append(self.random.randrange(self.columns + 1))

    def chance(self, probability):
        return self.random.random() < probability

    def element(self, target):
        """Only an iteration's own element of the tile that it writes."""
        number = self.random.randrange(len(self.tiles))
        wide = self.columns
        places = ["i, j"] * 4 + ["0, j", "i, 0", f"i, {wide - 1} - j", f"i, j * 2 % {wide}", "i, j // 2"]
        places += [f"i, (j + 3) % {wide}", f"i, abs(i32(r[i])) % {wide}", f"{self.rows - 1} - i, j"]
        dtype, place = self.tiles[number], "i, j" if number == target else self.pick(places)
        if number != target and self.chance(0.15):
            return dtype, f"select(1 <= j, t{number}[i, j - 1], {dtype}(2))"
        return self.pick([(dtype, f"t{number}[{place}]")] * 4 + [(self.sums, "r[i]"), (self.sums, "c[j]")])

    def leaf(self, dtype, target):
        own, text = self.pick([self.element(target)] * 6 + [("i32", each) for each in ("i % 5", "j % 7", "n % 3", "3")])
        return self.small(dtype, own, text)

    def small(self, dtype, own, text):
        if own in INTEGERS and dtype in FLOATS:
            text = f"({text}) & {own}(7)"
        elif own in FLOATS and dtype in INTEGERS:
            text = f"min(abs({text}), {own}(8))"
        return f"{dtype}({text})"

    def test(self, target, depth):
        dtype = self.pick(self.dtypes)
        compared = (
            f"({self.value(dtype, target, depth)}) {self.pick(['<', '<=', '==', '!='])} ({self.leaf(dtype, target)})"
        )
        return self.pick(
            [compared, compared, "j < n", "i <= j", "n < 3", f"(j < n) & ({compared})", f"not({compared})"]
        )

    def value(self, dtype, target, depth):
        if not depth:
            return self.leaf(dtype, target)
        a, b = (self.value(dtype, target, self.random.randrange(depth)) for _ in range(2))
        forms = [f"({a}) {sign} ({b})" for sign in "+-*"] + [
            f"min({a}, {b})",
            f"max({a}, {b})",
            f"neg({a})",
            f"abs({a})",
        ]
        forms += [f"select({self.test(target, 0)}, {a}, {b})", f"{dtype}({self.test(target, 0)})"]
        if dtype in INTEGERS:
            forms += [f"({a}) {sign} ({b})" for sign in "&|^"] + [
                f"({a}) {sign} {dtype}(3)" for sign in ("//", "%", ">>")
            ]
            forms += [f"({a}) << (({b}) & {dtype}(3))", f"select({dtype}(0) < ({b}), ({a}) // ({b}), {a})"]
            return self.pick(forms)
        return f"max(min({self.pick([*forms, f'floor(({a}) / {dtype}(2))'])}, {dtype}(8)), {dtype}(-8))"

    def step(self):
        target = self.random.randrange(len(self.tiles))
        dtype = self.tiles[target]
        if self.chance(0.3):
            (to, axis), combine = self.pick([("r", 1), ("c", 0)]), self.pick(["sum", "max", "min"])
            if (dtype in FLOATS) != (self.sums in FLOATS):
                return f"fill {to}, {self.sums}(1)"
            return (
                f"reduce {to}, t{target} axis={axis} combine={combine} keep={self.pick('01')}\n"
                f"parallel k = {self.rows if axis else self.columns} {{\n"
                f"{to}[k] = max(min({to}[k], {self.sums}(8)), {self.sums}(-8)) }}"
            )
        store = f"t{target}[i, j] = {self.value(dtype, target, 2)}"
        if self.chance(0.3):
            store = f"if {self.test(target, 1)} {{ {store} }}"
        loop = f"parallel i, j = {self.rows}, {self.columns} {{ {store} }}"
        return f"for turn = 0, {self.pick(['2', 'n % 3'])} {{ {loop} }}" if self.chance(0.2) else loop


def results(loops, target):
    arguments, kernel = copy.deepcopy(loops.arguments), _core.Kernel(loops.text, NAMES.index(target))
    kernel.launch(arguments, EXPORTERS, stream_of)
    return kernel, [each.astype(np.float64) for each in arguments[:-1]]


@pytest.mark.parametrize("seed", range(COUNT))
def test_agrees_with_the_reference(seed):
    loops = Loops(seed)
    kernel, found = results(loops, "ascend-950")
    for actual, expected in zip(found, results(loops, "reference")[1], strict=True):
        np.testing.assert_array_equal(actual, expected, loops.text)
    assert "PIPE_S" not in kernel.source()
