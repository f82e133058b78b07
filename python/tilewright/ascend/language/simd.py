"""`T.simd`: the 950's register operations, lane for lane."""

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

from ...capture.packed import FLOAT4, Packed
from ...capture.values import DType
from ...errors import KernelError, UnknownNameError, choose
from ...language import arithmetic as scalar
from ...language import tiles
from ...language.conversions import convert, from_float4, to_float4
from ...language.memory import alloc_fragment
from . import subnormal
from .registers import (
    BYTES,
    Address,
    AddressVariable,
    Lanes,
    Merging,
    Predicate,
    Register,
    RegisterArray,
    RegisterVariable,
    element_type,
    for_lanes,
    tabulate,
)

_ZEROING = "MODE_ZEROING"
_BLOCK = 32
_select = scalar.if_then_else
_Call = Callable[..., Any]


def _register(value: Any) -> Register:
    if not isinstance(value, Register):
        raise KernelError("this operand must be a register", "Load one with T.simd.vld, or make one with T.simd.vdup.")
    return value


def _active(mask: Any, element: DType) -> Lanes:
    if mask is not None and not isinstance(mask, Predicate):
        raise KernelError("a mask must be a predicate", "Make one with T.simd.pset or a comparison.")
    return lambda lane: True if mask is None else mask.at(lane, element.bytes)


def _result(element: DType, function: Lanes, mask: Any = None, mode: str = _ZEROING, active: Any = None) -> Register:
    active = active or _active(mask, element)
    if choose({_ZEROING: False, "MODE_MERGING": True}, mode, "a mode"):
        return Merging(Register(element, function), active)
    return Register.computed(element, lambda i: _select(active(i), scalar.cast(function(i), element), element(0)))


def _lanes_of(value: Any, element: DType) -> Lanes:
    if isinstance(value, Register):
        return value.__getitem__
    number = scalar.cast(value, element)
    return lambda _: number


# ---- Mutable registers ----


