"""The profiler and the autotuner. Only simulated time is compared, and that is the same on every run."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import tilewright
import tilewright.language as T
import tilewright.triton as triton
import tilewright.triton.language as tl
from tilewright.autotuner import AutoTuner, set_autotune_inputs
from tilewright.profiler import HostTimeWarning, SimulatedTimeWarning, do_bench
from tilewright.tuning import RayExecutor, results

pytestmark = pytest.mark.filterwarnings(
    "ignore::tilewright.profiler.HostTimeWarning", "ignore::tilewright.profiler.SimulatedTimeWarning"
)
timed = pytest.mark.targets("a2", "gpu")


@pytest.fixture(autouse=True)
def records():
    """Each test starts with no results, and keeps the binaries."""
    kept = {}
    with mock.patch.object(results, "_core", mock.Mock(cache_read=kept.get, cache_write=kept.__setitem__)):
        yield kept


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


def tuned_doubling(configs, target="ascend-a2", **options):
    return tilewright.autotune(configs=configs, **options)(tilewright.jit(out_idx=1, target=target)(doubling))


def outcomes(tuning):
    return [trial.outcome for trial in tuning.trials]


def test_one_wrong_element_fails_a_check_unless_allowed():
    profiler = tilewright.compile(doubling(1024, wrong_at=1000), out_idx=1, target="reference").get_profiler()
    profiler.assert_allclose(twice, max_mismatched_ratio=0.01)
    with pytest.raises(AssertionError, match=r"1 of 1024 elements differ; \(1000,\) is 99"):
        profiler.assert_allclose(twice)


def test_the_hosts_time_is_called_that():
    with pytest.warns(HostTimeWarning):
        assert do_bench(lambda: None) >= 0


CONFIGS = [{"block": 0}, {"repeats": 0}, {"repeats": 8}, {"repeats": 1}, {"repeats": 3}]


def check_by_hand(actual, expected):
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "options",
    [{"ref_prog": twice}, {"ref_prog": twice, "manual_check_prog": check_by_hand}, {}],
    ids=["reference", "by hand", "majority"],
)
def test_the_fastest_that_compiles_and_is_right_is_kept(options):
    tuned = tuned_doubling(CONFIGS, supply_prog=lambda _: [np.arange(64, dtype=np.float32)], **options)
    with pytest.warns(UserWarning, match="{'repeats': 0} is skipped"):
        kernel = tuned(64)
    assert outcomes(kernel.tuning) == ["invalid", "wrong", "ok", "ok", "ok"]
    assert kernel.config == {"repeats": 1} and tuned(64) is kernel
    assert kernel.latency == pytest.approx(kernel.simulate(np.ones(64, np.float32)) / 1e3)


def test_simulated_results_say_so(records, capsys):
    with pytest.warns(SimulatedTimeWarning):
        kernel = tuned_doubling(CONFIGS[2:], progress=True)(64)
    assert kernel.get_tuner_result()["clock"] == "simulated" and "Simulated ms" in str(kernel.tuning)
    assert {json.loads(record)["clock"] for record in records.values()} == {"simulated"}
    assert "3/3" in capsys.readouterr().err


class Interrupting(ThreadPoolExecutor):
    """Takes two jobs at a time, and Ctrl-C comes at the fourth."""

    submitted = 0

    def submit(self, *args):
        self.submitted += 1
        if self.submitted == 4:
            raise KeyboardInterrupt
        return super().submit(*args)


@pytest.mark.filterwarnings("ignore:.*is skipped")
def test_an_interrupted_search_resumes(records):
    with Interrupting(1) as executor, pytest.raises(KeyboardInterrupt):
        tuned_doubling(CONFIGS, executor=executor)(64)
    tuning = tuned_doubling(CONFIGS)(64).tuning
    assert [trial.resumed for trial in tuning.trials] == [False, True, True, False, False]
    assert outcomes(tuning) == ["invalid", "wrong", "ok", "ok", "ok"]
    assert tuned_doubling(CONFIGS, executor=mock.Mock(spec=[]))(64).config == tuning.best.config

    for key in records:
        records[key] = json.dumps({"format": results.FORMAT + 1}).encode()
    assert not any(trial.resumed for trial in tuned_doubling(CONFIGS)(64).tuning.trials)
    assert not any(trial.resumed for trial in tuned_doubling(CONFIGS, ref_prog=twice)(64).tuning.trials)


@pytest.mark.filterwarnings("ignore:.*is skipped")
def test_records_give_way_to_a_reference_that_has_changed():
    def search(configs):
        return outcomes(tuned_doubling(configs, ref_prog=lambda x: factor * x)(64).tuning)

    for factor in (3, 2, 3):
        if factor == 2:
            assert search(CONFIGS[2:]) == ["ok"] * 3
            continue
        with pytest.raises(AssertionError, match="elements differ"):
            search(CONFIGS[2:])


def test_with_no_majority_the_first_is_trusted_and_the_user_told():
    with pytest.warns(UserWarning, match="either may be right"):
        kernel = tuned_doubling([{"repeats": 8}, {"repeats": 0}], supply_type=tilewright.TensorSupplyType.Zero)(64)
    assert kernel.config == {"repeats": 8}, "an output that is not written does not pass for zeros"


def increment(X: T.Tensor((4,), "int32"), Zero: T.Tensor((1,), "int32"), way=0):
    with T.Kernel(1, threads=32):
        if way == 1:  # minutes on the fastest machine, but not for ever, in case nothing stops it
            state = T.alloc_var("int32")
            state = X[0]
            for _ in T.serial(64):
                for step in T.serial((1 - Zero[0]) << 29):
                    state = (state * 31 + step) % 1009
            X[0] = state
        if way == 2:
            T.device_assert(Zero[0] != 0, "this one faults")
        for i in T.Parallel(4):
            X[i] += 1


@timed
@pytest.mark.parametrize(("way", "outcome", "timeout"), [(1, "hung", 3), (2, "faulted", None)])
def test_a_candidate_that_hangs_or_faults_leaves_no_trace(run, way, outcome, timeout):
    configs = [{"way": way}, {"way": 0}]
    x, zero = np.zeros(4, np.int32), np.zeros(1, np.int32)
    if run.name == "gpu":
        x, zero = map(tilewright.DeviceArray, (x, zero))
    jitted = tilewright.jit(increment, target=run.target)
    for config in configs if run.name == "a2" else ():  # so that building takes none of the short time allowed
        jitted(x.copy(), zero + 1, **config)
    tuned = tilewright.autotune(configs=configs, timeout=timeout, warmup=1, rep=1)(jitted)
    with pytest.warns(UserWarning, match="is skipped"):
        tuned(x, zero)
    assert outcomes(tuned.tuning) == [outcome, "ok"]
    assert tilewright.tensors.to_numpy(x).tolist() == [1] * 4


def test_a_fault_on_bad_data_is_not_held_against_good_data():
    def tune(zero):
        tuned = tilewright.autotune([{"way": 2}])(tilewright.jit(increment, target="ascend-a2"))
        tuned(np.zeros(4, np.int32), np.array([zero], np.int32))
        return outcomes(tuned.tuning)

    with pytest.raises(tilewright.LaunchError, match="this one faults"):
        tune(0)
    assert tune(1) == ["ok"]


@triton.jit
def accumulate(X, Y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(Y + at, at < n) + tl.load(X + at, at < n), at < n)


@timed
@pytest.mark.parametrize("isolated", [True, False])
def test_a_triton_kernel_sees_one_launch(run, call, isolated):
    """The grid suits only blocks of 64 or more."""
    configs = [triton.Config({"BLOCK": block}) for block in (8, 64, 128)]
    tuned = triton.autotune(configs, ["n"], isolated=isolated)(accumulate)
    x = np.arange(100, dtype=np.float32)
    with pytest.warns(UserWarning, match="BLOCK: 8 is skipped"):
        call(tuned[(2,)], x, x, 100)
    assert (x == 2 * np.arange(100)).all() and list(tuned.configs_timings) == configs[1:]


@pytest.mark.targets("a2")
def test_hooks_of_configurations_that_lose_leave_no_trace(run, call, tmp_path):
    def spoil(named):
        named["Y"][...] = 7

    configs = [triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 8}, pre_hook=spoil)]
    tuned = triton.autotune(configs, ["n"])(accumulate)
    y = np.ones(100, np.float32)
    np.save(tmp_path / "x.npy", y)
    x = np.asarray(np.load(tmp_path / "x.npy", mmap_mode="r"))  # which must not even be put back
    with pytest.warns(UserWarning, match="BLOCK: 8 is skipped"):
        call(tuned[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)], x, y, 100)
    assert (y == 2).all()


def test_writes_through_a_table_of_pointers_are_not_repeated():
    @tilewright.autotune([{"threads": 32}, {"threads": 64}])
    @tilewright.jit(target="cuda")
    def bump(Table: T.Tensor((1,), T.ptr), threads=None):
        with T.Kernel(1, threads=threads):
            X = T.make_tensor(Table[0], (4,), "int32")
            for i in T.Parallel(4):
                X[i] += 1

    x = np.zeros(4, np.int32)
    bump.method.settings.executor = mock.Mock(device="cuda", **{"submit.return_value.result.return_value": ("GPU", [])})
    with pytest.warns(UserWarning, match="cannot be undone"):
        bump(np.array([x.ctypes.data]))
    assert x.tolist() == [1] * 4


@pytest.mark.filterwarnings("ignore:.*is skipped")
def test_a_pool_of_processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        tuning = tuned_doubling(CONFIGS, executor=executor)(64).tuning
    assert outcomes(tuning) == ["invalid", "wrong", "ok", "ok", "ok"] and tuning.best.config == {"repeats": 1}


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="Ray's own servers would run under ASan")
@pytest.mark.filterwarnings("ignore")
def test_ray_finds_the_same(records, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it on the loopback address
    ray = pytest.importorskip("ray")
    # That server, which a search does not need, asks cloud providers' metadata services where it is.
    monkeypatch.setattr(ray._private.node.Node, "start_api_server", lambda *_, **__: None)
    here = tuned_doubling(CONFIGS)(64).tuning
    records.clear()
    ray.init("local", num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=80 << 20)
    try:
        assert tuned_doubling(CONFIGS, executor=RayExecutor())(64).tuning == here
        with pytest.raises(tilewright.SetupError, match="has no GPU"):
            RayExecutor("cuda")
    finally:
        ray.shutdown()


def test_with_no_clock_the_first_that_is_right_is_kept():
    with pytest.warns(UserWarning, match="is skipped"), set_autotune_inputs(np.ones(64, np.float32)):
        kernel = tuned_doubling(CONFIGS, "reference", ref_prog=twice)(64)
    assert outcomes(kernel.tuning) == ["invalid", "wrong", "ok", "untried", "untried"] and kernel.tuning.clock == "none"


def test_a_configuration_may_hold_pass_configs():
    fast = {tilewright.PassConfigKey.TL_ENABLE_FAST_MATH: True}
    tuner = AutoTuner.from_kernel(doubling, [{"n": 64, "pass_configs": fast}])
    assert tuner.set_compile_args(out_idx=1, target="reference").run().kernel.pass_configs == fast


def test_when_no_configuration_works_an_error_is_raised():
    with pytest.raises(tilewright.KernelError, match="is empty"):
        AutoTuner.from_kernel(doubling, [{"n": 64, "block": 0}]).run()
    with pytest.raises(AssertionError, match="elements differ"):
        tuned_doubling(CONFIGS[:2], ref_prog=twice)(64)
