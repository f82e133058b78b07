"""How often the built-in scheduler reaches the interval that Z3 proves optimal, on the pipelined loops of real kernels.

    tilewright run --target ascend-950 bench/scheduler.py [SCRIPT ...]

It compiles the examples at large sizes, and runs any scripts that are named.
A kernel that the target refuses is skipped.
"""

import contextlib
import importlib
import runpy
import sys
from collections import Counter
from pathlib import Path

import tilewright
from tilewright.kernel import JITKernel
from tilewright.targets import PassContext

ROWS = {"M": 4096, "N": 2560}
EXAMPLES = {
    ("matmul", "matmul_bias_relu"): {"M": 4096, "N": 4096, "K": 4096},
    ("attention", "causal_attention"): {"H": 32, "L": 4096, "D": 128},
    ("gemv", "gemv"): {"M": 4096, "K": 2560},
    ("rms_norm", "rms_norm"): {"N": 2560},
    **{(name, name): ROWS for name in ("softmax", "layer_norm", "transpose", "cast_fp8")},
}


def verdict(loop):
    if loop["interval"] < loop["built_in_interval"]:
        return "beaten by Z3"
    return "proved optimal" if loop["proof"] == "optimal" else "undecided"


def main():
    kernels = {}
    JITKernel.observers.append(kernels.setdefault)
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))
    with PassContext(config={"tl.exact_schedule": True}):
        for (module, name), sizes in EXAMPLES.items():
            with contextlib.suppress(tilewright.KernelError):
                tilewright.compile(getattr(importlib.import_module(module), name).get_tir(**sizes))
        for script in sys.argv[1:]:
            with contextlib.suppress(tilewright.KernelError):
                runpy.run_path(script, run_name="__main__")
    loops = [
        (each["name"], loop) for kernel in kernels for each in kernel.report()["kernels"] for loop in each["pipelines"]
    ]
    for name, loop in loops:
        if verdict(loop) != "proved optimal":
            print(name, loop)
    print(f"{len(loops)} loops:", dict(Counter(verdict(loop) for _, loop in loops)))


if __name__ == "__main__":
    main()
