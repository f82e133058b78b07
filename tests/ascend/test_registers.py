"""What Vector work becomes on the 950."""

import re
from collections import Counter

import numpy as np
import pytest
from attention import causal_attention
from numpy.testing import assert_allclose, assert_array_equal

import tilewright
import tilewright.ascend.language as T

S = T.simd
pytestmark = pytest.mark.targets("950")


def calls_in_functions(kernel):
    functions = re.findall(r"^__simd_vf__.*?^}", kernel.get_kernel_source(), re.S | re.M)
    return [Counter(re.findall(r"asc_(\w+)\(", function)) for function in functions]


def test_a_chain_of_loops_is_one_pass_over_memory(run, random):
    @T.prim_func
    def main(X: T.Tensor((8, 64), "float32"), Y: T.Tensor((8, 64), "float16")):
        with T.Kernel(1):
            x, doubled, shifted = (T.alloc_shared((8, 64), "float32") for _ in range(3))
            y = T.alloc_shared((8, 64), "float16")
            T.copy(X, x)
            for i, j in T.Parallel(8, 64):
                doubled[i, j] = x[i, j] * 2
            for i, j in T.Parallel(8, 64):
                shifted[i, j] = doubled[i, j] + x[i, j]
            T.copy(shifted, y)
            T.copy(y, Y)

    x = random.integers(-9, 9, (8, 64)).astype(np.float32)
    assert_array_equal(run(main, x, out_idx=1), 3 * x)
    (calls,) = calls_in_functions(run.kernel)
    assert calls == Counter(["create_mask_b32", "loadalign", "mul_scalar", "add", "float2half_rn", "storealign_pack"])


def test_loops_that_meet_across_iterations_stay_apart(run, random):
    @T.prim_func
    def main(X: T.Tensor((512,), "int32"), Y: T.Tensor((512,), "int32")):
        with T.Kernel(1):
            x, y = T.alloc_shared(512, "int32"), T.alloc_shared(512, "int32")
            T.copy(X, x)
            for i in T.Parallel(512):
                x[i] += 1
            for i in T.Parallel(512):
                y[i] = x[511 - i]
            T.copy(y, Y)

    x = random.integers(-99, 99, 512, np.int32)
    assert_array_equal(run(main, x, out_idx=1), x[::-1] + 1)
    assert calls_in_functions(run.kernel)[0]["mem_bar"] == 1


