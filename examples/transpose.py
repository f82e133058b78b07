"""A transpose through shared memory, whose swizzle the compiler chooses. Other compilers need the rows padded."""

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@tilewright.jit
def transpose(X, block=64, threads=256, dtype=T.float32, padding=0):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    Y = T.empty((N, M), dtype)

    with T.Kernel(T.ceildiv(N, block), T.ceildiv(M, block), threads=threads) as (bx, by):
        tile = T.alloc_shared((block, block + padding), dtype)
        T.copy(X[by * block : (by + 1) * block, bx * block : (bx + 1) * block], tile[:, :block])
        for j, i in T.Parallel(block, block):
            Y[bx * block + j, by * block + i] = tile[i, j]

    return Y


def case(random, m=100, n=160):
    x = random.normal(size=(m, n)).astype(np.float32)
    return (x,), [x.T], 0


if __name__ == "__main__":
    check(transpose, case)
