"""What upstream's `carver.arch.driver` and `contrib.nvcc` tell a script about the GPU, real or simulated."""

import functools
from importlib.util import find_spec
from typing import Any

from .targets import choose_target
from .tensors import gpu_count

SIMULATED_CUBE_COUNT = 24
SIMULATED_SM_COUNT = 4  # few, so that a persistent kernel takes several turns on a small problem


def simulated_capability() -> tuple[int, int]:
    return divmod(int((choose_target(None).arch or "sm_90").removeprefix("sm_")), 10)


@functools.cache
def _real_properties(device_id: int) -> Any:
    """Asking is slow, and scripts do it before every launch."""
    if not gpu_count() or not find_spec("torch"):
        return None
    import torch

    return torch.cuda.get_device_properties(device_id) if torch.cuda.is_available() else None


def _properties(device_id: int) -> Any:
    return _real_properties(device_id) if choose_target(None).name in ("auto", "cuda") else None


def get_num_sms(device_id: int = 0) -> int:
    real = _properties(device_id)
    return real.multi_processor_count if real else SIMULATED_SM_COUNT


def get_target_compute_version(target: Any = None) -> str:
    real = _properties(0)
    return "{}.{}".format(*((real.major, real.minor) if real else simulated_capability()))


def parse_compute_version(version: str) -> tuple[int, int]:
    major, minor = version.split(".")
    return int(major), int(minor)
