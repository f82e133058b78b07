"""Tilewright beside TileLang on the Ascend 950: `python bench/peer_950.py [--peer-python PYTHON]`.

Each compiler turns the kernels of peer_950/kernels.py into source, in a fresh process. Both sources then run on
Tilewright's simulator: at 2048 with every check on, where they must give NumPy's answer, and at 8192 for timing only.
TileLang's source is built with its own headers, from the installed package, over peer_950/shim.h. Compile times are
CPU times from capture to source: the first compilation of a process, and the median of five more at other sizes.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FOLDER = Path(__file__).resolve().parent / "peer_950"
sys.path.insert(0, str(FOLDER))
import kernels  # noqa: E402

TARGET = "ascend-950"
SIZES = 2048, 8192, 4096, 6144, 10240, 12288  # the first two are simulated


def load_compiler(name):
    """Its language, its way from a function to source, and its folder."""
    if name == "tilewright":
        import tilewright
        import tilewright.ascend.language as T

        return T, lambda function: tilewright.lower(function, TARGET).kernel_source, ""
    import tilelang
    import tilelang.ascend.language as T
    from tilelang.backend.target import determine_target

    target = determine_target("ascend", return_object=True)

    def lower(function):
        with target:
            return tilelang.lower(function, target=target).kernel_source

    return T, lower, tilelang.__path__[0]


def compile_here(compiler, name):
    T, lower, package = load_compiler(compiler)
    times, sources = [], []
    for size in SIZES:
        start = time.process_time()
        sources.append(lower(getattr(kernels, name)(T, size)))
        times.append(time.process_time() - start)
    return {"sources": sources, "package": package, "first": times[0], "later": statistics.median(times[1:])}


def compile_apart(python, *arguments):
    child = subprocess.run([python, __file__, "--child", json.dumps(arguments)], check=True, stdout=subprocess.PIPE)
    return json.loads(child.stdout.splitlines()[-1])


def build_peer(source, package):
    from tilewright.sim_command import SourceKernel

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        headers = shutil.copytree(Path(package) / "src/tl_templates/ascend", folder / "tl_templates/ascend")
        (headers / "debug.h").write_text("")  # printing, which needs the vendor's C++ library
        shutil.copy(FOLDER / "shim.h", folder)
        # On the host, plain code cannot reach UB through address 0.
        source = re.sub(r"(\(__ubuf__ \w+ \*\))0;", r"\1asc_get_phy_buf_addr(0);", source)
        (folder / "peer.asc").write_text(f'#include "shim.h"\n{source}')
        return SourceKernel(folder / "peer.asc", target=TARGET)


def simulate_both(kernel, which, peer):
    """The simulated times of TileLang's source and of ours."""
    import numpy as np

    import tilewright
    import tilewright.ascend.language as T

    size, timing_only = SIZES[which], which > 0
    a, b, expected = (kernels.empty_case if timing_only else kernels.case)(kernel, size)
    theirs, ours = np.zeros((2, *expected.shape), expected.dtype)
    blocks = kernels.CUBES * (2 if kernel is kernels.vector_add else 1)
    launch = build_peer(peer["sources"][which], peer["package"]).launch(
        a, b, theirs, blocks=blocks, timing_only=timing_only
    )
    own_time = tilewright.compile(kernel(T, size), target=TARGET).simulate(a, b, ours, timing_only=timing_only)
    for result in () if timing_only else (theirs, ours):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)
    return launch["time_us"], own_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has tilelang 0.1.15")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(compile_here(*json.loads(options.child))))
        return
    print("Each cell: TileLang / Tilewright = ratio\n")
    print("| Kernel | Simulated at 2048, µs | At 8192, µs | First compilation, ms | Later ones, ms |")
    print("|---|---|---|---|---|")
    for kernel in kernels.KERNELS:
        peer = compile_apart(options.peer_python, "tilelang", kernel.__name__)
        own = compile_apart(sys.executable, "tilewright", kernel.__name__)
        pairs = [simulate_both(kernel, i, peer) for i in range(2)]
        pairs += [(1000 * peer[when], 1000 * own[when]) for when in ("first", "later")]
        print(f"| {kernel.__name__} | {' | '.join(f'{x:.1f} / {y:.1f} = {x / y:.3g}' for x, y in pairs)} |", flush=True)


if __name__ == "__main__":
    main()
