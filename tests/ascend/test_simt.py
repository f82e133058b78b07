"""Threads on the 950. The simulator finds any barrier that is missing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright
import tilewright.ascend.language as T950
import tilewright.language as T

pytestmark = pytest.mark.targets("reference", "950")


def reasons(run):
    return [each["reason"] for each in run.kernel.report()["kernels"][0]["fallbacks"]]


def test_values_held_across_tile_operations_and_divergent_loops(run, random):
    @T.prim_func
    def main(X: T.Tensor((3, 4, 64), "int32"), Y: T.Tensor((2, 64), "int32"), Count: T.Tensor((1,), "int32")):
        with T.Kernel(2, threads=64) as block:
            t, total = T.get_thread_binding(), T.alloc_var("int32")
            s, sums = T.alloc_shared((4, 64), "int32"), T.alloc_shared((64,), "int32")
            for k in T.Pipelined(3, num_stages=2):
                T.copy(X[k, :, :], s)
                T.cumsum(s, dim=1, reverse=True)
                T.reduce_max(s, sums, dim=0)
                total += sums[63 - t] + block
                T.atomic_add(Count[0], 1)
            sums[t] = total
            for _ in range(t // 32):
                sums[t] = sums[t ^ 1] + 1
            Y[block, t] = sums[t]

    x, count = random.integers(-9, 9, (3, 4, 64), np.int32), np.zeros(1, np.int32)
    total = x[..., ::-1].cumsum(2).max(1).sum(0)
    total[32:] = total[np.arange(32, 64) ^ 1] + 1
    assert_array_equal(run(main, x, count, out_idx=1), [total, total + 3])
    assert count == 2 * 3 * 64  # once for each thread that reaches it


def test_threads_beside_a_product(run, random):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), Y: T.Tensor((32, 32)), Trace: T.Tensor((1,))):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            a, c = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            a[t, t] = T.exp(a[t, t] * 0)
            T.gemm(a, a, c, clear_accum=True)
            T.copy(c, Y)
            T.atomic_add(Trace[0], Y[t, t])

    a, trace = random.integers(-3, 4, (32, 32)).astype(np.float16), np.zeros(1, np.float32)
    y = run(main, a, trace, out_idx=1)
    np.fill_diagonal(a, 1)
    assert_array_equal(y, a @ a)
    assert trace == y.trace()


def test_a_loop_that_registers_do_not_suit(run, random):
    @T.prim_func
    def main(Table: T.Tensor((100000,)), Keys: T.Tensor((3, 50), "int64"), Y: T.Tensor((3, 50), "float16")):
        with T.Kernel(1):
            for i, j in T.Parallel(3, 50):
                Y[i, j] = T.exp(Table[Keys[i, j] % 100003])

    table, keys = random.standard_normal(100000, np.float32), random.integers(0, 2**40, (3, 50))
    keys[0, 0] = 100001
    assert_allclose(run(main, table, keys, out_idx=2), np.exp(np.append(table, [0] * 3)[keys % 100003]), rtol=1e-3)
    assert run.name != "950" or [reason.split(",")[0] for reason in reasons(run)] == ["this runs on threads"]


def test_atomics_that_transfers_lack(run, random):
    @T.prim_func
    def main(Next: T.Tensor((2,), "int64"), Y: T.Tensor((3, 40), "int64")):
        with T.Kernel(3):
            row = T.atomic_add(Next[0], 1, return_prev=True)
            for i in T.Parallel(40):
                Y[row, i] = T.atomic_add(Next[1], 2**33, return_prev=True)

    assert_array_equal(np.sort(run(main, np.zeros(2, np.int64), out_idx=1), None), np.arange(120) << 33)


def test_threads_take_their_cache_from_ub():
    def holding(kilobytes):
        @T.prim_func
        def main(X: T.Tensor((kilobytes * 256,)), Y: T.Tensor((64,))):
            with T.Kernel(1, threads=64):
                x, t = T.alloc_shared(X.shape, "float32"), T.get_thread_binding()
                T.copy(X, x)
                Y[t] = x[kilobytes * 256 - 1 - t]

        return tilewright.compile(main, out_idx=1, target="ascend-950")

    x = np.arange(216 * 256, dtype=np.float32)
    assert_array_equal(holding(216)(x), x[:-65:-1])
    with pytest.raises(tilewright.KernelError, match=f"has {216 * 1024}"):
        holding(217)


def test_a_thread_cannot_keep_a_value_across_a_product():
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), Y: T.Tensor((16, 16))):
        with T.Kernel(1, threads=16):
            t, c = T.get_thread_binding(), T.alloc_fragment((16, 16), "float32")
            old = Y[t, 0]
            T.gemm(A, A, c, clear_accum=True)
            Y[t, 0] = c[t, 0] + old

    with pytest.raises(tilewright.KernelError, match="across this product"):
        tilewright.compile(main, target="ascend-950")


def test_each_vector_core_runs_the_threads_of_its_half(run, random):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), Y: T.Tensor((32, 32))):
        with T950.Kernel(1):
            a, c = T950.alloc_l1((32, 32), "float16"), T950.alloc_l0c((32, 32), "float32")
            half, turned = T950.alloc_shared((16, 32), "float32"), T950.alloc_shared((16, 32), "float32")
            T950.copy(A, a)
            T950.gemm(a, a, c, clear_accum=True)
            T950.dual_copy(c, half)
            with T950.SimtVF(threads=(32, 16)):
                column, row, _ = T950.get_thread_bindings()
                turned[row, column] = half[15 - row, column]
            T950.dual_copy(turned, Y)

    a = random.integers(-3, 4, (32, 32)).astype(np.float16)
    assert_array_equal(run(main, a, out_idx=1).reshape(2, 16, 32), (a @ a).reshape(2, 16, 32)[:, ::-1])
    assert not reasons(run)
