"""The 950's copies and products, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

from tilewright.sim_command import SourceKernel

M, N, K = 32, 64, 128
RANDOM = np.random.default_rng(0)
# C = A B. B is stored as [K, N] and turned on its way to L0B. A is stored as [K, M] if `turns_a`.
CUBE = """
constexpr int M = 32, N = 64, K = 128;
#define AT(type, offset) ((type *)asc_get_phy_buf_addr(offset))
#define OUT(to, pitch, mode, to_rows, to_columns) \\
    to, AT(float, 0), N, M, pitch, M, 0, 0, 0, mode, 0, false, to_rows, 0, 0, false, 0, false, false, false, to_columns
inline void rows_apart(uint64_t rows) { asc_set_gm2l1_nz_para(rows << 32 | 1 << 16 | 1); }

template <class A, class B, int BITS> void load(uint8_t *a, uint8_t *b, bool turns_a = false) {
    constexpr int PER = BITS == 4 ? 2 : 1, C0 = 256 / BITS;
    rows_apart(M);
    if (turns_a)
        asc_copy_gm2l1_dn2nz(AT(A, 0), (A *)a, M * BITS / 8, 0, M, K, 0, false);
    else
        asc_copy_gm2l1_nd2nz(AT(A, 0), (A *)a, K * BITS / 8, 0, M, K / PER, 0, false);
    rows_apart(K);
    asc_copy_gm2l1_nd2nz_sync(AT(B, 32768), (B *)b, N * BITS / 8, 0, K, N / PER, 0, false);
    asc_copy_l12l0a(AT(A, 8192), AT(A, 0), 0, 0, M / 16, K / C0, M / 16, M / 16);
    asc_copy_l12l0b_transpose_sync(AT(B, 0), AT(B, 32768), 0, 0, K / 16, N / C0, K / 16, N / 16);
}
template <class A, class B, int BITS> void plain(uint8_t *a, uint8_t *b, bool turns_a = false, bool adds_bias = false) {
    load<A, B, BITS>(a, b, turns_a);
    asc_mmad_sync(AT(float, 0), AT(A, 8192), AT(B, 0), M, K, N, 0, true, adds_bias, !adds_bias);
}
template <class A, class B, int BITS> void scaled(uint8_t *a, uint8_t *b, uint8_t *scales) {
    rows_apart(K / 64);
    asc_copy_gm2l1_dn2nz(AT(uint16_t, 65536), (uint16_t *)scales, K / 32, 0, K / 64, M + N, 0, false);
    load<A, B, BITS>(a, b);
    asc_copy_l12l0a_mx((uint64_t)AT(A, 8192) / 16, AT(fp8_e8m0_t, 65536), 0, 0, M / 16, K / 64, K / 64, K / 64);
    asc_copy_l12l0b_mx_sync(0, AT(fp8_e8m0_t, 65536), M / 16, 0, N / 16, K / 64, K / 64, K / 64);
    asc_mmad_mx_sync(AT(float, 0), AT(A, 8192), AT(B, 0), M, K, N, 0, true, false, true);
}

