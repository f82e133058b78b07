"""Reductions, scans and sorting. The IR has the common combines; any other is built from shifted copies of the tile."""

import builtins
import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

from ...errors import KernelError
from ..dtypes import float32, int32, uint32
from ..values import build, known, method, tensor, to_tensor
from . import tiles as core
from .math import exp
from .tiles import axis_of, coordinates, reshape, take_along, where

__all__ = [
    "argmax",
    "argmin",
    "associative_scan",
    "bitonic_merge",
    "cumprod",
    "cumsum",
    "histogram",
    "max",
    "min",
    "reduce",
    "reduce_or",
    "softmax",
    "sort",
    "sum",
    "topk",
    "xor_sum",
]

Tiles = Sequence[Any]
_COMBINES = {"add": "sum", "max": "max", "min": "min", "and": "and", "or": "or", "xor": "xor"}


def _along(fold: Callable[[Tiles, int], Tiles], tiles: Tiles, axis: Any, keep_dims: Any) -> list[Any]:
    """`fold` leaves its axis with an extent of 1."""
    shape = tiles[0].shape
    if axis is None or not shape:
        results, kept = fold([reshape(x, x.numel) for x in tiles], 0), [1] * len(shape) if keep_dims else []
    else:
        along = axis_of(axis, len(shape))
        results, kept = fold(tiles, along), [*shape[:along], *[1] * bool(keep_dims), *shape[along + 1 :]]
    return [reshape(result, kept) for result in results]


def _reduce(combine: str, x: Any, axis: Any, keep_dims: Any) -> Any:
    shape = x.shape
    if axis is None and len(shape) > 1:
        for each in range(len(shape)):
            x = build("reduce", combine, x, each)
        return reshape(x, x.shape if keep_dims else ())
    return _along(lambda tiles, along: [build("reduce", combine, tiles[0], along)], [x], axis, keep_dims)[0]


def _widened(x: Any, floats_too: bool) -> Any:
    x = to_tensor(x)
    if x.dtype.primitive_bitwidth >= 32:
        return x
    if x.dtype.is_floating():
        return x.to(float32) if floats_too else x
    return x.to(int32 if floats_too or x.dtype.is_int_signed() else uint32)


@method
def sum(input: Any, axis: Any = None, keep_dims: bool = False, dtype: Any = None) -> Any:
    x = _widened(input, False) if dtype is None else input.to(dtype)
    return _reduce("xor" if x.dtype.is_bool() else "sum", x, axis, keep_dims)


@method
def xor_sum(input: Any, axis: Any = None, keep_dims: bool = False) -> Any:
    return _reduce("xor", input, axis, keep_dims)


@method
def reduce_or(input: Any, axis: Any, keep_dims: bool = False) -> Any:
    return _reduce("or", input, axis, keep_dims)


def _extreme(name: str, x: Any, axis: Any, with_index: Any, keep_dims: Any, keeps_nan: Any) -> Any:
    def fold(tiles: Tiles, along: int) -> Tiles:
        wide = _widened(tiles[0], True)
        best = build("reduce", name, wide, along)
        if keeps_nan and wide.dtype.is_floating():
            best = where(build("reduce", "max", (wide != wide).to(float32), along) > 0, math.nan, best)
        if not with_index:
            return [best]
        # Positions are exact in float32, which every chip can reduce.
        positions, last = coordinates(wide.shape)[along].to(float32), wide.shape[along] - 1
        is_best = (wide == best) | (best != best) & (wide != wide) if wide.dtype.is_floating() else wide == best
        index = build("reduce", "min", where(is_best, positions, last), along)
        return [best.to(x.dtype), index.to(int32)]

    if not with_index and not keeps_nan:
        return _reduce(name, _widened(x, True), axis, keep_dims)
    results = _along(fold, [x], axis, keep_dims)
    return tuple(results) if with_index else results[0]


@method
def max(
    input: Any,
    axis: Any = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
    propagate_nan: Any = False,
) -> Any:
    return _extreme("max", input, axis, return_indices, keep_dims, propagate_nan)


