"""What fusing an activation into a Triton matmul costs and saves, in simulated time on the A2."""

import os
import sys
from pathlib import Path

import numpy as np

import tilewright.triton as triton
import tilewright.triton.language as tl
from tilewright.targets import OVERRIDE

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
from triton_matmul import matmul_kernel

SHAPES = [(4096, 4096, 4096), (2048, 3072, 1024)]
TILE, BLOCK, SLOPE = (128, 256, 64), 8192, 0.01


@triton.jit
def activation_kernel(X, count, SLOPE: tl.constexpr, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + lanes, lanes < count)
    tl.store(X + lanes, tl.maximum(x, x * SLOPE), lanes < count)


def simulated_us(function, grid, *args):
    compiled, values = function.prepare(args, {}, grid)
    return compiled.simulate(*compiled.passed(values), timing_only=True)


def main():
    os.environ[OVERRIDE] = "ascend-a2"
    print("m x n x k, simulated us fused, fused / matmul alone, fused / the two run separately")
    for m, n, k in SHAPES:
        a, b, c = (np.zeros(shape, np.float16) for shape in ((m, k), (k, n), (m, n)))
        grid = n // TILE[1], m // TILE[0]
        alone, fused = (simulated_us(matmul_kernel, grid, a, b, c, m, n, k, slope, *TILE) for slope in (None, SLOPE))
        activation = simulated_us(activation_kernel, (m * n // BLOCK,), c, m * n, SLOPE, BLOCK)
        print(f"{m} x {n} x {k}, {fused:.1f}, {fused / alone:.3f}, {fused / (alone + activation):.3f}")


if __name__ == "__main__":
    main()
