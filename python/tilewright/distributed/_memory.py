"""The host's side of the memory that barriers use. passes/lower/hopper/Team.cpp describes its layout."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.language._collective.team import Barrier

Numbers = np.ndarray[Any, Any]

_LINE = 128  # Bytes.
_HEADER_FIELDS = 3  # Before the peers' addresses.
_STATUS, _INBOXES = 2, 4  # Words of a barrier. All but the status hold an epoch.
_ABORT, _HAS_FAILED, _HAS_BAD_INDEX, _BAD_INDEX, _REPORTS = range(5)  # Words of a mailbox.
_CAUSES = {Barrier.TIMED_OUT: "timeout", Barrier.ABORTED: "abort"}
_FAILURES_SHOWN = 8


class Failure(NamedTuple):
    """A wait that failed on one rank.

    Attributes:
        rank: The rank that waited.
        barrier: The barrier's index.
        cause: "timeout", "abort", or "index" if the team has no such barrier.
        missing: The ranks that had not arrived. None if that is unknown: multimem only counts arrivals.
    """

    rank: int
    barrier: int
    cause: str
    missing: tuple[int, ...] | None

    def __str__(self) -> str:
        if self.cause == "index":
            return f"rank {self.rank} opened barrier {self.barrier}, which the team lacks"
        what = "timed out" if self.cause == "timeout" else "was aborted"
        if self.missing is None:
            whom = "a rank that only transport='unicast' would name"
        else:
            whom = f"rank{'s' * (len(self.missing) > 1)} {', '.join(map(str, self.missing))}"
        return f"barrier {self.barrier} {what} on rank {self.rank}, waiting for {whom}"


class TeamError(RuntimeError):
    """Barriers have failed, so whatever ran on the team since is not to be trusted.

    Attributes:
        failures: Each of them, on the ranks of this process.
    """

    __module__ = "tilewright.distributed"

    def __init__(self, failures: Sequence[Failure]) -> None:
        super().__init__(tuple(failures))
        self.failures = tuple(failures)

    def __str__(self) -> str:
        lines = [str(failure) for failure in self.failures[:_FAILURES_SHOWN]]
        if len(self.failures) > len(lines):
            lines.append(f"and {len(self.failures) - len(lines)} more")
        if any(failure.cause == "index" for failure in self.failures):
            lines.append("Make the team with more barriers, or launch fewer groups.")
        return "\n".join([*lines, "To go on, call reset() on the team in every process."])


def _peers(rank: int, size: int) -> list[int]:
    return [(rank + step) % size for step in range(1, size)]


def _lines(size: int) -> int:
    return size + -size % _LINE


def _header_bytes(size: int) -> int:
    return _lines(8 * (_HEADER_FIELDS + size - 1))


def signal_bytes(size: int, barriers: int) -> int:
    return _header_bytes(size) + barriers * _lines(4 * (_INBOXES + size - 1))


def fresh_signals(
    rank: int, addresses: Sequence[int], barriers: int, header: tuple[int, int, int], epoch: int
) -> Numbers:
    """The bytes of a rank's signals when no barrier is in use.

    Args:
        rank: Whose they are.
        addresses: Where that rank sees each rank's signals.
        barriers: How many there are.
        header: The mailbox's address, the timeout in nanoseconds, and the multicast address.
        epoch: Where all barriers start.
    """
    size = len(addresses)
    signals = np.zeros(signal_bytes(size, barriers), np.uint8)
    fields = [*header, *(addresses[peer] for peer in _peers(rank, size))]
    signals.view(np.uint64)[: len(fields)] = fields
    words = signals[_header_bytes(size) :].view(np.uint32).reshape(barriers, -1)
    words[:] = epoch
    words[:, _STATUS] = Barrier.PASSED
    return signals


class Mailbox:
    """Host memory through which the host aborts one rank's waits, and learns of their failures.

    Both work while kernels run, with no call to CUDA.
    """

    def __init__(self, rank: int, size: int, memory: Numbers, address: int) -> None:
        self._rank, self._size, self._words, self.address = rank, size, memory.view(np.int32), address

    @staticmethod
    def bytes_for(size: int, barriers: int) -> int:
        return 4 * (_REPORTS + barriers * size)

    def clear(self) -> None:
        self._words[:] = 0

    def abort(self) -> None:
        self._words[_ABORT] = 1

    def failures(self) -> list[Failure]:
        if not self._words[_HAS_FAILED]:
            return []
        found = []
        if self._words[_HAS_BAD_INDEX]:
            found.append(Failure(self._rank, int(self._words[_BAD_INDEX]), "index", None))
        reports = self._words[_REPORTS:].reshape(-1, self._size)
        for index in np.flatnonzero(reports[:, 0]).tolist():
            status, *flags = reports[index].tolist()
            pairs = zip(_peers(self._rank, self._size), flags, strict=True)
            missing = tuple(sorted(peer for peer, is_missing in pairs if is_missing))
            found.append(Failure(self._rank, index, _CAUSES[status], missing or None))
        return found
