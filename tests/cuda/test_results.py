"""How results leave the registers, and arithmetic that slots do together."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright.language as T

pytestmark = pytest.mark.targets("sm_90", "gpu")


def source_of(run):
    return run.kernel.get_kernel_source().split("__global__")[1]


def product(run, random, write, dtype, shape=(128, 96), threads=256, policy=T.GemmWarpPolicy.FullRow):
    """Runs write(c, C) on a 128 x 96 product. Returns that product, and C, which starts as ones."""

    @T.prim_func
    def kernel(A: T.Tensor((128, 16), "float16"), B: T.Tensor((16, 96), "float16"), C: T.Tensor(shape, dtype)):
        with T.Kernel(1, threads=threads):
            a = T.alloc_shared((128, 16), "float16")
            b = T.alloc_shared((16, 96), "float16")
            c = T.alloc_fragment((128, 96), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True, policy=policy)
            write(c, C)

    a, b = random.integers(-1, 2, (128, 16)), random.integers(-1, 2, (16, 96))
    result = np.ones(shape, getattr(ml_dtypes, dtype, dtype))
    run(kernel, a.astype(np.float16), b.astype(np.float16), result)
    return a @ b, result.astype(np.float64)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int8"])
@pytest.mark.parametrize("threads", [128, 384])
def test_each_warp_stores_its_rows_up_to_the_edge(run, random, dtype, threads):
    @T.macro
    def write(c, C):
        T.copy(c, C[0, 0])

    expected, result = product(run, random, write, dtype, (100, 80), threads, T.GemmWarpPolicy.FullCol)
    assert_array_equal(result, expected[:100, :80])
    assert "tw_bulk_store" in source_of(run)


def test_a_result_in_a_branch_does_not_overwrite_the_staging_of_one_before(run, random):
    @T.prim_func
    def kernel(
        A: T.Tensor((128, 16), "float16"),
        flag: T.int32,
        C: T.Tensor((128, 128), "float32"),
        D: T.Tensor((128, 128), "float32"),
    ):
        with T.Kernel(1, threads=256):
            a = T.alloc_shared((128, 16), "float16")
            c = T.alloc_fragment((128, 128), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)
            if flag > 0:
                for i, j in T.Parallel(128, 128):
                    D[i, j] = c[i, j] + 1

    a = random.integers(-1, 2, (128, 16))
    assert_array_equal(run(kernel, a.astype(np.float16), 1, out_idx=[2, 3]), [a @ a.T, a @ a.T + 1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_result_leaves_through_the_least_staging(run, random, dtype):
    @T.prim_func
    def kernel(A: T.Tensor((160, 352), "float16"), flag: T.int32, C: T.Tensor((64, 96), dtype)):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 352), "float16")
            b = T.alloc_shared((96, 352), "float16")
            c = T.alloc_fragment((64, 96), "float32")
            T.copy(A[0, 0], a)
            T.copy(A[64, 0], b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            if flag > 0:
                T.copy(c, C)

    a = random.integers(-1, 2, (160, 352))
    assert_array_equal(run(kernel, a.astype(np.float16), 1, out_idx=-1), a[:64] @ a[64:].T)


def test_an_authors_staging_tile_is_skipped(run, random):
    @T.macro
    def write(c, C):
        staged = T.alloc_shared((128, 96), "float16")
        T.copy(c, staged)
        T.copy(staged, C)

    assert_array_equal(*product(run, random, write, "float16"))
    assert "staged" in [each["name"] for each in run.kernel.report()["kernels"][0]["fragments"]]


@pytest.mark.parametrize("rows", [128, 70])
def test_a_mask_is_obeyed(run, random, rows):
    @T.macro
    def write(c, C):
        limit = T.alloc_var("int32", rows)
        for i, j in T.Parallel(128, 96):
            if i < limit:
                C[i, j] = c[i, j] + 1

    expected, result = product(run, random, write, "float16")
    assert_array_equal(result, 1 + expected * (np.arange(128) < rows)[:, None])


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
def test_tma_adds_in_a_loop(run, random, dtype):
    @T.macro
    def write(c, C):
        for turn in T.serial(3):
            T.atomic_add(C[turn * 8, 0], c)

    expected, result = product(run, random, write, dtype, (144, 96))
    assert_array_equal(result, 1 + sum(np.pad(expected, ((8 * turn, 16 - 8 * turn), (0, 0))) for turn in range(3)))
    assert "tw_bulk_store<true>" in source_of(run)


def test_a_result_is_transposed_on_its_way_to_shared_memory(run, random):
    @T.macro
    def write(c, C):
        turned = T.alloc_shared((96, 128), "float16")
        for i, j in T.Parallel(128, 96):
            turned[j, i] = c[i, j]
        T.copy(turned, C)

    expected, result = product(run, random, write, "float16", (96, 128))
    assert_array_equal(result, expected.T)
    assert "tw_store_matrices<true>" in source_of(run)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_sums_go_as_vectors_and_each_counts(run, random, dtype):
    @T.prim_func
    def kernel(A: T.Tensor((24, 256), dtype), Sums: T.Tensor((250,), dtype)):
        with T.Kernel(2, threads=32) as block:
            for i, j in T.Parallel(12, 256):
                T.atomic_add(Sums[j], A[block * 12 + i, j])

    a = random.integers(-4, 5, (24, 256))
    sums = np.zeros(250, getattr(ml_dtypes, dtype, dtype))
    run(kernel, a.astype(sums.dtype), sums)
    assert_array_equal(sums.astype(np.float32), a.sum(0)[:250])
    assert "tw_add_vector" in source_of(run)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_quantised_weights_are_converted_and_scaled_in_pairs(run, random, dtype):
    @T.prim_func
    def kernel(Packed: T.Tensor((8, 256), "uint8"), Scale: T.Tensor((8,), dtype), W: T.Tensor((8, 512), dtype)):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(8, 512):
                nibble = (T.cast(Packed[i, j // 2], "int32") >> (j % 2 * 4)) & 15
                W[i, j] = T.cast(nibble - 8, dtype) * Scale[i] + Scale[i]

    stored = getattr(ml_dtypes, dtype, dtype)
    packed, scale = np.tile(np.arange(256, dtype=np.uint8), (8, 1)), random.normal(size=(8, 1)).astype(stored)
    nibbles = np.stack([packed & 15, packed >> 4], 2).reshape(8, 512).astype(np.int32)
    result = run(kernel, packed, scale[:, 0].copy(), out_idx=-1)
    assert_array_equal(result.astype(np.float32), ((nibbles - 8).astype(stored) * scale + scale).astype(np.float32))
    assert "tw_pair_mul" in source_of(run)


def test_a_shared_divisor_rounds_as_division_does(run, random):
    @T.prim_func
    def kernel(A: T.Tensor((64, 512), "float32"), B: T.Tensor((64,), "float32"), C: T.Tensor((64, 512), "float32")):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(64, 512):
                C[i, j] = A[i, j] / B[i]

    a, b = (np.ldexp(random.normal(size=shape), random.integers(-40, 40, shape)) for shape in ((64, 512), 64))
    a[:, :5] = b[:5] = 0.0, -0.0, np.inf, -np.inf, np.nan
    b[5] = 1e-42
    a, b = a.astype(np.float32), b.astype(np.float32)
    with np.errstate(all="ignore"):
        expected = a / b[:, None]
    result = run(kernel, a, b, out_idx=-1)
    assert_array_equal(result, expected)
    assert_array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))
    assert "tw_divide" in source_of(run)
