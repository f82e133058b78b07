"""Kernels whose sync is easy to get wrong. The simulators report a race or a misused flag, whatever the timing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright.language as T

pytestmark = pytest.mark.targets("sm_90", "a2", "gpu")


def test_copy_onto_its_own_source(run):
    @T.prim_func
    def kernel(X: T.Tensor((32, 64))):
        with T.Kernel(1):
            tile = T.alloc_shared((32, 64), "float32")
            T.copy(X[:, 1:], X[:, :63])
            T.copy(X, tile)
            T.copy(tile[:31, :], tile[1:, :])
            T.copy(tile, X)

    x = np.arange(32 * 64, dtype=np.float32).reshape(32, 64)
    wanted = x.copy()
    wanted[:, :63] = x[:, 1:]
    wanted[1:] = wanted[:31].copy()
    run(kernel, x)
    assert_array_equal(x, wanted)


def test_branch_in_a_loop_that_runs_in_order(run):
    @T.prim_func
    def kernel(X: T.Tensor(64), Y: T.Tensor(64)):
        with T.Kernel(1):
            tile = T.alloc_shared(64, "float32")
            count = T.alloc_var("int32")
            T.copy(X, tile)
            for i in T.Parallel(64):
                if tile[i] > 0:
                    count += 1
                    T.atomic_add(Y[0], 1)
            Y[1] = count

    x, y = np.arange(64, dtype=np.float32) % 3, np.zeros(64, np.float32)
    run(kernel, x, y)
    assert_array_equal(y[:2], 42)


@pytest.mark.targets("a2")
def test_ring_of_flags_beside_a_full_stop(run, random):
    """So many flags are wanted that some give way to stops, which must not be trusted to bound the others."""

    @T.prim_func
    def kernel(A: T.Tensor((64, 120), "float16"), B: T.Tensor((192, 96)), C: T.Tensor((64, 120))):
        with T.Kernel(3) as b:
            left, right = T.alloc_fragment((64, 40), "float16"), T.alloc_shared((40, 40), "float16")
            first, second = T.alloc_fragment((64, 40), "float32"), T.alloc_fragment((64, 40), "float32")
            wide, narrow = T.alloc_shared((64, 96), "float32"), T.alloc_shared((40, 48), "float32")
            sums = T.alloc_fragment(40, "float16")
            if b > 0:
                T.copy(A[0, b * 40], left)
                T.copy(A[0, b * 40], right)
                T.gemm(left, right, first, transpose_B=True, clear_accum=True)
                T.reduce_sum(right, sums, dim=1)
                T.copy(first, C[0, b * 40])
            T.clear(second)
            for k in T.Pipelined(3, num_stages=1):
                T.copy(B[k * 64, 0], wide)
                T.copy(B[k * 40, 0], narrow)
                T.gemm(wide[:, 48:], narrow, second, transpose_B=True)

    a = random.integers(-4, 5, (64, 120)).astype(np.float16)
    c = run(kernel, a, np.zeros((192, 96), np.float32), out_idx=-1)
    assert_array_equal(c[:, 80:], a[:, 80:] @ a[:40, 80:].T)


@pytest.mark.targets("a2")
def test_vector_work_beside_a_product_that_never_runs(run):
    @T.prim_func
    def kernel(X: T.Tensor((64, 64)), Y: T.Tensor((64, 64))):
        with T.Kernel(1):
            x, operand = T.alloc_fragment((64, 64), "float32"), T.alloc_shared((64, 64), "float16")
            product = T.alloc_fragment((64, 64), "float32")
            T.copy(X, x)
            for _ in T.serial(1, 1):
                if product[3, 5] > 0:
                    T.gemm(operand, operand, product)
            for i, j in T.Parallel(64, 64):
                Y[i, j] = x[i, j] + 1

    x, y = np.zeros((2, 64, 64), np.float32)
    run(kernel, x, y)
    assert_array_equal(y, 1)


def test_product_under_a_condition_on_its_own_sums(run):
    @T.prim_func
    def kernel(X: T.Tensor((64, 64), "float16"), Y: T.Tensor((64, 64))):
        with T.Kernel(1):
            x, sums = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(X, x)
            T.clear(sums)
            for _ in T.Pipelined(9, num_stages=2):
                if sums[40, 5] > 150:
                    break
                T.gemm(x, x, sums)
            T.copy(sums, Y)

    assert_array_equal(run(kernel, np.ones((64, 64), np.float16), out_idx=-1), 192)
