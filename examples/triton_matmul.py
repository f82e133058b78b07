"""A matmul with a leaky ReLU. On Ascend the compiler gives the activation to the Vector cores, a piece at a time."""

import numpy as np
from triton_harness import check

import tilewright.triton as triton
import tilewright.triton.language as tl


@triton.jit
def matmul_kernel(A, B, C, m, n, k, SLOPE: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    cols = tl.program_id(0) * COLS + tl.arange(0, COLS)[None, :]
    total = tl.zeros((ROWS, COLS), tl.float32)
    for done in range(0, k, DEPTH):
        depth = done + tl.arange(0, DEPTH)
        a = tl.load(A + rows * k + depth[None, :], (rows < m) & (depth[None, :] < k))
        b = tl.load(B + depth[:, None] * n + cols, (depth[:, None] < k) & (cols < n))
        total += tl.dot(a, b)
    if SLOPE is not None:
        total = tl.maximum(total, total * SLOPE)
    tl.store(C + rows * n + cols, total, (rows < m) & (cols < n))


def matmul(a, b, c, slope=0.01, tile=(128, 256, 64), **options):
    (m, k), n = a.shape, b.shape[1]
    grid = triton.cdiv(n, tile[1]), triton.cdiv(m, tile[0])
    return matmul_kernel[grid](a, b, c, m, n, k, slope, *tile, num_warps=8, **options)


def case(random, m=200, n=272, k=144):
    a, b = random.normal(size=(m, k)).astype(np.float16), random.normal(size=(k, n)).astype(np.float16)
    product = a.astype(np.float32) @ b.astype(np.float32)
    return {"a": a, "b": b, "c": np.zeros((m, n), np.float16)}, {"c": np.maximum(product, 0.01 * product)}, 2e-3


if __name__ == "__main__":
    check(matmul, case)
