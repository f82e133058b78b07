"""Kernels whose uses of a fragment disagree about which thread holds what, and kernels in which a replica, a tail or a
slice invites an element to be lost or counted twice. Each must compile and be exact."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright.language as T

pytestmark = pytest.mark.targets("reference", "sm_90", "gpu")
on_both_chips = pytest.mark.targets("reference", "sm_90", "sm_80", "gpu")
ROWS, COLUMNS = T.GemmWarpPolicy.FullRow, T.GemmWarpPolicy.FullCol


@pytest.fixture
def numbers(random):
    """Small integers, whose sums are exact in any order."""
    return lambda *shape, dtype=np.float32, limit=9: random.integers(-limit, limit + 1, shape).astype(dtype)


def through_fragment(run, body, x, shape=None, threads=128, dtype="float32"):
    """Runs the macro `body(x, y)` on a fragment that holds `x` and one that is then returned."""
    shape = shape or x.shape

    @T.prim_func
    def kernel(X: T.Tensor(x.shape, x.dtype.name), Y: T.Tensor(shape, dtype)):
        with T.Kernel(1, threads=threads):
            source = T.alloc_fragment(x.shape, x.dtype.name)
            result = T.alloc_fragment(shape, dtype)
            T.copy(X, source)
            body(source, result)
            T.copy(result, Y)

    return run(kernel, x, out_idx=-1)


# ---- Uses that disagree ----


@on_both_chips
def test_column_split_product_feeds_another(run, numbers):
    @T.macro
    def body(x, y):
        shared = T.alloc_shared((64, 64), "float16")
        product = T.alloc_fragment((64, 64), "float32")
        narrow = T.alloc_fragment((64, 64), "float16")
        T.copy(x, shared)
        T.gemm(shared, shared, product, policy=COLUMNS, clear_accum=True)
        T.copy(product, narrow)
        T.gemm(narrow, shared, y, policy=ROWS, clear_accum=True)

    x = numbers(64, 64, dtype=np.float16, limit=3)
    assert_array_equal(through_fragment(run, body, x, threads=256), np.linalg.matrix_power(x.astype(np.float32), 3))


@on_both_chips
def test_products_with_different_splits_are_added(run, numbers):
    @T.macro
    def body(x, y):
        shared = T.alloc_shared((64, 64), "float16")
        other = T.alloc_fragment((64, 64), "float32")
        T.copy(x, shared)
        T.gemm(shared, shared, y, policy=ROWS, clear_accum=True)
        T.gemm(shared, shared, other, transpose_B=True, policy=COLUMNS, clear_accum=True)
        for i, j in T.Parallel(64, 64):
            y[i, j] += other[i, j] - other[j, 63 - i]

    x = numbers(64, 64)
    assert_array_equal(through_fragment(run, body, x), x @ x + x @ x.T - (x @ x.T).T[::-1])


def test_loop_writes_elements_that_other_threads_own(run, numbers):
    @T.macro
    def body(x, y):
        for i, j in T.Parallel(16, 40):
            y[i, j] = x[i, j]
        for j, i in T.Parallel(20, 16):
            y[15 - i, 2 * j] = x[i, j] + 1

    x = numbers(16, 40)
    wanted = x.copy()
    wanted[::-1, ::2] = x[:, :20] + 1
    assert_array_equal(through_fragment(run, body, x), wanted)


def test_one_fragment_at_several_indices(run, numbers):
    @T.macro
    def body(x, y):
        for i, j in T.Parallel(8, 96):
            y[i, j] = x[i, j] * x[i, (j + 48) % 96] + x[i, T.max(j - 1, 0)] + x[3, 17]

    x = numbers(8, 96)
    wanted = x * np.roll(x, 48, 1) + x[:, np.maximum(np.arange(96) - 1, 0)] + x[3, 17]
    assert_array_equal(through_fragment(run, body, x), wanted)


def test_outer_product_with_itself(run, numbers):
    @T.macro
    def body(x, y):
        for i, j in T.Parallel(48, 48):
            y[i, j] = x[i] * x[j]

    x = numbers(48)
    assert_array_equal(through_fragment(run, body, x, (48, 48)), np.outer(x, x))


def test_serial_index_selects_the_owner(run, numbers):
    @T.macro
    def body(x, y):
        for i, j in T.Parallel(32, 32):
            x[i, j] += 1
        T.clear(y)
        for i in T.Parallel(32):
            for k in T.serial(32):
                y[i] += x[i, k] * x[k, i]

    x = numbers(32, 32)
    assert_array_equal(through_fragment(run, body, x, (32,)), ((x + 1) * (x + 1).T).sum(1))


def test_loaded_index_selects_the_owner(run, numbers):
    @T.macro
    def body(x, y):
        for i, j in T.Parallel(4, 64):
            y[i, j] = x[i, x[i, j] % 64]

    x = numbers(4, 64, dtype=np.int32, limit=200)
    assert_array_equal(through_fragment(run, body, x), np.take_along_axis(x, x % 64, 1))


def test_rows_and_columns_reduce_into_one_output(run, numbers):
    @T.macro
    def body(x, y):
        T.reduce_sum(x, y, dim=1)
        T.reduce_sum(x, y, dim=0, clear=False)

    x = numbers(64, 64)
    assert_array_equal(through_fragment(run, body, x, (64,)), x.sum(0) + x.sum(1))


def test_views_that_disagree(run, numbers):
    @T.macro
    def body(x, y):
        for i, j in T.Parallel(40, 12):
            T.reshape(x, (40, 12))[i, j] += j
        for i, j in T.Parallel(6, 80):
            y[i, j] = x[i, j] + T.reshape(x, (80, 6))[j, i]

    x = numbers(6, 80)
    updated = x.reshape(40, 12) + np.arange(12)
    assert_array_equal(through_fragment(run, body, x), updated.reshape(6, 80) + updated.reshape(80, 6).T)


def test_grouped_update(run, numbers):
    @T.macro
    def body(x, y):
        scales = T.alloc_fragment((4, 5), "float32")
        T.reduce_absmax(T.reshape(x, (4, 5, 32)), scales, dim=2)
        for i, j in T.Parallel(4, 160):
            y[i, j] = x[i, j] * scales[i, j // 32]

    x = numbers(4, 160, limit=999)
    assert_array_equal(through_fragment(run, body, x), x * np.abs(x).reshape(4, 5, 32).max(2).repeat(32, 1))


# ---- Exactly the stated elements, exactly once ----


def test_short_loop_offset_and_slice(run, numbers):
    @T.macro
    def body(x, y):
        T.fill(y, 7)
        for i, j in T.Parallel(3, 50):
            y[i + 1, j + 5] = x[i, j]
        T.copy(x[2:6, 100:128], y[4:8, 3:31])

    x, wanted = numbers(8, 128), np.full((8, 128), 7.0)
    wanted[1:4, 5:55], wanted[4:8, 3:31] = x[:3, :50], x[2:6, 100:]
    assert_array_equal(through_fragment(run, body, x), wanted)


def test_replicated_loop_has_each_effect_once(run, numbers):
    @T.prim_func
    def kernel(X: T.Tensor((4, 256), "int32"), Sums: T.Tensor((2, 4), "int32"), Y: T.Tensor((4, 256), "int32")):
        with T.Kernel(1, threads=256):
            x = T.alloc_fragment((4, 256), "int32")
            sums = T.alloc_fragment(4, "int32")
            shared = T.alloc_shared(4, "int32")
            T.copy(X, x)
            T.fill(shared, 1)
            T.reduce_sum(x, sums, dim=1)
            for i in T.Parallel(4):
                shared[i] += sums[i]
                Sums[0, i] += sums[i]
                sums[i] = T.atomic_add(Sums[1, i], sums[i], return_prev=True)
            for i, j in T.Parallel(4, 256):
                Y[i, j] = x[i, j] + sums[i] * shared[i]

    x, before = numbers(4, 256, dtype=np.int32), numbers(2, 4, dtype=np.int32)
    sums = before.copy()
    assert_array_equal(run(kernel, x, sums, out_idx=-1), x + (before[1] * (1 + x.sum(1)))[:, None])
    assert_array_equal(sums, before + x.sum(1))


def test_replicated_values_feed_a_reducer_once(run, numbers):
    @T.macro
    def body(x, y):
        rows = T.alloc_fragment(4, "float32")
        total = T.alloc_reducer(1, "float32", replication="all")
        T.reduce_sum(x, rows, dim=1)
        T.fill(total, 0)
        for i in T.Parallel(4):
            total[0] += rows[i]
        T.finalize_reducer(total)
        T.copy(total, y)

    x = numbers(4, 256)
    assert through_fragment(run, body, x, (1,))[0] == x.sum()


@pytest.mark.parametrize(
    ("width", "threads", "dtype"),
    [(192, 128, "float32"), (229, 128, "float32"), (576, 96, "float16"), (768, 128, "float16"), (160, 192, "int8")],
)
def test_any_width_on_any_threads(run, numbers, width, threads, dtype):
    @T.macro
    def body(x, y):
        largest = T.alloc_fragment(3, dtype)
        sums = T.alloc_shared(3, "float32")
        T.fill(sums, 5)
        T.reduce_max(x, largest, dim=1)
        T.reduce_sum(x, sums, dim=1, clear=False)
        for i, j in T.Parallel(3, width):
            y[i, j] = sums[i] + largest[i] + x[i, j]

    x = -1 - np.abs(numbers(3, width, dtype=dtype, limit=99))  # so that padding with zeros would show
    wanted = 5 + x.sum(1, np.float32, keepdims=True) + x.max(1, keepdims=True) + x
    assert_array_equal(through_fragment(run, body, x, threads=threads), wanted)


def test_running_sum_of_booleans_widens_first(run, numbers):
    @T.macro
    def body(x, y):
        T.cumsum(x, y, dim=1)

    x = numbers(2, 229) > 0
    assert_array_equal(through_fragment(run, body, x, dtype="int32"), x.cumsum(1))


@on_both_chips
def test_slices_of_swizzled_operands_keep_their_strides(run, numbers):
    @T.macro
    def body(x, y):
        shared = T.alloc_shared((128, 128), "float16")
        T.copy(x, shared)
        T.gemm(shared[64:128, :], shared[32:96, :], y, transpose_B=True, clear_accum=True)
        T.gemm(shared[0:64, 16:48], shared[96:128, 64:128], y)

    x = numbers(128, 128, dtype=np.float16)
    wide = x.astype(np.float32)
    wanted = wide[64:] @ wide[32:96].T + wide[:64, 16:48] @ wide[96:, 64:]
    assert_array_equal(through_fragment(run, body, x, (64, 64)), wanted)


@on_both_chips
def test_pipeline_with_loaded_condition_and_index(run, numbers):
    @T.prim_func
    def kernel(X: T.Tensor((64, 192), "float16"), Blocks: T.Tensor(7, "int32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((64, 32), "float16")
            y = T.alloc_fragment((64, 64), "float32")
            T.clear(y)
            for k in T.Pipelined(7, num_stages=3):
                if Blocks[k] >= 0:
                    T.copy(X[0, Blocks[k] * 32], x)
                    T.gemm(x, x, y, transpose_B=True)
            T.copy(y, Y)

    x, blocks = numbers(64, 192, dtype=np.float16), np.array([-1, 4, 0, -1, -1, 5, 4], np.int32)
    chosen = x.reshape(64, 6, 32)[:, blocks[blocks >= 0]].reshape(64, -1).astype(np.float32)
    assert_array_equal(run(kernel, x, blocks, out_idx=-1), chosen @ chosen.T)


# ---- No cliff in speed ----


@pytest.mark.targets("sm_90", "gpu")
@pytest.mark.parametrize(("rows", "width"), [(2, 2560), (16, 576)])
def test_small_fragment_leaves_no_thread_idle(run, numbers, rows, width):
    @T.prim_func
    def kernel(X: T.Tensor((rows, width)), Scales: T.Tensor(rows), Y: T.Tensor((rows, width))):
        with T.Kernel(1, threads=256):
            scales = T.alloc_fragment(rows, "float32")
            T.copy(Scales, scales)
            for i, j in T.Parallel(rows, width):
                Y[i, j] = X[i, j] * scales[i]

    x, scales = numbers(rows, width), numbers(rows)
    assert_array_equal(run(kernel, x, scales, out_idx=-1), x * scales[:, None])
    (loop,) = run.kernel.report()["kernels"][0]["loops"]
    assert (loop["active_threads"], loop["vector_bytes"]) == (256, 16)
