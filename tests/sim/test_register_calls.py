"""What the 950's calls on registers compute, against NumPy."""

import re

import ml_dtypes
import numpy as np
import pytest

from tilewright.sim_command import SourceKernel

F16, F32, BF16, E4M3, E5M2 = np.float16, np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
I8, I16, I32, I64, U8, U16, U32 = np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32
C_TYPES = {F16: "half", F32: "float", BF16: "bfloat16_t", E4M3: "fp8_e4m3fn_t", E5M2: "fp8_e5m2_t"}
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(-20, 20, (2, 64)).astype(F32)
H = RANDOM.integers(-20, 20, 256).astype(F16)
B = RANDOM.integers(0, 256, 256).astype(U8)
V, W = RANDOM.integers(0, 2**32, (2, 64)).astype(U32)
LANE = np.arange(64)
ORDER = RANDOM.permutation(64).astype(U32)
EDGES = np.resize(np.array([1.0625, 1.1875, 464, 465, 7e4, -np.inf, np.nan, 2**-10], F32), 64)
SMALL = np.resize(np.array([0.25, 0.75, -1.25, 2.5, 5, 9, -0.3, 3], BF16), 128)
IEEE = "asc_set_ctrl(asc_get_ctrl() | 1ull << 48);"
BY_NAME = "asc_set_ctrl(1ull << 48);"


def spread(values, every, at=0):
    """As a narrowing cast leaves them."""
    result = np.zeros(len(values) * every, values.dtype)
    result[at::every] = values
    return result


def bits(flags, size=1):
    return np.packbits(spread(flags, size), bitorder="little")


def fp4_pairs(values):
    codes = values.astype(ml_dtypes.float4_e2m1fn).view(U8)
    return codes[::2] | codes[1::2] << 4


with np.errstate(over="ignore", invalid="ignore"):
    EDGES_E4M3, EDGES_E5M2, EDGES_F16 = EDGES.astype(E4M3), EDGES.astype(E5M2), EDGES.astype(F16)

