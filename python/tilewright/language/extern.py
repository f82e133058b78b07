"""The author's own CUDA source."""

from typing import Any

from ..capture.trace import build
from ..capture.values import Address, Buffer, DType
from ..errors import KernelError
from . import arithmetic as scalar

__all__ = ["call_extern", "call_pure_extern", "dp4a", "import_source"]


def import_source(source: str | None = None) -> None:
    if source is not None:
        build("source", source)


def call_extern(*args: Any, dtype: Any = None) -> Any:
    """The result's type comes first or by keyword; then the function's name, and its arguments."""
    if len(args) < 1 + (dtype is None):
        raise KernelError("T.call_extern needs a result's type and a function's name")
    dtype, name, *rest = args if dtype is None else (dtype, *args)
    arguments = [[each] if isinstance(each, (Address, Buffer)) else each for each in rest]
    return build("extern", name, None if dtype in ("handle", "void", "") else DType(dtype), arguments)


call_pure_extern = call_extern


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds the product of the four elements from A and the four from B to C's first."""
    a, b, c = (build("run", tile, count) for tile, count in ((A, 4), (B, 4), (C, 1)))
    if (a.dtype, b.dtype, c.dtype) != ("int8", "int8", "int32"):
        raise KernelError(f"T.dp4a adds products of int8 to int32, not of {a.dtype} and {b.dtype} to {c.dtype}")
    c[0] = sum((scalar.cast(a[i], "int32") * scalar.cast(b[i], "int32") for i in range(4)), c[0])
