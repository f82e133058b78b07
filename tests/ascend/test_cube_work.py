"""Matrix products on both simulated chips. Inputs are small whole numbers, so results are exact."""

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.targets("a2", "950")
on_a2, on_950 = pytest.mark.targets("a2"), pytest.mark.targets("950")

NUMPY = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32, "int8": np.int8}


def whole(random, *shape, dtype="float16"):
    return random.integers(-3, 4, shape).astype(NUMPY[dtype])


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def reasons(run):
    return [fallback["reason"] for fallback in run.kernel.report()["kernels"][0]["fallbacks"]]


def matmul(M, N, K, tile=(64, 64, 32), dtype="float16", turn_a=False, turn_b=False, stages=2, relu=False):
    m, n, k = tile
    sums = "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def kernel(
        A: T.Tensor((K, M) if turn_a else (M, K), dtype),
        B: T.Tensor((N, K) if turn_b else (K, N), dtype),
        C: T.Tensor((M, N), sums),
    ):
        with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m)) as (x, y):
            a = T.alloc_shared((k, m) if turn_a else (m, k), dtype)
            b = T.alloc_shared((n, k) if turn_b else (k, n), dtype)
            c = T.alloc_fragment((m, n), sums)
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(K, k), num_stages=stages):
                T.copy(A[step * k, y * m] if turn_a else A[y * m, step * k], a)
                T.copy(B[x * n, step * k] if turn_b else B[step * k, x * n], b)
                T.gemm(a, b, c, transpose_A=turn_a, transpose_B=turn_b)
            if relu:
                for i, j in T.Parallel(m, n):
                    c[i, j] = T.max(c[i, j], 0)
            T.copy(c, C[y * m, x * n])

    return kernel


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int8"])
@pytest.mark.parametrize("turned", [False, True])
def test_types_and_transposes(run, random, dtype, turned):
    a, b = whole(random, 70, 100, dtype=dtype), whole(random, 100, 90, dtype=dtype)
    inputs = (a.T.copy(), b.T.copy()) if turned else (a, b)
    c = run(matmul(70, 90, 100, (64, 64, 64), dtype, turned, turned), *inputs, out_idx=-1)
    np.testing.assert_array_equal(c, product(a, b))
    assert "__cube__" in run.kernel.get_kernel_source()


def test_run_time_sizes_and_no_trips(run, random):
    kernel = matmul(T.dynamic("M"), T.dynamic("N"), T.dynamic("K"), (32, 48, 32), stages=3, relu=True)
    for m, n, k in [(300, 290, 70), (1, 17, 33), (40, 50, 0), (32, 48, 32)]:
        a, b = whole(random, m, k), whole(random, k, n)
        c = run.launch(a, b) if run.kernel else run(kernel, a, b, out_idx=-1)
        np.testing.assert_array_equal(c, np.maximum(product(a, b), 0))
    assert "__mix__(1, 2)" in run.kernel.get_kernel_source()
    assert reasons(run) == []


def test_odd_tiles_split_between_vector_cores(run, random):
    a, b = whole(random, 100, 50), whole(random, 50, 60)
    c = run(matmul(100, 60, 50, (33, 21, 19), relu=True), a, b, out_idx=-1)
    np.testing.assert_array_equal(c, np.maximum(product(a, b), 0))


@on_a2
def test_rows_longer_than_the_pitch_field(run, random):
    a, b = whole(random, 3, 66000), whole(random, 66000, 16)
    np.testing.assert_array_equal(run(matmul(3, 16, 66000, (16, 16, 2048)), a, b, out_idx=-1), product(a, b))


@on_a2
def test_accumulator_larger_than_l0c(run, random):
    a, b = whole(random, 200, 64), whole(random, 64, 250)
    np.testing.assert_array_equal(run(matmul(200, 250, 64, (192, 256, 32)), a, b, out_idx=-1), product(a, b))
    assert "does not fit in L0C" in reasons(run)[0]


