"""The same Triton source and configuration, compiled by Tilewright and by Triton.

Triton is tuned over a few configurations, and Tilewright gets the one that Triton runs fastest.
"""

import functools
import statistics

import torch
from compare import EXAMPLES, compare, finish, load, parser_for, show, speed_ratio, start, tune
from memory_bound import tiles
from torch.nn import functional

BENCH = EXAMPLES.parent / "bench"


def matmul(size):
    a, b = torch.randn(2, size, size, device="cuda", dtype=torch.float16)
    c = torch.empty_like(a)

    def launch(module, **config):
        module.matmul(a, b, c, **config)
        return c

    shapes = (128, 256, 64), (256, 128, 64), (128, 128, 64)
    configs = [{"tile": tile, "num_stages": stages} for tile in shapes for stages in (3, 4)]
    return EXAMPLES / "triton_matmul.py", launch, configs, functional.leaky_relu(a.float() @ b.float())


def attention(dim):
    q, k, v = torch.randn(3, 64, 4096, dim, device="cuda", dtype=torch.float16)
    out = torch.empty_like(q)

    def launch(module, **config):
        module.attention(q, k, v, out, **config)
        return out

    expected = functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]
    return EXAMPLES / "triton_attention.py", launch, [{"tile": (128, keys)} for keys in (64, 128)], expected.float()


def by_rows(name, dtype, vectors, reference, width):
    inputs = [torch.randn(shape, device="cuda", dtype=dtype) for shape in [(32768, width), *[width] * vectors]]

    def launch(module, **config):
        return getattr(module, name)(*inputs, **config)

    return BENCH / "triton_peers.py", launch, tiles(width), reference(*[each.float() for each in inputs])


KERNELS = {
    "matmul": (matmul, [4096, 8192]),
    "attention": (attention, [64, 128]),
    "softmax": (functools.partial(by_rows, "softmax", torch.float32, 0, lambda x: x.softmax(1)), [4096, 2560]),
    "layer_norm": (
        functools.partial(
            by_rows, "layer_norm", torch.float16, 2, lambda x, w, b: functional.layer_norm(x, w.shape, w, b)
        ),
        [4096, 2560],
    ),
}


def measure(path, launch, configs, expected):
    def check(output):
        assert ((output.float() - expected).abs() <= 0.02 * (expected.abs() + expected.abs().mean())).all()
        output.zero_()

    def builder(compiler, config):
        run = functools.partial(launch, load(compiler, path), **config)
        return lambda: run

    named = {", ".join(map(str, config.values())): config for config in configs}
    best = tune("triton", {name: builder("triton", config) for name, config in named.items()}, check)[0]["config"]
    return compare({compiler: {best: builder(compiler, named[best])} for compiler in ("tilewright", "triton")}, check)


def main():
    parser = parser_for(__doc__)
    parser.add_argument("kernels", nargs="*", default=list(KERNELS))
    options = parser.parse_args()
    start(["Kernel", "Size", "Configuration", "ms", "Of Triton"])
    rows = {}
    for name in options.kernels:
        problem, sizes = KERNELS[name]
        for size in sizes:
            results = rows[f"{name} {size}"] = measure(*problem(size))
            ours, ratio = results["tilewright"], show(speed_ratio(results, "triton"))
            print(f"| {name} | {size} | {ours['config']} | {statistics.median(ours['ms']):.3f} | {ratio} |", flush=True)
    print("\nGeometric mean:", show(statistics.geometric_mean(speed_ratio(each, "triton") for each in rows.values())))
    finish(options, rows)


if __name__ == "__main__":
    main()
