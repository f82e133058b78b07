"""Removes each wait, barrier and fence from the example kernels in turn, and sees whether the simulator notices.

Run as a script it prints the counts, and also tries the NPU's waits without their signals: see mutant.hpp.
"""

import importlib
import os
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import tilewright
from tilewright.errors import LaunchError

FOLDER = Path(__file__).resolve().parent
WAIT = re.compile(
    r" +(asc_(sync_(wait|pipe|block_wait)|mem_bar)|tw_(barrier|event_wait|async_fence|wgmma_begin|\w+_await))[<(]"
)
FUNCTIONS = {"matmul": "matmul_bias_relu", "attention": "causal_attention"}
# Sizes at which every ring of buffers goes round: on an NPU, each core must get several blocks.
A2 = {
    "matmul": {"m": 2500, "n": 648, "k": 136},
    "attention": {"heads": 13, "length": 400},
    "softmax": {"m": 200},
    "rms_norm": {"m": 200},
    "layer_norm": {"m": 200},
    "transpose": {"m": 700, "n": 700},
    "gemv": {"m": 600},
}
CUDA = {name: {} for name in (*A2, "cast_fp8")} | {"attention": {"heads": 1, "length": 520}}
A950 = A2 | {
    "matmul": {"m": 3300, "n": 648, "k": 136},
    "attention": {"heads": 17, "length": 400},
    **{name: {"m": 260} for name in ("softmax", "rms_norm", "layer_norm")},
    "transpose": {"m": 900, "n": 900},
    "gemv": {"m": 800},
    "cast_fp8": {"m": 600},
}
CASES = {"ascend-a2": A2, "ascend-950": A950, "cuda -arch=sm_90": CUDA, "cuda -arch=sm_80": CUDA}
# With 64, each warp group stages its result over exactly the rows of A that only it has read.
TILES = {("cuda -arch=sm_90", "matmul"): {"block_k": 32}}


class Mutants:
    def __init__(self, target, name):
        example = importlib.import_module(name)
        self.inputs = example.case(np.random.default_rng(0), **CASES[target][name])[0]
        function = getattr(example, FUNCTIONS.get(name, name)).get_tir(*self.inputs, **TILES.get((target, name), {}))
        self.kernel = tilewright.compile(function, target=target)
        self.launch(0)
        lines = self.kernel.get_kernel_source().splitlines()
        self.waits = {number: line for number, line in enumerate(lines, 1) if WAIT.match(line)}
        # The others only take back the signals that were left over at the end.
        depth = 12 if any("ASC_IS_" in line for line in lines) else 8
        self.waits_in_loops = [n for n, line in self.waits.items() if re.match(f" {{{depth},}}asc_sync_\\w*wait", line)]

    def launch(self, mutant):
        compiler = {"CXX": f"sh {FOLDER / 'mutate.sh'}", "REAL_CXX": os.environ.get("CXX") or "c++"}
        with mock.patch.dict(os.environ, compiler, MUTANT=str(mutant)):
            self.kernel(*self.inputs)

    def is_reported(self, mutant):
        try:
            self.launch(mutant)
        except LaunchError:
            return True
        return False

    def survivors(self, with_signals=False):
        mutants = [-line for line in self.waits_in_loops] if with_signals else self.waits
        return [f"{abs(n)}: {self.waits[abs(n)].strip()}" for n in mutants if not self.is_reported(n)]


if __name__ == "__main__":
    sys.path.insert(0, str(FOLDER.parent.parent / "examples"))
    for target, cases in CASES.items():
        for name in cases:
            mutants = Mutants(target, name)
            print(f"{target} {name}: of {len(mutants.waits)} removals, not reported: {mutants.survivors()}")
            if mutants.waits_in_loops:
                print(f"  of {len(mutants.waits_in_loops)} with their signals: {mutants.survivors(with_signals=True)}")
