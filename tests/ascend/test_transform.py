"""The thirty names. Each kernel is also run on the simulator, with the pass's options, against the reference."""

import re
from functools import partial
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
import tilewright.ascend.language as T
from tilewright.ascend import transform
from tilewright.ascend.language import simd as S
from tilewright.targets import PassContext


def kernel_of(body):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), X: T.Tensor((8, 64)), Y: T.Tensor((8, 64)), N: T.Tensor((4,), "int32")):
        with T.Kernel(1):
            T.macro(body)(A, X, Y, N)

    return main


def results(kernel, target):
    random = np.random.default_rng(0)
    a, x = random.integers(-3, 4, (64, 64)).astype(np.float16), random.integers(-9, 9, (8, 64)).astype(np.float32)
    y, n = np.zeros((8, 64), np.float32), np.int32([3, 0, 2, 61])
    tilewright.compile(kernel, target=target)(a, x, y, n)
    return np.append(y, n)


def after(name, body, *options, by_hand=False):
    kernel = kernel_of(body)
    with PassContext(config={"tl.enable_auto_schedule": not by_hand}):
        result = getattr(transform, name)(*options)(kernel)
    assert_array_equal(results(result, "ascend-950"), results(kernel, "reference"))
    return str(result)


def declared(text, name, attribute):
    found = re.search(rf"alloc {name}: .* {attribute}=(\d+)", text)
    return found and int(found[1])


def streams(text):
    return re.search(r"stream role=vector(.*)stream role=cube(.*)", text, re.DOTALL).groups()


def ub(shape=64, dtype="float32"):
    return T.alloc_shared(shape, dtype)


@T.macro
def square(source, Y, rows=16):
    a, c = T.alloc_l1((rows, 16), "float16"), T.alloc_l0c((rows, rows), "float32")
    T.copy(source, a)
    T.gemm(a, a, c, transpose_B=True, clear_accum=True)
    T.copy(c, Y[0, 0])


def test_every_name_is_there_and_passes_compose():
    makers = [
        name
        for name, value in vars(transform).items()
        if name[0].isupper() and isinstance(value, (FunctionType, partial))
    ]
    tested = set(re.findall(r'(?:after\("|transform\.)([A-Z]\w+)', Path(__file__).read_text()))
    assert len(makers) == 30 and tested == set(makers)

    def body(A, X, Y, N):
        T.copy(X, Y)

    late = transform.InsertSync()(tilewright.compile(kernel_of(body), target="reference"))
    assert transform.AssignCore()(late).script() == late.script() != str(transform.AssignCore()(kernel_of(body)))
    with pytest.raises(tilewright.ArgumentError, match="takes a kernel, not a function"):
        transform.AssignCore()(body)


# ---- At capture ----


def test_a_merging_call_keeps_the_earlier_write():
    def body(A, X, Y, N):
        x = ub()
        T.copy(X[0, :], x)
        with T.SimdVF():
            kept = S.alloc_var("float32")
            kept = S.vdup(7.0, "float32")
            kept = S.vadds(S.vld(x[0]), 1.0, S.pset(32, "PAT_H"), mode="MODE_MERGING")
            S.vsts(x[0], kept)
        T.copy(x, Y[0, :])

    assert re.search(r"(?s)= 7.0.*if i < 32[^}]*kept\[i\] = ", after("LegalizeSimdMerging", body))
    assert results(kernel_of(body), "reference")[32:64].tolist() == [7] * 32


def test_only_explicit_unrolls_outside_functions_are_written_out():
    def body(A, X, Y, N):
        x = ub()
        for kept in T.unroll(2):
            for row in T.unroll(0, 6, 3, explicit=True):
                T.copy(X[row + kept, :], x)
                with T.SimdVF():
                    for inner in T.unroll(2, explicit=True):
                        S.vsts(x[0], S.vadds(S.vld(x[0]), inner))
                T.copy(x, Y[row + kept, :])

    text = after("UnrollLoopSkipVF", body)
    assert re.findall(r"for (\w+)", text) == ["kept", "inner", "inner"] and text.count("copy x, X") == 2


