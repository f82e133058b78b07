"""Grids that fill the chip: clusters that share loads, and blocks of unequal length."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.targets("sm_90", "gpu")


def banded(bands, heads, steps, group=1, width=32, stages=2):
    """Band x of each head sums steps(x) products. Heads share their right operands in groups."""

    @T.prim_func
    def kernel(
        A: T.Tensor((heads, bands * 64, 16), "float16"),
        B: T.Tensor((heads // group, 8 * 16, width), "float16"),
        C: T.Tensor((heads, bands * 64, width), "float32"),
    ):
        with T.Kernel(bands, heads, threads=128) as (x, head):
            a = T.alloc_shared((64, 16), "float16")
            b = T.alloc_shared((16, width), "float16")
            # Takes the room of a second resident block.
            spare = T.alloc_shared((256, 240), "float16")
            c = T.alloc_fragment((64, width), "float32")
            T.clear(c)
            for k in T.Pipelined(steps(x), num_stages=stages):
                T.copy(A[head, x * 64, 0], a)
                T.copy(B[head // group, k * 16, 0], b)
                if stages > 2 and x < 0:
                    T.copy(B[head // group, 0, 0], spare)
                T.gemm(a, b, c)
            T.copy(c, C[head, x * 64, 0])

    return kernel


def check(run, random, bands, heads, steps, group=1, width=32, **options):
    a, b = random.integers(-2, 3, (heads, bands, 64, 16)), random.integers(-2, 3, (heads // group, 8, 16, width))
    sums = np.stack([b[:, : steps(x)].sum(1) for x in range(bands)], 1).repeat(group, 0)
    operands = a.reshape(heads, -1, 16).astype(np.float16), b.reshape(-1, 128, width).astype(np.float16)
    result = run(banded(bands, heads, steps, group, width, **options), *operands, out_idx=-1)
    assert_array_equal(result, (a @ sums).reshape(heads, -1, width))
    return run.kernel.get_kernel_source().split("__global__")[1]


@pytest.mark.parametrize("width", [32, 128])
def test_neighbours_share_a_load(run, random, width):
    assert "tw_bulk_load<true>" in check(run, random, 4, 34, lambda x: 5, width=width)


def test_heads_share_a_load_where_bands_differ_in_length(run, random):
    assert "tw_bulk_load<true>" in check(run, random, 6, 24, lambda x: x + 2, group=4)


def test_a_spare_block_completes_the_last_pair(run, random):
    assert "tw_bulk_load<true>" in check(run, random, 3, 45, lambda x: 5, width=128)


def test_blocks_that_wait_for_each_other_stay_apart_and_store_in_turn(run, random):
    @T.prim_func
    def kernel(
        A: T.Tensor((134 * 64, 16), "float16"),
        B: T.Tensor((16, 32), "float16"),
        Done: T.Tensor((1,), "int32"),
        C: T.Tensor((64, 32), "float32"),
    ):
        with T.Kernel(134, threads=128) as x:
            a = T.alloc_shared((64, 16), "float16")
            b = T.alloc_shared((16, 32), "float16")
            c = T.alloc_fragment((64, 32), "float32")
            seen = T.alloc_var("int32", -1)
            while seen != x:
                seen = T.atomic_load(Done[0], "acquire")
            T.clear(c)
            for _ in T.Pipelined(6, num_stages=2):
                T.copy(A[x * 64, 0], a)
                T.copy(B, b)
                T.gemm(a, b, c)
            T.copy(c, C)
            T.atomic_add(Done[0], 1, memory_order="release")

    a, b = random.integers(-2, 3, (134 * 64, 16)), random.integers(-2, 3, (16, 32))
    assert "__cluster_dims__" not in tilewright.compile(kernel, target="cuda").get_kernel_source()
    result = run(kernel, a.astype(np.float16), b.astype(np.float16), np.zeros(1, np.int32), out_idx=-1)
    assert_array_equal(result, 6 * a[-64:] @ b)


@pytest.mark.parametrize(("bands", "steps"), [(5, lambda x: 5), (4, lambda x: x + 4)])
def test_blocks_that_cannot_keep_step_stay_apart(run, random, bands, steps):
    assert "cluster" not in check(run, random, bands, 51, steps)


def test_long_blocks_start_first(run, random):
    assert "4 - x" in check(run, random, 5, 27, lambda x: x)


@pytest.mark.parametrize("group", [1, 2])
def test_a_block_is_joined_to_its_mirror_image(run, random, group):
    source = check(run, random, 4, 66, lambda x: x + 2, group, stages=3)
    assert "side" in source and "gridDim.x" in source
    assert ("cluster" in source) == (group == 2)
