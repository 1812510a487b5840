"""What all teams share: symmetric arrays, launches, failures and the reset."""

import math
import numbers
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.distributed._endpoints import Endpoints
from tilewright.distributed._memory import (
    Failure,
    Mailbox,
    Numbers,
    TeamError,
    fabric_bytes,
    fresh_fabric,
    fresh_signals,
    signal_bytes,
)
from tilewright.language import DType, KernelFunction
from tilewright.language._collective.peers import Peers
from tilewright.language._collective.team import LONGEST_TIMEOUT, NEVER, Member
from tilewright.language._core.dtypes import BY_NAME
from tilewright.language._jit.kernel import Grid
from tilewright.runtime._arrays import numpy_dtype

_MOST_RANKS, _MOST_BARRIERS = 256, 2**16
_LEAST_BYTES = 16  # An allocation of nothing has no address, and the fabric writes whole units.

Arguments = tuple[Sequence[Any], Mapping[str, Any]]


class Allocation(NamedTuple):
    """The same number of bytes on every rank."""

    copies: Sequence[Any]  # Arrays of uint8, as this process sees them.
    multicast: int = 0  # An address, or 0 if there is none.
    owner: Any = None  # What must live as long as they are used.
    endpoints: Endpoints | None = None


class Symmetric:
    """An array with a copy on every rank, from `Team.zeros`. A kernel receives it as `Peers`.

    `x[rank]` is that rank's copy: a CUDA tensor or, in a simulated team, a numpy array.
    """

    __module__ = "tilewright.distributed"
    _is_opaque = True

    def __init__(self, team: "Team", allocation: Allocation, copies: Sequence[Any]) -> None:
        """Private."""
        self._team, self._allocation, self._copies = team._identity, allocation, tuple(copies)

    def __getitem__(self, rank: int) -> Any:
        if not -len(self) <= rank < len(self):
            raise IndexError(f"there is no rank {rank}; the team has 0 to {len(self) - 1}")
        return self._copies[rank]

    def __len__(self) -> int:
        return len(self._copies)

    def _peers(self, rank: int) -> Peers:
        multicast: Any = np.int64(self._allocation.multicast) if self._allocation.multicast else None
        endpoints = self._allocation.endpoints
        return Peers(
            self._copies[rank], self._copies, multicast, *(endpoints._handles() if endpoints else ())
        )


class PerRank:
    """An argument of `Team.launch` that differs between ranks: one value for each of `team.ranks`."""

    __module__ = "tilewright.distributed"

    def __init__(self, values: Iterable[Any]) -> None:
        self._values = tuple(values)


