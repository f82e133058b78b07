"""Each rule of the 950, on the kernels of faults_950.asc. In a finding, {copy_in} is the line marked `// copy in`."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

from tilewright.errors import LaunchError
from tilewright.sim_command import SourceKernel

PATH = Path(__file__).parent / "faults_950.asc"
FAULTS = ["none", *re.findall(r"\bf\((\w+)\)", PATH.read_text().split("enum")[1])]
LINES = {
    mark[1].replace(" ", "_"): f"{PATH.name}:{number}"
    for number, line in enumerate(PATH.read_text().splitlines(), 1)
    if (mark := re.search(r"; // ([a-z ]+)$", line))
}
X = np.random.default_rng(0).integers(-4, 5, (3, 16, 16)).astype(np.float32)
kernel = functools.cache(lambda entry: SourceKernel(PATH, entry, "ascend-950"))


def launch(entry, fault="none", **options):
    z = np.zeros_like(X)
    timing = kernel(entry).launch(X, z, FAULTS.index(fault), blocks=len(X), names=["x", "z", "fault"], **options)
    return z, timing


def test_lanes_that_reach_no_store_may_race():
    z = launch("registers")[0].reshape(3, 256)
    np.testing.assert_array_equal(z[:, :48], X.reshape(3, 256)[:, 47::-1])


def test_threads_share_ub_and_exchange():
    expected = X.transpose(0, 2, 1).copy()
    expected[0, 0, 0] = X.sum()
    np.testing.assert_array_equal(launch("threads")[0], expected)


def test_cube_and_vector_cores_hand_over_directly():
    np.testing.assert_array_equal(launch("direct")[0], X @ X.transpose(0, 2, 1))


@pytest.mark.parametrize("entry", ["registers", "threads", "direct"])
def test_timing_only_gives_the_same_time(entry):
    assert launch(entry, timing_only=True)[1] == launch(entry)[1]


FINDINGS = {
    "registers": {
        "no_vector_barrier": ["race on rows", "{first_store}", "{second_load}", "asc_mem_bar(VST_VLD)"],
        "no_store_barrier": ["race on out", "{second_store}", "asc_mem_bar(VST_VST)"],
        "lane_reaches_store": ["race on rows (byte 192", "{neighbour}", "{first_load}"],
        "lane_never_written": ["never written", "comes from asc_loadalign at {first_load}", "rows (byte 192"],
        "register_never_set": ["never written", "asc_copy_ub2gm"],
        "misaligned_load": ["misaligned", "{first_load}", "multiple of 32"],
        "open_store": ["asc_storeunalign_post"],
        "wrong_overload": ["asc_exp with (a register of int32"],
        "register_outside": ["asc_mem_bar is called outside a vector function"],
        "copy_inside": ["asc_copy_ub2ub is called inside a vector function"],
        "global_inside": ["cannot reach global memory"],
        "no_mutex": ["race on"],
        "same_pipe_mutex": ["race on rows", "{copy_in}", "asc_sync_pipe(PIPE_MTE2)"],
        "nested_mutex": ["mutex 3 is locked again"],
        "stray_unlock": ["was not locked on PIPE_V"],
        "mutex_left_locked": ["mutex 3 is left locked"],
        "gap_for_stride": ["written over each other"],
    },
    "threads": {
        "no_thread_barrier": ["race on", "{thread_store}", "{thread_load}", "thread 1 of", "asc_syncthreads"],
        "no_atomic": ["race on byte 0 of z"],
        "partial_shuffle": ["shuffles from lane 20"],
        "too_many_threads": ["2064 threads"],
        "cache_overwritten": ["has only 221184 bytes"],
        "thread_outside": ["scalar code has no threads"],
        "thread_overrun": ["out of bounds", "{thread_store}"],
    },
    "direct": {
        "early_operand": ["race on l1", "{give_operand}", "{take_operand}", "Vector core 1"],
        "wrong_partner": ["deadlock", "PIPE_MTE1 of the Cube core", "flag 0 between cores"],
        "two_waiters": ["may both be waiting for flag 1"],
        "odd_halves": ["cannot halve 15 by 16"],
        "pair_overflows": ["flag 1 between cores may overflow"],
    },
}


@pytest.mark.parametrize(("entry", "fault"), [(entry, fault) for entry in FINDINGS for fault in FINDINGS[entry]])
def test_finding(entry, fault):
    with pytest.raises(LaunchError) as raised:
        launch(entry, fault)
    assert raised.value.file == str(PATH)
    for part in FINDINGS[entry][fault]:
        assert part.format(**LINES) in str(raised.value)
