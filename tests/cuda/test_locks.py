"""Blocks that take turns at a sum through a lock, written in the text IR."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
from tilewright import _core
from tilewright.targets import NAMES
from tilewright.tensors import EXPORTERS, stream_of

pytestmark = pytest.mark.targets("sm_90", "gpu")

LOCKED_SUM = """tilewright 1
kernel locked_sum {{
    tensor Sums: f32[2, 300]
    tensor Locks: {dtype}[2]
    grid block = 40
    threads t = 128
    alloc is_held: local bool[]
    is_held[] = true
    while is_held[] {{
        atomic old = Locks[{lock}], 1, 0 combine=compare ordered={acquires}
        is_held[] = old != 0
    }}
    parallel i = 300 {{
        Sums[block % 2, i] = Sums[block % 2, i] + f32(block + i)
    }}
    atomic last = Locks[{lock}], 0 combine=exchange ordered={releases}
}}
"""


def locked_sum(run, dtype="i32", lock="block % 2", acquires=1, releases=1):
    kernel = _core.Kernel(
        LOCKED_SUM.format(dtype=dtype, lock=lock, acquires=acquires, releases=releases), NAMES.index("cuda")
    )
    arguments = [np.zeros((2, 300), np.float32), np.zeros(2, f"int{dtype[1:]}")]
    if run.name == "gpu":
        arguments = [tilewright.DeviceArray(each) for each in arguments]
    kernel.launch(arguments, EXPORTERS, stream_of)
    return [each.numpy() if run.name == "gpu" else each for each in arguments]


@pytest.mark.parametrize("dtype", ["i16", "i32", "i64"])
def test_a_lock_orders_the_blocks_that_take_it(run, dtype):
    sums, locks = locked_sum(run, dtype)
    assert_array_equal(sums, (np.arange(40).reshape(20, 2, 1) + np.arange(300)).sum(axis=0))
    assert not locks.any()


@pytest.mark.targets("sm_90")
@pytest.mark.parametrize("fault", [{"acquires": 0}, {"releases": 0}, {"lock": "block // 2 % 2"}], ids=str)
def test_a_relaxed_or_wrong_lock_is_a_race(run, fault):
    with pytest.raises(tilewright.LaunchError, match=r"race.*Sums"):
        locked_sum(run, **fault)
