"""`T.tile`: the A2 dialect's vector calls. The destination comes first. Each is a scalar function, which the builder
applies over the destination; it also decides which elements of the operands go together."""

import builtins
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NoReturn

from ..capture.function import macro
from ..capture.trace import build, current
from ..capture.values import Buffer
from ..errors import UnknownNameError, choose
from ..math import next_power_of_2
from . import arithmetic as scalar
from . import tiles
from .control import Parallel, serial
from .conversions import convert
from .memory import alloc_ub, alloc_var
from .npu import recall

_Call = Callable[..., None]


def _each(function: Callable[..., Any], dst: Any, *operands: Any, count: Any = None, pairing: str = "nothing") -> None:
    """`function` takes an element's position, its old value, and the operands' elements."""
    trace = current()
    blocks, position, element, *given = trace.build("each", dst, count, operands, pairing)
    trace.build("store", element, function(position, element, *given))
    for _ in range(blocks):
        trace.build("end")


def _map(function: Callable[..., Any], dst: Any, *operands: Any, **options: Any) -> None:
    """Numbers among the operands take the destination's type."""
    typed = [x if isinstance(x, Buffer) else scalar.cast(x, dst.dtype) for x in operands]
    _each(lambda _, __, *elements: function(*elements), dst, *typed, **options)


def _flat(tile: Any, position: Any) -> Any:
    return build("flat", tile, position)


def _size(tile: Any) -> Any:
    return math.prod(build("shape", tile))


def _unary(function: Callable[[Any], Any]) -> _Call:
    return lambda dst, src0, count=None: _map(function, dst, src0, count=count)


def _binary(function: Callable[[Any, Any], Any], pairing: str = "shape") -> _Call:
    return lambda dst, src0, src1, count=None: _map(function, dst, src0, src1, count=count, pairing=pairing)


def _by_rows(function: Callable[[Any, Any], Any]) -> _Call:
    return lambda dst, src0, src1, tmp=None: _map(function, dst, src0, src1, pairing="rows")


def _bitwise(function: Callable[..., Any]) -> _Call:
    """On masks, this works on the bits as they are kept."""

    def call(dst: Any, *operands: Any) -> None:
        bits = [build("unpack", x, False) if isinstance(x, Buffer) else None for x in operands]
        if any(each is None for each in bits):
            return _map(function, dst, *operands, pairing="shape" if len(operands) > 1 else "nothing")
        result = build("unpack", dst, True)
        _map(function, result, *bits)
        build("pack", dst, result)

    return call


def _in_type_of(x: Any, number: Any) -> Any:
    return scalar.cast(number, x.dtype)


clear = tiles.clear
add, sub, mul, div = map(_binary, (operator.add, operator.sub, operator.mul, operator.truediv))
max, min, pow = map(_binary, (scalar.max, scalar.min, scalar.pow))
exp, ln, sqrt, rsqrt, abs = map(_unary, (scalar.exp, scalar.log, scalar.sqrt, scalar.rsqrt, scalar.abs))
sin, cos, sigmoid, round = map(_unary, (scalar.sin, scalar.cos, scalar.sigmoid, scalar.nearbyint))
relu = _unary(lambda x: scalar.max(x, _in_type_of(x, 0)))
reciprocal = _unary(lambda x: _in_type_of(x, 1) / x)
silu = _unary(lambda x: x * scalar.sigmoid(x))
leaky_relu = _binary(lambda x, slope: scalar.if_then_else(x < 0, x * slope, x))
bitwise_and, bitwise_or = _bitwise(operator.and_), _bitwise(operator.or_)
bitwise_xor, bitwise_not = _bitwise(operator.xor), _bitwise(operator.invert)
bitwise_lshift, bitwise_rshift = map(_binary, (operator.lshift, operator.rshift))
clamp_min, clamp_max = max, min
sub_experiment, abs_experiment, mins_experiment = sub, abs, min
row_expand_mul = row_expand_mul_experiment = _by_rows(operator.mul)
row_expand_sub_experiment, row_expand_div_experiment = _by_rows(operator.sub), _by_rows(operator.truediv)


def fill(buffer: Any, value: Any) -> None:
    tiles.fill(buffer, _flat(value, 0) if isinstance(value, Buffer) and _size(value) == 1 else value)


