"""Persistent walks over the tiles of a product: `init(core)`, then `while valid()`, ending in `next_block()`.

Tiles go by patches of 32, `group_m` rows high, so that the cores that run together share their operands in L2.
"""

from typing import Any

from ...capture.function import macro
from ...language.arithmetic import align_up, ceildiv, if_then_else, max, min
from ...language.memory import alloc_var

__all__ = [
    "AscendBaseTileScheduler",
    "AscendBatchedTileScheduler",
    "AscendKGroupedTileScheduler",
    "AscendMGroupedTileScheduler",
    "AscendTileScheduler",
]

_PATCH = 32


class AscendTileScheduler:
    """The other walks have groups of tiles, one after another; this has one group."""

    def __init__(
        self,
        *,
        block_m: int,
        block_n: int,
        num_cores: Any,
        shape_m: Any,
        shape_n: Any,
        shape_k: Any = None,
        num_groups: Any = 1,
        grouped_layout: Any = None,
        alignment: int = 256,
        group_m: int = 4,
        xor_n: bool = True,
        snake: bool = True,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        self.block_m, self.block_n, self.shape_m, self.shape_n = block_m, block_n, shape_m, shape_n
        self.rows, self.columns = ceildiv(shape_m, block_m), ceildiv(shape_n, block_n)
        self.num_cores, self.num_groups, self.ends, self.alignment = num_cores, num_groups, grouped_layout, alignment
        self.height, self.xor_n, self.snake = group_m, xor_n, snake
        if stateful:
            # The tile's number counts from the start of its group.
            self.number, self.group_idx, self.m_idx, self.n_idx = (alloc_var("int32") for _ in range(4))

    def coord(self, block_idx: Any, rows: Any = None) -> tuple[Any, Any]:
        height, width, columns = self.height, _PATCH // self.height, self.columns
        band, within = divmod(block_idx, height * columns)
        patch, place = divmod(within, _PATCH)
        patches, row = columns // width, place % height
        column = place // height ^ (row % width if self.xor_n else 0)
        patch = if_then_else(band % 2, patches - 1 - patch, patch) if self.snake else patch
        column = if_then_else(within < patches * _PATCH, patch * width + column, within // height)
        is_whole_band = band < (self.rows if rows is None else rows) // height
        return (
            if_then_else(is_whole_band, band * height + row, block_idx // columns),
            if_then_else(is_whole_band, column, block_idx % columns),
        )

    def _span(self) -> tuple[Any, Any]:
        """Where the group starts, and its length, along the axis that is grouped."""
        group = self.group_idx[0]
        start = if_then_else(group > 0, align_up(self.ends[max(group - 1, 0)], self.alignment), 0)
        return start, self.ends[group] - start

    def _rows(self) -> tuple[Any, Any]:
        """The group's first row of tiles, and how many it has."""
        return 0, self.rows

    @macro
    def _advance(self, step: Any) -> None:
        self.number[0] += step
        while self.valid() and self.number[0] >= self._rows()[1] * self.columns:
            self.number[0] -= self._rows()[1] * self.columns
            self.group_idx[0] += 1
        first, rows = self._rows()
        row, self.n_idx[0] = self.coord(self.number[0], rows)
        self.m_idx[0] = first + row

    def init(self, core_id: Any) -> None:
        self.number[0] = self.group_idx[0] = 0
        self._advance(core_id)

    def next_block(self) -> None:
        self._advance(self.num_cores)

    def valid(self) -> Any:
        return self.group_idx[0] < self.num_groups

    def tile(self) -> tuple[Any, ...]:
        row, column = self.m_idx[0], self.n_idx[0]
        return row * self.block_m, column * self.block_n, self.get_actual_m(row), self.get_actual_n(column)

    def get_actual_m(self, m_block_idx: Any) -> Any:
        return min(self.shape_m - m_block_idx * self.block_m, self.block_m)

    def get_actual_n(self, n_block_idx: Any) -> Any:
        return min(self.shape_n - n_block_idx * self.block_n, self.block_n)

    def get_group_idx(self) -> Any:
        return self.group_idx[0]

    batch = get_batch_idx = group = get_group_idx


AscendBaseTileScheduler = AscendBatchedTileScheduler = AscendTileScheduler


class AscendMGroupedTileScheduler(AscendTileScheduler):
    def _rows(self) -> tuple[Any, Any]:
        start, length = self._span()
        return start // self.block_m, ceildiv(length, self.block_m)

    def get_actual_m(self, m_block_idx: Any) -> Any:
        return self.block_m


class AscendKGroupedTileScheduler(AscendTileScheduler):
    def _rows(self) -> tuple[Any, Any]:
        return 0, if_then_else(self.get_shape_k() > 0, self.rows, 0)

    def get_k_idx_base(self) -> Any:
        return self._span()[0]

    def get_shape_k(self) -> Any:
        return self._span()[1]

    def get_sf_idx_base(self) -> Any:
        return self.get_k_idx_base() // 64

    def group(self) -> Any:
        return self.get_group_idx(), *self._span(), self.get_sf_idx_base()
