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
