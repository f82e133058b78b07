"""Random numbers: Philox 4x32-10 (Salmon et al., 2011), with a stream for each thread, keyed as cuRAND keys it."""

import math
from typing import Any

from ..capture.function import macro
from ..capture.trace import current
from ..errors import KernelError, choose
from . import arithmetic as scalar
from .control import get_block_binding, serial
from .memory import alloc_local, alloc_var
from .warps import thread_number

__all__ = ["rng_init", "rng_rand", "rng_rand_float"]

_MULTIPLIERS, _BUMPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


def _word(wide: Any, upper: int = 0) -> Any:
    return scalar.cast(scalar.cast(wide, "uint64") >> 32 * upper, "uint32")


class _Stream:
    def __init__(self, seed: Any, sequence: Any, offset: Any) -> None:
        self.seed, self.sequence, self.drawn = (alloc_var("uint64", given) for given in (seed, sequence, offset))
        self.words, self.is_filled = alloc_local(4, "uint32"), alloc_var("bool")
        self.spare, self.has_spare = alloc_var("float32"), alloc_var("bool")

    @macro
    def _refill(self) -> None:
        words = self.words
        for half in (0, 1):
            words[half], words[2 + half] = _word(self.drawn[0] >> 2, half), _word(self.sequence[0], half)
        for round in serial(10):
            low, high = (scalar.cast(words[2 * i], "uint64") * _MULTIPLIERS[i] for i in (0, 1))
            keys = [_word(self.seed[0], i) + _word(round) * _word(_BUMPS[i]) for i in (0, 1)]
            words[0], words[2] = _word(high, 1) ^ words[1] ^ keys[0], _word(low, 1) ^ words[3] ^ keys[1]
            words[1], words[3] = _word(high), _word(low)

    @macro
    def word(self) -> Any:
        place = scalar.cast(self.drawn[0] & 3, "int32")
        if place == 0 or not self.is_filled[0]:
            self._refill()
        self.is_filled[0] = True
        self.drawn[0] += 1
        return self.words[place]

    def uniform(self) -> Any:
        return scalar.cast(self.word(), "float32") * 2.0**-32 + 2.0**-33

    @macro
    def normal(self) -> Any:
        """Box and Muller's method gives two at a time."""
        result = alloc_var("float32", self.spare[0])
        if not self.has_spare[0]:
            radius = scalar.sqrt(-2 * scalar.log(scalar.max(self.uniform(), 1e-7)))
            angle = 2 * math.pi * self.uniform()
            result, self.spare[0] = radius * scalar.sin(angle), radius * scalar.cos(angle)
        self.has_spare[0] = not self.has_spare[0]
        return result[0]


def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str = "curandStatePhilox4_32_10_t") -> None:
    choose({"curandStatePhilox4_32_10_t": None}, generator, "a generator")
    thread, count = thread_number()
    off = scalar.align_up(off, 4) if current().dialect == "950" else off
    stream = _Stream(seed, thread + get_block_binding() * count if seq is None else seq, off)
    current().launch.settings["random"] = stream


def _stream() -> Any:
    stream = current().launch and current().launch.settings.get("random")
    if not stream or stream.seed.block.closed:
        raise KernelError("random numbers need a T.rng_init on every path to them")
    inside = current().blocks[current().blocks.index(stream.seed.block) :]
    if thread_number()[1] > 1 and any(block.kind == "parallel" for block in inside):
        raise KernelError("a thread draws its numbers in order, which T.Parallel has not", "Loop with T.serial.")
    return stream


def rng_rand() -> Any:
    return _stream().word()


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Any:
    choose({32: None}, bit, "`bit`")
    return choose({"uniform": _stream().uniform, "normal": _stream().normal}, dist, "a distribution")()
