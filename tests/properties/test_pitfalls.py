"""The eighteen kinds of fault that users of tile compilers report."""

import math
import mmap

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from programs import defined

import tilewright
import tilewright.language as T
import tilewright.triton as triton
import tilewright.triton.language as tl

pytestmark = pytest.mark.targets("reference", "sm_80", "sm_90", "a2", "950", "gpu")
ON_CHIPS = pytest.mark.targets("sm_80", "sm_90", "a2", "950", "gpu")
WITH_THREADS = pytest.mark.targets("reference", "sm_80", "sm_90", "950", "gpu")


def whole(random, *shape, dtype=np.float32):
    return random.integers(-3, 4, shape).astype(dtype)


def on_device(run, array):
    """As something that can be sliced."""
    return pytest.importorskip("torch").from_numpy(array).cuda() if run.name == "gpu" else array


def report_of(run):
    return run.kernel.report()["kernels"][0]


def test_1_a_short_loop_and_an_offset_write_touch_only_their_elements(run, random):
    @T.prim_func
    def main(X: T.Tensor((8, 48)), Y: T.Tensor((8, 48))):
        with T.Kernel(1, threads=128):
            x, sums = T.alloc_fragment((8, 48), "float32"), T.alloc_fragment((8,), "float32")
            T.copy(X, x)
            T.reduce_sum(x, sums)
            for i, j in T.Parallel(5, 17):
                x[i + 2, j + 9] += sums[i]
            T.copy(x, Y)

    x = whole(random, 8, 48)
    wanted = x.copy()
    wanted[2:7, 9:26] += x.sum(1)[:5, None]
    assert_array_equal(run(main, x, out_idx=1), wanted)


def test_2_a_replicated_effect_happens_once_and_every_holder_gets_its_result(run):
    @T.prim_func
    def main(Counts: T.Tensor((2,), "int32"), Y: T.Tensor((2, 96), "int32")):
        with T.Kernel(1, threads=256):
            old = T.alloc_fragment((2,), "int32")
            for i in T.Parallel(2):
                old[i] = T.atomic_add(Counts[i], 1, return_prev=True)
            for i, j in T.Parallel(2, 96):
                Y[i, j] = old[i] + j

    counts = np.array([10, 20], np.int32)
    assert_array_equal(run(main, counts, out_idx=1), np.add.outer([10, 20], np.arange(96)))
    assert_array_equal(counts, [11, 21])


@WITH_THREADS
def test_2_among_threads_a_tiles_atomic_happens_once_and_an_elements_in_each(run):
    @T.prim_func
    def main(Counts: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=64):
            one = T.alloc_shared((1,), "int32")
            T.fill(one, 1)
            T.atomic_add(Counts[0:1], one)
            T.atomic_add(Counts[1], 1)
            if T.get_thread_binding() < 5:
                T.atomic_add(Counts[2], 1)
            for _ in T.Parallel(7):
                T.atomic_add(Counts[3], 1)

    counts = np.zeros(4, np.int32)
    run(main, counts)
    assert_array_equal(counts, [1, 64, 5, 7])


def test_3_folds_count_each_element_once(run, random):
    @T.prim_func
    def main(X: T.Tensor((3, 210), "float16"), Sums: T.Tensor((3, 7)), Run: T.Tensor((3, 210), "int32")):
        with T.Kernel(1, threads=96):
            x, sums = T.alloc_fragment((3, 210), "float16"), T.alloc_shared((3, 7), "float32")
            signs, counts = T.alloc_fragment((3, 210), "bool"), T.alloc_fragment((3, 210), "int32")
            T.copy(X, x)
            T.fill(sums, 100)
            T.reduce_sum(T.reshape(x, (3, 7, 30)), sums, dim=2, clear=False)
            T.copy(sums, Sums)
            for i, j in T.Parallel(3, 210):
                signs[i, j] = x[i, j] > 0
            T.cumsum(signs, counts, dim=1)
            T.copy(counts, Run)

    x = whole(random, 3, 210, dtype=np.float16)
    sums, counts = run(main, x, out_idx=[1, 2])
    assert_array_equal(sums, 100 + x.reshape(3, 7, 30).sum(2))
    assert_array_equal(counts, np.cumsum(x > 0, 1))


