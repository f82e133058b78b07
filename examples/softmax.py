"""Softmax over rows of any width, each read once and kept in registers."""

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@tilewright.jit
def softmax(X, rows=1, threads=128, dtype=T.float32):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    Y = T.empty((M, N), dtype)

    with T.Kernel(T.ceildiv(M, rows), threads=threads) as bx:
        x = T.alloc_fragment((rows, N), T.float32)
        row_max = T.alloc_fragment((rows,), T.float32)
        row_sum = T.alloc_fragment((rows,), T.float32)
        T.copy(X[bx * rows, 0], x)
        T.reduce_max(x, row_max)
        for i, j in T.Parallel(rows, N):
            x[i, j] = T.exp(x[i, j] - row_max[i])
        T.reduce_sum(x, row_sum)
        for i, j in T.Parallel(rows, N):
            Y[bx * rows + i, j] = x[i, j] * (1 / row_sum[i])

    return Y


def case(random, m=9, n=229):
    x = random.normal(size=(m, n)).astype(np.float32)
    powers = np.exp(x.astype(np.float64))
    return (x,), [powers / powers.sum(axis=1, keepdims=True)], 1e-5


if __name__ == "__main__":
    check(softmax, case)
