"""The numerical contract of docs/numerics.md, on every target."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
from programs import defined

import tilewright
import tilewright.language as T
import tilewright.triton as triton
import tilewright.triton.language as tl
from tilewright.triton.language import libdevice

EVERYWHERE = pytest.mark.targets("reference", "sm_90", "a2", "950", "gpu")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NAN, INF = math.nan, math.inf


def numpy_type(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def mapped(run, expressions, *operands, result="float32"):
    """Each expression, of x and y, on every element."""
    size = len(operands[0])
    lines = [f"            Out[{at}, i] = {text}" for at, text in enumerate(expressions)]
    source = f"""
@T.prim_func
def kernel(X: T.Tensor(({size},), "{operands[0].dtype}"), Y: T.Tensor(({size},), "{operands[-1].dtype}"),
           Out: T.Tensor(({len(lines)}, {size}), "{result}")):
    with T.Kernel(1, threads=64):
        for i in T.Parallel({size}):
            x, y = X[i], Y[i]
"""
    return run(defined(source + "\n".join(lines), T=T), operands[0], operands[-1], out_idx=-1)


def pairs(values, dtype="float32"):
    return [each.ravel() for each in np.meshgrid(*[np.array(values, numpy_type(dtype))] * 2)]


def assert_equal(found, wanted):
    """NaN equals NaN."""
    np.testing.assert_array_equal(np.asarray(found).astype(np.float64), np.asarray(wanted).astype(np.float64))


# Conversions


@EVERYWHERE
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_narrower_float_is_the_nearest_even(run, dtype):
    if run.name == "a2" and "float8" in dtype:
        pytest.skip("the A2 has no 8-bit floats")
    narrow = numpy_type(dtype)
    info = ml_dtypes.finfo(narrow)
    step, least, most = float(info.eps), float(info.smallest_subnormal), float(info.max)
    ties = [1 + step / 2, 1 + 3 * step / 2, 1 + step / 2 + 2**-22, least / 2, least * 0.51, least * 1.5, least * 2.5]
    x = np.array([*ties, 0, most, min(most * 2, 3.4e38), INF, NAN], np.float32)
    x = np.concatenate([x, -x])
    wanted = (np.clip(x, -most, most) if narrow.itemsize == 1 else x).astype(narrow)
    found = mapped(run, [f"T.cast(x, '{dtype}')"], x, result=dtype)[0]
    assert_equal(found, wanted)
    assert np.signbit(found.astype(np.float32))[len(x) // 2 + len(ties)]


@EVERYWHERE
def test_floats_become_integers_toward_zero_and_integers_wrap(run):
    x = np.array([0.5, -0.5, 1.5, -1.5, 2.5, 126.99, -128.9, 0], np.float32)
    y = np.array([127, 128, -129, 255, 256, 2**31 - 1, -(2**31), 2**24 + 1], np.int32)
    kinds = ["int8", "uint8", "int16", "uint16"]
    texts = [
        "T.cast(x, 'int32')",
        "T.cast(x, 'int8')",
        *(f"T.cast(y, '{kind}')" for kind in kinds),
        "y * 1103515245 + y",
    ]
    wanted = [np.trunc(x), np.trunc(x), *(y.astype(kind) for kind in kinds), y * np.int32(1103515245) + y]
    assert_equal(mapped(run, texts, x, y, result="int32"), wanted)


@EVERYWHERE
def test_integers_become_floats_by_rounding_once(run):
    y = np.array([2**24 + 1, 2**24 + 3, 2**31 - 1, -(2**31), 2049, 2051, 257, 2**24 + 2**16 + 1], np.int32)
    found = mapped(run, [f"T.cast(y, '{kind}')" for kind in ("float32", "float16")], y)
    assert_equal(found, [y.astype(np.float32), y.astype(np.float64).astype(np.float16)])


# Arithmetic


@EVERYWHERE
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_arithmetic_is_ieee_and_keeps_subnormals(run, dtype):
    least = float(ml_dtypes.finfo(numpy_type(dtype)).smallest_subnormal)
    x, y = pairs([0, 1, -3, 0.1, least * 6, -least, 60000, INF, -INF, NAN], dtype)
    found = mapped(run, ["x + y", "x - y", "x * y", "x / y", "T.sqrt(x)", "x < y", "x != y"], x, y)
    assert_equal(found, [each.astype(np.float32) for each in (x + y, x - y, x * y, x / y, np.sqrt(x), x < y, x != y)])


@EVERYWHERE
def test_a_product_and_a_sum_round_once_or_twice(run):
    x = np.array([1 + 2**-12, 1 + 2**-23, 3, 0.1], np.float32)
    y = -(x * x)
    found = mapped(run, ["x * x + y"], x, y)[0]
    assert all((found == 0) | (found == x.astype(np.float64) ** 2 + y))
    assert run.name != "reference" or not found.any()


FUNCTIONS = {  # the inputs, and the error allowed: relative, and absolute
    "exp": (np.exp, np.linspace(-103, 88.7, 90), 3e-7, 2e-45),
    "exp2": (np.exp2, np.linspace(-140, 127.9, 90), 6e-6, 2**-126),
    "log": (np.log, np.geomspace(1e-44, 3e38, 90), 3e-7, 0),
    "log2": (np.log2, np.geomspace(1e-44, 3e38, 90), 3e-7, 0),
    "rsqrt": (lambda x: 1 / np.sqrt(x), np.geomspace(1e-44, 3e38, 90), 3e-7, 0),
    "tanh": (np.tanh, np.geomspace(1e-9, 100, 90) * np.resize([1, -1], 90), 1e-6, 0),
    "erf": (np.vectorize(math.erf), np.geomspace(1e-9, 100, 90) * np.resize([1, -1], 90), 1e-6, 0),
    "sin": (np.sin, np.geomspace(1e-3, 3.4e38, 90) * np.resize([1, -1], 90), 0, 5e-7),
    "cos": (np.cos, np.geomspace(1e-3, 3.4e38, 90) * np.resize([1, -1], 90), 0, 5e-7),
}


@EVERYWHERE
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate_over_their_whole_range(run, name):
    function, inputs, relative, absolute = FUNCTIONS[name]
    x = np.concatenate([inputs, [0, -0.0, -1, INF, -INF, NAN]]).astype(np.float32)
    if run.name == "950":
        x, absolute = x[~((x > 0) & (x < 2**-126))], max(absolute, 2**-126)
    found = mapped(run, [f"T.{name}(x)"], x)[0]
    np.testing.assert_allclose(found, function(x.astype(np.float64)), relative, absolute)


@EVERYWHERE
def test_pow_has_the_special_values_of_c(run):
    x, y = pairs([0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 7.25, 2**24 - 1, 3e38, -3e38, 1e-40, INF, -INF, NAN])
    found = mapped(run, ["T.pow(x, y)", "T.pow(x, 3.0)", "T.pow(x, 0.5)"], x, y)
    wanted = [np.array(list(map(c_pow, x, powers)), np.float32) for powers in (y, [3] * len(x), [0.5] * len(x))]
    np.testing.assert_allclose(found, wanted, 1e-5, 1e-44)
    assert_equal(np.signbit(found) & ~np.isnan(found), np.signbit(wanted) & ~np.isnan(wanted))


def c_pow(x, y):
    return np.power(np.array([x], np.longdouble), np.array([y], np.longdouble))[0]


@triton.jit
def remainders(X, Y, Out, SIZE: tl.constexpr):
    lanes = tl.arange(0, SIZE)
    tl.store(Out + lanes, libdevice.fmod(tl.load(X + lanes), tl.load(Y + lanes)))


@EVERYWHERE
def test_fmod_is_exact_for_any_quotient(launch):
    x, y = pairs([0, 1, -3, 0.1, 7e-42, 1e-30, 2**24 + 2, 1e9, -1e20, 3.4e38, INF, NAN])
    found = np.zeros_like(x)
    launch(remainders, (1,), x, y, found, len(x))
    assert_equal(found, np.fmod(x, y))


# NaN in a maximum


@EVERYWHERE
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_max_and_min_pass_over_a_nan(run, dtype):
    x, y = pairs([1, -2, INF, -INF, NAN, -NAN], dtype)
    texts = ["T.max(x, y)", "T.min(x, y)", "T.max(x, 0)", "T.min(T.max(x, -1), y)", "T.max(x - y, T.min(y, 3))"]
    found = mapped(run, [*texts, "T.max(x, x * 0.5)"], x, y)
    x, y = x.astype(np.float32), y.astype(np.float32)
    wanted = [np.fmax(x, y), np.fmin(x, y), np.fmax(x, 0), np.fmin(np.fmax(x, -1), y), np.fmax(x - y, np.fmin(y, 3))]
    assert_equal(found, [*wanted, np.fmax(x, x / 2)])


def rows_with_nans(random, columns=80):
    x = random.normal(size=(8, columns)).astype(np.float32)
    x[1, 3] = x[2, -1] = x[4, 1::2] = NAN
    return x


@EVERYWHERE
def test_reductions_and_scans_pass_over_a_nan(run, random):
    @T.prim_func
    def extremes(X: T.Tensor((8, 80), "float32"), Rows: T.Tensor((2, 8), "float32"), Run: T.Tensor((8, 80), "float32")):
        with T.Kernel(1, threads=64):
            x, row = T.alloc_fragment((8, 80), "float32"), T.alloc_fragment((8,), "float32")
            T.copy(X, x)
            T.reduce_max(x, row)
            T.copy(row, Rows[0, :])
            T.copy(X[:, 3], row)
            T.reduce_min(x, row, clear=False)
            T.copy(row, Rows[1, :])
            T.cummax(x, x, dim=1)
            T.copy(x, Run)

    x = rows_with_nans(random)
    rows, running = run(extremes, x, out_idx=[1, 2])
    assert_equal(rows, [np.nanmax(x, 1), np.nanmin(x, 1)])
    assert_equal(running, np.fmax.accumulate(x, 1))


SOFTMAX_ENDINGS = {  # whether the maximum of a row with a NaN can be seen
    "Y[i, j] = x[i, j] / total[i]": False,
    "Y[i, j] = T.log(total[i]) + peak[i]": False,
    "Y[i, j] = x[i, j]": True,
    "Y[i, j] = peak[i]": True,
    "Y[i, j] = T.min(x[i, j] / total[i], peak[i])": True,
    "Y[i, j] = T.if_then_else(total[i] > 0, total[i], peak[i])": True,
    "Y[i, j] = peak[i] / total[7 - i]": True,
    "Y[i, j] = peak[j % 8] / total[i]": True,
}


def softmax_ending_in(ending):
    source = f"""
