"""Simulated time, which is the same on every host. bench/calibration.py compares it with the published rows."""

import json
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import pairwise

import matmul
import numpy as np
import pytest
from test_findings import FAULTS, LINES, PATH, launch

import tilewright
from tilewright.profiler import SimulatedTimeWarning, do_bench
from tilewright.sim_command import SourceKernel

PROBES = """
#define UB(offset) ((__ubuf__ float *)asc_get_phy_buf_addr(offset))
__global__ __vector__ void probe(__gm__ float *x, int megabytes, int passes, int second_source) {
    asc_init();
    for (int pass = 0; pass < passes; pass++)
        for (int64_t i = block_idx; i < 16 * megabytes; i += block_num)
            asc_copy_gm2ub(UB(0), x + i * 16384, 65536);
    for (int i = 0; second_source && i < 100; i++)
        asc_add(UB(131072), UB(0), UB(second_source), 8192);
}
"""


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    path = tmp_path_factory.mktemp("probe") / "probe.asc"
    path.write_text(PROBES)
    kernel, x = SourceKernel(path), np.empty(300 << 18, np.float32)
    return lambda *numbers, blocks=48: kernel.launch(x, *numbers, blocks=blocks, timing_only=True)["time_us"]


def test_cores_share_hbm(probe):
    one, four, half, whole = (probe(100, 1, 0, blocks=blocks) for blocks in (1, 4, 24, 48))
    assert one / four == pytest.approx(4, rel=0.05)
    assert half / whole == pytest.approx(1, rel=0.05)


def test_a_second_pass_is_faster_only_if_it_fits_in_l2(probe):
    assert probe(100, 2, 0) < 1.4 * probe(100, 1, 0)
    assert probe(300, 2, 0) > 1.9 * probe(300, 1, 0)


def test_sources_in_the_same_banks_take_twice_as_long(probe):
    assert probe(0, 0, 32768, blocks=1) / probe(0, 0, 32768 + 256, blocks=1) == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("entry", ["vector", "mixed"])
def test_timing_only_gives_the_same_time_and_leaves_tensors_alone(entry):
    _, z, timed = launch(entry, "none", timing_only=True)
    assert timed == launch(entry, "none")[2]
    assert not z.any()


def test_timing_only_computes_what_scalar_code_needs():
    x, z, timed = launch("scalar", "none", timing_only=True)
    assert timed == launch("scalar", "none")[2]
    np.testing.assert_array_equal(z, 2 * x + 1)


def test_the_cost_of_a_flag_between_cores_is_a_setting():
    cheap, dear = (launch("mixed", "none", 1, cross_core_cycles=cycles)[2]["time_us"] for cycles in (1850, 3700))
    assert dear - cheap == pytest.approx(40, abs=1)  # 20 round trips, at 1 us more each way


def test_the_trace_has_a_track_for_each_pipe_and_an_arrow_for_each_flag(tmp_path):
    *_, result = launch("mixed", "none", 1, trace_path=str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    slices = defaultdict(list)
    for event in events:
        if event["ph"] == "X" and "bind_id" not in event:
            slices[event["tid"]].append(event)
    for track in slices.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-9 for a, b in pairwise(track))
    (fix,) = (track for tid, track in slices.items() if tracks[tid] == "PIPE_FIX")
    assert [event["name"] for event in fix] == ["asc_copy_l0c2gm"] * 20
    assert fix[0]["args"]["source"].endswith(LINES["hand_over"])
    busy = sum(event["dur"] for event in fix) / result["time_us"]
    assert busy == pytest.approx(result["pipes"]["aic_fixpipe_ratio"], rel=0.1)

    signals = {event["bind_id"]: event for event in events if event.get("flow_out")}
    arrows = [(signals[event["bind_id"]], event) for event in events if event.get("flow_in")]
    assert all(signal["ts"] <= wait["ts"] for signal, wait in arrows)
    assert Counter((tracks[signal["tid"]], tracks[wait["tid"]]) for signal, wait in arrows) == {
        ("PIPE_MTE2", "PIPE_MTE1"): 1,
        ("PIPE_MTE1", "PIPE_M"): 1,
        ("PIPE_FIX", "PIPE_S"): 40,
        ("PIPE_MTE2", "PIPE_S"): 20,
    }


def test_do_bench_gives_simulated_time_and_says_so(random):
    inputs, _, _ = matmul.case(random)
    kernel = tilewright.compile(matmul.matmul_bias_relu.get_tir(*inputs), target="ascend-a2")
    with pytest.warns(SimulatedTimeWarning):
        milliseconds = do_bench(lambda: kernel(*inputs))
    (reported,) = kernel.report()["kernels"][0]["launches"]
    assert reported["simulated"]
    assert reported["time_us"] == pytest.approx(1e3 * milliseconds, rel=1e-3)
    assert 0 < reported["pipes"]["aic_mac_ratio"] < 1


def test_the_command(tmp_path):
    x = np.arange(512, dtype=np.float32)
    np.save(tmp_path / "x.npy", x)

    def sim(*words):
        command = [sys.executable, "-m", "tilewright", "sim", PATH, *words, "--entry", "vector", "--blocks", "2"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    failed = sim("x.npy", "z.npy:float32:2x256", str(FAULTS.index("same_output")))
    assert (failed.returncode, "race on byte 0 of z.npy" in failed.stderr) == (1, True)
    assert not (tmp_path / "z.npy").exists()
    refusal = "error: parameter 2 of vector points to float32, but z.npy holds int8\n"
    assert sim("x.npy", "z.npy:int8:9", "0").stderr == refusal
    assert "simulated time" in sim("x.npy", "z.npy:float32:2x256", "0").stdout
    np.testing.assert_array_equal(np.load(tmp_path / "z.npy"), 2 * x.reshape(2, 256) + 1)
