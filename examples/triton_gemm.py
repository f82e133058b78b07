"""A linear layer, A @ B.T, for 16-bit and 8-bit floats, with the programs in an order that suits a GPU's L2."""

import numpy as np
from triton_harness import check

import tilewright.triton as triton
import tilewright.triton.language as tl


@triton.jit
def gemm_kernel(A, B, C, m, n, k, ROWS: tl.constexpr, COLS: tl.constexpr, DEPTH: tl.constexpr, EVEN: tl.constexpr):
    band, within = tl.program_id(0) // (8 * tl.cdiv(n, COLS)), tl.program_id(0) % (8 * tl.cdiv(n, COLS))
    height = min(tl.cdiv(m, ROWS) - band * 8, 8)
    rows = (band * 8 + within % height) * ROWS + tl.arange(0, ROWS)
    cols = within // height * COLS + tl.arange(0, COLS)
    depth = tl.arange(0, DEPTH)
    a_at = A + rows[:, None] * k + depth[None, :]
    b_at = B + cols[None, :] * k + depth[:, None]
    total = tl.zeros((ROWS, COLS), tl.float32)
    for done in range(0, k, DEPTH):
        if EVEN:
            a, b = tl.load(a_at), tl.load(b_at)
        else:
            a = tl.load(a_at, (rows[:, None] < m) & (depth[None, :] < k - done), 0.0)
            b = tl.load(b_at, (cols[None, :] < n) & (depth[:, None] < k - done), 0.0)
        total = tl.dot(a, b, total)
        a_at += DEPTH
        b_at += DEPTH
    tl.store(C + rows[:, None] * n + cols[None, :], total, (rows[:, None] < m) & (cols[None, :] < n))


def gemm(a, b, c, block_m=128, block_n=128, block_k=64, stages=3, threads=256):
    (m, k), n = a.shape, b.shape[0]
    even = m % block_m == n % block_n == k % block_k == 0
    launch = gemm_kernel[(triton.cdiv(m, block_m) * triton.cdiv(n, block_n),)]
    return launch(a, b, c, m, n, k, block_m, block_n, block_k, even, num_stages=stages, num_warps=threads // 32)


def case(random, m=200, n=144, k=272):
    a, b = random.normal(size=(m, k)).astype(np.float16), random.normal(size=(n, k)).astype(np.float16)
    return {"a": a, "b": b, "c": np.zeros((m, n), np.float16)}, {"c": a.astype(np.float64) @ b.T}, 2e-3


if __name__ == "__main__":
    check(gemm, case)
