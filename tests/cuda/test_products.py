"""Each way to make a product, and to feed one. Operands are small integers, so results are exact."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.targets("sm_90", "sm_80", "gpu")
hopper = pytest.mark.targets("sm_90", "gpu")


def matmul(shape, tile, threads=128, stages=2, flips=(False, False), dtype="float16", policy=T.GemmWarpPolicy.Square):
    (m, n, k), (tile_m, tile_n, tile_k) = shape, tile
    summed = "int32" if "int" in dtype else "float32"

    def order(pair, flipped):
        return pair[::-1] if flipped else pair

    @T.prim_func
    def kernel(
        A: T.Tensor(order((m, k), flips[0]), dtype),
        B: T.Tensor(order((k, n), flips[1]), dtype),
        C: T.Tensor((m, n), summed),
    ):
        with T.Kernel(T.ceildiv(n, tile_n), T.ceildiv(m, tile_m), threads=threads) as (x, y):
            a = T.alloc_shared(order((tile_m, tile_k), flips[0]), dtype)
            b = T.alloc_shared(order((tile_k, tile_n), flips[1]), dtype)
            c = T.alloc_fragment((tile_m, tile_n), summed)
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(k, tile_k), num_stages=stages):
                T.copy(A[order((y * tile_m, step * tile_k), flips[0])], a)
                T.copy(B[order((step * tile_k, x * tile_n), flips[1])], b)
                T.gemm(a, b, c, transpose_A=flips[0], transpose_B=flips[1], policy=policy)
            T.copy(c, C[y * tile_m, x * tile_n])

    return kernel


def check(run, random, shape, tile, flips=(False, False), dtype="float16", pass_configs=None, **options):
    """Returns the kernel's own source, without the prelude."""
    m, n, k = shape
    a, b = random.integers(-3, 4, (m, k)), random.integers(-3, 4, (k, n))
    stored = getattr(ml_dtypes, dtype, dtype)
    operands = [np.ascontiguousarray(x.T if flip else x).astype(stored) for x, flip in zip((a, b), flips, strict=True)]
    kernel = matmul(shape, tile, flips=flips, dtype=dtype, **options)
    assert_array_equal(run(kernel, *operands, out_idx=-1, pass_configs=pass_configs), a @ b)
    return run.kernel.get_kernel_source().split("__global__")[1]


def reasons(run):
    return " ".join(entry["reason"] for entry in run.kernel.report()["kernels"][0]["fallbacks"])


@pytest.mark.parametrize("flips", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize("tile", [(128, 128, 64), (64, 48, 32)])
def test_every_transposition_with_tails(run, random, flips, tile):
    source = check(run, random, (136, 152, 168), tile, flips, "bfloat16" if flips[0] else "float16")
    expected = ("tw_mma", "tw_async_copy") if run.name == "sm_80" else ("tw_wgmma", "tw_bulk_load", "tw_bulk_store")
    assert all(primitive in source for primitive in expected)
    assert reasons(run) == ""


@pytest.mark.parametrize(
    ("tile", "threads", "policy"),
    [
        ((64, 64, 16), 256, T.GemmWarpPolicy.FullCol),
        ((64, 192, 32), 256, T.GemmWarpPolicy.Square),
        ((64, 320, 16), 128, T.GemmWarpPolicy.Square),
        ((192, 8, 16), 384, T.GemmWarpPolicy.FullRow),
        ((64, 8, 16), 256, T.GemmWarpPolicy.Square),
        ((32, 24, 16), 96, T.GemmWarpPolicy.Square),
        ((16, 8, 16), 160, T.GemmWarpPolicy.FullRow),
    ],
)
def test_any_grid_of_warps(run, random, tile, threads, policy):
    check(run, random, (tile[0], tile[1], 3 * tile[2]), tile, threads=threads, policy=policy)
    assert "does not use tensor cores" not in reasons(run)


@pytest.mark.parametrize(("stages", "trips"), [(0, 3), (1, 2), (2, 1), (3, 2), (4, 9)])
def test_any_stages_and_trips(run, random, stages, trips):
    check(run, random, (64, 32, 32 * trips), (64, 32, 32), stages=stages)


@hopper
def test_a_large_grid_is_looped_over_or_paired_up(run, random):
    looped = check(run, random, (64 * 134, 16, 128), (64, 16, 128), stages=6)
    assert "gridDim.x" in looped
    paired = check(run, random, (64 * 134, 16, 32), (64, 16, 16))
    assert "gridDim.x" not in paired
    assert "__launch_bounds__(160, 2)" in paired


@hopper
@pytest.mark.parametrize("option", ["tl.disable_tma_lower", "tl.disable_warp_specialized"])
def test_wgmma_without_a_producer(run, random, option):
    source = check(run, random, (64, 64, 160), (64, 64, 32), stages=3, pass_configs={option: True})
    assert "tw_wgmma" in source
    assert "tw_async_copy" in source
    assert "tw_bulk_load" not in source


@pytest.mark.parametrize(("k", "expected"), [(36, "tw_async_copy<8>"), (33, "tw_cast<tw_f16>(0.0f)")])
def test_rows_that_tma_cannot_read(run, random, k, expected):
    assert expected in check(run, random, (70, 40, k), (64, 32, 16))


@pytest.mark.parametrize(("tile", "dtype"), [((8, 12, 20), "float16"), ((32, 32, 16), "int16")])
def test_what_tensor_cores_cannot_do_is_recorded(run, random, tile, dtype):
    check(run, random, (40, 36, 40), tile, dtype=dtype)
    assert "does not use tensor cores" in reasons(run)


@pytest.mark.parametrize("dtype", ["float32", "float8_e4m3fn", "int8"])
@pytest.mark.parametrize(("flips", "tile"), [((False, True), (128, 40, 64)), ((True, False), (64, 32, 32))])
def test_other_types_reach_the_tensor_cores(run, random, dtype, flips, tile):
    source = check(run, random, (144, 48, 160), tile, flips, dtype)
    assert ("tw_mma" if run.name == "sm_80" else "tw_wgmma") in source
    assert ("transposed first" in reasons(run)) == (flips[0] and not (run.name == "sm_80" and "e4m3" in dtype))


@pytest.mark.parametrize(
    ("left", "right", "summed"),
    [
        ("float8_e5m2", "float8_e4m3fn", "float32"),
        ("uint8", "int8", "int32"),
        ("float32", "float32", "float32"),
        ("float8_e4m3fn", "bfloat16", "float32"),
    ],
)
def test_a_result_of_any_type_feeds_the_next_product(run, random, left, right, summed):
    @T.prim_func
    def kernel(A: T.Tensor((128, 64), left), B: T.Tensor((64, 64), right), C: T.Tensor((128, 64), summed)):
        with T.Kernel(1, threads=128):
            a = T.alloc_fragment((128, 64), left)
            b = T.alloc_shared((64, 64), right)
            c = T.alloc_fragment((128, 64), summed)
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(128, 64):
                a[i, j] = T.min(T.abs(c[i, j]), 6)
            T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)

    a, b = random.integers(0, 3, (128, 64)), random.integers(-1, 2, (64, 64))
    stored = [x.astype(getattr(ml_dtypes, dtype, dtype)) for x, dtype in ((a, left), (b, right))]
    assert_array_equal(run(kernel, *stored, out_idx=-1), (a + np.minimum(abs(a @ b.T), 6)) @ b.T)
    assert "does not use tensor cores" not in reasons(run)


