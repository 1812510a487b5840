"""Names for the numbers by which the engine knows instructions, blocks and memories."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._arguments import GlobalMemory
from .._base.errors import SimulationError
from .._base.types import SPACES, WARP
from .._launch import Launch, Triple
from .._ptx.program import Op, Program

Block = tuple[int, int, int]  # its launch, its cluster's index, and its rank in that
Memory = tuple[int, int]  # its space; and its number in global memory, or its block's rank in shared memory
Place = tuple[Memory, int]
Barrier = tuple[Block, int]

_Worder = TypeVar("_Worder", bound=Callable[..., "str | SimulationError"])
_FAULTS: dict[str, tuple[type[SimulationError], Callable[..., str | SimulationError]]] = {}

_SPACE_TITLES = {"param": "the parameters", "const": "constant memory"}
# What a kernel in Tilewright's language writes in place of each instruction that a remedy names.
_IN_PYTHON = {
    "bar.sync": "tw.barrier()",
    "bar.warp.sync": "tw.barrier()",
    "cp.async.wait_group": "tw.async_wait()",
    "cp.async.bulk.commit_group": "tw.store_commit()",
    "cp.async.bulk.wait_group": "tw.store_wait(written=True)",
    "cp.async.bulk.wait_group.read": "tw.store_wait()",
    "wait_group.read 0": "tw.store_wait()",
    "fence.proxy.async": "tw.proxy_fence()",
    "griddepcontrol.wait": "tw.dependency_wait()",
    "wgmma.wait_group": "tw.wgmma_wait()",
}


def fault(kind: type[SimulationError]) -> Callable[[_Worder], _Worder]:
    """Registers the function that words the fault of its name. It gives the text, or the whole error."""

    def register(word: _Worder) -> _Worder:
        _FAULTS[word.__name__] = kind, word
        return word

    return register


class Scene:
    """One simulation. While it words a fault, `culprit` is the block to blame and `op` the instruction."""

    op: Op
    culprit: Block

    def __init__(self, launches: list[Launch], memory: GlobalMemory) -> None:
        self.launches, self.memory = launches, memory
        self.earlier: list[Scene] = []  # of the launches that it may overlap
        self.ops: list[Op] = []
        self.first_ops: dict[Program, int] = {}
        for program in dict.fromkeys(launch.program for launch in launches):
            self.first_ops[program] = len(self.ops)
            self.ops += program.ops

    def error(
        self, name: str, details: tuple[Any, ...], culprit: tuple[Block, int, int] | None
    ) -> SimulationError:
        kind, word = _FAULTS[name]
        if culprit is None:
            worded = word(self, *details)
            return kind(worded) if isinstance(worded, str) else worded
        self.culprit, self.op = culprit[0], self.ops[culprit[2]]
        warp, lane = divmod(culprit[1], WARP)
        where = f"in warp {warp} lane {lane} of {self.block(self.culprit)} at {self.op}"
        error = kind(f"{word(self, *details)}\n  {where}")
        error.line = self.op.line
        return error

    @property
    def launch(self) -> Launch:
        return self.launches[self.culprit[0]]

    @property
    def is_python(self) -> bool:
        return self.launch.given.source == "python"

    def term(self, instruction: str) -> str:
        """An instruction, in the words of the culprit's author."""
        return f"`{_IN_PYTHON[instruction] if self.is_python else instruction}`"

    @property
    def cluster_barrier(self) -> str:
        return "`tw.cluster_barrier()`" if self.is_python else "a cluster barrier"

    def block_index(self, block: Block) -> Triple:
        return self.launches[block[0]].block_index(*block[1:])

    def block(self, block: Block) -> str:
        return f"block {self.block_index(block)}" + f" of rank {block[0]}" * (len(self.launches) > 1)

    def locate(self, place: Place) -> tuple[str, int]:
        """The buffer at a place that the culprit reaches, and the offset within it."""
        (index, number), offset = place
        if (space := SPACES[index]) == "global":
            return self.memory.place(number, offset)
        if space == "shared":
            return self.launch.shared_place(offset)
        return self.window((index, -1)), offset % max(
            self.launch.local_stride, 1
        ) if space == "local" else offset

    def place(self, place: Place) -> str:
        buffer, offset = self.locate(place)
        return f"byte {offset} of {buffer}"

    def window(self, window: tuple[int, int]) -> str:
        space = SPACES[window[0]]
        return (
            self.memory.name(window[1]) if space == "global" else _SPACE_TITLES.get(space, f"{space} memory")
        )

    def shared(self, barrier: Barrier) -> str:
        buffer, offset = self.launches[barrier[0][0]].shared_place(barrier[1])
        return f"byte {offset} of {buffer}"

    def mbarrier(self, barrier: Barrier) -> str:
        has_peers = self.launches[barrier[0][0]].cluster_blocks > 1
        return f"the mbarrier at {self.shared(barrier)}" + f" of {self.block(barrier[0])}" * has_peers
