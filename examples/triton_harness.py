"""Runs a Triton example and checks it. `tilewright run --target ascend-a2 examples/triton_matmul.py` picks a target."""

import numpy as np
from harness import compare

import tilewright
from tilewright.triton.device import target_for


def check(launch, case):
    """`case` makes the arguments, what some of them must become, and the tolerance. `launch` returns the kernel."""
    arguments, expected, tolerance = case(np.random.default_rng(0))
    on_gpu = target_for().name == "cuda" and tilewright.gpu_count() > 0
    if on_gpu:
        arguments = {name: tilewright.DeviceArray(array) for name, array in arguments.items()}
    kernel = launch(**arguments)
    compare([arguments[name] for name in expected], expected.values(), tolerance)
    place = "on the GPU" if on_gpu else "on the host" if kernel.target.name == "reference" else "simulated"
    compile_ms = kernel.report()["kernels"][0]["compile_ms"]
    print(f"ok: {kernel.name} for {kernel.target}, {place}; compiled in {compile_ms:.1f} ms")
    return kernel
