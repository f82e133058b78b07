"""What Triton's operations and statements mean. Most of it is settled before a target is chosen."""

import math

import numpy as np
import pytest
from tilewright.triton.language.extra import libdevice

import tilewright.triton as triton
import tilewright.triton.language as tl
from tilewright import KernelError

reference = pytest.mark.targets("reference")
everywhere = pytest.mark.targets("reference", "sm_90", "a2", "950", "gpu")


@triton.jit
def applies(X, Out, function: tl.constexpr, SHAPE: tl.constexpr):
    result = function(tl.load(X + tl.arange(0, math.prod(SHAPE))).reshape(SHAPE))
    tl.store(Out + tl.arange(0, result.numel), result.ravel())


def applied(launch, function, x, like):
    out = np.zeros_like(like, order="C")
    launch(applies, (1,), x, out, function, x.shape)
    return out


def value(dtype):
    return tl.full((2,), 1, dtype)


@reference
@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        (lambda: value(tl.float16) * 0.5, tl.float16),
        (lambda: value(tl.float16) * tl.to_tensor(0.5), tl.float32),
        (lambda: value(tl.int8) + 3, tl.int8),
        (lambda: value(tl.int8) + 0.5, tl.float32),
        (lambda: value(tl.float16) / value(tl.float16), tl.float32),
        (lambda: value(tl.int32) / 2, tl.float32),
        (lambda: value(tl.bfloat16) + value(tl.float16), tl.float16),
        (lambda: value(tl.bfloat16) + value(tl.int32), tl.float32),
        (lambda: value(tl.int32) + value(tl.uint32), tl.uint32),
        (lambda: value(tl.int64) + value(tl.uint32), tl.int64),
        (lambda: value(tl.int1) + 1, tl.int32),
        (lambda: tl.sum(value(tl.int8)), tl.int32),
        (lambda: tl.sum(value(tl.float16)), tl.float16),
        (lambda: tl.max(value(tl.float16)), tl.float32),
        (lambda: tl.where(value(tl.int1), value(tl.float16), 0), tl.float16),
        (lambda: tl.to_tensor(2**31), tl.uint32),
    ],
)
def test_types(launch, expression, dtype):
    seen = []
    applied(launch, lambda x: seen.append(expression().dtype) or x, np.zeros(2), np.zeros(2))
    assert seen == [dtype]


def welford(count, total, other_count, other_total):
    return count + other_count, total + other_total


@triton.jit
def later_unless_zero(a, b):
    if b == 0:
        return a
    return b


def forward_filled(x):
    return np.take_along_axis(x, np.maximum.accumulate(np.where(x != 0, np.arange(x.shape[1]), 0), 1), 1)


@triton.jit
def saturated(x):
    narrow = (x * 50).to(tl.int8)
    tl.compile_hint(narrow, "overflow_mode", "saturate")
    return narrow