@method
def min(
    input: Any,
    axis: Any = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    return _extreme("min", input, axis, return_indices, keep_dims, False)


@method
def argmax(input: Any, axis: Any, tie_break_left: bool = True, keep_dims: bool = False) -> Any:
    return max(input, axis, True, tie_break_left, keep_dims)[1]


@method
def argmin(input: Any, axis: Any, tie_break_left: bool = True, keep_dims: bool = False) -> Any:
    return min(input, axis, True, tie_break_left, keep_dims)[1]


@method
def softmax(x: Any, dim: Any = None, keep_dims: bool = False, ieee_rounding: bool = False) -> Any:
    axis = 0 if dim is None else dim
    powers = exp(x - max(x, axis, keep_dims=True))
    return powers / sum(powers, axis, keep_dims=True)


# Combines of the author's


def _combined(combine_fn: Any, left: Tiles, right: Tiles) -> list[Any]:
    result = core.by_lane(combine_fn, *left, *right)
    results = list(result) if isinstance(result, (tuple, list)) else [result]
    if len(results) != len(left):
        raise KernelError(f"the combining function gives {len(results)} values for {len(left)} tiles")
    return [core.broadcast_to(to_tensor(new).to(old.dtype), old.shape) for new, old in zip(results, left, strict=True)]


def _own_combine(combine_fn: Any, tiles: Tiles) -> str | None:
    """The IR's name for what the function does, if that is one operation on its two operands."""
    if len(tiles) > 1 or tiles[0].dtype.is_bool():
        return None
    sides = [copy.copy(tiles[0]) for _ in range(2)]
    result = core.by_lane(combine_fn, *sides)
    name, *operands = result.made_by if isinstance(result, tensor) and result.made_by else ("",)
    return _COMBINES.get(name) if set(map(id, operands)) == set(map(id, sides)) else None


def _tiles_of(input: Any) -> list[Any]:
    tiles = list(input) if isinstance(input, (tuple, list)) else [input]
    if len({x.shape for x in tiles}) != 1:
        raise KernelError("tiles that are combined together must have one shape")
    return tiles


def _halve(combine_fn: Any, tiles: Tiles, axis: int) -> Tiles:
    """Combines neighbours, so that the function need not commute."""
    size = tiles[0].shape[axis]
    count = (size + 1) // 2
    left = [take_along(x, axis, lambda i: 2 * i, count) for x in tiles]
    right = [take_along(x, axis, lambda i: core.minimum(2 * i + 1, size - 1), count) for x in tiles]
    is_paired = coordinates(left[0].shape)[axis] < size // 2 if size % 2 else True
    return [where(is_paired, new, old) for new, old in zip(_combined(combine_fn, left, right), left, strict=True)]


@method
def reduce(input: Any, axis: Any, combine_fn: Any, keep_dims: bool = False) -> Any:
    def fold(tiles: Tiles, along: int) -> Tiles:
        if combine := _own_combine(combine_fn, tiles):
            return [build("reduce", combine, tiles[0], along)]
        while tiles[0].shape[along] > 1:
            tiles = _halve(combine_fn, tiles, along)
        return tiles

    results = _along(fold, _tiles_of(input), axis, keep_dims)
    return tuple(results) if isinstance(input, (tuple, list)) else results[0]


def _scan_step(combine_fn: Any, tiles: Tiles, axis: int, distance: int) -> list[Any]:
    last = tiles[0].shape[axis] - 1
    source = coordinates(tiles[0].shape)[axis] - distance
    earlier = [take_along(x, axis, lambda _: core.clamp(source, 0, last)) for x in tiles]
    exists = source >= 0 if distance > 0 else source <= last
    return [where(exists, new, old) for new, old in zip(_combined(combine_fn, earlier, tiles), tiles, strict=True)]


@method
def associative_scan(input: Any, axis: Any, combine_fn: Any, reverse: bool = False) -> Any:
    tiles = _tiles_of(input)
    along = axis_of(axis, len(tiles[0].shape))
    if combine := _own_combine(combine_fn, tiles):
        tiles = [build("scan", combine, tiles[0], along, bool(reverse))]
    else:
        for level in range((tiles[0].shape[along] - 1).bit_length()):
            tiles = _scan_step(combine_fn, tiles, along, (-1 if reverse else 1) << level)
    return tuple(tiles) if isinstance(input, (tuple, list)) else tiles[0]


@method
def cumsum(input: Any, axis: Any = 0, reverse: bool = False, dtype: Any = None) -> Any:
    x = input.to(dtype) if dtype is not None else _widened(input, input.dtype.is_bf16())
    return associative_scan(x, axis, core.add, reverse)


@method
def cumprod(input: Any, axis: Any = 0, reverse: bool = False) -> Any:
    wide = input.to(float32) if input.dtype.is_bf16() or input.dtype.is_fp16() else input
    product = associative_scan(wide, axis, core.mul, reverse)
    return product if input.dtype.is_bf16() else product.to(input.dtype)


@method
def histogram(input: Any, num_bins: Any, mask: Any = None) -> Any:
    values = reshape(input if mask is None else where(mask, input.to(int32), -1), input.numel, 1)
    return sum((values == core.arange(0, num_bins)[None, :]).to(int32), 0)


# Sorting: Batcher's bitonic network, in the form whose every comparison has one direction, so that any size will do.


def _exchange(x: Any, axis: int, bits: int, descending: Any) -> Any:
    own = coordinates(x.shape)[axis]
    partner = own ^ bits
    if x.shape[axis] & (x.shape[axis] - 1):
        partner = where(partner < x.shape[axis], partner, own)
    other = take_along(x, axis, lambda _: partner)
    first, second = where(own < partner, x, other), where(own < partner, other, x)
    low, high = (second, first) if descending else (first, second)
    swaps = (high < low) | (low != low) if x.dtype.is_floating() else high < low
    return where(swaps, other, x)


def _merge(x: Any, axis: int, levels: int, descending: Any) -> Any:
    for level in reversed(range(levels)):
        x = _exchange(x, axis, 1 << level, descending)
    return x


@method
def sort(x: Any, dim: Any = None, descending: Any = False) -> Any:
    axis = axis_of(-1 if dim is None else dim, len(x.shape))
    for level in range((x.shape[axis] - 1).bit_length()):
        x = _merge(_exchange(x, axis, (2 << level) - 1, known(descending)), axis, level, known(descending))
    return x


def bitonic_merge(x: Any, dim: Any = None, descending: Any = False) -> Any:
    axis = axis_of(-1 if dim is None else dim, len(x.shape))
    return _merge(x, axis, (x.shape[axis] - 1).bit_length(), known(descending))


def topk(x: Any, k: Any, dim: Any = None, descending: Any = True) -> Any:
    axis = axis_of(-1 if dim is None else dim, len(x.shape))
    return take_along(sort(x, axis, descending), axis, lambda i: i, builtins.min(known(k), x.shape[axis]))
