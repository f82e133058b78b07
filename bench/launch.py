"""What a launch costs the host, beside a PyTorch operator; and how long a first call takes, beside the peers'.

Each compiler runs in a process of its own. A launch is timed in bursts that alternate with the operator's, on tensors
so small that the GPU keeps up. A first call is timed from capture to the kernel's end, after the imports and with the
GPU started. Every cache is empty or off, except in the column "warm", which finds ours filled by an earlier process.
Triton builds some C of its own before its first kernel, so each of its kernels is also timed after another.
"""

import argparse
import functools
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
BURST, ROUNDS = 200, 25
COMPILERS = ("tilewright", "tilewright.triton", "tilelang", "triton")


def use(compiler):
    """From here on, `tilewright` or `tilewright.triton` means this compiler, in the examples and in `jit` and `T`."""
    global jit, T
    jit, T = importlib.import_module(compiler), importlib.import_module(f"{compiler}.language")
    sys.path.insert(0, str(EXAMPLES))
    sys.modules.update(harness=mock.Mock(), triton_harness=mock.Mock())
    if compiler == "tilelang":
        sys.modules.update({"tilewright": jit, "tilewright.language": T})
    if compiler == "triton":
        sys.modules.update({"tilewright": mock.Mock(triton=jit), "tilewright.triton": jit})
        sys.modules["tilewright.triton.language"] = T


# ---- Cached launches: each is beside an operator, and returns its result or leaves it in `z` ----


