"""RMSNorm, compiled once for any number of rows."""

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@tilewright.jit
def rms_norm(X, Weight, rows=1, threads=128, epsilon=1e-6, dtype=T.float16):
    M, N = T.dynamic("M"), T.const("N")
    X: T.Tensor((M, N), dtype)
    Weight: T.Tensor((N,), dtype)
    Y = T.empty((M, N), dtype)

    with T.Kernel(T.ceildiv(M, rows), threads=threads) as bx:
        x = T.alloc_fragment((rows, N), T.float32)
        square = T.alloc_fragment((rows, N), T.float32)
        total = T.alloc_fragment((rows,), T.float32)
        T.copy(X[bx * rows, 0], x)
        for i, j in T.Parallel(rows, N):
            square[i, j] = x[i, j] * x[i, j]
        T.reduce_sum(square, total)
        for i, j in T.Parallel(rows, N):
            Y[bx * rows + i, j] = x[i, j] * T.rsqrt(total[i] / N + epsilon) * Weight[j]

    return Y


def case(random, m=7, n=576):
    x, weight = random.normal(size=(m, n)).astype(np.float16), random.normal(size=n).astype(np.float16)
    mean_square = np.square(x, dtype=np.float64).mean(axis=1, keepdims=True)
    return (x, weight), [x / np.sqrt(mean_square + 1e-6) * weight], 2e-3


if __name__ == "__main__":
    check(rms_norm, case)
