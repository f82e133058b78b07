"""A matrix times a vector. A reducer lets the iterations of a parallel loop add to one element."""

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@tilewright.jit
def gemv(A, X, rows=4, block_k=1024, threads=128, dtype=T.float16):
    M, K = T.const("M, K")
    A: T.Tensor((M, K), dtype)
    X: T.Tensor((K,), dtype)
    Y = T.empty((M,), dtype)

    with T.Kernel(T.ceildiv(M, rows), threads=threads) as bx:
        total = T.alloc_reducer((rows,), T.float32)
        T.clear(total)
        for k in T.serial(T.ceildiv(K, block_k)):
            for i, j in T.Parallel(rows, block_k):
                total[i] += T.float32(A[bx * rows + i, k * block_k + j]) * X[k * block_k + j]
        T.finalize_reducer(total)
        T.copy(total, Y[bx * rows])

    return Y


def case(random, m=10, k=2560):
    a, x = random.normal(size=(m, k)).astype(np.float16), random.normal(size=k).astype(np.float16)
    return (a, x), [a.astype(np.float64) @ x], 2e-3


if __name__ == "__main__":
    check(gemv, case)
