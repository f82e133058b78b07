"""Random programs of loops, branches and tile operations against NumPy. They test what is inlined, carried and merged.

One text serves both: NumPy stands in for `tl`. Values are kept small, so results must be equal.
"""

import linecache
import os
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright.triton as triton
import tilewright.triton.language as tl

ROUNDS = int(os.environ.get("TILEWRIGHT_TEST_ROUNDS", "1"))
SIDE = 16


def inserted(whole, part, offsets, sizes, _):
    whole = whole.copy()
    whole[offsets[0] : offsets[0] + sizes[0]] = part
    return whole


MODEL = SimpleNamespace(
    **{name: getattr(np, name) for name in ("arange", "where", "maximum", "minimum", "sum", "max", "cumsum", "flip")},
    **{name: getattr(np, name) for name in ("float16", "float32", "int32")},
    clamp=np.clip,
    cast=lambda x, dtype: np.asarray(x).astype(dtype)[()],
    dot=lambda a, b, c=0: a.astype(np.float32) @ b.astype(np.float32) + c,
    insert_slice=inserted,
    extract_slice=lambda x, offsets, sizes, _: x[offsets[0] : offsets[0] + sizes[0]],
)


class Writer:
    def __init__(self, random):
        self.random, self.lines, self.counters = random, [], 0

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def name(self, kind):
        return kind + self.pick("0", "1", "2")

    def small(self, text):
        return f"tl.clamp({text}, -9.0, 9.0)"

    def value(self, kind):
        """Of a matrix, a vector, a scalar or a tile of offsets."""
        m, n, v, w, s, p = (self.name(each) for each in "mmvvsp")
        half = f"tl.cast({m}, tl.float16), tl.cast({self.pick(n, n + '.T')}, tl.float16)"
        forms = {
            "m": [
                *(self.small(x) for x in (f"{m} + {n}", f"{m} - {n}.T", f"{m} * {v}[:, None]", f"{m} + {v}[None, :]")),
                *(
                    self.small(x)
                    for x in (f"tl.dot({half})", f"tl.dot({half}, {n})", f"{self.name('m')} + tl.dot({half})")
                ),
                *(n, f"{n}.T", f"tl.maximum({m}, {n})", f"tl.flip({m}, 0)", f"tl.where({p} < 200 + {s}, {m}, {n})"),
                *(f"load(X, {p} & 511)", f"load(X, square + ({s} & 15) * 16)", "load(Spare, square)"),
                f"tl.insert_slice({m}, tl.extract_slice({n}, (3, 0), (4, 16), (1, 1)), ({s} & 7, 0), (4, 16), (1, 1))",
            ],
            "v": [w, f"tl.max({m}, 1)", *map(self.small, (f"tl.sum({m}, 0)", f"{v} - {w}", f"tl.cumsum({v}, 0)"))],
            "s": [s, f"{s} + 2", f"{s} + {self.name('s')} & 63", f"tl.cast(tl.max({v}, 0), tl.int32)", f"{s} - n"],
            "p": [p, f"{p} + 16", f"{p} + {s}", f"{p}.T", f"{p} + 4 * {s}", f"{p} + square"],
        }
        return self.pick(*forms[kind])

    def block(self, depth, in_loop=False):
        indent = "    " * depth
        for _ in range(self.random.integers(2, 6)):
            form = self.pick(*"mmmmvvsspp", "swap", "store", *("for", "if", "else", "while") * (depth < 3))
            self.counters += 1
            counter = f"i{self.counters}"
            if len(form) == 1:
                name = self.name(form)
                self.lines.append(f"{indent}{name} = {self.value(form).replace(self.name(form), name)}")
            elif form == "swap":
                kind = self.pick(*"mvsp")
                self.lines.append(f"{indent}{kind}0, {kind}1 = {kind}1, {self.pick(kind + '0', self.value(kind))}")
            elif form == "store":
                self.lines.append(f"{indent}store(Spare, square, {self.name('m')})")
            else:
                heads = {
                    "for": [
                        f"for {counter} in range({self.pick('n', '2', '1, n', self.name('s') + ' & 3', 'n, 0, -2')}):"
                    ],
                    "while": [f"{counter} = 0", f"while {counter} < n:", f"    {counter} += 2"],
                }
                self.lines += [indent + line for line in heads.get(form, [f"if {self.name('s')} & 2 == 0:"])]
                self.block(depth + 1, in_loop or form in heads)
                if form == "else":
                    self.lines.append(f"{indent}else:")
                    self.block(depth + 1, in_loop)
        if depth > 1 and not in_loop and self.pick(0, 0, 1):
            self.lines.append(f"{indent}return")

    def program(self):
        self.lines = [
            "def kernel(X, Spare, Out, n):",
            "    lanes = tl.arange(0, 16)",
            "    square = lanes[:, None] * 16 + lanes",
        ]
        for i in range(3):
            self.lines.append(
                f"    m{i}, v{i}, s{i}, p{i} = load(X, square + {i * 64}), load(X, lanes + {i}), n * {i}, square"
            )
        self.block(1)
        self.block(1)
        for i in range(3):
            results = (f"m{i}", f"v{i}[:, None] + s{i} * 100 + 0 * square", f"p{i}")
            self.lines += [
                f"    store(Out, square + {256 * (3 * i + j)}, {x})"
                for j, x in enumerate(results)
                if self.pick(0, 1, 1)
            ]
        return "\n".join(self.lines) + "\n"


def defined(text, name, **names):
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), names)
    return names["kernel"]


def check(launch, seed):
    random = np.random.default_rng(seed)
    text, x = Writer(random).program(), random.integers(-3, 4, 512).astype(np.float32)
    model = defined(text, f"model {seed}", tl=MODEL, load=np.take, store=np.ndarray.__setitem__)
    accesses = {"load": lambda base, at: tl.load(base + at), "store": lambda base, at, x: tl.store(base + at, x)}
    kernel = triton.jit(defined(text, f"program {seed}", tl=tl, **accesses), do_not_specialize=["n"])
    for n in (0, 3):
        actual, expected = ([np.ones(size * SIDE * SIDE, np.float32) for size in (1, 9)] for _ in range(2))
        model(x, *expected, n)
        launch(kernel, (1,), x, *actual, n)
        np.testing.assert_array_equal(np.concatenate(actual), np.concatenate(expected), text)


@pytest.mark.targets("reference")
@pytest.mark.parametrize("batch", range(2 * ROUNDS))
def test_random_programs(launch, batch):
    for seed in range(20 * batch, 20 * batch + 20):
        check(launch, seed)


@pytest.mark.targets("sm_90", "a2", "950", "gpu")
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_programs_on_chips(launch, seed):
    check(launch, seed)
