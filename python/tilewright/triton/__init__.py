"""Stands for `triton`: its kernels, and those of its Ascend fork, on every target."""

from collections.abc import Callable
from typing import Any

from ..errors import KernelError as CompilationError
from ..errors import TilewrightError as TritonError
from ..redirect_triton import UPSTREAM_VERSION
from . import language, testing
from .arguments import TensorWrapper, reinterpret
from .function import JITFunction, KernelInterface, jit
from .modules import OutOfResources, add_tree
from .tuning import Config, autotune, heuristics

__version__ = UPSTREAM_VERSION


def cdiv(x: Any, y: Any) -> Any:
    return (x + y - 1) // y


def next_power_of_2(n: Any) -> int:
    return 1 << (int(n) - 1).bit_length() if n > 0 else 0


def constexpr_function(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel may call any plain function."""
    return fn


def set_allocator(allocator: Any) -> None:
    """Descriptors need no memory of their own here."""


add_tree()
