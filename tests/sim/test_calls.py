"""What the calls compute, against NumPy. Every test that runs on a2 covers those that the compiler emits."""

import re

import ml_dtypes
import numpy as np
import pytest

from tilewright.errors import ArgumentError
from tilewright.sim_command import SourceKernel

F16, F32, BF16, I16, I32, U16, U32 = (
    np.float16,
    np.float32,
    ml_dtypes.bfloat16,
    np.int16,
    np.int32,
    np.uint16,
    np.uint32,
)
C_TYPES = {F16: "half", F32: "float", BF16: "bfloat16_t"}
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(-20, 20, (2, 256)).astype(F32)
TIES = np.array([2049, 2051, -2049, -2051, 2049.5, 70000, 0.5, -1.5], F32)
HALVES = np.array([0.5, 1.5, -0.5, -2.5, 2.25, 300, -300, np.nan], F16)
ORDER = RANDOM.permutation(256)
INFINITY = "asc_set_ctrl(asc_get_ctrl() | 1ull << 48);"
BARRIER = "asc_sync_pipe(PIPE_V);"


def bits(flags):
    return np.packbits(flags, bitorder="little")


# Code that makes z from a and b in UB; then z, a and b. What it leaves of z is zero.
VECTOR = [
    ("asc_sub_scalar(z, a, 3, 100);", np.append(X[:100] - 3, np.zeros(156, F32)), X),
    (
        "asc_set_vector_mask(0, 0x5555555555555555); asc_mul(z, a, b, 4, 1, 1, 1, 8, 8, 8);",
        X * Y * (np.arange(256) % 2 == 0),
        X,
        Y,
    ),
    ("asc_set_mask_count(); asc_set_vector_mask(0, 200); asc_relu(z, a, 1, 1, 1, 8, 8);", np.maximum(X[:200], 0), X),
    ("asc_abs(z, a, 2, 1, 2, 8, 16);", abs(X.reshape(16, 2, 8)[:, 0]), X),
    ("asc_add(z, a, z, 4, 1, 1, 1, 0, 8, 0);", X.reshape(4, 64).sum(0), X),
    (f"asc_leakyrelu(z, a, 0.5f, 256); {BARRIER} asc_axpy(z, b, 2, 256);", np.maximum(X, X / 2) + 2 * Y, X, Y),
    (f"asc_fma(z, a, b, 256); {BARRIER} asc_mul_add(z, b, a, 256);", X * Y * Y + X, X, Y),
    ("asc_gt(z, a, b, 4, 1, 1, 1, 8, 8, 8);", bits(X > Y), X, Y),
    ("asc_ge_scalar(z, a, 3, 2, 1, 1, 8, 8);", bits(X >= 3), X.astype(F16)),
    (f"asc_le(a, b, 1, 1, 1, 1, 8, 8, 8); {BARRIER} asc_select(z, a, b, 64);", np.minimum(X, Y)[:64], X, Y),
    (
        f"asc_set_cmp_mask(b); {BARRIER} asc_select(z, a, z, 128);",
        (X * (Y > 0))[:128].astype(F16),
        X.astype(F16),
        bits(Y > 0),
    ),
    (
        f"asc_ne(a, b, 1, 1, 1, 1, 8, 8, 8); {BARRIER} asc_get_cmp_mask(z);",
        bits(X != Y)[:16],
        X.astype(F16),
        Y.astype(F16),
    ),
    ("asc_repeat_reduce_sum(z, a, 200);", np.add.reduceat(X[:200], [0, 64, 128, 192]), X),
    ("asc_datablock_reduce_max(z, a, 256);", X.reshape(32, 8).max(1), X),
    ("asc_pair_reduce_sum(z, a, 256);", X[::2] + X[1::2], X),
    ("asc_repeat_reduce_min_only_index(z, a, 256);", X.reshape(4, 64).argmin(1).astype(U32).view(F32), X),
    ("asc_repeat_reduce_max_value_index(z, a, 64);", np.array([X[:64].max(), U32(X[:64].argmax()).view(F32)]), X),
    ("asc_gather(z, a, b, 256);", X[ORDER].astype(F16), X.astype(F16), 2 * ORDER.astype(U32)),
    ("asc_brcb(z, a, 1, 8, 2);", np.repeat(ORDER[:16], 16).astype(U16), ORDER.astype(U16)),
    ("asc_transpose(z, a);", X.reshape(16, 16).T.astype(I16), X.astype(I16)),
    ("asc_copy_ub2ub(z, a, 4, 2, 6, 0);", X.reshape(4, 64)[:, :16], X),
    ("asc_shiftright(z, a, 2, 256);", X.astype(I16) >> 2, X.astype(I16)),
    ("asc_mul_scalar(z, a, 9000, 256);", X.astype(I16) * I16(9000), X.astype(I16)),
    (
        "asc_set_ctrl(1ull << 53); asc_mul_scalar(z, a, 9000, 256);",
        (X * 9000).clip(-32768, 32767).astype(I16),
        X.astype(I16),
    ),
    ("asc_float2half(z, a, 8);", F16([2048, 2052, -2048, -2052, 2050, 65504, 0.5, -1.5]), TIES),
    (f"{INFINITY} asc_float2half_rna(z, a, 6);", F16([2050, 2052, -2050, -2052, 2050, np.inf]), TIES),
    (f"{INFINITY} asc_float2half_rd(z, a, 6);", F16([2048, 2050, -2050, -2052, 2048, 65504]), TIES),
    ("asc_float2half_ru(z, a, 5);", F16([2050, 2052, -2048, -2050, 2050]), TIES),
    ("asc_float2half_ro(z, a, 5);", F16([2050, 2050, -2050, -2050, 2050]), TIES),
    ("asc_float2bfloat16_rz(z, a, 8);", (TIES.view(U32) >> 16).astype(U16).view(BF16), TIES),
    ("asc_half2int8_rn(z, a, 8);", np.int8([0, 2, 0, -2, 2, 127, -128, 0]), HALVES),
    ("asc_half2int32_rna(z, a, 7);", I32([1, 2, -1, -3, 2, 300, -300]), HALVES),
    (
        "asc_set_copy_pad_val(7.0f); asc_copy_gm2ub_align(z, (float *)x, 2, 12, 1, 1, 8, 1);",
        F32([7, *X[:3], 7, 7, 7, 7, *[0] * 8, 7, *X[5:8], 7, 7, 7, 7]),
        X,
    ),
    (
        "asc_set_atomic_max_float(); asc_copy_ub2gm_sync(x, b, 1024); asc_set_atomic_none();"
        "asc_copy_gm2ub(z, x, 1024);",
        np.maximum(X, Y),
        X,
        Y,
    ),
]


