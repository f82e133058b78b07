"""A two-element fragment guards a wide copy. The compiler replicates the fragment, so that every thread copies."""

import numpy as np
from harness import check

import tilewright
import tilewright.language as T


@tilewright.jit
def guarded_copy(Source, Guard, Target):
    M, N = T.const("M, N")
    Source: T.Tensor((M, N), T.float32)
    Guard: T.Tensor((M,), T.float32)
    Target: T.Tensor((M, N), T.float32)

    with T.Kernel(T.ceildiv(M, 2), threads=256) as bx:
        guard = T.alloc_fragment((2,), T.float32)
        T.copy(Guard[bx * 2], guard)
        for i, j in T.Parallel(2, N):
            if guard[i] >= 0:
                Target[bx * 2 + i, j] = Source[bx * 2 + i, j]


def case(random, m=6, n=2560):
    source, target = random.normal(size=(2, m, n)).astype(np.float32)
    guard = random.permutation(m).astype(np.float32) - m // 2
    return (source, guard, target), [np.where(guard[:, None] >= 0, source, target)], 0


if __name__ == "__main__":
    check(guarded_copy, case)
