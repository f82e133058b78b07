"""Valid kernels at the edges of what the front end assumes."""

import numpy as np
import pytest

import tilewright
import tilewright.triton as triton
import tilewright.triton.language as tl

EVERYWHERE = pytest.mark.targets("reference", "sm_90", "a2", "950", "gpu")


@triton.jit
def grouped_copy(X, Y, m, n, TILE: tl.constexpr, GROUP: tl.constexpr):
    in_group = GROUP * tl.cdiv(n, TILE)
    first = tl.program_id(0) // in_group * GROUP
    height = min(tl.cdiv(m, TILE) - first, GROUP)
    rows = (first + tl.program_id(0) % in_group % height) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(0) % in_group // height * TILE + tl.arange(0, TILE)
    offsets, mask = rows[:, None] * n + columns, (rows < m)[:, None] & (columns < n)
    tl.store(Y + offsets, tl.load(X + offsets, mask) + 1, mask)


@EVERYWHERE
def test_programs_beyond_the_last_tile_do_nothing(launch, random):
    x = random.random((40, 24), np.float32)
    y = np.zeros_like(x)
    launch(grouped_copy, (16,), x, y, 40, 24, 16, 4)
    np.testing.assert_array_equal(y, x + 1)


@triton.jit
def up_to(X, Limits, Out, limit):
    lanes = tl.arange(0, 16)
    tl.store(Out + lanes, tl.load(X + lanes, lanes <= limit))
    tl.store(Out + 16 + lanes, tl.load(X + lanes, lanes - 3 <= tl.load(Limits)))
    tl.store(Out + 32 + lanes, tl.load(X + lanes, lanes + 3 < tl.load(Limits + 1)))


@EVERYWHERE
def test_a_limit_may_be_the_end_of_its_type(launch):
    x, out = np.arange(1, 17, dtype=np.float32), np.full((3, 16), -1, np.float32)
    launch(up_to, (1,), x, np.array([2**31 - 1, -(2**31)], np.int32), out, 2**31 - 1)
    np.testing.assert_array_equal(out, [x, x, 0 * x])


@triton.jit
def first_row_limits(X, Limits, Out):
    lanes = tl.arange(0, 16)
    ends = tl.extract_slice(tl.load(Limits + tl.arange(0, 2))[:, None] - lanes, (1, 0), (1, 16), (1, 1))
    tl.store(Out + lanes[None, :], tl.load(X + lanes[None, :], ends > 0))


@EVERYWHERE
def test_a_limit_may_be_an_element_of_a_tile(launch):
    x, out = np.arange(1, 17, dtype=np.float32), np.full(16, -1, np.float32)
    launch(first_row_limits, (1,), x, np.array([2, 5], np.int32), out)
    np.testing.assert_array_equal(out, x * (x <= 5))


@triton.jit
def guarded_divisions(Counts, Out):
    lanes, count = tl.arange(0, 8), tl.load(Counts)
    tl.store(Out + lanes, tl.where(lanes > 0, 100 // lanes, -1) + tl.where(count > 0, 100 // count, 0))


@EVERYWHERE
def test_a_quotient_that_is_not_chosen_may_divide_by_zero(launch):
    out = np.zeros(8, np.int32)
    launch(guarded_divisions, (1,), np.zeros(1, np.int32), out)
    np.testing.assert_array_equal(out, [-1, *(100 // np.arange(1, 8))])


@triton.jit
def hashed(Out, size):
    key = tl.program_id(0) * 64 + tl.arange(0, 64)
    mixed = key * 73856093
    tl.store(Out + key, tl.where(mixed < 0, -(mixed % size), mixed // 7))


@EVERYWHERE
def test_a_hash_of_an_index_wraps(launch):
    out, mixed = np.zeros(128, np.int32), np.arange(128, dtype=np.int32) * np.int32(73856093)
    launch(hashed, (2,), out, 1000)
    np.testing.assert_array_equal(out, np.where(mixed < 0, -np.fmod(mixed, 1000), mixed // 7))


@triton.jit
def last_one_sums(Parts, Arrived, Out):
    lanes = tl.arange(0, 4)
    tl.store(Parts + tl.program_id(0) * 4 + lanes, lanes + tl.program_id(0))
    is_last = tl.atomic_add(Arrived + lanes, 1) == 2
    tl.store(Out + lanes, tl.sum(tl.load(Parts + tl.arange(0, 3)[:, None] * 4 + lanes, is_last[None, :]), 0), is_last)


@EVERYWHERE
def test_a_tile_of_counters_orders_the_data_that_it_guards(launch):
    out = np.zeros(4, np.int32)
    launch(last_one_sums, (3,), np.zeros(12, np.int32), np.zeros(4, np.int32), out)
    np.testing.assert_array_equal(out, np.arange(4) * 3 + 3)


@triton.jit
def changes_a_list(Out, n):
    values = [1, 2]
    if n > 5:
        values[0] = 7
    tl.store(Out, values[0])


@pytest.mark.targets("reference")
def test_a_list_cannot_be_changed_under_a_run_time_condition(launch):
    with pytest.raises(tilewright.KernelError, match="changed in a run-time loop or branch"):
        launch(changes_a_list, (1,), np.zeros(1, np.int32), 2)


SCALE, TABLE = 2, {"offset": 1}


def scaled(x):
    return x * SCALE


@triton.jit
def reads_through_python(Out):
    tl.store(Out, scaled(tl.program_id(0) + 5) + TABLE["offset"])


@pytest.mark.targets("reference")
def test_a_kernel_follows_what_plain_functions_and_tables_hold(launch, monkeypatch):
    out, results = np.zeros(1, np.int32), []
    for change in (
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "SCALE", 3),
        lambda: monkeypatch.setitem(TABLE, "offset", 4),
    ):
        change()
        kernel = launch(reads_through_python, (1,), out)
        results.append(int(out[0]))
    assert results == [11, 16, 19]
    assert launch(reads_through_python, (1,), out) is kernel


@triton.jit
def multiplies_ragged_rows(X, Out):
    program, rows, columns = tl.program_id(0), tl.arange(0, 64), tl.arange(0, 32)
    x = tl.load(X + program * 2 + rows[:, None] * 50 + columns, columns < program + 21)
    tl.store(Out + (program * 64 + rows[:, None]) * 64 + rows, tl.dot(x, x.T))


@EVERYWHERE
def test_lanes_that_a_computed_bound_leaves_out_may_lie_past_the_memory(launch):
    x, out = np.ones(63 * 50 + 4 + 23, np.float16), np.zeros((3, 64, 64), np.float32)
    launch(multiplies_ragged_rows, (3,), x, out)
    np.testing.assert_array_equal(out, np.broadcast_to(np.array([21, 22, 23])[:, None, None], out.shape))


@triton.jit
def reloads_its_own(X):
    lanes = tl.arange(0, 64)
    own = X + tl.program_id(0) * 70 + lanes * 2
    tl.store(own, tl.load(own, lanes < 32, 1) + 1, lanes < 32)


@EVERYWHERE
def test_lanes_that_are_masked_off_may_be_another_programs_to_write(launch):
    x = np.zeros((3, 35, 2), np.int16)
    launch(reloads_its_own, (3,), x)
    assert x.sum() == x[:, :32, 0].sum() == 96
