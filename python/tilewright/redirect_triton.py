"""Makes `import triton` give Tilewright's, to everyone but PyTorch, whose own compiler keeps the real one.

`sys.modules` has room for one `triton`, so the choice is made by who is importing. If the real one is not installed,
ours is also entered there.
"""

import builtins
import importlib
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

UPSTREAM_VERSION = "3.5.0"  # of Triton and of its Ascend fork, whose interface this follows
_OURS = "tilewright.triton"
_ASCEND_MODULES = ("torch_npu", "triton.backends.ascend", "triton.language.extra.cann", "triton.language.extra.ascend")


class _Script:
    is_for_ascend = False  # whether it has named that device, or imported what only that chip has


script = _Script()


def _ours(name: str) -> ModuleType:
    importlib.import_module(_OURS)
    module = sys.modules.get(_OURS + name.removeprefix("triton"))
    if module is None:
        raise ModuleNotFoundError(f"Tilewright has nothing that stands for {name}", name=name)
    return module


class _Finder:
    """Serves `importlib`, which does not go through `__import__`."""

    def __init__(self) -> None:
        self.has_real = getattr(PathFinder.find_spec("triton"), "origin", None) is not None

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_ours = name.partition(".")[0] == "triton" and not self.has_real
        return ModuleSpec(name, self, loader_state=_ours(name)) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = _ours(module.__name__)

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        name = (getattr(context, "name", None) or "").replace("_", "-")
        if name not in ("triton", "triton-ascend") or self.has_real:
            return
        from importlib.metadata import Distribution

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: {name}\nVersion: {UPSTREAM_VERSION}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return path

        yield StandIn()


def install() -> None:
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    finder, usual = _Finder(), builtins.__import__
    sys.meta_path.insert(0, finder)

    def choose(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if level or not name.startswith(("triton", "torch_npu")):
            return usual(name, globals, locals, fromlist, level)
        script.is_for_ascend |= name.startswith(_ASCEND_MODULES)
        if name == "torch_npu" or name.startswith("torch_npu."):
            usual("torch")  # whose stand-in device brings that module
        importer = (globals or {}).get("__name__", "").partition(".")[0]
        if name.partition(".")[0] != "triton" or (importer in ("torch", "triton") and finder.has_real):
            return usual(name, globals, locals, fromlist, level)
        if importer == "torch":
            raise ModuleNotFoundError("No module named 'triton'", name="triton")
        module = _ours(name) if finder.has_real else importlib.import_module(name)
        return module if fromlist else _ours("triton")

    builtins.__import__ = choose