def count(value: Any, name: str, least: int, most: int) -> int:
    """Checks an integer argument."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, but is {value!r}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} is {value}; choose from {least} to {most}")
    return int(value)


def nanoseconds(seconds: Any, name: str) -> int:
    """Checks a time, and converts it."""
    if not isinstance(seconds, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, but is {seconds!r}")
    if not float(seconds) >= 0:
        raise ValueError(f"{name} is {seconds}; give a number of seconds, from 0")
    return round(min(float(seconds), LONGEST_TIMEOUT) * 1e9)


def dtype_name(dtype: Any) -> str:
    """The name of one of our element types, or of numpy's or torch's."""
    is_named = isinstance(dtype, DType | str) or type(dtype).__module__ == "torch"
    return str(dtype).removeprefix("torch.") if is_named else np.dtype(dtype).name


class Team(ABC):
    """Ranks whose kernels share barriers and symmetric memory: a `TorchTeam`, `LocalTeam` or `SimulatedTeam`.

    Keep it alive until its kernels have ended.

    Attributes:
        size: The number of ranks.
        ranks: Those that this process drives: its own under `torchrun`, and otherwise all.
        barriers: The number of barriers.
        has_multicast: Whether symmetric memory has multicast addresses, which multimem needs.
        has_fabric: Whether it has logical endpoints, which the fabric transports and puts need.
        has_fabric_multicast: Whether it has a multicast endpoint too, which fabric_multimem needs.
    """

    __module__ = "tilewright.distributed"
    _is_opaque = True
    _resident_blocks: int  # How many blocks of each rank are sure to run at the same time.

    def __init__(self, size: int, rank: int | None, barriers: int, timeout: float, has_fabric: bool) -> None:
        self.size = count(size, "the team's size", 1, _MOST_RANKS)
        self.ranks = tuple(range(self.size)) if rank is None else (rank,)
        self.barriers = count(barriers, "barriers", 1, _MOST_BARRIERS)
        self._timeout = nanoseconds(timeout, "the timeout")
        if timeout > LONGEST_TIMEOUT:
            self._timeout = NEVER
        self.has_fabric = has_fabric
        self._identity = object()
        self._workspace: Any = None  # That of all_reduce, which makes it at its first call.
        extent = self.size, self.barriers
        self._signals = self._allocate(signal_bytes(*extent) + has_fabric * fabric_bytes(*extent))
        self.has_multicast = bool(self._signals.multicast)
        endpoints = self._signals.endpoints
        self.has_fabric_multicast = endpoints is not None and endpoints.multicast is not None
        room = Mailbox.bytes_for(self.size, self.barriers)
        self._mailboxes = [Mailbox(own, self.size, *self._host_memory(room)) for own in self.ranks]
        self.reset()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.size} ranks, with {self.barriers} barriers>"

    def zeros(self, shape: int | Sequence[int], dtype: Any) -> Symmetric:
        """Makes an array of zeros on every rank. Every process must make the same call.

        `dtype` is one of Tilewright's, numpy's or torch's.
        """
        try:
            extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        except TypeError:
            raise TypeError(f"the shape is {shape!r}; give an integer, or a tuple of them") from None
        if min(extents, default=0) < 0:
            raise ValueError(f"the shape {extents} has a negative extent")
        if (name := dtype_name(dtype)) not in BY_NAME:
            raise TypeError(f"kernels have no dtype {name}; choose one such as float32")
        size = math.prod(extents) * numpy_dtype(name).itemsize
        allocation = self._allocate(size + -size % _LEAST_BYTES or _LEAST_BYTES)
        self._meet()  # No peer may write before this rank has cleared its copy.
        copies = [self._view(copy[:size], name).reshape(extents) for copy in allocation.copies]
        return Symmetric(self, allocation, copies)

    def launch(self, kernel: KernelFunction, grid: Grid, /, *args: Any, **keywords: Any) -> Any:
        """Launches a kernel on each of `ranks`. Its first parameter receives the rank's `Member`.

        A `Symmetric` argument arrives as `Peers`, and a `PerRank` as the rank's own value. On a GPU the
        launch is queued on the current stream, and a CUDA graph can capture it. A simulated team runs it at
        once, and returns a report for each rank.

        Raises:
            TeamError: An earlier launch is known to have failed.
        """
        if not isinstance(kernel, KernelFunction):
            raise TypeError(f"a team launches a function marked @tw.kernel, but got {kernel!r}")
        self.check()
        arguments = [
            (
                [self._member(rank), *(self._for_rank(value, rank) for value in args)],
                {name: self._for_rank(value, rank) for name, value in keywords.items()},
            )
            for rank in self.ranks
        ]
        return self._start(kernel, grid, arguments)

    def abort(self) -> None:
        """Makes the waits of `ranks` fail, now and until `reset`. Any thread may call it at any time."""
        for mailbox in self._mailboxes:
            mailbox.abort()

    def failures(self) -> list[Failure]:
        """The barriers of `ranks` that have failed so far. It does not wait for kernels that are running."""
        return [failure for mailbox in self._mailboxes for failure in mailbox.failures()]

    def check(self) -> None:
        """Raises `TeamError` if there are `failures`."""
        if failures := self.failures():
            raise TeamError(failures)

    def reset(self, *, epoch: int = 0) -> None:
        """Waits for all kernels, then clears failures and the abort flag. Every process must call it.

        All barriers start again at `epoch`, which a test can set just under 2^32. Captured graphs stay valid.
        """
        epoch = count(epoch, "the epoch", 0, 2**32 - 1)
        self._meet()
        addresses = [self._address(copy) for copy in self._signals.copies]
        for rank, mailbox in zip(self.ranks, self._mailboxes, strict=True):
            mailbox.clear()
            header = mailbox.address, self._timeout, self._signals.multicast
            parts = [fresh_signals(rank, addresses, self.barriers, header, epoch)]
            if self._signals.endpoints:
                parts.append(fresh_fabric(rank, self._signals.endpoints, self.barriers, epoch))
            self._fill(self._signals.copies[rank], np.concatenate(parts))
            if self._workspace is not None:
                self._workspace.turns[rank][:] = 0
        self._meet()

    def _member(self, rank: int) -> Member:
        number: Any = np.int32(rank)  # Its type is fixed, so that all ranks share one compiled kernel.
        signals, fabric = self._signals.copies[rank], (self.has_fabric, self.has_fabric_multicast)
        return Member(number, self.size, self.barriers, self.has_multicast, signals, *fabric)

    def _for_rank(self, value: Any, rank: int) -> Any:
        if type(value) in (tuple, list):
            return type(value)(self._for_rank(part, rank) for part in value)
        if isinstance(value, Team):
            raise TypeError("leave the team out of the arguments: the kernel's first parameter receives it")
        if isinstance(value, Symmetric):
            if value._team is not self._identity:
                raise ValueError("a symmetric array belongs to another team; make it with this team's zeros")
            return value._peers(rank)
        if isinstance(value, PerRank):
            if len(value._values) != len(self.ranks):
                raise ValueError(
                    f"a PerRank has {len(value._values)} values, but this process drives {len(self.ranks)} "
                    "ranks; give one for each of team.ranks"
                )
            return self._for_rank(value._values[self.ranks.index(rank)], rank)
        return value

    @abstractmethod
    def _allocate(self, size: int) -> Allocation:
        """`size` bytes on every rank. Those of `ranks` are zero. With `has_fabric`, they have endpoints."""

    @abstractmethod
    def _host_memory(self, size: int) -> tuple[Numbers, int]:
        """Bytes that the host and kernels can both reach, and their address in a kernel."""

    @abstractmethod
    def _view(self, data: Any, dtype: str) -> Any:
        """The elements that an array of bytes holds."""

    @abstractmethod
    def _address(self, array: Any) -> int:
        """Where kernels find an array."""

    @abstractmethod
    def _fill(self, array: Any, values: Numbers) -> None:
        """Copies from the host into an array of the same type and shape."""

    @abstractmethod
    def _meet(self) -> None:
        """Returns once every rank's queued work has ended."""

    @abstractmethod
    def _start(self, kernel: KernelFunction, grid: Grid, arguments: Sequence[Arguments]) -> Any:
        """Launches with the arguments of each of `ranks`."""