# Code that makes register z from a and b, or stores at pz from pa and pb; then z, a and b. `all` and `m` are masks, and
# what precedes a | is scalar code. What the code leaves of z's memory is zero.
CASES = [
    ("asc_sub(z, a, b, asc_create_mask_b32(PAT_M3));", (X - Y) * (LANE % 3 == 0) + 0, X, Y),
    ("uint32_t n = 70; asc_update_mask_b32(n); asc_mul_scalar(z, a, 3, asc_update_mask_b32(n));", 3 * X[:6], X),
    ("z = b; asc_copy(z, a, asc_create_mask_b32(PAT_VL16));", np.where(LANE < 16, X, Y), X, Y),
    ("z = a; asc_madd(z, a, b, all); asc_axpy(z, b, 2, all);", X * X + 3 * Y, X, Y),
    ("asc_abs_sub(z, a, b, all); asc_prelu(z, b, z, all);", np.where(Y < 0, Y * abs(X - Y), Y), X, Y),
    ("asc_lt(m, a, b, all); asc_not(m, m, all); asc_select(z, a, b, m);", np.maximum(X, Y), X, Y),
    ("asc_max_scalar(z, a, 100, all);", np.maximum(B, 100), B),
    ("asc_div(z, a, b, all);", np.trunc(X / 3).astype(I32), X.astype(I32), np.full(64, 3, I32)),
    ("asc_exp(z, a, all);", np.array([0, 1], F32), np.r_[-90, 0, [-200] * 62].astype(F32)),
    ("asc_round(z, a, all);", np.trunc(X / 2 + np.copysign(0.5, X)), X / 2),
    ("asc_xor(z, a, b, all); asc_shiftright_scalar(z, z, 5, all);", (V ^ W) >> 5, V, W),
    ("asc_shiftleft_scalar(z, a, 3, all);", (V << 3 & 2**31 - 1 | V & 2**31).view(I32), V.view(I32)),
    ("asc_add(m, z, a, b, all); asc_addc(m, z, a, a, m, all);", 2 * V + (V + W < V), V, W),
    ("asc_sub(m, z, a, b, all); asc_storealign(pz, m);", bits(V >= W, 4).view(U32), V, W),
    ("asc_mull(a, z, a, b, all);", (V.astype(np.uint64) * W >> 32).astype(U32), V, W),
    ("asc_mul(z, a, b, all);", V * W, V, W),
    ("asc_mul_scalar(z, a, 6e4f, all);", np.clip(H[:128].astype(F32) * 6e4, -65504, 65504).astype(F16), H),
    # Across lanes
    ("asc_reduce_sum(z, a, asc_create_mask_b32(PAT_H));", X[:32].sum(keepdims=True), X),
    ("asc_reduce_sum(z, a, all);", np.array([128 * 30000], I32), np.full(128, 30000, I16)),
    ("asc_reduce_max(z, a, all);", np.array([X.max(), np.array(X.argmax(), U32).view(F32)]), X),
    ("asc_reduce_min_datablock(z, a, asc_create_mask_b32(PAT_VL8));", np.r_[X[:8].min(), [np.inf] * 7].astype(F32), X),
    ("asc_pair_reduce_sum(z, a, all);", X[::2] + X[1::2], X),
    ("asc_duplicate(z, a, all);", np.full(64, X[0]), X),
    ("asc_arange_descend(z, 10);", np.arange(137, 9, -1, I16), X),
    ("asc_intlv(a, z, a, b);", np.stack([X, Y], 1)[32:], X, Y),
    ("asc_deintlv(a, z, a, b);", np.r_[X, Y][1::2], X, Y),
    ("asc_pack_v2(z, a);", np.r_[np.zeros(64, U16), V.astype(U16)], V),
    ("asc_unpack_upper(z, a);", B.view(I8)[128:].astype(I16), B.view(I8)),
    ("asc_gather(z, a, b);", V[ORDER], V, ORDER + 64),
    ("asc_gt_scalar(m, a, 0, all); asc_squeeze(z, a, m);", X[X > 0], X),
    ("asc_gt_scalar(m, a, 0, all); asc_unsqueeze(z, m);", (np.cumsum(X > 0) - (X > 0)).astype(I32), X),
    (
        "asc_duplicate_scalar(z, 0); asc_frequency_histogram_bin1(z, a, all);",
        np.bincount(B, None, 256)[128:].astype(U16),
        B,
    ),
    (
        "asc_duplicate_scalar(z, 1); asc_cumulative_histogram_bin0(z, a, all);",
        (1 + np.bincount(B).cumsum()[:128]).astype(U16),
        B,
    ),
    # Casts
    (f"{IEEE} | asc_float2half_rn_v2(z, a, all);", spread(EDGES_F16, 2, 1), EDGES),
    ("asc_float2half_rn(z, a, all);", spread(np.nan_to_num(EDGES_F16), 2), EDGES),
    (f"{BY_NAME} | asc_float2e4m3_rn_v3(z, a, all);", spread(EDGES_E4M3, 4, 2), EDGES),
    (f"{BY_NAME} | asc_float2e5m2_rn(z, a, all);", spread(EDGES_E5M2, 4), EDGES),
    (
        f"{BY_NAME} | asc_float2e4m3_rn_sat(z, a, all);",
        spread(np.nan_to_num(EDGES).clip(-448, 448).astype(E4M3), 4),
        EDGES,
    ),
    (f"{BY_NAME} | asc_int322int16(z, a, all);", spread(V.astype(I16), 2), V.view(I32)),
    ("asc_int322uint8_v4(z, a, all);", spread((X * 20).clip(0, 255).astype(U8), 4, 3), (X * 20).astype(I32)),
    ("asc_half2float_v2(z, a, all);", H[1:128:2].astype(F32), H),
    ("asc_half2float_v2(z, a, asc_create_mask_b32(PAT_ALL));", np.zeros(64, F32), H),
    ("asc_e4m32float_v2(z, a, all);", B.view(E4M3)[1::4].astype(F32), B.view(E4M3)),
    ("asc_float2int32_rd(z, a, all);", np.floor(X / 4).astype(I32), X / 4),
    ("asc_float2int64_rz_v2(z, a, all);", X[1::2].astype(I64) << 40, X * 2**40),
    ("asc_bfloat162e2m1x2_rn_v2((vector_fp4x2_e2m1_t &)z, a, all);", spread(fp4_pairs(SMALL), 4, 1), SMALL),
    (
        "asc_e2m1x22bfloat16(z, (vector_fp4x2_e2m1_t &)a, all);",
        SMALL.astype(ml_dtypes.float4_e2m1fn).astype(BF16),
        spread(fp4_pairs(SMALL), 4),
    ),
    (
        "asc_int4x22int16(z, (vector_int4x2_t &)a, all);",
        np.stack([B[::4].view(I8) << 4, B[::4].view(I8)], 1).astype(I16) >> 4,
        B,
    ),
    # Loads and stores
    ("asc_loadalign_brc_elem(z, pa + 5);", np.full(64, X[5]), X),
    ("asc_loadalign_brc_datablock(z, pa, 8);", np.tile(X[8:16], 8), X),
    ("asc_loadalign_brc_elem2datablock(z, pa + 8);", np.repeat(H[8:16], 16), H),
    ("asc_loadalign_upsample(z, pa);", np.repeat(H[:64], 2), H),
    ("asc_loadalign_downsample(z, pa);", H[::2], H),
    ("asc_loadalign_unpack(z, pa);", spread(H[:64], 2), H),
    ("asc_loadalign_unpack4(z, pa);", spread(B[:64], 4), B),
    ("asc_loadalign_deintlv(a, z, pa);", H[1::2], H),
    ("asc_loadalign(z, pa, 2, 1, asc_create_mask_b16(PAT_VL32));", H.reshape(16, 16)[[1, 3]], H),
    ("asc_loadalign_postupdate(z, pa, 32); asc_loadalign(z, pa);", H[32:160], H),
    ("asc_load(z, pa + 3);", H[3:131], H),
    (
        "vector_load_unalign u; pa++; asc_loadunalign_pre(u, pa);"
        "asc_loadunalign_postupdate(z, u, pa, 20); asc_loadunalign(z, u, pa);",
        H[21:149],
        H,
    ),
    ("asc_gather(z, pa, b, all);", X[ORDER], X, ORDER),
    ("asc_gather_datablock(z, pa, b);", X.reshape(8, 8)[::-1], X, np.arange(224, -1, -32).astype(U32)),
    (
        "asc_loadalign_upsample(m, pb); asc_copy(z = b, a, m);",
        np.where(np.repeat(np.unpackbits(B[:16], bitorder="little"), 2), B[::-1], B),
        B[::-1],
        B,
    ),
    ("asc_copy(m, a, 1); asc_storealign_pack((uint16_t *)pz, m);", B[16:32], B.view(U16)),
    ("asc_scatter(pz, a, b, all);", X[ORDER.argsort()], X, ORDER),
    ("asc_storealign_pack((uint32_t *)pz, a, asc_create_mask_b32(PAT_VL3));", V[:3].astype(U16), V),
    ("asc_storealign_pack_quarter((uint32_t *)pz, a, all);", V.astype(U8), V),
    ("asc_storealign_1st(pz, a, 2);", np.r_[0, 0, X[0]].astype(F32), X),
    ("asc_storealign_intlv(pz, a, b);", np.stack([V, W], 1), V, W),
    ("asc_storealign(pz, a, 2, 0, all);", np.stack([X.reshape(8, 8), np.zeros((8, 8), F32)], 1), X),
    ("asc_store(pz + 1, a, 5);", np.r_[0, X[:5]].astype(F32), X),
    (
        "vector_store_unalign u; asc_clear_ar_spr(); asc_gt_scalar(m, a, 0, all); asc_squeeze_with_status(a, a, m);"
        "asc_storeunalign_postupdate(pz, u, a); asc_lt_scalar(m, b, 0, all); asc_squeeze_with_status(b, b, m);"
        "asc_storeunalign_postupdate(pz, u, b); asc_storeunalign_post(pz, u);",
        np.r_[X[X > 0], Y[Y < 0]],
        X,
        Y,
    ),
    (
        "for (uint16_t i = 0; i < 2; i++) for (uint16_t j = 0; j < 3; j++) {"
        "asc_loadalign(a, pa, asc_update_addr_reg_b32(8, 16));"
        "asc_storealign(pz, a, asc_update_addr_reg_b32(24, 8), asc_create_mask_b32(PAT_VL8)); }",
        X.reshape(8, 8)[[0, 2, 4, 1, 3, 5]],
        X,
    ),
]


