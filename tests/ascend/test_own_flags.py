"""Kernels whose author divided the work between the cores, or wrote the flags."""

import numpy as np
import pytest

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.targets("a2")


def whole(random, *shape):
    return random.integers(-3, 4, shape).astype(np.float16)


def double_buffered(first_id=0, frees_l0=True, lag=2):
    """relu(A B^T), with both memories doubled by hand."""

    @T.prim_func
    def kernel(
        A: T.Tensor((1920, 128), "float16"), B: T.Tensor((48, 128), "float16"), C: T.Tensor((1920, 48), "float")
    ):
        with T.Kernel(30, is_npu=True) as (cid, _):
            a, b = T.alloc_L1((64, 128), "float16"), T.alloc_L1((48, 128), "float16")
            x, y = T.alloc_L0A((2, 64, 32), "float16"), T.alloc_L0B((2, 32, 48), "float16")
            c = T.alloc_L0C((64, 48), "float")
            with T.Scope("C"):
                T.copy(A[cid * 64, 0], a)
                T.copy(B, b)
                T.set_flag("mte2", "mte1", 0)
                T.wait_flag("mte2", "mte1", 0)
                for k in T.serial(4):
                    if frees_l0 and k >= lag:
                        T.wait_flag("m", "mte1", first_id + (k - lag) % 2)
                    T.copy(a[:, k * 32 : k * 32 + 32], x[k % 2, :, :])
                    T.copy(b[:, k * 32 : k * 32 + 32], y[k % 2, :, :], transpose=True)
                    T.set_flag("mte1", "m", first_id + k)
                    T.wait_flag("mte1", "m", first_id + k)
                    T.mma(x[k % 2, :, :], y[k % 2, :, :], c, init=k == 0)
                    if frees_l0 and k < 4 - lag:
                        T.set_flag("m", "mte1", first_id + k % 2)
                T.set_flag("m", "fix", 0)
                T.wait_flag("m", "fix", 0)
                T.copy(c, C[cid * 64, 0], enable_relu=True)

    return kernel


def test_own_flags_are_kept_and_renumbered(run, random):
    a, b = whole(random, 1920, 128), whole(random, 48, 128)
    c = run(double_buffered(first_id=7), a, b, out_idx=-1)
    np.testing.assert_array_equal(c, np.maximum(a.astype(np.float32) @ b.T, 0))
    assert run.kernel.get_kernel_source().count("asc_sync_wait") == 4


def test_a_flag_that_is_missing_altogether_is_supplied(run, random):
    a, b = whole(random, 1920, 128), whole(random, 48, 128)
    c = run(double_buffered(frees_l0=False), a, b, out_idx=-1)
    np.testing.assert_array_equal(c, np.maximum(a.astype(np.float32) @ b.T, 0))


def test_a_flag_that_comes_too_late_is_found(run, random):
    with pytest.raises(tilewright.TilewrightError, match=r"race on [xy] "):
        run(double_buffered(lag=3), whole(random, 1920, 128), whole(random, 48, 128), out_idx=-1)


def test_the_cube_does_not_run_blocks_ahead(run, random):
    """The only flag goes one way, and each core has more blocks than its counter can count."""
    blocks = 24 * 17

    @T.prim_func
    def kernel(A: T.Tensor((blocks * 16, 16), "float16"), C: T.Tensor((blocks * 16, 16), "float")):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            a, c = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float")
            rows = T.alloc_ub((8, 16), "float")
            with T.Scope("C"):
                T.copy(A[cid * 16, 0], a)
                T.gemm_v0(a, a, c, init=True)
                T.copy(c, C[cid * 16, 0])
                T.set_cross_flag("FIX", 0)
            with T.Scope("V"):
                T.wait_cross_flag(0)
                T.copy(C[cid * 16 + vid * 8, 0], rows)
                for h in T.serial(8):
                    T.tile.add(rows[h, :], rows[h, :], 1.0)
                T.copy(rows, C[cid * 16 + vid * 8, 0])

    a = whole(random, blocks, 16, 16)
    c = run(kernel, a.reshape(-1, 16), out_idx=-1)
    np.testing.assert_array_equal(c.reshape(a.shape), a.astype(np.float32) @ a + 1)
    assert "for (int32_t h " not in run.kernel.get_kernel_source()


def test_a_part_of_a_fractal_is_refused():
    @T.prim_func
    def kernel(A: T.Tensor((32, 32), "float16")):
        with T.Kernel(1, is_npu=True) as (_cid, _vid):
            a = T.alloc_L1((32, 32), "float16")
            with T.Scope("C"):
                T.copy(A[0:8, :], a[4:12, :])
                T.set_flag("mte2", "mte1", 0)
                T.wait_flag("mte2", "mte1", 0)

    with pytest.raises(tilewright.TilewrightError, match="cuts through the Cube's fractals"):
        tilewright.lower(kernel, "ascend-a2")


def test_flags_that_are_left_set_do_not_reach_the_next_block(run, random):
    @T.prim_func
    def kernel(
        A: T.Tensor((50, 2, 16, 16), "float16"),
        W: T.Tensor((50, 16, 16), "float"),
        C: T.Tensor((50, 2, 16, 16), "float"),
    ):
        with T.Kernel(50, is_npu=True) as (cid, vid):
            a, c, rows = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float"), T.alloc_ub((8, 16), "float")
            with T.Scope("C"):
                for k in T.serial(2):
                    T.copy(A[cid, k, :, :], a)
                    T.gemm_v0(a, a, c, init=True)
                    T.wait_cross_flag(1)
                    T.copy(c, W[cid, :, :])
                    T.set_cross_flag("FIX", 0)
            with T.Scope("V"):
                T.set_cross_flag("MTE2", 1)
                T.set_flag("mte3", "mte2", 0)
                for k in T.serial(2):
                    T.wait_cross_flag(0)
                    T.wait_flag("mte3", "mte2", 0)
                    T.copy(W[cid, vid * 8 : vid * 8 + 8, :], rows)
                    T.set_cross_flag("MTE2", 1)
                    T.set_flag("mte2", "mte3", 0)
                    T.wait_flag("mte2", "mte3", 0)
                    T.copy(rows, C[cid, k, vid * 8 : vid * 8 + 8, :])
                    T.set_flag("mte3", "mte2", 0)

    a = whole(random, 50, 2, 16, 16)
    _, c = run(kernel, a, out_idx=[1, 2])
    np.testing.assert_array_equal(c, a.astype(np.float32) @ a)


def test_a_flag_set_again_at_once_and_a_store_that_both_cores_make(run, random):
    @T.prim_func
    def kernel(X: T.Tensor((4, 64), "float"), Y: T.Tensor((2, 64), "float"), First: T.Tensor((64,), "float")):
        with T.Kernel(1, is_npu=True) as (_cid, vid):
            x, y = T.alloc_ub((4, 64), "float"), T.alloc_ub((64,), "float")
            T.tile.fill(y, vid)
            for i in T.serial(4):
                T.copy(X[i, :], x[i, :])
                T.set_flag("mte2", "v", 0)
                T.wait_flag("mte2", "v", 0)
                T.tile.add(y, y, x[i, :])
            T.copy(y, Y[vid, :])
            T.copy(x[0, :], First)

    x = whole(random, 4, 64).astype(np.float32)
    y, first = run(kernel, x, out_idx=[1, 2])
    np.testing.assert_array_equal(y, [x.sum(0), x.sum(0) + 1])
    np.testing.assert_array_equal(first, x[0])
