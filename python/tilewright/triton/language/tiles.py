"""Making and rearranging tiles, products, loops and hints."""

import builtins
import enum
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from ...errors import KernelError, choose
from ..dtypes import bfloat16, float16, float32, float64, int32, uint8, unwrap
from ..values import binary, build, current, known, method, tensor, to_tensor

__all__ = [
    "TRITON_MAX_TENSOR_NUMEL",
    "PropagateNan",
    "add",
    "arange",
    "assume",
    "broadcast",
    "broadcast_to",
    "cast",
    "cat",
    "clamp",
    "condition",
    "debug_barrier",
    "dot",
    "dot_scaled",
    "expand_dims",
    "extern_elementwise",
    "flip",
    "full",
    "gather",
    "inline_asm_elementwise",
    "interleave",
    "item",
    "join",
    "map_elementwise",
    "max_constancy",
    "max_contiguous",
    "maximum",
    "minimum",
    "mul",
    "multiple_of",
    "num_programs",
    "permute",
    "program_id",
    "range",
    "ravel",
    "reshape",
    "split",
    "static_range",
    "sub",
    "swizzle2d",
    "trans",
    "view",
    "where",
    "zeros",
    "zeros_like",
]

TRITON_MAX_TENSOR_NUMEL = 1 << 20


class PropagateNan(enum.IntEnum):
    NONE = 0
    ALL = 0xFFFF


def _sequence(given: Sequence[Any]) -> list[Any]:
    """`f(a, b)` and `f((a, b))` are the same."""
    items: list[Any] = known(given)
    return items[0] if len(items) == 1 and isinstance(items[0], list) else items


def axis_of(axis: Any, rank: int) -> int:
    number = known(axis)
    if not isinstance(number, int) or not -rank <= number < rank:
        raise KernelError(f"a tile of rank {rank} has no axis {axis}")
    return number % rank


# The grid


def program_id(axis: Any) -> Any:
    return choose(dict(enumerate(current().program_ids)), known(axis), "an axis of the grid")


def num_programs(axis: Any) -> Any:
    return to_tensor(choose(dict(enumerate(current().grid)), known(axis), "an axis of the grid"))


# Making tiles


def arange(start: Any, end: Any) -> Any:
    bounds = known([start, end])
    if any(isinstance(bound, tensor) for bound in bounds):
        raise KernelError(
            "the bounds of `arange` must be known at compile time",
            "Annotate the size's parameter with `tl.constexpr`, and add a run-time start to arange(0, n).",
        )
    return build("arange", *bounds)


def _extents(shape: Any) -> list[int]:
    extents = known(shape if isinstance(unwrap(shape), (tuple, list)) else [shape])
    if any(isinstance(extent, tensor) for extent in extents):
        raise KernelError("a tile's shape must be known at compile time", "Annotate its extents with tl.constexpr.")
    return list(extents)


def full(shape: Any, value: Any, dtype: Any) -> Any:
    return build("full", _extents(shape), value, dtype)


def zeros(shape: Any, dtype: Any) -> Any:
    return full(shape, 0, dtype)


def zeros_like(input: Any) -> Any:
    return zeros(input.shape, input.dtype)


def coordinates(shape: Sequence[int]) -> list[Any]:
    """For each axis, a tile that holds the position along it."""
    ones = [1] * len(shape)
    return [reshape(arange(0, size), [*ones[:axis], size, *ones[axis + 1 :]]) for axis, size in enumerate(shape)]


# Rearranging


@method
def reshape(input: Any, *shape: Any, can_reorder: bool = False) -> Any:
    return build("reshape", input, _extents(_sequence(shape)))


@method
def view(input: Any, *shape: Any) -> Any:
    return reshape(input, *shape)


@method
def ravel(x: Any, can_reorder: bool = False) -> Any:
    return reshape(x, x.numel)


@method
def item(input: Any) -> Any:
    return reshape(input, ())


@method
def expand_dims(input: Any, axis: Any) -> Any:
    input, given = to_tensor(input), _sequence([axis])
    rank = len(input.shape) + len(given)
    added, extents = {axis_of(each, rank) for each in given}, iter(input.shape)
    if len(added) < len(given):
        raise KernelError(f"`expand_dims` is given an axis twice, in {given}")
    return reshape(input, [1 if each in added else next(extents) for each in builtins.range(rank)])


@method
def broadcast_to(input: Any, *shape: Any) -> Any:
    return build("broadcast", input, _extents(_sequence(shape)))


def broadcast(input: Any, other: Any) -> Any:
    shape = (zeros(to_tensor(input).shape, int32) + zeros(to_tensor(other).shape, int32)).shape
    return broadcast_to(input, shape), broadcast_to(other, shape)


