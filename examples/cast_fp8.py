"""Quantises each group of a token's values to fp8, with a scale of its own."""

import ml_dtypes
import numpy as np
from harness import check

import tilewright
import tilewright.language as T

LARGEST = 448.0


@tilewright.jit
def cast_fp8(X, group=128, rows=8, threads=128, dtype=T.float32):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    Y = T.empty((M, N), T.float8_e4m3fn)
    Scale = T.empty((M, T.ceildiv(N, group)), T.float32)

    with T.Kernel(T.ceildiv(N, group), T.ceildiv(M, rows), threads=threads) as (bx, by):
        x = T.alloc_fragment((rows, group), T.float32)
        scale = T.alloc_fragment((rows,), T.float32)
        T.copy(X[by * rows, bx * group], x)
        T.reduce_absmax(x, scale)
        for i in T.Parallel(rows):
            scale[i] = T.max(scale[i], 1e-4) / LARGEST
            Scale[by * rows + i, bx] = scale[i]
        for i, j in T.Parallel(rows, group):
            Y[by * rows + i, bx * group + j] = T.clamp(x[i, j] / scale[i], -LARGEST, LARGEST)

    return Y, Scale


def case(random, m=20, n=384):
    x = random.normal(size=(m, n)).astype(np.float32)
    scale = np.abs(x).reshape(m, -1, 128).max(axis=2) / np.float32(LARGEST)
    y = (x / scale.repeat(128, axis=1)).astype(ml_dtypes.float8_e4m3fn)
    return (x,), [y.astype(np.float64), scale], 1e-6


if __name__ == "__main__":
    check(cast_fp8, case)
