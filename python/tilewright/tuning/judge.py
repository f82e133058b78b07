"""Whether a candidate's results are right: by a reference if there is one, and otherwise by what most candidates give.
Each distinct result is looked at once."""

import collections
import hashlib
import sys
from collections.abc import Callable, Iterable, Sequence
from types import CodeType
from typing import Any, NamedTuple

from ..errors import ArgumentError
from ..kernel import JITKernel
from ..tensors import duplicate, is_torch
from ..testing import assert_close

_MOST_GROUPS = 8


class Reference(NamedTuple):
    """`program` takes the kernel's inputs, and returns its outputs or updates its inputs as it does."""

    program: Callable[..., Any]
    max_mismatched_ratio: float = 0
    check: Callable[[list[Any], list[Any]], Any] | None = None  # raises if the first list is wrong

    @property
    def identity(self) -> list[Any]:
        return [_identify(self.program), self.max_mismatched_ratio, self.check and _identify(self.check)]

    def expected(self, kernel: JITKernel, inputs: Sequence[Any]) -> list[Any]:
        copies = [duplicate(tensor) for tensor in inputs]
        result = self.program(*copies)
        if result is None and not kernel.out_idx:
            return [copies[i] for i in kernel.written_inputs()]
        return list(result) if isinstance(result, (tuple, list)) else [result]

    def fault_in(self, results: list[Any], expected: list[Any], rtol: float, atol: float) -> str | None:
        if not self.check and len(results) != len(expected):
            raise ArgumentError(f"`ref_prog` gives {len(expected)} results, and the kernel {len(results)}")
        try:
            if self.check:
                self.check([_like(expected[0], result) for result in results], expected)
                return None
            for result, wanted in zip(results, expected, strict=True):
                if wanted is not None:
                    assert_close(result, wanted, rtol, atol, self.max_mismatched_ratio)
        except AssertionError as error:
            return str(error) or "the check failed"
        return None


def _like(model: Any, array: Any) -> Any:
    if not is_torch(model):
        return array
    torch = sys.modules["torch"]
    elements = torch.tensor(array.reshape(-1).view("uint8")).view(getattr(torch, array.dtype.name))
    return elements.reshape(array.shape).to(model.device)


def _identify(function: Any) -> str:
    """Text that changes with a function's code, and not from one process to the next."""

    def spell(item: Any) -> Any:
        if isinstance(item, CodeType):
            return item.co_code, item.co_names, [spell(constant) for constant in item.co_consts]
        return sorted(map(repr, item)) if isinstance(item, frozenset) else item

    function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return hashlib.sha256(repr((name, spell(getattr(function, "__code__", None)))).encode()).hexdigest()


def _agree(a: Any, b: Any, rtol: float) -> bool:
    """Sums in another order differ by a share of the typical element, even in an element that is near zero."""
    import numpy

    if (a.shape, a.dtype) != (b.shape, b.dtype) or "float" not in a.dtype.name:
        return bool(numpy.array_equal(a, b))
    rtol = max(rtol, 4 * float(sys.modules.get("ml_dtypes", numpy).finfo(a.dtype).eps))
    with numpy.errstate(all="ignore"):
        a, b = (x.astype(numpy.float64 if x.itemsize == 8 else numpy.float32) for x in (a, b))
        sample = numpy.abs(b.reshape(-1)[:: b.size // 4099 + 1])
        sample = sample[numpy.isfinite(sample) & (sample > 0)]
        return bool(numpy.allclose(a, b, rtol, rtol * numpy.median(sample) if sample.size else 0, equal_nan=True))


class Groups:
    """Each group is named after its first member."""

    def __init__(self, rtol: float) -> None:
        self.rtol = rtol
        self.firsts: dict[str, list[Any]] = {}

    def place(self, name: str, results: list[Any], founds: bool) -> str:
        for group, first in () if founds else self.firsts.items():
            if len(first) == len(results) and all(_agree(a, b, self.rtol) for a, b in zip(results, first, strict=True)):
                return group
        if len(self.firsts) < _MOST_GROUPS:
            self.firsts[name] = results
        return name


def largest(groups: Iterable[str]) -> tuple[str | None, bool]:
    """The earliest of the largest groups, and whether it has more than half of the candidates."""
    counts = collections.Counter(groups)
    return next(((group, 2 * count > counts.total()) for group, count in counts.most_common(1)), (None, False))