def test_tensor_cores_keep_ten_bits_of_a_float32(run):
    a = np.full((64, 8), 1 + 2**-10 + 2**-11, np.float32)
    kernel = matmul((64, 8, 8), (64, 8, 8), flips=(False, True), dtype="float32")
    assert_array_equal(run(kernel, a, np.eye(8, dtype=np.float32), out_idx=-1), np.full((64, 8), 1 + 2**-10))


def test_operands_and_accumulators_anywhere(run, random):
    @T.prim_func
    def kernel(A: T.Tensor((64, 64), "float16"), C: T.Tensor((2, 64, 32), "float16")):
        with T.Kernel(1, threads=128):
            in_registers = T.alloc_fragment((64, 64), "float16")
            in_shared = T.alloc_shared((2, 64, 32), "float16")
            T.copy(A, in_registers)
            T.fill(in_shared, 1)
            T.gemm(in_registers, A[:, 3:35], in_shared[0, :, :])
            T.gemm(in_registers, in_registers[:, 32:], in_shared[1, :, :], transpose_A=True)
            T.copy(in_shared, C)

    a = random.integers(-2, 3, (64, 64))
    assert_array_equal(run(kernel, a.astype(np.float16), out_idx=-1), 1 + np.stack([a @ a[:, 3:35], a.T @ a[:, 32:]]))


@pytest.mark.parametrize(("tile", "threads"), [((192, 256, 16), 384), ((256, 256, 16), 1024)])
def test_an_instruction_fits_the_registers_that_a_thread_starts_with(tile, threads):
    kernel = tilewright.compile(matmul(tile, tile, threads), target="cuda")
    try:
        assert kernel.get_cubins()
    except tilewright.SetupError:
        pytest.skip("needs NVRTC")


@pytest.mark.parametrize("tiles", [2, 20])
def test_a_loop_reloads_a_part_of_what_was_loaded_before_it(run, random, tiles):
    @T.prim_func
    def kernel(A: T.Tensor((tiles + 4, 64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            s, c = T.alloc_shared((tiles, 64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for tile in [*range(tiles)]:
                T.copy(A[tile, :, :], s[tile, :, :])
            for i in T.serial(4):
                T.copy(A[tiles + i, :, :], s[i % 2, :, :])
                T.gemm(s[0, :, :], s[tiles - 1, :, :], c)
            T.copy(c, C)

    a = random.integers(-2, 3, (tiles + 4, 64, 64)).astype(np.float16)
    held, expected = a[:tiles].astype(np.float32), 0
    for i in range(4):
        held[i % 2] = a[tiles + i]
        expected += held[0] @ held[-1]
    assert_array_equal(run(kernel, a, out_idx=1), expected)
