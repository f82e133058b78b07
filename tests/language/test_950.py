"""The 950 dialect."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright
import tilewright.ascend.language as T
from tilewright.ascend.language import simd as S

pytestmark = pytest.mark.targets("reference", "a2", "950")
only_950 = pytest.mark.targets("reference", "950")


def integers(random, *shape, dtype=np.float32):
    return random.integers(-4, 5, shape).astype(dtype)


@pytest.mark.targets("reference", "a2", "950", "sm_90")
@pytest.mark.parametrize("half", [(16, 64), (32, 32)], ids=["rows", "columns"])
def test_each_vector_core_gets_half_of_a_product_and_gives_half_of_the_next(run, random, half):
    @T.prim_func
    def main(A: T.Tensor((3, 32, 64), "float16"), B: T.Tensor((64, 64), "float16"), Out: T.Tensor((32, 64))):
        with T.MixedKernel(1) as (_, sid):
            a, b = T.alloc_l1((32, 64), "float16"), T.alloc_l1((64, 64), "float16")
            c, second = T.alloc_l0c((32, 64), "float32"), T.alloc_l0c((32, 64), "float32")
            wide, narrow = T.alloc_shared(half, "float32"), T.alloc_shared(half, "float16")
            T.copy(B, b)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[k, 0, 0], a)
                T.gemm(a, b, c, transpose_B=True, clear_accum=True, unit_flag_ctrl=3)
                T.dual_copy(c, wide, unit_flag_ctrl=3)
                corner, bonus = wide[0, 0], 2 * sid
                T.gemm(a, b, second, transpose_B=True, clear_accum=k == 0)
                with T.SimtVF(threads=64):
                    for i, j in T.Parallel(*half):
                        narrow[i, j] = T.clamp(wide[i, j] - corner, -3, 3) + bonus
                T.dual_copy(narrow, a)
                T.gemm(a, b, second, transpose_B=True)
            T.copy(second, Out)

    a, b, expected = integers(random, 3, 32, 64), integers(random, 64, 64), 0
    for c in a @ b.T:
        axis = int(half[0] == 32)
        parts = [(part - part[0, 0]).clip(-3, 3) + 2 * sid for sid, part in enumerate(np.split(c, 2, axis))]
        expected += c + np.concatenate(parts, axis) @ b.T
    assert_array_equal(run(main, a.astype(np.float16), b.astype(np.float16), out_idx=2), expected)


def test_a_tail_leaves_ub_as_it_was_and_padding_fills_a_block(run, random):
    @T.prim_func
    def main(X: T.Tensor((2, 5)), Y: T.Tensor((2, 4, 16))):
        with T.Kernel(1):
            x = T.alloc_shared((2, 4, 16), "float32")
            T.fill(x, 9)
            T.copy(X[0, 0], x[0, :, :])
            T.copy(X, x[1, 0:2, 0:5], pad_value=-1)
            T.copy(x, Y)

    x, expected = integers(random, 2, 5), np.full((2, 4, 16), 9.0)
    expected[:, :2, :5], expected[1, :2, 5:8] = x, -1
    assert_array_equal(run(main, x, out_idx=1), expected)


def test_the_atomic_mode_lasts_through_branches_and_round_loops(run, random):
    @T.prim_func
    def main(X: T.Tensor((3, 64)), Y: T.Tensor((2, 64))):
        with T.Kernel(2) as b:
            x = T.alloc_shared(64, "float32")
            for k in range(3):
                T.copy(X[k, :], x)
                T.copy(x, Y[b, :])
                if b == 0:
                    T.set_atomic("add")
                else:
                    T.set_atomic("max")
            T.set_atomic_none()

    x, y = integers(random, 3, 64), np.full((2, 64), 100, np.float32)
    run(main, x, y)
    assert_array_equal(y, [x.sum(0), x.max(0)])


@pytest.mark.targets("reference", "sm_90", "950")
def test_threads_of_a_simt_function(run, random):
    @T.prim_func
    def main(X: T.Tensor((4, 32)), Y: T.Tensor((4, 32))):
        with T.Kernel(1):
            x = T.alloc_shared((4, 32), "float32")
            T.copy(X, x)
            with T.SimtVF(threads=(32, 4)):
                column, row, _ = T.get_thread_bindings()
                Y[row, column] = x[3 - row, column] * T.get_thread_extent(1)

    x = integers(random, 4, 32)
    assert_array_equal(run(main, x, out_idx=1), 4 * x[::-1])


@only_950
def test_each_simt_function_has_its_own_threads(run, random):
    @T.prim_func
    def main(X: T.Tensor((256,), "int32"), Y: T.Tensor((2, 256), "int32")):
        with T.Kernel(1):
            x, counts = T.alloc_shared((64, 4), "int32"), T.alloc_shared(8, "int32")
            T.clear(counts)
            with T.SimtVF(threads=(8, 4, 2)):
                i, j, k = T.get_thread_bindings()
                own = (k * 4 + j) * 8 + i
                T.copy(X[4 * own : 4 * own + 4], x[own, :])
                T.atomic_add(counts[i], 1)
                T.atomic_max(counts[0], T.atomic_add(counts[7], 1, return_prev=True))
            with T.SimtVF(threads=256):
                t = T.get_thread_binding()
                Y[0, t], Y[1, t] = x[63 - t // 4, t % 4], counts[t % 8]

    x = integers(random, 64, 4, dtype=np.int32)
    assert_array_equal(run(main, x.ravel(), out_idx=1), [x[::-1].ravel(), [71, 8, 8, 8, 8, 8, 8, 72] * 32])


def test_attention_with_a_softmax_in_registers(run, random):
    """The weights are packed by hand into fractals, which only the addresses that SIMD code walks can tell."""
    rows, keys, dim = 16, 128, 32

    @T.prim_func
    def main(
        Q: T.Tensor((2 * rows, dim), "bfloat16"),
        K: T.Tensor((keys, dim), "bfloat16"),
        V: T.Tensor((keys, dim), "bfloat16"),
        Out: T.Tensor((2 * rows, dim), "float32"),
    ):
        with T.Kernel(1):
            q, k = T.alloc_l1(Q.shape, "bfloat16"), T.alloc_l1(K.shape, "bfloat16")
            v, p = T.alloc_l1((dim, keys), "bfloat16"), T.alloc_l1((2 * rows, keys), "bfloat16")
            s, o = T.alloc_l0c(p.shape, "float32"), T.alloc_l0c(Out.shape, "float32")
            scores, packed = T.alloc_shared((rows, keys), "float32"), T.alloc_shared((rows + 1, keys), "bfloat16")
            T.annotate_layout({packed: tilewright.layout.make_ascend_compact_nz_layout(packed)})
            T.copy(Q, q)
            T.copy(K, k)
            T.copy(V, v, transpose=True)
            T.gemm(q, k, s, transpose_B=True, clear_accum=True)
            T.dual_copy(s, scores)
            with T.SimdVF():
                cursor = S.make_ubuf_ptr(packed[0, 0], "bfloat16")
                for i in range(rows):
                    even, odd = S.vld2(scores[i, 0], "DINTLV_B32")
                    peak = S.vdupv(S.vcmax(S.vmax(even, odd)))
                    even, odd = S.vexpdif(even, peak), S.vexpdif(odd, peak)
                    total = S.vdupv(S.vcadd(S.vadd(even, odd)))
                    low, high = (S.vcvt(S.vdiv(x, total), "bfloat16", part=n) for n, x in enumerate((even, odd)))
                    cursor = S.vsstb(S.vor(low, high), cursor, (rows + 1) << 16 | 1, update=True)
            T.dual_copy(packed[0:rows, :], p)
            T.gemm(p, v, o, transpose_B=True, clear_accum=True)
            T.copy(o, Out)

    q, k, v = (integers(random, n, dim) / 4 for n in (2 * rows, keys, keys))
    weights = np.exp(q @ k.T)
    actual = run(main, *(x.astype(ml_dtypes.bfloat16) for x in (q, k, v)), out_idx=3)
    assert_allclose(actual, weights / weights.sum(1, keepdims=True) @ v, atol=4e-3)


# ---- Lane for lane. Each takes two registers and the tile that they came from, and gives one register. ----


def merged(a, b, x):
    kept = S.alloc_var("int32")
    kept = b
    kept = S.vadd(a, a, S.pset(32, "PAT_M3"), "MODE_MERGING")
    return kept


def accumulated(a, b, x):
    sums = S.alloc_local(2, "int32")
    sums[1] = a
    before = sums[1]
    for _ in range(3):
        S.vmula(sums[1], a, b)
    return S.vsub(sums[1], before)


def walked(a, b, x):
    cursor = S.make_ubuf_ptr(x[0], "int32")
    _, cursor = S.vld(cursor, post_inc=8)
    return S.vld(cursor)


def stored_in_turn(a, b, x):
    S.vst2(x[0], a, b)
    return S.vld(x[64])


def scattered(a, b, x):
    S.vscatter(a, x[0], S.vci(63, "uint32", "DEC_ORDER"), S.update_mask(10))
    return S.vld(x[0])


def predicate_through_memory(a, b, x):
    S.pst(x[0], S.vcmps(a, 0))
    return S.vsel(a, b, S.pld(x[0]))


def packed_store(a, b, x):
    S.vsts(x[0], a, dist="PK_B32")
    return S.vld(x[0], "UNPK_B16")


def histogram(a, b, x):
    counts = S.alloc_var("uint16")
    counts = S.vdup(1, "uint16")
    S.chistv2(counts, T.reinterpret(a, "uint8x256"))
    return S.vunpack(counts)


def padded(values):
    return np.pad(values, (0, 64 - len(values)))


LANE = np.arange(64)
LANES = {
    "zeroing": (lambda a, b, x: S.vsub(a, b, S.pset(32, "PAT_VL8")), lambda a, b: padded((a - b)[:8])),
    "wider mask": (lambda a, b, x: S.vneg(a, S.pset(16, "PAT_VL8")), lambda a, b: padded(-a[:4])),
    "merging": (merged, lambda a, b: np.where(LANE % 3, b, 2 * a)),
    "distance": (
        lambda a, b, x: T.reinterpret(S.vabsdif(*[T.reinterpret(S.vabs(v), "uint32x64") for v in (a, b)]), "int32x64"),
        lambda a, b: abs(abs(a) - abs(b)),
    ),
    "in place": (accumulated, lambda a, b: 3 * a * b),
    "pointer": (walked, lambda a, b: np.concatenate([a[8:], b[:8]])),
    "broadcast": (lambda a, b, x: S.vld(x[5], "BRC_B32"), lambda a, b: a[5] + 0 * a),
    "blocks": (lambda a, b, x: S.vld(x[0], "E2B_B32"), lambda a, b: a[LANE // 8]),
    "past the end": (lambda a, b, x: S.vld(x[120]), lambda a, b: padded(b[56:])),
    "gather": (lambda a, b, x: S.vgather2(x[0], S.vabs(a)), lambda a, b: a[abs(a)]),
    "gather blocks": (lambda a, b, x: S.vgatherb(x[0], S.vdup(32, "uint32")), lambda a, b: a[8 + LANE % 8]),
    "scatter": (scattered, lambda a, b: np.concatenate([a[:54], a[9::-1]])),
    "interleaving store": (stored_in_turn, lambda a, b: np.stack([a[32:], b[32:]], 1).ravel()),
    "packed store": (packed_store, lambda a, b: a & 0xFFFF),
    "predicate in memory": (predicate_through_memory, lambda a, b: np.where(a < 0, a, b)),
    "predicate logic": (
        lambda a, b, x: S.vsel(a, b, S.pxor(S.vcmp(a, b, op="gt"), S.pset(32, "PAT_H"), S.pset(32))),
        lambda a, b: np.where((a > b) ^ (LANE < 32), a, b),
    ),
    "predicate shuffle": (
        lambda a, b, x: S.vabs(a, S.pintlv(S.pset(32), S.pset(32, "PAT_ALLF"))[1]),
        lambda a, b: abs(a) * (LANE % 2 == 0),
    ),
    "shifts": (lambda a, b, x: S.vshl(a, b), lambda a, b: np.where(b < 0, a >> abs(b), a << abs(b))),
    "carry": (
        lambda a, b, x: S.vaddcs(a, b, S.vaddc(a, b)[0])[1],
        lambda a, b: a + b + ((a % 2**32 + b % 2**32) >> 32),
    ),
    "borrow": (lambda a, b, x: S.vsel(a, b, S.vsubc(a, b)[0]), lambda a, b: np.where(a % 2**32 >= b % 2**32, a, b)),
    "high product": (lambda a, b, x: S.vmull(a, b)[1], lambda a, b: a * b >> 32),
    "sum": (lambda a, b, x: S.vcadd(a, S.pset(32, "PAT_Q")), lambda a, b: padded([a[:16].sum()])),
    "minimum": (lambda a, b, x: S.vcmin(a), lambda a, b: padded([a.min(), a.argmin()])),
    "block maxima": (lambda a, b, x: S.vcgmax(a), lambda a, b: padded(a.reshape(8, 8).max(1))),
    "pairs": (lambda a, b, x: S.vcpadd(a), lambda a, b: padded(a[::2] + a[1::2])),
    "squeeze": (lambda a, b, x: S.vsqz(a, S.vcmps(b, 0)), lambda a, b: padded(a[b < 0])),
    "prefix count": (lambda a, b, x: S.vusqz(S.vcmps(b, 0)), lambda a, b: (b < 0).cumsum() - (b < 0)),
    "histogram": (histogram, lambda a, b: 1 + (a.astype(np.int32).view(np.uint8) <= LANE[:, None]).sum(1)),
    "interleave": (lambda a, b, x: S.vintlv(a, b)[1], lambda a, b: np.stack([a[32:], b[32:]], 1).ravel()),
    "deinterleave": (lambda a, b, x: S.vdintlv(a, b)[1], lambda a, b: np.concatenate([a[1::2], b[1::2]])),
    "pack": (lambda a, b, x: S.vunpack(S.vpack(a, 1), 1), lambda a, b: a & 0xFFFF),
    "select lanes": (lambda a, b, x: S.vselr(a, S.vabs(b)), lambda a, b: a[abs(b)]),
    "conversions": (
        lambda a, b, x: S.vcvt(
            S.vcvt(S.vcvt(S.vmuls(S.vcvt(a, "float32"), 0.5), "float16", part=1), "float32", part=1),
            "int32",
            round="ROUND_F",
        ),
        lambda a, b: a // 2,
    ),
    "saturation": (
        lambda a, b, x: S.vcvt(S.vcvt(S.vmuls(a, 50), "int8", part=2), "int32", part=2),
        lambda a, b: (50 * a).clip(-128, 127),
    ),
}


@only_950
@pytest.mark.parametrize("name", LANES)
def test_lanes(run, random, name):
    function, expected = LANES[name]
    body = function if function.__name__ == "<lambda>" else T.macro(function)

    @T.prim_func
    def main(X: T.Tensor((128,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1):
            x, y = T.alloc_shared(128, "int32"), T.alloc_shared(64, "int32")
            T.copy(X, x)
            with T.SimdVF():
                S.vsts(y[0], body(S.vld(x[0]), S.vld(x[64]), x))
            T.copy(y, Y)

    x = integers(random, 128, dtype=np.int64)
    assert_array_equal(run(main, x.astype(np.int32), out_idx=1), expected(x[:64], x[64:]))


@only_950
def test_precision_keeps_subnormals(run):
    @T.prim_func
    def main(X: T.Tensor((64,)), Y: T.Tensor((4, 64))):
        with T.Kernel(1):
            x, y = T.alloc_shared(64, "float32"), T.alloc_shared((4, 64), "float32")
            T.copy(X, x)
            with T.SimdVF():
                lanes = S.vld(x[0])
                logarithm = S.vln(lanes, precision="ftz_false")
                S.vsts(y[0, 0], logarithm)
                S.vsts(y[1, 0], S.vexp(logarithm, precision="ftz_false"))
                S.vsts(y[2, 0], S.vsqrt(lanes, precision="ftz_false"))
                S.vsts(y[3, 0], S.vdiv(S.vdup(1e-39, "float32"), lanes))
            T.copy(y, Y)

    x = np.float32([1e-40, 3e-38, 2, 7] * 16)
    assert_allclose(run(main, x, out_idx=1), [np.log(x), x, np.sqrt(x), np.float32(1e-39) / x], rtol=1e-4)


# ---- Walks over tiles ----


@only_950
@pytest.mark.parametrize(
    ("scheduler", "tiles"),
    [
        (T.AscendBatchedTileScheduler, [(0, 9), (0, 9), (0, 9)]),
        (T.AscendMGroupedTileScheduler, [(0, 5), (0, 0), (6, 9)]),
        (T.AscendKGroupedTileScheduler, [(0, 9), (0, 0), (0, 9)]),
    ],
)
def test_a_scheduler_visits_each_tile_of_each_group_once(run, scheduler, tiles):
    @T.prim_func
    def main(Ends: T.Tensor((3,), "int32"), Visits: T.Tensor((3, 10, 20), "int32")):
        with T.Kernel(5) as core:
            sizes = {"block_m": 32, "block_n": 16, "shape_m": 280, "shape_n": 19 * 16}
            walk = scheduler(**sizes, num_cores=5, num_groups=3, grouped_layout=Ends, alignment=64)
            walk.init(core)
            while walk.valid():
                top, left, _, _ = walk.tile()
                Visits[walk.get_group_idx(), top // 32, left // 16] += 1
                walk.next_block()

    visits, expected = np.zeros((2, 3, 10, 20), np.int32)
    for group, (first, end) in enumerate(tiles):
        expected[group, first:end, :19] = 1
    run(main, np.int32([130, 192, 280]), visits)
    assert_array_equal(visits, expected)


# ---- Products ----

FLOAT4 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float4_e2m1fn"])
@pytest.mark.targets("reference", "950", "sm_90")
def test_a_scaled_product_takes_its_scales_from_the_slice(run, random, dtype):
    @T.prim_func
    def main(
        A: T.Tensor((16, 256), dtype),
        B: T.Tensor((24, 256), dtype),
        Scales: T.Tensor((40, 4), "uint16"),
        C: T.Tensor((16, 24)),
    ):
        with T.Kernel(1):
            a, b, scales = T.alloc_l0a((16, 128), dtype), T.alloc_l1(B.shape, dtype), T.alloc_l1((40, 4), "uint16")
            of_a, c = T.alloc_l0a_sf(a), T.alloc_l0c(C.shape, "float32")
            T.copy(B, b)
            T.copy(Scales, scales)
            for k in range(2):
                T.copy(A[0, 128 * k], a)
                T.copy(scales[0, 2 * k], of_a)
                part, of_part = b[:, 128 * k : 128 * k + 128], scales[16:, 2 * k : 2 * k + 2]
                T.gemm_blockscaled(a, part, c, of_a, of_part, transpose_B=True, clear_accum=k == 0)
            T.copy(c, C)

    codes, scales = random.integers(0, 16, (40, 256), np.uint8), random.integers(125, 130, (40, 8), np.uint8)
    both = codes[:, ::2] | codes[:, 1::2] << 4 if "4_e2" in dtype else FLOAT4[codes].astype(ml_dtypes.float8_e4m3fn)
    values = FLOAT4[codes] * (2.0 ** (scales - 127.0)).repeat(32, 1)
    assert_array_equal(run(main, both[:16], both[16:], scales.view(np.uint16), out_idx=3), values[:16] @ values[16:].T)
    assert ("asc_mmad_mx" in run.kernel.get_kernel_source()) == (run.name == "950")


@pytest.mark.targets("reference", "950")
@pytest.mark.parametrize(
    ("m", "k", "n", "dtype"),
    [(40, 96, 24, "float8_e4m3fn"), (256, 512, 288, "float8_e4m3fn"), (48, 128, 64, "float4_e2m1fn")],
    ids=["ragged", "cut", "across"],
)
def test_a_scaled_product_whose_right_operand_runs_across_k(run, random, m, k, n, dtype):
    @T.prim_func
    def main(A: T.Tensor((m, k), "float8_e5m2"), B: T.Tensor((k, n), dtype), S: T.Tensor((m + n, k // 32), "uint8")):
        C = T.empty((m, n), "float32")
        with T.Kernel(1):
            a, b, c = T.alloc_l1(A.shape, A.dtype), T.alloc_l1(B.shape, dtype), T.alloc_l0c(C.shape, "float32")
            scales = T.alloc_l1(S.shape, "uint8")
            T.copy(A, a)
            T.copy(B, b)
            T.copy(S, scales)
            T.gemm_blockscaled(a, b, c, scales[:m, :], scales[m:, :], clear_accum=True)
            T.copy(c, C)
        return C

    codes, scales = random.integers(0, 16, (m + n, k), np.uint8), random.integers(126, 129, (m + n, k // 32), np.uint8)
    scales[1, 2] = 255
    across = codes[m:].T
    b = across[:, ::2] | across[:, 1::2] << 4 if "4_e2" in dtype else FLOAT4[across].astype(ml_dtypes.float8_e4m3fn)
    values = FLOAT4[codes] * np.where(scales == 255, np.nan, 2.0 ** (scales - 127.0)).repeat(32, 1)
    result = run(main, FLOAT4[codes[:m]].astype(ml_dtypes.float8_e5m2), np.ascontiguousarray(b), scales)
    assert_array_equal(result, values[:m] @ values[m:].T)


@only_950
def test_registers_convert_to_four_bits_and_back(run):
    @T.prim_func
    def main(X: T.Tensor((128,), "bfloat16"), Y: T.Tensor((128,), "float4_e2m1fn")):
        with T.Kernel(1):
            x, y = T.alloc_shared(128, "bfloat16"), T.alloc_shared(128, "float4_e2m1fn")
            T.copy(X, x)
            with T.SimdVF():
                S.vsts(y[0], S.vcvt(S.vld(x[0]), "float4_e2m1fn"), dist="PK4_B32")
                S.vsts(x[0], S.vcvt(S.vld(y[0], "UNPK4_B8"), "bfloat16"))
            T.copy(y, Y)
            T.copy(x, X)

    x = (np.arange(-64, 64) / 8).astype(ml_dtypes.bfloat16)
    expected = x.clip(-6, 6).astype(np.float32).astype(ml_dtypes.float4_e2m1fn)
    codes = expected.view(np.uint8)
    assert_array_equal(run(main, x, out_idx=1), codes[::2] | codes[1::2] << 4)
    assert_array_equal(x.astype(np.float32), expected.astype(np.float32))


@only_950
def test_the_hf32_mode_lasts_until_it_is_changed(run):
    @T.prim_func
    def main(A: T.Tensor((16, 16)), One: T.Tensor((16, 16)), C: T.Tensor((3, 16, 16))):
        with T.Kernel(1):
            a, one, c = (
                T.alloc_l1((16, 16), "float32"),
                T.alloc_l1((16, 16), "float32"),
                T.alloc_l0c((16, 16), "float32"),
            )
            T.copy(A, a)
            T.copy(One, one)
            for k in range(3):
                T.gemm(a, one, c, transpose_B=True, clear_accum=True)
                T.copy(c, C[k, 0, 0])
                if k:
                    T.set_hf32_mode("nearest_even")
                else:
                    T.set_hf32_mode("nearest_zero")

    tie = np.full((16, 16), 1 + 3 / 4096, np.float32)
    assert (4096 * run(main, tie, np.eye(16, dtype=np.float32), out_idx=2)[:, 0, 0]).tolist() == [4099, 4098, 4100]


def test_a_product_of_run_time_extents(run, random):
    @T.prim_func
    def main(A: T.Tensor((32, 64), "float16"), m: T.int32, k: T.int32, C: T.Tensor((32, 32))):
        with T.Kernel(1):
            a, c = T.alloc_l0a((32, 64), "float16"), T.alloc_l0c((32, 32), "float32")
            T.copy(A, a)
            T.fill(c, 7)
            T.gemm(a[0:m, 0:k], a[:, 0:k], c[0:m, :], transpose_B=True)
            T.copy(c, C)

    a, expected = integers(random, 32, 64), np.full((32, 32), 7.0)
    expected[:5] += a[:5, :40] @ a[:, :40].T
    assert_array_equal(run(main, a.astype(np.float16), 5, 40, out_idx=3), expected)


# ---- The author's own sync ----

MANUAL = {"tl.enable_auto_schedule": False}


@only_950
def test_blocks_take_turns_between_barriers(run, random):
    """The last block goes first, which no order of running them one by one would give by chance."""

    @T.prim_func
    def main(A: T.Tensor((3, 16, 16), "float16"), C: T.Tensor((16, 16))):
        with T.Kernel(3) as block:
            a, c = T.alloc_l1((16, 16), "float16"), T.alloc_l0c((16, 16), "float32")
            T.copy(A[block, 0, 0], a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            if block != 2:
                T.set_atomic("add")
            with T.PerCoreTask():
                for turn in range(3):
                    if block == 2 - turn:
                        T.copy(c, C)
                    T.ascend_sync_inter_arrive("PIPE_FIX", 0)
                    T.ascend_sync_inter_wait("PIPE_FIX", 0)

    a = integers(random, 3, 16, 16)
    assert_array_equal(run(main, a.astype(np.float16), out_idx=1), (a @ a.transpose(0, 2, 1)).sum(0))


@only_950
def test_a_barrier_that_a_block_misses_is_a_deadlock(run):
    @T.prim_func
    def main(X: T.Tensor((2,))):
        with T.Kernel(2) as block:
            X[block] = 1
            if block:
                T.ascend_sync_inter_arrive("PIPE_MTE3", 0)
                T.ascend_sync_inter_wait("PIPE_MTE3", 0)

    with pytest.raises(tilewright.LaunchError, match=r"not every core reaches this barrier|deadlock"):
        run(main, out_idx=0)


@pytest.mark.parametrize("configs", [{}, MANUAL], ids=["automatic", "manual"])
@only_950
def test_flags_and_mutexes_are_kept_only_when_scheduling_is_manual(run, random, configs):
    @T.prim_func
    def main(X: T.Tensor((4, 64)), Y: T.Tensor((4, 64))):
        with T.Kernel(1):
            x = T.alloc_shared((2, 64), "float32")
            for i in range(4):
                T.ascend_get_buf("PIPE_MTE2", i % 2)
                T.copy(X[i, :], x[i % 2, :])
                T.ascend_rls_buf("PIPE_MTE2", i % 2)
                T.ascend_set_flag("MTE2_MTE3", i % 2)
                T.ascend_wait_flag("MTE2_MTE3", i % 2)
                T.ascend_get_buf("PIPE_MTE3", i % 2)
                T.copy(x[i % 2, :], Y[i, :])
                T.ascend_rls_buf("PIPE_MTE3", i % 2)

    x = integers(random, 4, 64)
    assert_array_equal(run(main, x, out_idx=1, pass_configs=configs), x)
    for line in ("unlock i % 2 pipe=vector_mte3", "signal i % 2 from=vector_mte2 to=vector_mte3"):
        assert (line in run.kernel.get_ir()) == bool(configs)


@only_950
def test_streams_pass_halves_directly_under_flags_for_each_core(run, random):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), Out: T.Tensor((32, 32))):
        with T.Kernel(1):
            a, c = T.alloc_l1((32, 32), "float16"), T.alloc_l0c((32, 32), "float32")
            wide, narrow = T.alloc_shared((16, 32), "float32"), T.alloc_shared((16, 32), "float16")
            with T.Vector() as sid:
                T.ascend_cross_core_wait_flag(4, "PIPE_V", 3)
                with T.SimtVF():
                    for i, j in T.Parallel(16, 32):
                        narrow[i, j] = T.clamp(wide[i, j], -2, 2) + sid
                T.dual_copy(narrow, a)
                T.ascend_cross_core_set_flag(4, "PIPE_MTE3", 5)
            with T.Cube():
                T.copy(A, a)
                T.gemm(a, a, c, transpose_B=True, clear_accum=True)
                T.dual_copy(c, wide)
                for core in range(2):
                    T.ascend_cross_core_set_flag(4, "PIPE_FIX", 3 + 16 * core)
                for core in range(2):
                    T.ascend_cross_core_wait_flag(4, "PIPE_MTE1", 5 + 16 * core)
                T.gemm(a, a, c, transpose_B=True, clear_accum=True)
                T.copy(c, Out)

    a = integers(random, 32, 32)
    second = (a @ a.T).clip(-2, 2) + np.arange(32)[:, None] // 16
    assert_array_equal(run(main, a.astype(np.float16), out_idx=1), second @ second.T)


# ---- What transfers leave alone, and see ----


@only_950
def test_a_load_to_l1_clears_tails_but_not_absent_matrices(run, random):
    @T.prim_func
    def main(X: T.Tensor((1, 10, 16), "float16"), Y: T.Tensor((2, 16, 16), "float16")):
        with T.Kernel(1):
            x = T.alloc_l1((2, 16, 16), "float16")
            T.copy(Y, x)
            T.copy(X[0:2, 0:16, :], x)
            T.copy(x, Y)

    x, y = integers(random, 1, 10, 16, dtype=np.float16), np.full((2, 16, 16), 9, np.float16)
    run(main, x, y)
    assert_array_equal(y, [np.pad(x[0], [(0, 6), (0, 0)]), np.full((16, 16), 9)])


def test_a_tensor_gets_fractals_as_they_lie(run, random):
    @T.prim_func
    def main(X: T.Tensor((4, 32)), Y: T.Tensor((4, 32))):
        with T.Kernel(1):
            x, fractals = T.alloc_shared((4, 32), "float32"), T.alloc_shared((4, 32), "float32")
            T.annotate_layout({fractals: tilewright.layout.make_ascend_compact_nz_layout(fractals)})
            T.copy(X, x)
            T.copy(x, fractals)
            T.copy(fractals, Y)

    x = integers(random, 4, 32)
    assert_array_equal(run(main, x, out_idx=1).ravel(), x.reshape(4, 4, 8).transpose(1, 0, 2).ravel())


def test_a_tile_is_first_written_through_a_narrower_view(run):
    @T.prim_func
    def main(Y: T.Tensor((4,), "uint16")):
        with T.Kernel(1):
            words = T.alloc_shared(4, "uint16")
            parts = T.view(words, (8,), dtype="uint8")
            for i in range(8):
                parts[i] = i
            T.copy(words, Y)

    assert run(main, out_idx=0).view(np.uint8).tolist() == list(range(8))
