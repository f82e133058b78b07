"""`tilewright sim`, and the class under it: a hand-written Ascend C API kernel on the simulator."""

import argparse
import enum
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from . import _core
from .errors import ArgumentError, TilewrightError
from .targets import NAMES, parse_target

_NOT_CODE = re.compile(rb"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_CONDITION = re.compile(rb"^[ \t]*#[ \t]*(if|endif)", re.MULTILINE)
_KERNEL = re.compile(rb"\b__global__\b[^;{}]*?\bvoid\s+(\w+)\s*\([^;{}]*\{")


class _Kind(enum.IntEnum):
    TENSOR, INTEGER, REAL, WORKSPACE, SYNC_ADDRESS = range(5)


class Workspace(NamedTuple):
    """Global memory that holds no values at first."""

    bytes_per_block: int


class SyncAddress:
    """Stands for the result of aclrtGetHardwareSyncAddr."""


def _device_part(text: bytes, entry: str | None, path: str) -> tuple[bytes, str]:
    """The kernel's name, and the text up to its end. What follows is for the host."""
    code = _NOT_CODE.sub(lambda match: b" " * len(match[0]), text)
    kernels = {match[1].decode(): match.end() for match in _KERNEL.finditer(code)}
    if entry is None and len(kernels) == 1:
        (entry,) = kernels
    if entry is None or entry not in kernels:
        remedy = f"Choose one of {', '.join(kernels)} with --entry." if kernels else ""
        raise ArgumentError(f"{path} has no {entry or 'single'} __global__ function", remedy)
    depth = 1
    for brace in re.compile(rb"[{}]").finditer(code, kernels[entry]):
        depth += 1 if brace[0] == b"{" else -1
        if depth == 0:
            conditions = _CONDITION.findall(code, 0, brace.end())
            return text[: brace.end()] + b"\n#endif" * (conditions.count(b"if") - conditions.count(b"endif")), entry
    return text, entry


def _describe(name: str, value: Any) -> tuple[int, str, int, int, str, float]:
    if isinstance(value, Workspace):
        return _Kind.WORKSPACE, name, 0, min(value.bytes_per_block, sys.maxsize), "", 0
    if isinstance(value, SyncAddress):
        return _Kind.SYNC_ADDRESS, name, 0, 0, "", 0
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return _Kind.INTEGER, name, 0, value, "", 0
    if isinstance(value, float):
        return _Kind.REAL, name, 0, 0, "", value
    if not hasattr(value, "ctypes") or not value.flags.c_contiguous or not value.flags.writeable:
        raise ArgumentError(f"{name} is neither a number of 64 bits nor a contiguous, writable NumPy array")
    if not value.dtype.isnative or value.dtype.hasobject:
        raise ArgumentError(f"{name} holds {value.dtype}, which no kernel can read")
    return _Kind.TENSOR, name, value.ctypes.data, value.nbytes, value.dtype.name, 0


class SourceKernel:
    """The __global__ function `entry` of a file, which needs no name if it is the only one."""

    def __init__(self, path: str | os.PathLike[str], entry: str | None = None, target: str = "ascend-a2") -> None:
        if (name := parse_target(target).name) not in NAMES:
            raise ArgumentError("a hand-written kernel must be for ascend-a2 or ascend-950")
        text = Path(path).read_bytes()
        if b"\0" in text:
            raise ArgumentError(f"{os.fspath(path)} is not text")
        text, entry = _device_part(text, entry, os.fspath(path))
        self._source = _core.Source(text, os.fsencode(path), entry, NAMES.index(name))

    def launch(
        self,
        *arguments: Any,
        blocks: int = 1,
        names: Sequence[str] | None = None,
        timing_only: bool = False,
        trace_path: str | None = None,
        cross_core_cycles: int = 0,
    ) -> dict[str, Any]:
        """Changes the arrays in place. Returns `time_us`, which is simulated, and the ratios in `pipes`."""
        names = names or [f"argument {i + 1}" for i in range(len(arguments))]
        described = tuple(_describe(name, value) for name, value in zip(names, arguments, strict=True))
        result: dict[str, Any] = json.loads(
            self._source.launch(blocks, described, timing_only, trace_path, cross_core_cycles)
        )
        return result


def _read_argument(word: str) -> tuple[Any, str | None]:
    """Its value, and the file to save it in afterwards."""
    import ml_dtypes
    import numpy

    if word == "sync":
        return SyncAddress(), None
    if match := re.fullmatch(r"workspace:(\d+)", word):
        return Workspace(int(match[1])), None
    for number in (int, float):
        with suppress(ValueError):
            return number(word), None
    try:
        if match := re.fullmatch(r"(.+\.npy):(\w+):(\d+(?:x\d+)*)", word):
            return numpy.zeros([int(size) for size in match[3].split("x")], match[2]), match[1]
        if match := re.fullmatch(r"(.+?\.npy)(?::(.+\.npy))?", word):
            array = numpy.load(match[1])
            if array.dtype == numpy.dtype("V2"):  # as NumPy saves bfloat16
                array = array.view(ml_dtypes.bfloat16)
            return array.astype(array.dtype.newbyteorder("="), order="C"), match[2]
    except (TypeError, ValueError, EOFError, MemoryError) as error:
        raise ArgumentError(f"cannot make a tensor of {word}: {error}") from None
    raise ArgumentError(f"{word} is not an argument", "See `tilewright sim --help`.")


def _simulate(options: argparse.Namespace) -> int:
    import numpy

    try:
        arguments = [_read_argument(word) for word in options.arguments]
        launch = SourceKernel(options.source, options.entry, options.target).launch(
            *[value for value, _ in arguments],
            blocks=options.blocks,
            names=[saved or word for word, (_, saved) in zip(options.arguments, arguments, strict=True)],
            timing_only=options.timing_only,
            trace_path=options.trace,
            cross_core_cycles=options.cross_core_cycles,
        )
        for value, saved in arguments:
            if saved and not options.timing_only:
                numpy.save(saved, value)
    except (TilewrightError, OSError, OverflowError) as error:
        text = str(error)
        if isinstance(error, TilewrightError) and error.file != options.source:  # no Python line is to blame
            text = f"{error.cause}\n{error.remedy}".rstrip()
        print(f"error: {text}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    print(f"{'timing only' if options.timing_only else 'no findings'}; simulated time {launch['time_us']:.2f} us")
    for name, ratio in launch["pipes"].items():
        if ratio:
            print(f"  {name:18} {ratio:.3f}")
    return 0


def add_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "sim",
        help="run a hand-written Ascend C API kernel on the simulator",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="""one ARG for each parameter of the kernel:
  x.npy                   an input
  z.npy:float16:8x2048    an output of this type and shape, zero at first, saved in z.npy
  x.npy:z.npy             an input that the kernel changes, saved in z.npy
  workspace:BYTES         scratch memory, this much for each block
  sync                    the address for asc_set_ffts_base_addr
  3, 0.5                  a number""",
    )
    parser.add_argument("source", help="the kernel's file; what follows the kernel in it is left out")
    parser.add_argument("arguments", nargs="*", metavar="ARG")
    parser.add_argument("--target", default="ascend-a2", help="ascend-a2 (the default) or ascend-950")
    parser.add_argument("--entry", help="the __global__ function, if there are several")
    parser.add_argument("--blocks", type=int, default=1, help="how many to launch (default 1)")
    parser.add_argument(
        "--timing-only", action="store_true", help="skip the arithmetic and the checks, and save nothing"
    )
    parser.add_argument("--trace", metavar="FILE", help="write a trace for Perfetto")
    parser.add_argument(
        "--cross-core-cycles",
        type=int,
        default=0,
        metavar="N",
        help="the cost of a flag between cores; 0 for the model's 500",
    )
    parser.set_defaults(perform=_simulate)
