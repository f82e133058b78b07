"""LayerNorm, with the reduction that it does twice written once as a macro."""

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@T.macro
def row_means(tile):
    means = T.alloc_fragment(tile.shape[:1], T.float32)
    T.reduce_sum(tile, means)
    for i in T.Parallel(tile.shape[0]):
        means[i] /= tile.shape[1]
    return means


@tilewright.jit
def layer_norm(X, Weight, Bias, rows=1, threads=128, epsilon=1e-5, dtype=T.float16):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    Weight: T.Tensor((N,), dtype)
    Bias: T.Tensor((N,), dtype)
    Y = T.empty((M, N), dtype)

    with T.Kernel(T.ceildiv(M, rows), threads=threads) as bx:
        x = T.alloc_fragment((rows, N), T.float32)
        square = T.alloc_fragment((rows, N), T.float32)
        T.copy(X[bx * rows, 0], x)
        mean = row_means(x)
        for i, j in T.Parallel(rows, N):
            x[i, j] -= mean[i]
            square[i, j] = x[i, j] * x[i, j]
        variance = row_means(square)
        for i, j in T.Parallel(rows, N):
            Y[bx * rows + i, j] = x[i, j] * T.rsqrt(variance[i] + epsilon) * Weight[j] + Bias[j]

    return Y


def case(random, m=5, n=2560):
    x = random.normal(1, 2, size=(m, n)).astype(np.float16)
    weight, bias = random.normal(size=(2, n)).astype(np.float16)
    centred = x - x.mean(axis=1, keepdims=True, dtype=np.float64)
    return (x, weight, bias), [centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-5) * weight + bias], 2e-3


if __name__ == "__main__":
    check(layer_norm, case)
