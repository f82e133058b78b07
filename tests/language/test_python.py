"""What Python's own constructs mean in a kernel. These do not depend on the target, so the evaluator runs them."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright
import tilewright.language as T


def outcome(body, values, dtype="int32", count=None, result=None):
    """What one thread leaves in Out when it runs `body(A, Out)` as a macro."""

    @T.prim_func
    def main(A: T.Tensor((len(values),), dtype), Out: T.Tensor((count or len(values),), result or dtype)):
        with T.Kernel(1, threads=1):
            T.macro(body)(A, Out)

    return tilewright.compile(main, out_idx=1, target="reference")(np.array(values, dtype)).tolist()


def elementwise(function, values, dtype="float32", result=None):
    def body(A, Out):
        for i in range(len(values)):
            Out[i] = function(A[i])

    return outcome(body, values, dtype, result=result)


def test_a_value_is_read_where_it_is_written():
    def body(A, Out):
        named, in_list, in_dict = A[0], [A[1] + 1], {"key": A[2]}
        for i in range(3):
            A[i] = -1
        Out[0], Out[1], Out[2] = named, in_list[0], in_dict["key"]

    assert outcome(body, [10, 20, 30]) == [10, 21, 30]


def test_a_slice_keeps_the_bounds_that_it_was_made_with():
    def body(A, Out):
        part = A[A[0] : A[0] + 2]
        A[0] = 0
        T.copy(part, Out)

    assert outcome(body, [2, 5, 6, 7], count=2) == [6, 7]


def test_an_atomic_happens_once_however_often_its_result_is_used():
    def body(A, Out):
        old = T.atomic_add(A[0], 1, return_prev=True)
        Out[0] = old + old
        Out[1] = A[0]

    assert outcome(body, [5, 0]) == [10, 6]


def test_an_update_evaluates_its_index_once():
    def body(A, Out):
        T.clear(Out)
        Out[T.atomic_add(A[0], 1, return_prev=True)] += 7
        Out[2] = A[0]

    assert outcome(body, [1, 0, 0]) == [0, 7, 2]


def test_swaps():
    def body(A, Out):
        x, y = T.alloc_var("int32", 1), T.alloc_var("int32", 2)
        x, y = y, x
        A[0], A[1] = A[1], A[0]
        Out[0], Out[1], Out[2], Out[3] = A[0], A[1], x, y

    assert outcome(body, [3, 4, 0, 0]) == [4, 3, 2, 1]


def test_a_name_given_a_variable_takes_its_value():
    def body(A, Out):
        total = T.alloc_var("int32", A[0])
        before = total
        total += 5
        Out[0], Out[1] = before, total

    assert outcome(body, [1, 0]) == [1, 6]


def test_conditions():
    def body(A, Out):
        for i in range(8):
            x = A[i]
            Out[i] = (1 < x <= 4) + 2 * (x > 2 and not x % 2) + 4 * (x == 0 or x in (5, 7)) + (8 if x not in [1] else 0)

    expected = [(1 < x <= 4) + 2 * (x > 2 and not x % 2) + 4 * (x in (0, 5, 7)) + 8 * (x != 1) for x in range(8)]
    assert outcome(body, range(8)) == expected


def test_only_the_chosen_side_is_evaluated():
    def body(A, Out):
        for i in range(2):
            Out[i] = 12 // A[i] if A[i] != 0 and 12 // A[i] > 1 else -1

    assert outcome(body, [0, 4]) == [-1, 3]


def test_branches():
    missing = None

    def body(A, Out):
        for i in range(3):
            if missing is not None:
                Out[i] = missing.attribute
            elif A[i] < 0:
                Out[i] = -1
            elif A[i] == 0:
                Out[i] = 0
            else:
                Out[i] = 1

    assert outcome(body, [-5, 0, 9]) == [-1, 0, 1]


@pytest.mark.parametrize("bounds", [(0, 5, 1), (2, 9, 3), (9, 2, -2), (4, 4, 1), (5, 0, 1), (0, 5, -1), (-3, 4, 2)])
def test_ranges_known_early_and_late(bounds):
    def body(A, Out):
        T.clear(Out)
        for i in range(*bounds):
            Out[0] = Out[0] * 10 + i
        for i in T.serial(A[0], A[1], A[2]):
            Out[1] = Out[1] * 10 + i

    expected = sum(i * 10**place for place, i in enumerate(reversed(range(*bounds))))
    assert outcome(body, bounds, count=2) == [expected, expected]


def test_while_break_and_continue():
    def body(A, Out):
        n, steps = T.alloc_var("int32", A[0]), T.alloc_var("int32")
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        Out[0], Out[1] = steps, 0
        for i in range(100):
            if i % 2:
                continue
            if i > A[1]:
                break
            Out[1] += i

    assert outcome(body, [27, 7]) == [111, 12]


def test_a_loop_over_python_values_is_unrolled():
    def body(A, Out):
        for i, (factor, offset) in enumerate([(2, 1), (3, -1)]):
            Out[i] = A[i] * factor + offset

    assert outcome(body, [5, 7]) == [11, 20]


def test_macros_take_values_and_references():
    @T.macro
    def bump(by_value, by_reference: T.Ref, step=1):
        by_reference += step
        return by_value, by_reference

    def body(A, Out):
        counter = T.alloc_var("int32", 10)
        Out[0], Out[1] = bump(counter, counter)
        Out[2], _ = bump(A[0], A[0], step=5)
        Out[3] = A[0]

    assert outcome(body, [1, 0, 0, 0]) == [10, 11, 1, 6]


def test_a_macro_may_recurse_on_python_values():
    @T.macro
    def total(A, start, stop):
        if stop - start == 1:
            return A[start]
        return total(A, start, (start + stop) // 2) + total(A, (start + stop) // 2, stop)

    def body(A, Out):
        Out[0] = total(A, 0, 5)

    assert outcome(body, [1, 2, 3, 4, 5], count=1) == [15]


def test_a_plain_function_may_use_each_result_twice():
    def scramble(x):
        for _ in range(60):
            x = (x * x + x + 1) % 1009
        return x

    assert elementwise(scramble, [3, 500], "int32") == [scramble(3), scramble(500)]


def test_a_long_sum():
    assert elementwise(lambda x: sum(x for _ in range(5000)), [3], "int32") == [15000]


def test_indices_out_of_range():
    def body(A, Out):
        Out[0], Out[1], Out[2] = A[-1], A[A[0]], A[A[1]]
        Out[A[1]] = 99

    assert outcome(body, [-1, 3, 7]) == [7, 0, 0]


def test_a_false_assertion_or_assumption_names_its_line():
    def asserts(A, Out):
        assert A[0] > 0, "needs a positive number"

    def assumes(A, Out):
        T.assume(A[0] > 0)

    for body, message in [(asserts, "needs a positive number"), (assumes, "a false assumption")]:
        outcome(body, [1])
        with pytest.raises(tilewright.LaunchError, match=message) as caught:
            outcome(body, [0])
        assert caught.value.line == body.__code__.co_firstlineno + 1


@pytest.mark.parametrize("divisor", [3, -3])
def test_division_rounds_down(divisor):
    values = range(-7, 8)
    assert elementwise(lambda x: x // divisor, values, "int32") == [x // divisor for x in values]
    assert elementwise(lambda x: x % divisor, values, "int32") == [x % divisor for x in values]
    assert elementwise(lambda x: T.truncdiv(x, divisor), values, "int32") == [int(x / divisor) for x in values]
    assert elementwise(lambda x: x % divisor, values) == [x % divisor for x in values]


@pytest.mark.parametrize(
    ("left", "right", "common"),
    [
        ("int8", "int8", "int8"),
        ("int32", "int64", "int64"),
        ("int32", "uint32", "uint32"),
        ("int64", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("float32", "float64", "float64"),
        ("bool", "bool", "int32"),
    ],
)
def test_the_type_of_a_sum(left, right, common):
    def body(A, Out):
        Out[0] = (T.cast(A[0], left) + T.cast(A[0], right)).dtype == common

    assert outcome(body, [1]) == [1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("divisor", [3, -0.1, 1e-40, np.inf])
def test_fmod_is_exact(dtype, divisor):
    values = np.array([1e10, -7.5, 3e38, 0, 2.5e-40, np.inf], dtype)
    with np.errstate(invalid="ignore"):
        expected = np.fmod(values, values.dtype.type(divisor))
    assert_allclose(elementwise(lambda x: T.fmod(x, x.dtype(divisor)), values, dtype), expected, rtol=0)


def test_a_literal_is_rounded_once():
    assert elementwise(lambda x: x * 0.1, [1], "float64") == [0.1]
    assert elementwise(lambda x: x + T.int32(-16777217.9), [0], "int32") == [-16777217]


FUNCTIONS = {
    **{name: getattr(np, name) for name in ["exp", "exp2", "log", "log2", "log10", "log1p", "sqrt", "abs", "floor"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "ceil", "trunc", "round"]},
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "exp10": lambda x: 10**x,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    values = np.float32([1e-9, 0.5, 1.25, 2.5, 7])
    assert_allclose(elementwise(getattr(T, name), values), FUNCTIONS[name](values.astype(np.float64)), rtol=1e-6)


def test_rounding_ties_away_from_zero():
    values = [-2.5, -0.4, 0.49999997, 0.5, 2.5, 2.6]
    assert elementwise(lambda x: T.round(x, "ties-away-from-zero"), values) == [-3, 0, 0, 1, 3, 3]


@pytest.mark.parametrize("dtype", ["float8_e5m2", "float16", "bfloat16", "float32"])
def test_the_ends_of_a_type(dtype):
    def body(A, Out):
        Out[0], Out[1], Out[2] = T.infinity(dtype), T.max_value(dtype), T.min_value(dtype)

    largest = float(ml_dtypes.finfo(dtype).max)
    assert_array_equal(outcome(body, [0], count=3, result="float32"), [np.inf, largest, -largest])


def test_bits():
    assert elementwise(lambda x: T.reinterpret(x, "int32") >> 23, [1, 4], result="int32") == [127, 129]
    assert elementwise(lambda x: (~x & 6 | 1) ^ x << 4, [2, 5], "int32") == [37, 83]