def c_type(array):
    return C_TYPES.get(array.dtype.type, f"{array.dtype.name}_t")


@pytest.fixture(scope="module")
def vector_kernel(tmp_path_factory):
    source = """__global__ __vector__ void run(uint8_t *x, uint8_t *y, uint8_t *out, int which) {
        asc_init();
        uint8_t *ub = (uint8_t *)asc_get_phy_buf_addr(0);
        asc_copy_gm2ub(ub + 1024, x, 1024);
        asc_copy_gm2ub(ub + 2048, y, 1024);
        asc_copy_gm2ub_sync(ub, out, 1024);\n"""
    for i, (code, *arrays) in enumerate(VECTOR):
        pointers = [f"auto *{'zab'[j]} = ({c_type(array)} *)(ub + {1024 * j});" for j, array in enumerate(arrays)]
        source += f"if (which == {i}) {{ {' '.join(pointers)} {code} }}\n"
    path = tmp_path_factory.mktemp("calls") / "vector.asc"
    path.write_text(source + "asc_sync(); asc_copy_ub2gm(out, ub, 1024); }")
    return SourceKernel(path)


@pytest.mark.parametrize("which", range(len(VECTOR)), ids=[re.findall(r"asc_\w+", case[0])[-1] for case in VECTOR])
def test_vector_call(vector_kernel, which):
    _, expected, *sources = VECTOR[which]
    x, y, out = np.zeros((3, 1024), np.uint8)
    for memory, source in zip((x, y), sources, strict=False):
        memory[: source.nbytes] = source.view(np.uint8)
    vector_kernel.launch(x, y, out, which)
    np.testing.assert_array_equal(out[: expected.nbytes].view(expected.dtype), expected.ravel())
    assert not out[expected.nbytes :].any()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((X, X, X), "takes 4 arguments"),
        ((X, X, 1, 1), "is a pointer"),
        ((X, X, X, X), "is a number"),
        ((X, X, X, 1.5), "does not fit"),
        ((X, X, X, 2**31), "does not fit"),
        ((X, X, X[::2], 0), "contiguous"),
    ],
)
def test_arguments_are_checked(vector_kernel, arguments, cause):
    with pytest.raises(ArgumentError, match=cause):
        vector_kernel.launch(*arguments)