def test_hints_leave_no_code_and_a_partial_region_matches_nothing():
    def hinted(partial):
        def body(A, X, Y, N):
            x = ub((2, 64))
            for i in range(4):
                T.assume_no_conflict(x[0, 0:8] if partial else x[0, :], x[1, :], cross=True)
                T.copy(X[i, :], x[0, :])
                T.copy(X[i, :], x[1, :])
            T.copy(x, Y[0, 0])

        return after("NormalizeConflictHints", body)

    assert re.search(r"conflict first=1 second=2 loop=\d across=1\n", hinted(False)) and "assume" not in hinted(False)
    assert [len(re.findall(r"copy x.* advice", hinted(partial))) for partial in (False, True)] == [2, 1]


def test_four_bit_floats_are_addressed_as_pairs():
    def moving(start):
        @T.prim_func
        def main(X: T.Tensor((2, 128), "float4_e2m1fn"), Y: T.Tensor((64,), "float4_e2m1fn")):
            with T.Kernel(1):
                x = ub(64, "float4_e2m1fn")
                T.copy(X[1, start : start + 64], x)
                T.copy(x, Y)

        return transform.RewriteFp4ToFp4x2()(main)

    assert "X: u8[2, 64]" in str(moving(6)) and "X[1, 3 +: 32]" in str(moving(6))
    x = np.arange(128, dtype=np.uint8).reshape(2, 64)
    assert_array_equal(tilewright.compile(moving(6), out_idx=1)(x), x[1, 3:35])
    with pytest.raises(tilewright.KernelError, match=r"odd|even"):
        moving(7)


# ---- Control, cores and layouts ----


def test_a_body_cannot_change_its_own_trip_count_or_branch():
    def body(A, X, Y, N):
        for i in range(N[0]):
            if N[1] == 0:
                N[1] = 5
                Y[i, 0] = 1
            else:
                Y[i, 1] = 2
            N[0] = 7

    text = after("NormalizeControlFlowForSchedule", body)
    assert not re.search(r"(for|if) .*N\[", text) and len(re.findall(r"let .*N\[", text)) == 2


def ragged_product(A, X, Y, N):
    a, b = T.alloc_l1((17, 15), "float16"), T.alloc_l1((5, 15), "float16")
    c, view = T.alloc_l0c((17, 5), "float32"), T.view(a, (1, 17, 15))
    T.copy(A[0, 0], view[0, :, :])
    T.copy(A[N[3], 0], b)
    T.gemm(a, b, c, transpose_B=True, clear_accum=True)
    T.copy(c, Y[0, 0])


def test_operands_get_the_fractals_of_their_product():
    def body(A, X, Y, N):
        a, b, c = T.alloc_l1((32, 32), "float16"), T.alloc_l1((32, 32), "float16"), T.alloc_l0c((32, 32), "float32")
        T.copy(A[0, 0], a)
        T.copy(A[32, 0], b)
        T.gemm(a, b, c, clear_accum=True)
        T.copy(c, Y[0, 0])

    layouts = dict(
        re.findall(r"alloc \w+: (l\w+) .* layout=\((\d):16\*1 -> offset\*1,", after("AscendLayoutInference", body))
    )
    assert layouts == {"l1": "1", "l0a": "1", "l0b": "0", "l0c": "1"}


def test_cube_tiles_grow_to_whole_fractals_and_views_share_one():
    text = after("NormalizeAscendFractalStorage", ragged_product)
    assert re.findall(r"alloc (\w+): l1 f16(\[.*?\])", text) == [("a", "[32, 16]"), ("b", "[16, 16]")]


def test_a_dual_copy_is_a_half_for_each_core():
    def body(A, X, Y, N):
        rows, columns = ub((2, 64)), ub((4, 32))
        T.dual_copy(X[0:4, :], rows)
        T.dual_copy(X[4:8, :], columns)
        T.dual_copy(rows, Y[4:8, :])
        T.dual_copy(columns, Y[0:4, :])

    def odd(A, X, Y, N):
        T.dual_copy(X[0:5, :], ub((2, 64)))

    text = after("RewriteDualCopy", body)
    assert "X[vid * 2 +: 2, 0 +: 64]" in text and "X[4 +: 4, vid * 32 +: 32]" in text
    with pytest.raises(tilewright.KernelError, match="is not half of"):
        kernel_of(odd)


