"""The A2 dialect. Many of these kernels are silently wrong under TileLang's own A2 compiler; on the simulator, a pass
also means that there was no race, no deadlock and no read of memory that was never written."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.targets("reference", "a2")
everywhere = pytest.mark.targets("reference", "a2", "sm_90", "gpu")


def integers(random, *shape, dtype=np.float32):
    return random.integers(-4, 5, shape).astype(dtype)


def on_tiles(body, x, dtype=None):
    """A kernel that runs `body(y, x)` on two Vector cores, with both tiles in UB and `y` zero at first."""

    @tilewright.jit
    def main(X: T.Tensor(x.shape, x.dtype)):
        Y = T.empty(x.shape, dtype or x.dtype)
        with T.Kernel(1, threads=2, is_npu=True):
            source, result = T.alloc_ub(X.shape, X.dtype), T.alloc_ub(Y.shape, Y.dtype)
            T.copy(X, source)
            T.tile.clear(result)
            T.macro(body)(result, source)
            T.copy(result, Y)
        return Y

    return main


def ub(shape, dtype="float32"):
    return T.alloc_ub(shape, dtype)


# ---- Vector calls, on a tile of (7, 64) ----


def small_operands(y, x):
    rows, columns = ub(7), ub((1, 64))
    T.reduce_max(x, rows)
    T.reduce_sum(x, columns, dim=0)
    T.tile.sub(y, x, rows)
    T.tile.mul(y, y, columns)
    T.tile.add(y, y, x[2, 5])


def other_shapes_are_flat(y, x):
    larger = ub((32, 16))
    T.tile.createvecindex(larger, 3)
    T.tile.add(y, x, larger)


def slices_keep_their_strides(y, x):
    T.tile.mul(y[1:5, 8:24], x[2:6, 32:48], 2)
    T.copy(x[0:3, 0:8], y[4:7, 56:64])


def an_operand_that_overlaps_is_read_first(y, x):
    T.copy(x, y)
    T.tile.add(y[1:7, :], y[0:6, :], y[1:7, :])


def row_by_row(y, x):
    for i in range(1, 7):
        T.tile.add(y[i, :], y[i - 1, :], x[i, :])
        T.tile.axpy(y[i, :], x[0, :], i)


def broadcasts(y, x):
    square, vector = ub((8, 8)), ub(8)
    T.copy(x[0, 0], vector)
    T.tile.broadcast(square, vector)
    T.copy(square[0:7, :], y[:, 0:8])
    T.tile.broadcast(square, vector, axis=1)
    T.copy(square[0:7, :], y[:, 8:16])


def masks(y, x):
    above, below = ub(7 * 64, "uint8"), ub(7 * 8, "uint8")
    T.tile.compare(above, x, -2, "GT")
    T.tile.compare(below, x, 3, "LT")
    T.tile.bitwise_and(below, below, above)
    T.tile.select(y, below, x, 9, "VSEL_TENSOR_SCALAR_MODE")


def gathers(y, x):
    offsets = ub((7, 64), "int32")
    T.tile.arith_progression(offsets, 4 * 447, -4, 448)
    T.tile.gather(x, x, offsets, 0)
    T.tile.gather_mask(y, x, "P1010")


def real_shapes(y, x):
    sums = ub(8)
    T.tile.fill(sums, 1)
    T.reduce_sum(x, sums, real_shape=[5, 20])
    T.copy(x, y)
    T.copy(sums, y[0, 0])


def any_parallel_body(y, x):
    for i, j in T.Parallel(7, 24):
        y[i, j] = T.abs(x[i, 2 * j] - x[6 - i, j]) if j <= 3 * i else -1


def reductions_of_both_halves(y, x):
    columns, total = ub(64), ub(1)
    T.reduce_max(x, columns, dim=0)
    T.reduce_sum(columns, total)
    T.tile.fill(y, total)


def two_shapes_at_one_address(y, x):
    flat, square = ub(64), ub((4, 16))
    T.annotate_address({flat: 4096, square: 4096})
    T.copy(x[3, :], flat)
    T.copy(square, y[0:4, 0:16])


def twins_that_are_both_written(y, x):
    whole, halves = ub((4, 64)), ub((2, 2, 64))
    T.annotate_address({whole: 0, halves: 0})
    T.copy(x[0:4, :], whole)
    T.tile.mul(halves[1, :, :], halves[1, :, :], 2)
    T.copy(whole, y[0:4, :])


def reductions_by_block_and_by_repeat(y, x):
    T.tile.block_reduce_max(y[0, :], x, 2, 20, 1, 2, 16)
    T.tile.wholereducesum(y[1, :], x, 10, 3, 2, 1, 8)
    T.tile.wholereducemin(y[2, :], x, 64, 7, 1, 1, 8, "ORDER_ONLY_VALUE")
    T.tile.sum_experiment(y[3, :], x, [7, 64, 5])
    T.tile.reduce_sum_experiment(y[4, :], x, 100)
    T.tile.reduce_sum_mask_experiment(y[5, :], x, 2, 3, 1)


def blocks_by_offset_and_by_bit(y, x):
    offsets, pattern = ub(8, "int32"), ub(8, "uint32")
    T.tile.arith_progression(offsets, 7 * 32, -32, 8)
    T.tile.gatherb(y, x, offsets, 1, 1, 8)
    T.tile.fill(pattern, 5)
    T.tile.gathermask_experiment(y[1, :], x, pattern, True, 3, [1, 7, 8, 0], 0)
    T.tile.fill_experiment(y[2:4, :], 9, [3, 0], 2, 1, 8)


def placed(*parts):
    y = np.zeros((7, 64))
    for index, values in parts:
        y[index] = values
    return y


ROW, COLUMN, at = np.arange(7)[:, None], np.arange(24), np.s_
VECTOR_WORK = {
    small_operands: lambda x: (x - x.max(1)[:, None]) * x.sum(0) + x[2, 5],
    other_shapes_are_flat: lambda x: x + np.arange(3, 451).reshape(7, 64),
    slices_keep_their_strides: lambda x: placed((at[1:5, 8:24], 2 * x[2:6, 32:48]), (at[4:, 56:], x[:3, :8])),
    an_operand_that_overlaps_is_read_first: lambda x: x + placed((at[1:], x[:6])),
    row_by_row: lambda x: placed((at[1:], (x + ROW * x[0])[1:].cumsum(0))),
    broadcasts: lambda x: placed((at[:, :8], x[0, :8]), (at[:, 8:16], x[0, :7, None])),
    masks: lambda x: np.where((x > -2) & (x < 3), x, 9),
    gathers: lambda x: np.pad(x.ravel()[::-1][1::2], (0, 224)).reshape(7, 64),
    real_shapes: lambda x: placed((at[:], x), (at[0, :8], 1), (at[0, :5], x[:5, :20].sum(1))),
    any_parallel_body: lambda x: placed((at[:, :24], np.where(COLUMN <= 3 * ROW, abs(x[:, :48:2] - x[::-1, :24]), -1))),
    two_shapes_at_one_address: lambda x: placed((at[:4, :16], x[3].reshape(4, 16))),
    reductions_by_block_and_by_repeat: lambda x: placed(
        (at[0, :16], [x[r, 16 * b :][: [8, 8, 4][b]].max() if b < 3 else 0 for r in (0, 2) for b in range(8)]),
        (at[1, :6:2], x[:3, :10].sum(1)),
        (at[2:4, :7], [x.min(1), x[:, :5].sum(1)]),
        (at[4:6, 0], [x.ravel()[:100].sum(), x[0, [0, 1, 8, 9, 16, 17]].sum()]),
    ),
    blocks_by_offset_and_by_bit: lambda x: placed(
        (at[0], x[0].reshape(8, 8)[::-1].ravel()), (at[1, :14], x[:, :3:2].ravel()), (at[2:4, :3], 9)
    ),
    twins_that_are_both_written: lambda x: placed((at[:2], x[:2]), (at[2:4], 2 * x[2:4])),
    reductions_of_both_halves: lambda x: placed((at[:], x.max(0).sum())),
}


@pytest.mark.parametrize("body", VECTOR_WORK)
def test_vector_work(run, random, body):
    x = integers(random, 7, 64)
    assert_array_equal(run(on_tiles(body, x), x), VECTOR_WORK[body](x))


FUNCTIONS = {
    "ln": np.log,
    "rsqrt": lambda x: x**-0.5,
    "reciprocal": np.reciprocal,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "relu": lambda x: x,
    "round": np.round,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(run, name):
    x = np.float32([0.25, 1.5, 2.5, 7])
    assert_allclose(run(on_tiles(calling(name), x), x), FUNCTIONS[name](x), rtol=1e-6)


def calling(name, *rest):
    def call(y, x):
        getattr(T.tile, name)(y, x, *rest)

    return call


@pytest.mark.parametrize(
    ("mode", "whole", "halves"),
    [
        ("CAST_RINT", [-2, 0, 2, 127], [2048, 2048, -2052, 4]),
        ("CAST_FLOOR", [-3, 0, 1, 127], [2048, 2048, -2052, 4]),
        ("CAST_CEIL", [-2, 1, 2, 127], [2050, 2050, -2050, 4]),
        ("CAST_TRUNC", [-2, 0, 1, 127], [2048, 2048, -2050, 4]),
        ("CAST_ROUND", [-3, 1, 2, 127], [2048, 2050, -2052, 4]),
        ("CAST_ODD", None, [2050, 2050, -2050, 4]),
    ],
)
def test_a_cast_rounds_as_it_is_told(run, mode, whole, halves):
    x = np.float32([2048.5, 2049, -2051.5, 4])
    assert run(on_tiles(calling("cast", mode, 4), x, "float16"), x).tolist() == halves
    if whole:
        x = np.float16([-2.5, 0.5, 1.75, 300])
        assert run(on_tiles(calling("cast", mode, 4), x, "int8"), x).tolist() == whole


def test_a_copy_to_integers_rounds_and_a_view_keeps_bits(run):
    def body(y, x):
        bits = ub(4, "int32")
        T.copy(x[0:4], y[0:4])
        T.reinterpretcast(bits, x, "int32_t")
        T.tile.bitwise_rshift(y[8:12], bits, 23)

    x = np.float32([0.5, 1.5, 2.75, 4] + [0] * 12)
    assert run(on_tiles(body, x, "int32"), x).tolist() == [0, 2, 3, 4, 0, 0, 0, 0, 126, 127, 128, 129, 0, 0, 0, 0]


@pytest.mark.parametrize("is_used_first", [False, True])
def test_a_mask_is_bits_lowest_first(run, random, is_used_first):
    def body(y, x):
        mask = ub(8, "uint8")
        if is_used_first:
            T.tile.fill(mask, 255)
        T.tile.compare(mask, x, 0, "GE")
        T.copy(mask, y[0:8])

    x = integers(random, 64)
    assert_array_equal(run(on_tiles(body, x, "uint8"), x)[:8], np.packbits(x >= 0, bitorder="little"))


def test_sorting(run, random):
    def body(y, x):
        first, second = ub(8), ub(8)
        T.tile.topk(first, x, 4, 20)
        T.tile.sort(second, x[24:28], 4)
        T.tile.merge_sort(y, first, second)

    x = random.permutation(32).astype(np.float32)
    pairs = sorted([(value, i) for i, value in enumerate(x[:20])])[-4:] + [(v, i) for i, v in enumerate(x[24:28])]
    assert_array_equal(run(on_tiles(body, x), x)[:16], np.ravel(sorted(pairs, reverse=True)))


def test_sorting_by_groups_and_the_lane_of_a_maximum(run, random):
    def body(y, x):
        indices = ub(64, "int32")
        T.tile.createvecindex(indices, 100)
        T.tile.sort32(y[0:128], x[0:64], indices)
        T.tile.wholereducemax(y[128:], x, 32, 2, 1, 1, 4)

    x = integers(random, 136)
    y, groups = run(on_tiles(body, x), x), x[:64].reshape(2, 32)
    order = np.argsort(-groups, kind="stable")
    assert_array_equal(y[:132:2], [*np.take_along_axis(groups, order, 1).flat, *groups.max(1)])
    assert_array_equal(y[1:132:2].view(np.int32), [*(order + np.c_[[100, 132]]).flat, *order[:, 0]])


def test_a_long_sum_of_halves_leaves_its_source(run, random):
    def body(y, x):
        sums = ub(2, "float16")
        T.reduce_sum(x, sums)
        T.tile.add(y, x, sums)

    x = integers(random, 2, 320, dtype=np.float16)
    assert_array_equal(run(on_tiles(body, x), x), x + x.sum(1)[:, None])


def test_a_name_rebound_in_a_block_returns_to_its_outer_value(run):
    def body(y, x):
        offset = 1
        for i in range(2):
            offset = offset + i
            y[i] = offset
        y[2] = offset

    x = np.zeros(8, np.int32)
    assert run(on_tiles(body, x), x)[:3].tolist() == [1, 2, 1]


# ---- Copies ----


@everywhere
def test_copies_of_three_axes_tails_and_heads(run, random):
    @T.prim_func
    def main(X: T.Tensor((3, 5, 2, 16), "float32"), Y: T.Tensor((2, 3, 8, 16), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            tile = ub((3, 8, 16))
            T.copy(X[:, 0:8, vid, :], tile, pad_value=-7)
            T.copy(tile, Y[vid, 0, 0, 0])

    x = integers(random, 3, 5, 2, 16)
    expected = np.pad(x.transpose(2, 0, 1, 3), [(0, 0), (0, 0), (0, 3), (0, 0)], constant_values=-7)
    assert_array_equal(run(main, x.ravel(), out_idx=1), expected)


@pytest.mark.parametrize(("dtype", "sums"), [("float16", "float32"), ("int8", "int32"), ("float32", "float32")])
def test_a_wide_product_with_tails_in_both_slots(run, random, dtype, sums):
    """The second block's tile lies wholly outside the tensors, and must leave them alone."""

    @T.prim_func
    def main(A: T.Tensor((20, 200), dtype), B: T.Tensor((200, 256), dtype), C: T.Tensor((20, 256), sums)):
        with T.Kernel(2, is_npu=True) as (cid, _):
            a, b = T.alloc_L1((2, 32, 160), dtype), T.alloc_L1((2, 160, 256), dtype)
            c = T.alloc_L0C((32, 256), sums)
            for k in range(2):
                T.copy(A[cid * 32, k * 160], a[k, :, :])
                T.copy(B[k * 160, 0], b[k, :, :])
                T.gemm_v0(a[k, :, :], b[k, :, :], c, init=k == 0)
            T.copy(c, C[cid * 32, 0], enable_relu=True)

    a, b = integers(random, 20, 200), integers(random, 200, 256)
    assert_array_equal(run(main, a.astype(dtype), b.astype(dtype), out_idx=2), (a @ b).clip(0))


