"""Code that uses the thread index means what it would if the threads ran in lockstep, with or without barriers."""

import numpy as np
import pytest
from conftest import Runner
from numpy.testing import assert_array_equal

import tilewright.language as T

pytestmark = pytest.mark.targets("sm_90", "950", "gpu")


@T.macro
def one_statement_reads_what_others_write(s, t, n):
    s[t] = s[(t + 1) % 128] - s[0]
    s[(s[127 - t] * 0 + t + 5) % 128] = s[t]


@T.macro
def loop_inside_a_branch(s, t, n):
    if t < 64:
        for step in range(n):
            half = 64 >> step
            if t < half:
                s[t] += s[t + half]
    else:
        s[t] = s[0] + s[191 - t]


@T.macro
def element_moves_with_a_loop(s, t, n):
    if t >= 32:
        for step in range(5):
            s[(t + step * 33) % 128] += t * step


@T.macro
def loop_with_bounds_of_its_own(s, t, n):
    for i in range(t, n * 50, 128):
        s[t] += i
        T.sync_threads()
        s[t] -= s[127 - t]


@T.macro
def loop_bounds_loaded_inside_a_branch(s, t, n):
    if t % 3 == 0:
        stop = s[5] % 4 + 2
        for i in range(stop):
            s[t] = s[(t + 33) % 128] + i


@T.macro
def while_that_threads_leave_in_turn(s, t, n):
    left = T.alloc_var("int32", init=t // 16)
    if t != 40:
        while left > 0:
            s[t] += s[(t + 37) % 128]
            if s[127 - t] % 5 == 0:
                break
            left -= 1


@pytest.mark.parametrize(
    "body",
    [
        one_statement_reads_what_others_write,
        loop_inside_a_branch,
        element_moves_with_a_loop,
        loop_with_bounds_of_its_own,
        loop_bounds_loaded_inside_a_branch,
        while_that_threads_leave_in_turn,
    ],
)
def test_threads_pass_data(run, random, body):
    @T.prim_func
    def kernel(X: T.Tensor(128, "int32"), n: T.int32, Y: T.Tensor(128, "int32")):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared(128, "int32")
            T.copy(X, s)
            body(s, T.get_thread_binding(), n)
            T.copy(s, Y)

    x = random.integers(0, 1000, 128, np.int32)
    assert_array_equal(run(kernel, x, 7, out_idx=-1), Runner("reference")(kernel, x, 7, out_idx=-1))
