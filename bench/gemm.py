"""The fused matmul of examples/matmul.py (bias and ReLU), as a ratio to cuBLAS's plain fp16 GEMM."""

import statistics

import torch
from compare import compare, example, finish, parser_for, show, speed_ratio, start, tile_builder

TILES = [(128, 256, 64), (256, 128, 64), (128, 128, 64), (128, 128, 128)]


def measure(size):
    x, w = torch.randn(2, size, size, device="cuda", dtype=torch.float16)
    bias = torch.randn(size, device="cuda")
    plain = x.float() @ w.float()
    kernel = example("tilewright", "matmul").matmul_bias_relu

    def equal_to(expected):
        return lambda y: torch.testing.assert_close(y.float(), expected, rtol=2e-3, atol=0.05)

    ours = {
        f"{m} x {n} x {k}": tile_builder("tilewright", kernel, (x, w, bias), block_m=m, block_n=n, block_k=k)
        for m, n, k in TILES
    }
    contenders = {"tilewright": ours, "cublas": {"": lambda: lambda: x @ w}}
    return compare(contenders, equal_to(torch.relu(plain + bias)), 40, {"cublas": equal_to(plain)})


def main():
    parser = parser_for(__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[4096, 8192])
    options = parser.parse_args()
    start(["Size", "Best tile", "TFLOP/s", "Of cuBLAS"])
    rows = {}
    for size in options.sizes:
        results = rows[size] = measure(size)
        rate = 2 * size**3 / statistics.median(results["tilewright"]["ms"]) / 1e9
        print(f"| {size}³ | {results['tilewright']['config']} | {rate:.0f} | {show(speed_ratio(results, 'cublas'))} |")
    finish(options, rows)


if __name__ == "__main__":
    main()
