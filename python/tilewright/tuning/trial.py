"""Runs one candidate: once for its results, and then against the clock. It leaves its arguments as it found them."""

import hashlib
import statistics
from typing import Any, NamedTuple

from .. import _core
from ..errors import SetupError, TilewrightError
from ..targets import kernel_options
from ..tensors import EXPORTERS, numpy_dtype, stream_of
from .memory import Device, Memory, TorchMemory, View, spans_of
from .results import Outcome

_FLUSH_MS, _FEWEST_RUNS, _MOST_RUNS = 0.08, 5, 1000


class Job(NamedTuple):
    """Plain data, so that any executor can send it anywhere."""

    search: str
    kernels: list[bytes]  # saved
    pass_configs: dict[str, Any]
    device: Device
    gpus: list[tuple[int, int]]  # the model to build for, if it is a GPU
    arguments: list[Any]  # a View or a number for each parameter
    compared: list[int]  # the parameters whose contents are wanted
    known: frozenset[str]  # digests of results that have been judged, and need not be sent
    warmup: float
    rep: float
    timeout: float

    def open(self) -> list[_core.Kernel]:
        return [_core.Kernel(saved, **kernel_options(self.pass_configs)) for saved in self.kernels]


class Measurement(NamedTuple):
    outcome: Outcome
    latency: float | None = None
    digest: str = ""
    results: list[Any] | None = None
    error: Exception | None = None
    is_repeatable: bool = True
    device_name: str | None = None


def identify(device: Device) -> tuple[str | None, list[tuple[int, int]]]:
    """Its name, and what a Job calls `gpus`."""
    if device.kind == "cuda":
        capability, driver, name = _core.gpu_describe(device.number)
        return name, [(capability, driver)]
    return TorchMemory(device).api.get_device_name(device.number) if device.kind == "npu" else None, []


def _contents(memory: Memory, view: View) -> Any:
    import numpy

    dtype = numpy_dtype(view.dtype)
    strides = [stride * dtype.itemsize for stride in view.strides]
    if not view.size:
        return numpy.zeros(view.shape, dtype)
    return numpy.ndarray(view.shape, dtype, memory.read(view.address or 0, view.size), 0, strides).copy()


def _median_time(job: Job, memory: Memory, launch: Any, restore: Any) -> float:
    def times(count: float) -> list[float]:
        return memory.time(lambda is_timed: launch() if is_timed else restore(), min(int(count), _MOST_RUNS))

    each = min(times(2)) + _FLUSH_MS
    count = min(max(int(job.rep / each), _FEWEST_RUNS), _MOST_RUNS // 2)
    return statistics.median(times(count + job.warmup / each)[-count:])


def _run(job: Job, memory: Memory) -> Measurement:
    import numpy

    kernels, views, blocks = job.open(), list(job.arguments), []
    for i, view in enumerate(views):
        if isinstance(view, View) and view.address is None:
            blocks.append(memory.allocate(view.size))
            memory.write(blocks[-1].address, numpy.full(view.size, 255, numpy.uint8))  # NaN, where nothing is written
            views[i] = view._replace(address=blocks[-1].address)
    arguments = [memory.argument(x) if isinstance(x, View) else x for x in views]
    written = [x for i, x in enumerate(job.arguments) if any(kernel.written()[i] for kernel in kernels)]

    def launch() -> list[Any]:
        return [kernel.launch(arguments, EXPORTERS, stream_of, (not job.compared, None, 0)) for kernel in kernels]

    with memory.preserving(spans_of(written)) as restore:
        simulated = launch()
        results = [_contents(memory, views[i]) for i in job.compared]
        if job.device.kind != "host":
            latency: float | None = _median_time(job, memory, launch, restore)
        else:
            latency = None if None in simulated else sum(simulated) / 1e3
    digest = hashlib.sha1(usedforsecurity=False)
    for result in results:
        digest.update(result.reshape(-1).view(numpy.uint8).data)
    name = digest.hexdigest()
    return Measurement("ok", latency, name, None if name in job.known else results, device_name=identify(job.device)[0])


def failure(error: TilewrightError) -> Measurement:
    """A fault of the machine's, such as a lack of memory, says nothing about the candidate."""
    if isinstance(error, SetupError) or "out of memory" in error.cause:
        raise SetupError(error.cause, error.remedy, error.file, error.line)
    return Measurement("faulted" if isinstance(error, RuntimeError) else "invalid", error=error)


def run_trial(job: Job, memory: Memory) -> Measurement:
    try:
        return _run(job, memory)
    except TilewrightError as error:
        return failure(error)
