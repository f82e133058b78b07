"""Stages, versions and latencies that an author gives, and the exact scheduler."""

import re

import numpy as np
import pytest
from attention import causal_attention
from numpy.testing import assert_array_equal

import tilewright
import tilewright.ascend.language as T

pytestmark = pytest.mark.targets("950")
X = np.arange(12 * 256, dtype=np.float32).reshape(12, 256)


def doubling(stages=(0, 0, 0), versions=None, cap=3):
    @T.prim_func
    def main(X: T.Tensor((12, 256), "float32"), Y: T.Tensor((12, 256), "float32")):
        with T.Kernel(1):
            x, y = T.alloc_shared(256, "float32"), T.alloc_shared(256, "float32")
            if versions:
                T.annotate_buffer_versions({x: versions})
            for i in T.Pipelined(12, num_stages=cap, annotations={"enable_offset": True}):
                with T.Stage(stages[0]):
                    T.copy(X[i, :], x)
                with T.Stage(stages[1]), T.SimdVF():
                    for j in T.Parallel(256):
                        y[j] = 2 * x[j]
                with T.Stage(stages[2]):
                    T.copy(y, Y[i, :])

    return main


def report_of(kernel):
    return kernel.report()["kernels"][0]


@pytest.mark.parametrize(("stages", "cap"), [((0, 0, 0), 3), ((0, 2, 3), 3), ((0, 1, 1), 0)])
def test_given_stages_are_followed(run, stages, cap):
    assert_array_equal(run(doubling(stages, cap=cap), X, out_idx=1), 2 * X)
    report = report_of(run.kernel)
    assert (report["pipelines"][0]["stages"], report["fallbacks"]) == (stages[-1] + 1, [])


def test_impossible_stages_are_replaced_and_reported(run):
    assert_array_equal(run(doubling((1, 0, 1)), X, out_idx=1), 2 * X)
    assert "the given stages break a dependence" in report_of(run.kernel)["fallbacks"][0]["reason"]


@pytest.mark.parametrize("versions", [1, 2, 5])
def test_given_versions_are_followed(run, versions):
    assert_array_equal(run(doubling(versions=versions), X, out_idx=1), 2 * X)
    line = re.search(r"alloc x: .*", run.kernel.get_ir("pipeline-loops"))[0]
    assert re.findall(r" versions=(\d)", line) == [str(versions)] * (versions > 1)


def test_a_given_latency_sets_the_interval():
    @T.prim_func
    def main(X: T.Tensor((12, 256), "float32"), Y: T.Tensor((12, 256), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared(256, "float32")
            for i in T.Pipelined(12, num_stages=2):
                with T.Task(latency=5100, ii=5000):
                    T.copy(X[i, :], x)
                T.copy(x, Y[i, :])

    assert report_of(tilewright.compile(main, target="ascend-950"))["pipelines"][0]["interval"] == 5000


@pytest.mark.parametrize("target", ["ascend-950", "ascend-a2", "cuda -arch=sm_90"])
def test_the_exact_scheduler_proves_its_intervals(target):
    pytest.importorskip("z3")
    function = causal_attention.get_tir(H=64, L=1024, D=128)
    loops = report_of(tilewright.compile(function, target=target, pass_configs={"tl.exact_schedule": True}))[
        "pipelines"
    ]
    assert loops
    for loop in loops:
        assert loop["proof"] == "optimal"
        assert loop["lower_bound"] == loop["interval"] <= loop["built_in_interval"]


def test_a_solver_that_runs_out_of_budget_says_so():
    pytest.importorskip("z3")
    function = causal_attention.get_tir(H=64, L=1024, D=128)
    configs = {"tl.exact_schedule": True, "tl.exact_schedule_budget": 1}
    loops = report_of(tilewright.compile(function, target="ascend-a2", pass_configs=configs))["pipelines"]
    unproved = [loop for loop in loops if loop["lower_bound"] < loop["interval"]]
    assert {loop["proof"] for loop in unproved} == {"out of budget"}
    assert all(loop["interval"] == loop["built_in_interval"] for loop in loops)


@pytest.mark.parametrize("across", [True, False])
def test_a_false_hint_never_changes_the_order(across):
    @T.prim_func
    def main(X: T.Tensor((8, 256), "float32"), Slots: T.Tensor((8,), "int32"), Y: T.Tensor((8, 256), "float32")):
        with T.Kernel(1):
            ring = T.alloc_shared((2, 256), "float32")
            T.annotate_manual_multi_buffer(ring)
            for i in T.Pipelined(8, num_stages=2):
                T.assume_no_conflict(ring, cross=across)
                T.copy(X[i, :], ring[Slots[i], :])
                T.copy(ring[Slots[7 - i], :], Y[i, :])

    x = np.arange(2048, dtype=np.float32).reshape(8, 256)
    assert (tilewright.compile(main, out_idx=2, target="ascend-950")(x, np.zeros(8, np.int32)) == x).all()
