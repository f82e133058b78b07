"""Each target's arithmetic on single values is the evaluator's, bit for bit, in every type."""

import numpy as np
import pytest
from conftest import Runner
from test_evaluator import BYTE_FLOATS, COUNT, FLOATS, INTEGERS, any_bits, numpy_type

import tilewright
import tilewright.language as T

pytestmark = [pytest.mark.targets("sm_90", "gpu"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

ON_NUMBERS = [
    lambda x, y: x + y,
    lambda x, y: x - y,
    lambda x, y: x * y,
    lambda x, y: -x,
    lambda x, y: T.abs(x),
    T.max,
    T.min,
    lambda x, y: x < y,
    lambda x, y: x >= y,
    lambda x, y: x != y,
    lambda x, y: T.if_then_else(x * y < x, x, y),
]
ON_INTEGERS = [
    lambda x, y: x // y,
    lambda x, y: x % y,
    lambda x, y: x // 8 + x % 5,
    T.truncdiv,
    T.truncmod,
    lambda x, y: ~x ^ (x | y) & y,
    lambda x, y: x << (y & 7),
    lambda x, y: x >> (y & 7),
    lambda x, y: (x + y) // 3,
    lambda x, y: (x * 77 + y) % 7,
    lambda x, y: x + 100 < x,
]
ON_FLOATS = [lambda x, y: x / y, *(lambda x, y, f=f: f(x) for f in (T.sqrt, T.floor, T.ceil, T.trunc, T.round))]


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS + BYTE_FLOATS)
def test_operators_and_conversions(run, random, dtype):
    functions = ON_NUMBERS + (ON_INTEGERS if dtype in INTEGERS else ON_FLOATS)
    functions += [lambda x, y, to=to: T.cast(x, to) for to in FLOATS + BYTE_FLOATS + ["bool"]]
    # A float that no integer type holds has no portable conversion.
    functions += [lambda x, y, to=to: T.cast(x if dtype in INTEGERS else y, to) for to in ("int8", "int32", "int64")]

    @T.prim_func
    def kernel(X: T.Tensor(COUNT, dtype), Y: T.Tensor(COUNT, dtype), Z: T.Tensor((len(functions), COUNT), "float64")):
        with T.Kernel(1):
            for i in T.Parallel(COUNT):
                for row, function in enumerate(functions):
                    Z[row, i] = function(X[i], Y[i])

    x = any_bits(random, dtype)
    y = random.uniform(2, 100, COUNT) * (1 if dtype[0] == "u" else random.choice([-1, 1], COUNT))
    y = y.astype(numpy_type(dtype))
    x[::4] = np.roll(y, 1)[::4]
    found, wanted = run(kernel, x, y, out_idx=-1), Runner("reference")(kernel, x, y, out_idx=-1)
    for row in range(len(functions)):
        np.testing.assert_array_equal(found[row], wanted[row], f"function {row}")


@pytest.mark.parametrize("dtype", ["uint64", "float64", "int64", "int32"])
def test_an_argument_from_two_to_the_63_on_is_never_taken_as_negative(dtype):
    @T.prim_func
    def kernel(Out: T.Tensor((1,), dtype), value: T.dtype(dtype)):
        with T.Kernel(1):
            Out[0] = value

    call, out = tilewright.compile(kernel, target="reference"), np.zeros(1, dtype)
    if dtype.startswith("int"):
        with pytest.raises(tilewright.ArgumentError, match=f"is {2**64 - 2048}, which does not fit {dtype}"):
            call(out, 2**64 - 2048)
    else:
        call(out, 2**64 - 2048)
        assert int(out[0]) == 2**64 - 2048
