"""Comparing results, and the marks that upstream's tests use."""

import functools
import operator
import random
import sys
from collections.abc import Callable
from typing import Any

from .chip import get_target_compute_version, parse_compute_version
from .tensors import to_numpy


def set_random_seed(seed: int = 42) -> None:
    import numpy

    random.seed(seed)
    numpy.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def assert_close(
    actual: Any, expected: Any, rtol: float = 1e-2, atol: float = 1e-3, max_mismatched_ratio: float = 0, **_: Any
) -> None:
    """No element may differ, unless the caller allows a share of them to."""
    import numpy

    a, b = (numpy.asarray(to_numpy(tensor)).astype(numpy.float64) for tensor in (actual, expected))
    if a.shape != b.shape:
        raise AssertionError(f"the shape is {a.shape}, not {b.shape}")
    wrong = numpy.argwhere(~numpy.isclose(a, b, rtol, atol, equal_nan=True))
    if len(wrong) > a.size * max_mismatched_ratio:
        first = tuple(wrong[0].tolist())
        raise AssertionError(f"{len(wrong)} of {a.size} elements differ; {first} is {a[first]}, not {b[first]}")


torch_assert_close = functools.partial(assert_close, max_mismatched_ratio=0.001)  # as TileLang's does


def requires_cuda(test: Any = None, **_: Any) -> Any:
    """The simulator is always there."""
    return test or requires_cuda


requires_ascend = requires_cuda


def ascend_backend_compiled() -> bool:
    return True


def requires_cuda_compute_version(major: int, minor: int = 0, mode: str = "ge") -> Any:
    import pytest

    holds = getattr(operator, mode)(parse_compute_version(get_target_compute_version()), (major, minor))
    return pytest.mark.skipif(not holds, reason=f"needs a compute capability {mode} {major}.{minor}")


def _requiring(mode: str) -> Callable[..., Any]:
    return lambda major, minor=0: requires_cuda_compute_version(major, minor, mode)


requires_cuda_compute_version_eq = _requiring("eq")
requires_cuda_compute_version_ge, requires_cuda_compute_version_gt = _requiring("ge"), _requiring("gt")
requires_cuda_compute_version_le, requires_cuda_compute_version_lt = _requiring("le"), _requiring("lt")


def main() -> None:
    """Runs the calling file's tests."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))
