"""Makes `import tilelang` give Tilewright, and sets up each process of a `tilewright run`."""

import atexit
import contextlib
import importlib
import itertools
import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from . import redirect_triton
from .errors import PACKAGE, TilewrightError
from .kernel import JITKernel
from .torch_op import adopt_triton_ops

REPORT_FOLDER = "TILEWRIGHT_REPORT_FOLDER"
EXPLAIN_FOLDER = "TILEWRIGHT_EXPLAIN_FOLDER"
STARTUP_FOLDER = PACKAGE + "_startup"  # on PYTHONPATH, it has each process call `start_process`
_ONLY_IMPORTS = "TILEWRIGHT_ONLY_IMPORTS"  # the redirect came from `install`, and not from the command
_UPSTREAM = "tilelang"
# Upstream's modules whose names are in modules of ours that are called something else.
_MOVED = {
    "tilelang.autotuner.tuner": "autotuner",
    "tilelang.carver": "chip carver",
    "tilelang.carver.arch": "chip carver",
    "tilelang.carver.arch.driver": "chip",
    "tilelang.carver.roller": "carver",
    "tilelang.carver.roller.rasterization": "carver",
    "tilelang.carver.template": "carver",
    "tilelang.contrib": "chip",
    "tilelang.contrib.nvcc": "chip",
    "tilelang.cuda": "",
    "tilelang.cuda.intrinsics": "intrinsics",
    "tilelang.cuda.intrinsics.layout": "intrinsics",
    "tilelang.cuda.intrinsics.layout.mma_layout": "intrinsics",
    "tilelang.cuda.intrinsics.macro": "intrinsics",
    "tilelang.cuda.intrinsics.macro.mma_macro_generator": "intrinsics",
    "tilelang.cuda.intrinsics.sparse_layout": "intrinsics",
    "tilelang.engine": "kernel",
    "tilelang.engine.callback": "settings",
    "tilelang.intrinsics": "intrinsics",
    "tilelang.intrinsics.ascend_layout": "layout",
    "tilelang.intrinsics.mma_macro_generator": "intrinsics",
    "tilelang.language.fp8": "language.dtypes",
    "tilelang.profiler.bench": "profiler",
    "tilelang.tileop": "language",
    "tilelang.tileop.base": "language",
    "tilelang.transform": "targets settings",
    "tilelang.utils": "testing profiler",
    "tilelang.utils.tensor": "testing profiler",
}
_TVM = ("tvm", "tvm.testing", "tvm.tir", "tvm.tirx")  # served unless the real one is installed


class _Alias:
    """An import hook that gives our modules under upstream's name."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _TVM and not PathFinder.find_spec("tvm"):
            ours = "tilewright.testing" if name == "tvm.testing" else "tilewright.tvm"
            return ModuleSpec(name, self, loader_state=ours)  # type: ignore[arg-type]
        if name.partition(".")[0] != _UPSTREAM:
            return None
        ours = _MOVED.get(name, "tilewright" + name.removeprefix(_UPSTREAM))
        if name not in _MOVED and (name.rpartition(".")[0] in _MOVED or find_spec(ours) is None):
            raise ModuleNotFoundError(f"Tilewright has nothing that stands for {name}", name=name)
        return ModuleSpec(name, self, loader_state=ours)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        if module.__name__ in _MOVED:
            module.__path__ = []
            for each in module.__spec__.loader_state.split():
                ours = importlib.import_module(f"tilewright.{each}")
                vars(module).update({name: value for name, value in vars(ours).items() if name[0] != "_"})
        else:
            ours = importlib.import_module(module.__spec__.loader_state)
            vars(ours).setdefault("__path__", [])  # so that it may stand for a package
            sys.modules[module.__name__] = ours


def merged_reports(folder: str) -> dict[str, Any]:
    parts = [json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.json"))]
    return {"kernels": [kernel for part in parts for kernel in part["kernels"]]}


def with_redirect(environment: Mapping[str, str]) -> dict[str, str]:
    """For the processes of a `tilewright run`."""
    folders = os.pathsep.join(filter(None, [STARTUP_FOLDER, environment.get("PYTHONPATH")]))
    return {name: value for name, value in environment.items() if name != _ONLY_IMPORTS} | {"PYTHONPATH": folders}


def install(report: str | os.PathLike[str] | None = None) -> None:
    """From now on, here and in each Python process that this one starts, `tilelang`, `triton` and their modules mean
    Tilewright's. Touches no device. At exit, the reports of all their kernels are written to `report`."""
    _redirect_imports()
    if STARTUP_FOLDER not in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        os.environ.update({"PYTHONPATH": with_redirect(os.environ)["PYTHONPATH"], _ONLY_IMPORTS: "1"})
    # A worker runs the same call as its parent, and must leave the file to it.
    if report is None or REPORT_FOLDER in os.environ:
        return
    path, owner = Path(report).absolute(), os.getpid()
    path.touch()
    folder = os.environ[REPORT_FOLDER] = tempfile.mkdtemp(prefix="tilewright-")

    @atexit.register
    def merge() -> None:
        if os.getpid() == owner:
            path.write_text(json.dumps(merged_reports(folder), indent=2) + "\n")
            shutil.rmtree(folder)

    _record(folder, JITKernel.report)


