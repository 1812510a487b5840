"""What a call asks for, in the form that the kernels take."""

from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._attention.masks import Window
from tilewright.ops._attention.scores import Scoring
from tilewright.ops._attention.sequences import Sequence, Sequences


@dataclass
class Problem:
    """The checked inputs. Tensors are [batch, heads, length, dim]; on the host they are the arrays."""

    q: Any
    k: Any
    v: Any
    sequences: Sequences
    window: Window
    scoring: Scoring
    sinks: tw.dynamic[tw.Tensor] | None

    def sequence(self, index: Any) -> Sequence:
        return self.sequences.at(index, self.q.shape[2], self.k.shape[2])

    def sink(self, head: Any) -> Any:
        return None if self.sinks is None else self.sinks[head]


def quotient(a: Any, b: Any) -> tw.Tile:
    """Of two numbers that are not negative, which saves the instructions for the signs."""
    return (tw.cast(a, tw.uint32) // tw.cast(b, tw.uint32)).to(tw.int32)


def key_head(head: Any, heads: Any, key_heads: Any) -> tw.Tile:
    """The head of k and v that a head of q meets."""
    return quotient(head, quotient(heads, key_heads))
