"""What the GPU benchmarks share. Each contender is tuned over its own configurations, every one checked first; then
the winners are timed in turn, several times over, so that a drifting clock treats them alike."""

import argparse
import functools
import importlib.util
import json
import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch

import tilewright
from tilewright.profiler import do_bench

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
ROUNDS = 5


@functools.cache
def load(compiler, path):
    """A file of kernels, with the language that it imports meaning the given compiler's."""
    if path.stem.startswith("triton"):
        source, spellings = {"triton": "triton"}.get(compiler, "tilewright.triton"), ["triton", "tilewright.triton"]
    else:
        source, spellings = compiler, ["tilewright"]
    modules = {part: importlib.import_module(source + part) for part in ("", ".language")}
    aliases = {"tilewright": mock.Mock(triton=modules[""]), "harness": mock.Mock(), "triton_harness": mock.Mock()}
    aliases |= {spelling + part: module for spelling in spellings for part, module in modules.items()}
    spec = importlib.util.spec_from_file_location(f"{compiler}_{path.stem}", path)
    loaded = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, aliases):
        spec.loader.exec_module(loaded)
    return loaded


def example(compiler, module):
    return load(compiler, EXAMPLES / f"{module}.py")


def tile_builder(compiler, function, inputs, **config):
    """Captures now, as capture is not thread-safe upstream, and returns what compiles the kernel."""
    captured = function.get_tir(*inputs, **config)

    def build():
        kernel = importlib.import_module(compiler).compile(captured, target="cuda")
        kernel(*inputs)
        return lambda: kernel(*inputs)

    return build


def _attempt(build):
    try:
        return build()
    except Exception as error:
        return error


def tune(name, builders, check):
    """The fastest right configuration, and what runs it. A peer may refuse some or get them wrong; we may not."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        built = dict(zip(builders, pool.map(_attempt, builders.values()), strict=True))
    times = {}
    for config, run in built.items():
        failure = run if isinstance(run, Exception) else _attempt(lambda run=run: check(run()))
        if failure is None:
            times[config] = do_bench(run, _n_warmup=1, _n_repeat=7, return_mode="median")
        elif name == "tilewright":
            raise failure
    best = min(times, key=times.get, default=None)
    return {"config": best, "tried_ms": times, "failed": len(built) - len(times)}, built.get(best)


def compare(contenders, check, repeats=20, checks=None):
    """For each contender, its tuning and its median milliseconds in each round. `checks` has the checks of those that
    compute something else."""
    results, runs = {}, {}
    for name, builders in contenders.items():
        results[name], run = tune(name, builders, (checks or {}).get(name, check))
        results[name]["ms"] = []
        runs |= {name: run} if run else {}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            results[name]["ms"].append(do_bench(run, _n_warmup=2, _n_repeat=repeats, return_mode="median"))
    return results


def speed_ratio(results, peer):
    """Our speed over the peer's: the median over the rounds. None if the peer has no working configuration."""
    pairs = list(zip(results.get(peer, {}).get("ms", []), results["tilewright"]["ms"], strict=False))
    return statistics.median(theirs / ours for theirs, ours in pairs) if pairs else None


def show(ratio):
    return "none" if ratio is None else f"{ratio:.3f}"


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    return parser


def start(header):
    print(f"{torch.cuda.get_device_name()}, Tilewright {tilewright.__version__}, PyTorch {torch.__version__}\n")
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))


def finish(options, rows):
    if options.json:
        options.json.write_text(json.dumps({"device": torch.cuda.get_device_name(), "rows": rows}, indent=1))
