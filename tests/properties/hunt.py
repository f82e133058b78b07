"""Runs random programs on a target, and prints each kind of failure shrunk to a few lines.

python tests/properties/hunt.py sm_90 100 200
"""

import argparse
import multiprocessing
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from conftest import TARGETS, Runner
from languages import LANGUAGES, random_program
from numpy_language import Undefined
from programs import assert_same

import tilewright


def attempt(program, options):
    wanted, runner = program.run_in_numpy(), Runner(options.target)
    try:
        if options.compile_only:
            kernel = program.compile(runner.target)
            if options.nvrtc:
                kernel.get_cubins()
        else:
            assert_same(program.run(runner), wanted)
    except (tilewright.TilewrightError, AssertionError) as error:
        return f"{type(error).__name__}: {error}"
    return None


def serve(pipe, options):
    while True:
        task = pipe.recv()
        pipe.send(
            attempt(random_program(task, options.target, options.language) if type(task) is int else task, options)
        )


class Worker:
    """A process of its own, so that a crash or a hang is one more failure."""

    def __init__(self, options):
        self.options, self.child = options, None

    def failure_of(self, seed_or_program):
        if not self.child:
            self.pipe, far_end = multiprocessing.Pipe()
            self.child = multiprocessing.get_context("spawn").Process(target=serve, args=(far_end, self.options))
            self.child.start()
            far_end.close()
        self.pipe.send(seed_or_program)
        try:
            failure = self.pipe.recv() if self.pipe.poll(self.options.seconds) else "no result in time"
        except EOFError:
            failure = "crash"
        # A fault on a GPU spoils its process.
        if failure in ("crash", "no result in time") or (failure and self.options.target == "gpu"):
            self.stop()
        return failure

    def stop(self):
        if self.child:
            self.child.kill()
            self.child.join()
        self.child = None


def kind_of(failure):
    """Its first words, less numbers and names."""
    return re.sub(r"<.*?>|\w*\d\w*|\W|True|False", "", failure or "")[:40]


def is_defined(program):
    try:
        program.run_in_numpy()
    except (Undefined, NameError, SyntaxError):
        return False
    return True


def shrink(program, failure, worker):
    skipped = 0
    while True:
        for number, smaller in enumerate(program.smaller()):
            if (
                number >= skipped
                and is_defined(smaller)
                and kind_of(found := worker.failure_of(smaller)) == kind_of(failure)
            ):
                program, failure, skipped = smaller, found, number
                break
        else:
            if not skipped:
                return program, failure
            skipped = 0


def hunt(seeds, options, failed):
    """Returns how many it ran."""
    worker, count, end = Worker(options), 0, time.monotonic() + options.minutes * 60
    for seed in seeds:
        if failure := worker.failure_of(seed):
            failed.setdefault(kind_of(failure), []).append(seed)
            if len(failed[kind_of(failure)]) <= options.shrink:
                program, failure = shrink(random_program(seed, options.target, options.language), failure, worker)
                failure += "\n" + program.source()
            print(f"# seed {seed}: {failure}", flush=True)
        count += 1
        if time.monotonic() > end or (failed and options.first_only):
            break
    worker.stop()
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="one more than the last")
    parser.add_argument("--language", choices=LANGUAGES, help="by default, tilelang and triton in turn")
    parser.add_argument("--compile-only", action="store_true", help="look only for refusals and crashes")
    parser.add_argument("--nvrtc", action="store_true", help="with --compile-only, also build the source")
    parser.add_argument("--shrink", type=int, default=1, help="how many failures of each kind to shrink")
    parser.add_argument("--first-only", action="store_true", help="stop at the first failure")
    parser.add_argument("--seconds", type=float, default=120, help="for each program")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="after which no program starts")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    seeds, failed = iter(range(options.first, options.stop)), {}
    with ThreadPoolExecutor(options.jobs) as pool:
        count = sum(pool.map(lambda _: hunt(seeds, options, failed), range(options.jobs)))
    for kind, some in failed.items():
        print(kind, *some)
    print(f"{sum(map(len, failed.values()))} of {count} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