def clamp(out: Any, buffer: Any, min_scalar: Any, max_scalar: Any, count: Any = None) -> None:
    _map(scalar.clamp, out, buffer, min_scalar, max_scalar, count=count)


def axpy(dst: Any, src0: Any, scalar_value: Any) -> None:
    mul_add_dst(dst, src0, _in_type_of(dst, scalar_value))


def mul_add_dst(dst: Any, src0: Any, src1: Any) -> None:
    _each(lambda _, old, a, b: old + _in_type_of(old, a) * _in_type_of(old, b), dst, src0, src1, pairing="shape")


def arith_progression(buffer: Any, first_value: Any, diff_value: Any, count: Any = None) -> None:
    _each(lambda i, _, first, step: first + i * step, buffer, first_value, diff_value, count=count)


def createvecindex(dst: Any, firstValue: Any) -> None:
    arith_progression(dst, firstValue, 1)


def broadcast(dst: Any, src: Any, axis: int | None = None) -> None:
    """`axis` is the one to repeat along. A vector is tried against the columns first."""
    shape, columns = src.shape, dst.shape[-1]
    if _size(src) == 1:
        return fill(dst, src)
    if axis is None:
        axis = int(shape[-1] != columns)
    pairing = "nothing" if _size(src) == _size(dst) else "rows" if axis % 2 else "columns"
    _map(lambda x: x, dst, src, pairing=pairing)


def transpose(dst: Any, src: Any) -> None:
    tiles.transpose(src, dst)


def atomic_add(dst: Any, src: Any) -> None:
    tiles.atomic_add(dst, src)


_MODES = {"CAST_NONE": "R", "CAST_RINT": "R", "CAST_FLOOR": "F", "CAST_CEIL": "C", "CAST_TRUNC": "Z"}
_MODES |= {"CAST_ROUND": "A", "CAST_ODD": "O"}


def cast(dst: Any, src: Any, mode: str, count: Any) -> None:
    rounding, copies = choose(_MODES, mode, "a cast's mode"), mode == "CAST_NONE" and dst.dtype == src.dtype
    scale = recall("deq_scale") if (src.dtype, dst.dtype) == ("int32", "float16") else None
    if scale is not None:
        return _each(lambda _, __, x: scalar.cast(x, "float32") * scale, dst, src, count=count)
    _each(lambda _, __, x: x if copies else convert(x, dst.dtype, rounding), dst, src, count=count)


