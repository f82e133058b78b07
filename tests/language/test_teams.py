"""Warp specialisation by hand: groups of threads with programs of their own, joined by barriers."""

import linecache

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.targets("reference", "sm_90", "gpu")


def whole_numbers(random, *shape):
    return random.integers(-3, 4, shape).astype(np.float16)


def ring(depth, slots, producer_first):
    @T.prim_func
    def main(A: T.Tensor((64, depth), "float16"), B: T.Tensor((depth, 64), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((slots, 64, 32), "float16"), T.alloc_shared((slots, 32, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            full, empty = T.alloc_barrier([128] * slots), T.alloc_barrier([128] * slots)

            for group in (1, 0) if producer_first else (0, 1):
                with T.ws(group):
                    if group == 0:
                        T.clear(total)
                    for k in T.serial(T.ceildiv(depth, 32)):
                        slot, lap = k % slots, k // slots
                        if group == 1:
                            T.barrier_wait(empty[slot], lap & 1 ^ 1)
                            T.tma_copy(A[0, k * 32], a[slot, :, :], barrier=full[slot])
                            T.tma_copy(B[k * 32, 0], b[slot, :, :], barrier=full[slot])
                            T.barrier_arrive(full[slot])
                        else:
                            T.barrier_wait(full[slot], lap & 1)
                            T.wgmma_gemm(a[slot, :, :], b[slot, :, :], total)
                            T.wait_wgmma(0)
                            T.barrier_arrive(empty[slot])
                    if group == 0:
                        T.copy(total, C)

    return main


@pytest.mark.parametrize(("depth", "slots", "producer_first"), [(160, 2, True), (T.dynamic("K"), 3, False)])
def test_a_producer_fills_a_ring(run, random, depth, slots, producer_first):
    a, b = whole_numbers(random, 64, 160), whole_numbers(random, 160, 64)
    assert_array_equal(run(ring(depth, slots, producer_first), a, b, out_idx=2), a.astype("f4") @ b)


def test_two_groups_trade_results(run, random):
    """Neither can finish a trip before the other has begun it."""

    @T.prim_func
    def main(X: T.Tensor((4, 128), "int32"), Y: T.Tensor((2, 128), "int32")):
        with T.Kernel(1, threads=256):
            there, back = T.alloc_shared(128, "int32"), T.alloc_shared(128, "int32")
            sent, answered = T.alloc_barrier(128), T.alloc_barrier(128)
            kept, thread = T.alloc_local(1, "int32"), T.get_thread_binding()
            kept[0] = thread
            if thread >= 128:
                for k in T.serial(4):
                    T.barrier_wait(sent, k & 1)
                    kept[0] += there[255 - thread]
                    back[thread - 128] = kept[0]
                    T.barrier_arrive(answered)
                Y[1, thread - 128] = kept[0]
            else:
                for k in T.serial(4):
                    there[thread] = kept[0] + X[k, thread]
                    T.barrier_arrive(sent)
                    T.barrier_wait(answered, k & 1)
                    kept[0] = 2 * back[thread]
                Y[0, thread] = kept[0]

    x = random.integers(0, 9, (4, 128), np.int32)
    low, high = np.arange(256).reshape(2, 128)
    for row in x:
        high = high + (low + row)[::-1]
        low = 2 * high
    assert_array_equal(run(main, x, out_idx=1), [low, high])


def test_named_barriers_order_two_groups(run, random):
    @T.prim_func
    def main(X: T.Tensor((8, 32)), Y: T.Tensor((8,))):
        with T.Kernel(1, threads=256):
            tile, rows = T.alloc_shared((8, 32), "float32"), T.alloc_fragment((8, 32), "float32")
            sums = T.alloc_fragment(8, "float32")
            with T.ws(0):
                T.sync_threads(3, 256)
                T.copy(tile, rows)
                T.reduce_sum(rows, sums)
                T.copy(sums, Y)
            with T.ws(1):
                T.copy(X, tile)
                T.named_barrier_arrive(3, 256)

    x = whole_numbers(random, 8, 32).astype("f4")
    assert_array_equal(run(main, x, out_idx=1), x.sum(1))


def test_threads_gather_rows_asynchronously(run, random):
    @T.prim_func
    def main(X: T.Tensor((20, 64), "float16"), Rows: T.Tensor((16,), "int32"), Y: T.Tensor((16, 64), "float16")):
        with T.Kernel(1, threads=256):
            tile, ready = T.alloc_shared((16, 64), "float16"), T.alloc_barrier(128)
            thread = T.get_thread_binding()
            if thread < 128:
                T.barrier_wait(ready, 0)
                T.copy(tile, Y)
            else:
                row, start = (thread - 128) // 8, thread % 8 * 8
                to, source = T.access_ptr(tile[row, start], "w", 8), T.access_ptr(X[Rows[row], start], "r", 8)
                T.ptx_cp_async(to, source, 8, Rows[row] != 7)
                T.cp_async_barrier_noinc(ready)

    x, rows = whole_numbers(random, 20, 64), np.arange(19, 3, -1, np.int32)
    assert_array_equal(run(main, x, rows, out_idx=2), x[rows] * (rows != 7)[:, None])


@pytest.mark.targets("reference")
def test_a_wait_that_only_a_launch_can_show_to_be_wrong_stops_it(run):
    @T.prim_func
    def main(Y: T.Tensor((128,), "int32"), Skips: T.Tensor((4,), "int32"), n: T.int32):
        with T.Kernel(1, threads=256):
            full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
            with T.ws(0):
                for k in T.serial(n):
                    T.barrier_wait(empty, k & 1 ^ 1)
                    if k != 5000:
                        T.barrier_arrive(full)
            with T.ws(1):
                for k in T.serial(n):
                    T.barrier_wait(full, k & 1)
                    Y[T.get_thread_binding() - 128] = k
                    T.barrier_arrive(empty)

    skips = np.zeros(4, np.int32)
    assert_array_equal(run(main, skips, 3, out_idx=0), 2)
    with pytest.raises(tilewright.TilewrightError, match="barrier_wait\\(full"):
        run.launch(skips, 5001)


def test_a_number_on_which_a_group_agrees_steers_its_tiles(run):
    @T.prim_func
    def main(X: T.Tensor((2, 128), "int32"), Y: T.Tensor((2, 128), "int32")):
        with T.Kernel(1, threads=256):
            group, ready = T.get_thread_binding() // 128, T.alloc_barrier([128, 128])
            T.fill(Y, -1)
            with T.ws(1):
                T.copy(X[group, :], Y[group, :])
                T.barrier_arrive(ready[group])

    x = np.arange(256, dtype=np.int32).reshape(2, 128)
    assert_array_equal(run(main, x, out_idx=1), np.where(x >= 128, x, -1))


def test_every_thread_of_every_group_does_an_atomic(run):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64)), Count: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=256):
            a, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.atomic_add(Count[0], 1)
            with T.ws(0):
                T.copy(A, a)
                T.gemm(a, a, total, clear_accum=True)
                T.copy(total, C)

    count = np.zeros(1, np.int32)
    assert_array_equal(run(main, np.ones((64, 64), np.float16), count, out_idx=1), 64)
    assert count == 256


Vector = T.Tensor((128,), "int32")


def wrong_parity(A: Vector):
    with T.Kernel(1, threads=256):
        ready = T.alloc_barrier(128)
        with T.ws(0):
            T.barrier_wait(ready, 0)
            T.barrier_wait(ready, 1)  # no order was found
        with T.ws(1):
            T.barrier_arrive(ready)


def too_few_arrivals(A: Vector):
    with T.Kernel(1, threads=256):
        ready = T.alloc_barrier(256)
        with T.ws(1):
            T.barrier_arrive(ready)
        with T.ws(0):
            T.barrier_wait(ready, 0)  # no order was found


def fragment_of_two_groups(A: Vector):
    with T.Kernel(1, threads=256):
        tile = T.alloc_fragment(128, "int32")
        with T.ws(0):
            T.copy(A, tile)
        with T.ws(1):
            T.fill(tile, 1)  # is written by other threads


def group_that_is_not_there(A: Vector):
    with T.Kernel(1, threads=256), T.ws(2):  # has the warp groups 0 to 1
        A[0] = 1


def role_known_only_at_run_time(A: Vector):
    with T.Kernel(1, threads=256):
        group = T.alloc_var("int32", T.get_thread_binding() // 128)
        if group == 0:  # known only when the kernel runs
            T.sync_threads(1, 256)
            A[0] = A[1]
        else:
            A[1] = 1
            T.sync_threads(1, 256)


def bytes_expected_by_hand(A: Vector):
    with T.Kernel(1, threads=128):
        T.mbarrier_arrive_expect_tx(T.alloc_barrier(128), 4)  # cannot be told to expect bytes


def tile_of_each_thread(A: T.Tensor((128, 4), "int32")):
    with T.Kernel(1, threads=128):
        thread = T.get_thread_binding()
        T.copy(A[thread, 0:2], A[thread, 2:4])  # its operands differ


def tile_of_each_member(A: T.Tensor((128, 4), "int32")):
    with T.Kernel(1, threads=256), T.ws(0):
        T.fill(A[T.get_thread_binding(), :], 1)  # differ


def sum_of_each_thread(A: T.Tensor((128, 4), "int32"), B: T.Tensor((128, 4), "int32")):
    with T.Kernel(1, threads=128):
        T.atomic_add(A[T.get_thread_binding(), :], B[0, :])  # its operands differ


def parallel_loop_of_each_thread(A: T.Tensor((128, 4), "int32")):
    with T.Kernel(1, threads=128):
        thread = T.get_thread_binding()
        for i in T.Parallel(4):  # its operands differ
            A[thread, i] = i


def ticket_for_all_groups(A: Vector):
    with T.Kernel(1, threads=256):
        A[1] = T.atomic_add(A[0], 1, return_prev=True)  # every thread of every group
        with T.ws(0):
            T.fill(A[2:4], 0)


@pytest.mark.parametrize(
    "kernel",
    [
        wrong_parity,
        too_few_arrivals,
        fragment_of_two_groups,
        group_that_is_not_there,
        role_known_only_at_run_time,
        bytes_expected_by_hand,
        tile_of_each_thread,
        tile_of_each_member,
        sum_of_each_thread,
        parallel_loop_of_each_thread,
        ticket_for_all_groups,
    ],
)
def test_refusal(kernel):
    """The line at fault ends with the cause."""
    with pytest.raises(tilewright.KernelError) as caught:
        T.prim_func(kernel)
    line = linecache.getline(__file__, int(str(caught.value).split(":")[1]))
    assert line.split("# ")[1].strip() in caught.value.cause