def test_rows_bound_for_l1_are_scattered_into_fractals_with_a_spare_row():
    def body(A, X, Y, N):
        x = ub((16, 16))
        T.copy(A[0, 0], x)
        square(x, Y)

    text = after("InsertNd2Nz", body)
    rows, pitch = re.search(r"alloc \w+_nz: ub f16\[(\d+), 16\] .* 0:(\d+)\*1 -> offset\*16", text).groups()
    assert int(pitch) == int(rows) + 1 and re.search(r"_nz on vector_mte3", text) and "workspace" not in text


def scalars_for_each_core(A, X, Y, N):
    x = ub()
    for_cube, for_vector, for_both = N[0] * 2, N[1] + 3, N[2] + 1
    for _ in range(for_both):
        square(A[for_cube, 0], Y[0:4, 0:4], 4)
        T.copy(X[for_vector, :], x)
        T.copy(x, Y[7, :])
    Y[6, 0] = x[1]


def test_work_goes_to_the_core_of_its_memory():
    def conflicting(A, X, Y, N):
        x = ub((4, 64))
        T.dual_copy(X, x)
        if x[0, 0] > 0:
            square(A[0, 0], Y)
        T.dual_copy(x, Y)

    text = after("AssignCore", scalars_for_each_core)
    assert re.search(r"copy a.* on cube_mte2", text) and re.search(r"copy x.* on vector_mte2", text)
    assert re.search(r"x\[1\] on vector_s", text) and re.search(r"let for_both = N\[2\] \+ 1\n", text)
    with pytest.raises(tilewright.KernelError, match="the Cube core needs this line"):
        transform.AssignCore()(kernel_of(conflicting))


def test_scalars_stay_only_where_they_are_used():
    vector, cube = streams(after("ResolveCore", scalars_for_each_core))
    assert [re.findall(r"let (for_\w+)", each) for each in (vector, cube)] == [
        ["for_vector", "for_both"],
        ["for_cube", "for_both"],
    ]
    assert "Y[6" in vector and "Y[6" not in cube


def test_a_break_ends_the_loop_on_both_cores():
    def body(A, X, Y, N):
        x = ub()
        for i in range(4):
            square(A[i, 0], Y[0:4, 0:4], 4)
            T.copy(X[i, :], x)
            T.copy(x, Y[4 + i, :])
            if N[i] == 0:
                break

    assert all(re.search(r"running\S*\[\] = false", stream) for stream in streams(after("LowerScheduledTIR", body)))


# ---- Schedules and versions ----


def test_costs_follow_regions_and_the_authors_word():
    def body(A, X, Y, N):
        row, rows = ub(), ub((8, 64))
        T.copy(X[0, :], row)
        T.copy(X[1, :], rows[0, :])
        T.copy(X, rows)
        T.copy(X[0 : N[0], :], rows[0 : N[0], :])
        with T.Task(latency=777, ii=55):
            T.copy(row, Y[0, :])

    text = after("EstimateLatency", body)
    costs = {n: (int(a), int(b)) for n, a, b in re.findall(r"advice (\d+) .*latency=(\d+) interval=(\d+)", text)}
    row, part, whole, bounded, given = (costs[n] for n in re.findall(r"copy .* advice=(\d+)", text)[:5])
    assert row == part and row[1] < whole[1] and row[1] < row[0] and bounded == whole and given == (777, 55)