_COMPARISONS = {name.upper(): getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def compare(dst: Any, src0: Any, src1: Any, mode: str) -> None:
    holds, bits = choose(_COMPARISONS, mode, "a comparison"), build("unpack", dst, True)
    other = src1 if isinstance(src1, Buffer) else _in_type_of(src0, src1)
    _each(lambda _, __, a, b: holds(a, b), bits, src0, other, count=_size(src0))
    build("pack", dst, bits)


def select(dst: Any, selMask: Any, src0: Any, src1: Any, selMode: str) -> None:
    """The first mode has the bits of one repeat, 256 bytes of elements, and uses them for each."""
    periods = {"VSEL_CMPMASK_SPR": 256 // dst.dtype.bytes, "VSEL_TENSOR_SCALAR_MODE": 0, "VSEL_TENSOR_TENSOR_MODE": 0}
    period, bits = choose(periods, selMode, "a selection's mode"), build("unpack", selMask, True)
    other = src1 if isinstance(src1, Buffer) else _in_type_of(dst, src1)
    _each(lambda i, _, a, b: scalar.if_then_else(_flat(bits, i % period if period else i), a, b), dst, src0, other)


def _apart_from(dst: Any, src: Any) -> Any:
    """A source that is read out of step must not be the destination."""
    if not build("overlaps", dst, src):
        return src
    copy = alloc_ub(src.shape, src.dtype)
    tiles.copy(src, copy)
    return copy


def gather(dst: Any, src: Any, src_offset: Any, src_base_addr: Any) -> None:
    """Offsets are in bytes."""
    table, count = _apart_from(dst, src), scalar.min(_size(dst), _size(src_offset))

    def pick(_: Any, __: Any, offset: Any) -> Any:
        return _flat(table, (scalar.cast(offset, "int32") + src_base_addr) // src.dtype.bytes)

    _each(pick, dst, src_offset, count=count)


# The first element that each keeps, and the step.
_PATTERNS = {"P0101": (0, 2), "P1010": (1, 2), "P1111": (0, 1)} | {f"P{1 << i:04b}": (i, 4) for i in range(4)}


def gather_mask(dst: Any, src: Any, src1Pattern: Any) -> None:
    table = _apart_from(dst, src)
    if isinstance(src1Pattern, Buffer):
        count = scalar.min(_size(dst), _size(src1Pattern))
        return _each(lambda _, __, index: _flat(table, scalar.cast(index, "int32")), dst, src1Pattern, count=count)
    first, step = choose(_PATTERNS, src1Pattern, "a pattern")
    _each(lambda i, _: _flat(table, first + i * step), dst, count=scalar.min(_size(dst), _size(src) // step))


# ---- Calls with the chip's own repeats and strides. A repeat is 8 blocks of 32 bytes, and strides count blocks. ----


def _lanes(tile: Any) -> int:
    return 32 // int(tile.dtype.bytes)


def _strided(tile: Any, repeat: Any, lane: Any, block_stride: Any, repeat_stride: Any) -> Any:
    lanes = _lanes(tile)
    return _flat(tile, (repeat * repeat_stride + lane // lanes * block_stride) * lanes + lane % lanes)


@macro
def _fill_blocks(dst: Any, repeats: Any, block_stride: Any, repeat_stride: Any, value: Callable[..., Any]) -> None:
    """`value` takes a block's number and a lane in it."""
    for i, lane in Parallel(8 * repeats, _lanes(dst)):
        block = i // 8 * repeat_stride + i % 8 * block_stride
        build("store", _flat(dst, block * _lanes(dst) + lane), value(i, lane))


def _gathered(src: Any, offsets: Any, block: Any, lane: Any) -> Any:
    return _flat(src, scalar.cast(_flat(offsets, block), "int32") // src.dtype.bytes + lane)


def brcb_experiment(dst: Any, src: Any, repeat_times: Any, dst_blk_stride: Any, dst_repeat_stride: Any) -> None:
    _fill_blocks(dst, repeat_times, dst_blk_stride, dst_repeat_stride, lambda block, _: _flat(src, block))


def gatherb(dst: Any, src0: Any, offset: Any, repeat_time: Any, dst_blk_stride: Any, dst_rep_stride: Any) -> None:
    _fill_blocks(dst, repeat_time, dst_blk_stride, dst_rep_stride, partial(_gathered, _apart_from(dst, src0), offset))


@macro
def fill_experiment(
    dst: Any, value: Any, mask: list[int], repeatTimes: Any, dstBlockStride: Any, dstRepeatStride: Any
) -> None:
    """`mask[0]` counts the lanes."""
    for repeat, lane in Parallel(repeatTimes, mask[0]):
        build("store", _strided(dst, repeat, lane, dstBlockStride, dstRepeatStride), value)


@macro
def bilinear_interpolation(
    dst: Any,
    src0: Any,
    src0_offset: Any,
    src1: Any,
    mask: Any,
    h_repeat: int,
    repeat_mode: bool,
    dst_blk_stride: Any,
    v_r_offset: Any,
    v_repeat: Any,
) -> None:
    """Sums `h_repeat` gathered repeats, with a weight for each block or, without `repeat_mode`, for each repeat."""

    def term(repeat: Any, lane: Any) -> Any:
        block = 8 * repeat + lane // _lanes(dst)
        return _gathered(src0, src0_offset, block, lane % _lanes(dst)) * _flat(src1, block if repeat_mode else repeat)

    for row, lane in Parallel(v_repeat, mask):
        total = reduce(operator.add, [term(row * h_repeat + h, lane) for h in builtins.range(h_repeat)])
        build("store", _strided(dst, row, lane, dst_blk_stride, v_r_offset // _lanes(dst)), total)


_FOLDS = {"sum": (tiles.reduce_sum, 0), "max": (tiles.reduce_max, -math.inf), "min": (tiles.reduce_min, math.inf)}


@macro
def _folded(kind: str, rows: int, columns: int, dtype: Any, element: Callable[..., Any]) -> Any:
    table, results = alloc_ub((rows, columns), dtype), alloc_ub(rows, dtype)
    for row, column in Parallel(rows, columns):
        table[row, column] = element(row, column)
    _FOLDS[kind][0](table, results)
    return results


@macro
def _block_reduce(
    kind: str, dst: Any, src: Any, repeat: int, mask: int, dstPepStride: Any, srcBlkStride: Any, srcRepStride: Any
) -> None:
    lanes, blocks = _lanes(src), -(-mask // _lanes(src))

    def element(i: Any, lane: Any) -> Any:
        lane += i % blocks * lanes
        value = _strided(src, i // blocks, lane, srcBlkStride, srcRepStride)
        return scalar.if_then_else(lane < mask, value, _FOLDS[kind][1]) if mask % lanes else value

    results = _folded(kind, repeat * blocks, lanes, src.dtype, element)
    for i in Parallel(repeat * blocks):
        build("store", _flat(dst, i // blocks * 8 * dstPepStride + i % blocks), results[i])


_ORDERS = {
    "ORDER_VALUE_INDEX": ["value", "index"],
    "ORDER_INDEX_VALUE": ["index", "value"],
    "ORDER_ONLY_VALUE": ["value"],
}


@macro
def _whole_reduce(
    kind: str,
    dst: Any,
    src: Any,
    mask: int,
    repeattimes: int,
    dstrepstride: Any,
    srcblkstride: Any,
    srcrepstride: Any,
    ReduceOrder: str = "ORDER_VALUE_INDEX",
) -> None:
    """An index is the first lane that has the value, and is stored as its bits."""
    parts = ["value"] if kind == "sum" else choose(_ORDERS, ReduceOrder, "a reduction's order")
    element = partial(_strided, src, block_stride=srcblkstride, repeat_stride=srcrepstride)
    values = _folded(kind, repeattimes, mask, src.dtype, element)

    def candidate(repeat: Any, lane: Any) -> Any:
        return scalar.if_then_else(element(repeat, lane) == values[repeat], lane, mask)

    lanes = _folded("min", repeattimes, mask, "float32", candidate) if "index" in parts else []
    for i in Parallel(repeattimes):
        build("store", _flat(dst, i * len(parts) * dstrepstride + parts.index("value")), values[i])
        if "index" in parts:
            bits = scalar.reinterpret(scalar.cast(lanes[i], f"int{dst.dtype.bits}"), dst.dtype)
            build("store", _flat(dst, i * 2 * dstrepstride + parts.index("index")), bits)


block_reduce_sum, block_reduce_max, block_reduce_min = (partial(_block_reduce, kind) for kind in _FOLDS)
wholereducesum, wholereducemax, wholereducemin = (partial(_whole_reduce, kind) for kind in _FOLDS)


def sum_experiment(dst: Any, src: Any, sumParams: list[Any]) -> None:
    """The parameters are the rows, their pitch and their length."""
    rows, pitch, length = sumParams
    pitch = _size(src) if rows == 1 else pitch

    def element(row: Any, column: Any) -> Any:
        return scalar.if_then_else(column < length, _flat(src, row * pitch + column), 0)

    _map(lambda x: x, dst, _folded("sum", rows, pitch, src.dtype, element), count=rows)


def reduce_sum_experiment(dst: Any, src: Any, count: Any) -> None:
    sum_experiment(dst, src, [1, count, count])


@macro
def reduce_sum_mask_experiment(dst: Any, src: Any, mask: Any, repeatTime: Any, srcRepStride: Any) -> None:
    total = alloc_var(dst.dtype, 0)
    for repeat in serial(repeatTime):
        for lane in serial(mask):
            total += _strided(src, repeat, lane, 1, srcRepStride)
    build("store", _flat(dst, 0), total)


@macro
def gathermask_experiment(
    dst: Any, src0: Any, src1Pattern: Any, reduceMode: bool, mask: Any, GatherMaskParams: list[Any], rsvdCnt: Any
) -> None:
    """Packs together the elements whose bits are set: `mask` lanes of each repeat or, without `reduceMode`, all."""
    bits, kept = src1Pattern.dtype.bits, alloc_var("int32", 0)
    for repeat in serial(GatherMaskParams[1]):
        for lane in serial(mask if reduceMode else 8 * _lanes(src0)):
            if _strided(src1Pattern, repeat, lane // bits, 1, GatherMaskParams[3]) >> lane % bits & 1 != 0:
                build("store", _flat(dst, kept), _strided(src0, repeat, lane, GatherMaskParams[0], GatherMaskParams[2]))
                kept += 1


def datacachecleanandinvalid_experiment(dst: Any, CacheLine: str, DcciDst: str) -> None:
    """The compiler already keeps scalar accesses of tensors coherent."""


# ---- Sorting ----


@macro
def _sort(keys: Any, positions: Any, group: int) -> None:
    """A bitonic network over each group: largest first, and of equal keys the earlier."""
    size = keys.shape[0]
    other_keys, other_positions = alloc_ub(size, "float32"), alloc_ub(size, "float32")
    for i in Parallel(size):
        positions[i] = i
    for merge in serial((group - 1).bit_length()):
        for step in serial(merge + 1):
            apart, run = 1 << merge - step, 2 << merge & group - 1
            for i in Parallel(size):
                other_keys[i] = keys[i ^ apart]
                other_positions[i] = positions[i ^ apart]
            for i in Parallel(size):
                follows = (keys[i] < other_keys[i]) | (keys[i] == other_keys[i]) & (other_positions[i] < positions[i])
                swaps = follows ^ (i & apart != 0) ^ (i & run != 0)
                keys[i] = other_keys[i] if swaps else keys[i]
                positions[i] = other_positions[i] if swaps else positions[i]


def _take_largest(dst: Any, given: Any, count: Any, valid: Any, payload: Callable[[Any], Any]) -> None:
    """Writes pairs of a key and its position's payload, for the largest of the first `valid` keys, in order."""
    size = next_power_of_2(builtins.min(valid, _size(given)) if isinstance(valid, int) else _size(given))
    keys, positions = alloc_ub(size, "float32"), alloc_ub(size, "float32")
    tiles.fill(keys, -math.inf)
    _each(lambda i, _: scalar.max(scalar.cast(_flat(given, i), "float32"), -math.inf), keys, count=valid)
    _sort(keys, positions, size)

    def pair(i: Any, _: Any) -> Any:
        key, carried = keys[i // 2], payload(scalar.cast(positions[i // 2], "int32"))
        return scalar.if_then_else(i % 2 == 0, key, scalar.cast(carried, "float32"))

    _each(pair, dst, count=2 * scalar.min(count, size))


def topk(dst: Any, src: Any, K: Any, actual_num: Any) -> None:
    _take_largest(dst, src, K, actual_num, lambda position: position)


def sort(dst: Any, src: Any, actual_num: Any) -> None:
    topk(dst, src, actual_num, actual_num)


def sort32(dst: Any, src0: Any, src1: Any) -> None:
    """Each result is 8 bytes: the key, padded to 4, and its 32 bits of `src1`."""
    keys, positions = alloc_ub(_size(src0), "float32"), alloc_ub(_size(src0), "float32")
    _map(lambda x: x, keys, src0)
    _sort(keys, positions, 32)
    width, bits = 8 // dst.dtype.bytes, dst.dtype.bits

    def part(i: Any, _: Any) -> Any:
        index = _flat(src1, scalar.cast(positions[i // width], "int32")) >> i % (width // 2) * bits
        carried = scalar.reinterpret(scalar.cast(index, f"uint{bits}"), dst.dtype)
        key = scalar.if_then_else(i % width == 0, scalar.cast(keys[i // width], dst.dtype), 0)
        return scalar.if_then_else(i % width < width // 2, key, carried)

    _each(part, dst, count=width * _size(src0))


def merge_sort(dst: Any, *lists: Any) -> None:
    counts = [_size(pairs) // 2 for pairs in lists if pairs is not None]
    keys, payloads = alloc_ub(sum(counts), "float32"), alloc_ub(sum(counts), dst.dtype)
    for i, count in enumerate(counts):
        part = slice(sum(counts[:i]), sum(counts[:i]) + count)
        gather_mask(keys[part], lists[i], "P0101")
        gather_mask(payloads[part], lists[i], "P1010")
    _take_largest(dst, keys, sum(counts), sum(counts), lambda position: payloads[position])


def __getattr__(name: str) -> NoReturn:
    raise UnknownNameError(
        f"Tilewright's language has no T.tile.{name}", "docs/language-ascend.md lists those that there are."
    )
