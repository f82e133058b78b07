"""Host memory in place of the "cuda" or "npu" device that a PyTorch script asks for, or a GPU in place of its NPU.

A function mode sees every call of PyTorch's and edits the devices that it names.
"""

import contextlib
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .chip import SIMULATED_CUBE_COUNT, SIMULATED_SM_COUNT, simulated_capability
from .redirect_triton import script
from .stand_in_npu import OPERATORS
from .stand_in_torch_npu import add_submodules
from .targets import choose_target
from .tensors import gpu_count

_ANNOUNCED = "TILEWRIGHT_ANNOUNCED"
_NAMES = ("cuda", "npu")
_PRODUCTS = ("matmul", "__matmul__", "mm", "bmm", "einsum", "linear")
_MOVED = "_tilewright_moved"  # marks a tensor that the script believes to be on the device


def _names_device(value: Any) -> bool:
    name = value.type if isinstance(value, torch.device) else value
    kind = name.partition(":")[0] if isinstance(name, str) else None
    script.is_for_ascend |= kind == "npu"
    return kind in _NAMES


def _called_by_script() -> bool:
    return not sys._getframe(2).f_globals.get("__name__", "").startswith(("torch.", "tilewright."))


def _product(func: Any, args: Any, kwargs: Any) -> Any:
    """A device sums 16-bit floats in 32 bits. So does this, which on most hosts is also far faster."""
    types = {arg.dtype for arg in args if isinstance(arg, torch.Tensor)}
    if kwargs or types not in ({torch.float16}, {torch.bfloat16}):
        return func(*args, **kwargs)
    return func(*[arg.float() if isinstance(arg, torch.Tensor) else arg for arg in args]).to(types.pop())