@T.prim_func
def kernel(X: T.Tensor((8, 80), "float32"), Y: T.Tensor((8, 40), "float32")):
    with T.Kernel(1, threads=64):
        x = T.alloc_fragment((8, 40), "float32")
        peak, total = T.alloc_fragment((8,), "float32"), T.alloc_fragment((8,), "float32")
        T.fill(peak, -100)
        T.clear(total)
        for k in T.serial(2):
            T.copy(X[0, 40 - k * 40], x)
            T.reduce_max(x, peak, clear=False)
            for i, j in T.Parallel(8, 40):
                x[i, j] = T.exp(x[i, j] - peak[i])
            T.reduce_sum(x, total, clear=False)
        for i, j in T.Parallel(8, 40):
            {ending}
"""
    return defined(source, T=T)


@pytest.mark.parametrize("ending", SOFTMAX_ENDINGS)
def test_ascend_looks_for_nans_only_where_they_would_show(random, ending):
    function, x = softmax_ending_in(ending), rows_with_nans(random)
    kernel, reference = (tilewright.compile(function, out_idx=-1, target=each) for each in ("ascend-a2", "reference"))
    assert ("x_numbers" in kernel.get_ir("pass-over-nans")) == SOFTMAX_ENDINGS[ending]
    np.testing.assert_allclose(kernel(x), reference(x), 1e-5)


# Products and sums


def product(m, dtype, result="float32"):
    @T.prim_func
    def main(A: T.Tensor((m, 64), dtype), B: T.Tensor((64, 64), dtype), C: T.Tensor((m, 64), result)):
        with T.Kernel(T.ceildiv(m, 64), threads=128) as row:
            a, b = T.alloc_shared((64, 64), dtype), T.alloc_shared((64, 64), dtype)
            c, sums = T.alloc_fragment((64, 64), result), T.alloc_fragment((64,), result)
            T.copy(A[row * 64, 0], a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            T.reduce_sum(c, sums)
            for i, j in T.Parallel(64, 64):
                C[row * 64 + i, j] = sums[i] if j == 0 else c[i, j]

    return main


@EVERYWHERE
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_products_are_summed_in_float32(run, random, dtype):
    a, b = random.normal(size=(2, 64, 64)).astype(numpy_type(dtype))
    found = run(product(64, dtype), a, b, out_idx=-1)[:, 1:]
    a, b = a.astype(np.float64), b.astype(np.float64)
    is_tf32 = dtype == "float32" and run.name in ("sm_90", "gpu")
    assert np.all(np.abs(found - (a @ b)[:, 1:]) <= (2**-9 if is_tf32 else 2**-20) * (np.abs(a) @ np.abs(b))[:, 1:])


@EVERYWHERE
def test_a_row_does_not_depend_on_the_batch_around_it(run, random):
    a, b = random.normal(size=(150, 64)).astype(np.float16), random.normal(size=(64, 64)).astype(np.float16)
    whole = run(product(T.dynamic("m"), "float16"), a, b, out_idx=-1)
    assert not re.search(r"atomic_?(add|max|min)|\b(atom|red)\.", run.kernel.get_kernel_source())
    for first, count in ((0, 1), (77, 1), (5, 70)):
        assert_equal(run.launch(a[first : first + count], b), whole[first : first + count])
