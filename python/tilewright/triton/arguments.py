"""A launch's arguments, as what a kernel is specialised on and what is passed to it.

A pointer reaches all the memory behind its tensor, so a slice goes as its whole storage and an offset.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import ArgumentError
from ..tensors import EXPORTERS, DeviceArray, is_torch, strides_of
from .dtypes import constexpr, dtype
from .language.memory import make_tensor_descriptor
from .values import build

_ALIGNED = 16
FIRST_ADDRESS, ADDRESS_SPACE = 256, 1 << 47  # as in src/triton/types.c


class Memory(NamedTuple):
    """A run of elements, where no framework has a tensor for it."""

    address: int
    dtype: str
    gpu: int
    is_read_only: bool
    size: int


EXPORTERS[Memory] = lambda memory: (*memory[:4], (memory.size,), (1,))


@dataclass
class TensorWrapper:
    """A tensor whose elements a kernel sees as another type of the same size."""

    base: Any
    dtype: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name)


def reinterpret(tensor: Any, dtype: Any) -> TensorWrapper:
    return TensorWrapper(tensor.base if isinstance(tensor, TensorWrapper) else tensor, dtype)


@dataclass
class TensorDescriptor:
    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"

    @staticmethod
    def from_tensor(tensor: Any, block_shape: Sequence[int], padding: str = "zero") -> "TensorDescriptor":
        return TensorDescriptor(tensor, tensor.shape, strides_of(tensor), block_shape, padding)


# What is known of an argument. Each declares itself to the builder, and takes the numbers of its values from `numbers`.


class Scalar(NamedTuple):
    dtype: str
    multiple: int = 1
    is_natural: bool = False

    def declare(self, name: str, numbers: Callable[[], int]) -> Any:
        return build("scalar", name, self.dtype, numbers(), self.multiple, self.is_natural)


class Constant(NamedTuple):
    value: Any
    spelling: Any  # 1, 1.0 and True are equal, and make different kernels

    def declare(self, name: str, numbers: Callable[[], int]) -> Any:
        return self.value


class Pointer(NamedTuple):
    dtype: Any
    is_wide: bool
    offset: Scalar | None

    def declare(self, name: str, numbers: Callable[[], int]) -> Any:
        element = dtype.named.get(str(self.dtype).removeprefix("torch."))
        if element is None:
            raise ArgumentError(f"argument `{name}` has the dtype {self.dtype}, which no kernel takes")
        memory = numbers()
        size = Scalar("int64" if self.is_wide else "int32", 1, True).declare(f"{name}_size", numbers)
        offset = self.offset.declare(f"{name}_offset", numbers) if self.offset else 0
        return build("pointer", name, element, memory, self.is_wide, size, offset)


class Several(NamedTuple):
    items: tuple[Any, ...]
    kind: type

    def declare(self, name: str, numbers: Callable[[], int]) -> Any:
        items = [item.declare(f"{name}_{i}", numbers) for i, item in enumerate(self.items)]
        if self.kind is TensorDescriptor:
            return make_tensor_descriptor(*items)
        return self.kind(*items) if hasattr(self.kind, "_fields") else tuple(items)


_SMALL = [[Scalar("int32", multiple, is_natural) for multiple in (1, _ALIGNED)] for is_natural in (False, True)]
_FLOAT, _BOOL = Scalar("float32"), Scalar("bool")


def integer(value: int) -> Scalar:
    # Zero as a stride does not suit a tensor map, so it is not promised to be aligned.
    is_aligned = value % _ALIGNED == 0 and value != 0
    if -(1 << 31) <= value < 1 << 31:
        return _SMALL[value >= 0][is_aligned]
    return Scalar("int64", _ALIGNED if is_aligned else 1, value >= 0) if value < 1 << 63 else Scalar("uint64")


def _torch_memory(tensor: Any) -> tuple[Any, int, int]:
    size, offset = tensor.untyped_storage().nbytes() // tensor.itemsize, tensor.storage_offset()
    if size == tensor.numel() and tensor.is_contiguous():
        return tensor, size, 0
    if tensor.is_neg():
        raise ArgumentError("a tensor's memory holds the negatives of its values", "Call `resolve_neg` first.")
    return tensor.detach().as_strided((size,), (1,), 0), size, offset


def _array_memory(array: Any) -> tuple[Any, int, int]:
    itemsize = array.dtype.itemsize
    if isinstance(array, DeviceArray):
        size = 1 + sum((n - 1) * step for n, step in zip(array.shape, strides_of(array), strict=True))
        return array, size * all(array.shape), 0
    owner = array.base if type(array.base) is type(array) and array.base.dtype == array.dtype else array
    reaches = [(n - 1) * step for n, step in zip(owner.shape, owner.strides, strict=True)]
    start = owner.ctypes.data + sum(min(reach, 0) for reach in reaches)
    size = (sum(map(abs, reaches)) // itemsize + 1) * bool(owner.size)
    memory = Memory(start, array.dtype.name, -1, not array.flags.writeable, size)
    return memory, size, (array.ctypes.data - start) // itemsize


def _pointer(tensor: Any, element: Any, values: list[Any]) -> Pointer:
    memory, size, offset = (_torch_memory if is_torch(tensor) else _array_memory)(tensor)
    values += (memory, size, offset) if offset else (memory, size)
    return Pointer(element, size >= 1 << 31, integer(offset) if offset else None)


def address_of(memory: Any) -> int:
    return int(memory.data_ptr() if is_torch(memory) else memory.address)


def anywhere(beside: Any, dtype_name: str) -> Memory:
    """The whole address space of the device that another memory is on."""
    if is_torch(beside):
        gpu = -1 if beside.device.type == "cpu" else beside.device.index
    else:
        gpu = beside.device if isinstance(beside, DeviceArray) else -1
    return Memory(FIRST_ADDRESS, dtype_name, gpu, False, ADDRESS_SPACE // max(dtype(dtype_name).itemsize, 1))


@functools.lru_cache(typed=True)
def _simple_constant(value: Any) -> Constant:
    return Constant(value, type(value))


def constant(value: Any) -> Constant:
    if type(value) in (int, bool, str):
        return _simple_constant(value)
    value = value.value if type(value) is constexpr else value
    value = tuple(constant(item).value for item in value) if isinstance(value, list) else value
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if not isinstance(value, Hashable):
        raise ArgumentError(f"a {type(value).__name__} cannot be a constant of a kernel")
    return Constant(value, repr(value) if isinstance(value, (float, tuple)) else type(value))


_ONE = constant(1)


def specialise(value: Any, values: list[Any], is_wanted: bool = True) -> Any:
    """Adds what the launch must pass to `values`."""
    kind = type(value)
    if kind is int:
        if value == 1 and is_wanted:
            return _ONE
        values.append(value)
        return integer(value) if is_wanted else Scalar(integer(value).dtype)
    if kind is float or kind is bool:
        values.append(value)
        return _FLOAT if kind is float else _BOOL
    if is_torch(value):
        return _pointer(value, value.dtype, values)
    if kind is TensorWrapper:
        return _pointer(value.base, value.dtype, values)
    if kind is TensorDescriptor:
        base = specialise(value.base, values)
        shape = Several(tuple([specialise(int(extent), values) for extent in value.shape]), tuple)
        strides = Several(tuple([specialise(int(stride), values) for stride in value.strides]), tuple)
        block = Constant(tuple(map(int, value.block_shape)), tuple)
        return Several((base, shape, strides, block, constant(value.padding)), kind)
    if kind is DeviceArray or hasattr(value, "ctypes"):
        return _pointer(value, value.dtype, values)
    if isinstance(value, (tuple, list)):
        return Several(tuple(specialise(item, values, is_wanted) for item in value), kind)
    if isinstance(value, (int, float)) or hasattr(value, "item"):
        number = value.item() if hasattr(value, "item") else float(value) if isinstance(value, float) else int(value)
        return specialise(number, values, is_wanted)
    if value is None or kind is constexpr or isinstance(value, (str, dtype)) or callable(value):
        return constant(value)
    raise ArgumentError(f"a {kind.__name__} is neither a tensor nor a number", "Annotate it with tl.constexpr.")
