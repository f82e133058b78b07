"""Layouts written by hand, and kernels whose uses of a fragment disagree about who should hold it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.targets("reference", "sm_90", "gpu")


def integers(random, *shape, dtype=np.float32):
    return random.integers(-3, 4, shape).astype(dtype)


def half_a_block_for_each_row(i, j):
    return i * 128 + j // 4 % 128, j % 4 + j // 512 * 4


@pytest.mark.parametrize("manner", ["loop layout", "replicated"])
def test_a_small_fragment_guards_a_wide_update(run, random, manner):
    @T.prim_func
    def main(A: T.Tensor[(2, 2560), T.float32], Gate: T.Tensor[(2,), T.float32]):
        with T.Kernel(1, threads=256):
            gate = T.alloc_fragment((2,), T.float32)
            layout = T.Fragment((2, 2560), forward_fn=half_a_block_for_each_row) if manner == "loop layout" else None
            if manner == "replicated":
                T.annotate_layout({gate: tilewright.layout.make_fully_replicated_layout_fragment(gate, 256)})
            T.copy(Gate, gate)
            for i, j in T.Parallel(2, 2560, loop_layout=layout):
                if gate[i] >= 0:
                    A[i, j] += gate[i]

    a = integers(random, 2, 2560)
    expected = a + np.float32([[0], [3]])
    run(main, a, np.float32([-1, 3]))
    assert_array_equal(a, expected)
    (report,) = run.kernel.report()["kernels"]
    assert report["fallbacks"] == [] or manner == "replicated"
    if run.name != "reference":
        assert report["fragments"][0]["replicate"] == (128 if manner == "loop layout" else 256)
        assert report["loops"][0]["active_threads"] == 256


@pytest.mark.parametrize(
    ("in_memory", "in_registers", "dropped"),
    [
        (lambda i, j: (i, j ^ i % 8 * 4), lambda i, j: (j, i), 0),
        (lambda i, j: i * 33 + j, lambda i, j: (i * 4 + j // 8, j % 8), 0),
        (lambda i, j: (i, (i + j) % 32), lambda i, j: ((j + 3 * i) % 32, i), 2),
    ],
    ids=["swizzled", "padded", "skewed"],
)
def test_a_layout_on_chip_changes_no_result(run, random, in_memory, in_registers, dropped):
    @tilewright.jit
    def through(X: T.Tensor((8, 32), "float32")):
        Y = T.empty((8, 32), "float32")
        with T.Kernel(1, threads=32):
            shared, fragment = T.alloc_shared((8, 32), "float32"), T.alloc_fragment((8, 32), "float32")
            T.annotate_layout({shared: T.Layout((8, 32), in_memory), fragment: T.Fragment((8, 32), in_registers)})
            T.copy(X, shared)
            T.copy(shared, fragment)
            T.copy(fragment, Y)
        return Y

    x = integers(random, 8, 32)
    assert_array_equal(run(through, x), x)
    assert sum("mixed-radix" in each["reason"] for each in run.kernel.report()["kernels"][0]["fallbacks"]) == dropped


def test_a_layout_on_a_tensor_moves_its_data(run, random):
    @tilewright.jit
    def tile(X: T.Tensor((6, 8), "float32")):
        Y = T.empty((6, 8), "float32")
        with T.Kernel(1):
            T.annotate_layout({Y: T.Layout((6, 8), lambda i, j: [i // 2, j // 4, i % 2, j % 4])})
            for i, j in T.Parallel(8, 10):
                Y[i, j] = X[i, j]
        return Y

    x = integers(random, 6, 8)
    assert_array_equal(run(tile, x), x.reshape(3, 2, 2, 4).swapaxes(1, 2).reshape(6, 8))


def test_products_with_different_splits_meet(run, random):
    @tilewright.jit
    def chain(X: T.Tensor((64, 64), "float16")):
        Y = T.empty((64, 64), "float32")
        with T.Kernel(1):
            x, narrow = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float16")
            by_columns, by_rows = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.copy(X, x)
            T.gemm(x, x, by_columns, policy=T.GemmWarpPolicy.FullCol, clear_accum=True)
            T.copy(by_columns, narrow)
            T.gemm(narrow, x, by_rows, policy=T.GemmWarpPolicy.FullRow, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                Y[i, j] = by_rows[i, j] + by_columns[j, i]
        return Y

    x = integers(random, 64, 64)
    assert_array_equal(run(chain, x.astype(np.float16)), x @ x @ x + (x @ x).T)


def band(x, y):
    T.copy(x, y)
    for i, j in T.Parallel(3, 229):
        y[i + 2, j] += x[i, j]


def neighbours(x, y):
    for i, j in T.Parallel(6, 229):
        y[i, j] = x[i, (j + 1) % 229] - x[i, 228 - j]


def outer_product(x, y):
    row = T.alloc_fragment((229,), "float32")
    T.copy(x[1, :], row)
    for i, j in T.Parallel(6, 229):
        y[i, j] = row[i] * row[j]


def constant_index(x, y):
    for i, j in T.Parallel(6, 229):
        y[i, j] = x[i, j] * x[4, 100] + x[i, j // 16]


def inner_serial_loop(x, y):
    for i, j in T.Parallel(6, 229):
        y[i, j] = 0
        for k in range(i + 1):
            y[i, j] += x[k, j]


def both_reductions(x, y):
    rows, columns = T.alloc_fragment((6,), "float32"), T.alloc_fragment((229,), "float32")
    T.copy(x[0, :6], rows)
    T.reduce_sum(x, rows, clear=False)
    T.reduce_max(x, columns, dim=0)
    for i, j in T.Parallel(6, 229):
        y[i, j] = rows[i] + columns[j]


def fragment_and_memory_written_together(x, y):
    rows, shared = T.alloc_fragment((6,), "float32"), T.alloc_shared((6,), "float32")
    T.reduce_sum(x, rows)
    T.fill(shared, 1)
    for i in T.Parallel(6):
        rows[i] *= 2
        shared[i] += rows[i]
    for i, j in T.Parallel(6, 229):
        y[i, j] = rows[i] + shared[i]


def two_views(x, y):
    flat, turned = T.reshape(x, (6 * 229,)), T.reshape(y, (229, 6))
    for i, j in T.Parallel(229, 6):
        turned[i, j] = flat[j * 229 + i]


DISAGREEMENTS = {
    band: lambda x: x + np.pad(x[:3], [(2, 1), (0, 0)]),
    neighbours: lambda x: np.roll(x, -1, 1) - x[:, ::-1],
    outer_product: lambda x: np.outer(x[1, :6], x[1]),
    constant_index: lambda x: x * x[4, 100] + x[:, np.arange(229) // 16],
    inner_serial_loop: lambda x: x.cumsum(0),
    both_reductions: lambda x: (x[0, :6] + x.sum(1))[:, None] + x.max(0),
    fragment_and_memory_written_together: lambda x: 4 * x.sum(1)[:, None] + np.ones(229),
    two_views: lambda x: x.T.reshape(6, 229),
}


@pytest.mark.parametrize("body", DISAGREEMENTS)
def test_uses_of_a_fragment_may_disagree(run, random, body):
    @tilewright.jit
    def main(X: T.Tensor((6, 229), "float32")):
        Y = T.empty((6, 229), "float32")
        with T.Kernel(1, threads=96):
            x, y = T.alloc_fragment((6, 229), "float32"), T.alloc_fragment((6, 229), "float32")
            T.copy(X, x)
            T.macro(body)(x, y)
            T.copy(y, Y)
        return Y

    x = integers(random, 6, 229)
    assert_array_equal(run(main, x), DISAGREEMENTS[body](x))