# ---- Direct copies between the cores ----


@everywhere
@pytest.mark.parametrize("trips", [0, 1, 5])
def test_direct_copies_in_a_pipeline_of_any_length(run, random, trips):
    @T.prim_func
    def main(A: T.Tensor((5, 32, 32), "float16"), count: T.int32, Out: T.Tensor((100, 30, 32), "float32")):
        with T.Kernel(3, threads=2, is_npu=True) as cid:
            a, c = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32")
            first, second, total = ub((32, 32)), ub((32, 32)), ub((32, 32))
            T.tile.fill(total, cid)
            for k in T.Pipelined(count, num_stages=2):
                T.copy(A[k, 0, 0], a)
                T.gemm_v0(a, a, c, init=True)
                T.copy(c, first)
                T.copy(c, second)
                T.tile.add(total, total, first)
                T.gemm_v0(a, a, c, transpose_B=True, init=True)
                T.copy(c[0:16, :], first[16:32, :])
                if k % 2:
                    T.tile.add(total, total, first)
                T.tile.add(total, total, second[3, 4])
            T.copy(total, Out[cid, 0:30, :])

    a, total = integers(random, 5, 32, 32), np.zeros((32, 32))
    for k, tile in enumerate(a[:trips]):
        square = tile @ tile
        total += square + k % 2 * np.concatenate([square[:16], (tile @ tile.T)[:16]]) + square[3, 4]
    assert_array_equal(run(main, a.astype(np.float16), trips, out_idx=-1)[:3], [total[:30] + i for i in range(3)])


