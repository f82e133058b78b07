"""Kernels as C files or as a shared library, for programs without Python."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import _core
from .errors import ArgumentError, SetupError
from .targets import Target
from .tensors import gpu_count


def _gpus(target: Target, archs: Sequence[str] | None) -> list[tuple[int, int]]:
    """Compute capabilities, each with the version of its driver if that is known."""
    if archs is None and not target.arch and gpu_count():
        return sorted({_core.gpu_describe(device)[:2] for device in range(gpu_count())})
    names = [target.arch or "sm_90"] if archs is None else [archs] if isinstance(archs, str) else archs
    numbers = [name.removeprefix("sm_").removesuffix("a") for name in names]
    if not all(number.isdecimal() and len(number) <= 3 for number in numbers):
        raise ArgumentError(f"`archs` cannot be {archs!r}", 'Give names such as "sm_80" and "sm_90".')
    return [(int(number), 0) for number in numbers]


def _link(source: str, library: Path) -> None:
    """Takes in the runtime and hides it, so that libraries from different releases can share a process."""
    runtime = Path(_core.__file__).resolve().with_name("libtilewright.a")
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        built = Path(folder, "built.so").absolute()
        command = [*shlex.split(os.environ.get("CC") or "cc"), "-shared", "-fPIC", "-s", "-o", str(built)]
        command += ["-x", "c", "-", "-x", "none", str(runtime), "-Wl,--exclude-libs,ALL", "-lm", "-ldl", "-pthread"]
        try:
            done = subprocess.run(command, input=source, capture_output=True, text=True)
        except OSError as error:
            raise SetupError(f"the C compiler cannot be run: {error}", "Install one, or set CC.") from None
        if done.returncode:
            raise SetupError(f"the C compiler failed:\n{done.stderr[-3000:]}")
        built.replace(library)


def export(
    kernels: Sequence[_core.Kernel], target: Target, path: Path, name: str | None, archs: Sequence[str] | None
) -> None:
    if path.suffix not in (".c", ".so"):
        raise ArgumentError(f"a kernel cannot be exported as {path.name}", "End the name in .c or .so.")
    name = name or (path.stem.removeprefix("lib") if path.suffix == ".so" else path.stem)
    gpus = _gpus(target, archs) if target.name == "cuda" else []
    header, source = _core.export(tuple(kernels), name, gpus, shutil.which("bisheng") is not None)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".so":
        _link(source, path)
    else:
        path.write_text(source)
    path.with_name(f"{name}.h").write_text(header)
