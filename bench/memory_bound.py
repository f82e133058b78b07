"""The memory-bound examples beside Triton and TileLang, and beside a device copy of as many bytes.

TileLang compiles the very same source. All three are tuned over the same tiles and thread counts.
"""

import functools
import itertools
import statistics
from importlib.util import find_spec

import torch
import triton_peers
from compare import compare, example, finish, parser_for, show, speed_ratio, start, tile_builder
from torch.nn import functional

INPUT_BYTES = 1 << 28
WIDTHS = [4096, 2560, 576, 229]


def tiles(width):
    """Rows and threads that give each thread 8 to 64 elements."""
    every = itertools.product([1, 2, 4, 8, 16, 32, 64], [64, 128, 256, 512])
    return [{"rows": rows, "threads": threads} for rows, threads in every if 7 <= rows * width / threads <= 64]


def quantised(x):
    padded = functional.pad(x, (0, -x.shape[1] % 128))
    scale = padded.abs().unflatten(1, (-1, 128)).amax(2).clamp(min=1e-4) / 448
    return x / scale.repeat_interleave(128, 1)[:, : x.shape[1]], scale


def gemv_tiles(k):
    blocks = [k] if k <= 1024 else [512, k]
    return [tile | {"block_k": block} for block in blocks for tile in tiles(block) if tile["threads"] in (128, 256)]


# The type, how many vectors come with the matrix, the configurations, the reference, and its tolerance.
KERNELS = {
    "softmax": (torch.float32, 0, tiles, lambda x: x.softmax(1), 1e-4),
    "rms_norm": (torch.float16, 1, tiles, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6), 4e-3),
    "layer_norm": (torch.float16, 2, tiles, lambda x, w, b: functional.layer_norm(x, w.shape, w, b), 4e-3),
    "cast_fp8": (torch.float32, 0, lambda _: tiles(128), quantised, 0.07),
    "transpose": (
        torch.float32,
        0,
        lambda _: [{"block": block, "threads": threads} for block in (32, 64, 128) for threads in (128, 256, 512)],
        lambda x: x.T,
        0,
    ),
    "gemv": (torch.float16, 1, gemv_tiles, lambda a, x: a @ x, 4e-3),
}


def as_list(outputs):
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def triton_builder(name, inputs, **config):
    def build():
        run = functools.partial(getattr(triton_peers, name), *inputs, **config)
        run()
        return run

    return build


def measure(name, width, peers):
    dtype, vectors, configs, reference, tolerance = KERNELS[name]
    height = INPUT_BYTES // dtype.itemsize // width // 128 * 128
    inputs = [torch.randn(shape, device="cuda", dtype=dtype) for shape in [(height, width), *[width] * vectors]]
    expected = as_list(reference(*[each.float() for each in inputs]))

    def check(outputs):
        for output, wanted in zip(as_list(outputs), expected, strict=True):
            assert ((output.float() - wanted).abs() <= tolerance * (wanted.abs() + wanted.abs().mean())).all()

    def builder(compiler, config):
        if compiler == "triton":
            return triton_builder(name, inputs, **config)
        return tile_builder(compiler, getattr(example(compiler, name), name), inputs, **config)

    contenders = {
        compiler: {", ".join(map(str, config.values())): builder(compiler, config) for config in configs(width)}
        for compiler in ["tilewright", *peers]
    }
    outputs = as_list(next(iter(contenders["tilewright"].values()))()())
    moved = sum(each.nbytes for each in inputs + outputs)
    source, target = torch.randint(256, (2, moved // 512 * 256), device="cuda", dtype=torch.uint8)
    contenders["copy"] = {"": lambda: lambda: target.copy_(source)}
    results = compare(contenders, check, checks={"copy": lambda copied: torch.testing.assert_close(copied, source)})
    return results | {"bytes": moved}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("kernels", nargs="*", default=list(KERNELS))
    parser.add_argument("--widths", nargs="+", type=int, default=WIDTHS)
    parser.add_argument("--peers", nargs="*", default=[peer for peer in ("triton", "tilelang") if find_spec(peer)])
    options = parser.parse_args()
    start(["Kernel", "Width", "Best tile", "TB/s", "Of a copy", "Of Triton", "Of TileLang"])
    rows = {}
    for name, width in itertools.product(options.kernels, options.widths):
        results = rows[f"{name} {width}"] = measure(name, width, options.peers)
        rate = results["bytes"] / statistics.median(results["tilewright"]["ms"]) / 1e9
        ratios = " | ".join(show(speed_ratio(results, peer)) for peer in ("copy", "triton", "tilelang"))
        print(f"| {name} | {width} | {results['tilewright']['config']} | {rate:.2f} | {ratios} |", flush=True)
        finish(options, rows)


if __name__ == "__main__":
    main()