def test_stored_values_steer_the_cube(run, random):
    @T.prim_func
    def kernel(
        A: T.Tensor((4, 32, 32), "float16"), Wanted: T.Tensor((30, 4), "int32"), C: T.Tensor((30, 32, 32), "float32")
    ):
        with T.Kernel(30) as block:
            a = T.alloc_shared((32, 32), "float16")
            c = T.alloc_fragment((32, 32), "float32")
            wanted = T.alloc_fragment((4,), "int32")
            left = T.alloc_var("int32")
            T.copy(Wanted[block, :], wanted)
            T.clear(c)
            for step in T.Pipelined(4, num_stages=2):
                if wanted[step] > 0:
                    T.copy(A[step, :, :], a)
                    T.gemm(a, a, c)
            left = wanted[0]
            while left > 0:
                T.gemm(a, a, c)
                left -= 1
            T.copy(c, C[block, :, :])

    a, wanted = whole(random, 4, 32, 32), random.integers(0, 3, (30, 4)).astype(np.int32)
    squares = product(a, a)
    last = 3 - np.argmax(wanted[:, ::-1] > 0, axis=1)
    expected = np.einsum("bs,sij->bij", wanted > 0, squares) + wanted[:, :1, None] * squares[last]
    np.testing.assert_array_equal(run(kernel, a, wanted, out_idx=-1), expected)
    assert sum("the Cube core stops" in reason for reason in reasons(run)) == 2


def test_operands_and_results_are_double_buffered():
    text = tilewright.lower(matmul(4096, 4096, 4096, (128, 128, 64), stages=3, relu=True), "ascend-a2")
    versions = {
        line.split()[2]: line.partition("versions=")[2].split()[0]
        for line in text.get_ir("plan-memory").splitlines()
        if "versions=" in line
    }
    assert versions == {"l1": "3", "l0a": "2", "l0b": "2", "l0c": "2", "workspace": "8"}


def test_overflow_lists_each_buffer():
    with pytest.raises(tilewright.TilewrightError) as caught:
        tilewright.lower(matmul(128, 128, 4096, (128, 128, 2048)), "ascend-a2")
    message = str(caught.value)
    assert "test_cube_work.py" in message
    assert "1048576 bytes of L1" in message
    for name in "ab":
        assert f"\n  {name} (line " in message


@on_a2
def test_sums_that_fill_l0c_pass_by_unit_flags(run, random):
    a, b = whole(random, 128 * 32, 128), whole(random, 128, 256)
    c = run(matmul(128 * 32, 256, 128, (128, 256, 32)), a, b, out_idx=-1)
    np.testing.assert_array_equal(c, product(a, b))
    assert "PIPE_FIX" not in run.kernel.get_kernel_source()


@on_a2
def test_gathered_rows_are_shared_out_and_sent_once(run, random):
    """The second product is too wide to overlap with its copy, and so goes in strips."""

    @T.prim_func
    def kernel(
        Q: T.Tensor((64, 512), "float16"),
        Table: T.Tensor((40, 512), "float16"),
        Rows: T.Tensor((32,), "int32"),
        Out: T.Tensor((64, 512)),
    ):
        with T.Kernel(1):
            q, keys, row = (
                T.alloc_shared((64, 512), "float16"),
                T.alloc_shared((32, 512), "float16"),
                T.alloc_shared((512,), "float16"),
            )
            s, p, o = (
                T.alloc_fragment((64, 32), "float32"),
                T.alloc_fragment((64, 32), "float16"),
                T.alloc_fragment((64, 512), "float32"),
            )
            T.copy(Q, q)
            for i in T.serial(32):
                T.copy(Table[Rows[i], :], row)
                T.copy(row, keys[i, :])
            T.gemm(q, keys, s, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 32):
                p[i, j] = T.min(T.abs(s[i, j]), 4)
            T.gemm(p, keys, o, clear_accum=True)
            T.copy(o, Out)

    q, table, rows = whole(random, 64, 512), whole(random, 40, 512), random.integers(0, 40, 32, np.int32)
    out = run(kernel, q, table, rows, out_idx=-1)
    np.testing.assert_array_equal(out, product(np.minimum(abs(product(q, table[rows].T)), 4), table[rows]))
    text = run.kernel.get_ir("plan-memory")
    assert text.count("alloc keys_workspace") == 1 and "alloc keys: ub f16[16, 512]" in text and "for strip" in text


@on_950
@pytest.mark.parametrize("turned", [False, True])
def test_eight_bit_floats_of_two_kinds(run, random, turned):
    @T.prim_func
    def kernel(A: T.Tensor((48, 48), "float8_e4m3fn"), B: T.Tensor((48, 48), "float8_e5m2"), C: T.Tensor((48, 48))):
        with T.Kernel(1):
            a, b = T.alloc_shared((48, 48), "float8_e4m3fn"), T.alloc_shared((48, 48), "float8_e5m2")
            c = T.alloc_fragment((48, 48), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_A=turned, transpose_B=turned, clear_accum=True)
            T.copy(c, C)

    a, b = whole(random, 2, 48, 48)
    c = run(kernel, a.astype(ml_dtypes.float8_e4m3fn), b.astype(ml_dtypes.float8_e5m2), out_idx=-1)
    np.testing.assert_array_equal(c, product(a.T, b.T) if turned else product(a, b))
    assert "__cube__" in run.kernel.get_kernel_source()


