"""Timing and checking a kernel.

There are three clocks. Launches on a simulator that has a timing model give simulated time. On a GPU, PyTorch's events
time the current stream. What is left is the host's clock, which for a kernel says nothing about any chip.
"""

import contextlib
import enum
import math
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from .capture.values import Expr, Formula, Size, TensorType, apply
from .errors import ArgumentError
from .kernel import JITKernel, simulated_clock
from .tensors import allocate_like, default_model, duplicate, is_torch, torch_has_gpu
from .testing import assert_close

_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "mean": statistics.fmean,
    "median": statistics.median,
    "min": min,
    "max": max,
}


class HostTimeWarning(UserWarning):
    """A time was taken on the host's clock."""


class SimulatedTimeWarning(UserWarning):
    """A time came from the simulator's timing model."""


def _gpu_times(fn: Callable[[], Any], count: int, flush: Any) -> list[float]:
    cuda = sys.modules["torch"].cuda
    events = [(cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)) for _ in range(count)]
    for start, end in events:
        flush.zero_()
        start.record()
        fn()
        end.record()
    cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def _times(fn: Callable[[], Any], warmup: float, rep: float, warmups: int, repeats: int, flush_mb: int) -> list[float]:
    simulated, started = simulated_clock.microseconds, time.perf_counter()
    fn()
    if simulated_clock.microseconds > simulated:
        warnings.warn("this time is simulated, not measured on a chip", SimulatedTimeWarning, stacklevel=3)
        return [(simulated_clock.microseconds - simulated) / 1e3]
    if not torch_has_gpu():
        warnings.warn("this is the host's time, not a chip's", HostTimeWarning, stacklevel=3)
        return [(time.perf_counter() - started) * 1e3]
    torch = sys.modules["torch"]
    flush = torch.empty(flush_mb << 18, dtype=torch.int32, device="cuda")
    _gpu_times(fn, 1, flush)
    started = time.perf_counter()
    _gpu_times(fn, 5, flush)
    estimate = (time.perf_counter() - started) * 1e3 / 5
    _gpu_times(fn, warmups or int(warmup / estimate) + 1, flush)
    return _gpu_times(fn, repeats or int(rep / estimate) + 1, flush)


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    fast_flush: bool = True,
    backend: str = "event",
    return_mode: str = "mean",
    device: Any = None,
    cache_size: int = 256,
    early_stop_baseline: float | None = None,
) -> Any:
    """Milliseconds for one call. `warmup` and `rep` are milliseconds too; `cache_size` MiB is written between calls.
    Nothing stops early."""
    if return_mode not in _SUMMARIES:
        raise ArgumentError(f'`return_mode` cannot be "{return_mode}"', f"Choose from {', '.join(_SUMMARIES)}.")
    with (
        sys.modules["torch"].cuda.device(device) if device is not None and torch_has_gpu() else contextlib.nullcontext()
    ):
        times = _times(fn, warmup, rep, _n_warmup, _n_repeat, cache_size)
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    import numpy

    found = numpy.quantile(times, quantiles).tolist()
    return found[0] if len(found) == 1 else found


class TensorSupplyType(enum.Enum):
    Integer = 1
    Uniform = 2
    Normal = 3
    Randn = 4
    Zero = 5
    One = 6
    Auto = 7


def _evaluate(size: Any, sizes: dict[str, int]) -> Any:
    if isinstance(size, Formula):
        return apply(size.action, *[_evaluate(operand, sizes) for operand in size.operands])
    if isinstance(size, Size) and size.name in sizes:
        return sizes[size.name]
    if isinstance(size, Expr):
        raise ArgumentError(f"inputs cannot be made up, as `{size}` is not known", "Pass `input_tensors`.")
    return size


def _distribution(supply: TensorSupplyType, dtype: str) -> tuple[str, int, int]:
    """Whole numbers from one bound up to the other; any between them; or a mean and a deviation."""
    if supply in (TensorSupplyType.Zero, TensorSupplyType.One):
        return "whole", int(supply is TensorSupplyType.One), int(supply is TensorSupplyType.One) + 1
    if supply is TensorSupplyType.Integer or "float" not in dtype:
        return "whole", 0 if dtype.startswith(("u", "bool")) else -2, 2 if dtype == "bool" else 3
    if supply in (TensorSupplyType.Normal, TensorSupplyType.Randn):
        return "normal", -1 if supply is TensorSupplyType.Normal else 0, 1
    return "uniform", -1, 1


def _made_up(supply: TensorSupplyType, type: TensorType, target: str, sizes: dict[str, int]) -> Any:
    shape = tuple(_evaluate(size, sizes) for size in type.shape)
    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = tuple(_evaluate(size, sizes) for size in type.strides or dense)
    tensor = allocate_like([default_model(target)], shape, strides, type.dtype)
    kind, a, b = _distribution(supply, type.dtype)
    if is_torch(tensor):
        values = sys.modules["torch"].empty(shape, dtype=sys.modules["torch"].float32, device=tensor.device)
        tensor[...] = {"whole": values.random_, "normal": values.normal_, "uniform": values.uniform_}[kind](a, b)
    else:
        from numpy import random

        draw: Any = {"whole": random.randint, "normal": random.normal, "uniform": random.uniform}[kind]
        tensor[...] = draw(a, b, shape)
    return tensor


def get_tensor_supply(supply_type: TensorSupplyType = TensorSupplyType.Integer) -> Callable[[Any], Any]:
    """A function that makes up a tensor for one of a kernel's `params`."""
    return lambda parameter: _made_up(supply_type, parameter.type, "cuda", {})


class Profiler:
    """Runs a kernel on inputs that it makes up: PyTorch's if that has been imported, or else NumPy's."""

    def __init__(self, kernel: JITKernel, supply_type: TensorSupplyType) -> None:
        self.func, self.supply_type = kernel, supply_type

    def _get_inputs(self, sizes: dict[str, int] | None = None) -> list[Any]:
        inputs = []
        for name, type in self.func.inputs:
            if not isinstance(type, TensorType):
                raise ArgumentError(f"a value for the scalar `{name}` cannot be made up", "Pass `input_tensors`.")
            inputs.append(_made_up(self.supply_type, type, self.func.target.name, sizes or {}))
        return inputs

    def _both(self, reference_program: Callable[..., Any], inputs: Sequence[Any] | None) -> list[list[Any]]:
        inputs = self._get_inputs() if inputs is None else inputs
        results = [program(*map(duplicate, inputs)) for program in (self.func, reference_program)]
        return [list(result) if isinstance(result, (tuple, list)) else [result] for result in results]

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0,
    ) -> None:
        if not self.func.out_idx:
            raise ArgumentError("the kernel returns nothing to compare", "Name its outputs with `out_idx`.")
        for actual, expected in zip(*self._both(reference_program, input_tensors), strict=True):
            if expected is not None:
                assert_close(actual, expected, rtol, atol, max_mismatched_ratio)

    def manual_assert_close(
        self, reference_program: Callable[..., Any], input_tensors: Any = None, manual_check_prog: Any = None
    ) -> None:
        manual_check_prog(*self._both(reference_program, input_tensors))

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return (func or self.func)(*self._get_inputs())

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[Any] | None = None,
        dynamic_symbolic_constraints: dict[str, int] | None = None,
        **options: Any,
    ) -> Any:
        inputs = self._get_inputs(dynamic_symbolic_constraints) if input_tensors is None else input_tensors
        return do_bench(lambda: (func or self.func)(*inputs), warmup, rep, n_warmup, n_repeat, **options)
