"""Vector work for which neither chip has one instruction, and which must still stay off the scalar unit."""

import numpy as np
import pytest

import tilewright.language as T

pytestmark = pytest.mark.targets("a2", "950")


def check(run, kernel, arguments, expected):
    np.testing.assert_array_equal(run(kernel, *arguments, out_idx=-1), expected)
    assert run.kernel.report()["kernels"][0]["fallbacks"] == []


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "uint32"])
def test_integers_of_other_types(run, random, dtype):
    @T.prim_func
    def kernel(X: T.Tensor((2, 96), dtype), Y: T.Tensor((4, 96), dtype)):
        with T.Kernel(1):
            for i in T.Parallel(96):
                Y[0, i] = X[0, i] * X[1, i] - X[0, i]
            for i in T.Parallel(96):
                Y[1, i] = T.max(X[0, i], X[1, i])
            for i in T.Parallel(96):
                Y[2, i] = T.if_then_else(X[0, i] < X[1, i], X[0, i], X[1, i])
            for i in T.Parallel(96):
                Y[3, i] = (X[0, i] ^ X[1, i]) >> 2

    a, b = x = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 96), dtype, endpoint=True)
    check(run, kernel, [x], [a * b - a, np.maximum(a, b), np.minimum(a, b), (a ^ b) >> 2])


@pytest.mark.parametrize("first", [0, -1000, 2**30 + 1])
def test_indices_divided_by_a_constant(run, first):
    @T.prim_func
    def kernel(start: T.int32, Y: T.Tensor((40, 100), "int32")):
        with T.Kernel(1):
            for i, j in T.Parallel(40, 100):
                Y[i, j] = (start + i * 101 + j) // 7 + (start + j) % 13 + (i * 101 + j) // 3

    i, j = np.indices((40, 100))
    check(run, kernel, [first], (first + i * 101 + j) // 7 + (first + j) % 13 + (i * 101 + j) // 3)


def test_reads_that_a_condition_keeps_inside(run, random):
    @T.prim_func
    def kernel(X: T.Tensor((9, 33)), Y: T.Tensor((9, 33))):
        with T.Kernel(1):
            x = T.alloc_shared((9, 33), "float32")
            T.copy(X, x)
            for i, j in T.Parallel(9, 33):
                Y[i, j] = T.if_then_else(i > 0 and j < 32, x[i - 1, j + 1], 7)

    x = random.normal(size=(9, 33)).astype(np.float32)
    check(run, kernel, [x], np.pad(x[:-1, 1:], ((1, 0), (0, 1)), constant_values=7))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("dtype", "columns"), [("float32", 33), ("float16", 100), ("int32", 1000)])
def test_scans_along_rows(run, random, dtype, columns, reverse):
    @T.prim_func
    def kernel(X: T.Tensor((20, columns), dtype), Y: T.Tensor((20, columns), dtype)):
        with T.Kernel(1):
            x = T.alloc_shared((20, columns), dtype)
            T.copy(X, x)
            T.cumsum(x, dim=1, reverse=reverse)
            T.copy(x, Y)

    x, way = random.integers(-4, 5, (20, columns)).astype(dtype), -1 if reverse else 1
    check(run, kernel, [x], x[:, ::way].cumsum(1)[:, ::way])


@pytest.mark.parametrize(("dtype", "rows"), [("float32", 1100), ("float16", 37)])
def test_columns_of_tensors(run, random, dtype, rows):
    """The tile hangs over both ends, and the column's neighbours must keep their values."""

    @T.prim_func
    def kernel(X: T.Tensor((rows, 5), dtype)):
        with T.Kernel(1):
            x = T.alloc_shared((rows + 6,), dtype)
            for i in T.Parallel(rows + 6):
                x[i] = X[i - 3, 1]
            for i in T.Parallel(rows + 6):
                X[i - 2, 3] = x[i] + 1

    x = random.integers(-9, 9, (rows, 5)).astype(dtype)
    expected = x.copy()
    expected[:, 3] = np.pad(x[:-1, 1], (1, 0)) + 1
    run(kernel, x)
    np.testing.assert_array_equal(x, expected)
    assert run.kernel.report()["kernels"][0]["fallbacks"] == []


def test_a_reduction_of_rows_that_nearly_fill_ub(run, random):
    @T.prim_func
    def kernel(X: T.Tensor((2, 40001)), Y: T.Tensor((2, 40001))):
        with T.Kernel(1):
            x, total = T.alloc_shared((2, 40001), "float32"), T.alloc_shared((2,), "float32")
            T.copy(X, x)
            T.reduce_sum(x, total)
            for i, j in T.Parallel(2, 40001):
                Y[i, j] = x[i, j] - total[i]

    x = random.integers(-4, 5, (2, 40001)).astype(np.float32)
    check(run, kernel, [x], x - x.sum(1, keepdims=True))


@pytest.mark.parametrize("loop", [T.Parallel, T.serial], ids=["vector", "scalar"])
def test_functions_at_their_edges(run, loop):
    @T.prim_func
    def kernel(X: T.Tensor((2, 144)), Y: T.Tensor((2, 144))):
        with T.Kernel(1):
            for i in loop(144):
                Y[0, i] = T.pow(X[0, i], X[1, i])
                Y[1, i] = T.sin(X[0, i] * 1e10)

    edges = np.float32([0, -0.0, 1, -1, 0.5, -0.5, 2, -2, -3, np.inf, -np.inf, np.nan])
    x = np.stack(np.meshgrid(edges, edges)).reshape(2, 144)
    powers, sines = run(kernel, x, out_idx=-1)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(powers, np.power(*x), rtol=1e-6)
    finite = np.isfinite(x[0])
    assert (np.abs(sines[finite]) <= 1).all() and np.isnan(sines[~finite]).all()


