"""The `tilewright` command."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from . import __version__, sim_command
from .errors import PACKAGE, ArgumentError
from .redirect import REPORT_FOLDER
from .targets import NAMES, OVERRIDE, parse_target


def _target(given: str) -> str:
    try:
        return str(parse_target(given))
    except ArgumentError as error:
        raise argparse.ArgumentTypeError(f"{error.cause}. {error.remedy}") from None


def _python(arguments: list[str], environment: dict[str, str]) -> int:
    with subprocess.Popen([sys.executable, *arguments], env=environment, close_fds=False) as child:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the child too
        signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number))
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _run(options: argparse.Namespace) -> int:
    arguments = ["-m", *options.module, *options.script] if options.module else options.script
    if not arguments:
        options.parser.error("give a script, or -m and a module")
    environment = dict(os.environ)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [PACKAGE + "_startup", os.environ.get("PYTHONPATH")]))
    if options.target:
        environment[OVERRIDE] = options.target
    if not options.report:
        return _python(arguments, environment)
    with options.report as report, tempfile.TemporaryDirectory() as folder:
        status = _python(arguments, environment | {REPORT_FOLDER: folder})
        parts = [json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.json"))]
        print(json.dumps({"kernels": [kernel for part in parts for kernel in part["kernels"]]}, indent=2), file=report)
    return status


def main() -> int:
    parser = argparse.ArgumentParser(prog="tilewright")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser(
        "run",
        help="run a TileLang script unchanged",
        usage="%(prog)s [--target TARGET] [--report FILE] (SCRIPT | -m MODULE) [ARGS]",
    )
    run.add_argument("--target", type=_target, help=f"one of {', '.join(NAMES)}; overrides the script's own")
    run.add_argument("--report", metavar="FILE", type=argparse.FileType("w"), help="write each kernel's report as JSON")
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    run.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    run.set_defaults(perform=_run, parser=run)

    sim_command.add_command(commands)

    options = parser.parse_args()
    status: int = options.perform(options)
    return status
