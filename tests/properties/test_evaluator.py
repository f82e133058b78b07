"""The evaluator's arithmetic on single values, against NumPy's, in every type."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright.language as T

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
BYTE_FLOATS = ["float8_e4m3fn", "float8_e5m2"]
COUNT = 1024

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def numpy_type(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def any_bits(random, dtype):
    return np.frombuffer(random.bytes(COUNT * numpy_type(dtype).itemsize), numpy_type(dtype)).copy()


def evaluate(function, x, y, dtype):
    @T.prim_func
    def kernel(X: T.Tensor(COUNT, x.dtype.name), Y: T.Tensor(COUNT, y.dtype.name), Z: T.Tensor(COUNT, dtype)):
        with T.Kernel(1):
            for i in T.Parallel(COUNT):
                Z[i] = function(X[i], Y[i])

    return tilewright.compile(kernel, out_idx=-1, target="reference")(x, y)


def assert_equal(found, wanted):
    wide = None if found.dtype.kind in "iub" else np.float64
    np.testing.assert_array_equal(np.asarray(found, wide), np.asarray(wanted, wide))


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_exact_operators(random, dtype):
    x, y = any_bits(random, dtype), any_bits(random, dtype)
    y[::2] = random.uniform(1, 9, COUNT // 2) * (1 if dtype[0] == "u" else random.choice([-1, 1], COUNT // 2))
    y[y == 0] = 1
    names = ["add", "sub", "mul", "lt", "ge", "eq"]
    for name in names + (["floordiv", "mod", "and_", "or_", "xor"] if dtype in INTEGERS else ["truediv"]):
        wanted = getattr(operator, name)(x, y)
        assert_equal(evaluate(getattr(operator, name), x, y, wanted.dtype.name), wanted)
    assert_equal(evaluate(T.max, x, y, dtype), np.fmax(x, y))
    assert_equal(evaluate(T.min, x, y, dtype), np.fmin(x, y))


@pytest.mark.parametrize("name", ["exp", "exp2", "log", "log2", "sqrt", "tanh", "sin", "cos", "erf", "floor", "round"])
def test_functions(random, name):
    x = random.normal(0, 4, COUNT).astype(np.float32)
    wanted = (np.vectorize(math.erf) if name == "erf" else getattr(np, name))(x.astype(np.float64))
    np.testing.assert_allclose(evaluate(lambda x, _: getattr(T, name)(x), x, x, "float32"), wanted, rtol=2**-23)


@pytest.mark.parametrize("source", INTEGERS + FLOATS + BYTE_FLOATS)
def test_conversions(random, source):
    for dtype in INTEGERS + FLOATS + BYTE_FLOATS:
        x = any_bits(random, source)
        if source in FLOATS + BYTE_FLOATS and dtype in INTEGERS:
            x = random.uniform(0 if dtype[0] == "u" else -100, 100, COUNT).astype(x.dtype)
        elif dtype in [*BYTE_FLOATS, "bfloat16"]:
            x = x.astype(np.float32).astype(x.dtype)  # ml_dtypes would round twice
        limit = float(ml_dtypes.finfo(numpy_type(dtype)).max) if dtype in BYTE_FLOATS and dtype != source else None
        wanted = np.clip(x.astype(np.float64), -limit, limit) if limit else x
        if source in BYTE_FLOATS:
            wanted = wanted.astype(np.float32)
        assert_equal(evaluate(lambda x, _: x, x, x, dtype), wanted.astype(numpy_type(dtype)))