# C = A B with B stored as [K, N], so that it must be turned, square by square. K and N are 64.
PRODUCT = """
__global__ __cube__ void product(__gm__ IN *a, __gm__ IN *b, __gm__ OUT *c, int m, int hf32) {
    constexpr int C0 = 32 / sizeof(IN), SQUARE = sizeof(IN) == 1 ? 32 : 16;
    __cbuf__ IN left[32 * 64];
    __cbuf__ IN right[64 * 64];
    __ca__ IN x[32 * 64];
    __cb__ IN y[64 * 64];
    __cc__ OUT z[32 * 64];
    if (hf32)
        asc_enable_hf32();
    if (m == 1)
        asc_copy_gm2l1(left, a, 64 * sizeof(IN));
    else
        asc_copy_gm2l1_nd2nz(left, a, 1, m, 64, 0, 64, 32, 1, 0);
    asc_copy_gm2l1_nd2nz_sync(right, b, 64 / SQUARE, SQUARE, 64, SQUARE * 64, 64, SQUARE, 1, SQUARE * 64);
    asc_l13d_fmatrix_config image;
    image.l1_height = 1;
    image.l1_width = 32;
    asc_set_l13d_fmatrix(image);
    asc_copy_l12l0a(x, left, 64, 32, 0, 0, 1, 1, 1, 1, 1, 1, false, false, false, false, 64);
    for (int k = 0; k < 64; k += SQUARE)
        asc_copy_l12l0b_trans(y + k * 64, right + k * 64, 0, 64 / SQUARE, 1, C0 == 32, false, C0 == 8 ? 3 : 0);
    asc_sync();
    asc_mmad_sync(z, x, y, m, 64, 64, 0, false, false, true);
    asc_set_l0c_copy_params(1, 1, 1);
    asc_copy_l0c2gm(c, z, 64, m, 64, (m + 15) / 16 * 16, 0, NoQuant, 1, false, true);
}
"""


@pytest.mark.parametrize("dtype", [F16, BF16, F32, np.int8])
def test_product(tmp_path, random, dtype):
    a, b = random.integers(-9, 9, (2, 64, 64)).astype(dtype)
    c = np.zeros((32, 64), I32 if dtype is np.int8 else F32)
    (tmp_path / "product.asc").write_text(f"typedef {c_type(a)} IN; typedef {c_type(c)} OUT;{PRODUCT}")
    kernel = SourceKernel(tmp_path / "product.asc")
    expected = np.maximum(a.astype(np.float64) @ b.astype(np.float64), 0)
    for m in (1, 21, 32):
        kernel.launch(a, b, c, m, 0)
        np.testing.assert_array_equal(c[:m], expected[:m])
        assert not c[m:].any()
    if dtype is F32:
        kernel.launch(a * F32(1 + 2**-14), b, c, 32, 1)
        np.testing.assert_array_equal(c, expected[:32])
