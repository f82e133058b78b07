"""Layouts written by hand. The user's function is run once, on symbols; the builder evaluates the result."""

from collections.abc import Callable
from typing import Any

from ..capture.packed import stored
from ..capture.trace import Trace, build, current, tracing
from ..capture.values import Symbol
from ..errors import KernelError
from .arithmetic import ceildiv, clamp, if_then_else


class _Coordinate(Symbol):
    __slots__ = ("extent",)

    def __init__(self, extent: Any) -> None:
        self.extent = extent

    def declare(self, trace: Trace) -> Any:
        return trace.build("coordinate", self.extent)

    def __repr__(self) -> str:
        return "a coordinate"


def _as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, (tuple, list)) else [result]


class Layout:
    """Where in memory each element lies: `forward_fn` gives its indices in a row-major array."""

    thread: Any = None

    def __init__(self, shape: Any, forward_fn: Callable[..., Any]) -> None:
        self.shape = _as_list(shape)
        self.coordinates = [_Coordinate(extent) for extent in self.shape]
        with tracing(None):
            self.index = _as_list(forward_fn(*self.coordinates))

    def get_input_shape(self) -> list[Any]:
        return self.shape


class Fragment(Layout):
    """Which thread holds each element, and in which slot. With replicas, the functions also take their number."""

    def __init__(
        self,
        shape: Any,
        forward_fn: Callable[..., Any] | None = None,
        forward_thread_fn: Callable[..., Any] | None = None,
        replicate: int = 1,
        forward_index_fn: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(shape, forward_index_fn or (lambda *_: []))
        if replicate > 1:
            self.coordinates.append(_Coordinate(replicate))
        with tracing(None):
            if forward_fn is not None:
                self.thread, slot = forward_fn(*self.coordinates)
                self.index = _as_list(slot)
            elif forward_thread_fn is not None:
                self.thread = forward_thread_fn(*self.coordinates)
            else:
                raise KernelError("this fragment names no threads", "Give it `forward_fn` or `forward_thread_fn`.")


class AnySwizzle:
    """Asks for a shared layout without bank conflicts, which the compiler chooses anyway."""

    def __init__(self, buffer: Any, *args: Any, **kwargs: Any) -> None:
        self.buffer = buffer


class Fractal(AnySwizzle):
    """Columns of 32-byte blocks. Only SIMD code, which walks over addresses, can tell."""


def _is_for_other_threads(layout: Any) -> bool:
    """The threads of a 950's vector function are not the kernel's, and the compiler shares the work out itself."""
    return isinstance(layout, Fragment) and current().dialect == "950"


def layout_operand(layout: Any) -> Any:
    if layout is None or _is_for_other_threads(layout):
        return None
    if not isinstance(layout, Layout):
        raise KernelError(f"a {type(layout).__name__} is not a layout", "Make one with T.Fragment or T.Layout.")
    return layout.shape, layout.coordinates, layout.thread, layout.index


def annotate_layout(layout_map: dict[Any, Any]) -> None:
    for buffer, layout in layout_map.items():
        if isinstance(layout, Fractal):
            current().fractals.add(build("locate", stored(buffer))[2])
        elif not isinstance(layout, AnySwizzle) and not _is_for_other_threads(layout):
            given = Layout(buffer.shape, layout) if callable(layout) else layout
            current().remark(build("lay_out", buffer, layout_operand(given)))


def use_swizzle(*args: Any, **kwargs: Any) -> Any:
    return (_swizzled_tile if current().dialect == "a2" else _order_blocks)(*args, **kwargs)


def _swizzled_tile(
    cid: Any, m: Any, n: Any, k: Any, block_m: int, block_n: int, off: int = 1, dir: int = 0, in_loop: bool = False
) -> Any:
    """The row-major number of the `cid`-th tile, going back and forth through panels that are `off` tiles across."""
    rows, columns = ceildiv(m, block_m), ceildiv(n, block_n)
    across, along = (columns, rows) if dir else (rows, columns)
    panel, within = cid // (off * along), cid % (off * along)
    width = clamp(across - panel * off, 1, off)
    i, j = panel * off + within % width, within // width
    j = if_then_else(panel % 2, along - 1 - j, j)
    return if_then_else(cid < rows * columns, j * columns + i if dir else i * columns + j, cid)


def _order_blocks(panel_size: int, order: str = "row", enable: bool = True) -> None:
    if order not in ("row", "col", "column"):
        raise KernelError(f'`order` cannot be "{order}"', 'Choose "row" or "column".')
    if enable:
        build("block_order", panel_size, order != "row")
