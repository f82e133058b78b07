"""What a launch needs from a framework: to describe its tensors, to allocate more, and its current stream.

PyTorch is used only if the caller has imported it.
"""

import copy
import functools
import math
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from . import _core
from .capture.values import DType
from .targets import choose_target

Extents = tuple[int, ...]


class _Missing:
    """Stands for an argument that a call left out."""


MISSING: Any = _Missing()


class _Rehearsal(threading.local):
    """While PyTorch calls an operator on tensors that have no data, this stands in for a launch: see torch_op.py."""

    outputs_of: Callable[..., dict[int, Any]] | None = None


rehearsal = _Rehearsal()


def numpy_dtype(name: str) -> Any:
    import numpy

    if name in numpy.sctypeDict:  # the other import can take longer than a hundred compilations
        return numpy.dtype(name)
    import ml_dtypes

    return numpy.dtype(getattr(ml_dtypes, name, name))


def gpu_count() -> int:
    """Zero if there is no driver."""
    return _core.gpu_count()


class DeviceArray:
    """A NumPy array's contents in GPU memory, for programs that have no framework."""

    base: "DeviceArray | None" = None

    def __init__(self, host: Any, device: int = 0) -> None:
        import numpy

        host = numpy.asarray(host)
        if min(host.strides, default=0) < 0:
            host = host.copy()
        self.shape, self.dtype, self.strides, self.device = host.shape, host.dtype, host.strides, device
        self.flags = {"C": host.flags["C"]}
        self._size = _span(host.shape, host.strides, host.itemsize)
        self.address = _core.gpu_allocate(device, max(self._size, 1))
        weakref.finalize(self, _core.gpu_free, device, self.address)
        _core.gpu_copy(device, self.address, host.ctypes.data, self._size)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """So that `torch.as_tensor`, CuPy and Numba can view it."""
        layout = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
        return layout | {"data": (self.address, False), "version": 3}

    def reshape(self, shape: Extents) -> "DeviceArray":
        """A view, of an array that is contiguous."""
        view = copy.copy(self)
        view.shape, view.base = shape, self
        view.strides = tuple(math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape)))
        return view

    def view(self, dtype: str) -> "DeviceArray":
        """As another type of the same size."""
        view = copy.copy(self)
        view.dtype, view.base = numpy_dtype(dtype), self
        if view.dtype.itemsize != self.dtype.itemsize:
            raise ValueError(f"{self.dtype} and {dtype} differ in size")
        return view

    def numpy(self) -> Any:
        """A copy, once the kernels that have been launched on it are done."""
        host = _host_array(self.shape, self.strides, self.dtype)
        _core.gpu_copy(self.device, host.ctypes.data, self.address, self._size)
        return host


def _span(shape: Extents, strides: Extents, itemsize: int) -> int:
    last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    return last + itemsize if all(shape) else 0


def _host_array(shape: Extents, strides: Extents, dtype: Any) -> Any:
    """Aligned as a device's allocator would, so that a simulated launch takes the same paths as a real one."""
    import numpy

    memory = numpy.zeros(_span(shape, strides, dtype.itemsize) + 256, numpy.uint8)
    return numpy.ndarray(shape, dtype, memory, -memory.ctypes.data % 256, strides)