def _redirect_imports() -> None:
    redirect_triton.install()
    if not any(isinstance(finder, _Alias) for finder in sys.meta_path):
        for name in [name for name in sys.modules if name.partition(".")[0] == _UPSTREAM]:
            del sys.modules[name]
        sys.meta_path[:0] = _Alias(), _AfterTorch()
        if "torch" in sys.modules:
            adopt_triton_ops(sys.modules["torch"])
        # Were Python to import this one, it would bind the module over the decorator of the same name.
        sys.modules[f"{_UPSTREAM}.jit"] = sys.modules["tilewright.jit"]
        for name in _MOVED:
            importlib.import_module(name)


class _AfterTorch:
    """An import hook that waits for PyTorch, which a script that never imports it should not pay for."""

    stands_in = False  # for the script's device

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "torch" else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_then_stand_in(module: ModuleType) -> None:
                execute(module)
                adopt_triton_ops(module)
                if self.stands_in:
                    importlib.import_module("tilewright.stand_in").start()

            spec.loader.exec_module = execute_then_stand_in  # type: ignore[method-assign]
        return spec


def _record(folder: str, describe: Callable[[JITKernel], Any]) -> None:
    """One file for each kernel, kept fresh from the start, as a worker process may end without running `atexit`."""
    paths: dict[JITKernel, str] = {}
    numbers = itertools.count()

    def save(kernel: JITKernel) -> None:
        path = paths.setdefault(kernel, os.path.join(folder, f"{os.getpid():010}-{next(numbers):010}.json"))
        # A process that outlives the run finds the folder gone.
        with contextlib.suppress(FileNotFoundError):
            draft = Path(f"{path}.{threading.get_native_id()}")
            draft.write_text(json.dumps(describe(kernel)))
            draft.replace(path)

    @atexit.register
    def save_all() -> None:
        for kernel in list(paths):
            save(kernel)

    JITKernel.observers.append(save)


def _explained(kernel: JITKernel) -> dict[str, Any]:
    found = [] if kernel.target.name == "reference" else kernel.explain().kernels
    return {"kernels": [each | {"was_called": kernel._has_run} for each in found]}


def _show_error(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> Any:
    """An error of the user's is shown without the frames inside Tilewright."""
    if isinstance(error, TilewrightError):
        steps = []
        while traceback is not None:
            if not traceback.tb_frame.f_code.co_filename.startswith(PACKAGE):
                steps.append(traceback)
            traceback = traceback.tb_next
        for step in reversed(steps):
            traceback = TracebackType(traceback, step.tb_frame, step.tb_lasti, step.tb_lineno)
    sys.__excepthook__(kind, error.with_traceback(traceback), traceback)


def start_process() -> None:
    _redirect_imports()
    if _ONLY_IMPORTS not in os.environ:
        _AfterTorch.stands_in = True
        sys.excepthook = _show_error
    if REPORT_FOLDER in os.environ:
        _record(os.environ[REPORT_FOLDER], JITKernel.report)
    if EXPLAIN_FOLDER in os.environ:
        _record(os.environ[EXPLAIN_FOLDER], _explained)
