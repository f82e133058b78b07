"""Four-bit floats. They are stored two to a byte along the last axis, the first in the low bits, and the builder sees
only those bytes. So they can be moved, and converted by the few operations that know of them."""

from typing import Any, NoReturn

from ..errors import KernelError
from .trace import Value

FLOAT4 = "float4_e2m1fn"


def halved(index: Any) -> Any:
    """An extent, an index or a slice of the last axis, in bytes."""
    if isinstance(index, slice):
        return slice(halved(index.start), halved(index.stop), index.step)
    if isinstance(index, int) and index % 2:
        raise KernelError(f"{index} four-bit floats are not whole bytes", "Make it even.")
    return index if index is None else index // 2


def in_bytes(shape: Any) -> tuple[Any, ...]:
    return (*shape[:-1], halved(shape[-1]))


class Packed(Value):
    """A buffer of four-bit floats, or a slice or an element of one."""

    __slots__ = ("pairs",)
    dtype = FLOAT4

    def __init__(self, pairs: Any) -> None:
        self.pairs = pairs

    def __getitem__(self, key: Any) -> "Packed":
        key = key if isinstance(key, (tuple, list)) else (key,)
        return Packed(self.pairs[in_bytes(key) if len(key) == len(self.pairs.shape) else key])

    def operand(self, *_: Any) -> NoReturn:
        raise KernelError(
            f"`{self}` holds four-bit floats, which this operation cannot take",
            "Copy them as they are, multiply them with T.gemm_blockscaled, or convert them with T.simd.vcvt.",
        )

    __setitem__ = operand

    @property
    def data(self) -> "Packed":
        return self

    @property
    def shape(self) -> tuple[Any, ...]:
        return (*self.pairs.shape[:-1], 2 * self.pairs.shape[-1])

    def __repr__(self) -> str:
        return repr(self.pairs)


def stored(tile: Any) -> Any:
    return tile.pairs if isinstance(tile, Packed) else tile