@method
def permute(input: Any, *dims: Any) -> Any:
    return build("permute", input, [axis_of(axis, len(input.shape)) for axis in _sequence(dims)])


@method
def trans(input: Any, *dims: Any) -> Any:
    return permute(input, *dims) if _sequence(dims) else input.T


def take_along(x: Any, axis: int, index: Callable[[Any], Any], count: int | None = None) -> Any:
    """Element i along the axis is the one at index(i)."""
    at = coordinates([count if each == axis and count else size for each, size in enumerate(x.shape)])
    at[axis] = index(at[axis])
    return build("take", x, at)


@method
def gather(src: Any, index: Any, axis: Any) -> Any:
    along = axis_of(axis, len(src.shape))
    sizes = enumerate(zip(index.shape, src.shape, strict=False))
    if len(index.shape) != len(src.shape) or any(a > b for each, (a, b) in sizes if each != along):
        raise KernelError(f"indices of shape {list(index.shape)} cannot gather from {list(src.shape)}")
    at = coordinates(index.shape)
    # An index that is out of range, as in a lane that is masked off, must not stop the kernel.
    at[along] = minimum(maximum(index.to(int32), 0), src.shape[along] - 1)
    return build("take", src, at)


@method
def flip(x: Any, dim: Any = None) -> Any:
    axis = axis_of(-1 if dim is None else dim, len(x.shape))
    return take_along(x, axis, lambda i: x.shape[axis] - 1 - i)


def join(a: Any, b: Any) -> Any:
    a, b = broadcast(a, b)
    return where(arange(0, 2) == 0, expand_dims(a, -1), expand_dims(b, -1))


@method
def split(a: Any) -> Any:
    if a.shape[-1:] != (2,):
        raise KernelError(f"`split` needs a last axis of 2, not the shape {list(a.shape)}")
    return tuple(build("take", a, [*coordinates(a.shape[:-1]), side]) for side in (0, 1))


def interleave(a: Any, b: Any) -> Any:
    pairs = join(a, b)
    return reshape(pairs, *pairs.shape[:-2], math.prod(pairs.shape[-2:]))


def cat(input: Any, other: Any, can_reorder: bool = False, dim: Any = 0) -> Any:
    rank = len(input.shape)
    axis = axis_of(dim, rank)
    shape = [size + other.shape[axis] * (each == axis) for each, size in enumerate(input.shape)]
    first = build("insert", zeros(shape, input.dtype), input, [0] * rank, [1] * rank)
    return build(
        "insert", first, other, [input.shape[axis] * (each == axis) for each in builtins.range(rank)], [1] * rank
    )


def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> Any:
    position, band = i * size_j + j, size_g * size_j
    top = position // band * size_g
    rows = minimum(size_i - top, size_g)
    return top + position % band % rows, position % band // rows


# Elementwise


@method
def cast(
    input: Any, dtype: Any, fp_downcast_rounding: Any = None, bitcast: bool = False, overflow_mode: Any = None
) -> Any:
    return to_tensor(input).to(dtype, fp_downcast_rounding, bitcast)


def where(condition: Any, x: Any, y: Any) -> Any:
    return build("select", condition, x, y)


def add(x: Any, y: Any, sanitize_overflow: bool = True) -> Any:
    return binary("add", x, y)


def sub(x: Any, y: Any, sanitize_overflow: bool = True) -> Any:
    return binary("sub", x, y)


def mul(x: Any, y: Any, sanitize_overflow: bool = True) -> Any:
    return binary("mul", x, y)


def _extreme(name: str, x: Any, y: Any, propagate_nan: Any) -> Any:
    result = binary(name, x, y)
    if not propagate_nan or not result.dtype.is_floating():
        return result
    x, y = (to_tensor(each).to(result.dtype) for each in (x, y))
    return where((x > y if name == "max" else x < y) | (x != x), x, y)


def maximum(x: Any, y: Any, propagate_nan: Any = PropagateNan.NONE) -> Any:
    return _extreme("max", x, y, propagate_nan)


def minimum(x: Any, y: Any, propagate_nan: Any = PropagateNan.NONE) -> Any:
    return _extreme("min", x, y, propagate_nan)


def clamp(x: Any, min: Any, max: Any, propagate_nan: Any = PropagateNan.NONE) -> Any:
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


def by_lane(function: Callable[..., Any], *tiles: Any) -> Any:
    """Calls a function that was written for scalars."""
    trace = current()
    trace.in_combine += 1
    result = function(*tiles)
    trace.in_combine -= 1
    return result


def map_elementwise(scalar_fn: Any, *args: Any, pack: int = 1) -> Any:
    if pack != 1:
        raise KernelError("`map_elementwise` takes one element at a time", "Leave out `pack`.")
    return by_lane(scalar_fn, *args)


