"""Mistakes in a kernel that a target could let pass with a plausible result."""

import os
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
import tilewright.language as T

X = np.arange(32 * 64, dtype=np.float32).reshape(32, 64)


def over_rows(body):
    @T.prim_func
    def kernel(X: T.Tensor((32, 64), "float32"), Y: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=64):
            s = T.alloc_shared((32,), "float32")
            T.copy(X[:, 0], s)
            for i, j in T.Parallel(32, 64):
                body(X, Y, s, i, j)

    return kernel


@T.macro
def sums(X, Y, s, i, j):
    s[i] += X[i, j]


@T.macro
def peaks_through_names(X, Y, s, i, j):
    row = 31 - i
    if row > 3:
        old = Y[row]
        Y[row] = T.max(old, X[row, j])


@T.macro
def reads_past_the_end(X, Y, s, i, j):
    X[i, j] = s[i + 1]


@T.macro
def writes_before_the_start(X, Y, s, i, j):
    s[30 - i] = 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (sums, "differ in j update the same element of s"),
        (peaks_through_names, "differ in j update the same element of Y"),
        (reads_past_the_end, "index 32 is outside axis 0 of s"),
        (writes_before_the_start, "index -1 is outside axis 0 of s"),
    ],
)
def test_a_certain_mistake_is_refused_at_its_line(run, body, message):
    with pytest.raises(tilewright.KernelError, match=message) as caught:
        run(over_rows(body), X.copy(), out_idx=1)
    assert caught.value.file == __file__


@T.macro
def guarded(X, Y, s, i, j):
    is_last = j == 63
    if is_last:
        Y[i] += T.if_then_else(i < 31, s[i + 1], 0)


def test_the_same_under_a_condition_is_no_mistake(run):
    y = np.ones(32, np.float32)
    run(over_rows(guarded), X.copy(), y)
    assert_array_equal(y, 1 + np.append(X[1:, 0], 0))


def test_a_fragment_grows_to_fit_the_loop_that_fills_it(run):
    @T.prim_func
    def kernel(X: T.Tensor((32, 64), "float32"), Y: T.Tensor((32, 64), "float32")):
        with T.Kernel(1, threads=64):
            firsts = T.alloc_fragment((2,), "float32")
            for i in T.Parallel(32):
                firsts[i] = X[i, 0]
            for i, j in T.Parallel(32, 64):
                Y[i, j] = X[i, j] - firsts[i]

    assert_array_equal(run(kernel, X, out_idx=1), X - X[:, :1])


def host_gcc_version():
    """clang++ calls itself 4."""
    command = [*os.environ.get("CXX", "c++").split(), "-E", "-P", "-x", "c++", "-"]
    return int(subprocess.check_output(command, input="__GNUC__", text=True))


@pytest.mark.skipif(host_gcc_version() < 12, reason="this compiler cannot fill fresh variables")
@pytest.mark.targets("reference", "sm_90")
def test_an_accumulator_that_was_never_cleared_does_not_start_from_zero(run):
    @T.prim_func
    def kernel(X: T.Tensor((32, 64), "float32"), Y: T.Tensor((32, 64), "float32")):
        with T.Kernel(1, threads=64):
            total = T.alloc_fragment((32, 64), "float32")
            for i, j in T.Parallel(32, 64):
                total[i, j] += X[i, j]
            T.copy(total, Y)

    assert not (run(kernel, X, out_idx=1) == X).any()
