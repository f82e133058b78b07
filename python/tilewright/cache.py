"""The cache on disk, which holds what NVRTC, bisheng and the simulator's compiler built, and results of tuning.

The switches are environment variables, so processes that are started later follow them too.
"""

import os
from typing import NamedTuple

from . import _core

_LIMIT, _FORMER_LIMIT = "TILEWRIGHT_CACHE_MB", "TILEWRIGHT_CACHE_MB_IF_ENABLED"


class Statistics(NamedTuple):
    """Of binaries, in this process."""

    found: int
    built: int


def statistics() -> Statistics:
    return Statistics(*_core.cache_statistics())


def clear_cache() -> None:
    """Kernels that are in memory stay."""
    _core.cache_clear()


def is_cache_enabled() -> bool:
    return os.environ.get(_LIMIT) != "0"


def disable_cache() -> None:
    if is_cache_enabled():
        os.environ[_FORMER_LIMIT], os.environ[_LIMIT] = os.environ.get(_LIMIT, ""), "0"


def enable_cache() -> None:
    if not is_cache_enabled():
        os.environ[_LIMIT] = os.environ.get(_FORMER_LIMIT, "")
