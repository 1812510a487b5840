"""The warp that walks the main kernel's tiles and loads their operands, and the rings that it fills."""

from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._attention.backward.config import Config
from tilewright.ops._attention.backward.slots import Slots
from tilewright.ops._attention.problem import Problem, key_head, quotient
from tilewright.ops._attention.sequences import Sequence
from tilewright.ops._attention.walks import PlannedWalk

# A tile's sequence, head of dk and first key; its heads and blocks of queries; and more of the sequence.
_TILE = "index head column first_head end_head begin end slot queries key_start first_key keys"


class Rings(NamedTuple):
    tiles: tw.Pipeline  # The numbers of `_TILE`. Consumers hold a stage, and read each when they need it.
    keys: tw.Pipeline
    queries: tw.Pipeline
    gradients: Any  # A ring of their own lets them leave earlier. Otherwise they come with the queries.
    exchange: Any  # The consumers fill this one, with the gradient of the scores.

    @classmethod
    def of(cls, config: Config, dtype: tw.DType) -> "Rings":
        rows, keys = config.rows, config.keys
        tile: Any = dict.fromkeys(_TILE.split(), tw.int32)
        values: Any = {"v": ((keys, config.value_dim), dtype)} if "k" in config.gives else {}
        queries: Any = {"q": ((rows, config.dim), dtype), "notes": ((2, rows), tw.float32)}
        gradients: Any = {"gradient": ((rows, config.value_dim), dtype)}
        is_joint = "kv" in config.gives
        return cls(
            tw.Pipeline(2, **tile),
            tw.Pipeline(1, k=((keys, config.dim), dtype), **values),
            tw.Pipeline(config.stages, **(queries | gradients if is_joint else queries)),
            None if is_joint else tw.Pipeline(config.gradient_stages, **gradients),
            tw.Pipeline(
                config.exchanges, consumers=1 if config.whole else None, score_gradients=((keys, rows), dtype)
            )
            if "q" in config.gives
            else None,
        )


def passes_lengths(problem: Problem) -> bool:
    """Whether a tile comes with its sequence. A difference of lengths that both roles share would spill."""
    return not problem.sequences.is_even or problem.window.bottom_right


def produce(
    config: Config,
    gradient: tw.Tensor,
    problem: Problem,
    notes: tw.Tensor,
    heads: Any,
    slots: Slots,
    rings: Rings,
    walk: Any,
) -> None:
    """`heads` counts those of dk."""
    sequences, (batches, key_heads, keys, _) = problem.sequences, problem.k.shape
    if isinstance(walk, PlannedWalk):
        turns = walk.tiles(heads)
    else:
        turns = walk.tiles(batches, heads, tw.cdiv(keys, config.keys))

    def load_keys(tensor: tw.Tensor, sequence: Sequence, head: Any, column: Any, buffer: Any) -> None:
        """What lies outside the sequence must be zeros: a weight of 0 does not drop a NaN."""
        view = sequences.keys_of(tensor, sequence, key_head(head, problem.q.shape[1], key_heads))
        if sequences.first_keys is not None:
            view, column = view[sequence.first_key :], column - sequence.first_key
        tw.tma_load(view, (column, 0), buffer, evict="first")

    for turn in turns:
        sequence, column = problem.sequence(turn.sequence), turn.down * config.keys
        seeing = problem.window.over(sequence).queries_seeing(column, config.keys)
        begin = seeing.begin // config.rows
        end = tw.where(seeing.begin < seeing.end, tw.cdiv(seeing.end, config.rows), begin)
        share, slot = quotient(problem.q.shape[1], heads), slots.first(problem, sequence)
        first_head = turn.head * share
        with rings.tiles.produce() as tile:
            tile.index, tile.head, tile.column = turn.sequence, turn.head, column
            tile.first_head, tile.end_head, tile.begin, tile.end = first_head, first_head + share, begin, end
            if passes_lengths(problem):
                tile.slot, tile.queries, tile.key_start = slot, sequence.queries, sequence.key_start
                tile.first_key, tile.keys = sequence.first_key, sequence.keys
        if begin == end:
            with rings.keys.produce():
                pass
        for head in range(first_head, first_head + share):
            for number in range(begin, end):
                at = number * config.rows, 0
                with rings.queries.produce() as stage:
                    tw.tma_load(sequences.queries_of(problem.q, sequence, head), at, stage.q)
                    tw.tma_load(notes, (sequence.batch, head, 0, (slot + number) * config.rows), stage.notes)
                    if rings.gradients is None:
                        tw.tma_load(sequences.queries_of(gradient, sequence, head), at, stage.gradient)
                if rings.gradients is not None:
                    with rings.gradients.produce() as stage:
                        tw.tma_load(sequences.queries_of(gradient, sequence, head), at, stage.gradient)
                # The keys come only now, as they must wait for the last tile's end.
                if (head == first_head) & (number == begin):
                    with rings.keys.produce() as stage:
                        load_keys(problem.k, sequence, head, column, stage.k)
                        if "k" in config.gives:
                            load_keys(problem.v, sequence, head, column, stage.v)
    with rings.tiles.produce() as tile:
        tile.index = -1