def strides_of(tensor: Any) -> Extents:
    """In elements."""
    if hasattr(tensor, "stride"):
        return tuple(tensor.stride())
    size = tensor.dtype.itemsize
    if any(stride % size for stride in tensor.strides):
        raise ValueError("its strides are not whole elements")
    return tuple(stride // size for stride in tensor.strides)


def _describe_array(array: Any) -> Any:
    if not array.dtype.isnative:
        raise ValueError("its byte order is not this machine's")
    return array.ctypes.data, array.dtype.name, -1, not array.flags.writeable, array.shape, strides_of(array)


def _describe_device_array(array: DeviceArray) -> Any:
    return array.address, array.dtype.name, array.device, False, array.shape, strides_of(array)


def _torch_exporter(torch: Any) -> Any:
    """The table of C functions, which PyTorch has from 2.10 on, and what that leaves out. Failing that `to_dlpack`,
    which unlike __dlpack__ takes tensors that require gradients, and does not touch the stream."""
    kind, to_dlpack = torch.Tensor, torch.utils.dlpack.to_dlpack
    if exchange := getattr(kind, "__dlpack_c_exchange_api__", None):
        sample = kind()
        methods = [(getattr(kind, name), getattr(sample, name)) for name in ("is_neg", "untyped_storage")]
        return exchange, *methods, (torch.UntypedStorage.nbytes, None), (kind.storage_offset, sample.storage_offset)

    def export(tensor: Any) -> Any:
        if tensor.is_neg():
            raise ValueError("its memory holds the negatives of its values; call `resolve_neg` first")
        return to_dlpack(tensor)

    return export


@functools.cache
def _is_from(kind: type, module: str, name: str) -> bool:
    return module in sys.modules and issubclass(kind, getattr(sys.modules[module], name))


def is_torch(tensor: Any) -> bool:
    kind: type = type(tensor)
    return _is_from(kind, "torch", "Tensor")


class _Exporters(dict[type, Any]):
    def __missing__(self, kind: type) -> Any:
        if _is_from(kind, "torch", "Tensor"):
            self[kind] = _torch_exporter(sys.modules["torch"])
        elif _is_from(kind, "numpy", "ndarray"):
            self[kind] = _describe_array
        elif _is_from(kind, "numpy", "generic"):
            self[kind] = lambda number: number.item()
        elif hasattr(kind, "__dlpack__"):
            self[kind] = kind.__dlpack__
        elif kind is _Missing:
            raise TypeError("it is missing")
        else:
            raise TypeError(f"a {kind.__name__} is neither a tensor nor a number")
        return self[kind]


EXPORTERS = _Exporters({DeviceArray: _describe_device_array})


def stream_of(tensor: Any, index: int) -> int:
    if not is_torch(tensor):
        return 0
    torch = sys.modules["torch"]
    stream: int = (
        torch._C._cuda_getCurrentRawStream(index) if tensor.is_cuda else torch.npu.current_stream(index).npu_stream
    )
    return stream


def is_on_npu(tensor: Any) -> bool:
    return is_torch(tensor) and not tensor.is_cuda and tensor.device.type == "npu"


def torch_has_gpu() -> bool:
    """Whether PyTorch is in use, with a real GPU that nothing stands in for."""
    torch = sys.modules.get("torch")
    return torch is not None and choose_target(None).name in ("auto", "cuda") and torch.cuda.is_available()


def default_model(target: str) -> Any:
    """A tensor for others to resemble, when a kernel is given none."""
    torch = sys.modules.get("torch")
    return torch and torch.empty(0, device="cuda" if target == "cuda" and torch_has_gpu() else "cpu")


def to_numpy(tensor: Any) -> Any:
    if not is_torch(tensor):
        return tensor.numpy() if isinstance(tensor, DeviceArray) else tensor
    tensor = tensor.detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()


def duplicate(argument: Any) -> Any:
    """A copy with the same strides, or a number as it is."""
    if not hasattr(argument, "shape") or not argument.shape:
        return argument
    if isinstance(argument, DeviceArray):
        return DeviceArray(argument.numpy(), argument.device)
    made = allocate_like([argument], tuple(argument.shape), strides_of(argument), DType(argument.dtype))
    made[...] = argument.detach() if is_torch(argument) else argument
    return made


def as_declared(argument: Any, shape: tuple[Any, ...]) -> Any:
    """The A2 dialect takes a contiguous tensor of the right size in any shape."""
    given = getattr(argument, "shape", shape)
    if not all(isinstance(extent, int) for extent in shape):
        shape = tuple(given[: len(shape)])
    if given == shape or math.prod(given) != math.prod(shape):
        return argument
    is_contiguous = (
        argument.is_contiguous() if is_torch(argument) else hasattr(argument, "flags") and argument.flags["C"]
    )
    return argument.reshape(shape) if is_contiguous else argument


def pairs_as_bytes(argument: Any) -> Any:
    """Four-bit floats come in PyTorch's type for a pair, or in either kind of byte."""
    if not str(getattr(argument, "dtype", "")).endswith(("int8", "float4_e2m1fn_x2")):
        return argument
    return argument.view(sys.modules["torch"].uint8 if is_torch(argument) else "uint8")


def bytes_as_pairs(tensor: Any) -> Any:
    """Of four-bit floats. NumPy has no such type, so there they stay bytes."""
    return tensor.view(sys.modules["torch"].float4_e2m1fn_x2) if is_torch(tensor) else tensor


def allocate_like(models: Sequence[Any], shape: Extents, strides: Extents, dtype: str) -> Any:
    """In the framework of the first model, and on the device of the first that is not on the host."""
    model = models[0]
    if is_torch(model):
        if model.is_cpu:
            model = next((other for other in models if is_torch(other) and not other.is_cpu), model)
        torch = sys.modules["torch"]
        return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=model.device)
    element = numpy_dtype(dtype)
    host = _host_array(shape, tuple(stride * element.itemsize for stride in strides), element)
    return DeviceArray(host, model.device) if isinstance(model, DeviceArray) else host


def allocator_of(tensor: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """A call that makes another like this tensor of PyTorch's, and what must stay so for it to: see shortcuts.py."""
    torch, layout = sys.modules["torch"], (tuple(tensor.shape), tensor.stride())
    # What PyTorch's own compiler calls takes a third of the time, and knows only the current device.
    direct = getattr(getattr(getattr(torch._C, "_dynamo", None), "guards", None), "_empty_strided_cuda", None)
    if direct and tensor.device.type == "cuda" and torch.cuda.current_device() == tensor.device.index:
        guards = [(torch._C._cuda_getDevice, tensor.device.index)] if torch.cuda.device_count() > 1 else []
        return (direct, (*layout, tensor.dtype), None), guards
    return (torch.empty_strided, layout, {"dtype": tensor.dtype, "device": tensor.device}), []


def is_capturing() -> bool:
    """Whether PyTorch's current stream is being captured in a graph, so that nothing may wait for it."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    asks = getattr(getattr(torch, "npu", None), "is_current_stream_capturing", None)
    is_on_gpu = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    return bool(is_on_gpu or (asks and torch.npu.is_initialized() and asks()))


def spoil(scratch: Any) -> None:
    """Fills fresh host memory with ones, which is NaN in a float, so that a kernel cannot rely on zeros there."""
    if is_torch(scratch) and scratch.is_cpu:
        scratch.untyped_storage().fill_(255)
    elif hasattr(scratch, "ctypes"):
        scratch.view(f"u{scratch.itemsize}")[...] = 256**scratch.itemsize - 1
