"""The 950 dialect: the common language, with these names added or replaced. docs/language-ascend.md describes it."""

from typing import Any as _Any

from ... import language as _common
from . import simd
from .cores import *
from .hints import *
from .products import *
from .schedulers import *
from .transfers import *


def __getattr__(name: str) -> _Any:
    return getattr(_common, name)
