"""The few names of TVM's that kernels use, under `tvm`, `tvm.tirx` and `tvm.tir`."""

# ruff: noqa: F401, F403
import sys
from typing import Any

from . import testing
from .capture.values import DType as DataType
from .capture.values import Expr as PrimExpr
from .language.arithmetic import *
from .language.arithmetic import cast

tirx = tir = sys.modules[__name__]


def const(value: Any, dtype: Any = None) -> Any:
    return value if dtype is None else cast(value, dtype)
