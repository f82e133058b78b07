"""The profiler and the autotuner. Only simulated time is compared, and that is the same on every run."""

import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright.autotuner import AutoTuner
from tilewright.profiler import HostTimeWarning, do_bench

pytestmark = pytest.mark.filterwarnings(
    "ignore::tilewright.profiler.HostTimeWarning", "ignore::tilewright.profiler.SimulatedTimeWarning"
)


def doubling(n, block=64, wrong_at=-1, repeats=1):
    @T.prim_func
    def double(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 64)) as b:
            x = T.alloc_shared((block,), "float32")
            for _ in range(repeats):
                T.copy(X[b * block], x)
                for i in T.Parallel(block):
                    x[i] *= 2
                T.copy(x, Y[b * block])
            if wrong_at >= 0:
                Y[wrong_at] = 99

    return double


def twice(x):
    return 2 * x


def test_one_wrong_element_fails_a_check_unless_allowed():
    profiler = tilewright.compile(doubling(1024, wrong_at=1000), out_idx=1, target="reference").get_profiler()
    profiler.assert_allclose(twice, max_mismatched_ratio=0.01)
    with pytest.raises(AssertionError, match=r"1 of 1024 elements differ; \(1000,\) is 99"):
        profiler.assert_allclose(twice)


def test_the_hosts_time_is_called_that():
    with pytest.warns(HostTimeWarning):
        assert do_bench(lambda: None) >= 0


def test_tuning_keeps_the_fastest_that_compiles_and_is_right():
    configs = [{"block": 0}, {"repeats": 0}, {"repeats": 8}, {"repeats": 1}, {"repeats": 3}]
    tuned = tilewright.autotune(configs=configs, ref_prog=twice)(
        tilewright.jit(out_idx=1, target="ascend-a2")(doubling)
    )
    with pytest.warns(UserWarning, match="{'repeats': 0} is skipped"):
        kernel = tuned(64)
    assert kernel.config == {"repeats": 1} and kernel.latency == pytest.approx(kernel.get_profiler().do_bench())
    assert tuned(64) is kernel


def test_tuning_leaves_the_callers_tensors_alone():
    @tilewright.autotune(configs=lambda X: [{"threads": 32}, {"threads": 64}])
    @tilewright.jit(target="reference")
    def increment(X: T.Tensor((4,), "int32"), threads=None):
        with T.Kernel(1, threads=threads):
            for i in T.Parallel(4):
                X[i] += 1

    x = np.zeros(4, np.int32)
    increment(x)
    assert x.tolist() == [1] * 4


def test_a_configuration_may_hold_pass_configs():
    fast = {tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True}
    tuner = AutoTuner.from_kernel(doubling, [{"n": 64, "pass_configs": fast}])
    assert tuner.set_compile_args(out_idx=1, target="reference").run().kernel.pass_configs == fast


def test_when_no_configuration_works_the_last_error_is_raised():
    with pytest.raises(tilewright.KernelError, match="is empty"):
        AutoTuner.from_kernel(doubling, [{"n": 64, "block": 0}]).run()
