"""Comparing results, and the marks that upstream's tests use."""

import functools
import math
import operator
import random
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from .chip import get_target_compute_version, parse_compute_version
from .tensors import is_torch, to_numpy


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
    if is_torch(actual) and is_torch(expected):
        library, a, b = sys.modules["torch"], actual.detach(), expected.detach().to(actual.device)
        kind = "float" if a.is_floating_point() and max(a.element_size(), b.element_size()) < 8 else "double"
        a, b = getattr(a, kind)(), getattr(b, kind)()
    else:
        import numpy

        library, (a, b) = numpy, (numpy.asarray(to_numpy(each)).astype(numpy.float64) for each in (actual, expected))
    if a.shape != b.shape:
        raise AssertionError(f"the shape is {tuple(a.shape)}, not {tuple(b.shape)}")
    differs = ~library.isclose(a, b, rtol, atol, equal_nan=True)
    count, size = int(differs.sum()), math.prod(a.shape)
    if count > size * max_mismatched_ratio:
        first = tuple(library.argwhere(differs)[0].tolist())
        raise AssertionError(f"{count} of {size} elements differ; {first} is {float(a[first])}, not {float(b[first])}")


torch_assert_close = functools.partial(assert_close, max_mismatched_ratio=0.001)  # as TileLang's does


def requires_cuda(test: Any = None, **_: Any) -> Any:
    """The simulator is always there."""
    return test or requires_cuda


requires_ascend = requires_cuda


def requires_package(*names: str) -> Any:
    import pytest

    return pytest.mark.skipif(not all(map(find_spec, names)), reason=f"needs {', '.join(names)}")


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
