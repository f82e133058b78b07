"""Operands that have to be gathered or widened first."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import tilewright.language as T

pytestmark = pytest.mark.targets("reference", "sm_90", "gpu")


def test_im2col_makes_a_convolution_a_product(run, random):
    @T.prim_func
    def main(Image: T.Tensor((2, 9, 11, 8), "float16"), Weights: T.Tensor((72, 16), "float16"), Y: T.Tensor((40, 16))):
        with T.Kernel(2) as block:
            windows, weights = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 16), "float16")
            total = T.alloc_fragment((32, 16), "float32")
            T.clear(total)
            for k in T.Pipelined(3, num_stages=2):
                T.im2col(Image, windows, block, k, 3, 2, 2, 1)
                T.copy(Weights[k * 32, 0], weights)
                T.gemm(windows, weights, total)
            T.copy(total, Y[block * 32, 0])

    image, weights = random.integers(-3, 4, (2, 9, 11, 8)), random.integers(-3, 4, (3, 3, 8, 16))
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = sliding_window_view(padded, (5, 5), (1, 2))[:, ::2, ::2, :, ::2, ::2]
    expected = np.einsum("nhwcyx,yxcf->nhwf", windows, weights).reshape(40, 16)
    assert_array_equal(run(main, image.astype("f2"), weights.reshape(72, 16).astype("f2"), out_idx=2), expected)


def test_a_window_above_the_image_is_padding(run):
    @T.prim_func
    def main(Image: T.Tensor((1, 1, 8, 8)), Y: T.Tensor((8, 8))):
        with T.Kernel(1, threads=32):
            windows = T.alloc_shared((8, 8), "float32")
            T.im2col(Image, windows, 0, 1, 3, 1, 1, 1)
            T.copy(windows, Y)

    assert_array_equal(run(main, np.ones((1, 1, 8, 8), np.float32), out_idx=1), 0)


def test_a_sparse_operand_keeps_two_of_four(run, random):
    @T.prim_func
    def main(
        A: T.Tensor((32, 16), "float16"),
        E: T.Tensor((32, 2), "int16"),
        B: T.Tensor((32, 32), "float16"),
        C: T.Tensor((32, 32)),
    ):
        with T.Kernel(1):
            a, e, b = (T.alloc_shared(each.shape, each.dtype) for each in (A, E, B))
            total = T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.copy(E, e)
            T.copy(B, b)
            T.gemm_sp(a, e, b, total, clear_accum=True)
            T.copy(total, C)

    kept, b = random.integers(1, 9, (32, 8, 2)), random.integers(-3, 4, (32, 32))
    places, dense = np.sort(random.random((32, 8, 4)).argsort()[..., :2]), np.zeros((32, 8, 4))
    np.put_along_axis(dense, places, kept, -1)
    words = (places.reshape(32, 2, 8) << 2 * np.arange(8)).sum(-1).astype(np.int16)
    result = run(main, kept.reshape(32, 16).astype("f2"), words, b.astype("f2"), out_idx=3)
    assert_array_equal(result, dense.reshape(32, 32) @ b)


def packed(codes):
    return (codes[..., ::2] & 15 | codes[..., 1::2] << 4).astype(np.uint8)


def test_four_bit_integers_multiply(run, random):
    @T.prim_func
    def main(A: T.Tensor((32, 64), "int4"), B: T.Tensor((32, 64), "int4"), C: T.Tensor((32, 32), "int32")):
        with T.Kernel(1):
            a, b = T.alloc_shared((32, 64), "int4"), T.alloc_shared((32, 64), "int4")
            total = T.alloc_fragment((32, 32), "int32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, total, transpose_B=True, clear_accum=True)
            T.copy(total, C)

    a, b = random.integers(-8, 8, (2, 32, 64))
    assert_array_equal(run(main, packed(a).view(np.int8), packed(b).view(np.int8), out_idx=2), a @ b.T)


def test_four_bit_floats_are_written_and_read(run, random):
    @T.prim_func
    def main(X: T.Tensor((4, 64)), Codes: T.Tensor((4, 64), "float4_e2m1fn"), Y: T.Tensor((4, 64))):
        with T.Kernel(1):
            narrow = T.alloc_shared((4, 64), "float4_e2m1fn")
            for i, j in T.Parallel(4, 64):
                narrow[i, j] = X[i, j]
            T.copy(narrow, Codes)
            for i, j in T.Parallel(4, 64):
                Y[i, j] = narrow[3 - i, j]

    x = random.integers(-48, 49, (4, 64)).astype(np.float32) / 8
    codes, y, rounded = np.zeros((4, 32), np.uint8), np.zeros_like(x), x.astype(ml_dtypes.float4_e2m1fn)
    run(main, x, codes, y)
    assert_array_equal(codes, packed(rounded.view(np.uint8)))
    assert_array_equal(y, rounded[::-1].astype(np.float32))
