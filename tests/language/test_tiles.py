"""Tile operations, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.targets("reference", "sm_90", "gpu")
only_meaning = pytest.mark.targets("reference")


def integers(random, *shape, dtype=np.float32):
    return random.integers(-8, 9, shape).astype(dtype)


def test_a_point_spans_the_last_axes_and_tails_are_padded(run, random):
    @tilewright.jit
    def corner(X: T.Tensor((2, 10, 20), "float32")):
        Y = T.empty((8, 16), "float16")
        with T.Kernel(1):
            tile = T.alloc_shared((8, 16), "float32")
            T.copy(X[1, 5, 8], tile, coalesced_width=2)
            T.copy(tile, Y)
        return Y

    x = integers(random, 2, 10, 20)
    assert_array_equal(run(corner, x), np.pad(x[1, 5:, 8:], [(0, 3), (0, 4)]))
    assert "vector=2" in run.kernel.get_ir().replace(" ", "")


def test_a_destination_of_run_time_length_is_a_mask(run, random):
    @T.prim_func
    def head(X: T.Tensor((16, 3, 8), "float32"), Y: T.Tensor((16, 8), "float32"), count: T.int32):
        with T.Kernel(1):
            tile = T.alloc_fragment((16, 8), "float32")
            T.copy(X[:, 1, :], tile)
            T.copy(tile, Y[0:count, :])

    x, y = integers(random, 16, 3, 8), np.full((16, 8), 99, np.float32)
    run(head, x, y, 5)
    assert_array_equal(y, np.concatenate([x[:5, 1], np.full((11, 8), 99)]))


def test_a_safe_value_pads_loads_and_copies(run, random):
    @tilewright.jit
    def padded(X: T.Tensor((5,), "float32")):
        Y = T.empty((2, 8), "float32")
        with T.Kernel(1):
            T.annotate_safe_value({X: -7})
            T.copy(X[0], Y[0, :])
            for i in T.Parallel(8):
                Y[1, i] = X[i - 2]
        return Y

    x = integers(random, 5)
    assert_array_equal(run(padded, x), [np.pad(x, ends, constant_values=-7) for ends in [(0, 3), (2, 1)]])


@only_meaning
@pytest.mark.parametrize(("transpose_a", "transpose_b"), [(False, False), (True, False), (False, True), (True, True)])
def test_a_product_adds_unless_it_clears(run, random, transpose_a, transpose_b):
    a, b = integers(random, 16, 32, dtype=np.float16), integers(random, 32, 24, dtype=np.float16)
    left, right = a.T.copy() if transpose_a else a, b.T.copy() if transpose_b else b

    @tilewright.jit
    def thrice(A: T.Tensor(left.shape, "float16"), B: T.Tensor(right.shape, "float16")):
        C = T.empty((16, 24), "float32")
        with T.Kernel(1, threads=32):
            x, y = T.alloc_shared(A.shape, A.dtype), T.alloc_shared((2, *B.shape), B.dtype)
            c = T.alloc_fragment(C.shape, C.dtype)
            T.copy(A, x)
            T.copy(B, y[1, :, :])
            T.fill(c, 100)
            for k in range(3):
                T.gemm(x, y[1, :, :], c, transpose_a, transpose_b, clear_accum=k == 0)
            T.copy(c, C)
        return C

    assert_array_equal(run(thrice, left, right), 3 * a.astype(np.float32) @ b)


REDUCTIONS = {
    "sum": (np.add, np.positive),
    "max": (np.maximum, np.positive),
    "min": (np.minimum, np.positive),
    "abssum": (np.add, np.abs),
    "absmax": (np.maximum, np.abs),
    "bitand": (np.bitwise_and, np.positive),
    "bitor": (np.bitwise_or, np.positive),
    "bitxor": (np.bitwise_xor, np.positive),
}


@tilewright.jit
def reduction(X, Y, kind, dim, clear, allocate, dtype="int32", nan_propagate=False):
    M, N, R = T.const("M, N, R")
    X: T.Tensor((M, N), dtype)
    Y: T.Tensor((R,), dtype)
    with T.Kernel(1, threads=1 if allocate is T.alloc_local else 96):
        x, y = allocate((M, N), dtype), allocate((R,), dtype)
        T.copy(X, x)
        T.copy(Y, y)
        getattr(T, f"reduce_{kind}")(x, y, dim=dim, clear=clear, nan_propagate=nan_propagate)
        T.copy(y, Y)


@only_meaning
@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_shared, T.alloc_local])
@pytest.mark.parametrize("kind", REDUCTIONS)
def test_reductions(run, random, kind, allocate):
    combine, each = REDUCTIONS[kind]
    for dim, clear in [(0, True), (0, False), (-1, True), (1, False)]:
        x, y = integers(random, 3, 5, dtype=np.int32), integers(random, 3 if dim else 5, dtype=np.int32)
        expected = combine.reduce(each(x), dim) if clear else combine(y, combine.reduce(each(x), dim))
        run(reduction, x, y, kind, dim, clear, allocate)
        assert_array_equal(y, expected)


@pytest.mark.parametrize("propagates", [False, True])
def test_a_maximum_passes_over_a_nan_unless_asked(run, random, propagates):
    x, y = integers(random, 4, 40, dtype=np.float16), integers(random, 4, dtype=np.float16)
    x[0, 7] = y[1] = np.nan
    x[2, :2] = np.inf, -np.inf
    combine = np.maximum if propagates else np.fmax
    expected = combine(y, combine.reduce(x, 1))
    run(reduction, x, y, "max", 1, False, T.alloc_fragment, "float16", propagates)
    assert_array_equal(y, expected)


def test_scans(run, random):
    @tilewright.jit
    def scans(X: T.Tensor((6, 50), "float32")):
        Down, Back = T.empty(X.shape, X.dtype), T.empty(X.shape, X.dtype)
        with T.Kernel(1):
            x, back = T.alloc_shared(X.shape, X.dtype), T.alloc_fragment(X.shape, X.dtype)
            T.copy(X, x)
            T.cummax(x, back, dim=1, reverse=True)
            T.cumsum(x)
            T.copy(x, Down)
            T.copy(back, Back)
        return Down, Back

    x = integers(random, 6, 50)
    down, back = run(scans, x)
    assert_array_equal(down, x.cumsum(0))
    assert_array_equal(back, np.maximum.accumulate(x[:, ::-1], 1)[:, ::-1])


def test_reducers(run, random):
    @tilewright.jit
    def summarise(X: T.Tensor((6, 40), "float32")):
        Columns, Peak, Bins = T.empty((40,), "float32"), T.empty((1,), "float32"), T.empty((4,), "float32")
        with T.Kernel(1):
            columns, bins = T.alloc_reducer((40,), "float32"), T.alloc_reducer((4,), "float32")
            peak = T.alloc_reducer((1,), "float32", op="max")
            T.clear(columns)
            T.reducer_init(peak)
            T.reducer_init(bins, 1)
            for i, j in T.Parallel(6, 40):
                if X[i, j] > 0:
                    columns[j] += X[i, j]
                peak[0] = T.max(peak[0], X[i, j] - 20)
            for j in T.Parallel(40):
                T.reducer_update(bins[j % 4], X[0, j])
            T.finalize_reducer(columns, Columns)
            T.finalize_reducer(peak, Peak)
            T.finalize_reducer(bins, Bins)
        return Columns, Peak, Bins

    x = integers(random, 6, 40)
    expected = [x.clip(0).sum(0), [x.max() - 20], 1 + x[0].reshape(10, 4).sum(0)]
    for actual, wanted in zip(run(summarise, x), expected, strict=True):
        assert_array_equal(actual, wanted)


def test_atomics_on_tiles_lanes_and_elements(run, random):
    @T.prim_func
    def gather(X: T.Tensor((3, 4, 8), "float32"), Sum: T.Tensor((2, 4, 8), "float32"), Most: T.Tensor((4,), "int32")):
        with T.Kernel(3) as b:
            x = T.alloc_shared((4, 8), "float32")
            T.copy(X[b, 0, 0], x)
            T.atomic_add(Sum[0, 0, 0], x)
            for i, j in T.Parallel(4, 2):
                T.atomic_addx4(Sum[1, i, 4 * j], x[i, 4 * j])
            for i, j in T.Parallel(4, 8):
                T.atomic_max(Most[i], x[i, j])

    x, total, most = integers(random, 3, 4, 8), np.ones((2, 4, 8), np.float32), np.full(4, -99, np.int32)
    run(gather, x, total, most)
    assert_array_equal(total, [1 + x.sum(0)] * 2)
    assert_array_equal(most, x.max((0, 2)))


def test_a_source_that_overlaps_its_destination_is_read_first(run, random):
    @T.prim_func
    def shift(X: T.Tensor((200,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((200,), "float32")
            T.copy(X, x)
            T.atomic_add(x[0:128], x[1:129])
            T.copy(x[0:190], x[10:200])
            T.copy(x, X)

    x = integers(random, 200)
    expected = x + np.pad(x[1:129], (0, 72))
    run(shift, x)
    assert_array_equal(x, np.concatenate([expected[:10], expected[:190]]))


def test_transposes_into_another_tile_and_in_place(run, random):
    @tilewright.jit
    def turn(X: T.Tensor((2, 8, 24), "float32")):
        Y, Z = T.empty((2, 24, 8), "float32"), T.empty((8, 8), "float32")
        with T.Kernel(1):
            x, y = T.alloc_shared(X.shape, X.dtype), T.alloc_shared(Y.shape, Y.dtype)
            T.copy(X, x)
            T.transpose(x, y)
            T.copy(y, Y)
            T.transpose(x[1, :, :8], x[1, :, :8])
            T.copy(x[1, :, :8], Z)
        return Y, Z

    x = integers(random, 2, 8, 24)
    y, z = run(turn, x)
    assert_array_equal(y, x.swapaxes(1, 2))
    assert_array_equal(z, x[1, :, :8].T)


def test_views_of_tensors_and_fragments(run, random):
    @tilewright.jit
    def group_sums(X: T.Tensor((2, 3, 20), "float32")):
        Y = T.empty((6, 5), "float32")
        with T.Kernel(1):
            rows = T.Tensor((6, 20), X.dtype, X.data)
            x, y = T.alloc_fragment((6, 20), "float32"), T.alloc_fragment((6, 5), "float32")
            T.copy(rows, x)
            T.reduce_sum(T.reshape(x, (6, 5, 4)), y)
            T.copy(y, Y)
        return Y

    x = integers(random, 2, 3, 20)
    assert_array_equal(run(group_sums, x), x.reshape(6, 5, 4).sum(2))


def test_views_of_other_widths(run, random):
    @tilewright.jit
    def recut(X: T.Tensor((8,), "uint32")):
        Bytes, Longs = T.empty((32,), "uint8"), T.empty((4,), "uint64")
        with T.Kernel(1):
            x = T.alloc_shared((8,), "float32")
            T.copy(T.view(X, dtype="float32"), x)
            T.fill(T.view(x, (8, 2), "int16")[:, 1], -2)
            T.copy(T.view(X, (32,), "uint8"), Bytes)
            T.copy(T.view(x, (4,), "uint64"), Longs)
        return Bytes, Longs

    x = random.integers(0, 2**30, 8, np.uint32)
    as_bytes, as_longs = run(recut, x)
    assert_array_equal(as_bytes, x.view(np.uint8))
    assert_array_equal(as_longs, (x & 0xFFFF | 0xFFFE0000).view(np.uint64))


@only_meaning
def test_any_and_all(run):
    @tilewright.jit
    def votes(X: T.Tensor((3, 2), "bool")):
        Y = T.empty((3,), "int32")
        with T.Kernel(3) as b:
            Y[b] = T.any_of(X[b, :]) + 2 * T.all_of(X[b, :])
        return Y

    assert run(votes, np.array([[0, 0], [0, 1], [1, 1]], bool)).tolist() == [0, 1, 3]


@only_meaning
def test_a_persistent_loop_visits_each_tile_once(run):
    @T.prim_func
    def visit(Count: T.Tensor((5, 16), "int32")):
        with T.Kernel(3) as b:
            for row, column in T.Persistent([5, 11], 3, b, group_size=4):
                for _ in T.Parallel(1):
                    Count[row, column] += 1

    count = np.zeros((5, 16), np.int32)
    run(visit, count)
    assert_array_equal(count, np.pad(np.ones((5, 11)), [(0, 0), (0, 5)]))


def test_threads_share_through_memory(run, random):
    @tilewright.jit
    def reverse(X: T.Tensor((64, 2), "float32")):
        Y = T.empty((64,), "float32")
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            own, total = T.alloc_local((2,), "float32"), T.alloc_local((1,), "float32")
            shared = T.alloc_shared((64,), "float32")
            T.copy(X[tx, :], own)
            T.reduce_sum(own, total)
            shared[tx] = total[0]
            Y[tx] = shared[63 - tx]
        return Y

    x = integers(random, 64, 2)
    assert_array_equal(run(reverse, x), x.sum(1)[::-1])


def test_two_kernels_share_scratch_memory(run, random):
    @tilewright.jit
    def normalise(X):
        N = T.dynamic("N")
        X: T.Tensor((N,), "float32")
        Parts, Y = T.alloc_global((4,), "float32"), T.empty((N,), "float32")
        with T.Kernel(4) as b:
            x, part = T.alloc_fragment((32,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X[32 * b], x)
            T.reduce_sum(x, part)
            T.copy(part, Parts[b])
        with T.Kernel(T.ceildiv(N, 32)) as b:
            for i in T.Parallel(32):
                Y[32 * b + i] = X[32 * b + i] / (Parts[0] + Parts[1] + Parts[2] + Parts[3])
        return Y

    x = random.random(100, np.float32)
    assert_allclose(run(normalise, x), x / x.sum(), rtol=1e-5)
