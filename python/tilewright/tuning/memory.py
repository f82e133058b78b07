"""Arguments as plain data: addresses and layouts, which mean the same with any framework or with none."""

import contextlib
import ctypes
import importlib
import sys
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .. import _core
from ..tensors import EXPORTERS, Extents, numpy_dtype

_ALIGNMENT, _CHUNK = 256, 1 << 16
_KINDS = ("host", "host", "cuda", "npu")  # by tw_device_kind
_WHOLE_ADDRESS_SPACE = 1 << 44

Span = tuple[int, int]  # an address, and a count of bytes


class Device(NamedTuple):
    kind: str = "host"
    number: int = 0


class View(NamedTuple):
    address: int | None  # None for an output that is yet to be allocated
    dtype: str
    shape: Extents
    strides: Extents
    device: Device = Device()

    @property
    def size(self) -> int:
        last = sum((extent - 1) * max(stride, 0) for extent, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * int(numpy_dtype(self.dtype).itemsize) * all(self.shape)

    @property
    def is_anywhere(self) -> bool:
        """Whether it stands for whatever a kernel reaches through addresses that it loads."""
        return self.size >= _WHOLE_ADDRESS_SPACE


def describe(argument: Any) -> Any:
    """A View, or a number."""
    found = _core.describe(argument, EXPORTERS)
    if not isinstance(found, tuple):
        return found
    address, dtype, shape, strides, kind, number = found
    return View(address, dtype, shape, strides, Device(_KINDS[kind], number))


def device_of(arguments: Iterable[Any]) -> Device:
    return next((x.device for x in arguments if isinstance(x, View) and x.device.kind != "host"), Device())


def spans_of(arguments: Iterable[Any]) -> list[Span]:
    """Views that share bytes make one span."""
    views = [x for x in arguments if isinstance(x, View) and x.size and not x.is_anywhere]
    merged: list[Span] = []
    for start, size in sorted((view.address, view.size) for view in views if view.address):
        if merged and start < sum(merged[-1]):
            first, reach = merged.pop()
            start, size = first, max(reach, start + size - first)
        merged.append((start, size))
    return merged


class Block(NamedTuple):
    address: int
    owner: Any


class Memory:
    """The host's. Copies go between any two addresses of the host or the device."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def allocate(self, size: int) -> Block:
        array = _host_bytes(size + _ALIGNMENT)
        return Block(array.ctypes.data + -array.ctypes.data % _ALIGNMENT, array)

    def copy(self, to: int, source: int, size: int) -> None:
        """Writes nothing if nothing would change, as the caller's memory may be read-only."""
        a, b = (memoryview((ctypes.c_char * size).from_address(address)) for address in (to, source))
        if any(a[at : at + _CHUNK].tobytes() != b[at : at + _CHUNK].tobytes() for at in range(0, size, _CHUNK)):
            ctypes.memmove(to, source, size)

    def write(self, address: int, array: Any) -> None:
        self.copy(address, array.ctypes.data, array.size)

    def read(self, address: int, size: int) -> Any:
        array = _host_bytes(size)
        self.copy(array.ctypes.data, address, size)
        return array

    def argument(self, view: View) -> Any:
        return _Described(view, self.device.number if self.device.kind == "cuda" else -1)

    def wait(self) -> None:
        """For all that this process has queued."""

    def time(self, step: Callable[[bool], Any], count: int) -> list[float]:
        """As tw_gpu_time."""
        raise NotImplementedError

    @contextlib.contextmanager
    def preserving(self, spans: Sequence[Span]) -> Iterator[Callable[[], None]]:
        """Puts those bytes back at the end, and whenever asked."""
        saved = [(address, self.allocate(size), size) for address, size in spans]
        self.wait()
        for address, block, size in saved:
            self.copy(block.address, address, size)
        self.wait()

        def restore() -> None:
            for address, block, size in saved:
                self.copy(address, block.address, size)

        try:
            yield restore
        finally:
            self.wait()
            restore()
            self.wait()


class _Described(NamedTuple):
    view: View
    gpu: int


EXPORTERS[_Described] = lambda x: (x.view.address, x.view.dtype, x.gpu, False, x.view.shape, x.view.strides)


def _host_bytes(size: int) -> Any:
    import numpy

    return numpy.zeros(size, numpy.uint8)


class _Owner:
    """GPU memory lives as long as one of these."""


class GpuMemory(Memory):
    def allocate(self, size: int) -> Block:
        block = Block(_core.gpu_allocate(self.device.number, size), _Owner())
        weakref.finalize(block.owner, _core.gpu_free, self.device.number, block.address)
        return block

    def copy(self, to: int, source: int, size: int) -> None:
        _core.gpu_copy(self.device.number, to, source, size)

    def wait(self) -> None:
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize(self.device.number)

    def time(self, step: Callable[[bool], Any], count: int) -> list[float]:
        return _core.gpu_time(self.device.number, step, count)


class TorchMemory(Memory):
    """Of an NPU, which we reach only through PyTorch."""

    _FLUSHED_BYTES = 256 << 20

    def __init__(self, device: Device) -> None:
        self.device, self.torch = device, importlib.import_module("torch")
        if not hasattr(self.torch, device.kind):
            importlib.import_module(f"torch_{device.kind}")
        self.api, self.where = getattr(self.torch, device.kind), self.torch.device(*device)

    def _at(self, address: int, size: int) -> Any:
        storage = self.torch._C._construct_storage_from_data_pointer(address, self.where, size)
        return self.torch.empty(0, dtype=self.torch.uint8, device=self.where).set_(storage)

    def allocate(self, size: int) -> Block:
        tensor = self.torch.empty(size, dtype=self.torch.uint8, device=self.where)
        return Block(tensor.data_ptr(), tensor)

    def copy(self, to: int, source: int, size: int) -> None:
        self._at(to, size).copy_(self._at(source, size))

    def write(self, address: int, array: Any) -> None:
        self._at(address, array.size).copy_(self.torch.tensor(array))

    def read(self, address: int, size: int) -> Any:
        return self._at(address, size).cpu().numpy()

    def argument(self, view: View) -> Any:
        elements = self._at(view.address or 0, view.size).view(getattr(self.torch, view.dtype))
        return elements.as_strided(view.shape, view.strides)

    def wait(self) -> None:
        self.api.synchronize(self.device.number)

    def time(self, step: Callable[[bool], Any], count: int) -> list[float]:
        flush = self.allocate(self._FLUSHED_BYTES).owner
        events = [[self.api.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        with self.api.device(self.device.number):
            for start, end in events:
                step(False)
                flush.zero_()
                start.record()
                step(True)
                end.record()
        self.wait()
        return [start.elapsed_time(end) for start, end in events]


def memory_of(device: Device) -> Memory:
    return {"host": Memory, "cuda": GpuMemory, "npu": TorchMemory}[device.kind](device)


class Snapshot:
    """The bytes of some spans, for another process."""

    def __init__(self, memory: Memory, spans: Sequence[Span]) -> None:
        memory.wait()
        self.name, self.spans = uuid.uuid4().hex, spans
        self.contents = [memory.read(*span) for span in spans]

    def matches(self, other: "Snapshot") -> bool:
        pairs = zip(self.contents, other.contents, strict=True)
        return self.spans == other.spans and all((a == b).all() for a, b in pairs)


class Replica:
    """A snapshot in this process, where each span keeps its alignment."""

    def __init__(self, memory: Memory, snapshot: Snapshot) -> None:
        self.name = snapshot.name
        self.blocks = {span: memory.allocate(span[1] + _ALIGNMENT) for span in snapshot.spans}
        for span, contents in zip(snapshot.spans, snapshot.contents, strict=True):
            memory.write(self._moved(span[0]), contents)

    def _moved(self, address: int) -> int:
        for (start, size), block in self.blocks.items():
            if start <= address < start + size:
                return block.address + start % _ALIGNMENT + address - start
        return 0

    def move(self, argument: Any) -> Any:
        is_given = isinstance(argument, View) and argument.address
        return argument._replace(address=self._moved(argument.address)) if is_given else argument
