"""Kernels in the 950's dialect: halves that the author deals out, and flags by hand."""

import re

import numpy as np
import pytest

import tilewright
import tilewright.ascend.language as T

pytestmark = pytest.mark.targets("a2", "950")

MANUAL = {"tl.enable_auto_schedule": False}


def whole(random, *shape):
    return random.integers(-2, 3, shape).astype(np.float16)


@pytest.mark.parametrize("shape", [(32, 64), (64, 32)], ids=["rows", "columns"])
def test_each_core_keeps_only_its_half(run, random, shape):
    @T.prim_func
    def kernel(A: T.Tensor((5, 64, 64), "float16"), Out: T.Tensor((5, 64, 64))):
        with T.MixedKernel(1) as (_, sid):
            a, p = T.alloc_l1((64, 64), "float16"), T.alloc_l1((64, 64), "float16")
            c, d = T.alloc_l0c((64, 64), "float32"), T.alloc_l0c((64, 64), "float32")
            wide, narrow = T.alloc_shared(shape, "float32"), T.alloc_shared(shape, "float16")
            for k in T.Pipelined(5, num_stages=2):
                T.copy(A[k, :, :], a)
                T.gemm(a, a, c, transpose_B=True, clear_accum=True)
                T.dual_copy(c, wide)
                with T.SimdVF():
                    for i, j in T.Parallel(*shape):
                        narrow[i, j] = T.min(T.abs(wide[i, j]), 3) + sid
                T.dual_copy(narrow, p)
                T.gemm(p, a, d, transpose_B=True, clear_accum=True)
                T.copy(d, Out[k, :, :])

    a = whole(random, 5, 64, 64).astype(np.float32)
    turned = a.transpose(0, 2, 1)
    sid = np.arange(64)[:, None] // shape[0] + np.arange(64) // shape[1]
    out = run(kernel, a.astype(np.float16), out_idx=1)
    np.testing.assert_array_equal(out, (np.minimum(abs(a @ turned), 3) + sid) @ turned)
    source = run.kernel.get_kernel_source()
    assert "__mix__(1, 2)" in source and ("tw_workspace" in source) == (run.name == "a2")
    assert not run.kernel.report()["kernels"][0]["fallbacks"]


def rings(sizes):
    """Rows on their way through UB, each lot with a ring of flags of its own."""
    starts = np.cumsum([0, *sizes]).tolist()

    @T.macro
    def relay(X, Y, x, first, size):
        for i in T.serial(size):
            T.copy(X[first + i, :], x[first + i, :])
            T.ascend_set_flag("MTE2_MTE3", 3 * first + i)
        for i in T.serial(size):
            T.ascend_wait_flag("MTE2_MTE3", 3 * first + i)
            T.copy(x[first + i, :], Y[first + i, :])

    @T.prim_func
    def kernel(X: T.Tensor((starts[-1], 64), "float16"), Y: T.Tensor((starts[-1], 64), "float16")):
        with T.Kernel(1):
            x = T.alloc_shared((starts[-1], 64), "float16")
            for first, size in list(zip(starts, sizes, strict=False)):
                relay(X, Y, x, first, size)

    return kernel


@pytest.mark.parametrize(("sizes", "spilled"), [((2, 4), 0), ((5, 4, 2), 1), ((7, 3, 3), 1)])
def test_the_fullest_set_of_rings_keeps_its_flags(run, random, sizes, spilled):
    x = whole(random, sum(sizes), 64)
    np.testing.assert_array_equal(run(rings(sizes), x, out_idx=1, pass_configs=MANUAL), x)
    assert run.kernel.get_kernel_source().count("asc_lock") == (2 * spilled if run.name == "950" else 0)
    assert len(run.kernel.report()["kernels"][0]["fallbacks"]) == (spilled if run.name == "a2" else 0)


def test_the_a2_has_no_flag_for_one_vector_core():
    @T.prim_func
    def kernel(X: T.Tensor((8,))):
        with T.Kernel(1):
            with T.Cube():
                T.ascend_cross_core_set_flag(4, "PIPE_FIX", 0)
                T.ascend_cross_core_set_flag(4, "PIPE_FIX", 16)
            with T.Vector() as sid:
                T.ascend_cross_core_wait_flag(4, "PIPE_MTE3", 0)
                X[sid] = 1

    with pytest.raises(tilewright.KernelError, match="no flag between the Cube and just one"):
        tilewright.compile(kernel, target="ascend-a2", pass_configs=MANUAL)


@pytest.mark.parametrize(("rows", "passing"), [(64, []), (8192, ["X"])])
def test_only_what_is_read_once_and_crowds_l2_goes_past_it(rows, passing):
    @T.prim_func
    def kernel(X: T.Tensor((rows, 4096)), Scale: T.Tensor((4096,)), Y: T.Tensor((rows, 4096))):
        with T.Kernel(rows) as row:
            x, scale = T.alloc_shared((4096,), "float32"), T.alloc_shared((4096,), "float32")
            T.copy(X[row, :], x)
            T.copy(Scale, scale)
            with T.SimdVF():
                for i in T.Parallel(4096):
                    x[i] *= scale[i]
            T.copy(x, Y[row, :])

    lines = tilewright.lower(kernel, "ascend-950").kernel_source.splitlines()
    assert [line.split("&")[2].partition("[")[0] for line in lines if "NOTALLOC" in line] == passing


@pytest.mark.parametrize("steps", [4, 5])
def test_slots_that_the_author_picks_overlap(run, random, steps):
    """Operands are fetched a step ahead. With an odd count, each tile starts on the slot that the last one ended on."""

    @T.prim_func
    def kernel(A: T.Tensor((3, steps, 32, 32), "float16"), Out: T.Tensor((3, 32, 32))):
        with T.Kernel(1):
            a, c = T.alloc_l1((2, 32, 32), "float16"), T.alloc_l0c((2, 32, 32), "float32")
            for tile in T.serial(3):
                T.copy(A[tile, 0, :, :], a[0, :, :])
                for k in T.serial(steps):
                    if k + 1 < steps:
                        T.copy(A[tile, k + 1, :, :], a[(k + 1) % 2, :, :])
                    T.gemm(a[k % 2, :, :], a[k % 2, :, :], c[tile % 2, :, :], transpose_B=True, clear_accum=k == 0)
                T.copy(c[tile % 2, :, :], Out[tile, :, :])

    a = whole(random, 3, steps, 32, 32).astype(np.float32)
    np.testing.assert_array_equal(run(kernel, a.astype(np.float16), out_idx=1), (a @ a.swapaxes(2, 3)).sum(1))
    text = run.kernel.get_ir("insert-sync")
    assert "__cube__" in run.kernel.get_kernel_source()
    assert "l0c f32[32, 32] versions=2" in text
    assert re.search(r"wait \(.* \+ 1\) % 2.* from=cube_mte2 to=cube_mte1", text), "the last step's load is waited for"