def test_4_a_slice_has_its_parents_strides(run, random):
    @T.prim_func
    def main(A: T.Tensor((128, 3, 128), "float16"), B: T.Tensor((128, 32), "float16"), C: T.Tensor((24, 8))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((128, 128), "float16"), T.alloc_shared((128, 32), "float16")
            c, staged = T.alloc_fragment((64, 32), "float32"), T.alloc_shared((64, 32), "float32")
            T.copy(A[:, 1, :], a)
            T.copy(B, b)
            T.gemm(a[64:128, :], b, c, clear_accum=True)
            T.copy(c, staged)
            T.copy(staged[5:29, 11:19], C)

    a, b = whole(random, 128, 3, 128, dtype=np.float16), whole(random, 128, 32, dtype=np.float16)
    assert_array_equal(run(main, a, b, out_idx=2), (a[64:, 1].astype(np.float32) @ b)[5:29, 11:19])


def test_5_tails_read_as_zero_and_nothing_past_them_is_touched(run, random):
    @T.prim_func
    def main(
        A: T.Tensor((21, 41), "float16"),
        B: T.Tensor((41, 19), "float16"),
        Bias: T.Tensor((21, 1)),
        C: T.StridedTensor((21, 19), (24, 1), "float32"),
    ):
        with T.Kernel(2, threads=128) as row:
            a, b = T.alloc_shared((16, 24), "float16"), T.alloc_shared((24, 32), "float16")
            c, bias = T.alloc_fragment((16, 32), "float32"), T.alloc_shared((16, 1), "float32")
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[row * 16, k * 24], a)
                T.copy(B[k * 24, 0], b)
                T.gemm(a, b, c)
            T.copy(Bias[row * 16, 0], bias)
            for i, j in T.Parallel(16, 32):
                C[row * 16 + i, j] = c[i, j] + bias[i, 0]

    a, b = whole(random, 21, 41, dtype=np.float16), whole(random, 41, 19, dtype=np.float16)
    bias, memory = whole(random, 21, 1), np.full((32, 24), -99, np.float32)
    wanted = memory.copy()
    wanted[:21, :19] = a.astype(np.float32) @ b + bias
    a, b, bias, memory = (on_device(run, each) for each in (a, b, bias, memory))
    tilewright.compile(main, target=run.target)(a, b, bias, memory[:21, :19])
    assert_array_equal(memory.tolist(), wanted)


def test_6_vectors_keep_the_scalar_loops_meaning(run, random):
    @T.prim_func
    def main(X: T.Tensor((16, 40)), Y: T.Tensor((16, 24)), Peaks: T.Tensor((16,))):
        with T.Kernel(1, threads=64):
            wide, narrow = T.alloc_shared((16, 40), "float32"), T.alloc_shared((16, 24), "float32")
            peaks = T.alloc_fragment((16,), "float32")
            T.copy(X, wide)
            for i, j in T.Parallel(16, 24):
                narrow[i, j] = wide[i, j] + wide[0, j] + wide[i, 39]
            T.fill(peaks, -9)
            for i in T.Parallel(16):
                for j in T.vectorized(8):
                    peaks[i] = T.max(peaks[i], wide[i, j])
            T.copy(narrow, Y)
            T.copy(peaks, Peaks)

    x = whole(random, 16, 40)
    y, peaks = run(main, x, out_idx=[1, 2])
    assert_array_equal(y, x[:, :24] + x[0, :24] + x[:, 39:])
    assert_array_equal(peaks, x[:, :8].max(1))


@pytest.mark.parametrize("stages", [2, 3])
def test_7_a_pipeline_gives_the_serial_result_from_any_start(run, random, stages):
    @T.prim_func
    def main(A: T.Tensor((448, 64), "float16"), C: T.Tensor((64, 64)), start: T.int32, stop: T.int32):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(start, stop, num_stages=stages):
                T.copy(A[k * 64, 0], a)
                T.gemm(a, a, c, transpose_B=True)
                for i, j in T.Parallel(64, 64):
                    c[i, j] += a[i, j]
            T.copy(c, C)

    a = whole(random, 7, 64, 64)
    run.kernel = tilewright.compile(main, out_idx=1, target=run.target)
    for start, stop in (3, 3), (4, 2), (5, 6), (1, 3), (1, 7):
        wanted = (a @ a.swapaxes(1, 2) + a)[start:stop].sum(0)
        assert_array_equal(run.launch(a.reshape(448, 64).astype(np.float16), start, stop), wanted)