def inline_asm_elementwise(*_: Any, **__: Any) -> NoReturn:
    raise KernelError("a kernel cannot contain a target's own code", "Write it with Triton's operations.")


extern_elementwise = inline_asm_elementwise


# Products


def dot(
    input: Any,
    other: Any,
    acc: Any = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: Any = float32,
) -> Any:
    """A GPU multiplies float32 as TF32 unless told otherwise. Every other precision is the operands' full one."""
    choose(dict.fromkeys([None, "ieee", "tf32", "tf32x3", "hf32", "bf16x3", "bf16x6"]), input_precision, "a precision")
    if len(input.shape) != len(other.shape) or len(input.shape) < 2 or input.shape[:-2] != other.shape[:-2]:
        raise KernelError(f"`dot` cannot multiply {list(input.shape)} by {list(other.shape)}")
    summed = int32 if input.dtype.is_int() else float64 if input.dtype == float64 else float32
    is_narrow = acc.dtype == float16 if acc is not None else out_dtype == float16 == input.dtype
    shape = [*input.shape[:-1], other.shape[-1]]
    total = zeros(shape, summed) if acc is None else acc.to(summed)
    is_tf32 = int(input_precision == "tf32" if input_precision else allow_tf32 is None or bool(allow_tf32))
    if len(shape) == 2:
        total = build("dot", input, other, total, is_tf32)
    else:
        a, b, total = (reshape(x, math.prod(shape[:-2]), *x.shape[-2:]) for x in (input, other, total))
        for batch in builtins.range(a.shape[0]):
            matrices = (build("take", x, [batch, *coordinates(x.shape[1:])]) for x in (a, b, total))
            product = build("dot", *matrices, is_tf32)
            total = build("insert", total, product[None], [batch, 0, 0], [1, 1, 1])
        total = reshape(total, shape)
    return total.to(float16) if is_narrow else total


def _scaled(x: Any, scale: Any, form: str, axis: int) -> Any:
    """Each scale is an exponent, for a run of elements along K."""
    types = {"bf16": bfloat16, "fp16": float16, "e4m3": uint8.named["fp8e4nv"], "e5m2": uint8.named["fp8e5"]}
    x = x.to(choose(types, form, "a format of `dot_scaled`"), bitcast=True).to(float32)
    if scale is None:
        return x
    biased = scale.to(int32) + 127 * scale.dtype.is_int_signed()  # the Ascend fork's are signed, and have no bias
    factors = (biased << 23).to(float32, bitcast=True)
    factors = factors if axis else factors.T
    run = x.shape[axis] // factors.shape[axis]
    return x * take_along(factors, axis, lambda i: i // run, x.shape[axis])


def dot_scaled(
    lhs: Any,
    lhs_scale: Any,
    lhs_format: str,
    rhs: Any,
    rhs_scale: Any,
    rhs_format: str,
    acc: Any = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: Any = float32,
) -> Any:
    wide = float16 if "fp16" in (lhs_format, rhs_format) else bfloat16
    left, right = _scaled(lhs, lhs_scale, lhs_format, 1), _scaled(rhs, rhs_scale, rhs_format, 0)
    return dot(left.to(wide), right.to(wide), acc, out_dtype=out_dtype)


# Loops


class range:
    """A run-time loop. Its other keywords tune passes that Tilewright does not have."""

    def __init__(
        self,
        arg1: Any,
        arg2: Any = None,
        step: Any = None,
        num_stages: Any = None,
        loop_unroll_factor: Any = None,
        disallow_acc_multi_buffer: bool = False,
        flatten: bool = False,
        warp_specialize: bool = False,
        disable_licm: bool = False,
    ) -> None:
        self.bounds = [*((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step]
        self.stages, self.unroll, self.binds_sub_blocks = known(num_stages), known(loop_unroll_factor) or 1, False

    def __iter__(self) -> Iterator[int]:
        return iter(builtins.range(*self.bounds))

    def open(self) -> Any:
        is_static = all(isinstance(bound, int) for bound in known(self.bounds))
        is_unrolled = is_static and self.unroll > 1 and len(builtins.range(*self.bounds)) <= self.unroll
        return build("for", *self.bounds, self.stages, is_unrolled, self.binds_sub_blocks)


def static_range(arg1: Any, arg2: Any = None, step: Any = None) -> Iterator[int]:
    return iter(range(arg1, arg2, step))


def condition(arg1: Any, disable_licm: bool = False) -> Any:
    return arg1


# Hints. The compiler works these out for itself, so a wrong one changes nothing.


def multiple_of(input: Any, values: Any) -> Any:
    return input


max_contiguous = max_constancy = multiple_of


def assume(cond: Any) -> None:
    current()


def debug_barrier() -> None:
    """A program's accesses to memory always take effect in order."""
    current()