def c_type(array):
    return C_TYPES.get(array.dtype.type, f"{array.dtype.name}_t")


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    functions, calls = "", ""
    for i, (code, *arrays) in enumerate(CASES):
        setting, _, code = code.rpartition(" | ")
        names = list(zip("zab", map(c_type, arrays), strict=False))
        functions += f"__simd_vf__ void case_{i}({', '.join(f'{kind} *p{name}' for name, kind in names)}) {{\n"
        functions += "".join(f"vector_{kind} {name};" for name, kind in names)
        functions += "vector_bool m, all = asc_create_mask_b8(PAT_ALL);"
        functions += "".join(f"asc_loadalign({name}, p{name});" for name, _ in names[1:])
        functions += f"{code} {'' if 'pz' in code else 'asc_storealign((uint8_t *)pz, (vector_uint8_t &)z, all);'} }}\n"
        pointers = ", ".join(f"({kind} *)(ub + {512 * j})" for j, (_, kind) in enumerate(names))
        calls += f"if (which == {i}) {{ {setting} case_{i}({pointers}); }}\n"
    path = tmp_path_factory.mktemp("registers") / "registers.asc"
    path.write_text(f"""{functions} __global__ __vector__ void run(uint8_t *memory, int which) {{
        uint8_t *ub = (uint8_t *)asc_get_phy_buf_addr(0);
        asc_copy_gm2ub_sync(ub, memory, 1536); {calls} asc_sync(); asc_copy_ub2gm(memory, ub, 512); }}""")
    return SourceKernel(path, target="ascend-950")


@pytest.mark.parametrize(
    "which", range(len(CASES)), ids=[re.findall(r"(?:^|[;|] ?)asc_(\w+)", case[0])[-1] for case in CASES]
)
def test_call(kernel, which):
    _, expected, *sources = CASES[which]
    memory = np.zeros((3, 512), U8)
    for row, source in zip(memory[1:], sources, strict=False):
        row[: source.nbytes] = source.copy().view(U8)
    kernel.launch(memory, which)
    result = memory[0, : expected.nbytes].view(expected.dtype)
    np.testing.assert_array_equal(result.astype(np.float64), expected.ravel().astype(np.float64))
    assert not memory[0, expected.nbytes :].any()
