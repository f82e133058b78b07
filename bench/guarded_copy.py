"""A two-element fragment that guards a wide copy, beside a hand-written kernel that uses every thread.

One block runs, so the time is mostly the launch. The second row repeats the work over many blocks.
"""

import statistics

import cupy
import torch
from compare import compare, finish, parser_for, show, speed_ratio, start, tile_builder

import tilewright
import tilewright.language as T

BY_HAND = """
extern "C" __global__ void by_hand(const float4 *__restrict__ source, float4 *target, const float *__restrict__ guard) {
    int row = blockIdx.x * 2 + threadIdx.x / 128, first = row * 640 + threadIdx.x % 128;
    if (guard[row] < 0) return;
#pragma unroll
    for (int i = 0; i < 5; i++) target[first + 128 * i] = source[first + 128 * i];
}"""


@tilewright.jit
def guarded_copy(Source, Target, Guard):
    M = T.const("M")
    Source: T.Tensor((M, 2560), T.float32)
    Target: T.Tensor((M, 2560), T.float32)
    Guard: T.Tensor((M,), T.float32)

    with T.Kernel(M // 2, threads=256) as block:
        guard = T.alloc_fragment((2,), T.float32)
        T.copy(Guard[block * 2], guard)
        for i, j in T.Parallel(2, 2560):
            if guard[i] >= 0:
                Target[block * 2 + i, j] = Source[block * 2 + i, j]


def measure(blocks):
    source, target = torch.randn(2, 2 * blocks, 2560, device="cuda")
    inputs = source, target, torch.rand(2 * blocks, device="cuda")
    by_hand, pointers = cupy.RawKernel(BY_HAND, "by_hand"), tuple(each.data_ptr() for each in inputs)

    def check(_):
        assert torch.equal(source, target)
        target.zero_()

    contenders = {
        "tilewright": {"": tile_builder("tilewright", guarded_copy, inputs)},
        "by hand": {"": lambda: lambda: by_hand((blocks,), (256,), pointers)},
    }
    return compare(contenders, check, repeats=100)


def main():
    options = parser_for(__doc__).parse_args()
    start(["Shape", "µs", "Of the hand-written kernel"])
    rows = {blocks: measure(blocks) for blocks in (1, 8192)}
    for blocks, results in rows.items():
        microseconds = statistics.median(results["tilewright"]["ms"]) * 1e3
        print(f"| {2 * blocks} x 2560 | {microseconds:.1f} | {show(speed_ratio(results, 'by hand'))} |")
    finish(options, rows)


if __name__ == "__main__":
    main()