def tile_launches(torch, x, y, z):
    def adder(n):
        @T.prim_func
        def add(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32"), Z: T.Tensor((n,), "float32")):
            with T.Kernel(T.ceildiv(n, 1024), threads=128) as b:
                for i in T.Parallel(1024):
                    Z[b * 1024 + i] = X[b * 1024 + i] + Y[b * 1024 + i]

        return add

    @jit.jit
    def eager(X, Y, block=1024):
        n = T.const("n")
        X: T.Tensor((n,), T.float32)
        Y: T.Tensor((n,), T.float32)
        Z = T.empty((n,), T.float32)
        with T.Kernel(T.ceildiv(n, block), threads=128) as b:
            for i in T.Parallel(block):
                Z[b * block + i] = X[b * block + i] + Y[b * block + i]
        return Z

    factory = jit.jit(out_idx=[2])(adder)
    lazy, in_place = factory(len(x)), jit.jit(adder)(len(x))
    matmul = importlib.import_module("matmul").matmul_bias_relu
    a, bias = torch.rand(128, 128, device=x.device).half(), torch.zeros(128, device=x.device)
    return {
        "lazy kernel": (lambda: lazy(x, y), lambda: torch.add(x, y)),
        "lazy kernel, given its output": (lambda: in_place(x, y, z), lambda: torch.add(x, y, out=z)),
        "lazy kernel, looked up each time": (lambda: factory(4096)(x, y), lambda: torch.add(x, y)),
        "eager call": (lambda: eager(x, y), lambda: torch.add(x, y)),
        "eager matmul": (lambda: matmul(a, a, bias), lambda: torch.mm(a, a)),
    }


def triton_launches(torch, x, y, z):
    @jit.jit
    def add(X, Y, Z, n, BLOCK: T.constexpr):
        at = T.program_id(0) * BLOCK + T.arange(0, BLOCK)
        T.store(Z + at, T.load(X + at, at < n) + T.load(Y + at, at < n), at < n)

    def grid(meta):
        return ((meta["n"] + meta["BLOCK"] - 1) // meta["BLOCK"],)

    tuned = jit.autotune([jit.Config({"BLOCK": 1024})], key=["n"])(add)
    return {
        "kernel[grid]": (lambda: add[(4,)](x, y, z, 4096, BLOCK=1024), lambda: torch.add(x, y)),
        "kernel[function]": (lambda: add[grid](x, y, z, 4096, BLOCK=1024), lambda: torch.add(x, y)),
        "tuned[function]": (lambda: tuned[grid](x, y, z, 4096), lambda: torch.add(x, y)),
    }


def burst(function, wait):
    wait()
    started = time.perf_counter()
    for _ in range(BURST):
        function()
    return (time.perf_counter() - started) / BURST * 1e6


def sample_launches(compiler, torch):
    x, y, z = torch.rand(3, 4096, device="cuda").unbind()
    pairs = (triton_launches if "triton" in compiler else tile_launches)(torch, x.clone(), y.clone(), z := z.clone())
    results = {}
    for name, (launch, operator) in pairs.items():
        for _ in range(2):
            z.zero_()
            result = launch()
            torch.testing.assert_close((result if torch.is_tensor(result) else z).clone(), operator())
        rounds = [[burst(each, torch.cuda.synchronize) for each in (launch, operator)] for _ in range(ROUNDS)]
        results[name] = [statistics.median(column) for column in zip(*rounds, strict=True)]
    return results


# ---- First calls: each gives the call, and the right answer ----


def softmax_call(torch, is_triton):
    x = torch.randn(4096, 2560, device="cuda")
    if is_triton:

        @jit.jit
        def softmax(X, Y, N: T.constexpr, BLOCK: T.constexpr):
            columns = T.arange(0, BLOCK)
            row = T.load(X + T.program_id(0) * N + columns, columns < N, -float("inf"))
            powers = T.exp(row - T.max(row))
            T.store(Y + T.program_id(0) * N + columns, powers * (1 / T.sum(powers)), columns < N)

        y = torch.empty_like(x)
        return lambda: (softmax[(4096,)](x, y, 2560, 4096), y)[1], lambda: x.softmax(1)
    return functools.partial(importlib.import_module("softmax").softmax, x), lambda: x.softmax(1)


def matmul_call(torch, is_triton):
    a, b, c = torch.randn(3, 2048, 2048, device="cuda", dtype=torch.float16)
    if is_triton:
        matmul = importlib.import_module("triton_matmul").matmul
        return lambda: (matmul(a, b, c, 0.0, (128, 128, 64)), c)[1], lambda: (a @ b).relu()
    matmul = importlib.import_module("matmul").matmul_bias_relu
    return functools.partial(matmul, a, b, torch.zeros(2048, device="cuda")), lambda: (a @ b).relu()


def attention_call(torch, is_triton):
    q, k, v, out = torch.randn(4, 4, 1024, 128, device="cuda", dtype=torch.float16)

    def expected():
        weights = (q.float() @ k.float().mT / 128**0.5).exp().tril()
        return (weights / weights.sum(-1, keepdim=True) @ v.float()).half()

    if is_triton:
        attention = importlib.import_module("triton_attention").attention
        return lambda: (attention(q, k, v, out), out)[1], expected
    return functools.partial(importlib.import_module("attention").causal_attention, q, k, v), expected


FIRST_CALLS = {"softmax": softmax_call, "matmul": matmul_call, "attention": attention_call}


def sample_first_call(compiler, torch, name):
    call, expected = FIRST_CALLS[name](torch, "triton" in compiler)
    torch.cuda.synchronize()
    started = time.perf_counter()
    result = call()
    torch.cuda.synchronize()
    elapsed = time.perf_counter() - started
    torch.testing.assert_close(result, expected(), rtol=1e-2, atol=1e-1 if name == "matmul" else 1e-2)
    return elapsed * 1e3


def sample(compiler, work):
    import torch

    use(compiler)
    if work == "launches":
        return sample_launches(compiler, torch)
    names = list(FIRST_CALLS)
    works = [work, names[names.index(work) - 1]] if "triton" in compiler else [work]
    return {name: sample_first_call(compiler, torch, name) for name in works}


def measure(compiler, work, repeats=1):
    """Each of `repeats` processes in turn, which start with empty caches and share them."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {f"{name}_CACHE_DIR": f"{folder}/{name}" for name in ("TILEWRIGHT", "TILELANG", "TRITON")}
        command = [sys.executable, __file__, "--sample", compiler, work]
        environment = os.environ | caches | {"CUDA_CACHE_DISABLE": "1"}
        outputs = [subprocess.check_output(command, text=True, env=environment) for _ in range(repeats)]
    samples = [json.loads(output.splitlines()[-1]) for output in outputs]
    print(f"{compiler}, {work}: {samples}", file=sys.stderr)
    return samples


def show_launches(results):
    print("| Launch | Tilewright, µs | PyTorch's operator, µs | Ratio | Peer, µs |\n|---|---:|---:|---:|---:|")
    for ours, peer in (COMPILERS[::2], COMPILERS[1::2]):
        for name, (elapsed, operator) in results[ours, "launches"][0].items():
            theirs = f"{results[peer, 'launches'][0][name][0]:.1f}" if (peer, "launches") in results else ""
            print(f"| {name} | {elapsed:.1f} | {operator:.1f} | {elapsed / operator:.2f} | {theirs} |")


def show_first_calls(results):
    print("\n| First call, ms | Language | Tilewright | Warm | Peer | Peer's over ours |")
    print("|---|---|---:|---:|---:|---:|")
    for (compiler, first), samples in results.items():
        if "tilewright" in compiler and first != "launches":
            peer = COMPILERS[COMPILERS.index(compiler) + 2]
            for name, cold in samples[0].items():
                theirs = [f"{each[name]:.0f} | {each[name] / cold:.1f}" for each in results.get((peer, first), ())]
                label = name if name == first else f"{name}, after another kernel"
                print(f"| {label} | {peer} | {cold:.0f} | {samples[1][name]:.1f} | {''.join(theirs) or ' |'} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["launches", "first-calls"])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--jobs", type=int, default=1, help="how many first calls to time at once")
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    parser.add_argument("--sample", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.sample:
        return print(json.dumps(sample(*options.sample)))
    compilers = [name for name in COMPILERS if "tilewright" in name or (not options.no_peers and find_spec(name))]
    results = {}
    if options.only != "first-calls":
        results |= {(compiler, "launches"): measure(compiler, "launches") for compiler in compilers}
        show_launches(results)
    if options.only != "launches":
        works = [(compiler, name) for name in FIRST_CALLS for compiler in compilers]
        with ThreadPoolExecutor(options.jobs) as pool:
            results |= zip(works, pool.map(lambda w: measure(*w, 1 + ("tilewright" in w[0])), works), strict=True)
        show_first_calls(results)
    if options.json:
        options.json.write_text(json.dumps({": ".join(key): value for key, value in results.items()}, indent=1))


if __name__ == "__main__":
    main()
