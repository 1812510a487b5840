"""The persistent, warp-specialised matrix product."""

import functools
from collections.abc import Callable
from typing import Any

import tilewright as tw
from tilewright.ops._products.block_scales import BlockScales
from tilewright.ops._products.config import CHUNK, Config
from tilewright.ops._products.operands import Operand
from tilewright.ops._products.order import TileOrder
from tilewright.ops._products.output import Output
from tilewright.ops._products.shares import Division, Exchange, Piece, Share, spare_registers
from tilewright.ops._products.sums import Sums
from tilewright.ops._products.tensors import Index


@functools.cache
def kernel_for(config: Config) -> tw.KernelFunction:
    @tw.kernel(
        num_warps=config.num_warps,
        cluster_size=config.cluster_size,
        max_registers=65536 // (32 * config.num_warps * config.resident) // 8 * 8
        if config.resident > 1
        else None,
        dependent_launch=True,
    )
    def gemm(
        a: tw.Tensor,
        b: tw.Tensor,
        out: tw.Tensor,
        epilogue: Any,
        workspace: tw.pointer(tw.float32),  # type: ignore[valid-type]
        division: Division,
        scales: BlockScales = BlockScales(),  # noqa: B008
    ) -> None:
        multiply_tiles(a, b, out, epilogue, workspace, division, scales, config)

    return gemm


def multiply_tiles(
    a: tw.Tensor,
    b: tw.Tensor,
    out: tw.Tensor,
    epilogue: Any,
    workspace: tw.Tile,
    division: Division,
    scales: BlockScales,
    config: Config,
) -> None:
    """`out = epilogue(a @ b)`, on tensors of [M, K], [K, N] and [M, N], each with a batch or not."""
    if config.swap:
        a, b, out, epilogue = b.T, a.T, out.T, epilogue.transposed()
    order = TileOrder(out, config)
    down, across = config.rows * (config.pairing[0] > 1), config.columns * (config.pairing[1] > 1)
    left = Operand(a, config.tile_rows, config.step_bytes, order.same_rows, paired=down)
    right = Operand(b.T, config.columns, config.step_bytes, order.same_columns, paired=across)
    # K = 0 takes one step, of zeros.
    steps = tw.maximum(tw.cdiv(tw.cast(a.shape[-1], tw.int32), left.depth), 1)
    share = Share(division, order.first, order.stride, order.count, steps, in_order=config.promote)
    ring = tw.Pipeline(
        config.stages,
        a=left.buffer,
        b=right.buffer,
        consumers=1 if config.ping_pong else None,
        multicast=config.cluster_size > 1,
    )
    turns = tw.Turns(config.ping_pong)
    by_tma = left.by_tma and right.by_tma

    def fill(piece: Piece, load: Callable[..., None], batch: Index, row: Index, column: Index) -> None:
        for step in piece.steps():
            with ring.produce() as stage:
                load(left, batch, row, step, stage.a)
                load(right, batch, column, step, stage.b)

    def produce() -> None:
        for piece in share.pieces():
            batch, row, column = order.locate(piece.tile)
            tw.dependency_wait()  # All that comes before overlaps the end of the previous kernel.
            if left.is_cut(row) or right.is_cut(column):  # Asking at each step would slow the short ones.
                fill(piece, Operand.load_cut, batch, row, column)
            else:
                fill(piece, Operand.load, batch, row, column)

    def consume() -> None:
        # Consumers either take whole tiles in turns, or share the rows of each tile.
        turn = tw.role_index() if config.ping_pong else 0
        own_rows = 0 if config.ping_pong else tw.role_index() * config.rows
        players = config.consumers if config.ping_pong else 1
        output = Output(out, epilogue, config)
        sums = Sums(ring, config, left.depth, own_rows, scales, b.shape[-1])

        def end_steps(acc: tw.Tile, row: Index, column: Index) -> tw.Tile:
            """Waits for the sum, and clears what came from the rows that were not loaded."""
            acc = sums.end(acc)
            rows, columns = left.loaded_from(row + own_rows), right.loaded_from(column)
            if rows < config.rows or columns < config.columns:
                is_inside = (tw.arange(config.rows)[:, None] < rows) & (tw.arange(config.columns) < columns)
                acc = tw.where(is_inside, acc, 0.0)
            return acc

        def finish(piece: Piece, givers: Index) -> None:
            turns.wait()
            started = sums.start()
            # From here on the tensor cores are busy, so other work is free.
            batch, row, column = order.locate(piece.tile)
            output.start_tile(batch, row + own_rows, column)
            at = batch, row + own_rows, column
            acc = sums.add(started, (piece.first, piece.stop), at, lambda: output.store_held(1))
            turns.pass_on()
            output.store_held()
            if not config.ping_pong:
                exchange.wait(givers)
            acc = end_steps(acc, row, column)
            if not config.ping_pong:
                acc = exchange.add(acc, givers)
            output.finish_tile(acc, batch, row + own_rows, column)

        exchange = Exchange(workspace, division, config, spare_registers(config, by_tma, epilogue.registers))
        tw.dependency_wait()
        if config.ping_pong:
            ring.skip(turn * steps)
            for tile in range(order.first + turn * order.stride, order.count, players * order.stride):
                finish(Piece(tile, 0, steps, 0), 0)
                ring.skip((players - 1) * steps)
            if 0 < order.own_count % players <= turn:
                with turns:  # The last round has no tile for this consumer.
                    pass
        else:
            if share.gives:
                started, piece = sums.start(), share.first_piece()
                batch, row, column = order.locate(piece.tile)
                acc = sums.add(started, (piece.first, piece.stop), (batch, row + own_rows, column))
                exchange.give(end_steps(acc, row, column))
            for piece, givers in share.finished():
                finish(piece, givers)
        output.store_held()

    tw.dependency_trigger()
    consumer_budget, producer_budget = config.budgets(by_tma)
    tw.roles(
        tw.Role(consume, copies=config.consumers, registers=consumer_budget),
        tw.Role(produce, warps=1 if by_tma else 4, registers=producer_budget),
    )


@tw.kernel(dependent_launch=True)
def copy_matrices(source: tw.Tensor, target: tw.Tensor) -> None:
    """Copies one chunk for each block. Where `target` is the wider, it gets zeros."""
    at = TileOrder(target, Config(CHUNK, CHUNK, consumers=1)).locate(tw.program_id())[-target.ndim :]
    tw.dependency_trigger()
    tw.dependency_wait()
    target.store(at, source.load(at, (CHUNK, CHUNK)))
