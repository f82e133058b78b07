"""Triton's tree of modules, made from the few that Tilewright has."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from ..errors import KernelError, TilewrightError
from . import arguments, device, function, language, testing, tuning
from .language import extension, libdevice, printing

_ROOT = __name__.rpartition(".")[0]


class OutOfResources(KernelError):
    """Never raised by that name: a kernel that fits no memory is a KernelError."""


def libentry() -> Callable[[Any], Any]:
    """It shortens the Ascend fork's launch path, which is not ours."""
    return lambda kernel: kernel


def _unsupported(name: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise TilewrightError(f"Tilewright has no `{name}`: it does not compile through MLIR", "Launch the kernel.")

    return refuse


def _pick(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


_ERRORS = {
    "CompilationError": KernelError,
    "MLIRCompilationError": KernelError,
    "UnsupportedLanguageConstruct": KernelError,
    "CompileTimeAssertionFailure": printing.CompileTimeAssertionFailure,
    "InterpreterError": KernelError,
    "OutOfResources": OutOfResources,
    "TritonError": TilewrightError,
}
_JIT = _pick(function, "JITFunction KernelInterface KernelParam jit") | _pick(arguments, "TensorWrapper reinterpret")
_TUNING = _pick(tuning, "Autotuner Config Heuristics autotune heuristics")
_COMPILER = {name: _unsupported(name) for name in ("ASTSource", "compile")} | _pick(function, "CompiledKernel")

# A module of ours, or the names for a new one. Parents come first.
_TREE: dict[str, Any] = {
    "errors": _ERRORS,
    "compiler": _ERRORS | _COMPILER,
    "compiler.errors": _ERRORS,
    "compiler.compiler": _COMPILER,
    "runtime": _JIT | _TUNING | _ERRORS,
    "runtime.jit": _JIT,
    "runtime.autotuner": _TUNING,
    "runtime.errors": _ERRORS,
    "runtime.driver": _pick(device, "active default") | {"driver": device},
    "runtime.libentry": {"libentry": libentry},
    "backends": {},
    "backends.compiler": _pick(device, "GPUTarget"),
    "backends.ascend": {},
    "backends.ascend.runtime": _TUNING,
    "backends.ascend.runtime.autotuner": _TUNING | {"AutoTilingTuner": tuning.Autotuner},
    "backends.ascend.testing": _pick(testing, "do_bench_npu"),
    "knobs": {"runtime": SimpleNamespace(interpret=False), "autotuning": SimpleNamespace(cache=False)},
    "tools": {},
    "tools.tensor_descriptor": _pick(arguments, "TensorDescriptor"),
    "tools.get_ascend_devices": {"is_compile_on_910_95": device.target_for().name == "ascend-950"},
    "extension": {},
    "extension.buffer": {},
    "extension.buffer.language": dict.fromkeys(("alloc", "to_buffer", "to_tensor", "subview"), extension.copy),
    "language.core": language,
    "language.standard": language,
    "language.extra": {},
    "language.extra.libdevice": libdevice,
    "language.extra.kernels": {"gather_2d_simd": function.jit(extension.gather_2d_simd)},
    **{f"language.extra.{vendor}": {} for vendor in ("cuda", "cann", "ascend")},
    **{f"language.extra.{vendor}.libdevice": libdevice for vendor in ("cuda", "cann", "ascend")},
    "language.extra.cann.extension": extension,
}


def add_tree() -> None:
    for path, content in _TREE.items():
        name = f"{_ROOT}.{path}"
        module = content
        if isinstance(content, dict):
            module = ModuleType(name)
            vars(module).update(content, __spec__=ModuleSpec(name, None), __path__=[])
        sys.modules[name] = module
        parent, _, last = name.rpartition(".")
        setattr(sys.modules[parent], last, module)
