"""What the layout search chooses, and the conversions and folds that it can call on."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.targets("sm_90", "gpu")


def report_of(run):
    return run.kernel.report()["kernels"][0]


def source_of(run):
    return run.kernel.get_kernel_source().split("__global__")[1]


@pytest.mark.parametrize(("width", "pitch", "vector_bytes"), [(160, 160, 16), (229, 232, 16), (229, 229, 4), (6, 6, 8)])
def test_vectors_are_as_wide_as_alignment_allows(run, random, width, pitch, vector_bytes):
    @T.prim_func
    def kernel(X: T.Tensor((96, pitch), "float32"), Y: T.Tensor((96, pitch), "float32")):
        with T.Kernel(1, threads=96):
            for i, j in T.Parallel(96, width):
                Y[i, j] = X[i, j] + 1

    x, y = random.normal(size=(96, pitch)).astype(np.float32), np.zeros((96, pitch), np.float32)
    run(kernel, x, y)
    assert_array_equal(y, np.where(np.arange(pitch) < width, x + 1, 0))
    (loop,) = report_of(run)["loops"]
    assert (loop["active_threads"], loop["vector_bytes"]) == (96, vector_bytes)


def test_a_mask_or_a_tail_may_cut_a_vector(run, random):
    @T.prim_func
    def kernel(X: T.Tensor((1021,), "float16"), Y: T.Tensor((1021,), "float16"), first: T.int32):
        with T.Kernel(2, threads=64) as b:
            for i in T.Parallel(512):
                if b * 512 + i >= first:
                    Y[b * 512 + i] += X[b * 512 + i]

    x, y = (random.integers(1, 9, 1021).astype(np.float16) for _ in range(2))
    expected = y + np.where(np.arange(1021) >= 13, x, 0)
    run(kernel, x, y, 13)
    assert_array_equal(y, expected)
    assert report_of(run)["loops"][0]["vector_bytes"] == 16


def test_a_gathered_row_is_read_in_vectors(run, random):
    @T.prim_func
    def kernel(Table: T.Tensor((50, 256), "float16"), Rows: T.Tensor((8,), "int32"), Y: T.Tensor((8, 256), "float16")):
        with T.Kernel(1, threads=128):
            for i, j in T.Parallel(8, 256):
                row = Rows[i]
                Y[i, j] = Table[row, j]

    table, rows = random.normal(size=(50, 256)).astype(np.float16), np.int32([3, 49, 50, 0, -1, 7, 7, 21])
    assert_array_equal(run(kernel, table, rows, out_idx=-1), table[rows % 50] * ((rows >= 0) & (rows < 50))[:, None])
    assert "tw_load_or_clear<8>" in source_of(run)


def test_a_transpose_in_registers_is_wide_on_both_sides(run, random):
    @T.prim_func
    def kernel(X: T.Tensor((64, 64), "float32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            for i, j in T.Parallel(64, 64):
                Y[j, i] = X[i, j]

    x = random.normal(size=(64, 64)).astype(np.float32)
    assert_array_equal(run(kernel, x, out_idx=-1), x.T)
    assert "tw_load<4>" in source_of(run)
    assert "tw_store<4>" in source_of(run)


@pytest.mark.parametrize("transposes", [False, True])
def test_a_tile_is_swizzled_only_if_its_banks_would_conflict(run, random, transposes):
    @T.prim_func
    def kernel(X: T.Tensor((64, 64), "float32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((64, 64), "float32")
            T.copy(X, tile)
            for i, j in T.Parallel(64, 64):
                Y[i, j] = tile[j, i] if transposes else tile[i, j]

    x = random.normal(size=(64, 64)).astype(np.float32)
    assert_array_equal(run(kernel, x, out_idx=-1), x.T if transposes else x)
    assert ("^" in source_of(run)) == transposes


def test_coalesced_width_sets_the_vector(run, random):
    @T.prim_func
    def kernel(X: T.Tensor((1024,), "float32"), Y: T.Tensor((1024,), "float32")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(1024, coalesced_width=2):
                Y[i] = X[i]

    x = random.normal(size=1024).astype(np.float32)
    assert_array_equal(run(kernel, x, out_idx=-1), x)
    assert report_of(run)["loops"][0]["vector_bytes"] == 8


@pytest.mark.parametrize(
    ("thread_of", "route"),
    [
        (lambda i, j: i // 4 * 32 + i % 4 * 8 + j // 2, None),
        (lambda i, j: i // 4 * 32 + j // 2 * 4 + i % 4, "shuffles"),
        (lambda i, j: i // 4 * 32 + i % 4 * 8 + j % 8, "shuffles"),
        (lambda i, j: j // 2 * 8 + i, "shared memory"),
    ],
    ids=["same", "lanes permuted", "slots to lanes", "across warps"],
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_conversion_takes_the_shortest_route(run, random, thread_of, route, dtype):
    @T.prim_func
    def kernel(X: T.Tensor((8, 16), dtype), Y: T.Tensor((8, 16), dtype)):
        with T.Kernel(1, threads=64):
            x = T.alloc_fragment((8, 16), dtype)
            T.annotate_layout({x: T.Fragment((8, 16), forward_thread_fn=lambda i, j: i * 8 + j // 2)})
            T.copy(X, x)
            for i, j in T.Parallel(8, 16, loop_layout=T.Fragment((8, 16), forward_thread_fn=thread_of)):
                x[i, j] += i - j
            T.copy(x, Y)

    x = random.integers(-99, 99, (8, 16)).astype(dtype)
    assert_array_equal(run(kernel, x, out_idx=-1), x + np.arange(8)[:, None] - np.arange(16))
    reasons = [entry["reason"] for entry in report_of(run)["fallbacks"]]
    assert [route in reason for reason in reasons] == ([True] if route else [])
    assert ("tw_barrier" in source_of(run)) == (route == "shared memory")


def test_a_conversion_too_large_for_shared_memory(run, random):
    @T.prim_func
    def kernel(X: T.Tensor((3, 256, 256), "float32"), Y: T.Tensor((3, 256, 256), "float32")):
        with T.Kernel(3, threads=512) as b:
            x = T.alloc_fragment((256, 256), "float32")
            T.copy(X[b, :, :], x)
            for i, j in T.Parallel(256, 256):
                Y[b, i, j] = x[i, j] - x[j, 255 - i]

    x = random.normal(size=(3, 256, 256)).astype(np.float32)
    assert_array_equal(run(kernel, x, out_idx=-1), x - x.transpose(0, 2, 1)[:, ::-1])
    assert report_of(run)["workspace_bytes"] >= x[0].nbytes


@pytest.mark.parametrize(
    "thread_of",
    [lambda i, j: j % 96, lambda i, j: j // 2 % 40 + i % 2 * 40, lambda i, j: j // 25 * 6 + i, lambda i, j: i],
    ids=["three warps", "forty lanes", "strided", "one thread"],
)
@pytest.mark.parametrize("reverse", [False, True])
def test_folds_under_any_layout(run, random, thread_of, reverse):
    @T.prim_func
    def kernel(X: T.Tensor((6, 197), "int32"), Sums: T.Tensor((6, 197), "int32"), Least: T.Tensor((6,), "int32")):
        with T.Kernel(1, threads=96):
            x = T.alloc_fragment((6, 197), "int32")
            least = T.alloc_fragment((6,), "int32")
            T.annotate_layout({x: T.Fragment((6, 197), forward_thread_fn=thread_of)})
            T.copy(X, x)
            T.fill(least, 3)
            T.reduce_min(x, least, clear=False)
            T.cumsum(x, dim=1, reverse=reverse)
            T.copy(x, Sums)
            T.copy(least, Least)

    x = random.integers(1, 500, (6, 197), dtype=np.int32)
    sums, least = run(kernel, x, out_idx=[1, 2])
    assert_array_equal(sums, x[:, ::-1].cumsum(1)[:, ::-1] if reverse else x.cumsum(1))
    assert_array_equal(least, x.min(1, initial=3))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "float16", "bfloat16", "float32", "float64"])
def test_atomics_of_every_type(run, random, dtype):
    @T.prim_func
    def kernel(X: T.Tensor((12, 5), dtype), Y: T.Tensor((3, 5), dtype)):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(12, 5):
                T.atomic_add(Y[0, j], X[i, j])
                T.atomic_max(Y[1, j], X[i, j])
                T.atomic_min(Y[2, j], X[i, j])

    x, stored = random.integers(1, 10, (12, 5)), getattr(ml_dtypes, dtype, dtype)
    y = np.full((3, 5), 5, stored)
    run(kernel, x.astype(stored), y)
    assert_array_equal(y.astype(np.int64), [5 + x.sum(0), x.max(0, initial=5), x.min(0, initial=5)])


def test_scalar_code_may_index_a_fragment(run, random):
    @T.prim_func
    def kernel(X: T.Tensor((200,), "int32"), Y: T.Tensor((200,), "int32")):
        with T.Kernel(1, threads=128):
            small = T.alloc_fragment((4,), "int32")
            large = T.alloc_fragment((200,), "int32")
            total = T.alloc_var("int32", 0)
            T.copy(X[:4], small)
            T.copy(X, large)
            small[1] += large[150]
            for i in T.Parallel(200):
                total += large[i]
            for i in T.Parallel(200):
                Y[i] = large[i] * small[1] + total

    x = random.integers(-9, 9, 200, dtype=np.int32)
    assert_array_equal(run(kernel, x, out_idx=-1), x * (x[1] + x[150]) + x.sum())


@pytest.mark.parametrize(("dtype", "height"), [("float16", 32), ("float16", 21), ("int8", 19)])
def test_a_band_of_misaligned_rows_is_fetched_in_vectors(run, random, dtype, height):
    @T.prim_func
    def kernel(X: T.Tensor((height, 229), dtype), Y: T.Tensor((32, 229), "float32")):
        with T.Kernel(1, threads=128):
            for band in T.Pipelined(2, num_stages=2):
                for i, j in T.Parallel(16, 229):
                    Y[band * 16 + i, j] = X[band * 16 + i, j] + 1

    x = random.integers(-99, 99, (height, 229)).astype(dtype)
    assert_array_equal(run(kernel, x, out_idx=-1), np.pad(x, ((0, 32 - height), (0, 0))) + 1)
    assert "tw_async_copy<16>" in source_of(run)


def test_replicas_do_not_repeat_updates_to_a_threads_variable(run):
    @T.prim_func
    def kernel(X: T.Tensor((2,), "int32"), Total: T.Tensor((1,), "int32"), Y: T.Tensor((2, 256), "int32")):
        with T.Kernel(1, threads=128):
            x = T.alloc_fragment((2,), "int32")
            own = T.alloc_var("int32", T.get_thread_binding())
            for i in T.Parallel(2):
                x[i] = X[i]
                own += X[i]
            T.atomic_add(Total[0], own)
            for i, j in T.Parallel(2, 256):
                Y[i, j] = x[i]

    total = np.zeros(1, np.int32)
    assert_array_equal(run(kernel, np.int32([3, 4]), total, out_idx=-1), np.repeat([[3], [4]], 256, 1))
    assert total[0] == sum(range(128)) + 7


@pytest.mark.targets("reference", "sm_90", "gpu")
@pytest.mark.parametrize(("width", "threads"), [(32, 32), (229, 128)])
def test_nans_fold_alike_under_every_layout(run, width, threads):
    @T.prim_func
    def kernel(
        X: T.Tensor((width,), "float32"), Most: T.Tensor((1,), "float32"), Running: T.Tensor((width,), "float32")
    ):
        with T.Kernel(1, threads=threads):
            T.reduce_max(X, Most)
            T.cummax(X, Running)

    most, running = run(kernel, np.full(width, np.nan, np.float32), out_idx=[1, 2])
    assert most[0] == -np.inf
    assert np.isnan(running).all()


def test_padding_gives_way_when_memory_is_short(run, random):
    @T.prim_func
    def kernel(X: T.Tensor((1700, 33), "float32"), Y: T.Tensor((1700, 33), "float32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((1700, 33), "float32")
            T.copy(X, tile)
            T.copy(tile, Y)

    x = random.normal(size=(1700, 33)).astype(np.float32)
    assert_array_equal(run(kernel, x, out_idx=-1), x)


@pytest.mark.parametrize("dim", [0, 1])
def test_tiles_far_larger_than_the_registers(run, random, dim):
    @T.prim_func
    def kernel(
        X: T.Tensor((131, 150), "int32"),
        Least: T.Tensor(((150, 131)[dim],), "int32"),
        Sums: T.Tensor((131, 150), "int32"),
    ):
        with T.Kernel(1, threads=32):
            x = T.alloc_fragment((131, 150), "int32")
            T.copy(X, x)
            T.reduce_min(x, Least, dim=dim)
            T.cumsum(x, dim=dim)
            T.copy(x, Sums)

    x = random.integers(1, 9999, (131, 150), dtype=np.int32)
    least, sums = run(kernel, x, out_idx=[1, 2])
    assert_array_equal(least, x.min(dim))
    assert_array_equal(sums, x.cumsum(dim))
    assert max(fragment["slots"] for fragment in report_of(run)["fragments"]) <= 160


def test_a_loop_of_more_iterations_than_32_bits_count_is_refused():
    @T.prim_func
    def kernel(X: T.Tensor((2**32,), "int8")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(2**32):
                X[i] = 1

    with pytest.raises(tilewright.KernelError, match="Spread them over the grid"):
        tilewright.compile(kernel, target="cuda")


@pytest.mark.parametrize(("width", "is_rolled"), [(128, False), (4096, True)])
def test_a_loop_of_unknown_length_stays_rolled_if_its_steps_are_wide(run, random, width, is_rolled):
    rows = T.dynamic("rows")

    @T.prim_func
    def kernel(X: T.Tensor((rows, width), "float32"), Y: T.Tensor((width,), "float32")):
        with T.Kernel(1, threads=128):
            total = T.alloc_fragment((width,), "float32")
            T.clear(total)
            for row in T.serial(rows):
                for i in T.Parallel(width):
                    total[i] += X[row, i]
            T.copy(total, Y)

    x = random.integers(-9, 9, (5, width)).astype(np.float32)
    assert_array_equal(run(kernel, x, out_idx=1), x.sum(0))
    assert ("#pragma unroll 1" in source_of(run)) == is_rolled
