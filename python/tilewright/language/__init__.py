"""The kernel language, `T`. docs/language.md describes it."""

from typing import NoReturn as _NoReturn

from ..capture.function import PrimFunc, Ref, macro, prim_func
from ..capture.values import Expr as PrimExpr
from ..errors import UnknownNameError as _UnknownNameError
from . import tile
from .arithmetic import *
from .control import *
from .dtypes import *
from .extern import *
from .gathers import *
from .layouts import Fragment, Layout, annotate_layout, use_swizzle
from .memory import *
from .npu import *
from .printing import *
from .random import *
from .remainder import *
from .teams import *
from .tiles import *
from .warps import *

# The approximate forms may be as exact as the others.
globals().update(
    {f"__{name}": globals()[name] for name in ["exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan"]}
)


def __getattr__(name: str) -> _NoReturn:
    from difflib import get_close_matches

    close = get_close_matches(name, globals(), 1, 0.8)
    remedy = f"Did you mean T.{close[0]}?" if close else "docs/language.md lists the names that there are."
    raise _UnknownNameError(f"Tilewright's language has no T.{name}", remedy)
