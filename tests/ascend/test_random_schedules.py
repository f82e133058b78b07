"""Random kernels give the reference's results on both simulated chips, with no finding."""

import copy
import os

import numpy as np
import pytest
from random_kernels import Kernel

from tilewright import _core
from tilewright.targets import NAMES
from tilewright.tensors import EXPORTERS, stream_of

COUNT = int(os.environ.get("TILEWRIGHT_RANDOM_KERNELS", 24))
TARGETS = "ascend-a2", "ascend-950"


def compile_for(kernel, target):
    return _core.Kernel(kernel.text, NAMES.index(target))


def results(kernel, target):
    arguments = copy.deepcopy(kernel.arguments)
    compile_for(kernel, target).launch(arguments, EXPORTERS, stream_of)
    return arguments


@pytest.mark.parametrize("seed", range(COUNT))
def test_agrees_with_the_reference(seed):
    kernel = Kernel(seed)
    for actual, expected in zip(results(kernel, TARGETS[seed % 2]), results(kernel, "reference"), strict=True):
        np.testing.assert_array_equal(actual, expected, kernel.text)


def test_none_is_refused():
    for seed in range(COUNT, COUNT + 200):
        assert "asc_init" in compile_for(Kernel(seed), TARGETS[seed % 2]).source()
