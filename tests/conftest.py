"""The `run` fixture repeats a test on each target:

    def test_double(run):
        y = run(double, x, out_idx=-1)      # a @T.prim_func or an eager @jit function, then its arguments
        assert run.kernel.report() ...      # the kernel that ran

Arguments and results are NumPy arrays. On a GPU they are moved there and back, so updates in place show as well.
`@pytest.mark.targets("sm_90", "gpu")` picks the targets (the 950 must be asked for),
and `-k sm_80` does so from the command line.
"""

import importlib.util
import os

import numpy as np
import pytest

import tilewright
from tilewright.targets import OVERRIDE

TARGETS = {
    "reference": "reference",
    "sm_90": "cuda -arch=sm_90",
    "sm_80": "cuda -arch=sm_80",
    "a2": "ascend-a2",
    "950": "ascend-950",
    "gpu": "cuda",
}


class Runner:
    def __init__(self, name):
        self.name = name
        self.target = TARGETS[name]
        self.kernel = None

    def __call__(self, function, *args, out_idx=None, pass_configs=None, **keywords):
        options = {"out_idx": out_idx, "target": self.target, "pass_configs": pass_configs}
        if isinstance(function, tilewright.JITImpl):
            values, _ = function.bind(args, keywords)
            self.kernel = tilewright.compile(function.get_tir(*args, **keywords), **options)
            args = [values[function.names.index(parameter.name)] for parameter in self.kernel.inputs]
        else:
            self.kernel = tilewright.compile(function, **options)
        return self.launch(*args)

    def launch(self, *args):
        """Runs the last kernel again."""
        if self.name != "gpu":
            return self.kernel(*args)
        moved = {id(arg): tilewright.DeviceArray(arg) for arg in args if isinstance(arg, np.ndarray)}
        result = self.kernel(*[moved.get(id(arg), arg) for arg in args])
        for i in self.kernel.written_inputs():
            args[i][...] = moved[id(args[i])].numpy()
        return [to_host(each) for each in result] if isinstance(result, list) else to_host(result)


def to_host(result):
    if isinstance(result, tilewright.DeviceArray):
        return result.numpy()
    return result.cpu().numpy() if hasattr(result, "cpu") else result


def pytest_configure(config):
    """Binaries outlast a run, but stay out of the user's own cache."""
    os.environ.setdefault("TILEWRIGHT_CACHE_DIR", str(config.rootpath / "build" / "cache"))


def pytest_generate_tests(metafunc):
    if "run" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("targets")
        wanted = marker.args if marker else [name for name in TARGETS if name != "950"]
        metafunc.parametrize("run", [name for name in wanted if name != "gpu" or tilewright.gpu_count()], indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("torch") and not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")


@pytest.fixture
def run(request):
    return Runner(request.param)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def call(run, monkeypatch):
    """Calls a function that launches kernels. On a GPU, arrays are moved there and back."""
    monkeypatch.setenv(OVERRIDE, run.target)

    def on_target(function, *args, **kwargs):
        if run.name != "gpu":
            return function(*args, **kwargs)
        arrays = {id(x): x for x in (*args, *kwargs.values()) if isinstance(x, np.ndarray)}
        moved = {key: tilewright.DeviceArray(array) for key, array in arrays.items()}
        result = function(*(moved.get(id(x), x) for x in args), **{k: moved.get(id(x), x) for k, x in kwargs.items()})
        for key, array in arrays.items():
            array[...] = moved[key].numpy()
        return result

    return on_target


@pytest.fixture
def launch(call):
    """`launch(kernel, grid, *args)` runs a Triton kernel on the target, and returns the compiled kernel."""
    return lambda kernel, grid, *args, **kwargs: call(kernel[grid], *args, **kwargs)
