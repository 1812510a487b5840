"""Paged caches, and the gathering of rows from them with cp.async."""

from dataclasses import dataclass
from typing import Any

import tilewright as tw


@dataclass
class Pages:
    """How to find a sequence's keys in caches of [pages, page size, heads, dim], and what they stand for.

    A scale is None, a number, or a tensor with one element or with one for each head of the cache.
    """

    table: tw.dynamic[tw.Tensor]
    size: tw.Divisor
    k_scale: tw.dynamic[Any] = None
    v_scale: tw.dynamic[Any] = None

    @property
    def capacity(self) -> Any:
        """The most keys that a sequence can have."""
        return self.table.shape[1] * self.size.value

    def find(self, batch: Any, keys: tw.Tile, end: Any) -> tuple[tw.Tile, tw.Tile]:
        """The page and the slot of each key. From `end` on, the table is not read and the page is -1."""
        number, slot = divmod(keys, self.size)
        return self.table.at[batch, number].load(keys < end, -1), slot


def scale_for(scale: Any, head: Any) -> Any:
    """One of a cache's scales, for one of its heads."""
    return scale[tw.minimum(head, scale.shape[0] - 1)] if isinstance(scale, tw.Tensor) else scale


def row_layout(dtype: tw.DType) -> tw.BlockedLayout:
    """Neighbouring lanes copy 64 elements of a row, 16 bytes each."""
    each = 16 // dtype.itemsize
    return tw.BlockedLayout((1, each), (each // 2, 64 // each), (tw.num_warps(), 1))


def row_numbers(count: int, dtype: tw.DType) -> tw.Tile:
    """`tw.arange`, in the threads that `gather_rows` gives each row."""
    return tw.arange(count, layout=tw.SliceLayout(1, row_layout(dtype)))


def spread_row_numbers(count: int, dtype: tw.DType) -> tw.Tile:
    """The same in the same warps, but with a row to a thread, so that no address is computed twice.

    `count` is a power of two, up to the number of threads.
    """
    across = (4 * dtype.itemsize).bit_length() - 1  # The bits of a lane's number that choose its columns.
    bits = [(1 << bit if 1 << bit < count else 0,) for bit in range((32 * tw.num_warps()).bit_length() - 1)]
    return tw.arange(
        count, layout=tw.LinearLayout([], bits[-across:] + bits[: 5 - across], bits[5 - across : -across])
    )


def gather_rows(
    tensor: tw.Tensor, at: tuple[Any, ...], column: int, buffer: tw.SharedBuffer, evict: str | None = None
) -> None:
    """Starts copying a row of `tensor` into each of the buffer's, from `column` on. Zeros stand for all else.

    `at` has a position for each dimension but the last: a scalar, or a tile with one for each row.
    """
    rows, is_inside = tensor.ptr, True
    for axis in sorted(tw.static_range(len(at)), key=lambda axis: bool(at[axis].shape)):
        rows += at[axis].to(tw.int64) * tensor.strides[axis]
        is_inside &= at[axis].to(tw.uint32) < tw.cast(tensor.shape[axis], tw.uint32)
    by_row, lengths = tw.SliceLayout(1, row_layout(tensor.dtype)), tw.where(is_inside, tensor.shape[-1], 0)
    rows, lengths = tw.convert_layout(rows, by_row), tw.convert_layout(lengths, by_row)
    columns, step = column + tw.arange(buffer.shape[1])[None, :], tensor.strides[-1]
    tw.async_copy(
        rows[:, None] + (columns if isinstance(step, int) and step == 1 else columns.to(tw.int64) * step),
        buffer,
        columns < lengths[:, None],
        cache="global",
        evict=evict,
        layout=row_layout(tensor.dtype),
    )
