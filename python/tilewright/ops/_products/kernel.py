"""The persistent, warp-specialised matrix product."""

import functools
from typing import Any

import tilewright as tw
from tilewright.ops._products.config import CHUNK, Config
from tilewright.ops._products.operands import Operand
from tilewright.ops._products.order import TileOrder
from tilewright.ops._products.output import Output
from tilewright.ops._products.tensors import batch_of


@functools.cache
def kernel_for(config: Config) -> tw.KernelFunction:
    @tw.kernel(num_warps=config.num_warps, cluster_size=config.cluster_size, dependent_launch=True)
    def gemm(a: tw.Tensor, b: tw.Tensor, out: tw.Tensor, epilogue: Any) -> None:
        multiply_tiles(a, b, out, epilogue, config)

    return gemm


def multiply_tiles(a: tw.Tensor, b: tw.Tensor, out: tw.Tensor, epilogue: Any, config: Config) -> None:
    """`out = epilogue(a @ b)`, on tensors of [M, K], [K, N] and [M, N], each with a batch or not."""
    if config.swap:
        a, b, out, epilogue = b.T, a.T, out.T, epilogue.transposed()
    order = TileOrder(out, config)
    down, across = config.rows * (config.pairing[0] > 1), config.columns * (config.pairing[1] > 1)
    left = Operand(a, config.tile_rows, config.step_bytes, order.same_rows, config.loaded_rows, paired=down)
    right = Operand(b.T, config.columns, config.step_bytes, order.same_columns, paired=across)
    parts = out.shape[0] // max(batch_of(a), batch_of(b)) if config.split else 1
    steps = tw.maximum(tw.cdiv(a.shape[-1], left.depth * parts), 1)  # K = 0 takes one step, of zeros.
    ring = tw.Pipeline(
        config.stages,
        a=left.buffer,
        b=right.buffer,
        consumers=1 if config.ping_pong else None,
        multicast=config.cluster_size > 1,
    )
    turns = tw.Turns(config.ping_pong)

    def produce() -> None:
        for tile in range(order.first, order.count, order.stride):
            batch, row, column = order.locate(tile)
            batch, part = divmod(batch, parts)
            tw.dependency_wait()  # All that comes before overlaps the end of the previous kernel.
            for step in range(part * steps, (part + 1) * steps):
                with ring.produce() as stage:
                    left.load(batch, row, step, stage.a)
                    right.load(batch, column, step, stage.b)

    def consume() -> None:
        # Consumers either take whole tiles in turns, or share the rows of each tile.
        turn = tw.role_index() if config.ping_pong else 0
        own_rows = 0 if config.ping_pong else tw.role_index() * config.rows
        players = config.consumers if config.ping_pong else 1
        output = Output(out, epilogue, config)

        def multiply(acc: tw.Tile | None) -> tw.Tile:
            stage = ring.wait()
            return tw.wgmma(stage.a.slice((own_rows, 0), (config.rows, left.depth)), stage.b.T, acc)

        if config.ping_pong:
            ring.skip(turn * steps)
        tw.dependency_wait()
        for tile in range(order.first + turn * order.stride, order.count, players * order.stride):
            turns.wait()
            acc = multiply(None)
            # From here on the tensor cores are busy, so other work is free.
            batch, row, column = order.locate(tile)
            output.start_tile(batch, row + own_rows, column)
            if config.promote:
                # The tensor cores keep only some 14 bits of a sum of fp8 products.
                acc = tw.wgmma_wait(acc)
                for _ in range(1, steps):
                    ring.release()
                    acc += tw.wgmma_wait(multiply(None))
            else:
                for _ in range(1, steps):
                    acc = multiply(acc)
                    tw.wgmma_wait(pending=1)
                    ring.release()
                    output.store_held(1)
            turns.pass_on()
            output.store_held()
            acc = tw.wgmma_wait(acc)
            ring.release()
            output.finish_tile(acc, batch, row + own_rows, column)
            if config.ping_pong:
                ring.skip((players - 1) * steps)
        output.store_held()
        if config.ping_pong and 0 < order.own_count % players <= turn:
            with turns:  # The last round has no tile for this consumer.
                pass

    tw.dependency_trigger()
    by_tma = left.by_tma and right.by_tma
    consumer_budget, producer_budget = config.budgets(by_tma)
    tw.roles(
        tw.Role(consume, copies=config.consumers, registers=consumer_budget),
        tw.Role(produce, warps=1 if by_tma else 4, registers=producer_budget),
    )


@tw.kernel(dependent_launch=True)
def sum_parts(sums: tw.Tensor, out: tw.Tensor, epilogue: Any, width: tw.constexpr[int]) -> None:
    """Finishes a product whose K was split. Each block adds up one chunk, and applies the epilogue."""
    sides = 1 + epilogue.is_paired
    config = Config(CHUNK, sides * width, consumers=1, paired=epilogue.is_paired)
    batch, row, column = TileOrder(out, config).locate(tw.program_id())
    parts = sums.shape[0] // batch_of(out)
    output = Output(out, epilogue, config)
    tw.dependency_wait()
    tw.dependency_trigger()
    output.start_tile(batch, row, column)
    layout = tw.MmaLayout((4, 1), 3, (16, width, 16))
    own, together = sums[batch * parts : (batch + 1) * parts], 128 // width  # Past its end, loads give zeros.
    halves = []
    for side in tw.static_range(sides):
        acc, at = tw.zeros((CHUNK, width), tw.float32, layout=layout), column // sides + side * out.shape[-1]
        for first in range(0, parts, together):
            for tile in [own.load((first + i, row, at), acc.shape, layout=layout) for i in range(together)]:
                acc += tile
        halves.append(acc)
    output.finish_tile(tw.concatenate(halves, 1), batch, row, column)


@tw.kernel
def copy_matrices(source: tw.Tensor, target: tw.Tensor) -> None:
    """Copies one chunk for each block. Where `target` is the wider, it gets zeros."""
    at = TileOrder(target, Config(CHUNK, CHUNK, consumers=1)).locate(tw.program_id())[-target.ndim :]
    target.store(at, source.load(at, (CHUNK, CHUNK)))
