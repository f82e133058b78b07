"""Tilewright: TileLang kernels, unchanged, on NVIDIA GPUs, Ascend NPUs and simulators of both."""

from . import cache, language, layout, math, profiler, testing, tuning
from .autotuner import autotune
from .cache import disable_cache, enable_cache
from .capture.values import DType as DataType
from .errors import ArgumentError, InternalError, KernelError, LaunchError, SetupError, TilewrightError
from .jit import JITImpl, jit
from .kernel import JITKernel, compile, lower, par_compile
from .layout import Fragment, Layout
from .math import cdiv, next_power_of_2
from .profiler import Profiler, TensorSupplyType
from .redirect import install
from .settings import env, set_log_level
from .targets import PassConfigKey
from .tensors import DeviceArray, gpu_count
from .torch_op import custom_op

__version__ = "0.1.0"
