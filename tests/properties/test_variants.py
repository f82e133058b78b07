"""A launch whose tensors break what the compiled variant assumed gets another variant, and the right result."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.targets("sm_90", "a2")


def aligned(count, offset=0):
    """Numbered floats that start `offset` elements past a multiple of 16 bytes."""
    memory = np.zeros(count + 8, np.float32)
    start = -memory.ctypes.data % 16 // 4 + offset
    memory[start : start + count] = np.arange(count)
    return memory[start : start + count]


def variants(kernel):
    return kernel.report()["kernels"][0]["variants"]


def test_alignment_of_addresses_and_rows(run):
    rows, width = T.dynamic("rows, width")

    @T.prim_func
    def double(X: T.Tensor((rows, width)), Y: T.Tensor((rows, width))):
        with T.Kernel(T.ceildiv(rows, 8)) as block:
            tile = T.alloc_shared((8, 64), "float32")
            T.copy(X[block * 8, 0], tile)
            for i, j in T.Parallel(8, 64):
                Y[block * 8 + i, j] = 2 * tile[i, j]

    kernel = tilewright.compile(double, target=run.target)
    for shape, offset, count in [((8, 64), 0, 1), ((13, 48), 0, 1), ((8, 64), 1, 2), ((9, 61), 0, 3), ((5, 33), 0, 3)]:
        x, y = aligned(np.prod(shape), offset).reshape(shape), aligned(np.prod(shape)).reshape(shape)
        kernel(x, y)
        assert_array_equal(y, 2 * x)
        assert variants(kernel) == count


def test_overlap_keeps_the_order_of_a_pipelined_loop(run):
    @T.prim_func
    def increment(X: T.Tensor(1024), Y: T.Tensor(1024)):
        with T.Kernel(1):
            tile = T.alloc_shared(256, "float32")
            for k in T.Pipelined(4, num_stages=3):
                T.copy(X[k * 256], tile)
                for i in T.Parallel(256):
                    Y[k * 256 + i] = tile[i] + 1

    kernel, memory = tilewright.compile(increment, target=run.target), aligned(2048)
    kernel(memory[:1024], memory[1024:])
    assert variants(kernel) == 1
    kernel(memory[:1024], memory[256:1280])
    assert variants(kernel) == 2
    assert_array_equal(memory[:1280].reshape(5, 256), np.arange(256) + np.arange(5)[:, None])


def test_copy_between_tensors_that_overlap(run):
    @T.prim_func
    def move(X: T.Tensor(1024), Y: T.Tensor(1024)):
        with T.Kernel(1):
            T.copy(X, Y)

    memory = aligned(1028)
    tilewright.compile(move, target=run.target)(memory[:1024], memory[4:])
    assert_array_equal(memory[4:], np.arange(1024))
