"""The kernel of grouped products."""

import functools
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._products.block_scales import BlockScales
from tilewright.ops._products.config import Config
from tilewright.ops._products.groups import GroupOrder, Place
from tilewright.ops._products.operands import Operand
from tilewright.ops._products.output import Output
from tilewright.ops._products.sums import Sums
from tilewright.ops._products.tensors import Index

GATHERED_ELEMENTS = 4096  # By each block of `gather_rows`.
_NOTICE = 5  # The steps before the end of a tile's loads at which the next tile is drawn.


class Groups(NamedTuple):
    """The arguments of `grouped_gemm` that have these names, and what `new_tickets` gave, if anything."""

    ends: tw.dynamic[tw.Tensor]
    rows: tw.dynamic = None
    out_rows: tw.dynamic = None
    tickets: tw.Tensor | None = None


@functools.cache
def grouped_kernel_for(config: Config) -> tw.KernelFunction:
    @tw.kernel(num_warps=config.num_warps, cluster_size=config.cluster_size, dependent_launch=True)
    def grouped_gemm(
        a: tw.Tensor, b: tw.Tensor, out: tw.Tensor, epilogue: Any, groups: Groups, scales: BlockScales
    ) -> None:
        multiply_groups(a, b, out, epilogue, groups, scales, config)

    return grouped_gemm


def multiply_groups(
    a: tw.Tensor,
    b: tw.Tensor,
    out: tw.Tensor,
    epilogue: Any,
    groups: Groups,
    scales: BlockScales,
    config: Config,
) -> None:
    """`out = epilogue(a @ b)` for each group. Groups divide the rows if `b` has a batch, or else K."""
    divides_k = out.ndim == 3
    if divides_k:
        order = GroupOrder(groups.ends, a.shape[1], b.shape[-1], config, a.shape[0])
    else:
        order = GroupOrder(
            groups.ends, (a if groups.rows is None else groups.rows).shape[0], b.shape[-1], config
        )
    left = Operand(a, config.tile_rows, config.step_bytes, order.same_rows, gathered=groups.rows)
    right = Operand(
        b.T, config.columns, config.step_bytes, order.same_columns, paired=config.columns * config.paired
    )
    ring = tw.Pipeline(config.stages, a=left.buffer, b=right.buffer, multicast=config.cluster_size > 1)

    def steps_of(place: Place) -> Index:
        """Nothing to sum takes one step, of zeros."""
        return tw.maximum(tw.cdiv(place.end - place.start if divides_k else a.shape[1], left.depth), 1)

    wanted = None if groups.tickets is None else tw.NamedBarrier("wanted")

    def search() -> None:
        tw.dependency_wait()
        for _ in order.lead(groups.tickets):
            if wanted is not None:
                wanted.sync()

    def produce() -> None:
        tw.dependency_wait()
        for place in order.follow():
            within, steps = (place.start, place.end) if divides_k else None, steps_of(place)
            rows = left.rows_from(place.row, place.end)
            for step in range(steps):
                if wanted is not None and step == max(steps - _NOTICE, 0):
                    wanted.arrive()
                with ring.produce() as stage:
                    right.load(place.group, place.column, step, stage.b, within)
                    left.load(0, rows, step, stage.a, within)

    def consume() -> None:
        own_rows = tw.role_index() * config.rows
        output = Output(out, epilogue, config, not divides_k, groups.out_rows)
        sums = Sums(ring, config, left.depth, own_rows, scales, b.shape[-1])
        tw.dependency_wait()
        for place in order.follow():
            at, steps = (place.group, place.row + own_rows, place.column), steps_of(place)
            end = None if divides_k else place.end
            if divides_k or at[1] < place.end:
                started = sums.start()
                output.start_tile(*at, end)
                acc = sums.add(started, (0, steps), at, lambda: output.store_held(1))
                output.store_held()
                output.finish_tile(sums.end(acc), *at, end)
            else:  # The other consumer has the tensor cores to itself.
                for _ in range(steps):
                    ring.wait()
                    ring.release()
        output.store_held()

    tw.dependency_trigger()
    by_tma = left.by_tma and right.by_tma
    consumer_budget, producer_budget = config.budgets(by_tma)
    if config.consumers == 2 and right.by_tma and groups.rows is not None:
        consumer_budget, producer_budget = 208, 88
    tw.roles(
        tw.Role(consume, copies=config.consumers, registers=consumer_budget),
        tw.Role(produce, warps=1 if by_tma else 2, registers=producer_budget),
        tw.Role(search, warps=1, registers=producer_budget),
    )


@tw.kernel(dependent_launch=True)
def gather_rows(
    source: tw.Tensor, rows: tw.dynamic[tw.Tensor], target: tw.Tensor, width: tw.constexpr[int]
) -> None:
    """`target = source[rows]`, and zeros where `source` has no such row or column."""
    height = GATHERED_ELEMENTS // width
    down, across = divmod(tw.program_id(), tw.cdiv(target.shape[1], width))
    tw.dependency_wait()
    tw.dependency_trigger()
    numbers = rows.load(down * height, height, other=-1)
    target.store((down * height, across * width), source.load((numbers, across * width), (height, width)))