def test_a_loop_owns_a_tile_that_it_writes_before_it_reads():
    def body(A, X, Y, N):
        equal, exhaustive, opposite = ub(), ub((2, 64)), ub()
        for i in T.Pipelined(4, num_stages=2):
            if i % 2 == 0:
                T.copy(X[i, :], equal)
                T.copy(X[i + 1, :], opposite)
            for row in range(2):
                if i < N[0]:
                    T.copy(X[i + row, :], exhaustive[row, :])
                else:
                    T.copy(X[0, :], exhaustive[row, :])
            T.copy(exhaustive[:, 0:32], Y[2 * i, 0])
            if i % 2 == 0:
                T.copy(equal[32:], Y[i, 32:])
            else:
                T.copy(opposite[32:], Y[i, 32:])

    text = after("AnnotateMultiBufferEligible", body)
    assert [declared(text, name, "versions") for name in ("equal", "exhaustive", "opposite")] == [2, 2, None]


def staged(load, store):
    def body(A, X, Y, N):
        x = ub()
        for i in T.Pipelined(8, num_stages=2):
            with T.Stage(load):
                T.copy(X[i, :], x)
            with T.Stage(store):
                T.copy(x, Y[i, :])

    return body


def test_given_stages_are_followed_unless_they_are_impossible():
    text = after("AutoSchedule", staged(0, 1))
    assert "for step = 0, 9" in text and re.search(r"copy Y.* if 0 <= step - 1", text)
    assert "for step" not in after("AutoSchedule", staged(1, 0))
    (entry,) = tilewright.compile(kernel_of(staged(1, 0))).report()["kernels"]
    assert "the given stages break a dependence" in entry["fallbacks"][0]["reason"]


def test_one_clock_runs_on_through_ragged_and_guarded_trips():
    def body(A, X, Y, N):
        x = ub()
        T.annotate_buffer_versions({x: (2, "counter")})
        for outer in range(3):
            for i in range(N[outer]):
                if X[outer, i] > -5:
                    T.copy(X[outer + i, :], x)
                    T.copy(x, Y[3 * outer + i, :])

    assert re.search(r"for i = .*\n *clock tick period=2", after("PrepareMultiBuffer", body))


def test_versions_count_trips_and_reach_guards_and_views():
    def body(A, X, Y, N):
        x = ub()
        halves = T.view(x, (2, 32))
        for i in T.Pipelined(1, 8, num_stages=2):
            T.copy(X[i, :], x)
            if x[0] > 0:
                T.copy(halves[1, :], Y[i, 0:32])

    text = after("MaterializeMultiBuffer", body)
    assert len(re.findall(r"x\{[^}]*tick[^}]*\}", text)) == 3 and not re.search(r" x\[", text)


def test_given_and_chosen_counts_become_one_attribute():
    def body(A, X, Y, N):
        given, chosen, by_hand = ub(), ub(), ub((2, 64))
        T.annotate_buffer_versions({given: 3})
        T.annotate_manual_multi_buffer(by_hand)
        for i in T.Pipelined(2, num_stages=2):
            T.copy(X[i, :], given)
            T.copy(given, Y[i, :])
            T.copy(X[i, :], chosen)
            T.copy(chosen, Y[2 + i, :])
            T.copy(X[i, :], by_hand[i, :])
            T.copy(by_hand[i, :], Y[4 + i, :])

    text = after("NormalizeBufferVersion", body)
    assert [declared(text, name, "versions") for name in ("given", "chosen", "by_hand")] == [3, 2, None]


def test_a_while_stays_one_and_its_tiles_have_versions():
    def body(A, X, Y, N):
        x, i = ub(), T.alloc_var("int32", 0)
        while i < N[0] + 4:
            T.copy(X[i, :], x)
            T.copy(x, Y[i, :])
            i += 1

    text = after("RestoreWhileLoops", body)
    assert "while " in text and "for " not in text and declared(text, "x", "versions") == 2


def test_a_release_is_primed_only_where_a_loop_repeats():
    def looping(trips):
        def body(A, X, Y, N):
            x = ub()
            for i in range(N[1] if trips is None else trips):
                T.copy(X[i, :], x)
                T.copy(x, Y[i, :])

        return after("InsertSync", body)

    release = "from=vector_mte3 to=vector_mte2"
    assert release not in looping(1)
    for text in looping(3), looping(None):
        assert re.findall(rf"(signal|wait|for i).*?(?:{release}|\{{)", text) == [
            "signal",
            "for i",
            "wait",
            "signal",
            "wait",
        ]


