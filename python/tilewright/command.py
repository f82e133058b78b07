"""The `tilewright` command."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import __version__, sim_command
from .errors import ArgumentError
from .redirect import EXPLAIN_FOLDER, REPORT_FOLDER, merged_reports, with_redirect
from .targets import NAMES, OVERRIDE, parse_target


def _target(given: str) -> str:
    try:
        return str(parse_target(given))
    except ArgumentError as error:
        raise argparse.ArgumentTypeError(f"{error.cause}. {error.remedy}") from None


def _report_path(given: str) -> Path:
    """It is written only at the end, and never over a script whose name was meant to come after it."""
    path = Path(given)
    if path.suffix == ".py":
        raise argparse.ArgumentTypeError(f"{given} is a script; name the report's file before it")
    if path.is_dir() or not os.access(path if path.exists() else path.absolute().parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write {given}")
    return path


def _python(arguments: list[str], environment: dict[str, str]) -> int:
    with subprocess.Popen([sys.executable, *arguments], env=environment, close_fds=False) as child:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the child too
        signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number))
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _start(options: argparse.Namespace, more: dict[str, str]) -> int:
    arguments = ["-m", *options.module, *options.script] if options.module else options.script
    if not arguments:
        options.parser.error("give a script, or -m and a module")
    environment = with_redirect(os.environ | more)
    if options.target:
        environment[OVERRIDE] = options.target
    return _python(arguments, environment)


def _gather(options: argparse.Namespace, variable: str) -> tuple[int, list[dict[str, Any]]]:
    """The script's status, and what its processes wrote about their kernels in the folder that the variable names."""
    with tempfile.TemporaryDirectory() as folder:
        return _start(options, {variable: folder}), merged_reports(folder)["kernels"]


def _run(options: argparse.Namespace) -> int:
    if not options.report:
        return _start(options, {})
    status, kernels = _gather(options, REPORT_FOLDER)
    options.report.write_text(json.dumps({"kernels": kernels}, indent=2) + "\n")
    return status


def _explain(options: argparse.Namespace) -> int:
    from .explanation import Explanation

    page = options.output or Path(Path([*(options.module or options.script), ""][0]).name.removesuffix(".py") + ".html")
    if not os.access(page if page.exists() else page.absolute().parent, os.W_OK) or page.is_dir():
        options.parser.error(f"cannot write {page}")
    status, kernels = _gather(options, EXPLAIN_FOLDER)
    # A tuner compiles many candidates, and calls only the winner.
    kernels = [kernel for kernel in kernels if kernel["was_called"]] or kernels
    if not kernels:
        print("tilewright explain: the script compiled no kernel for a chip", file=sys.stderr)
        return status or 1
    explanation = Explanation(kernels)
    explanation.save(page)
    print(f"\n{explanation}\n\nThe page is {page}")
    return status


def _add_script(parser: argparse.ArgumentParser, perform: Callable[[argparse.Namespace], int]) -> None:
    parser.add_argument("--target", type=_target, help=f"one of {', '.join(NAMES)}; overrides the script's own")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    parser.set_defaults(perform=perform, parser=parser)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tilewright")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser(
        "run",
        help="run a TileLang or Triton script unchanged",
        usage="%(prog)s [--target TARGET] [--report FILE] (SCRIPT | -m MODULE) [ARGS]",
    )
    run.add_argument("--report", metavar="FILE", type=_report_path, help="write each kernel's report as JSON")
    _add_script(run, _run)

    explain = commands.add_parser(
        "explain",
        help="run a script, and say what limits each of its kernels",
        usage="%(prog)s [--target TARGET] [--output FILE] (SCRIPT | -m MODULE) [ARGS]",
    )
    explain.add_argument("-o", "--output", metavar="FILE", type=Path, help="the page; by default SCRIPT.html, here")
    _add_script(explain, _explain)

    sim_command.add_command(commands)

    options = parser.parse_args()
    status: int = options.perform(options)
    return status
