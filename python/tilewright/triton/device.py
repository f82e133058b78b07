"""Stands for `triton.runtime.driver`: what a script learns about the device, real or simulated."""

import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

from .. import chip
from ..profiler import do_bench
from ..redirect_triton import script
from ..targets import Target, choose_target
from ..tensors import torch_has_gpu

_SHARED_BYTES = {80: 166912, 86: 101376, 89: 101376, 90: 232448}  # the most that a block may ask for
_NPU_NAMES = {"ascend-a2": "Ascend910B2", "ascend-950": "Ascend950"}


class GPUTarget(NamedTuple):
    backend: str
    arch: int | str
    warp_size: int


def target_for(is_on_npu: bool = False) -> Target:
    """Triton has no dialects, so with host tensors the script's imports say which chip it means."""
    asked = choose_target(None)
    if asked.name != "auto":
        return asked
    return Target("ascend-a2" if is_on_npu or (script.is_for_ascend and not torch_has_gpu()) else "cuda")


def _is_npu() -> bool:
    name = target_for().name
    return name in _NPU_NAMES or (name == "reference" and script.is_for_ascend)


def _capability() -> int:
    return int(chip.get_target_compute_version().replace(".", ""))


def _properties(device: Any = None) -> dict[str, int]:
    """Both vendors' keys, as a script for either chip may run on any target."""
    cubes = chip.SIMULATED_CUBE_COUNT
    torch = sys.modules.get("torch")
    if _is_npu() and torch and hasattr(torch, "npu"):
        cubes = torch.npu.get_device_properties(device or 0).cube_core_num
    return {
        "num_aicore": cubes,
        "num_vectorcore": 2 * cubes,
        "multiprocessor_count": chip.get_num_sms(device if isinstance(device, int) else 0),
        "max_shared_mem": _SHARED_BYTES.get(_capability(), _SHARED_BYTES[86]),
        "max_num_regs": 65536,
        "max_threads_per_sm": 2048,
        "warpSize": 32,
    }


class Driver:
    utils = SimpleNamespace(get_device_properties=_properties)

    def get_current_target(self) -> GPUTarget:
        if _is_npu():
            return GPUTarget("npu", _NPU_NAMES.get(target_for().name, _NPU_NAMES["ascend-a2"]), 0)
        return GPUTarget("cuda", _capability(), 32)

    def get_device_interface(self) -> Any:
        import torch

        return getattr(torch, "npu", torch.cuda) if _is_npu() else torch.cuda

    def get_current_device(self) -> int:
        return int(self.get_device_interface().current_device()) if "torch" in sys.modules else 0

    def get_active_torch_device(self) -> Any:
        import torch

        has_npu = _is_npu() and hasattr(getattr(torch, "npu", None), "__file__")
        if has_npu or torch_has_gpu():
            return torch.device("npu" if has_npu else "cuda", self.get_current_device())
        return torch.device("cpu")

    def get_current_stream(self, device: Any = None) -> int:
        return int(
            getattr(self.get_device_interface().current_stream(device), "npu_stream" if _is_npu() else "cuda_stream")
        )

    def get_benchmarker(self) -> Any:
        return do_bench


active = default = Driver()