def _storage(shape: tuple[Any, ...], dtype: Any) -> Any:
    element = element_type(dtype)
    return alloc_fragment((*shape, BYTES // element.bytes), element)


def alloc_var(dtype: Any) -> RegisterVariable:
    return RegisterVariable(_storage((), dtype))


def alloc_local(shape: Any, dtype: Any) -> RegisterArray:
    return RegisterArray(_storage(tuple(shape) if isinstance(shape, (tuple, list)) else (shape,), dtype))


# ---- Predicates ----


def pset(elem_width: int, dist: str = "PAT_ALL") -> Predicate:
    step = choose({8: 1, 16: 2, 32: 4}, elem_width, "a predicate's width")
    counts = {"PAT_ALL": BYTES, "PAT_ALLF": 0, "PAT_H": BYTES // step // 2, "PAT_Q": BYTES // step // 4}
    counts |= {f"PAT_VL{count}": count for count in (1, 2, 3, 4, 8, 16, 32, 64, 128)}
    if dist in ("PAT_M3", "PAT_M4"):
        return Predicate(step, lambda lane: lane % int(dist[-1]) == 0)
    count = choose(counts, dist, "a pattern")
    return Predicate(step, lambda lane: count * step >= BYTES or lane < count)


pge = pset


def update_mask(value: Any, width: int = 32) -> Predicate:
    return Predicate(pset(width).step, lambda lane: lane < value)


def _logic(function: _Call) -> _Call:
    def call(*given: Predicate) -> Predicate:
        step = math.gcd(*[each.step for each in given])
        return Predicate.computed(step, lambda lane: function(*[each.at(lane, step) for each in given]))

    return call


pand, por = _logic(lambda a, b, mask: a & b & mask), _logic(lambda a, b, mask: (a | b) & mask)
pxor, pnot = _logic(lambda a, b, mask: (a ^ b) & mask), _logic(lambda a, mask: scalar.Not(a) & mask)
psel = _logic(lambda a, b, mask: _select(mask, a, b))


def _is_upper(part: Any) -> int:
    return int(choose({0: 0, 1: 1, "LOWER": 0, "HIGHER": 1}, part, "a part"))


def ppack(src: Predicate, part: Any = 0) -> Predicate:
    return Predicate.computed(1, lambda i: (i // 128 == _is_upper(part)) & src.at(i % 128, 2))


def punpack(src: Predicate, part: Any = 0) -> Predicate:
    return Predicate.computed(2, lambda i: src.at(i + 128 * _is_upper(part), 1))


def _interleaved(a: Lanes, b: Lanes, count: int, half: int) -> Lanes:
    return lambda i: _select(i % 2 == 0, a(i // 2 + half * count // 2), b(i // 2 + half * count // 2))


def _deinterleaved(a: Lanes, b: Lanes, count: int, parity: int) -> Lanes:
    return lambda i: _select(i < count // 2, a((2 * i + parity) % count), b((2 * i + parity) % count))


def _shuffle_predicates(shuffle: Callable[[Lanes, Lanes, int, int], Lanes]) -> _Call:
    def call(src0: Predicate, src1: Predicate, width: int = 32) -> tuple[Predicate, ...]:
        step = pset(width).step
        a, b = (_active(each, DType(f"int{width}")) for each in (src0, src1))
        return tuple(Predicate.computed(step, shuffle(a, b, BYTES // step, half)) for half in (0, 1))

    return call


pintlv, pdintlv = _shuffle_predicates(_interleaved), _shuffle_predicates(_deinterleaved)


def pld(addr: Any, dist: str = "NORM") -> Predicate:
    source = Address.of(addr, DType("uint8"))
    bit = choose({"NORM": lambda i: i, "US": lambda i: i // 2, "DS": lambda i: 2 * i}, dist, "a distribution")
    return Predicate.computed(1, lambda i: source.load(bit(i) // 8) >> bit(i) % 8 & 1)


def pst(addr: Any, src: Predicate, dist: str = "NORM") -> None:
    target, step = Address.of(addr, DType("uint8")), choose({"NORM": 1, "PK": 2}, dist, "a distribution")
    for_lanes(32 // step, lambda i: target.store(i, sum(src.at(8 * i + k, step) * 2**k for k in range(8))))


# ---- Loads and stores ----


def make_ubuf_ptr(buf_access: Any, dtype: Any) -> AddressVariable:
    return AddressVariable(Address.of(buf_access, element_type(dtype)))


def _unit(dist: str, given: DType) -> DType:
    """The type that a distribution moves: the given one, unless it names another width."""
    _, named, bits = dist.rpartition("_B")
    if bits.isdigit():
        choose(dict.fromkeys(("8", "16", "32", "64")), bits, "a distribution's width")
    return given if not named or not bits.isdigit() or int(bits) == given.bits else DType(f"uint{bits}")


def _kind(dist: str) -> str:
    return dist.rpartition("_B")[0] or dist


def vld(addr: Any, dist: str = "NORM", *, post_inc: Any = None) -> Any:
    start = Address.of(addr)
    element = start.tile.dtype
    unit = element if _kind(dist) == "NORM" else _unit(dist, element)
    source, block = Address.of(start, unit), _BLOCK // unit.bytes
    # Which element each lane gets, and how far apart the lanes that get one are.
    kinds: dict[str, tuple[Lanes, int]] = {
        "NORM": (lambda i: i, 1),
        "BRC": (lambda i: 0, 1),
        "US": (lambda i: i // 2, 1),
        "DS": (lambda i: 2 * i, 1),
        "UNPK": (lambda i: i // 2, 2),
        "UNPK4": (lambda i: i // 4, 4),
        "E2B": (lambda i: i // block, 1),
        "BLK": (lambda i: i % block, 1),
    }
    pick, spacing = choose(kinds, _kind(dist), "a distribution")
    made = Register.computed(unit, lambda i: _select(i % spacing == 0, source.load(pick(i)), unit(0)))
    made = made if unit == element else made.reinterpret(element)
    made.is_packed = isinstance(addr, Packed)
    return made if post_inc is None else (made, start.moved(post_inc))


def vld2(addr: Any, dist: str = "DINTLV_B16", off: Any = None) -> tuple[Register, ...]:
    start = Address.of(addr).moved(0 if off is None else off)
    choose({"DINTLV": None}, _kind(dist), "a distribution")
    unit = _unit(dist, start.tile.dtype)
    source = Address.of(start, unit)

    def half(parity: int) -> Register:
        return Register.computed(unit, lambda i: source.load(2 * i + parity)).reinterpret(start.tile.dtype)

    return half(0), half(1)


def vsts(addr: Any, src: Any, mask: Any = None, dist: str = "NORM_B32", extent: Any = None) -> None:
    kind, register = _kind(dist), _register(src)
    spacing = choose({"NORM": 1, "ONEPT": 1, "PK": 2, "PK4": 4}, kind, "a distribution")
    wide = register.element if kind == "NORM" else _unit(dist, register.element)
    bits = wide.bits // spacing
    register = register if bits == register.element.bits else register.reinterpret(f"uint{bits}")
    target, active = Address.of(addr, register.element), _active(mask, wide)
    if kind == "ONEPT":
        return target.store(0, register[0])
    for_lanes(register.count // spacing, lambda i: target.store(i, register[i * spacing]), active)


def vst2(addr: Any, src0: Any, src1: Any) -> None:
    even, odd = _register(src0), _register(src1)
    target = Address.of(addr, even.element)
    for_lanes(2 * even.count, lambda i: target.store(i, _select(i % 2 == 0, even[i // 2], odd[i // 2])))


def vsstb(src: Any, base: Any, stride: Any, mask: Any = None, update: bool = False) -> Any:
    """The stride's upper half parts the blocks, and its lower half is how many the pointer then advances."""
    register = _register(src)
    target, block = Address.of(base, register.element), _BLOCK // register.element.bytes
    apart, ahead = stride >> 16, (stride & 0xFFFF) * block
    start = target if update else target.moved(ahead)
    active = _active(mask, register.element)
    for_lanes(register.count, lambda i: start.store(i // block * apart * block + i % block, register[i]), active)
    return target.moved(ahead) if update else None


def vgather2(base: Any, index: Any, mask: Any = None) -> Register:
    source = Address.of(base)
    if source.tile.dtype.bits > 8:
        return _result(source.tile.dtype, lambda i: source.load(scalar.cast(index[i], "int32")), mask)
    widened, raw = DType("int16" if source.tile.dtype == "int8" else "uint16"), Address.of(source, DType("uint8"))
    return _result(widened, lambda i: raw.load(scalar.cast(index[i], "int32")), mask)


def vgatherb(base: Any, index: Any, mask: Any = None) -> Register:
    """Each block's offset is in bytes."""
    source = Address.of(base)
    element = source.tile.dtype
    block, active = _BLOCK // element.bytes, _active(mask, DType("int32"))

    def pick(i: Any) -> Any:
        return source.load(scalar.cast(index[i // block], "int32") // element.bytes + i % block)

    return _result(element, pick, active=lambda i: active(i // block))


def vscatter(src: Any, base: Any, index: Any, mask: Any = None) -> None:
    register = _register(src)
    target, spacing = Address.of(base, register.element), register.count // index.count

    def put(i: Any) -> None:
        target.store(scalar.cast(index[i], "int32"), register[i * spacing])

    for_lanes(index.count, put, _active(mask, index.element))


def mem_bar(mem_type: str) -> None:
    """The compiler orders loads and stores itself."""


# ---- Lane by lane ----


def _keeps_subnormals(element: DType, precision: Any) -> bool:
    exact = [
        "ftz_false",
        "exact",
        "vdiv_0ulp_ftz_true",
        "vexp_1ulp_ftz_false",
        "vln_1ulp_ftz_false",
        "vsqrt_0ulp_ftz_false",
    ]
    return choose({"ftz_true": False} | dict.fromkeys(exact, True), precision, "`precision`") and element == "float32"


def _unary(function: _Call, exact: _Call | None = None) -> _Call:
    def call(src: Any, mask: Any = None, mode: str = _ZEROING, precision: Any = None) -> Register:
        element = _register(src).element
        chosen = exact if exact and _keeps_subnormals(element, precision or "ftz_true") else function
        return _result(element, lambda i: chosen(src[i]), mask, mode)

    return call


def _binary(function: _Call, on_bits: bool = False, exact: _Call | None = None) -> _Call:
    def call(src0: Any, src1: Any, mask: Any = None, mode: Any = _ZEROING, precision: Any = None) -> Register:
        element = _register(src0).element
        other = _lanes_of(src1, element)
        typed = _on_bits(function, element) if on_bits else function
        typed = exact if exact and _keeps_subnormals(element, precision or "ftz_false") else typed
        return _result(element, lambda i: typed(src0[i], other(i)), mask, mode or _ZEROING)

    return call


def _on_bits(function: _Call, element: DType) -> _Call:
    whole = f"uint{element.bits}"
    return lambda *given: scalar.reinterpret(function(*[scalar.reinterpret(element(x), whole) for x in given]), element)


def _shift(direction: int) -> _Call:
    """A negative count shifts the other way, and a long one shifts everything out."""

    def shift(x: Any, count: Any) -> Any:
        bits, left = x.dtype.bits, direction * scalar.cast(count, "int32")
        right = x >> scalar.cast(scalar.min(-left, bits - 1), x.dtype)
        right = _select((-left >= bits) & x.dtype.startswith("u"), x.dtype(0), right)
        return _select(left < 0, right, _select(left < bits, x << scalar.cast(left, x.dtype), x.dtype(0)))

    return _binary(shift)


def _distance(a: Any, b: Any) -> Any:
    return abs(a - b) if "float" in a.dtype else scalar.max(a, b) - scalar.min(a, b)


vadd = vadds = _binary(operator.add)
vmul = vmuls = _binary(operator.mul)
vmax, vmin, vsub = _binary(scalar.max), _binary(scalar.min), _binary(operator.sub)
vmaxs, vmins = vmax, vmin
vdiv = _binary(lambda a, b: a / b if "float" in a.dtype else scalar.truncdiv(a, b), exact=subnormal.divide)
vand, vor, vxor = (_binary(function, True) for function in (operator.and_, operator.or_, operator.xor))
vshl = vshls = _shift(1)
vshr = vshrs = _shift(-1)
vabsdif, vexpdif = _binary(_distance), _binary(lambda a, b: scalar.exp(a - b))
vprelu = vlrelu = _binary(lambda x, slope: _select(x >= 0, x, x * slope))
vexp, vln, vsqrt = map(_unary, (scalar.exp, scalar.log, scalar.sqrt), (subnormal.exp, subnormal.log, subnormal.sqrt))
vabs, vneg = _unary(scalar.abs), _unary(operator.neg)
vrelu = _unary(lambda x: scalar.max(x, x.dtype(0)))
vnot = _unary(lambda x: _on_bits(operator.invert, x.dtype)(x))


def _update(dst: Any, function: Lanes, mask: Any = None, mode: str = _ZEROING) -> None:
    if _register(dst).home is None:
        raise KernelError("this updates its first operand, which must be mutable", "Make it with T.simd.alloc_var.")
    dst.home.write(_result(dst.element, function, mask, mode))


def vmula(dst: Any, src0: Any, src1: Any, mask: Any = None, mode: str = _ZEROING) -> None:
    other = _lanes_of(src1, _register(dst).element)
    _update(dst, lambda i: dst[i] + src0[i] * other(i), mask, mode)


def vmadd(dst: Any, src0: Any, src1: Any, mask: Any = None, mode: str = _ZEROING) -> None:
    _update(dst, lambda i: dst[i] * src0[i] + src1[i], mask, mode)


vaxpy = vmula


def _with_carry(subtracts: bool) -> _Call:
    def call(src0: Any, src1: Any, carry: Predicate | None, mask: Any = None) -> tuple[Predicate, Register]:
        def total(i: Any) -> Any:
            a, b = (scalar.cast(x[i], "uint32") for x in (src0, src1))
            return scalar.cast(a, "int64") + (~b if subtracts else b) + (carry.at(i, 4) if carry else subtracts)

        active = _active(mask, src0.element)
        return Predicate.computed(4, lambda i: active(i) & (total(i) >> 32 != 0)), _result(src0.element, total, mask)

    return call


vaddcs, vsubcs = _with_carry(False), _with_carry(True)


def vaddc(src0: Any, src1: Any, mask: Any = None) -> Any:
    return vaddcs(src0, src1, None, mask)


def vsubc(src0: Any, src1: Any, mask: Any = None) -> Any:
    return vsubcs(src0, src1, None, mask)


def vmull(src0: Any, src1: Any, mask: Any = None) -> tuple[Register, Register]:
    def product(i: Any) -> Any:
        return scalar.cast(src0[i], src0.element.replace("32", "64")) * src1[i]

    return _result(src0.element, product, mask), _result(src0.element, lambda i: product(i) >> 32, mask)


_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def vcmp(src0: Any, src1: Any, mask: Any = None, op: str = "eq") -> Predicate:
    element, holds = _register(src0).element, choose(_COMPARISONS, op, "a comparison")
    other, active = _lanes_of(src1, element), _active(mask, element)
    return Predicate.computed(element.bytes, lambda i: active(i) & holds(src0[i], other(i)))


def vcmps(src: Any, scalar: Any, mask: Any = None, op: str = "lt") -> Predicate:
    return vcmp(src, scalar, mask, op)


def vsel(src0: Any, src1: Any, mask: Any) -> Register:
    active = _active(mask, _register(src0).element)
    return Register.computed(src0.element, lambda i: _select(active(i), src0[i], src1[i]))


def _to_float4(src: Register, active: Lanes, rounding: str, part: int, mode: str) -> Register:
    """Each pair of 16-bit lanes goes to one of its four bytes."""
    if src.element.bits != 16:
        raise KernelError("four-bit floats are made from 16-bit ones", "Convert to bfloat16 first.")
    codes = tabulate(src.count, DType("int32"), lambda i: _select(active(i), to_float4(src[i], rounding), 0))

    def pair(i: Any) -> Any:
        return codes[i // 4 * 2] | codes[i // 4 * 2 + 1] << 4

    made = _result(DType("uint8"), pair, mode=mode, active=lambda i: i % 4 == part)
    made.is_packed = True
    return made


def vcvt(
    src: Any,
    target_dtype: Any,
    mask: Any = None,
    round: str = "ROUND_R",
    sat: bool = True,
    part: Any = 0,
    mode: str = _ZEROING,
) -> Register:
    """Between widths, `part` says which of the narrow lanes go with the wide ones; the mask is read at the source's."""
    given, to = _register(src).element, element_type(target_dtype)
    rounding = choose({f"ROUND_{letter}": letter for letter in "RAFCZO"}, round, "a rounding")
    ratio, active = max(given.bits, to.bits) // min(given.bits, to.bits), _active(mask, given)
    names = {"PART_EVEN": 0, "PART_ODD": 1} | {f"PART_P{i}": i for i in range(4)} | {i: i for i in range(4)}
    first = choose(names, part, "a part")
    if src.is_packed:
        return _result(
            to, lambda i: from_float4(scalar.cast(src[i // 2 * 4 + first], "int32") >> i % 2 * 4), mask, mode
        )
    if DType(target_dtype) == FLOAT4:
        return _to_float4(src, active, rounding, first, mode)
    first %= ratio

    def source(i: Any) -> Any:
        return i // ratio if to.bits < given.bits else i * ratio + first

    def is_written(i: Any) -> Any:
        return (to.bits >= given.bits or i % ratio == first) & active(source(i))

    def converted(i: Any) -> Any:
        x = src[source(i)]
        if sat and to == "float16" and given == "float32":
            x = _select(scalar.isnan(x), x, scalar.clamp(x, -65504.0, 65504.0))
        return convert(x, to, rounding, sat)

    return _result(to, converted, mode=mode, active=is_written)


# ---- Making and moving ----


def vdup(src: Any, dtype_str: Any, mask: Any = None, mode: str = _ZEROING) -> Register:
    element = element_type(dtype_str)
    return _result(element, _lanes_of(src, element), mask, mode)


def vdupv(src: Any, mask: Any = None, pos: str = "POS_LOWEST", mode: str = _ZEROING) -> Register:
    lane = choose({"POS_LOWEST": 0, "POS_HIGHEST": _register(src).count - 1}, pos, "a position")
    return _result(src.element, lambda _: src[lane], mask, mode)


def vci(index: Any, dtype_str: Any, order: str = "INC_ORDER") -> Register:
    step = choose({"INC_ORDER": 1, "DEC_ORDER": -1}, order, "an order")
    return Register(element_type(dtype_str), lambda i: index + step * i)


def vselr(src: Any, index: Any) -> Register:
    return Register.computed(_register(src).element, lambda i: src[scalar.cast(index[i], "int32") % src.count])


def _shuffle(shuffle: Callable[[Lanes, Lanes, int, int], Lanes]) -> _Call:
    def call(src0: Any, src1: Any) -> tuple[Register, ...]:
        a, b = _register(src0).__getitem__, _register(src1).__getitem__
        return tuple(Register.computed(src0.element, shuffle(a, b, src0.count, half)) for half in (0, 1))

    return call


vintlv, vdintlv, pair_get = _shuffle(_interleaved), _shuffle(_deinterleaved), operator.getitem


def vpack(src: Any, part: Any = 0) -> Register:
    narrow = DType(f"uint{_register(src).element.bits // 2}")
    return _result(narrow, lambda i: src[i % src.count], active=lambda i: i // src.count == _is_upper(part))


def vunpack(src: Any, part: Any = 0) -> Register:
    element = _register(src).element
    wide = DType(element.replace(str(element.bits), str(2 * element.bits)))
    return Register.computed(wide, lambda i: src[i + _is_upper(part) * src.count // 2])


# ---- Across lanes ----


def _folded(kind: str, src: Register, mask: Any, groups: int, element: DType) -> Any:
    """A fragment with the result of each group of lanes."""
    active, size = _active(mask, src.element), src.count // groups
    ends = {"max": scalar.min_value, "min": scalar.max_value}
    identity = 0 if kind == "sum" else {"max": -math.inf, "min": math.inf}[kind] if "float" in element else None
    neutral = ends[kind](element) if identity is None else element(identity)
    values, results = alloc_fragment((groups, size) if groups > 1 else size, element), alloc_fragment(groups, element)

    def fill(i: Any) -> None:
        values[divmod(i, size) if groups > 1 else i] = _select(active(i), element(src[i]), neutral)

    for_lanes(src.count, fill)
    tiles.reduce(values, results, kind)
    return results


def _leading(element: DType, count: int, function: Lanes, mode: str) -> Register:
    """Results in the first lanes. Most uses want only those, so they are not spread into a fragment."""
    if mode != _ZEROING:
        return _result(element, function, mode=mode, active=lambda i: i < count)
    return Register(element, lambda i: _select(i < count, element(function(i % count)), element(0)))


def _by_blocks(kind: str) -> _Call:
    def call(src: Any, mask: Any = None, mode: str = _ZEROING) -> Register:
        groups = BYTES // _BLOCK
        return _leading(src.element, groups, _folded(kind, _register(src), mask, groups, src.element).__getitem__, mode)

    return call


def _extreme(kind: str) -> _Call:
    """Lane 0 gets the value, and lane 1 the bits of the first index that has it."""

    def call(src: Any, mask: Any = None, mode: str = _ZEROING) -> Register:
        element, active = _register(src).element, _active(mask, src.element)
        best = _folded(kind, src, mask, 1, element)
        places = tabulate(src.count, DType("int32"), lambda i: _select(active(i) & (src[i] == best[0]), i, src.count))
        first = alloc_fragment(1, "int32")
        tiles.reduce_min(places, first)

        def lane(i: Any) -> Any:
            index = scalar.reinterpret(scalar.cast(first[0] % src.count, f"int{element.bits}"), element)
            return _select(i == 0, best[0], index)

        return _leading(element, 2, lane, mode)

    return call


vcgadd, vcgmax, vcgmin = map(_by_blocks, ("sum", "max", "min"))
vcmax, vcmin = _extreme("max"), _extreme("min")


def vcadd(src: Any, mask: Any = None, mode: str = _ZEROING) -> Register:
    element = _register(src).element
    element = DType(element.replace("16", "32")) if "int" in element else element
    return _leading(element, 1, _folded("sum", src, mask, 1, element).__getitem__, mode)


def vcpadd(src: Any, mask: Any = None, mode: str = _ZEROING) -> Register:
    pairs = _register(src).count // 2
    return _leading(src.element, pairs, _folded("sum", src, mask, pairs, src.element).__getitem__, mode)


def vusqz(mask: Any, dtype: Any = "int32") -> Register:
    element = element_type(dtype)
    active = _active(mask, element)
    counts = tabulate(BYTES // element.bytes, DType("int32"), active)
    tiles.cumsum(counts)
    return Register(element, lambda i: counts[i] - active(i))


def vsqz(src: Any, mask: Any = None, mode: str = "MODE_STORED") -> Register:
    element = _register(src).element
    places, made = vusqz(mask, f"uint{element.bits}"), Register.computed(element, lambda _: 0)
    for_lanes(src.count, lambda i: made.place.__setitem__(places[i], src[i]), _active(mask, element))
    return made


def _histogram(matches: _Call) -> _Call:
    def call(dst: Any, src: Any, mask: Any = None, bin: int = 0) -> None:
        active, hits = _active(mask, _register(src).element), alloc_fragment((128, BYTES), "int32")

        def fill(i: Any) -> None:
            hits[i // BYTES, i % BYTES] = active(i % BYTES) & matches(src[i % BYTES], 128 * bin + i // BYTES)

        for_lanes(128 * BYTES, fill)
        counts = alloc_fragment(128, "int32")
        tiles.reduce_sum(hits, counts)
        _update(dst, lambda i: dst[i] + counts[i])

    return call


dhistv2, chistv2 = _histogram(operator.eq), _histogram(operator.le)


def __getattr__(name: str) -> NoReturn:
    raise UnknownNameError(f"Tilewright's language has no T.simd.{name}")
