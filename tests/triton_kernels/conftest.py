"""`launch(kernel, grid, *args)` runs a Triton kernel on the `run` fixture's target, and returns the compiled kernel."""

import numpy as np
import pytest

import tilewright
from tilewright.targets import OVERRIDE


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
    return lambda kernel, grid, *args, **kwargs: call(kernel[grid], *args, **kwargs)
