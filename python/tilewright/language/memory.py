"""Tensors, sizes and allocation."""

import functools
from typing import Any

from ..capture.function import Pointer, Ref
from ..capture.packed import BYTES_OF, Packed, in_bytes, stored
from ..capture.trace import build, current
from ..capture.values import Address, DType, Expr, Size, TensorType, Variable

ptr = handle = Pointer
Var = Ref


class _TensorTypes:
    """T.Tensor(shape, dtype), which may also be written with brackets."""

    makes_tensor_types = True

    def __call__(self, shape: Any, dtype: Any = "float32", data: Any = None, strides: Any = None, **_: Any) -> Any:
        """Given another buffer's `data`, this is a view of that."""
        return TensorType(shape, dtype, strides) if data is None else _view(data, _shape(shape), dtype, True)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple) or not any(isinstance(item, (tuple, list, str)) for item in key):
            return self(key)
        return self(*key)


class _StridedTensorTypes(_TensorTypes):
    def __call__(self, shape: Any, strides: Any, dtype: Any = "float32", **_: Any) -> TensorType:  # type: ignore[override]
        return TensorType(shape, dtype, strides)


Tensor = Buffer = SharedBuffer = FragmentBuffer = LocalBuffer = _TensorTypes()
StridedTensor = _StridedTensorTypes()


def _one_or_all(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def dynamic(name: str, dtype: Any = "int32") -> Any:
    """Sizes that are read from the tensors at each launch."""
    return _one_or_all([Size(each, dtype) for each in name.replace(",", " ").split()])


symbolic = dynamic


def const(name: str, dtype: Any = "int32") -> Any:
    """Sizes that are read from the tensors at compile time."""
    return _one_or_all([current().function.constant(each, DType(dtype)) for each in name.replace(",", " ").split()])


def make_tensor(ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None, **_: Any) -> Any:
    """The tensor at a parameter that has no type yet, or at an address."""
    if isinstance(ptr, Expr):
        return build("pointee", ptr, DType(dtype), _shape(shape), strides)
    return current().function.declare(ptr, TensorType(shape, dtype, strides))


match_buffer = make_tensor


def empty(*shape: Any, dtype: Any = "float32") -> Any:
    """An output, which the caller's framework allocates at each launch."""
    if shape and isinstance(shape[0], (tuple, list)):
        return current().function.allocate(TensorType(*shape) if shape[1:] else TensorType(shape[0], dtype), True)
    return current().function.allocate(TensorType(shape, dtype), True)


def alloc_global(shape: Any, dtype: Any, scope: str = "global") -> Any:
    return current().function.allocate(TensorType(shape, dtype), False)


def _shape(shape: Any) -> Any:
    return shape if isinstance(shape, (tuple, list)) else (shape,)


def _allocate(space: str, shape: Any, dtype: Any) -> Any:
    dtype, shape = DType(dtype), _shape(shape)
    if dtype not in BYTES_OF:
        return build("allocate", space, dtype, shape)
    is_spaced = current().dialect == "gpu" and space != "shared"
    return Packed(_allocate(space, shape if is_spaced else in_bytes(shape), BYTES_OF[dtype]), dtype, is_spaced)


def alloc_shared(shape: Any, dtype: Any, scope: str = "shared.dyn") -> Any:
    return _allocate("shared", shape, dtype)


def alloc_fragment(shape: Any, dtype: Any, scope: str = "local.fragment") -> Any:
    return _allocate("fragment", shape, dtype)


def alloc_local(shape: Any, dtype: Any, scope: str = "local") -> Any:
    return _allocate("local", shape, dtype)


alloc_ub, alloc_L1, alloc_L0A, alloc_L0B, alloc_L0C = (
    functools.partial(_allocate, space) for space in ("ub", "l1", "l0a", "l0b", "l0c")
)


def alloc_buffer(shape: Any, dtype: Any = "float32", scope: str = "global") -> Any:
    if scope == "global":
        return alloc_global(shape, dtype)
    return _allocate("fragment" if scope == "local.fragment" else scope.split(".")[0], shape, dtype)


def alloc_var(dtype: Any, init: Any = None, scope: str = "local.var") -> Variable:
    variable = Variable(_allocate("local", (), dtype))
    variable.write(0 if init is None or isinstance(init, str) else init)
    return variable


def annotate_safe_value(safe_value_map: dict[Any, Any]) -> None:
    for tensor, value in safe_value_map.items():
        build("outside", tensor, value)


def reshape(src: Any, shape: Any) -> Any:
    return view(src, shape)


def _view(src: Any, shape: Any, dtype: Any, may_be_smaller: bool) -> Any:
    if isinstance(src, Packed) and src.is_spaced:
        src.operand()
    if DType(dtype) in BYTES_OF:
        return Packed(_view(src, in_bytes(shape), BYTES_OF[DType(dtype)], may_be_smaller), DType(dtype))
    return build("view", stored(src), shape, DType(dtype), may_be_smaller, None)


def view(src: Any, shape: Any = None, dtype: Any = None) -> Any:
    dtype = dtype or (src.dtype if isinstance(src, Packed) else build("dtype", src))
    return _view(src, _shape_of(src) if shape is None else _shape(shape), dtype, False)


def _shape_of(tile: Any) -> Any:
    return tile.shape if isinstance(tile, Packed) else build("shape", tile)


def access_ptr(base: Any, access_type: Any = "r", *extents: Any, offset: Any = 0, **_: Any) -> Any:
    """The first element, as the destination of an atomic or the argument of a function."""
    if isinstance(base, Packed):
        return Packed(access_ptr(base.pairs, offset=in_bytes([offset])[0]), base.dtype)
    rank = len(build("shape", base))
    return Address(build("index", base, [0] * (rank - 1) + [offset] if rank or offset else []))


def address_of(element: Any) -> Any:
    return access_ptr(element)
