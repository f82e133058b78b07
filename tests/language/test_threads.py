"""Warp operations and random numbers."""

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