def test_8_order_holds_through_atomics_skipped_branches_and_reloads(run, random):
    @T.prim_func
    def main(X: T.Tensor((256,)), Y: T.Tensor((256,)), n: T.int32):
        with T.Kernel(1, threads=128):
            bins, x = T.alloc_shared((8,), "float32"), T.alloc_shared((256,), "float32")
            T.clear(bins)
            T.copy(X, x)
            if n > 0:
                for i in T.Parallel(256):
                    T.atomic_add(bins[i % 8], x[i])
            for _ in T.serial(n):
                T.copy(x, Y)
            for i in T.Parallel(256):
                Y[i] = x[255 - i] + bins[(i + 3) % 8]
            T.copy(Y[128], x[0:128])
            T.copy(x, X)

    run.kernel = tilewright.compile(main, out_idx=1, target=run.target)
    for n in (0, 2):
        x = whole(random, 256)
        wanted, rest = x[::-1] + np.resize(np.roll(x.reshape(32, 8).sum(0), -3), 256) * (n > 0), x[128:].copy()
        assert_array_equal(run.launch(x, n), wanted)
        assert_array_equal(x, [*wanted[128:], *rest])


def test_9_a_buffer_that_a_loop_reads_again_is_not_reused(run, random):
    @T.prim_func
    def main(X: T.Tensor((4, 1024)), Y: T.Tensor((3, 1024))):
        with T.Kernel(1, threads=128):
            kept, early, late = (T.alloc_shared((1024,), "float32") for _ in range(3))
            T.copy(X[3, :], kept)
            for k in T.serial(3):
                for i in T.Parallel(1024):
                    early[i] = kept[1023 - i] * k
                T.copy(X[k, :], late)
                for i in T.Parallel(1024):
                    Y[k, i] = early[1023 - i] + late[i]

    x = whole(random, 4, 1024)
    found = run(main, x, out_idx=1, pass_configs={tilewright.PassConfigKey.TL_ALWAYS_REUSE_MEMORY: True})
    assert_array_equal(found, x[:3] + x[3] * np.arange(3)[:, None])


