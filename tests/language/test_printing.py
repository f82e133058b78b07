"""What a kernel prints, and its asserts, on every target. A GPU prints when the host next waits for it."""

import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright
import tilewright.language as T
import tilewright.triton as triton
import tilewright.triton.language as tl

everywhere = pytest.mark.targets("reference", "sm_90", "sm_80", "a2", "950", "gpu")


def printed(capfd):
    ctypes.CDLL(None).fflush(None)
    return capfd.readouterr().out


def numbers(text):
    return [[float(word) for word in line.split()] for line in text.strip().splitlines()]


@everywhere
def test_scalars_and_tiles_are_printed_once_and_in_order(run, capfd):
    @tilewright.jit
    def show(X, Counts):
        X: T.Tensor((4, 16), T.float16)
        Counts: T.Tensor((2,), T.int32)
        Y = T.empty((4, 16), T.float32)
        with T.Kernel(2, threads=64) as block:
            staged = T.alloc_shared((2, 16), T.float16)
            doubled = T.alloc_fragment((2, 16), T.float32)
            T.copy(X[block * 2, 0], staged)
            for i, j in T.Parallel(2, 16):
                doubled[i, j] = staged[i, j] * 2
            if block == 1:
                T.print(Counts[block] - 1, '50% "of" \\n')
                T.print(staged)
                T.print(doubled, "twice")
            T.copy(doubled, Y[block * 2, 0])
        return Y

    x = np.arange(64, dtype=np.float16).reshape(4, 16) - 40.5
    assert (run(show, x, np.array([0, -6], np.int32)) == 2 * x).all()
    first, _, rest = printed(capfd).partition("\nstaged:\n")
    assert first == '50% "of" \\n: -7'
    assert [numbers(part) for part in rest.split("twice:")] == [x[2:].tolist(), (2 * x[2:]).tolist()]


@everywhere
def test_each_iteration_of_a_short_parallel_loop_prints_once(run, capfd):
    @tilewright.jit
    def show(X):
        X: T.Tensor((4, 64), T.float32)
        with T.Kernel(1, threads=128):
            x = T.alloc_fragment((4, 64), T.float32)
            sums = T.alloc_fragment((4,), T.float32)
            T.copy(X, x)
            T.reduce_sum(x, sums)
            for i in T.Parallel(4):
                T.printf("%d %f\n", i, sums[i])

    run(show, np.arange(4, dtype=np.float32).repeat(64).reshape(4, 64))
    assert sorted(numbers(printed(capfd))) == [[i, 64 * i] for i in range(4)]


@tilewright.jit
def checked_product(A, Limit, shows=False):
    A: T.Tensor((64, 64), T.float16)
    Limit: T.Tensor((1,), T.int32)
    C = T.empty((64, 64), T.float32)
    with T.Kernel(1, threads=128):
        a = T.alloc_shared((64, 64), T.float16)
        c = T.alloc_fragment((64, 64), T.float32)
        T.device_assert(Limit[0] < 10, "the limit is 100% too high")
        T.copy(A, a)
        T.gemm(a, a, c, clear_accum=True)
        if shows:
            T.print(c)
        T.copy(c, C)
    return C


@everywhere
def test_an_accumulator_is_printed(run, random, capfd):
    a = random.integers(-3, 4, (64, 64)).astype(np.float16)
    assert (run(checked_product, a, np.zeros(1, np.int32), shows=True) == a @ a).all()
    assert numbers(printed(capfd).removeprefix("c:")) == (a @ a).tolist()


@everywhere
def test_a_failed_assert_gives_its_message_beside_a_product(run):
    arguments = np.ones((64, 64), np.float16), np.full(1, 20, np.int32)
    if run.name != "gpu":
        with pytest.raises(tilewright.LaunchError, match=r"assertion failed: the limit is 100% too high(\n|$)"):
            run(checked_product, *arguments)
        return
    # It leaves a GPU unusable to its process.
    script = (
        "from test_printing import *\n"
        "arguments = np.ones((64, 64), np.float16), np.full(1, 20, np.int32)\n"
        "checked_product(*map(tilewright.DeviceArray, arguments)).numpy()"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.returncode != 0
    assert "the limit is 100% too high" in done.stdout + done.stderr


def test_the_cost_of_an_assert_beside_wgmma_is_reported():
    kernel = tilewright.compile(checked_product.get_tir(), target="cuda")
    assert 'tw_assert(Limit[0] < 10, "the limit' in kernel.get_kernel_source()
    assert ["do not overlap" in each["reason"] for each in kernel.report()["kernels"][0]["fallbacks"]] == [True]


@triton.jit
def show_in_triton(X, limit):
    x = tl.load(X + tl.arange(0, 2)[:, None] * 4 + tl.arange(0, 4)[None, :])
    tl.device_assert(x < limit, "x is too large")
    tl.device_print("x", x + 1)
    tl.device_print("limit", limit)


@everywhere
def test_triton_prints_each_element_once(launch, capfd):
    launch(show_in_triton, (1,), np.arange(8, dtype=np.int32), 8, debug=True)
    elements = [f"pid (0, 0, 0) idx ({i // 4}, {i % 4}) x: {i + 1}" for i in range(8)]
    assert sorted(printed(capfd).splitlines()) == sorted([*elements, "pid (0, 0, 0) idx () limit: 8"])


@pytest.mark.targets("reference", "sm_90", "sm_80", "a2", "950")
def test_one_element_fails_a_triton_assert(launch):
    with pytest.raises(tilewright.LaunchError, match=r"assertion failed: x is too large(\n|$)"):
        launch(show_in_triton, (1,), np.arange(8, dtype=np.int32), 7, debug=True)