# ---- Memory ----


def test_each_version_starts_on_a_block():
    def body(A, X, Y, N):
        first, second = ub(3), ub(3)
        for i in T.Pipelined(8, num_stages=2):
            T.copy(X[i, 0:3], first)
            T.copy(X[i, 3:6], second)
            T.copy(first, Y[i, 3:6])
            T.copy(second, Y[i, 0:3])

    text = after("RewriteAscendBufferVersionLayout", body)
    assert {declared(text, name, "address") for name in ("first", "second")} == {0, 64}


def three_tiles(A, X, Y, N):
    """`middle` lives with each of the others, which never live together."""
    early, middle, late = ub(40), ub(40), ub(40)
    T.copy(X[0, 0:40], early)
    T.copy(X[1, 0:40], middle)
    T.copy(early, Y[0, 0:40])
    T.copy(X[2, 0:40], late)
    T.copy(middle, Y[1, 0:40])
    T.copy(late, Y[2, 0:40])


@pytest.mark.parametrize(
    ("options", "addresses"),
    [((), [0, 160, 0]), ((512,), [0, 512, 0]), ((16, True), [0, 160, 320]), ((256, True), [0, 256, 512])],
)
def test_merging_honours_its_options(options, addresses):
    text = after("MergeUBAllocations", three_tiles, *options)
    assert [declared(text, name, "address") for name in ("early", "middle", "late")] == addresses


def test_an_alignment_is_a_power_of_two():
    with pytest.raises(tilewright.ArgumentError, match="power of two"):
        transform.MergeUBAllocations(align_bytes=48)(kernel_of(three_tiles))


@T.macro
def hand_over(event, number):
    T.ascend_set_flag(event, number)
    T.ascend_wait_flag(event, number)


@pytest.mark.parametrize("release", ["MTE3_MTE2", "V_MTE2", None])
def test_tiles_share_bytes_safely_whatever_the_authors_flags_prove(release):
    """Together they do not fit. Only the first release comes from the pipe that read the first tile."""

    def body(A, X, Y, N):
        first, second = ub(40000), ub(40000)
        T.copy(X[0, :], first[0:64])
        hand_over("MTE2_MTE3", 0)
        T.copy(first[0:64], Y[0, :])
        if release:
            hand_over(release, 0)
        T.copy(X[1, :], second[0:64])
        hand_over("MTE2_MTE3", 1)
        T.copy(second[0:64], Y[1, :])

    text = after("InferBufferAliases", body, by_hand=True)
    assert declared(text, "first", "address") == declared(text, "second", "address") == 0


def flagged(rings):
    def body(A, X, Y, N):
        x = ub((8, 64))
        for row, (first, count) in list(enumerate(rings)):
            for i in range(count):
                T.copy(X[row, 8 * i : 8 * i + 8], x[row, 8 * i : 8 * i + 8])
                T.ascend_set_flag("MTE2_MTE3", first + i)
        for row, (first, count) in list(enumerate(rings)):
            for i in range(count):
                T.ascend_wait_flag("MTE2_MTE3", first + i)
                T.copy(x[row, 8 * i : 8 * i + 8], Y[row, 8 * i : 8 * i + 8])

    text = after("RewriteFlagToBuf", body, by_hand=True)
    return re.findall(r"for \S+ = 0, (\d) \{\n *copy x.*\n *(signal|lock)", text)


def test_sparse_ids_are_packed_and_a_knapsack_picks_the_rings_that_spill():
    assert flagged([(20, 2), (40, 3)]) == [("2", "signal"), ("3", "signal")]
    assert flagged([(0, 5), (10, 3), (20, 3), (30, 5)]).count(("5", "lock")) >= 1


# ---- Calls ----


