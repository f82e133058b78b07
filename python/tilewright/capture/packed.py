"""Four-bit numbers. They are stored two to a byte along the last axis, the first in the low bits, and the builder sees
only those bytes. So they can be moved, and converted by the few operations that know of them."""

from typing import Any, NoReturn

from ..errors import KernelError
from .trace import Value, current

FLOAT4 = "float4_e2m1fn"
BYTES_OF = {FLOAT4: "uint8", "int4": "int8", "uint4": "uint8"}


def halved(index: Any) -> Any:
    """An extent, an index or a slice of the last axis, in bytes."""
    if isinstance(index, slice):
        return slice(halved(index.start), halved(index.stop), index.step)
    if isinstance(index, int) and index % 2:
        raise KernelError(f"{index} four-bit numbers are not whole bytes", "Make it even.")
    return index if index is None else index // 2


def in_bytes(shape: Any) -> tuple[Any, ...]:
    return (*shape[:-1], halved(shape[-1]))


class Packed(Value):
    """A buffer of four-bit numbers, or a slice or an element of one. In a GPU's registers, each has a byte."""

    __slots__ = ("dtype", "is_spaced", "pairs")

    def __init__(self, pairs: Any, dtype: str = FLOAT4, is_spaced: bool = False) -> None:
        self.pairs, self.dtype, self.is_spaced = pairs, dtype, is_spaced

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, (tuple, list)) else (key,)
        is_full = len(key) == len(self.pairs.shape)
        if is_full and current().dialect == "gpu" and not any(isinstance(index, slice) for index in key):
            from ..language.nibbles import read

            return read(self, key)
        return Packed(self.pairs[in_bytes(key) if is_full and not self.is_spaced else key], self.dtype, self.is_spaced)

    def __setitem__(self, key: Any, value: Any) -> None:
        from ..language.nibbles import write

        if current().dialect != "gpu":
            self.operand()
        write(self, key, value)

    def operand(self, *_: Any) -> NoReturn:
        kind = "floats" if self.dtype == FLOAT4 else "integers"
        raise KernelError(
            f"`{self}` holds four-bit {kind}, which this operation cannot take",
            "Copy them to a tile of a wider type."
            if current().dialect == "gpu"
            else "Copy them as they are, multiply them with T.gemm_blockscaled, or convert them with T.simd.vcvt.",
        )

    @property
    def data(self) -> "Packed":
        return self

    @property
    def shape(self) -> tuple[Any, ...]:
        return (*self.pairs.shape[:-1], (1 if self.is_spaced else 2) * self.pairs.shape[-1])

    def __repr__(self) -> str:
        return repr(self.pairs)


def stored(tile: Any) -> Any:
    return tile.pairs if isinstance(tile, Packed) else tile


def seen_as(tile: Any, dtype: str) -> Any:
    return Packed(tile, dtype) if dtype in BYTES_OF else tile