@triton.jit
def triton_divides(X, Out):
    lanes = tl.arange(0, 16)
    tl.store(Out + lanes, (tl.load(X + lanes) // 3) * 10 + (lanes - 8) % 3)


def test_10_each_language_keeps_its_own_rounding(run, launch):
    @T.prim_func
    def main(X: T.Tensor((16,), "int32"), Out: T.Tensor((16,), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(16):
                Out[i] = (X[i] // 3) * 10 + (i - 8) % 3

    x, out = np.arange(-8, 8, dtype=np.int32), np.zeros(16, np.int32)
    assert_array_equal(run(main, x, out_idx=1), x // 3 * 10 + x % 3)
    launch(triton_divides, (1,), x, out)
    assert_array_equal(out, np.trunc(x / 3) * 10 + np.fmod(x, 3))


@triton.jit
def triton_far_row(X, Out, row, pitch):
    lanes = tl.arange(0, 64)
    first = row.to(tl.int64) * pitch
    run = tl.load(X + first + lanes, first + lanes < (row.to(tl.int64) + 1) * pitch)
    rows = tl.load(X + (row + tl.arange(0, 2)).to(tl.int64)[:, None] * pitch + lanes)
    tl.store(Out + lanes, run + tl.max(rows, 0) - tl.load(X + first + (lanes ^ 1)))


def test_10_offsets_past_two_to_the_31(run, monkeypatch):
    """On the host, pages that are never touched take no memory."""
    rows, pitch = 2**15 + 2, 2**16
    marks = np.arange(1, 65, dtype=np.int8)
    if run.name == "gpu":
        torch = pytest.importorskip("torch")
        x, out = (torch.zeros(shape, dtype=torch.int8, device="cuda") for shape in ((rows, pitch), (64,)))
        x[-1, :64] = torch.from_numpy(marks)
    else:
        x, out = np.frombuffer(mmap.mmap(-1, rows * pitch), np.int8).reshape(rows, pitch), np.zeros(64, np.int8)
        x[-1, :64] = marks
    m, n = T.dynamic("m, n")

    @T.prim_func
    def main(X: T.Tensor((m, n), "int8"), row: T.int32):
        with T.Kernel(1, threads=32):
            x = T.alloc_shared((64,), "int8")
            T.copy(X[row, 0], x)
            for i in T.Parallel(64):
                X[row - 1, i] = x[i] + X[row, 63 - i]

    tilewright.compile(main, target=run.target)(x, rows - 1)
    monkeypatch.setenv(tilewright.targets.OVERRIDE, run.target)
    triton_far_row[(1,)](x, out, rows - 2, pitch)
    assert out.tolist() == [65] * 64


OFFSET = 1


@T.macro
def add_offset(X):
    for i in T.Parallel(8):
        X[i] += OFFSET


def test_11_a_cached_kernel_follows_its_helpers_and_tuning_leaves_no_trace(call, monkeypatch):
    @tilewright.jit
    def shift(X):
        X: T.Tensor((8,), "float32")
        with T.Kernel(1, threads=32):
            add_offset(X)

    @triton.autotune([triton.Config({"BLOCK": 8}), triton.Config({"BLOCK": 16})], key=[])
    @triton.jit
    def double(X, BLOCK: tl.constexpr):
        lanes = tl.arange(0, BLOCK)
        tl.store(X + lanes, 2 * tl.load(X + lanes, lanes < 8), lanes < 8)

    x = np.zeros(8, np.float32)
    call(shift, x)
    monkeypatch.setitem(globals(), "OFFSET", 10)
    call(shift, x)
    call(double[(1,)], x)
    assert_array_equal(x, 22)


def test_12_each_expression_is_evaluated_once_where_it_is_written(run):
    @T.prim_func
    def main(X: T.Tensor((8,), "int32")):
        with T.Kernel(1, threads=32):
            first = X[0]
            X[0] = 50
            ticket = T.atomic_add(X[1], 1, return_prev=True)
            X[2] = first + ticket + ticket
            X[3] = 3 > first > 1  # true in Python, false in C
            if first > 0 and ticket > 100:
                X[4] = 1

    x = np.array([2, 7, 0, 0, 0, 0, 0, 0], np.int32)
    run(main, x)
    assert_array_equal(x[:5], [50, 8, 16, 1, 0])


@WITH_THREADS
def test_13_barriers_balance_under_a_condition_on_the_thread(run, random):
    @T.prim_func
    def main(X: T.Tensor((128,)), Y: T.Tensor((40,))):
        with T.Kernel(1, threads=128):
            x, thread = T.alloc_shared((128,), "float32"), T.get_thread_binding()
            if thread < 40:
                x[thread] = X[thread]
                Y[thread] = x[39 - thread]

    x = whole(random, 128)
    assert_array_equal(run(main, x, out_idx=1), x[:40][::-1])


def test_13_a_conditional_copy_in_a_pipeline_does_not_hang(run, random):
    @T.prim_func
    def main(A: T.Tensor((320, 64), "float16"), Wanted: T.Tensor((5,), "int32"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(5, num_stages=3):
                if Wanted[k] >= 0:
                    T.copy(A[Wanted[k] * 64, 0], a)
                    T.gemm(a, a, c)
            T.copy(c, C)

    a, wanted = whole(random, 5, 64, 64), np.array([3, -1, -1, 0, 4], np.int32)
    assert_array_equal(run(main, a.reshape(320, 64).astype(np.float16), wanted, out_idx=2), (a @ a)[[3, 0, 4]].sum(0))


@triton.jit
def triton_marks(X):
    tl.store(X + tl.program_id(1) * 8 + tl.arange(0, 8), 1)


def test_14_a_grid_may_be_empty_or_longer_than_the_chip_allows(run, launch):
    @T.prim_func
    def main(X: T.Tensor((8,), "int32"), blocks: T.int32):
        with T.Kernel(1, blocks, threads=1) as (_, block):
            if block >= 65532:
                T.atomic_add(X[block - 65532], 1)

    x = np.zeros(8, np.int32)
    run(main, x, 0)
    launch(triton_marks, (1, 0), x)
    assert not x.any()
    run.launch(x, 65540)
    assert_array_equal(x, 1)


def test_15_layouts_that_disagree_are_converted(run, random):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), Scales: T.Tensor((64, 4)), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, first = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float16")
            c, scales = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 4), "float32")
            T.copy(A, a)
            T.copy(Scales, scales)
            T.gemm(a, a, c, clear_accum=True, policy=T.GemmWarpPolicy.FullCol)
            T.copy(c, first)
            T.gemm(first, a, c, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(64, 64):
                C[i, j] = c[i, j] * scales[i, j // 16]

    a, scales = whole(random, 64, 64), whole(random, 64, 4)
    assert_array_equal(run(main, a.astype(np.float16), scales, out_idx=2), a @ a @ a * scales.repeat(16, 1))


@ON_CHIPS
def test_16_tiles_that_do_not_fit_are_split_or_listed(run, random):
    @T.prim_func
    def main(X: T.Tensor((320, 256)), Y: T.Tensor((320, 256))):
        with T.Kernel(1, threads=128):
            large = T.alloc_shared((320, 256), "float32")
            T.copy(X, large)
            for i, j in T.Parallel(320, 256):
                Y[i, j] = large[i, j] * 2

    x = whole(random, 320, 256)
    if run.name in ("a2", "950"):
        assert_array_equal(run(main, x, out_idx=1), 2 * x)
    else:
        with pytest.raises(tilewright.KernelError, match=r"large \(line \d+\): 327680 bytes") as caught:
            run(main, x, out_idx=1)
        assert caught.value.file == __file__


@ON_CHIPS
def test_17_loops_stay_rolled_however_long(run):
    def source_for(trips):
        text = f"""
@T.prim_func
def kernel(X: T.Tensor(({trips} * 256,))):
    with T.Kernel(1, threads=64):
        x = T.alloc_shared((256,), "float32")
        for k in T.Pipelined({trips}, num_stages=2):
            T.copy(X[k * 256], x)
            for i in T.Parallel(256):
                X[k * 256 + i] = x[255 - i]
"""
        return tilewright.compile(defined(text, T=T), target=run.target).get_kernel_source()

    assert len(source_for(10**6).splitlines()) == len(source_for(100).splitlines())


@ON_CHIPS
def test_18_odd_widths_keep_their_speed_and_slow_paths_are_reported(run, random):
    @T.prim_func
    def main(X: T.Tensor((4, 576), "float16"), Gates: T.Tensor((2,)), Y: T.Tensor((4, 576), "float16")):
        with T.Kernel(1, threads=96):
            gates = T.alloc_fragment((2,), "float32")
            T.copy(Gates, gates)
            for i, j in T.Parallel(4, 576):
                Y[i, j] = X[i, j] * gates[0]

    @T.prim_func
    def scatter(Places: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int64")):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                Y[Places[i]] = i

    x = whole(random, 4, 576, dtype=np.float16)
    assert_allclose(run(main, x, np.array([math.pi, 0], np.float32), out_idx=2), x * math.pi, 1e-3)
    assert not report_of(run)["fallbacks"]
    if run.name in ("a2", "950"):
        assert "PIPE_ALL" not in run.kernel.get_kernel_source()
        assert_array_equal(run(scatter, np.arange(64, dtype=np.int32)[::-1].copy(), out_idx=1), np.arange(64)[::-1])
        assert [each["line"] > 0 for each in report_of(run)["fallbacks"]] == [True]
    else:
        assert [(loop["active_threads"], loop["vector_bytes"]) for loop in report_of(run)["loops"]] == [(96, 16)]


def test_views_that_overlap_reach_a_kernel_that_is_already_compiled(run):
    @T.prim_func
    def main(X: T.Tensor((1024,)), Y: T.Tensor((1024,))):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((256,), "float32")
            for k in T.Pipelined(4, num_stages=3):
                T.copy(X[k * 256], tile)
                for i in T.Parallel(256):
                    Y[k * 256 + i] = tile[i] + 1

    memory = on_device(run, np.arange(2048, dtype=np.float32))
    kernel = tilewright.compile(main, target=run.target)
    kernel(memory[:1024], memory[1024:])
    kernel(memory[:1024], memory[256:1280])
    assert_array_equal(memory[:1280].reshape(5, 256).tolist(), np.arange(256) + np.arange(5)[:, None])
