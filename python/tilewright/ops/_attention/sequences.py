"""Where each sequence of a batch lies: in a dense batch, perhaps with padding, or packed end to end."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import tilewright as tw

# Packed rows that lie before the first start or after the last make four more sequences, of queries alone or
# of keys alone. A kernel that works through them too gives those rows zeros.
STRAYS = 4


class Sequence(NamedTuple):
    """One sequence, within tensors of [batch, heads, length, dim]. Positions count from its own starts."""

    index: Any  # As a score function sees it.
    batch: Any  # Along the tensors' first dimension.
    query_start: Any
    queries: Any
    key_start: Any
    first_key: Any  # Its keys are those from `first_key` up to `keys`.
    keys: Any


@dataclass
class Sequences:
    """A batch's int32 vectors, each of which may be None. Packed tensors are [1, heads, tokens, dim].

    Whatever the vectors hold, every sequence lies inside the tensors.
    """

    key_lengths: tw.dynamic[tw.Tensor] | None = None
    first_keys: tw.dynamic[tw.Tensor] | None = None
    query_starts: tw.dynamic[tw.Tensor] | None = None
    key_starts: tw.dynamic[tw.Tensor] | None = None

    @property
    def is_packed(self) -> bool:
        return self.query_starts is not None

    @property
    def is_even(self) -> bool:
        """Whether all sequences have the lengths of the tensors."""
        return self.key_lengths is None and self.first_keys is None and not self.is_packed

    def count(self, batches: Any) -> Any:
        """The number of sequences, strays included. It serves on the host too."""
        return batches if self.query_starts is None else self.query_starts.shape[0] - 1 + STRAYS

    def at(self, index: Any, queries: Any, keys: Any) -> Sequence:
        """`queries` and `keys` are the lengths of the tensors."""
        if self.query_starts is not None and self.key_starts is not None:
            query_start, queries = _packed(self.query_starts, index, queries, 0)
            key_start, keys = _packed(self.key_starts, index, keys, 2)
            return Sequence(index, 0, query_start, queries, key_start, 0, keys)
        if self.key_lengths is not None:
            keys = tw.clamp(self.key_lengths[index], 0, keys)
        first = 0 if self.first_keys is None else tw.clamp(self.first_keys[index], 0, keys)
        return Sequence(index, index, 0, queries, 0, first, keys)

    def queries_of(self, tensor: tw.Tensor, sequence: Sequence, head: Any) -> tw.Tensor:
        """The view of one head of a tensor like q or lse, which ends where the sequence does."""
        if not self.is_packed:
            return tensor[sequence.batch, head]
        return _run_of(tensor[0, head], sequence.query_start, sequence.queries)

    def keys_of(self, tensor: tw.Tensor, sequence: Sequence, head: Any) -> tw.Tensor:
        """The same for a tensor like k. The keys before `first_key` are part of the view."""
        if self.is_packed:
            return _run_of(tensor[0, head], sequence.key_start, sequence.keys)
        if self.key_lengths is not None:
            return tensor[sequence.batch, head, : sequence.keys]
        return tensor[sequence.batch, head]


def _run_of(tokens: tw.Tensor, start: Any, length: Any) -> tw.Tensor:
    """The maximum changes nothing, but tells the compiler that TMA needs no descriptor from the kernel."""
    return tokens[tw.maximum(start, 0) : start + length]


def _packed(starts: tw.Tensor, index: Any, tokens: Any, strays_before: int) -> tuple[Any, Any]:
    """The start and the length. An element outside `starts` reads as 0, so the other strays are empty."""
    last = starts.shape[0] - 1
    stray = index - last - strays_before
    start = tw.clamp(starts[tw.where(stray == 0, last, index)], 0, tokens)
    end = tw.where(stray == 0, tokens, starts[tw.where(stray == 1, 0, index + 1)])
    return start, tw.clamp(end, start, tokens) - start
