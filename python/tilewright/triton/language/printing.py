"""Printing and assertions."""

from typing import Any

from ...errors import KernelError
from ..dtypes import float32, int64, uint64
from ..values import build, current, known, tensor, to_tensor
from .tiles import coordinates, where

__all__ = ["device_assert", "device_print", "static_assert", "static_print"]


class CompileTimeAssertionFailure(KernelError):
    """A `static_assert` did not hold."""


def static_print(*values: Any, **options: Any) -> None:
    if not current().trials:
        print(*values, **options)


def static_assert(cond: Any, msg: Any = "") -> None:
    if isinstance(known(cond), tensor):
        raise KernelError("this condition is not known at compile time", "Use tl.device_assert.")
    if not known(cond):
        raise CompileTimeAssertionFailure(f"this assertion does not hold{f': {msg}' if msg else ''}")


def device_assert(cond: Any, msg: Any = "", mask: Any = None) -> None:
    """As in Triton, it is checked only with `debug=True` or TRITON_DEBUG=1."""
    if current().is_debugging:
        build("assert", cond if mask is None else where(mask, cond, True), str(msg))


def device_print(prefix: Any, *args: Any, hex: bool = False) -> None:
    if not isinstance(prefix, str):
        raise KernelError("what a kernel prints starts with a string")
    ids = [each.to(int64) for each in current().program_ids]
    label = prefix.replace("%", "%%").strip().removesuffix(":")
    if not args:
        build("print", f"pid (%d, %d, %d) {label}\n", ids)
    for number, given in enumerate(args):
        value = to_tensor(given)
        if value.dtype.is_floating() and not hex:
            form, value = "%f", value.to(float32)
        elif hex or value.dtype.is_ptr():
            bits = value.dtype.primitive_bitwidth
            form, value = "0x%x", value.to(uint64.named.get(f"uint{bits}", uint64), bitcast=bits > 1).to(uint64)
        else:
            form, value = ("%d", value.to(int64)) if value.dtype.is_int_signed() else ("%u", value.to(uint64))
        which = f" (operand {number})" if len(args) > 1 else ""
        text = f"pid (%d, %d, %d) idx ({', '.join(['%d'] * len(value.shape))}) {label}:{which} {form}\n"
        build("print", text, [*ids, *(index.to(int64) for index in coordinates(value.shape)), value])
