"""How long a search takes on the simulated A2, from an empty cache and then resumed; and how long a warm start takes.

`--ray ADDRESS` repeats the search on that Ray cluster, with none of the stored results.
"""

import argparse
import importlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import tilewright

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))
EXAMPLES = {"softmax": "softmax", "matmul": "matmul_bias_relu", "attention": "causal_attention"}
TILES = (16, 32, 64, 128, 256)


def search(label, executor=None):
    matmul = importlib.import_module("matmul")
    inputs, (expected,), _ = matmul.case(np.random.default_rng(0), 512, 512, 512)
    choices = itertools.product(TILES, TILES, TILES[1:], (1, 2))
    configs = [dict(zip(("block_m", "block_n", "block_k", "stages"), each, strict=True)) for each in choices]
    tuned = tilewright.autotune(configs, ref_prog=lambda *_: expected, executor=executor)(matmul.matmul_bias_relu)
    started = time.perf_counter()
    kernel = tuned.compile(*inputs)
    right = sum(trial.outcome == "ok" for trial in kernel.tuning.trials)
    print(f"{label}: {time.perf_counter() - started:.1f} s; {right} of {len(configs)} right; best {kernel.config}")


def start(name):
    """Prints the CPU time from the first call to a kernel that is ready: loaded in the simulator, or as a cubin."""
    example = importlib.import_module(name)
    inputs = example.case(np.random.default_rng(0))[0]
    times = [time.process_time()]
    kernel = getattr(example, EXAMPLES[name]).compile(*inputs)
    for _ in range(2):
        kernel.get_cubins() if kernel.target.name == "cuda" else kernel.simulate(*inputs, timing_only=True)
        times.append(time.process_time())
    run = 0 if kernel.target.name == "cuda" else times[2] - times[1]
    print((times[1] - times[0] - run) * 1e3)


def warm_starts():
    for name, target in itertools.product(EXAMPLES, ("cuda", "ascend-a2", "ascend-950")):
        environment = os.environ | {"TILEWRIGHT_TARGET": target, "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, __file__, "--start", name]
        times = [float(subprocess.check_output(command, env=environment)) for _ in range(6)]
        print(f"Warm start of {name} for {target}: {statistics.median(times[1:]):.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", metavar="ADDRESS")
    parser.add_argument("--start", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.start:
        return start(options.start)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TILEWRIGHT_CACHE_DIR=folder, TILEWRIGHT_TARGET="ascend-a2")
        warm_starts()
        search("Cold")
        search("Resumed")
        if options.ray:
            tilewright.cache.clear_cache()
            importlib.import_module("ray").init(options.ray)
            search("Ray", tilewright.tuning.RayExecutor())


if __name__ == "__main__":
    main()
