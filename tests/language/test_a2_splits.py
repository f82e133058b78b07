"""What TileLang's A2 passes get silently wrong when they split a kernel between cores, order it and place its tiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_a2 import integers, ub

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.targets("reference", "a2")


def cube_tiles():
    return T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float32")


@T.macro
def square(source, a, c):
    T.copy(source, a)
    T.gemm_v0(a, a, c, init=True)


# ---- The split between two Vector cores, of the first 15 rows of a product ----


def a_bias_for_each_column(y, x, X):
    bias = ub((1, 16))
    T.copy(X[0:1, :], bias)
    T.tile.add(y, x, bias)


def row_numbers_as_values(y, x, X):
    for i, j in T.Parallel(15, 16):
        y[i, j] = x[i, j] if j <= i else -1


def row_numbers_of_a_serial_loop(y, x, X):
    for i in range(15):
        T.tile.add(y[i, :], x[i, :], i)


def a_leading_axis_of_stages(y, x, X):
    stages = ub((2, 15, 16))
    for k in range(2):
        T.tile.mul(stages[k, :, :], x, k + 1)
    T.tile.add(y, stages[0, :, :], stages[1, :, :])


def a_sum_down_the_columns(y, x, X):
    sums = ub((1, 16))
    T.reduce_sum(x, sums, dim=0)
    T.tile.sub(y, x, sums)


def calls_with_counts_of_their_own(y, x, X):
    halves, mask, ramp = ub((15, 16), "float16"), ub(30, "uint8"), ub((15, 16))
    T.tile.cast(halves, x, "CAST_RINT", 240)
    T.tile.cast(y, halves, "CAST_NONE", 240)
    T.tile.createvecindex(ramp, 0)
    T.tile.mul_add_dst(y, ramp, x)
    T.tile.compare(mask, x, 0, "GT")
    T.tile.select(y, mask, y, ramp, "VSEL_TENSOR_TENSOR_MODE")


def row_zero_alone(y, x, X):
    T.copy(x, y)
    T.tile.fill(y[0, :], 3)


ROW, RAMP = np.arange(15)[:, None], np.arange(240).reshape(15, 16)
SPLITS = {
    a_bias_for_each_column: lambda x, extra: x + extra[0],
    row_numbers_as_values: lambda x, _: np.where(np.arange(16) <= ROW, x, -1),
    row_numbers_of_a_serial_loop: lambda x, _: x + ROW,
    a_leading_axis_of_stages: lambda x, _: 3 * x,
    a_sum_down_the_columns: lambda x, _: x - x.sum(0),
    calls_with_counts_of_their_own: lambda x, _: np.where(x > 0, x + RAMP * x, RAMP),
    row_zero_alone: lambda x, _: np.where(ROW == 0, 3, x),
}


@pytest.mark.parametrize("body", SPLITS)
def test_a_split_keeps_the_meaning(run, random, body):
    """The result goes to one head of a (batch, sequence, head, width) tensor."""

    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), X: T.Tensor((2, 16)), Y: T.Tensor((1, 15, 2, 16))):
        with T.Kernel(2, threads=2, is_npu=True) as head:
            (a, c), x, y = cube_tiles(), ub((15, 16)), ub((15, 16))
            square(A, a, c)
            T.copy(c[0:15, :], x)
            T.macro(body)(y, x, X)
            T.copy(y, Y[0, :, head, :])

    a, extra = integers(random, 16, 16), integers(random, 2, 16)
    expected = SPLITS[body]((a @ a)[:15], extra)
    assert_array_equal(run(main, a.astype(np.float16), extra, out_idx=-1)[0], np.stack([expected] * 2, 1))


# ---- Workspaces ----


def test_direct_copies_when_the_author_has_split_the_rows(run, random):
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), Y: T.Tensor((16, 16))):
        with T.Kernel(1, is_npu=True) as (_, vid):
            (a, c), half, sums = cube_tiles(), ub((8, 16), "float16"), ub((8, 16))
            T.copy(A[8 * vid, 0], half)
            T.copy(half, a[8 * vid : 8 * vid + 8, :])
            T.gemm_v0(a, a, c, init=True)
            T.copy(c[8 * vid : 8 * vid + 8, :], sums)
            T.copy(sums, Y[8 * vid, 0])

    a = integers(random, 16, 16)
    assert_array_equal(run(main, a.astype(np.float16), out_idx=-1), a @ a)


def squares(count, steps=1, loops=1):
    @T.prim_func
    def main(A: T.Tensor((count, steps, 16, 16), "float16"), Y: T.Tensor((count, 16, 16))):
        with T.Kernel(count, threads=2, is_npu=True) as cid:
            (a, c), x, total = cube_tiles(), ub((16, 16)), ub((16, 16))
            T.tile.clear(total)
            for _ in T.Pipelined(2, num_stages=2):
                for _ in T.unroll(loops):
                    for k in T.Pipelined(steps, num_stages=3, cross_interval=2):
                        square(A[cid, k, :, :], a, c)
                        T.copy(c, x)
                        T.tile.add(total, total, x)
            T.copy(total, Y[cid, 0, 0])

    return main


def test_scratch_that_was_never_written_is_not_zero():
    @T.prim_func
    def main(Scratch: T.Tensor((8,)), Y: T.Tensor((8,))):
        with T.Kernel(1, threads=1, is_npu=True):
            T.copy(Scratch, Y)

    assert np.isnan(tilewright.compile(main, workspace_idx=0, out_idx=1, target="reference")()).all()


def test_a_workspace_does_not_grow_with_the_grid():
    kernels = [tilewright.compile(squares(count), target="ascend-a2") for count in (50, 5000)]
    sizes = {kernel.report()["kernels"][0]["workspace_bytes"] for kernel in kernels}
    assert len(sizes) == 1 and sizes != {0}


def test_nested_pipelines_whose_stages_do_not_divide_their_trips(run, random):
    a = integers(random, 1, 7, 16, 16)
    assert_array_equal(run(squares(1, 7, 2), a.astype(np.float16), out_idx=-1), 4 * (a @ a).sum(1))


def test_a_direct_copy_to_ub_alone(run, random):
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), Y: T.Tensor((16, 16))):
        with T.Kernel(1, is_npu=True) as (_, vid):
            (a, c), sums = cube_tiles(), ub((8, 16))
            square(A, a, c)
            T.copy(c[8 * vid : 8 * vid + 8, :], sums)
            T.copy(sums, Y[8 * vid, 0])

    a = integers(random, 16, 16)
    assert_array_equal(run(main, a.astype(np.float16), out_idx=-1), a @ a)


# ---- Sync ----


@pytest.mark.parametrize("rows", [16, 8], ids=["whole", "halves"])
def test_a_tensor_is_read_before_it_is_overwritten_in_each_iteration(run, rows):
    @T.prim_func
    def main(State: T.Tensor((16, 16), "float16"), Y: T.Tensor((3, 16, 16), "float16")):
        with T.Kernel(1, is_npu=True, **({"threads": 2} if rows == 16 else {})) as indices:
            (a, c), x, top = cube_tiles(), ub((rows, 16), "float16"), 0 if rows == 16 else 8 * indices[1]
            for k in range(3):
                square(State, a, c)
                T.copy(c, Y[k, :, :])
                T.copy(Y[k, top, 0], x)
                T.tile.add(x, x, x)
                T.copy(x, State[top, 0])

    one = np.eye(16, dtype=np.float16)
    assert_array_equal(run(main, one.copy(), out_idx=1), [one, 4 * one, 64 * one])


def test_an_old_value_is_saved_before_the_cube_replaces_it(run, random):
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), Y: T.Tensor((16, 16)), Old: T.Tensor((16, 16))):
        with T.Kernel(1, is_npu=True) as (_, vid):
            (a, c), x = cube_tiles(), ub((8, 16))
            T.copy(Y[8 * vid, 0], x)
            T.copy(x, Old[8 * vid, 0])
            square(A, a, c)
            T.copy(c, Y)

    y = integers(random, 16, 16)
    assert_array_equal(run(main, integers(random, 16, 16, dtype=np.float16), y.copy(), out_idx=2), y)


def test_a_reader_that_runs_one_slot_ahead_waits_for_the_whole_loop(run, random):
    @T.prim_func
    def main(A: T.Tensor((4, 16, 16), "float16"), workspace: T.Tensor((4, 16, 16)), Y: T.Tensor((4, 16, 16))):
        with T.Kernel(1, is_npu=True) as (_, vid):
            (a, c), x = cube_tiles(), ub((8, 16))
            for k in range(4):
                square(A[k, :, :], a, c)
                T.copy(c, workspace[k, :, :])
            for k in range(4):
                T.copy(workspace[k + 1, 8 * vid, 0], x)
                T.copy(x, Y[k, 8 * vid, 0])

    a = integers(random, 4, 16, 16)
    assert_array_equal(run(main, a.astype(np.float16), out_idx=[1, 2])[1][:3], (a @ a)[1:])


@pytest.mark.parametrize("is_reversed", [False, True], ids=["prefetch", "reversed"])
def test_a_reader_that_is_out_of_step_with_its_writer(run, random, is_reversed):
    @T.prim_func
    def main(A: T.Tensor((4, 16, 16), "float16"), workspace: T.Tensor((4, 16, 16)), Y: T.Tensor((4, 16, 16))):
        with T.Kernel(1, is_npu=True) as (_, vid):
            (a, c), x = cube_tiles(), ub((8, 16))
            for k in range(4 if is_reversed else 1):
                square(A[k, :, :], a, c)
                T.copy(c, workspace[3 - k if is_reversed else 0, :, :])
            for k in range(4):
                if not is_reversed and k < 3:
                    square(A[k + 1, :, :], a, c)
                    T.copy(c, workspace[(k + 1) % 2, :, :])
                T.copy(workspace[k if is_reversed else k % 2, 8 * vid, 0], x)
                T.copy(x, Y[3 - k if is_reversed else k, 8 * vid, 0])

    a = integers(random, 4, 16, 16)
    assert_array_equal(run(main, a.astype(np.float16), out_idx=[1, 2])[1], a @ a)


def test_a_tensor_read_under_another_condition(run, random):
    """The Vector cores read twice, and only some of what the Cube writes."""

    @T.prim_func
    def main(A: T.Tensor((4, 16, 16), "float16"), Relay: T.Tensor((16, 16)), Y: T.Tensor((16, 16))):
        with T.Kernel(1, is_npu=True) as (_, vid):
            (a, c), part, total = cube_tiles(), ub((8, 16)), ub((8, 16))
            T.barrier_all()
            T.tile.clear(total)
            for k in range(4):
                square(A[k, :, :], a, c)
                T.copy(c, Relay)
                if k % 2:
                    T.copy(Relay[8 * vid, 0], part)
                    T.tile.add(total, total, part)
                    T.copy(Relay[8 * vid, 0], part)
                    T.tile.add(total, total, part)
            T.copy(total, Y[8 * vid, 0])

    a = integers(random, 4, 16, 16)
    assert_array_equal(run(main, a.astype(np.float16), out_idx=[1, 2])[1], 2 * (a @ a)[1::2].sum(0))


def test_a_tile_is_rewritten_after_readers_on_three_pipes(run, random):
    @T.prim_func
    def main(X: T.Tensor((3, 8, 64)), Y: T.Tensor((2, 3, 8, 64))):
        with T.Kernel(1, threads=1, is_npu=True):
            x, y, factors = ub((8, 64)), ub((8, 64)), ub(8)
            for k in range(3):
                T.copy(X[k, :, :], x)
                T.copy(x, Y[0, k, :, :])
                T.tile.fill(factors, x[0, 0])
                factors[1] = 2
                T.tile.row_expand_mul(y, x, factors)
                T.copy(y, Y[1, k, :, :])

    x = integers(random, 3, 8, 64)
    factors = np.where(np.arange(8)[:, None] == 1, 2, x[:, :1, :1])
    assert_array_equal(run(main, x, out_idx=1), [x, x * factors])


# ---- Memory ----


def test_a_product_beside_the_authors_own_l0_and_pinned_tiles(run, random):
    @T.prim_func
    def main(A: T.Tensor((2, 16, 16), "float16"), Y: T.Tensor((16, 16))):
        with T.Kernel(1, is_npu=True):
            (a, c), pinned = cube_tiles(), T.alloc_L1((16, 16), "float16")
            left, right = T.alloc_L0A((16, 16), "float16"), T.alloc_L0B((16, 16), "float16")
            T.annotate_address({pinned: 0})
            T.copy(A[0, :, :], pinned)
            T.copy(pinned, left)
            square(A[1, :, :], a, c)
            T.copy(pinned, right)
            T.mma(left, right, c)
            T.copy(c, Y)

    a = integers(random, 2, 16, 16)
    assert_array_equal(run(main, a.astype(np.float16), out_idx=1), (a @ a).sum(0))


def test_a_value_first_touched_in_a_loop_is_carried_round_it(run, random):
    """The four tiles fit only if two share memory, and `kept` must not be one of them."""

    @T.prim_func
    def main(X: T.Tensor((3, 14336)), Y: T.Tensor((2, 3, 14336))):
        with T.Kernel(1, threads=1, is_npu=True):
            kept, first, second, third = ub(14336), ub(14336), ub(14336), ub(14336)
            for k in range(3):
                T.copy(X[k, :], first)
                if k == 0:
                    T.tile.clear(kept)
                T.tile.add(kept, kept, first)
                T.copy(kept, Y[0, k, :])
                T.copy(X[k, :], second)
                T.tile.mul(third, second, 2)
                T.copy(third, Y[1, k, :])

    x = integers(random, 3, 14336)
    assert_array_equal(run(main, x, out_idx=1), [x.cumsum(0), 2 * x])


def test_sources_are_left_as_they_were(run, random):
    @T.prim_func
    def main(
        X: T.Tensor((32,)), H: T.Tensor((160, 16), "float16"), Y: T.Tensor((32,)), Sums: T.Tensor((16,), "float16")
    ):
        with T.Kernel(1, threads=1, is_npu=True):
            x, best, halves, sums = ub(32), ub(8), ub((160, 16), "float16"), ub(16, "float16")
            T.copy(X, x)
            T.tile.topk(best, x, 4, 20)
            T.tile.add(x, x, best[0])
            T.copy(x, Y)
            T.copy(H, halves)
            T.reduce_sum(halves, sums, dim=0)
            T.copy(sums, Sums)

    x, halves = integers(random, 32), integers(random, 160, 16, dtype=np.float16)
    y, sums = run(main, x, halves, out_idx=[2, 3])
    assert_array_equal(y, x + x[:20].max())
    assert_allclose(sums, halves.sum(0))
