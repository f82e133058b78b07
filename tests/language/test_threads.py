"""Warp operations, vectors of one thread, and random numbers."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright.language as T

pytestmark = pytest.mark.targets("reference", "sm_90", "950", "gpu")
LANE = np.arange(32)


def test_warp_operations(run, random):
    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Y: T.Tensor((8, 64), "int64")):
        with T.Kernel(1, threads=64):
            thread = T.get_thread_binding()
            x = X[thread]
            Y[0, thread], Y[1, thread] = T.warp_reduce_sum(x), T.shfl_xor(x, 5)
            Y[2, thread], Y[3, thread] = T.shfl_down(x, 3, width=8), T.shfl_sync(x, 7)
            Y[4, thread], Y[5, thread] = T.ballot(x > 50), T.all_sync(x > 50, 3)
            Y[6, thread], Y[7, thread] = T.shfl_up(x, 1), 0
            if T.get_warp_idx() == 1:
                Y[7, thread] = T.warp_reduce_max(x)

    x = random.integers(0, 100, (2, 32), np.int32)
    expected = [
        x.sum(1, keepdims=True),
        x[:, LANE ^ 5],
        x[:, np.where(LANE % 8 < 5, LANE + 3, LANE)],
        x[:, 7:8],
        ((x > 50) << LANE).sum(1, keepdims=True),
        (x[:, :2] > 50).all(1, keepdims=True),
        x[:, (LANE - 1).clip(0)],
        [[0], [x[1].max()]],
    ]
    assert_array_equal(run(main, x.ravel(), out_idx=1).reshape(8, 2, 32), np.broadcast_arrays(*expected))


def test_part_of_a_warp_shuffles(run, random):
    @T.prim_func
    def main(X: T.Tensor((40,), "float16"), Y: T.Tensor((2, 40), "float16")):
        with T.Kernel(1, threads=40):
            thread = T.get_thread_binding()
            Y[0, thread], Y[1, thread] = T.warp_reduce_sum(X[thread]), 0
            if thread < 16:
                Y[1, thread] = T.shfl_xor(X[thread], 9, mask=0xFFFF)

    x = random.integers(0, 9, 40).astype(np.float16)
    sums, swapped = run(main, x, out_idx=1)
    assert_array_equal(sums, np.repeat([x[:32].sum(), x[32:].sum()], [32, 8]))
    assert_array_equal(swapped, np.pad(x[LANE[:16] ^ 9], (0, 24)))


@pytest.mark.targets("sm_90", "gpu")
@pytest.mark.parametrize(("length", "skew", "width"), [(256, 0, 8), (251, 0, 8), (256, 4, 4), (256, 1, 1)])
def test_a_threads_vectors_are_as_wide_as_its_addresses_allow(run, random, length, skew, width):
    @T.prim_func
    def main(X: T.Tensor((length,), "float16"), Y: T.Tensor((length,), "float32"), Z: T.Tensor((32, 8), "float16")):
        with T.Kernel(1, threads=32):
            thread, kept = T.get_thread_binding(), T.alloc_local(8, "float16")
            for i in T.vectorized(8):
                at = thread * 8 + i
                kept[i] = X[at + skew] if thread != 3 else -1
                Y[at] = kept[i] * 2
            T.copy(kept, Z[31 - thread, :])

    x = random.integers(1, 99, length).astype(np.float16)
    y, z = run(main, x, out_idx=[1, 2])
    expected = np.pad(x[skew:], (0, 256 + skew - length))
    expected[24:32] = -1
    assert_array_equal(y, 2 * expected[:length])
    assert_array_equal(z[::-1].ravel(), expected)
    source = run.kernel.get_kernel_source().split("__global__")[1]
    assert re.findall(r"tw_(?:load|store)<(\d)>", source) == [str(each) for each in (width, 4, 8) if each > 1]


def test_a_vector_loop_may_read_what_it_has_just_written(run):
    @T.prim_func
    def main(X: T.Tensor((32, 12), "int32")):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            for i in T.vectorized(8):
                X[thread, i + 4] = X[thread, i] + 1

    x = np.zeros((32, 12), np.int32)
    run(main, x)
    assert_array_equal(x, np.broadcast_to(np.arange(12) // 4, x.shape))


def test_a_later_trip_overwrites_another_thread_within_a_branch(run):
    @T.prim_func
    def main(Y: T.Tensor((21,), "int32")):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            if thread < 20:
                for i in T.serial(2):
                    Y[thread + 1 - i] = i

    assert_array_equal(run(main, out_idx=0), [1] * 20 + [0])


def test_random_numbers_are_philox(run):
    @T.prim_func
    def main(Words: T.Tensor((32, 6), "uint32"), Skipped: T.Tensor((32,), "uint32"), Normal: T.Tensor((32, 64))):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            T.rng_init(0)
            for i in T.serial(6):
                Words[thread, i] = T.rng_rand()
            T.rng_init(0, thread, 5)
            Skipped[thread] = T.rng_rand()
            for i in T.serial(64):
                Normal[thread, i] = T.rng_rand_float(dist="normal")

    words, skipped, normal = run(main, out_idx=[0, 1, 2])
    # The known answer for a zero key and counter, from the generator's authors.
    assert words[0, :4].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert len(set(words.ravel())) == words.size
    assert_array_equal(skipped, words[:, 5])
    assert_allclose([normal.mean(), normal.std()], [0, 1], atol=0.1)


@pytest.mark.parametrize("step", [20, 64])
def test_later_trips_overwrite_earlier_ones_though_threads_differ_in_their_trips(run, step):
    @T.prim_func
    def main(Y: T.Tensor((256,), "int32")):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            for trip in T.serial(t // 16 + 1):
                Y[t + trip * step] = t

    y, expected = np.zeros(256, np.int32), np.zeros(256, np.int32)
    for trip in range(4):
        threads = np.arange(16 * trip, 64)
        expected[threads + trip * step] = threads
    run(main, y)
    assert_array_equal(y, expected)
    if run.kernel.target.name == "cuda":
        assert ("tw_barrier" in run.kernel.get_kernel_source()) == (step < 64)
