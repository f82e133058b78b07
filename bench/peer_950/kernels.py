"""Three kernels in the 950 dialect, which both compilers take as they stand. Each function is given the language."""

import ml_dtypes
import numpy as np

CUBES = 32


def place(tile, across, band=8):
    """A tile's row and column. Those that run together share a band of rows, so that L2 serves most loads."""
    return tile // (band * across) * band + tile % band, tile // band % across


def gemm(T, size, tile=256, depth=256):
    across = size // tile

    @T.prim_func
    def product(
        A: T.Tensor((size, size), "bfloat16"),
        B: T.Tensor((size, size), "bfloat16"),
        C: T.Tensor((size, size), "float32"),
    ):
        with T.Kernel(CUBES) as core:
            a = T.alloc_l1((tile, depth), "bfloat16")
            b = T.alloc_l1((tile, depth), "bfloat16")
            c = T.alloc_l0c((tile, tile), "float32")
            for turn in T.Pipelined(across * across // CUBES, num_stages=2):
                row, column = place(turn * CUBES + core, across)
                top = row * tile
                left = column * tile
                for step in T.Pipelined(size // depth, num_stages=2):
                    T.copy(A[top, step * depth], a)
                    T.copy(B[left, step * depth], b)
                    last = T.if_then_else(step == size // depth - 1, 3, 2)
                    T.gemm(a, b, c, transpose_B=True, clear_accum=step == 0, unit_flag_ctrl=last)
                T.copy(c, C[top, left], unit_flag_ctrl=3)

    return product


def fused_gemm(T, size, tile_m=128, tile_n=256, depth=256):
    """The product, then x * sigmoid(x) on the Vector cores."""
    across = size // tile_n

    @T.prim_func
    def swish(
        A: T.Tensor((size, size), "bfloat16"),
        B: T.Tensor((size, size), "bfloat16"),
        C: T.Tensor((size, size), "float32"),
    ):
        with T.Kernel(CUBES) as core:
            a = T.alloc_l1((tile_m, depth), "bfloat16")
            b = T.alloc_l1((tile_n, depth), "bfloat16")
            c = T.alloc_l0c((tile_m, tile_n), "float32")
            part = T.alloc_shared((tile_m // 2, tile_n), "float32")
            for turn in T.Pipelined(size // tile_m * across // CUBES, num_stages=2):
                row, column = place(turn * CUBES + core, across)
                top = row * tile_m
                left = column * tile_n
                for step in T.Pipelined(size // depth, num_stages=2):
                    T.copy(A[top, step * depth], a)
                    T.copy(B[left, step * depth], b)
                    T.gemm(a, b, c, transpose_B=True, clear_accum=step == 0)
                T.dual_copy(c, part)
                with T.SimdVF():
                    every = T.simd.pset(32)
                    for i in range(tile_m // 2):
                        for j in range(tile_n // 64):
                            x = T.simd.vld(part[i, j * 64])
                            power = T.simd.vexp(T.simd.vmuls(x, T.float32(-1), every), every)
                            below = T.simd.vadds(power, T.float32(1), every)
                            T.simd.vsts(part[i, j * 64], T.simd.vdiv(x, below, every, precision="ftz_true"), every)
                T.dual_copy(part, C[top : top + tile_m, left : left + tile_n])

    return swish


def vector_add(T, size, tile=8192):
    cores = 2 * CUBES

    @T.prim_func
    def add(
        A: T.Tensor((size * size,), "float32"),
        B: T.Tensor((size * size,), "float32"),
        C: T.Tensor((size * size,), "float32"),
    ):
        with T.Kernel(cores) as core:
            a = T.alloc_shared((tile,), "float32")
            b = T.alloc_shared((tile,), "float32")
            c = T.alloc_shared((tile,), "float32")
            T.annotate_buffer_versions({a: 2, b: 2, c: 2})
            for turn in T.Pipelined(size * size // (cores * tile), num_stages=2):
                start = (turn * cores + core) * tile
                T.copy(A[start : start + tile], a)
                T.copy(B[start : start + tile], b)
                with T.SimdVF():
                    for i in T.Parallel(tile):
                        c[i] = a[i] + b[i]
                T.copy(c, C[start : start + tile])

    return add


def empty_case(kernel, size):
    """A, B and C, whose pages cost nothing until they are used."""
    if kernel is vector_add:
        return [np.zeros(size * size, np.float32) for _ in range(3)]
    return [np.zeros((size, size), dtype) for dtype in (ml_dtypes.bfloat16, ml_dtypes.bfloat16, np.float32)]


def case(kernel, size):
    """A, B and the expected C."""
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    if kernel is vector_add:
        return a.ravel(), b.ravel(), (a + b).ravel()
    a, b = (a / size**0.5).astype(ml_dtypes.bfloat16), b.astype(ml_dtypes.bfloat16)
    c = a.astype(np.float32) @ b.astype(np.float32).T
    return a, b, c if kernel is gemm else c / (1 + np.exp(-c))


KERNELS = gemm, fused_gemm, vector_add
