"""Tilewright beside cuBLAS, cuDNN, TileLang and Triton on one GPU. docs/performance.md gives the method.

First a pool of workers compiles and checks every candidate. Then each row is timed by the worker that holds it, while
the others idle. A worker that loses the device is replaced, and the rows that it held are prepared again.
"""

import argparse
import collections
import json
import multiprocessing
import os
import re
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import attentions
import matmuls
import measure
import memory_bound
import table

ROWS = attentions.ROWS + matmuls.ROWS + memory_bound.ROWS  # the slowest to compile come first
ROW_SECONDS = 150


class Worker:
    """A process, and the rows that it has prepared."""

    def __init__(self):
        self.pool, self.pid, self.rows = None, None, []

    def call(self, function, *arguments):
        if self.pool is None:
            self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self.pid = self.pool.submit(os.getpid).result()
        return self.pool.submit(function, *arguments).result(ROW_SECONDS)

    def stop(self):
        """Returns the rows that are lost with it."""
        if any(child.pid == self.pid for child in multiprocessing.active_children()):
            os.kill(self.pid, signal.SIGKILL)
        if self.pool:
            self.pool.shutdown(wait=False)
        lost, self.pool, self.rows = self.rows, None, []
        return lost


class Run:
    def __init__(self, rows, peers, jobs):
        self.peers, self.pending = peers, collections.deque(rows)
        self.workers = [Worker() for _ in range(min(jobs, len(rows)))]
        self.left_out = {row.name: set() for row in rows}
        self.results = {row.name: table.empty_result(row) for row in rows}

    def record(self, row, field, values):
        for (contender, config), value in values.items():
            entry = self.results[row.name]["contenders"].setdefault(contender, {"tuning_us": {}, "failures": {}})
            if field == "us":
                entry.update(best=config, us=value)
            else:
                entry[field][config] = value

    def prepare_on(self, worker):
        while True:
            try:
                row = self.pending.popleft()
            except IndexError:
                return
            started = time.monotonic()
            try:
                self.record(row, "failures", worker.call(measure.prepare, row, self.peers, self.left_out[row.name]))
                worker.rows.append(row)
            except measure.DeviceLostError as error:
                contender, config, cause = error.args
                self.record(row, "failures", {(contender, config): f"device fault: {cause}"})
                self.left_out[row.name].add(contender if contender in table.OURS else (contender, config))
                self.pending.extendleft([*worker.stop(), row])
            except Exception as error:
                self.results[row.name]["error"] = measure.describe(error)
                self.pending.extendleft(worker.stop())
            self.results[row.name]["prepare_s"] = round(time.monotonic() - started, 1)

    def time_on(self, worker, row):
        worker.rows.remove(row)
        try:
            tuned, final = worker.call(measure.measure, row.name)
            self.record(row, "tuning_us", tuned)
            self.record(row, "us", final)
        except Exception as error:
            self.results[row.name]["error"] = measure.describe(error)
            self.pending.extend(worker.stop())

    def measured(self):
        """Yields each row's result as it comes."""
        while self.pending:
            rows = list(self.pending)
            with ThreadPoolExecutor(len(self.workers)) as threads:
                list(threads.map(self.prepare_on, self.workers))
            for row in rows:
                if worker := next((worker for worker in self.workers if row in worker.rows), None):
                    self.time_on(worker, row)
                if row not in self.pending:
                    yield self.results[row.name]


def main():
    installed = ["libraries", *filter(find_spec, ("tilelang", "triton"))]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", help="keep the rows whose family and name match one of these expressions"
    )
    parser.add_argument("--peers", nargs="*", choices=installed, default=installed)
    parser.add_argument("--json", type=Path, default=Path("bench.json"), help="where every figure goes")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count(), 16), help="each needs 4 GB of the GPU's memory")
    options = parser.parse_args()
    pattern = re.compile("|".join(options.patterns), re.IGNORECASE)
    rows = [row for row in ROWS if pattern.search(f"{row.family} {row.name}")]
    if not rows:
        parser.error("no row matches; they are\n  " + "\n  ".join(row.name for row in ROWS))
    if not measure.torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TILELANG_PRINT_ON_COMPILATION": "0"}

    started, run = time.monotonic(), Run(rows, options.peers, options.jobs)
    figures = measure.machine(options.peers) | {"rows": []}
    print(table.heading(figures), flush=True)
    try:
        for result in run.measured():
            figures["rows"].append(result)
            figures.setdefault("prepare_s", round(time.monotonic() - started))
            figures["total_s"] = round(time.monotonic() - started)
            options.json.write_text(json.dumps(figures))
            print(table.line(result), flush=True)
    finally:
        for worker in run.workers:
            worker.stop()
    print(table.summary(figures["rows"]))
    print(f"\n{figures['total_s']} s, of which {figures['prepare_s']} compiling and checking")
    return 1 if table.faults(figures["rows"]) else 0


if __name__ == "__main__":
    sys.exit(main())
