"""Switches of TileLang's host API that have little to act on here."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .errors import ArgumentError


class _Environment:
    @property
    def TILELANG_CACHE_DIR(self) -> str:
        """Where a script may keep files of its own."""
        return os.environ.get("TILELANG_CACHE_DIR") or str(Path.home() / ".tilelang" / "cache")


env = _Environment()


def set_log_level(level: int | str) -> None:
    logging.getLogger("tilewright").setLevel(level.upper() if isinstance(level, str) else level)


def simplify_prim_func(function: Callable[..., Any]) -> Callable[..., Any]:
    """Every kernel is simplified when it is compiled."""
    return function


def register_cuda_postproc_callback(*_: Any, **__: Any) -> NoReturn:
    raise ArgumentError("emitted source cannot be edited before it is built", "Add your own with T.import_source.")
