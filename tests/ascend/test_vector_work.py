"""Parallel loops, reductions and atomics on the simulated A2."""

import math

import numpy as np
import pytest

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.targets("a2")


def reasons(run):
    return [fallback["reason"] for fallback in run.kernel.report()["kernels"][0]["fallbacks"]]


FUNCTIONS = {
    T.exp: np.exp,
    T.exp2: np.exp2,
    T.log: np.log,
    T.log2: np.log2,
    T.sqrt: np.sqrt,
    T.rsqrt: lambda x: 1 / np.sqrt(x),
    T.tanh: np.tanh,
    T.sin: np.sin,
    T.cos: np.cos,
    T.erf: np.vectorize(math.erf),
    T.floor: np.floor,
    T.ceil: np.ceil,
    T.trunc: np.trunc,
    T.nearbyint: np.rint,
    (lambda x: T.pow(x, x - x + 3)): lambda x: x**3,
    (lambda x: T.pow(x, 0.3)): lambda x: x**0.3,
}


@pytest.mark.parametrize("loop", [T.Parallel, T.serial], ids=["vector", "scalar"])
def test_functions(run, random, loop):
    @T.macro
    def apply(X, Y, row, function):
        for i in loop(100):
            Y[row, i] = function(X[i])

    def apply_all(X, Y):
        for row, function in enumerate(FUNCTIONS):
            apply(X, Y, row, function)

    @T.prim_func
    def kernel(X: T.Tensor((100,), "float32"), Y: T.Tensor((len(FUNCTIONS), 100), "float32")):
        with T.Kernel(1):
            apply_all(X, Y)

    x = np.concatenate([random.normal(size=60), 20 * random.normal(size=34), [0, 0.5, 2.5, -1.5, 1e-6, 1]])
    x = x.astype(np.float32)
    with np.errstate(all="ignore"):
        expected = [function(x.astype(np.float64)) for function in FUNCTIONS.values()]
    np.testing.assert_allclose(run(kernel, x, out_idx=-1), expected, rtol=4e-6, atol=3e-7)
    assert reasons(run) == []


def test_tiles_larger_than_ub_are_cut(run, random):
    @T.prim_func
    def kernel(X: T.Tensor((100, 1000), "float32"), Y: T.Tensor((100, 1000), "float16")):
        with T.Kernel(1):
            x = T.alloc_fragment((100, 1000), "float32")
            peak = T.alloc_fragment((100,), "float32")
            T.copy(X, x)
            T.reduce_max(x, peak, dim=1)
            for i, j in T.Parallel(100, 1000):
                Y[i, j] = x[i, j] - peak[i]

    x = random.normal(size=(100, 1000)).astype(np.float32)
    np.testing.assert_array_equal(run(kernel, x, out_idx=-1), (x - x.max(axis=1, keepdims=True)).astype(np.float16))
    assert reasons(run) == []


def test_serial_loop_and_strided_reads_inside_a_parallel_loop(run, random):
    @T.prim_func
    def kernel(X: T.Tensor((5, 200), "float32"), Y: T.Tensor((100,), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(100):
                total = T.alloc_var("float32")
                total = X[0, 199 - i]
                for k in T.serial(5):
                    total += X[k, 2 * i + 1]
                Y[i] = total

    x = random.integers(-9, 9, (5, 200)).astype(np.float32)
    np.testing.assert_array_equal(run(kernel, x, out_idx=-1), x[0, :99:-1] + x[:, 1::2].sum(axis=0))
    assert reasons(run) == []


def test_scatter_runs_on_the_scalar_unit_and_says_so(run, random):
    @T.prim_func
    def kernel(Bins: T.Tensor((60, 8), "int32"), Counts: T.Tensor((11,), "int32")):
        with T.Kernel(60) as block:
            for i in T.Parallel(8):
                T.atomic_add(Counts[Bins[block, i]], 1)

    bins, counts = random.integers(0, 11, (60, 8)).astype(np.int32), np.zeros(11, np.int32)
    run(kernel, bins, counts)
    np.testing.assert_array_equal(counts, np.bincount(bins.ravel(), minlength=11))
    assert ["scalar unit" in reason for reason in reasons(run)] == [True]


def test_scalar_reads_see_what_transfers_wrote(run):
    @T.prim_func
    def kernel(X: T.Tensor((20,), "int32")):
        with T.Kernel(1):
            for i in T.serial(2, 20):
                X[i] = X[i - 1] + X[i - 2]

    x = np.ones(20, np.int32)
    run(kernel, x)
    assert x[-1] == 6765


def one_store(dtype, value):
    @T.prim_func
    def kernel(X: T.Tensor((8,), dtype)):
        with T.Kernel(1, threads=32):
            X[0] = value(X)

    return kernel


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("float64", lambda X: X[1], "has no float64"),
        ("float8_e4m3fn", lambda X: X[1], "has no float8_e4m3fn"),
        ("int32", lambda X: T.get_thread_binding(), "has no threads"),
    ],
)
def test_what_the_chip_lacks(dtype, value, message):
    with pytest.raises(tilewright.TilewrightError, match=rf"test_vector_work.py(.|\n)*{message}"):
        tilewright.lower(one_store(dtype, value), "ascend-a2")


def test_atomics_that_the_chip_lacks_run_on_one_core(run, random):
    @T.prim_func
    def kernel(Bins: T.Tensor((5, 16), "int32"), Counts: T.Tensor((3,), "int64"), Ranks: T.Tensor((5, 16), "int64")):
        with T.Kernel(5, 2) as (row, half):
            for i in T.Parallel(8):
                Ranks[row, half * 8 + i] = T.atomic_add(Counts[Bins[row, half * 8 + i]], 1, return_prev=True)

    bins, counts = random.integers(0, 3, (5, 16), np.int32), np.zeros(3, np.int64)
    ranks = run(kernel, bins, counts, out_idx=2)
    for each in range(3):
        assert sorted(ranks[bins == each]) == list(range(counts[each])) != []
    assert reasons(run) == ["the chip has no such atomic, so one core runs the whole grid"]