@everywhere
def test_a_product_may_come_before_the_lines_that_fill_its_operand(run, random):
    @tilewright.jit
    def main(A: T.Tensor((40, 16), "float16"), Rows: T.Tensor((2, 16), "int32")):
        Out = T.empty((2, 16, 16), "float32")
        with T.Kernel(1, threads=2, is_npu=True):
            a, c = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            rows, row = T.alloc_shared(16, "int32"), T.alloc_shared(16, "float16")
            for k in range(2):
                T.gemm_v0(a, a, c, init=True)
                T.copy(c, Out[k, 0, 0])
                T.copy(Rows[k, :], rows)
                for i in range(16):
                    T.copy(A[rows[i], :], row)
                    T.copy(row, a[i, :])
        return Out

    a, rows = integers(random, 40, 16), random.integers(0, 40, (2, 16), np.int32)
    assert_array_equal(run(main, a.astype(np.float16), rows), a[rows] @ a[rows])


# ---- Streams ----


@pytest.mark.parametrize("flags", ["by hand", "automatic"])
def test_cube_text_then_vector_text(run, random, flags):
    """Each core's loop is written whole. One tensor is reused, and nothing but our flags holds its writer back."""
    by_hand = flags == "by hand"

    @T.prim_func
    def main(
        A: T.Tensor((6, 32, 32), "float16"),
        Doubled: T.Tensor((2, 32, 32), "float16"),
        Product: T.Tensor((2, 32, 32), "float32"),
        Out: T.Tensor((2, 32, 32), "float32"),
    ):
        with T.Kernel(2, is_npu=True) as (cid, vid):
            a, c = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32")
            half, part, total = ub((16, 32), "float16"), ub((16, 32)), ub((16, 32))
            steps = T.alloc_var("int32", 4)
            steps += 2 * cid
            with T.Scope("C"):
                for _ in range(steps):
                    if by_hand:
                        T.wait_cross_flag(0)
                    T.copy(Doubled[cid, 0, 0], a)
                    T.gemm_v0(a, a, c, init=True)
                    T.copy(c, Product[cid, 0, 0])
                    if by_hand:
                        T.set_cross_flag("FIX", 1)
            with T.Scope("V"):
                T.tile.fill(total, 0)
                for k in range(steps):
                    T.copy(A[k, vid * 16, 0], half)
                    T.tile.add(half, half, half)
                    T.copy(half, Doubled[cid, vid * 16, 0])
                    if by_hand:
                        T.set_cross_flag("MTE3", 0)
                        T.wait_cross_flag(1)
                    T.copy(Product[cid, vid * 16, 0], part)
                    T.tile.add(total, total, part)
                T.copy(total, Out[cid, vid * 16, 0])

    a = integers(random, 6, 32, 32)
    kernel = tilewright.compile(main, out_idx=-1, workspace_idx=[1, 2], target=run.target)
    assert_array_equal(kernel(a.astype(np.float16)), [4 * (a @ a)[:steps].sum(0) for steps in (4, 6)])


