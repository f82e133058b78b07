"""The timing model against published measurements: `python bench/calibration.py [--target ascend-950] [--fitted]`.

The kernels in bench/published follow the published configurations. The model's constants may be changed only to suit
the rows that are marked as fitted, which `--fitted` shows alone.
"""

import argparse
import functools
import statistics
from pathlib import Path

import ml_dtypes
import numpy as np

from tilewright.sim_command import SourceKernel, SyncAddress

FOLDER = Path(__file__).parent / "published"
CUBES = {"ascend-a2": 24, "ascend-950": 32}
PLAIN, BYPASS_L2, APART_IN_BANKS, SCALAR = range(4)


@functools.cache
def kernel(file, entry, target):
    return SourceKernel(FOLDER / file, entry, target)


def run(file, entry, dtypes, elements, *numbers, blocks, target, **options):
    tensors = [np.zeros(elements, dtype) for dtype in dtypes]
    return kernel(file, entry, target).launch(*tensors, *numbers, blocks=blocks, timing_only=True, **options)


def add(blocks, step, buffers=1, style=PLAIN, rows=8192, is_aligned=1, **options):
    return run(
        "streams.asc", "add", "eee", rows * 8192, rows, step, buffers, style, is_aligned, blocks=blocks, **options
    )


def scalar_add(**options):
    """Scalar code needs its data, so this runs 1/64 of the rows, one after the other as all are, and scales."""
    launch = add(1, 4096, style=SCALAR, rows=128, **options)
    return {**launch, "time_us": 64 * launch["time_us"]}


def copy(height, width, columns=12288, parts=1, times=1, entry="copy", **options):
    blocks = CUBES[options["target"]] * (2 if entry == "copy" else 1)
    numbers = 12288, columns, height, width, parts, times
    return run("streams.asc", entry, "e", 12288 * columns, *numbers, blocks=blocks, **options)


def matmul(entry, size, height, width, a_steps, *rest, **options):
    dtypes = "eee" if entry == "to_half" else "eef"
    return run(
        "matmul.asc",
        entry,
        dtypes,
        size * size,
        size,
        height,
        width,
        a_steps,
        *rest,
        blocks=CUBES[options["target"]],
        **options,
    )


def gelu(is_fused, **options):
    return run(
        "streams.asc",
        "activate",
        "ff",
        8192**2,
        8192**2,
        8192,
        is_fused,
        blocks=2 * CUBES[options["target"]],
        **options,
    )


def scaled_matmul(size, **options):
    dtypes = ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16, "u2", "u2"
    return run("only_950.asc", "scaled", dtypes, size * size, size, blocks=32, **options)


def threads(count, transposes, **options):
    return run("only_950.asc", "with_threads", "ff", 1024**2, 1024, count, transposes, blocks=64, **options)


def row(function, *args, **keywords):
    return functools.partial(function, *args, **keywords)


