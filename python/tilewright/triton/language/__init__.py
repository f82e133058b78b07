"""Stands for `triton.language`."""

from builtins import tuple
from typing import Any

from ...errors import UnknownNameError
from ..dtypes import *
from ..dtypes import constexpr
from ..values import tensor, to_tensor
from . import math, random
from .extension import (  # as older versions of the Ascend fork have them
    compile_hint,
    extract_slice,
    get_element,
    insert_slice,
    multibuffer,
    parallel,
    sync_block_all,
    sync_block_set,
    sync_block_wait,
)
from .folds import *
from .math import *
from .memory import *
from .printing import *
from .random import *
from .tiles import *

CONSTEXPR_0, CONSTEXPR_1 = constexpr(0), constexpr(1)


def __getattr__(name: str) -> Any:
    from difflib import get_close_matches

    close = get_close_matches(name, globals(), 1, 0.8)
    remedy = f"Did you mean tl.{close[0]}?" if close else ""
    raise UnknownNameError(f"`triton.language` has no `{name}` in Tilewright", remedy)