@pytest.mark.parametrize(("first", "pitch"), [(5, 7), (0, 1), (4000, -3), (-20, 9), (3000, 11), (9, 0)])
def test_equal_steps_through_flat_tensors(run, random, first, pitch):
    """Some walks go backwards, stand still, or leave the tensor."""

    @T.prim_func
    def kernel(X: T.Tensor((4500,)), Y: T.Tensor((4500,)), start: T.int32, step: T.int32, count: T.int32):
        with T.Kernel(1):
            for i in T.Parallel(600):
                if i < count:
                    Y[start + i * step] = X[start + i * step] + 1

    x, y = random.normal(size=(2, 4500)).astype(np.float32)
    at, expected = [i for i in first + pitch * np.arange(550) if 0 <= i < 4500], y.copy()
    expected[at] = x[at] + 1
    run(kernel, x, y, first, pitch, 550)
    np.testing.assert_array_equal(y, expected)
    assert run.kernel.report()["kernels"][0]["fallbacks"] == []


@pytest.mark.targets("a2")
def test_wide_integers_are_compared_and_narrowed(run, random):
    @T.prim_func
    def kernel(X: T.Tensor((2, 144), "int64"), Y: T.Tensor((144,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(144):
                order = T.int32(X[0, i] < X[1, i]) + 2 * T.int32(X[0, i] <= i - 72) + 4 * T.int32(X[0, i] != X[1, i])
                Y[i] = order + 8 * T.int32(X[0, i] == X[1, i]) + 16 * T.int32(X[0, i] * 3)

    edges = np.int64([0, 1, -1, -70, 2**31, -(2**31), 2**32, 2**32 + 1, 2**32 - 1, -(2**32), 2**63 - 1, -(2**63)])
    a, b = x = np.stack(np.meshgrid(edges, edges)).reshape(2, 144)
    expected = (a < b) + 2 * (a <= np.arange(-72, 72)) + 4 * (a != b) + 8 * (a == b) + 16 * (a * 3)
    check(run, kernel, [x], expected.astype(np.int32))


def was_streamed(run):
    return any("streamed" in each["reason"] for each in run.kernel.report()["kernels"][0]["fallbacks"])


@pytest.mark.parametrize(("dtype", "length"), [("float32", 70001), ("float16", 140001)])
def test_a_row_that_outlasts_its_reduction_is_streamed(run, random, dtype, length):
    @T.prim_func
    def kernel(X: T.Tensor((2, length), dtype), Y: T.Tensor((2, length), dtype)):
        with T.Kernel(2) as row:
            x, total = T.alloc_fragment((length,), dtype), T.alloc_fragment((1,), dtype)
            T.copy(X[row, :], x)
            T.reduce_sum(x, total, dim=0)
            for i in T.Parallel(length):
                x[i] -= total[0]
            T.copy(x, Y[row, :])

    x = random.integers(-1, 2, (2, length))
    np.testing.assert_array_equal(run(kernel, x.astype(dtype), out_idx=-1), x - x.sum(1, keepdims=True))
    assert was_streamed(run)


def test_a_running_sum_larger_than_ub_is_streamed(run, random):
    @T.prim_func
    def kernel(A: T.Tensor((3, 128, 16), "float16"), B: T.Tensor((16, 1024), "float16"), Y: T.Tensor((128, 1024))):
        with T.Kernel(1):
            a, b = T.alloc_shared((128, 16), "float16"), T.alloc_shared((16, 1024), "float16")
            total = T.alloc_fragment((128, 1024), "float32")
            T.copy(B, b)
            T.clear(total)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[k, :, :], a)
                for i, j in T.Parallel(128, 1024):
                    total[i, j] *= 2
                T.gemm(a, b, total)
            T.copy(total, Y)

    a, b = (random.integers(-2, 3, shape).astype(np.float16) for shape in ((3, 128, 16), (16, 1024)))
    expected = (4 * a[0] + 2 * a[1] + a[2]).astype(np.float32) @ b
    np.testing.assert_array_equal(run(kernel, a, b, out_idx=-1), expected)
    assert was_streamed(run)


def test_a_bitwise_atomic_on_bytes(run):
    @T.prim_func
    def kernel(Bits: T.Tensor((2,), "int8")):
        with T.Kernel(5) as block:
            T.atomic_or(Bits[block % 2], T.int8(1 << block))

    bits = np.zeros(2, np.int8)
    run(kernel, bits)
    assert bits.tolist() == [0b10101, 0b1010]


@pytest.mark.targets("a2", "950")
def test_a_sum_over_the_first_axis_of_a_reshaped_tile(run, random):
    @T.prim_func
    def main(X: T.Tensor((8, 1000), "float16"), Sums: T.Tensor((125, 8))):
        with T.Kernel(1):
            x, sums = T.alloc_fragment((8, 1000), "float16"), T.alloc_shared((125, 8), "float32")
            T.copy(X, x)
            T.reduce_sum(T.reshape(x, (8, 125, 8)), sums, dim=0)
            T.copy(sums, Sums)

    x = random.integers(-9, 9, (8, 1000)).astype(np.float16)
    np.testing.assert_array_equal(run(main, x, out_idx=1), x.reshape(8, 125, 8).sum(0))