TILES = {
    "infinite integer": (lambda x: tl.full(x.shape, -math.inf, tl.int8) + x, lambda x: x - 128),
    "signed shift": (lambda x: (x >> tl.full((), 1, tl.uint32)).to(tl.int32), lambda x: x >> 1),
    "saturating hint": (saturated, lambda x: np.clip(x * 50, -128, 127)),
    "remainder of what wraps": (
        lambda x: tl.arange(0, 7) * 50000 * 10000 % 7,
        lambda x: np.fmod(np.arange(7, dtype=np.int32) * 500000000, 7),
    ),
    "division": (lambda x: x // 3 * 100 + x % 3, lambda x: np.trunc(x / 3) * 100 + np.fmod(x, 3)),
    "division by masked lanes": (lambda x: tl.where(x != 0, 12 // x, 0), lambda x: np.trunc(12 / np.where(x, x, 99))),
    "argmax": (lambda x: tl.argmax(x, 1), lambda x: x.argmax(1)),
    "min of all": (tl.min, np.min),
    "sum of bools": (lambda x: tl.cumsum(x > 0, 1), lambda x: (x > 0).cumsum(1)),
    "reverse product": (lambda x: tl.cumprod(x, 0, True), lambda x: x[::-1].cumprod(0)[::-1]),
    "own reduce": (lambda x: tl.reduce(x, 1, later_unless_zero), lambda x: forward_filled(x)[:, -1]),
    "own scan": (lambda x: tl.associative_scan(x, 1, later_unless_zero), forward_filled),
    "pair": (lambda x: sum(tl.reduce((x, x * x), 0, welford)), lambda x: (x + x * x).sum(0)),
    "sort": (lambda x: tl.sort(x, descending=True), lambda x: -np.sort(-x)),
    "topk": (lambda x: tl.topk(x, 2), lambda x: -np.sort(-x)[:, :2]),
    "flip": (lambda x: tl.flip(x.T, 0), lambda x: x.T[::-1]),
    "reshape": (lambda x: x.reshape(2, 7, 3).permute(2, 0, 1), lambda x: x.reshape(2, 7, 3).transpose(2, 0, 1)),
    "interleave": (lambda x: tl.interleave(x, -x), lambda x: np.stack([x, -x], -1)),
    "split": (lambda x: x.reshape(21, 2).split()[1], lambda x: x.reshape(21, 2)[:, 1]),
    "cat": (lambda x: tl.cat(x, x + 1), lambda x: np.concatenate([x, x + 1])),
    "gather": (lambda x: tl.gather(x, tl.abs(x), 1), lambda x: np.take_along_axis(x, abs(x), 1)),
    "histogram": (lambda x: tl.histogram(x.ravel(), 4), lambda x: np.bincount(x[x >= 0], minlength=5)[:4]),
    "slices": (
        lambda x: tl.insert_slice(x, tl.extract_slice(x, (0, 1), (3, 2), (2, 1)), (1, 0), (3, 2), (1, 3)),
        lambda x: (y := x.copy(), y.__setitem__((slice(1, 4), slice(0, 4, 3)), x[::2, 1:3]))[0],
    ),
}


@reference
@pytest.mark.parametrize("name", TILES)
def test_tiles(launch, random, name):
    x = random.integers(-4, 5, (6, 7)).astype(np.int32)
    expected = np.asarray(TILES[name][1](x)).astype(np.int32)
    np.testing.assert_array_equal(applied(launch, TILES[name][0], x, expected), expected)


def every_tile(x):
    total = 0
    for function, _ in TILES.values():
        result = function(x).ravel()
        total += tl.sum(result * (1 + tl.arange(0, result.numel)))
    return total


@pytest.mark.targets("sm_90", "a2", "950", "gpu")
def test_tiles_on_chips(launch, random):
    x = random.integers(-4, 5, (6, 7)).astype(np.int32)
    results = [np.ravel(model(x)).astype(np.int64) for _, model in TILES.values()]
    expected = sum((result * np.arange(1, result.size + 1)).sum() for result in results)
    assert applied(launch, every_tile, x, np.zeros(1, np.int32)) == expected


FUNCTIONS = {
    **{name: (getattr(math, name), -0.99, 0.99) for name in ("asin", "acos", "atanh", "log1p")},
    **{
        name: (getattr(math, name), -9, 9) for name in ("atan", "asinh", "sinh", "cosh", "expm1", "erfc", "tan", "cbrt")
    },
    **{name: (getattr(math, name), 2.5, 20) for name in ("acosh", "log10", "lgamma")},
    "gamma": (math.gamma, -3.7, 6),
    "cyl_bessel_i0": (np.i0, -30, 30),
    "round": (lambda x: math.copysign(math.floor(abs(x) + 0.5), x), -7.75, 7.75),
}


@reference
@pytest.mark.parametrize("name", FUNCTIONS)
def test_libdevice(launch, name):
    model, low, high = FUNCTIONS[name]
    x = np.linspace(low, high, 63, dtype=np.float32)
    expected = [model(float(each)) for each in x]
    np.testing.assert_allclose(applied(launch, getattr(libdevice, name), x, x), expected, rtol=2e-5, atol=1e-30)


@reference
def test_remainder_of_floats_is_exact(launch, random):
    x = (random.normal(size=200) * 1e5).astype(np.float32)
    np.testing.assert_array_equal(applied(launch, lambda x: x % 0.3, x, x), np.fmod(x, np.float32(0.3)))


@everywhere
def test_philox_gives_the_published_words(launch):
    """Random123's known answer for a counter and a key of zeros."""
    words = applied(launch, lambda x: tl.join(*tl.randint4x(0, x)[::3]), np.zeros(1, np.int32), np.zeros(2, np.uint32))
    assert words.tolist() == [0x6627E8D5, 0x9B00DBD8]


@triton.jit
def clipped(x, limit):
    if limit < 0:
        return -x, 0
    elif limit == 0:
        x += 100
    return tl.minimum(x, limit + 102), 1


@triton.jit
def controls(X, Out, stop, step):
    program = tl.program_id(0)
    if program > 2:
        stop -= 7
        if program == 4:
            return
    a, b = tl.load(X + tl.arange(0, 8)), tl.arange(0, 8)
    count, sum_of_indices = 0, 0
    for i in range(9, stop, step):
        a, b = b, a + b
        count += 2
        for j in range(i % 3):
            sum_of_indices += j + i
    while tl.sum(a) < 500 and count < 20:
        a *= 2
        count += 1
    a, flag = clipped(a, program - 1)
    tl.store(Out + program * 8 + tl.arange(0, 8), a + (count * 1000 if flag == 1 else sum_of_indices))


def model_controls(x, program, stop, step):
    a, b, count, sum_of_indices = x, np.arange(8), 0, 0
    for i in range(9, stop - 7 * (program > 2), step):
        a, b, count = b, a + b, count + 2
        sum_of_indices += sum(j + i for j in range(int(math.fmod(i, 3))))
    while a.sum() < 500 and count < 20:
        a, count = a * 2, count + 1
    return -a + sum_of_indices if program == 0 else np.minimum(a + 100 * (program == 1), program + 101) + count * 1000


@everywhere
def test_loops_branches_and_returns(launch):
    x = np.arange(3, 11, dtype=np.int32)
    for stop in (2, 11):
        out = np.zeros((5, 8), np.int32)
        launch(controls, (5,), x, out, stop, -2)
        np.testing.assert_array_equal(out, [*(model_controls(x, program, stop, -2) for program in range(4)), 0 * x])


@triton.jit
def counts(Lock, Total, Tickets, Most):
    program = tl.program_id(0)
    while tl.atomic_cas(Lock, 0, 1) == 1:
        pass
    tl.store(Total + tl.arange(0, 8), tl.load(Total + tl.arange(0, 8)) + program)
    tl.atomic_xchg(Lock, 0)
    tl.store(Tickets + program, tl.atomic_add(Lock + 1, 1))
    tl.atomic_max(Most + tl.arange(0, 8), program * tl.arange(0, 8), tl.arange(0, 8) < 5)


@everywhere
def test_atomics_and_a_lock(launch):
    lock, total, tickets, most = (np.zeros(size, np.int32) for size in (2, 8, 6, 8))
    launch(counts, (6,), lock, total, tickets, most)
    assert (lock.tolist(), total.tolist(), sorted(tickets)) == ([0, 6], [15] * 8, list(range(6)))
    assert most.tolist() == [0, 5, 10, 15, 20, 0, 0, 0]


@triton.jit
def prints(X):
    tl.device_print("100% of x", tl.load(X + tl.arange(0, 2)))
    tl.device_assert(tl.load(X) > 5, "x is small")


@reference
def test_print_and_assert(launch, capfd):
    launch(prints, (1,), np.array([3, 4], np.int32))
    assert capfd.readouterr().out == "pid (0, 0, 0) idx (0) 100% of x: 3\npid (0, 0, 0) idx (1) 100% of x: 4\n"
    with pytest.raises(RuntimeError, match="x is small"):
        launch(prints, (1,), np.array([3, 4], np.int32), debug=True)


@triton.jit
def changes_type(x):
    for _ in range(3):
        x = x.to(tl.float32)
    return x


@triton.jit
def one_sided(x):
    if tl.sum(x) > 0:
        y = x
    return y


@triton.jit
def tile_condition(x):
    if x > 0:
        x = -x
    return x


@triton.jit
def outruns_its_flags(x):
    tl.sync_block_set("vector", "cube", 0)
    for _ in range(3):
        tl.sync_block_wait("vector", "cube", 0)
    return x


@triton.jit
def breaks(x):
    for _ in range(3):
        break
    return x


@reference
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (changes_type, "before this loop"),
        (one_sided, "`y` has no value"),
        (tile_condition, "must be a scalar"),
        (outruns_its_flags, "more often than it sets"),
        (lambda x: tl.sync_block_wait("cube", "vector", 1), "no earlier line"),
        (breaks, "cannot contain `break`"),
        (lambda x: x + tl.arange(0, 3), "cannot be broadcast"),
        (lambda x: tl.arange(0, tl.sum(x)), "known at compile time"),
        (lambda x: x // x.to(tl.uint32), "only one is signed"),
        (lambda x: x.to(tl.int8) + 300, "does not fit"),
        (lambda x: tl.load(x), "through a pointer"),
        (lambda x: x[0], "indexed only by"),
        (lambda x: tl.exp(x), "does not take int32"),
        (lambda x: tl.dot(x[:, None], x[:, None]), "cannot multiply"),
        (lambda x: tl.extract_slice(x, (3,), (2,), (1,)), "does not fit"),
        (lambda x: tl.zeros((2048, 1024), tl.int8), "more than 1048576"),
        (lambda x: tl.static_assert(x.numel == 5, "five"), "five"),
        (lambda x: tl.no_such_thing(x), "no_such_thing"),
        (lambda x: libdevice.j0(x), "has no `j0`"),
        (lambda x: tl.maximun(x, x), "Did you mean tl.maximum"),
        (lambda x: tl.inline_asm_elementwise("", "", [x]), "target's own code"),
    ],
)
def test_errors_name_the_line(launch, function, message):
    with pytest.raises(KernelError, match=message) as caught:
        applied(launch, function, np.ones(4, np.int32), np.ones(4, np.int32))
    assert caught.value.file == __file__