def _traced(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    def on_host(value: Any) -> Any:
        name = value.type if isinstance(value, torch.device) else value
        return "cpu" if isinstance(name, str) and name.startswith(_NAMES) else value

    if func is torch.Tensor.cuda:
        return args[0]
    return func(*[on_host(arg) for arg in args], **{name: on_host(value) for name, value in kwargs.items()})


class _HostMemory(TorchFunctionMode):  # type: ignore[misc]
    is_default = False  # whether the script has made the device its default

    def set_default_device(self, device: Any) -> None:
        self.is_default = _names_device(device)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if torch.compiler.is_compiling():  # which traces this method, and could follow little of the rest
            return _traced(func, args, kwargs)
        name = getattr(func, "__name__", "")
        if name == "__get__" and func.__self__ is torch.Tensor.is_cuda and _called_by_script():
            return True
        if name == "cpu" or (name == "to" and "cpu" in [str(arg) for arg in args[1:] if not torch.is_tensor(arg)]):
            return func(*args, **kwargs).clone()
        if name == "pin_memory":
            return args[0]
        kwargs.pop("pin_memory", None)
        moves = name == "cuda"
        if moves:
            func, args, kwargs = torch.Tensor.to, (args[0], "cpu"), {}
        if _names_device(kwargs.get("device")) or type(kwargs.get("device")) is int:
            moves, kwargs["device"] = True, "cpu"
        if name in ("to", "device", "_parse_to") and any(map(_names_device, args)):
            moves, args = True, ["cpu" if _names_device(arg) else arg for arg in args]
        if name == "cross_entropy" and not args[1].is_floating_point():
            args = [args[0], args[1].long(), *args[2:]]  # an NPU takes narrower classes too
        result = _product(func, args, kwargs) if name in _PRODUCTS else func(*args, **kwargs)
        if not isinstance(result, torch.Tensor):
            return result
        # Moving makes a copy, and a script may count on that to keep its reference data.
        if moves and args and result is args[0] and not hasattr(result, _MOVED):
            result = result.clone()
        is_made = not (args and isinstance(args[0], torch.Tensor))
        by_default = is_made and "device" not in kwargs and self.is_default
        if moves or by_default or name == "empty_strided" or any(hasattr(arg, _MOVED) for arg in args):
            setattr(result, _MOVED, True)
        return result


class _Stream(contextlib.nullcontext[None]):
    """Work on the host is done by the time a call returns, so streams and events have nothing to wait for."""

    cuda_stream = npu_stream = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.time = 0.0

    def record(self, *args: Any) -> None:
        self.time = time.perf_counter()

    def elapsed_time(self, end: "_Stream") -> float:
        return (end.time - self.time) * 1e3

    def query(self) -> bool:
        return True

    def synchronize(self, *args: Any) -> None:
        pass

    wait = wait_event = wait_stream = synchronize


def _device_functions() -> dict[str, Callable[..., Any]]:
    major, minor = simulated_capability()
    name = "Tilewright simulator"
    properties = SimpleNamespace(
        name=name,
        gcnArchName=name,  # which PyTorch's compiler reads
        major=major,
        minor=minor,
        multi_processor_count=SIMULATED_SM_COUNT,
        total_memory=1 << 34,
        cube_core_num=SIMULATED_CUBE_COUNT,
        vector_core_num=2 * SIMULATED_CUBE_COUNT,
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": name,
        "get_device_capability": (major, minor),
        "get_device_properties": properties,
        **dict.fromkeys(("synchronize", "set_device", "empty_cache", "init", "manual_seed", "manual_seed_all")),
        "set_op_timeout_ms": None,
    }

    def answering(answer: Any, real: Callable[..., Any] | None) -> Callable[..., Any]:
        # PyTorch itself must go on knowing that there is no GPU.
        return lambda *args, **kwargs: answer if real is None or _called_by_script() else real(*args, **kwargs)

    keeps_real = ("is_available", "device_count")
    made = {k: answering(v, getattr(torch.cuda, k) if k in keeps_real else None) for k, v in answers.items()}
    # PyTorch's compiler needs each of these to be an object of its own.
    streams = ("Event", "Stream", "stream", "current_stream", "default_stream", "device")
    return made | {name: type(name, (_Stream,), {}) for name in streams}


def _on_gpu(device: Any) -> Any:
    return "cuda" + device[3:] if isinstance(device, str) and device.partition(":")[0] == "npu" else device


class _GpuForNpu(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("to", "device", "_parse_to"):
            args = [_on_gpu(arg) for arg in args]
        return func(*args, **{name: _on_gpu(x) if name == "device" else x for name, x in (kwargs or {}).items()})


def _script_names_npu() -> bool:
    """A function mode slows every call, so a script that is written for a GPU must not get one."""
    script = Path(sys.argv[0])
    return script.is_file() and bool(re.search(rb"\b(torch_)?npu\b", script.read_bytes()))


def _add_npu(functions: dict[str, Callable[..., Any]]) -> None:
    torch.npu = sys.modules["torch.npu"] = sys.modules["torch_npu"] = ModuleType("torch.npu")
    vars(torch.npu).update(functions | OPERATORS)
    vars(torch.ops.npu).update(OPERATORS)
    add_submodules(torch.npu)
    torch.Tensor.npu = lambda tensor, *args, **kwargs: tensor.to("npu")
    torch.nn.Module.npu = torch.nn.Module.cuda


def start() -> None:
    target = choose_target(None)
    if target.name in ("auto", "ascend-a2", "ascend-950") and hasattr(torch, "npu") and torch.npu.is_available():
        return
    if target.name in ("auto", "cuda") and torch.version.cuda and gpu_count():
        if not _script_names_npu():
            return
        if target.name == "cuda":
            stand_ins = _device_functions()
            real = {name: getattr(torch.cuda, name, stand_ins[name]) for name in stand_ins}
            _add_npu(real | {"get_device_properties": stand_ins["get_device_properties"]})
            _GpuForNpu().__enter__()
            return
    if not os.environ.get(_ANNOUNCED):
        os.environ[_ANNOUNCED] = "1"
        runner = "the reference evaluator" if target.name == "reference" else "the simulator"
        print(f"tilewright: host memory and {runner} stand in for the script's device", file=sys.stderr)

    functions = _device_functions()
    vars(torch.cuda).update(functions)
    _add_npu(functions)
    torch.Generator = _host_generator(torch.Generator)
    mode = _HostMemory()
    torch.set_default_device = mode.set_default_device
    mode.__enter__()


def _host_generator(real: Any) -> Any:
    """Its constructor is the one that takes a device and that a function mode does not see."""

    class AnyGenerator(type):
        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, real)

        def __call__(cls, device: Any = "cpu") -> Any:
            return real("cpu" if _names_device(device) else device)

    return AnyGenerator("Generator", (), {})
