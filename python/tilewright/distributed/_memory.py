"""The host's side of the memory that barriers use. passes/lower/hopper/TeamMemory.h has its layout."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.distributed._endpoints import Endpoints
from tilewright.language._collective.peers import FABRIC_UNIT
from tilewright.language._collective.team import Barrier

Numbers = np.ndarray[Any, Any]

_LINE = 128  # Bytes.
_HEADER_FIELDS = 3  # Before the peers' addresses.
_STATUS, _INBOXES = 2, 4  # Words of a barrier. All but the status hold an epoch.
_MULTICAST_ENDPOINT = 4  # A word of the fabric's header. The peers' endpoints follow it.
_FABRIC_INBOXES = 2  # Units of a barrier in the fabric's part.
_ABORT, _HAS_FAILED, _HAS_BAD_INDEX, _BAD_INDEX, _REPORTS = range(5)  # Words of a mailbox.
_CAUSES = {Barrier.TIMED_OUT: "timeout", Barrier.ABORTED: "abort", Barrier.FABRIC_FAILED: "fabric"}
_FAILURES_SHOWN = 8


class Failure(NamedTuple):
    """A barrier that failed on one rank.

    Attributes:
        rank: The rank that waited, or sent.
        barrier: The barrier's index.
        cause: "timeout", "abort", "index" if the team has no such barrier, or "fabric" if a send failed.
        missing: The ranks that had not arrived. None if that is unknown: multimem only counts arrivals.
    """

    rank: int
    barrier: int
    cause: str
    missing: tuple[int, ...] | None

    def __str__(self) -> str:
        if self.cause == "index":
            return f"rank {self.rank} opened barrier {self.barrier}, which the team lacks"
        if self.cause == "fabric":
            return f"a fabric operation of barrier {self.barrier} failed on rank {self.rank}"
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
        if any(failure.cause == "fabric" for failure in self.failures):
            lines.append(
                "Check the team's endpoints, and that each put starts at a multiple of 16 bytes, from 0."
            )
        return "\n".join([*lines, "To go on, call reset() on the team in every process."])


def _peers(rank: int, size: int) -> list[int]:
    return [(rank + step) % size for step in range(1, size)]


def _lines(size: int) -> int:
    return size + -size % _LINE


def _header_bytes(size: int) -> int:
    return _lines(8 * (_HEADER_FIELDS + size - 1))


def signal_bytes(size: int, barriers: int) -> int:
    return _header_bytes(size) + barriers * _lines(4 * (_INBOXES + size - 1))


def _fabric_header_bytes(size: int) -> int:
    return _lines(4 * (_MULTICAST_ENDPOINT + size))


def fabric_bytes(size: int, barriers: int) -> int:
    """What the signals need beyond `signal_bytes`, in a team with endpoints."""
    return _fabric_header_bytes(size) + barriers * _lines(FABRIC_UNIT * (_FABRIC_INBOXES + size - 1))


def fresh_fabric(rank: int, endpoints: Endpoints, barriers: int, epoch: int) -> Numbers:
    """The bytes that follow `fresh_signals`. `endpoints` are those of the signals."""
    size = len(endpoints.unicast)
    part, start = np.zeros(fabric_bytes(size, barriers), np.uint8), signal_bytes(size, barriers)
    part.view(np.uint64)[:2] = endpoints.offset + start, endpoints.multicast_offset + start
    numbers = [endpoints.multicast or 0, *(endpoints.unicast[peer] for peer in _peers(rank, size))]
    part.view(np.uint32)[_MULTICAST_ENDPOINT:][:size] = numbers
    units = part[_fabric_header_bytes(size) :].view(np.uint32).reshape(barriers, -1, FABRIC_UNIT // 4)
    units[:, :, 0] = units[:, 0, 1] = epoch
    return part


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
            is_known = missing and status != Barrier.FABRIC_FAILED
            found.append(Failure(self._rank, index, _CAUSES[status], missing if is_known else None))
        return found
