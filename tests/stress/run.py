"""Checks that need the library built by clang with a sanitizer. Their inputs are the random programs' IR.

python tests/stress/run.py fuzz --minutes 60     libFuzzer, on text IR and the passes behind it
python tests/stress/run.py leaks                 10,000 compilations under LeakSanitizer
python tests/stress/run.py threads               8 threads under ThreadSanitizer
"""

import argparse
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path += [str(TESTS), str(TESTS / "properties")]

from languages import random_program  # noqa: E402

MOST_BYTES = 3000  # of an input, as longer ones slow the fuzzer more than they teach it


def build(program, sanitizers, folder):
    folder = folder / sanitizers.split(",")[0]
    settings = ["-DCMAKE_C_COMPILER=clang", "-DCMAKE_BUILD_TYPE=None", f"-DSANITIZERS={sanitizers}"]
    subprocess.run(["cmake", "-S", TESTS / "stress", "-B", folder, "-G", "Ninja", *settings], check=True)
    subprocess.run(["cmake", "--build", folder, "--target", program], check=True)
    return folder / program


def write_inputs(folder):
    """Each ends in a comment, whose last byte picks a chip for the fuzzer."""
    folder.mkdir(parents=True, exist_ok=True)
    texts = [random_program(seed, "a2").compile("reference").get_ir() for seed in range(300)]
    texts = [text for text in texts if len(text) < MOST_BYTES][:150]
    texts += [path.read_text().split("# expect")[0] for path in sorted((TESTS / "ir").glob("*.tir"))]
    for number, text in enumerate(texts):
        (folder / f"{number}.tir").write_text(text + "#" + "0123"[number % 4])
    return sorted(folder.glob("*.tir"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=["fuzz", "leaks", "threads"])
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--folder", type=Path, default=TESTS.parent / "build" / "stress")
    options = parser.parse_args()
    folder = options.folder
    inputs = write_inputs(folder / "inputs")
    if options.check == "fuzz":
        (folder / "corpus").mkdir(exist_ok=True)
        limits = [
            f"-max_total_time={options.minutes * 60}",
            f"-max_len={MOST_BYTES}",
            "-timeout=60",
            "-rss_limit_mb=3000",
        ]
        program = build("fuzz_text", "address,undefined", folder)
        command = [program, *limits, f"-artifact_prefix={folder}/", folder / "corpus", folder / "inputs"]
    elif options.check == "leaks":
        command = [build("compile_many", "leak", folder), "1", "10000", *inputs]
    else:
        command = [build("compile_many", "thread", folder), "8", "1600", *inputs]
    return subprocess.run(command, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
