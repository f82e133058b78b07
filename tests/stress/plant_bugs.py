"""Plants a bug in a pass, one at a time, and shows that random programs catch it: `python tests/stress/plant_bugs.py`.

It works on a copy of the sources, so the checkout is left alone.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Bug(NamedTuple):
    what: str
    target: str
    file: str
    right: str
    wrong: str


BUGS = [
    Bug("a buffer's life ends before the loop that reads it again", "a2", "schedule/memory.c",
        "touch(&p->lives[id], first, p->now);", ";"),
    Bug("a write is not ordered after an earlier read", "sm_90", "analysis/dependence.c",
        "&own->all[engine] : &own->writes[engine]", "&own->all[engine] : &(lane){0}"),
    Bug("a loop goes on after `break`", "sm_80", "lower/normalise.c",
        "breaks ? tw_if(ir, tw_load(ir, running, NULL), body.first, NULL) : body.first", "body.first"),
    Bug("a reduction drops what its result held", "950", "ascend/simd/reductions.c",
        "if (!fold->fold.keep)", "if (true)"),
    Bug("a mask's `<=` is read as `<`", "a2", "triton/demand.c",
        "slack.constant -= (condition->op == TW_LT) != is_negated;", "slack.constant -= !is_negated;"),
    Bug("division rounds down where it should round toward zero", "950", "triton/types.c",
        "if (tw_bounds(a).min >= 0 && tw_bounds(b).min >= 0)", "if (tw_bounds(b).min >= 0)"),
]  # fmt: skip


def build(copy):
    subprocess.run(["cmake", "--build", copy / "build", "--target", "_core"], check=True, stdout=subprocess.DEVNULL)
    shutil.copy(copy / "build" / "_core.abi3.so", copy / "python" / "tilewright")


def first_failure(copy, bug, first, stop):
    command = [
        sys.executable,
        ROOT / "tests/properties/hunt.py",
        bug.target,
        str(first),
        str(stop),
        "--first-only",
        "--shrink=0",
    ]
    environment = {**os.environ, "PYTHONPATH": str(copy / "python")}
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=False).stdout
    return re.search(r"# seed (\d+): .{0,90}", output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="the most to try for each bug")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "planted")
    options = parser.parse_args()
    copy, missed, failures = options.folder, 0, {}
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.so"), dirs_exist_ok=True)
    settings = ["-DTILEWRIGHT_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}", "-DCMAKE_BUILD_TYPE=None"]
    subprocess.run(["cmake", "-S", copy, "-B", copy / "build", "-G", "Ninja", *settings], check=True)
    for bug in BUGS:
        path = copy / "src" / bug.file
        text = path.read_text()
        path.write_text(text.replace(bug.right, bug.wrong))
        try:
            build(copy)
        finally:
            path.write_text(text)
        failures[bug] = first_failure(copy, bug, 0, options.seeds)
    build(copy)
    for bug, found in failures.items():
        is_caught = found and not first_failure(copy, bug, int(found[1]), int(found[1]) + 1)
        print(f"{bug.what} ({bug.target}): {found[0] if is_caught else 'MISSED, or the seed fails without it too'}")
        missed += not is_caught
    return missed


if __name__ == "__main__":
    sys.exit(main())