def test_code_written_for_registers_keeps_its_instructions(run, random):
    @T.prim_func
    def main(X: T.Tensor((8, 128), "float32"), Y: T.Tensor((8, 128), "bfloat16"), Total: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            x, y = T.alloc_shared((8, 128), "float32"), T.alloc_shared((8, 128), "bfloat16")
            totals = T.alloc_shared(64, "float32")
            T.copy(X, x)
            with T.SimdVF():
                total = S.alloc_var("float32")
                total = S.vdup(0.0, "float32")
                for i in range(8):
                    even, odd = S.vld2(x[i, 0], "DINTLV_B32")
                    top = S.vdupv(S.vcmax(S.vmax(even, odd)))
                    even, odd = S.vexpdif(even, top), S.vexpdif(odd, top)
                    total = S.vadd(total, even)
                    both = S.vor(S.vcvt(even, "bfloat16", sat=False), S.vcvt(odd, "bfloat16", sat=False, part=1))
                    S.vsts(y[i, 0], both, dist="NORM_B16")
                S.vsts(totals[0], total)
            T.copy(y, Y)
            T.copy(totals, Total)

    x = random.normal(size=(8, 128)).astype(np.float32)
    y, total = run(main, x, out_idx=[1, 2])
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    assert_allclose(y.astype(np.float32), powers, rtol=2**-8)
    assert_allclose(total, powers[:, ::2].sum(axis=0), rtol=1e-5)
    (calls,) = calls_in_functions(run.kernel)
    moves = {name: count for name, count in calls.items() if re.match("load|store|gather|scatter|mem_bar", name)}
    assert moves == {"loadalign_deintlv": 1, "storealign": 2}
    assert (calls["exp_sub"], calls["reduce_max"], calls["reduce_min"]) == (2, 1, 0)


def test_registers_that_a_loop_swaps(run):
    @T.prim_func
    def main(Y: T.Tensor((2, 64), "int32"), steps: T.int32):
        with T.Kernel(1):
            y = T.alloc_shared((2, 64), "int32")
            with T.SimdVF():
                a, b = S.alloc_var("int32"), S.alloc_var("int32")
                a = S.vci(0, "int32")
                b = S.vdup(1, "int32")
                for _ in range(steps % 8):
                    old = a
                    a = S.vadd(a, b)
                    b = old
                S.vsts(y[0, 0], a)
                S.vsts(y[1, 0], b)
            T.copy(y, Y)

    a, b = np.arange(64), np.ones(64)
    for steps in range(4):
        assert_array_equal(run.launch(steps) if steps else run(main, 0, out_idx=0), [a, b])
        a, b = a + b, a
    assert "mem_bar" not in calls_in_functions(run.kernel)[0]


def test_attention_passes_its_tiles_straight_between_the_cores():
    kernel = tilewright.compile(causal_attention.get_tir(H=4, L=1024, D=128), target="ascend-950")
    (report,) = kernel.report()["kernels"]
    assert (report["workspace_bytes"], report["fallbacks"]) == (0, [])
    assert "PIPE_S" not in kernel.get_kernel_source()


@pytest.mark.parametrize(
    ("position", "is_writer"),
    [(lambda i: i % 64, lambda i: i < 64), (lambda i: i // 3, lambda i: i % 3 == 2)],
    ids=["remainder", "quotient"],
)
def test_loops_stay_apart_where_iterations_share_an_element(run, random, position, is_writer):
    @T.prim_func
    def main(X: T.Tensor((2, 256), "int32"), Y: T.Tensor((2, 256), "int32")):
        with T.Kernel(1):
            a, c, before, after = (T.alloc_shared(256, "int32") for _ in range(4))
            T.copy(X[0, :], a)
            T.copy(X[1, :], c)
            for i in T.Parallel(256):
                before[i] = a[position(i)]
            for i in T.Parallel(256):
                if is_writer(i):
                    a[position(i)] = c[i]
            for i in T.Parallel(256):
                after[i] = a[position(i)]
            T.copy(before, Y[0, :])
            T.copy(after, Y[1, :])

    x, i = random.integers(-99, 99, (2, 256), dtype=np.int32), np.arange(256)
    changed = x[0].copy()
    changed[position(i[is_writer(i)])] = x[1, is_writer(i)]
    assert_array_equal(run(main, x, out_idx=1), [x[0, position(i)], changed[position(i)]])


def test_scaling_groups_in_place_happens_once(run, random):
    @T.prim_func
    def main(X: T.Tensor((256,), "float16"), Scales: T.Tensor((8,), "float32"), Y: T.Tensor((256,), "float16")):
        with T.Kernel(1):
            x, y, scales = T.alloc_shared(256, "float16"), T.alloc_shared(256, "float16"), T.alloc_shared(8, "float32")
            T.copy(X, x)
            T.copy(Scales, scales)
            for i in T.Parallel(256):
                x[i] = x[i] * scales[i // 32]
            for i in T.Parallel(256):
                y[i] = x[i] + 1
            T.copy(y, Y)

    x, scales = random.integers(-9, 9, 256).astype(np.float16), np.arange(2, 10, dtype=np.float32)
    assert_array_equal(run(main, x, scales, out_idx=2), x * scales.repeat(32) + 1)


def test_subnormal_halves_are_kept(run):
    @T.prim_func
    def kernel(X: T.Tensor((128,), "float16"), Y: T.Tensor((4, 128), "float16")):
        with T.Kernel(1):
            x, y = T.alloc_shared((128,), "float16"), T.alloc_shared((4, 128), "float16")
            T.copy(X, x)
            for i in T.Parallel(128):
                y[0, i] = T.sqrt(x[i])
                y[1, i] = T.log(x[i])
                y[2, i] = T.exp(x[i] - 11)
                y[3, i] = x[i] / (x[i] + 3)
            T.copy(y, Y)

    x = np.arange(8, 136, dtype=np.uint16).view(np.float16)
    expected = np.sqrt(x), np.log(x), np.exp(x - 11), x / (x + 3)
    assert_allclose(run(kernel, x, out_idx=1), expected, rtol=1e-3)
