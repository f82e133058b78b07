"""What the simulator costs on this machine, for examples/matmul.py: `python bench/simulator_speed.py`.

Each row is a fresh process, and the time is CPU time, the host compiler's included. A launch uses one core.
"""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
# Target, M, N, K, and whether it is timing only.
ROWS = [
    ("ascend-a2", 1024, 1024, 1024, False),
    ("ascend-a2", 10240, 1024, 1024, False),
    ("ascend-a2", 1024, 1024, 10240, False),
    ("ascend-a2", 8192, 8192, 8192, True),
    ("ascend-a2", 81920, 8192, 8192, True),
    ("ascend-950", 1024, 1024, 1024, False),
    ("ascend-950", 8192, 8192, 8192, True),
    ("cuda -arch=sm_90", 1024, 1024, 1024, False),
    ("cuda -arch=sm_90", 10240, 1024, 1024, False),
    ("cuda -arch=sm_80", 1024, 1024, 1024, False),
]


def seconds(action):
    before = sum(os.times()[:4])
    action()
    return sum(os.times()[:4]) - before


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(target, m, n, k, timing_only):
    sys.path.insert(0, str(EXAMPLES))
    import ml_dtypes  # noqa: F401 - slow to import, and no part of the simulator
    import numpy as np
    from matmul import matmul_bias_relu

    import tilewright

    inputs = np.zeros((m, k), np.float16), np.zeros((k, n), np.float16), np.zeros(n, np.float32)
    for operand in () if timing_only else inputs[:2]:
        for row in operand:
            row[:] = np.random.normal(size=len(row))
    kernel = tilewright.compile(matmul_bias_relu.get_tir(*inputs), target=target)
    before = peak_megabytes()

    def launch():
        kernel.simulate(*inputs, timing_only=timing_only)

    first, memory = seconds(launch), peak_megabytes() - before
    return first, seconds(launch), memory


def main():
    print("| Target | M × N × K | Mode | Build and launch, s | Launch, s | Memory beyond the inputs, MB |")
    print("|---|---|---|---|---|---|")
    for row in ROWS:
        child = subprocess.run([sys.executable, __file__, json.dumps(row)], check=True, stdout=subprocess.PIPE)
        first, later, memory = json.loads(child.stdout)
        target, m, n, k, timing_only = row
        mode = "timing only" if timing_only else "checked"
        print(f"| {target} | {m} × {n} × {k} | {mode} | {first:.2f} | {later:.2f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1])))) if sys.argv[1:] else main()
