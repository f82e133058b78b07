"""Loads, stores and atomics. A block pointer or a descriptor becomes pointers and a mask, like any other access."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...errors import KernelError, choose
from ..dtypes import block_type, int64, pointer_type, unwrap
from ..values import Aggregate, build, known, method, tensor, to_tensor
from .tiles import axis_of, broadcast_to, coordinates

__all__ = [
    "advance",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xchg",
    "atomic_xor",
    "load",
    "load_tensor_descriptor",
    "make_block_ptr",
    "make_tensor_descriptor",
    "store",
    "store_tensor_descriptor",
    "tensor_descriptor",
]

_PADDINGS = {"": None, None: None, "zero": None, "nan": math.nan}


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(unwrap(given), (tuple, list)) else [given]


class _Strided(Aggregate):
    """A tensor in memory, which is accessed a block at a time."""

    def __init__(self, base: Any, shape: Any, strides: Any, block_shape: Any, offsets: Any = None) -> None:
        self.block_shape = known(_listed(block_shape))
        self.parts = base, _listed(shape), _listed(strides), [] if offsets is None else _listed(offsets)
        if not (isinstance(base, tensor) and base.dtype.is_ptr() and not base.shape):
            raise KernelError(f"the base of a block pointer or a descriptor is one pointer, not a {base!r}")
        if any(len(part) != len(self.block_shape) for part in self.parts[1 : 3 if offsets is None else 4]):
            raise KernelError("the shape, strides, offsets and block shape must have one length")

    def lanes(self, offsets: Sequence[Any], checked: Sequence[Any]) -> tuple[Any, Any]:
        pointers, shape, strides, _ = self.parts
        if len(offsets) != len(shape):
            raise KernelError(f"{len(offsets)} offsets cannot place a block of rank {len(shape)}")
        axes, mask = {axis_of(axis, len(shape)) for axis in checked}, to_tensor(True)
        for axis, within in enumerate(coordinates(self.block_shape)):
            index = within + offsets[axis]
            pointers = pointers + index.to(int64) * strides[axis]
            mask = mask & (index >= 0) & (index < shape[axis]) if axis in axes else mask
        return pointers, mask


class _BlockPointer(_Strided):
    @property
    def type(self) -> Any:
        return pointer_type(block_type(self.dtype.element_ty, self.block_shape))

    @property
    def dtype(self) -> Any:
        return self.parts[0].dtype

    def advance(self, offsets: Any) -> Any:
        if len(_listed(offsets)) != len(self.block_shape):
            raise KernelError(f"a block pointer of rank {len(self.block_shape)} advances by as many offsets")
        moved = [to_tensor(old + step).to(old.dtype) for old, step in zip(self.parts[3], _listed(offsets), strict=True)]
        return self.with_parts((*self.parts[:3], moved))

    def load(self, *args: Any, **kwargs: Any) -> Any:
        return load(self, *args, **kwargs)

    def store(self, *args: Any, **kwargs: Any) -> None:
        store(self, *args, **kwargs)


def make_block_ptr(base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any) -> Any:
    if sorted(known(_listed(order))) != list(range(len(_listed(shape)))):
        raise KernelError(f"`order` must name each axis once, and {order} does not")
    return _BlockPointer(base, shape, strides, block_shape, [to_tensor(offset) for offset in _listed(offsets)])


def advance(base: Any, offsets: Any) -> Any:
    return base.advance(offsets)


def _pointers_and_mask(pointer: Any, mask: Any, boundary_check: Any) -> tuple[Any, Any]:
    checked = [] if boundary_check is None else _listed(boundary_check)
    if not isinstance(pointer, _BlockPointer):
        if checked:
            raise KernelError("`boundary_check` is for block pointers", "Use `mask`.")
        return pointer, mask
    if mask is not None:
        raise KernelError("a block pointer takes no mask", "Use `boundary_check`.")
    return pointer.lanes(pointer.parts[3], checked)


@method
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
    care_padding: bool = True,
) -> Any:
    padding = choose(_PADDINGS, padding_option, "`padding_option`")
    pointer, mask = _pointers_and_mask(pointer, mask, boundary_check)
    if volatile and isinstance(pointer, tensor) and not pointer.shape and pointer.dtype.element_ty.is_int():
        # What another program may be changing is read as an atomic reads it.
        value = build("atomic", "or", pointer, 0, None, mask, True)
        return value if mask is None or other is None else build("select", mask, value, other)
    return build("load", pointer, mask, other if padding is None else padding)


@method
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    pointer, mask = _pointers_and_mask(pointer, mask, boundary_check)
    if isinstance(value, tensor) and value.dtype.is_ptr():
        value = value.to(int64)
    build("store", pointer, value, mask)


def _atomically(combine: str, pointer: Any, value: Any, expected: Any, mask: Any, sem: Any, scope: Any) -> Any:
    orders = {None: True, "acq_rel": True, "acquire": True, "release": True, "relaxed": False}
    choose(dict.fromkeys([None, "gpu", "cta", "sys"]), scope, "`scope`")
    return build("atomic", combine, pointer, value, expected, mask, choose(orders, sem, "`sem`"))


def _atomic(name: str, combine: str) -> Callable[..., Any]:
    def update(pointer: Any, val: Any, mask: Any = None, sem: Any = None, scope: Any = None) -> Any:
        return _atomically(combine, pointer, val, None, mask, sem, scope)

    def update_block(self: tensor_descriptor, offsets: Any, value: Any) -> None:
        pointers, mask = self.lanes(offsets, range(len(self.block_shape)))
        update(pointers, value, mask, "relaxed")

    setattr(tensor, name, update)
    setattr(tensor_descriptor, name, update_block)
    return update


class tensor_descriptor(_Strided):
    padding = "zero"

    @property
    def dtype(self) -> Any:
        return self.parts[0].dtype.element_ty

    @property
    def block_type(self) -> Any:
        return block_type(self.dtype, self.block_shape)

    @property
    def shape(self) -> Any:
        return tuple(self.parts[1])

    @property
    def strides(self) -> Any:
        return tuple(self.parts[2])

    def load(self, offsets: Any) -> Any:
        return load(*self.lanes(offsets, range(len(self.block_shape))), padding_option=self.padding)

    def store(self, offsets: Any, value: Any) -> None:
        pointers, mask = self.lanes(offsets, range(len(self.block_shape)))
        store(pointers, broadcast_to(value, self.block_shape), mask)


def make_tensor_descriptor(
    base: Any, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero"
) -> tensor_descriptor:
    made = tensor_descriptor(base, shape, strides, block_shape)
    made.padding = padding_option
    return made


load_tensor_descriptor, store_tensor_descriptor = tensor_descriptor.load, tensor_descriptor.store
atomic_add, atomic_xchg = _atomic("atomic_add", "sum"), _atomic("atomic_xchg", "exchange")
atomic_max, atomic_min = _atomic("atomic_max", "max"), _atomic("atomic_min", "min")
atomic_and, atomic_or, atomic_xor = (_atomic(f"atomic_{name}", name) for name in ("and", "or", "xor"))


@method
def atomic_cas(pointer: Any, cmp: Any, val: Any, sem: Any = None, scope: Any = None) -> Any:
    return _atomically("compare", pointer, val, cmp, None, sem, scope)