__global__ __cube__ void product(uint8_t *a, uint8_t *b, uint8_t *more, uint8_t *c, int in, int out) {
    if (in == 0) plain<half, half, 16>(a, b);
    if (in == 1) plain<float, float, 32>(a, b, true);
    if (in == 2) plain<fp8_e4m3fn_t, fp8_e5m2_t, 8>(a, b);
    if (in == 3) scaled<fp8_e5m2_t, fp8_e4m3fn_t, 8>(a, b, more);
    if (in == 4) scaled<fp4x2_e2m1_t, fp4x2_e2m1_t, 4>(a, b, more);
    if (in == 5) {
        asc_copy_gm2l1_sync(AT(half, 65536), more, 1, N / 16, 0, 0, 0);
        asc_copy_l12bt(0, AT(half, 65536), 1, 1, N / 16, 0, 0);
        plain<half, half, 16>(a, b, false, true);
    }
    asc_set_l0c2gm_nz2nd(1, 0, 0);
    asc_set_l0c2gm_channel_para(1ull << 48);
    asc_set_l0c_copy_prequant(0x3e800000 | 3ull << 37 | 1ull << 46); // a quarter, plus 3, signed
    if (out == 0) asc_copy_l0c2gm(OUT((float *)c, N, NoQuant, true, false));
    if (out == 1) asc_copy_l0c2gm(OUT((bfloat16_t *)c, M, F322BF16, false, true));
    if (out == 2) asc_copy_l0c2gm(OUT((int8_t *)c, 32 * M, QF322B8_PRE, false, false));
}
"""
VECTOR = """
__global__ __vector__ void copy(int16_t *x, int16_t *z, int which) {
    __ubuf__ int16_t ub[256];
    asc_set_copy_pad_val(int16_t(-1));
    asc_set_ndim_pad_value(int16_t(-1));
    asc_copy_gm2ub_sync(ub, z, 512);
    if (which == 0)
        asc_copy_gm2ub_align(ub, x + 1, 2, 10, 2, 9, true, 0, 32, 32);
    if (which == 1)
        asc_copy_gm2ub_align(ub, x, 16, 6, 0, 0, false, 0, 32, 6);
    if (which == 2) {
        asc_set_gm2ub_loop_size(2, 2);
        asc_set_gm2ub_loop1_stride(128, 64);
        asc_set_gm2ub_loop2_stride(32, 128);
        asc_copy_gm2ub_align(ub, x, 2, 32, 0, 0, false, 0, 256, 32);
    }
    if (which >= 3) {
        asc_ndim_pad_count_config padding;
        padding.loop1_rp_count = 1;
        asc_set_ndim_pad_count(padding);
        asc_set_ndim_loop0_stride(1, 16);
        asc_set_ndim_loop1_stride(6, 1);
        asc_ndim_copy_gm2ub(ub, x, 4, 3, 1, 1, 1, 2, 0, which == 3, 0);
    }
    asc_sync();
    asc_copy_ub2gm(z, ub, 512);
}
"""


def build(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("cube") / "kernel.asc"
    path.write_text(text)
    return SourceKernel(path, target="ascend-950")


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    return build(tmp_path_factory, CUBE)


@pytest.fixture(scope="module")
def vector(tmp_path_factory):
    return build(tmp_path_factory, VECTOR)


def stored(values, dtype):
    codes = np.ascontiguousarray(values).astype(dtype).view(np.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4 if dtype == ml_dtypes.float4_e2m1fn else codes


A, B = (RANDOM.integers(-4, 5, shape).astype(np.float32) for shape in ((M, K), (K, N)))
EXPONENTS = RANDOM.integers(-2, 3, (M + N, K // 32))
SCALES = np.repeat(2.0**EXPONENTS, 32, 1)
SCALED = (EXPONENTS + 127).astype(np.uint8), (A * SCALES[:M]) @ (B * SCALES[M:].T)
INPUTS = {
    "half": (stored(A, "e"), stored(B, "e"), B, A @ B),
    "float": (stored(A.T, "f"), stored(B, "f"), B, A @ B),
    "fp8": (stored(A, ml_dtypes.float8_e4m3fn), stored(B, ml_dtypes.float8_e5m2), B, A @ B),
    "scaled fp8": (stored(A, ml_dtypes.float8_e5m2), stored(B, ml_dtypes.float8_e4m3fn), *SCALED),
    "scaled fp4": (stored(A, ml_dtypes.float4_e2m1fn), stored(B, ml_dtypes.float4_e2m1fn), *SCALED),
    "bias": (stored(A, "e"), stored(B, "e"), B[0].astype("e"), A @ B + B[0]),
}


@pytest.mark.parametrize("name", INPUTS)
def test_product(cube, name):
    *operands, expected = INPUTS[name]
    c = np.zeros((M, N), np.float32)
    cube.launch(*operands, c, list(INPUTS).index(name), 0)
    np.testing.assert_array_equal(c, expected)


def test_sums_leave_transposed(cube):
    c = np.zeros((N, M), ml_dtypes.bfloat16)
    cube.launch(*INPUTS["half"][:3], c, 0, 1)
    np.testing.assert_array_equal(c, (A @ B).T.astype(c.dtype))


def test_sums_leave_quantised_in_fractals(cube):
    c = np.zeros((N // 32, M, 32), np.int8)
    cube.launch(*INPUTS["half"][:3], c, 0, 2)
    np.testing.assert_array_equal(np.hstack(c), (np.rint(A @ B / 4) + 3).clip(-128, 127))


X = np.arange(1, 257, dtype=np.int16).reshape(16, 16)
COPIES = {
    "padded": np.pad(X[:2, 1:6], ((0, 0), (2, 9)), constant_values=-1),
    "compact": X[:, :3],
    "in loops": X[[0, 8, 4, 12, 1, 9, 5, 13]],
    "axes, with a value": np.pad(X[:4, :3].T, ((0, 1), (2, 0)), constant_values=-1),
    "axes, with the nearest": np.pad(X[:4, :3].T, ((0, 1), (2, 0)), "edge"),
}


@pytest.mark.parametrize("name", COPIES)
def test_copy(vector, name):
    z = np.zeros(256, np.int16)
    vector.launch(X, z, list(COPIES).index(name))
    np.testing.assert_array_equal(z, np.pad(COPIES[name].ravel(), (0, 256 - COPIES[name].size)))


def test_a_huge_scale_cancels_a_tiny_one(cube):
    a, b, exponents, expected = INPUTS["scaled fp8"]
    exponents = np.concatenate([exponents[:M] + 125, exponents[M:] - 125])
    c = np.zeros((M, N), np.float32)
    cube.launch(a, b, exponents, c, 3, 0)
    np.testing.assert_array_equal(c, expected)
