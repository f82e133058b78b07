"""Runs an example and checks it. `tilewright run --target ascend-a2 examples/matmul.py` picks another target."""

import numpy as np

import tilewright


def check(function, case, target=None):
    """`case` makes the inputs, the expected outputs and the tolerance. A kernel that returns nothing leaves its output
    in its last argument. A CUDA kernel runs on a GPU if there is one."""
    inputs, expected, tolerance = case(np.random.default_rng(0))
    kernel = tilewright.compile(function.get_tir(*inputs), target=target, pass_configs=function.options["pass_configs"])
    on_gpu = kernel.target.name == "cuda" and tilewright.gpu_count() > 0
    inputs = [tilewright.DeviceArray(each) for each in inputs] if on_gpu else inputs
    outputs = kernel(*inputs)
    compare(inputs[-1] if outputs is None else outputs, expected, tolerance)
    place = "on the GPU" if on_gpu else "on the host" if kernel.target.name == "reference" else "simulated"
    compile_ms = sum(entry["compile_ms"] for entry in kernel.report()["kernels"])
    print(f"ok: {function.__name__} for {kernel.target}, {place}; compiled in {compile_ms:.1f} ms")
    return kernel


def compare(outputs, expected, tolerance):
    for output, wanted in zip(outputs if isinstance(outputs, list) else [outputs], expected, strict=True):
        actual = output.numpy() if isinstance(output, tilewright.DeviceArray) else output
        np.testing.assert_allclose(actual.astype(np.float64), wanted, rtol=tolerance, atol=tolerance)
