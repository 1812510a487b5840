"""mbarriers, clusters and fences."""

from collections.abc import Iterator
from typing import Any

from tilewright.language._core import dtypes as types
from tilewright.language._core import ods
from tilewright.language._core.trace import KernelError, choice, current, op
from tilewright.language._tiles.convert import as_constant, as_integer, cast, make
from tilewright.language._tiles.shapes import constant_range
from tilewright.language._tiles.shared import SharedBuffer, _row_major, shared
from tilewright.language._tiles.tile import Index, Tile


def as_int32(value: Any, what: str) -> Tile:
    return cast(as_integer(value, what), types.int32)


def line_of(count: int, dtype: types.DType) -> SharedBuffer:
    """A buffer whose elements are used one at a time."""
    return shared((count,), dtype, layout=_row_major(1))


class Mbarrier:
    """A barrier in shared memory that counts arrivals and bytes, or an array of them.

    A phase ends when all its arrivals have been made and all the bytes it expects have landed. Most kernels
    use `tw.Pipeline`, which does the counting.

    Args:
        arrivals: The arrivals that end a phase.
        slots: Makes an array of this many barriers, of which `barriers[i]` picks one.
        cluster: Whether other blocks signal it. The compiler then keeps them from doing so before it is set
            up, or after its block has exited.
    """

    __module__ = "tilewright"

    def __init__(self, arrivals: int = 1, *, slots: int = 0, cluster: bool = False) -> None:
        slots = as_constant(slots, "the number of slots")
        self._buffer = line_of(slots or 1, types.int64)
        self._index: Index | None = None if slots else 0
        op(
            ods.hopper.mbarrier_init,
            [self._buffer],
            count=as_constant(arrivals, "arrivals"),
            cluster=bool(cluster),
        )

    def __repr__(self) -> str:
        return "an mbarrier" if self._index is not None else f"{self._buffer.shape[0]} mbarriers"

    def __getitem__(self, index: Index) -> "Mbarrier":
        if self._index is not None:
            raise KernelError("this is one mbarrier; make an array of them with slots=")
        index = as_integer(index, "the index of an mbarrier")
        one = object.__new__(Mbarrier)
        one._buffer = self._buffer
        one._index = constant_range(index, self._buffer.shape[0])[0] if isinstance(index, int) else index
        return one

    def __iter__(self) -> Iterator["Mbarrier"]:
        return (self[index] for index in range(self._buffer.shape[0]))

    def _operands(self) -> list[Any]:
        if self._index is None:
            raise KernelError(f"this is an array of {self}; pick one, as in barriers[i]")
        return [self._buffer, cast(self._index, types.int32)]

    def arrive(
        self,
        *,
        expect: Index | None = None,
        by: str | None = None,
        block: Index | None = None,
        after_copies: bool = False,
    ) -> None:
        """Arrives, which makes earlier accesses visible to those who wait.

        Args:
            expect: First adds this many bytes to those that the phase waits for.
            by: Who makes one arrival: the "scope" (the default), each "warp", each "thread", or the "leader",
                which does not wait for the other threads and is the default with `expect`.
            block: Arrives in the block of this rank in the cluster.
            after_copies: Also keeps the phase open until the cp.async copies started so far have landed.
        """
        party = choice("by", by or ("scope" if expect is None else "leader"), ods.Party)
        if after_copies:
            if block is not None or by == "leader" or (by is None and expect is not None):
                raise KernelError(
                    "every thread holds its own block's barrier open for its copies; arrive in this block, "
                    "by 'scope', 'warp' or 'thread'"
                )
            op(ods.hopper.async_arrive, self._operands())
        options = [
            None if x is None else as_int32(x, name) for name, x in (("expect", expect), ("block", block))
        ]
        operands = [*self._operands(), *options]
        op(ods.hopper.mbarrier_arrive, operands, by=party)

    def expect(self, size: Index) -> None:
        """Adds `size` bytes to those that the phase waits for, without arriving."""
        op(ods.hopper.mbarrier_expect, [*self._operands(), as_int32(size, "a byte count")])

    def wait(self, phase: Index) -> None:
        """Waits for the end of a phase. They count from 0, and only the parity matters."""
        op(
            ods.hopper.mbarrier_wait,
            [*self._operands(), as_int32(as_integer(phase, "a phase") & 1, "a phase")],
        )


def cluster_size() -> int:
    """The blocks in a cluster: the kernel's option of that name."""
    return int(current().options["cluster_size"])


def cluster_rank() -> Tile:
    """This block's position in its cluster."""
    return make(ods.hopper.cluster_rank, [], types.int32, ())


def cluster_barrier() -> None:
    """Waits for all threads of the cluster, and orders the memory accesses before it and after it."""
    op(ods.hopper.cluster_arrive)
    op(ods.hopper.cluster_wait)


def proxy_fence() -> None:
    """Orders ordinary accesses to global memory against TMA and bulk copies of the same memory.

    Put it between the access and the barrier or flag that announces it. The compiler inserts the fences that
    shared memory needs.
    """
    op(ods.hopper.fence, kind=ods.Fence["global"])