def test_a_writer_waits_for_its_reader_through_nested_loops_and_branches(run, random):
    @T.prim_func
    def main(A: T.Tensor((6, 16, 16), "float16"), Relay: T.Tensor((16, 16), "float32"), Out: T.Tensor((16, 16))):
        with T.Kernel(2, is_npu=True) as (cid, vid):
            a, c = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float32")
            part, total = ub((8, 16)), ub((8, 16))
            if cid == 1:
                for i, j in T.grid(2, 3):
                    T.copy(A[3 * i + j, 0, 0], a)
                    T.gemm_v0(a, a, c, init=True)
                    T.copy(c, Relay)
            T.tile.fill(total, 0)
            if cid == 1:
                for _ in range(6):
                    T.copy(Relay[vid * 8, 0], part)
                    T.tile.add(total, total, part)
                T.copy(total, Out[vid * 8, 0])

    a = integers(random, 6, 16, 16)
    assert_array_equal(run(main, a.astype(np.float16), out_idx=[1, 2])[1], (a @ a).sum(0))


def test_a_tensor_that_is_read_and_then_overwritten(run, random):
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), Relay: T.Tensor((16, 16), "float16")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, c, part = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float32"), ub((8, 16), "float16")
            T.copy(A, a)
            T.gemm_v0(a, a, c, init=True)
            T.copy(c, Relay)
            T.copy(Relay[vid * 8, 0], part)
            T.copy(part, A[vid * 8, 0])

    a = integers(random, 16, 16, dtype=np.float16)
    expected = a @ a
    run(main, a, out_idx=1)
    assert_array_equal(a, expected)


