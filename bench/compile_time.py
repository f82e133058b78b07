"""Capture to emitted source, beside `tilelang.lower` if TileLang is installed.

Each sample is a fresh process, which imports one compiler and compiles one of the examples: "first" is that
compilation, and "later" the median of more at other sizes, so that neither side's caches answer. The times are the
process's CPU time.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
KERNELS = {
    "matmul_bias_relu": ("matmul", lambda i: {"M": 4096 + 256 * i, "N": 4096, "K": 4096}),
    "causal_attention": ("attention", lambda i: {"H": 16 + i, "L": 4096, "D": 128}),
    "softmax": ("softmax", lambda i: {"M": 4096 + i, "N": 2560}),
    "layer_norm": ("layer_norm", lambda i: {"M": 4096 + i, "N": 2560}),
}


def tilewright_lower(target):
    import tilewright

    return lambda function: tilewright.lower(function, target).kernel_source


def tilelang_lower():
    """The examples import `tilewright`, which in this process means TileLang."""
    import tilelang

    sys.modules["tilewright"], sys.modules["tilewright.language"] = tilelang, tilelang.language
    target = tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_90a"})

    def lower(function):
        with target:
            return tilelang.lower(function, target=target).kernel_source

    return lower


def sample(compiler, name, count):
    lower = tilelang_lower() if compiler == "tilelang" else tilewright_lower(compiler)
    sys.path.insert(0, str(EXAMPLES))
    module, sizes = KERNELS[name]
    kernel = getattr(importlib.import_module(module), name)
    times = []
    for i in range(count):
        started = time.process_time()
        function = kernel.get_tir(**sizes(i))
        captured = time.process_time()
        assert lower(function)
        times.append([(captured - started) * 1e3, (time.process_time() - started) * 1e3])
    print(json.dumps(times))


def measure(compiler, name, processes, count):
    """Capture's share of the first compilation, the first, and a later one."""
    command = [sys.executable, __file__, "--sample", compiler, name, str(count)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # idle pools burn CPU time
    outputs = [subprocess.check_output(command, text=True, env=environment) for _ in range(processes)]
    runs = [json.loads(output.splitlines()[-1]) for output in outputs]
    first = [statistics.median(run[0][part] for run in runs) for part in (0, 1)]
    return *first, statistics.median(total for run in runs for _, total in run[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(KERNELS))
    parser.add_argument("--targets", nargs="+", default=["cuda", "ascend-a2"])
    parser.add_argument("--processes", type=int, default=5)
    parser.add_argument("--sample", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.sample:
        return sample(*options.sample[:2], int(options.sample[2]))
    print("| Kernel | Compiler | First, ms | Of which capture | Later, ms |\n|---|---|---:|---:|---:|")
    for name in options.kernels:
        rows = {f"Tilewright, {target}": (target, name, options.processes, 6) for target in options.targets}
        if find_spec("tilelang"):
            rows["TileLang, cuda"] = "tilelang", name, 1, 3
        for label, arguments in rows.items():
            capture, first, later = measure(*arguments)
            print(f"| {name} | {label} | {first:.1f} | {capture:.1f} | {later:.1f} |", flush=True)


if __name__ == "__main__":
    main()