def test_a_parallel_loop_with_a_tail_and_a_choice_runs_in_registers():
    def body(A, X, Y, N):
        x, sums = ub((8, 50)), ub(8)
        T.copy(X[:, 0:50], x)
        with T.SimdVF():
            for i, j in T.Parallel(8, 50):
                x[i, j] = T.abs(x[i, j]) * 2 if j > i else 1
            T.reduce_sum(x, sums, dim=1)
        T.copy(sums, Y[0, 0:8])

    text = after("AscendSimdVFLowerParallel", body)
    assert "parallel" not in text and '"asc_abs"' in text and "asc_reduce" in text


def test_transfers_have_their_pitches_and_products_their_sizes():
    def body(A, X, Y, N):
        x = ub((3, 24))
        T.copy(X[1:4, 8:28], x[:, 0:20])
        T.copy(x[:, 0:20], Y[5:8, 0:20])

    assert re.search(
        r'"asc_copy_ub2gm_align", &Y\[5, 0\], &x\[0, 0\], 3, 80, \S+, 256, 96', after("AscendLowerTileOp", body)
    )
    assert re.search(
        r'"asc_copy_l0c2gm", &Y\[0, 0\], \S+ 0\], 5, 8, 64, 32,', after("AscendLowerTileOp", ragged_product)
    )


def test_transfers_are_clamped_and_only_a_tail_is_filled():
    def whole(A, X, Y, N):
        square(A[0, 0], Y)

    def tail_in_ub(A, X, Y, N):
        x = ub((4, 64))
        T.copy(X[6, 0], x)
        T.copy(x[0:2, :], Y[0, 0])

    text = after("AscendInsertOOBPadding", ragged_product)
    assert text.index('"asc_fill_l1", &b') < text.index('"asc_copy_gm2l1_nd2nz", &b') and re.search(
        r"rows = .*64 - ", text
    )
    assert "fill" not in after("AscendInsertOOBPadding", whole)
    text = after("AscendInsertOOBPadding", tail_in_ub)
    assert re.search(r"&x\[0, 0\], &X\[6, 0\], (2, 256|1, 512),", text)


def test_only_a_tensor_that_is_written_is_read_past_the_cache():
    def body(A, X, Y, N):
        x = ub()
        N[1] = T.int32(Y[0, 1] + X[0, 2])
        T.copy(X[0, :], x)
        T.copy(x, Y[0, :])

    assert re.findall(r'"tw_load_fresh"\(&(\w)', after("MarkScalarDcacheBypass", body)) == ["Y"]


def test_statements_with_no_effect_go():
    def body(A, X, Y, N):
        x = ub()
        T.copy(X[0, :], x)
        x[3], Y[1, 1] = x[3], Y[1, 1]
        for _ in range(N[0]):
            unused = X[2, 2] * 2  # noqa: F841
        T.copy(x, Y[0, :])

    calls = re.findall(r'call "(\w+)"', text := after("AscendRemoveNoOp", body))
    assert calls == ["asc_copy_gm2ub_align", "asc_sync_notify", "asc_sync_wait", "asc_copy_ub2gm_align"]
    assert "for " not in text and "unused" not in text


def test_barriers_stand_only_between_threads_and_in_the_scope_asked_for():
    def body(A, X, Y, N):
        s = ub()
        with T.SimtVF(threads=64):
            t = T.get_thread_binding()
            s[t] = X[0, t]
            own = s[t]
            Y[0, t] = own
            Y[1, t] = s[63 - t]
            Y[2, t] = Y[1, t ^ 1]
        T.copy(s, Y[3, :])
        with T.SimtVF(threads=64):
            Y[4, T.get_thread_binding()] = s[0]

    def before_barriers(scope):
        return re.findall(r"barrier.*\n *(?:let value\S* = )?(Y\[\d)", after("AscendThreadSync", body, scope))

    assert [before_barriers(scope) for scope in ("shared.l1", "shared", "global")] == [[], ["Y[1"], ["Y[1", "Y[1"]]
    with pytest.raises(tilewright.TilewrightError, match="`storage_scope` cannot be"):
        transform.AscendThreadSync("texture")