def test_a_cube_core_with_its_own_flags(run, random):
    @T.prim_func
    def main(A: T.Tensor((32, 64), "float16"), B: T.Tensor((48, 64), "float16"), C: T.Tensor((32, 48), "float32")):
        with T.Kernel(1, is_npu=True), T.Scope("C"):
            a, b = T.alloc_L1((32, 64), "float16"), T.alloc_L1((48, 64), "float16")
            left, right = T.alloc_L0A((2, 32, 32), "float16"), T.alloc_L0B((2, 32, 48), "float16")
            c = T.alloc_L0C((32, 48), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.set_flag("MTE2", "MTE1", 0)
            T.wait_flag("MTE2", "MTE1", 0)
            for k in range(2):
                T.copy(a[0, 32 * k], left[k, :, :])
                T.copy(b[0, 32 * k], right[k, :, :], transpose=True)
                T.set_flag("mte1", "m", k)
                T.wait_flag("mte1", "m", k)
                T.mma(left[k, :, :], right[k, :, :], c, init=k == 0)
            T.barrier_all()
            T.copy(c, C)

    a, b = integers(random, 32, 64, dtype=np.float16), integers(random, 48, 64, dtype=np.float16)
    assert_array_equal(run(main, a, b, out_idx=2), a @ b.T)


@pytest.mark.parametrize("direction", [0, 1])
def test_a_swizzle_visits_each_tile_once(run, direction):
    @T.prim_func
    def main(Order: T.Tensor((35,), "int32")):
        with T.Kernel(35, threads=1, is_npu=True) as cid:
            Order[cid] = T.use_swizzle(cid, 5 * 16, 7 * 16, 16, 16, 16, off=3, dir=direction)

    order = run(main, out_idx=0).tolist()
    assert sorted(order) == list(range(35)) and order[:4] == [[0, 7, 14, 1], [0, 1, 2, 7]][direction]


@pytest.mark.parametrize("mode", [None, 0, 1], ids=["all", "of a kind", "pair"])
def test_cores_see_what_others_wrote_before_a_barrier(run, random, mode):
    @T.prim_func
    def main(X: T.Tensor((6, 8)), Relay: T.Tensor((6, 8)), Y: T.Tensor((6, 8))):
        with T.Kernel(3, is_npu=True) as (cid, vid):
            row, own = ub(8), 2 * cid + vid
            T.copy(X[own, :], row)
            T.copy(row, Relay[own, :])
            if mode is None:
                T.sync_all()
            else:
                T.set_cross_flag("MTE3", 7, mode)
                T.wait_cross_flag(7)
            T.copy(Relay[own ^ 1 if mode else 5 - own, :], row)
            T.copy(row, Y[own, :])

    x = integers(random, 6, 8)
    assert_array_equal(run(main, x, out_idx=[1, 2])[1], x[np.arange(6) ^ 1] if mode else x[::-1])


# ---- The rest ----


def test_a_scale_applies_to_casts_from_int32_to_half(run):
    def body(y, x):
        T.set_deq_scale(T.float16(0.25))
        T.tile.cast(y, x, "CAST_NONE", 16)

    x = np.arange(16, dtype=np.int32) * 10000
    assert_array_equal(run(on_tiles(body, x, "float16"), x), (x / 4).astype(np.float16))


def test_printing(run, capfd):
    @T.prim_func
    def main(X: T.Tensor((2, 8), "int16")):
        T.printf("before\n")
        with T.Kernel(1, threads=1, is_npu=True) as cid:
            x = ub((2, 8), "int16")
            T.copy(X, x)
            T.printf("%s: 100%% of %3d, %.2f and %#x\n", "%d", cid - 1, 0.5, x[1, 7])
            T.dump_tensor(x, 7, 10, (2, 8))

    run(main, np.arange(16, dtype=np.int16).reshape(2, 8))
    ctypes.CDLL(None).fflush(None)
    lines = ["before", "%d: 100% of -1, 0.500000 and f", "x: desc=7, dtype=int16", " 0 1 2 3 4 5 6 7", " 8 9"]
    assert capfd.readouterr().out.splitlines() == lines


def test_a_gather_whose_table_and_offsets_both_have_versions(run, random):
    @T.prim_func
    def main(X: T.Tensor((8, 64)), Offsets: T.Tensor((8, 64), "int32"), Y: T.Tensor((8, 64))):
        with T.Kernel(1, threads=1, is_npu=True):
            x, offsets, y = ub(64), ub(64, "int32"), ub(64)
            for i in T.Pipelined(8, num_stages=2):
                T.copy(X[i, :], x)
                T.copy(Offsets[i, :], offsets)
                y[0] = x[offsets[0] // 4]
                T.tile.gather(y[8:], x, offsets, 0)
                T.tile.fill(y[:8], y[0])
                T.copy(y, Y[i, :])

    x, chosen = integers(random, 8, 64), random.integers(0, 64, (8, 64), np.int32)
    expected = np.take_along_axis(x, chosen[:, [0] * 8 + list(range(56))], 1)
    assert_array_equal(run(main, x, 4 * chosen, out_idx=2), expected)
