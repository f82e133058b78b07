"""Stands for `triton.testing`. Tables are printed, and nothing is plotted."""

import csv
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import profiler
from ..tensors import to_numpy


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    def once() -> None:
        for tensor in grad_to_none or ():
            tensor.grad = None
        fn()

    return profiler.do_bench(once, warmup, rep, quantiles=quantiles, return_mode=return_mode)


def do_bench_cudagraph(fn: Callable[[], Any], rep: float = 20, **options: Any) -> Any:
    return do_bench(fn, rep=rep, **options)


def do_bench_npu(funcs: Any, warmup: int = 5, active: int = 30, *_: Any, **__: Any) -> Any:
    times = [profiler.do_bench(fn, 0, 0, warmup, active) for fn in (funcs if isinstance(funcs, list) else [funcs])]
    return times[0] if len(times) == 1 else times


def assert_close(x: Any, y: Any, atol: float | None = None, rtol: float | None = None, err_msg: str = "") -> None:
    import numpy

    tolerances = {"atol": 1e-2 if atol is None else atol, "rtol": rtol or 0.0}
    numpy.testing.assert_allclose(to_numpy(x), to_numpy(y), err_msg=err_msg, **tolerances)  # type: ignore[call-overload]


@dataclass
class Benchmark:
    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Any = None


@dataclass
class Mark:
    fn: Callable[..., Any]
    benchmarks: Benchmark | Sequence[Benchmark]

    def _rows(self, benchmark: Benchmark, options: dict[str, Any]) -> list[list[Any]]:
        rows = [[*benchmark.x_names, *benchmark.line_names]]
        for point in benchmark.x_vals:
            row = list(point) if isinstance(point, (list, tuple)) else [point] * len(benchmark.x_names)
            named = dict(zip(benchmark.x_names, row, strict=True)) | benchmark.args | options
            results = [self.fn(**named, **{benchmark.line_arg: line}) for line in benchmark.line_vals]
            rows.append(row + [result[0] if isinstance(result, (list, tuple)) else result for result in results])
        return rows

    def run(self, show_plots: bool = False, print_data: bool = False, save_path: str = "", **options: Any) -> None:
        for benchmark in [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks:
            rows = self._rows(benchmark, options)
            if print_data:
                print(f"{benchmark.plot_name}:")
                for row in rows:
                    print(*(f"{cell:16.3f}" if isinstance(cell, float) else f"{cell!s:>16}" for cell in row))
            if save_path:
                os.makedirs(save_path, exist_ok=True)
                with open(os.path.join(save_path, f"{benchmark.plot_name}.csv"), "w", newline="") as file:
                    csv.writer(file).writerows(rows)


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    return lambda fn: Mark(fn, benchmarks)