def test_a_turned_load_and_an_atomic_sum_need_no_vector_core(run, random):
    @T.prim_func
    def kernel(A: T.Tensor((96, 32), "float16"), B: T.Tensor((96, 48), "float16"), C: T.Tensor((32, 48))):
        with T.Kernel(2) as part:
            a, b = T.alloc_shared((32, 48), "float16"), T.alloc_shared((48, 48), "float16")
            c = T.alloc_fragment((32, 48), "float32")
            for i, k in T.Parallel(32, 48):
                a[i, k] = A[part * 48 + k, i]
            T.copy(B[part * 48, 0], b)
            T.gemm(a, b, c, clear_accum=True)
            T.atomic_add(C, c)

    a, b, c = whole(random, 96, 32), whole(random, 96, 48), np.ones((32, 48), np.float32)
    run(kernel, a, b, c)
    np.testing.assert_array_equal(c, 1 + product(a.T, b))
    assert "__cube__" in run.kernel.get_kernel_source()


@pytest.mark.parametrize(
    "loop", [T.serial, lambda steps: T.Pipelined(steps, num_stages=2)], ids=["serial", "pipelined"]
)
def test_products_that_share_an_operand_load_whole_lines(run, random, loop):
    """Eleven steps do not make whole groups, and the tensors go on past the last."""

    @T.prim_func
    def kernel(A: T.Tensor((32, 400), "float16"), B: T.Tensor((2, 400, 32), "float16"), C: T.Tensor((32, 32))):
        with T.Kernel(1) as block:
            a, b = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            d = T.alloc_shared((32, 32), "float16")
            gate, up = T.alloc_fragment((32, 32), "float32"), T.alloc_fragment((32, 32), "float32")
            T.clear(up)
            for k in loop(11):
                T.copy(A[0, k * 32], a)
                T.copy(B[0, k * 32, 0], b)
                T.gemm(a, b, gate, clear_accum=k == 0)
                T.copy(B[1, k * 32, 0], d)
                T.gemm(a, d, up)
            for i, j in T.Parallel(32, 32):
                C[i, j] = gate[i, j] * up[i, j] + block

    a, b = random.integers(-2, 3, (32, 400)).astype(np.float32), random.integers(-2, 3, (2, 400, 32)).astype(np.float32)
    result = run(kernel, a.astype(np.float16), b.astype(np.float16), out_idx=2)
    np.testing.assert_array_equal(result, (a[:, :352] @ b[:, :352]).prod(0))
    depth = 192 if run.name == "a2" else 128
    assert f"a: l1 f16[32, {depth}] versions=2" in run.kernel.get_ir("plan-memory")


def test_a_product_that_nothing_reads(run):
    @T.prim_func
    def kernel(A: T.Tensor((56, 440), "float16"), B: T.Tensor((64, 224), "float16")):
        with T.Kernel(1) as block:
            a, b = T.alloc_fragment((64, 64), "float16"), T.alloc_shared((64, 32), "float16")
            c = T.alloc_fragment((64, 32), "float32")
            for k in T.Pipelined(block // 64 + 1, num_stages=3):
                T.copy(A[0, block * 64], a)
                T.copy(B[0, k * 32], b)
                T.gemm(a, b, c, transpose_A=True, clear_accum=True)

    run(kernel, np.ones((56, 440), np.float16), np.ones((64, 224), np.float16))


def test_cores_share_the_long_blocks_of_a_triangle(run, random):
    def sums_to_the_diagonal(is_in_rows):
        @T.prim_func
        def main(X: T.Tensor((18, 8, 4096), "float32"), Y: T.Tensor((18, 8, 4096), "float32")):
            with T.Kernel(8, 18) as (x, y):
                T.use_swizzle(1, enable=is_in_rows)
                total, part = T.alloc_fragment((4096,), "float32"), T.alloc_fragment((4096,), "float32")
                T.clear(total)
                for k in T.serial(x + 1):
                    T.copy(X[y, k, :], part)
                    for i in T.Parallel(4096):
                        total[i] += part[i]
                T.copy(total, Y[y, x, :])

        return main

    x, times = whole(random, 18, 8, 4096).astype(np.float32), []
    for is_in_rows in (True, False):
        np.testing.assert_array_equal(run(sums_to_the_diagonal(is_in_rows), x, out_idx=-1), x.cumsum(1))
        times.append(run.kernel.simulate(x, timing_only=True))
    assert times[1] < 0.9 * times[0]
