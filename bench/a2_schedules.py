"""Plain sequential kernels on the A2 simulator: `python bench/a2_schedules.py`. All times are simulated.

The GEMM's peer is the calibration kernel `mm`. Attention is timed with the cross-core flag's cost, of which no
measurement is published, at half, once and four times the model's.
"""

import math

import numpy as np
from calibration import matmul as calibration_matmul

import tilewright
import tilewright.language as T

CROSS_CORE_CYCLES = 250, 500, 2000


def gemm(m, n, k, transpose_b, block_m=128, block_n=256, block_k=64):
    b_shape, b_tile = ((n, k), (block_n, block_k)) if transpose_b else ((k, n), (block_k, block_n))

    @T.prim_func
    def main(A: T.Tensor((m, k), "float16"), B: T.Tensor(b_shape, "float16"), C: T.Tensor((m, n), "float16")):
        with T.Kernel(n // block_n, m // block_m) as (bx, by):
            a = T.alloc_shared((block_m, block_k), "float16")
            b = T.alloc_shared(b_tile, "float16")
            c = T.alloc_fragment((block_m, block_n), "float32")
            T.clear(c)
            for step in T.Pipelined(k // block_k, num_stages=2):
                T.copy(A[by * block_m, step * block_k], a)
                T.copy(B[bx * block_n, step * block_k] if transpose_b else B[step * block_k, bx * block_n], b)
                T.gemm(a, b, c, transpose_B=transpose_b)
            T.copy(c, C[by * block_m, bx * block_n])

    return main, [(m, k), b_shape, (m, n)]


def attention(batch, heads, length, block_k, products, dim=128, block_q=128):
    """`products` is the type that both products are rounded to as they leave the Cube."""
    shape = batch, heads, length, dim
    Tensor = T.Tensor(shape, "float16")

    @T.prim_func
    def main(Q: Tensor, K: Tensor, V: Tensor, Out: Tensor):
        with T.Kernel(length // block_q, heads, batch) as (bx, head, item):
            q = T.alloc_shared((block_q, dim), "float16")
            k = T.alloc_shared((block_k, dim), "float16")
            v = T.alloc_shared((block_k, dim), "float16")
            scores = T.alloc_fragment((block_q, block_k), products)
            mixed = T.alloc_fragment((block_q, dim), products)
            s = T.alloc_fragment((block_q, block_k), "float32")
            p = T.alloc_fragment((block_q, block_k), "float16")
            o = T.alloc_fragment((block_q, dim), "float32")
            peak = T.alloc_fragment((block_q,), "float32")
            fade = T.alloc_fragment((block_q,), "float32")
            part = T.alloc_fragment((block_q,), "float32")
            total = T.alloc_fragment((block_q,), "float32")
            scale = 1 / math.sqrt(dim)

            T.copy(Q[item, head, bx * block_q, 0], q)
            T.clear(o)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for n in T.Pipelined(length // block_k, num_stages=2):
                T.copy(K[item, head, n * block_k, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                T.copy(scores, s)
                T.copy(peak, fade)
                T.reduce_max(s, peak, clear=False)
                for i in T.Parallel(block_q):
                    fade[i] = T.exp((fade[i] - peak[i]) * scale)
                for i, j in T.Parallel(block_q, block_k):
                    s[i, j] = T.exp(s[i, j] * scale - peak[i] * scale)
                T.reduce_sum(s, part)
                for i in T.Parallel(block_q):
                    total[i] = total[i] * fade[i] + part[i]
                T.copy(s, p)
                T.copy(V[item, head, n * block_k, 0], v)
                T.gemm(p, v, mixed, clear_accum=True)
                for i, j in T.Parallel(block_q, dim):
                    o[i, j] = o[i, j] * fade[i] + mixed[i, j]
            for i, j in T.Parallel(block_q, dim):
                o[i, j] /= total[i]
            T.copy(o, Out[item, head, bx * block_q, 0])

    return main, [shape] * 4


def simulate(function, shapes, **options):
    kernel = tilewright.compile(function, target="ascend-a2")
    kernel.simulate(*[np.zeros(shape, np.float16) for shape in shapes], timing_only=True, **options)
    return kernel.report()["kernels"][0]["launches"][-1]


def show(name, launch, peer=None):
    pipes = ", ".join(f"{pipe[:-6]} {ratio:.2f}" for pipe, ratio in launch["pipes"].items() if ratio >= 0.1)
    ratio = f"{launch['time_us'] / peer['time_us']:.3f}" if peer else ""
    print(f"| {name} | {launch['time_us']:.1f} | {ratio} | {pipes} |")


def main():
    print("| Kernel | Simulated, µs | Time over the peer's | Simulated pipe ratios |\n|---|---|---|---|")
    peer = calibration_matmul("to_half", 8192, 2048, 1536, 8, target="ascend-a2")
    show("GEMM 8192 x 8192 x 8192, B as [N, K]", simulate(*gemm(8192, 8192, 8192, True)), peer)
    show("GEMM 8192 x 1024 x 8192, B as [K, N]", simulate(*gemm(8192, 1024, 8192, False)))
    for block_k, products in (128, "float16"), (128, "float32"), (256, "float32"):
        for cycles in CROSS_CORE_CYCLES:
            launch = simulate(*attention(1, 12, 4096, block_k, products), cross_core_cycles=cycles)
            show(f"Attention, {block_k} keys, {products} products, flags of {cycles} cycles", launch)


if __name__ == "__main__":
    main()
