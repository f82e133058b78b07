"""Loops in which products alternate with work on the threads."""

import attention
import numpy as np
import pytest
from harness import compare
from numpy.testing import assert_array_equal

import tilewright.language as T

pytestmark = pytest.mark.targets("sm_90", "gpu")


def takes_turns(run):
    return "tw_take_turn" in run.kernel.get_kernel_source().split("__global__")[1]


@pytest.mark.parametrize("length", [200, 400])
@pytest.mark.parametrize(("block_q", "threads"), [(128, 256), (64, 128)])
def test_two_warp_groups_take_turns_and_one_does_not(run, random, length, block_q, threads):
    inputs, expected, tolerance = attention.case(random, 1, length, 128)
    compare(run(attention.causal_attention, *inputs, block_q=block_q, threads=threads), expected, tolerance)
    assert takes_turns(run) == (threads == 256)


@pytest.mark.parametrize("threads", [128, 256])
@pytest.mark.parametrize("trips", [(0, 0), (0, 1), (3, 2)])
def test_turns_and_stages_suit_any_trips_of_two_loops(run, random, trips, threads):
    @T.prim_func
    def kernel(
        A: T.Tensor((128, 64), "float16"),
        B: T.Tensor((3, 64, 64), "float16"),
        first: T.int32,
        second: T.int32,
        C: T.Tensor((128, 64), "float32"),
    ):
        with T.Kernel(1, threads=threads):
            a = T.alloc_shared((128, 64), "float16")
            b = T.alloc_shared((64, 64), "float16")
            s = T.alloc_fragment((128, 64), "float32")
            p = T.alloc_fragment((128, 64), "float16")
            c = T.alloc_fragment((128, 64), "float32")
            T.copy(A, a)
            T.clear(c)
            for count in first, second:
                for step in T.Pipelined(count, num_stages=3):
                    T.copy(B[step, 0, 0], b)
                    T.gemm(a, b, s, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                    for i, j in T.Parallel(128, 64):
                        s[i, j] = T.max(s[i, j], 0)
                    T.copy(s, p)
                    T.gemm(p, b, c, policy=T.GemmWarpPolicy.FullRow)
            T.copy(c, C)

    a, b = random.integers(-1, 2, (128, 64)), random.integers(-1, 2, (3, 64, 64))
    expected = sum((np.maximum(a @ tile, 0) @ tile for count in trips for tile in b[:count]), np.zeros((128, 64)))
    assert_array_equal(run(kernel, a.astype(np.float16), b.astype(np.float16), *trips, out_idx=-1), expected)
    assert takes_turns(run) == (threads == 256)
    assert ("tw_keep_order" in run.kernel.get_kernel_source()) == (threads == 128)


def test_a_producer_gives_up_registers_to_make_room_for_a_second_block(run, random):
    inputs, expected, tolerance = attention.case(random, 1, 300, 64)
    compare(run(attention.causal_attention, *inputs, block_k=64, threads=128), expected, tolerance)
    source = run.kernel.get_kernel_source()
    assert "__launch_bounds__(256, 2)" in source and "tw_grow_registers<232>" in source


@pytest.mark.parametrize(("block_q", "threads"), [(64, 128), (128, 256), (192, 384)])
def test_a_product_runs_while_the_threads_work_on_the_next_tile_unless_other_groups_fill_in(
    run, random, block_q, threads
):
    inputs, expected, tolerance = attention.case(random, 1, 400, 64)
    compare(run(attention.causal_attention, *inputs, block_q=block_q, threads=threads), expected, tolerance)
    assert run.kernel.report()["kernels"][0]["pipelines"][0]["stages"] == (1 if threads == 384 else 2)
    assert takes_turns(run) == (threads > 128)
