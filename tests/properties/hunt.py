"""Runs random programs on a target, and prints each failure shrunk to a few lines.

python tests/properties/hunt.py sm_90 100 200
"""

import argparse
import multiprocessing
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from conftest import TARGETS, Runner
from generator import random_program
from numpy_language import Undefined
from programs import assert_same

import tilewright


def attempt(program, target, options, pipe):
    wanted, runner = program.run_in_numpy(), Runner(target)
    try:
        if options.compile_only:
            kernel = tilewright.compile(program.function(), target=runner.target)
            if options.nvrtc:
                kernel.get_cubins()
        else:
            assert_same(program.run(runner), wanted)
        pipe.send(None)
    except (tilewright.TilewrightError, AssertionError) as error:
        pipe.send(f"{type(error).__name__}: {error}")


def failure_of(program, target, options):
    """In a process of its own, so that a crash or a hang is one more failure."""
    receiver, sender = multiprocessing.Pipe(False)
    child = multiprocessing.get_context("fork").Process(target=attempt, args=(program, target, options, sender))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(options.seconds) else "no result in time"
    except EOFError:
        return "crash"
    finally:
        child.kill()
        child.join()


def kind_of(failure):
    """Its first words, less numbers and names."""
    return re.sub(r"<.*?>|\w*\d\w*|\W", "", failure or "")[:40]


def is_defined(program):
    try:
        program.run_in_numpy()
    except (Undefined, NameError, SyntaxError):
        return False
    return True


def shrink(program, failure, target, options):
    skipped = 0
    while True:
        for number, smaller in enumerate(filter(is_defined, program.smaller())):
            if number >= skipped and kind_of(found := failure_of(smaller, target, options)) == kind_of(failure):
                program, failure, skipped = smaller, found, number
                break
        else:
            return program, failure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="one more than the last")
    parser.add_argument("--compile-only", action="store_true", help="look only for refusals and crashes")
    parser.add_argument("--nvrtc", action="store_true", help="with --compile-only, also build the source")
    parser.add_argument("--shrink", type=int, default=1, help="how many failures of each kind to shrink")
    parser.add_argument("--seconds", type=float, default=120, help="for each program")
    options = parser.parse_args()
    seeds = {}
    for seed in range(options.first, options.stop):
        program = random_program(seed, options.target)
        if failure := failure_of(program, options.target, options):
            seeds.setdefault(kind_of(failure), []).append(seed)
            if len(seeds[kind_of(failure)]) <= options.shrink:
                program, failure = shrink(program, failure, options.target, options)
                print(f"# seed {seed}: {failure}\n{program.source()}", flush=True)
    for kind, failed in seeds.items():
        print(kind, *failed)
    print(f"{sum(map(len, seeds.values()))} of {options.stop - options.first} failed")
    return bool(seeds)


if __name__ == "__main__":
    sys.exit(main())
