"""The kernel of products with 4-bit weights, plain and grouped.

The tensor cores take only their operand A from registers. So it makes `b.T @ a.T`, with the weights as A.
"""

import functools
from collections.abc import Iterator
from typing import Any

import tilewright as tw
from tilewright.ops._products.fourbit.operand import FoldedRows, PackedOperand
from tilewright.ops._products.fourbit.packing import Weights
from tilewright.ops._products.fourbit.slabs import factor_for
from tilewright.ops._products.fourbit.sums import ThinSums, WideSums
from tilewright.ops._products.fourbit.tiling import WARPS, Tiling
from tilewright.ops._products.grouped_kernel import Groups
from tilewright.ops._products.groups import GroupOrder, Place
from tilewright.ops._products.operands import Operand
from tilewright.ops._products.order import TileOrder
from tilewright.ops._products.output import Output
from tilewright.ops._products.tensors import Index

_EARLY_STAGES = 2  # A thin tile loads these during the previous kernel. With more, it is slower.


@functools.cache
def kernel_for(tiling: Tiling, is_gathered: bool = False) -> tw.KernelFunction:
    warps = WARPS * tiling.consumers + (WARPS if tiling.registers or is_gathered else 2)

    @tw.kernel(
        num_warps=warps,
        max_registers=512 // -(-warps * tiling.resident // 4) // 8 * 8 if tiling.resident > 1 else None,
        dependent_launch=True,
        schedule=False,
    )
    def gemm_4bit(a: tw.Tensor, b: Weights, out: tw.Tensor, epilogue: Any, groups: Any) -> None:
        multiply_packed(a, b, out, epilogue, groups, tiling)

    return gemm_4bit


def multiply_packed(
    a: tw.Tensor, b: Weights, out: tw.Tensor, epilogue: Any, groups: Groups | None, tiling: Tiling
) -> None:
    """`out = epilogue(a @ b)`, for each of the groups of rows if there are any."""
    gathered = None if groups is None else groups.rows
    if groups is None:
        order: Any = TileOrder(out, tiling.order)
    else:
        total = a.shape[-2] if gathered is None else gathered.shape[0]
        order = GroupOrder(groups.ends, total, out.shape[-1] * tiling.sides, tiling.order)
    left: FoldedRows | Operand
    if tiling.is_thin:
        left = FoldedRows(a, tiling)
    else:
        left = Operand(a, tiling.rows, tiling.step_bytes, order.same_rows, gathered=gathered)
    ring = tw.Pipeline(tiling.stages[1], a=left.buffer)
    right = PackedOperand(b, tiling, out.shape[-1])
    sums = (ThinSums if tiling.is_thin else WideSums)(ring, right, tiling, a.dtype)

    def places() -> Iterator[Place]:
        """A spare block holds its place on the multiprocessor, with a tile past the last row."""
        count = tw.maximum(order.count, order.stride) if tiling.is_thin else order.count
        for tile in range(order.first, count, order.stride):
            batch, row, column = order.locate(tw.minimum(tile, order.count - 1))
            row = tw.where(tile < order.count, row, 2**30)
            yield Place(batch, 0, None, row, column)

    def load_rows(batch: Index, rows: Index, step: Index) -> None:
        """Those that go with one stage of weights."""
        count = 2 if left.depth == 64 else 1
        for part in tw.static_range(count):
            with ring.produce() as stage:
                tw.dependency_wait()  # All that comes before overlaps the end of the previous kernel.
                tw.dependency_trigger()
                left.load(batch, rows, count * step + part, stage.a)

    def produce_weights() -> None:
        if tiling.is_fresh:
            tw.dependency_wait()
        for place in places():
            for step in range(right.steps):
                if tiling.is_thin and step == _EARLY_STAGES:
                    tw.dependency_wait()
                right.load(place.group, place.column, step)

    def produce_rows() -> None:
        for place in places():
            for step in range(right.steps):
                load_rows(place.group, place.row, step)

    def produce_groups() -> None:
        tw.dependency_wait()
        for place in order.lead():
            rows = left.rows_from(place.row, place.end)
            for step in range(right.steps):
                right.load(place.group, place.column, step)
                load_rows(0, rows, step)

    def consume() -> None:
        index = tw.role_index()
        target, fused = (out.T, epilogue.transposed()) if tiling.swap else (out, epilogue)
        # The weights take registers too, so the epilogue must read only half as far ahead.
        fused = fused._replace(registers=2 * fused.registers)
        output = Output(target, fused, tiling.output, groups is not None, groups and groups.out_rows)
        own = index * tiling.own_columns
        for place in places() if groups is None else order.follow():
            at = (place.column + own, place.row) if tiling.swap else (place.row, place.column + own)
            tw.dependency_wait()
            sums.make(index, output, (place.group, *at, place.end), factor_for(b, a.dtype))

    consumer, producer = tiling.registers or (None, None)
    if groups is None:
        producers = [
            tw.Role(produce_rows, warps=1, registers=producer),
            tw.Role(produce_weights, warps=1, registers=producer),
        ]
    else:
        if tiling.registers and not tiling.is_thin:
            consumer, producer = (232, 40) if left.by_tma else (224, 56)
        producers = [tw.Role(produce_groups, warps=1 if left.by_tma else WARPS, registers=producer)]
    tw.roles(tw.Role(consume, copies=tiling.consumers, registers=consumer), *producers)
