"""How the time and memory of a compilation grow with a kernel's length: `python tests/stress/scaling.py [STEPS]`.

Each kernel is compiled with STEPS repetitions of its step and with ten times as many, in a process of its own. The
time is CPU time from capture to source, and the memory is how far that raises the process's peak. Each
is the least of three runs.
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path += [str(TESTS), str(TESTS / "properties")]

import numpy as np  # noqa: E402
from conftest import TARGETS  # noqa: E402
from programs import Line, Tensor, TileLangProgram, TritonProgram  # noqa: E402


def tensors(shape, dtype):
    return [Tensor(name, np.zeros(shape), dtype, (False,) * len(shape), 0) for name in "XY"]


def tilelang(steps, step):
    allocations = {name: 'T.alloc_shared((64, 64), "float16")' for name in "ac"}
    allocations |= {"f": 'T.alloc_fragment((64, 64), "float32")', "r": 'T.alloc_fragment((64,), "float32")'}
    lines = [Line("T.copy(X[0, 0], f)"), *(line for i in range(steps) for line in step(i)), Line("T.copy(f, Y[0, 0])")]
    return TileLangProgram(1, 128, 1, False, allocations, tensors=tensors((64 * steps, 256), "float16"), lines=lines)


def rows(i):
    update = Line("for i, j in T.Parallel(64, 64):", [Line("f[i, j] = f[i, j] * r[i] + a[i, j]")])
    return [Line(f"T.copy(X[{i * 64}, 0], a)"), Line("T.reduce_sum(f, r)"), update]


def products(i):
    body = [Line(f"T.copy(X[{i * 64}, k * 64], a)"), Line("T.copy(X[k * 64, 0], c)"), Line("T.gemm(a, c, f)")]
    return [Line("for k in T.Pipelined(4, num_stages=2):", body)]


def triton(steps):
    lines = ["at = tl.arange(0, 32)[:, None] * 64 + tl.arange(0, 64)", "x = tl.load(X + at)"]
    for i in range(steps):
        lines += [f"x = x * tl.sum(x, 1)[:, None] + tl.load(X + {i * 2048} + at)", f"tl.store(Y + {i * 2048} + at, x)"]
    return TritonProgram((1,), 4, 2, tensors=tensors((2048 * steps,), "float32"), lines=list(map(Line, lines)))


KERNELS = {"rows": lambda n: tilelang(n, rows), "products": lambda n: tilelang(n, products), "triton": triton}


def measure(name, target, steps):
    KERNELS[name](1).compile(TARGETS[target])
    program = KERNELS[name](steps)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    program.compile(TARGETS[target])
    print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)


def least(name, target, steps):
    command = [sys.executable, __file__, str(steps), "--one", name, target]
    return np.min([list(map(float, subprocess.check_output(command).split())) for _ in range(3)], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=int, nargs="?", default=20)
    parser.add_argument("--one", nargs=2, metavar=("KERNEL", "TARGET"), help="measure just this, in this process")
    options = parser.parse_args()
    if options.one:
        return measure(*options.one, options.steps)
    print("| Kernel | Target | ms | Ten times as long | Ratio | MB | Ten times as long |\n" + "|---" * 7 + "|")
    for name in KERNELS:
        for target in ("sm_90", "a2", "950"):
            (short, small), (long, large) = (least(name, target, options.steps * n) for n in (1, 10))
            times = f"{short * 1e3:.0f} | {long * 1e3:.0f} | {long / short:.1f}"
            print(f"| {name} | {target} | {times} | {small / 1024:.0f} | {large / 1024:.0f} |", flush=True)
    return None


if __name__ == "__main__":
    main()