def gemm(size):
    return row(matmul, "to_float", size, size // 4, size // 6, 4)


NZ = {"entry": "copy_nz"}
# Name, whether it is fitted, the published time in microseconds, and the kernel.
A2 = [
    ("add-0", True, 1239689, scalar_add),
    ("add-1", True, 6909.6, row(add, 1, 4096)),
    ("add-2", False, 306.6, row(add, 48, 4096)),
    ("add-3", True, 268.5, row(add, 48, 16384)),
    ("add-4", False, 264.0, row(add, 48, 16384, 2)),
    ("add-5", True, 187.7, row(add, 48, 16384, 2, BYPASS_L2)),
    ("add-6", False, 184.5, row(add, 48, 16256, 2, APART_IN_BANKS)),
    ("copy-1", True, 564.8, row(copy, 1, 64)),
    ("copy-2", False, 233.5, row(copy, 64, 64)),
    ("copy-3", True, 215.8, row(copy, 64, 1024)),
    ("copy-4", False, 275.3, row(copy, 64, 1024, 12287)),
    ("copy-5", True, 828.1, row(copy, 64, 1024, times=4)),
    ("copy-6", False, 365.7, row(copy, 64, 1024, parts=4, times=4)),
    ("nz-1", False, 300.7, row(copy, 64, 64, **NZ)),
    ("nz-2", True, 230.2, row(copy, 64, 256, **NZ)),
    ("nz-3", False, 438.8, row(copy, 64, 256, 12287, **NZ)),
    ("mm", True, 4121.2, row(matmul, "to_half", 8192, 2048, 1536, 8)),
    ("fuse-gelu", False, 369.8, row(gelu, 0)),
    ("fuse-matmul", False, 4227.6, row(matmul, "to_float", 8192, 2048, 1536, 8)),
    ("fuse-mixed", False, 4236.9, row(matmul, "with_gelu", 8192, 2048, 1536, 8, SyncAddress())),
    ("gemm-1536", False, 38.8, gemm(1536)),
    ("gemm-3072", False, 206.7, gemm(3072)),
    ("gemm-6144", False, 1506, gemm(6144)),
    ("gemm-7680", False, 3168, gemm(7680)),
]
A950 = [
    ("add-0", True, 1228475, scalar_add),
    ("add-1", True, 8924.0, row(add, 1, 4096)),
    ("add-2", False, 310.5, row(add, 64, 4096)),
    ("add-3", True, 251.7, row(add, 64, 21760)),
    ("add-4", False, 247.7, row(add, 64, 21760, 2)),
    ("add-5", True, 182.0, row(add, 64, 21760, 2, BYPASS_L2)),
    ("cadd-l2", False, 240.0, row(add, 64, 20992, 2, is_aligned=0)),
    ("cadd-bypass", False, 173.0, row(add, 64, 20992, 2, BYPASS_L2, is_aligned=0)),
    ("copy-1", True, 884.1, row(copy, 1, 64)),
    ("copy-2", False, 208.6, row(copy, 64, 64)),
    ("copy-3", True, 188.5, row(copy, 64, 1024)),
    ("copy-4", False, 192.1, row(copy, 64, 1024, 12287)),
    ("copy-5", True, 741.6, row(copy, 64, 1024, times=4)),
    ("copy-6", False, 355.0, row(copy, 64, 1024, parts=4, times=4)),
    ("nz-1", False, 245.1, row(copy, 64, 64, **NZ)),
    ("nz-2", True, 190.5, row(copy, 64, 256, **NZ)),
    ("nz-3", False, 206.6, row(copy, 64, 256, 12287, **NZ)),
    ("mm", True, 2572.0, row(matmul, "to_half", 8192, 2048, 1024, 4)),
    ("gelu-steps", False, 351.5, row(gelu, 0)),
    ("fuse-gelu", False, 348.9, row(gelu, 1)),
    ("fuse-matmul", False, 2601.3, row(matmul, "to_float", 8192, 2048, 1024, 4)),
    ("fuse-mixed", False, 2606.9, row(matmul, "with_gelu", 8192, 2048, 1024, 4, SyncAddress())),
    ("fuse-direct", False, 2573.6, row(matmul, "with_direct_gelu", 8192, 2048, 1024, 4)),
    ("cmm-single", False, 36.6, row(run, "only_950.asc", "with_mutexes", "eef", 1024**2, 1024, 1, blocks=64)),
    ("cmm-double", False, 21.2, row(run, "only_950.asc", "with_mutexes", "eef", 1024**2, 1024, 2, blocks=64)),
    ("mx-2048", False, 38.3, row(scaled_matmul, 2048)),
    ("mx-4096", False, 187.9, row(scaled_matmul, 4096)),
    ("mx-6144", False, 602.0, row(scaled_matmul, 6144)),
    ("mx-8192", False, 1474.9, row(scaled_matmul, 8192)),
    ("simt-2048", True, 6.26, row(threads, 2048, 0)),
    ("simt-1024", True, 8.65, row(threads, 1024, 0)),
    ("simt-transpose", False, 36.3, row(threads, 2048, 1)),
]
ROWS = {"ascend-a2": A2, "ascend-950": A950}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=ROWS, default="ascend-a2")
    parser.add_argument("--fitted", action="store_true")
    parser.add_argument("--cross-core-cycles", type=int, default=0)
    options = parser.parse_args()
    print("| Row | Fitted | Published, µs | Simulated, µs | Error | Simulated pipe ratios |\n|---|---|---|---|---|---|")
    errors = []
    for name, is_fitted, published, simulate in ROWS[options.target]:
        if options.fitted and not is_fitted:
            continue
        launch = simulate(target=options.target, cross_core_cycles=options.cross_core_cycles)
        error = launch["time_us"] / published - 1
        errors += [] if is_fitted else [abs(error)]
        pipes = ", ".join(f"{pipe[:-6]} {ratio:.2f}" for pipe, ratio in launch["pipes"].items() if ratio >= 0.04)
        print(f"| {name} | {'yes' * is_fitted} | {published} | {launch['time_us']:.1f} | {error:+.1%} | {pipes} |")
    if errors:
        print(f"\n{len(errors)} rows not fitted: median error {statistics.median(errors):.1%}, worst {max(errors):.1%}")


if __name__ == "__main__":
    main()
