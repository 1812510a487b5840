"""A kernel's view of a team of GPUs. These names are public as `tw.distributed.NAME`."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from tilewright.language._collective.roles import _open_role
from tilewright.language._core import answers, ir, ods
from tilewright.language._core import dtypes as types
from tilewright.language._core.dtypes import constexpr
from tilewright.language._core.trace import (
    KernelError,
    Value,
    check_choice,
    choice,
    current,
    integer_type,
    op,
)
from tilewright.language._tiles.arithmetic import clamp, where
from tilewright.language._tiles.convert import as_integer, cast, describe, operand
from tilewright.language._tiles.memory import WIDEST, multiple_of
from tilewright.language._tiles.tensor import Tensor
from tilewright.language._tiles.tile import Index, Tile

LONGEST_TIMEOUT = 1e9  # Seconds. As nanoseconds, this fits an int64.
_GROUPS = ("block", "role", "warp", "thread")
_TRANSPORTS = ("auto", "unicast", "multimem")


@dataclass(frozen=True)
class Member:
    """One rank of a team: the first argument of a kernel that the team launches.

    Attributes:
        rank: This rank's number, as a run-time int32.
        size: The number of ranks, as a Python integer.
        barriers: The number of barriers.
        has_multicast: Whether the team's memory has multicast addresses.
    """

    rank: Tile
    size: constexpr[int]
    barriers: constexpr[int]
    has_multicast: constexpr[bool]
    _signals: Tensor

    def barrier(self, index: Index, *, group: str | None = None, transport: str = "auto") -> "Barrier":
        """Opens one of the team's barriers. Use the result in a `with` statement, which closes it.

        Args:
            index: Which barrier. It joins one group on each rank; no other may have it open meanwhile.
            group: "block" or "role" for all threads here, which is the default. With "warp" or "thread",
                each one that gets here is a group, and needs an index of its own.
            transport: "unicast", "multimem", or "auto" for multimem where the hardware has it. All ranks
                must choose alike.
        """
        return Barrier(self, index, group, transport)


class _Opened(Value):
    """An open barrier at one epoch."""

    def __repr__(self) -> str:
        return "a team's barrier"


class Barrier:
    """An open barrier over a team, from `Member.barrier`. Every thread of its group must make each call.

    An order is "relaxed", "release", "acquire" or "acq_rel", at system scope, and covers the whole group.
    A proxy is how data was written (`producer`) or will be read (`consumer`), beside ordinary accesses:
    "async" for TMA, or "alias" for multicast addresses.

    Attributes:
        status: `PASSED`, `TIMED_OUT`, `ABORTED` or `NO_SUCH_INDEX`, as a run-time int32 that is the same in
            all threads of the group. A barrier that has failed signals nothing more, and its waits return at
            once, until the host resets the team.
    """

    __module__ = "tilewright.distributed"
    PASSED, TIMED_OUT, ABORTED, NO_SUCH_INDEX = range(4)

    def __init__(self, member: Member, index: Index, group: str | None, transport: str) -> None:
        """Private."""
        spelled = f"{member.size}, {_group(group)}, {_transport(member, transport)}"
        opening = op(
            ods.hopper.team_open,
            [member._signals.ptr, _index(index, member.barriers)],
            [answers.checked_type(f"!hopper.team_barrier<{spelled}>"), integer_type(32)],
            barriers=member.barriers,
        )
        self._take(opening)
        # Control flow turns a flag into a run-time value if it differs between paths; it is then unchecked.
        self._has_arrived: bool | Tile = False
        self._is_closed: bool | Tile = False

    def _take(self, made: ir.Operation) -> Tile:
        self._opened, self.status = _Opened(made.results[0]), Tile(made.results[1], types.int32)
        return self.status

    def _step(self, name: str, *, follows_arrival: bool) -> None:
        if self._is_closed is True:
            raise KernelError(f"{name} comes after the barrier was closed; move it up, or open it again")
        if self._has_arrived is (not follows_arrival):
            raise KernelError(
                f"{name} has no arrival before it; call arrive first, or use sync"
                if follows_arrival
                else f"{name} follows an arrival that has had no wait; call wait first"
            )
        self._has_arrived = name == "arrive"

    def _waiting(self, name: ir.Name, order: str, timeout: Any, **proxies: str) -> Tile:
        results, fields = [self._opened._type, integer_type(32)], _ordering(order, **proxies)
        return self._take(op(name, [self._opened, _nanoseconds(timeout)], results, **fields))

    def arrive(self, order: str = "release", *, producer: str = "generic") -> None:
        """Tells every rank that this group has arrived, and goes on. `wait` must follow."""
        self._step("arrive", follows_arrival=False)
        op(ods.hopper.team_arrive, [self._opened], **_ordering(order, producer=producer))

    def wait(
        self, order: str = "acquire", *, consumer: str = "generic", timeout: float | Tile | None = None
    ) -> Tile:
        """Waits for every rank's arrival, and returns `status`.

        It fails after `timeout` seconds, by default the team's, or once the host aborts.
        """
        self._step("wait", follows_arrival=True)
        return self._waiting(ods.hopper.team_wait, order, timeout, consumer=consumer)

    def sync(
        self,
        order: str = "acq_rel",
        *,
        producer: str = "generic",
        consumer: str = "generic",
        timeout: float | Tile | None = None,
    ) -> Tile:
        """`arrive` and then `wait`, each with its half of the order. Returns `status`."""
        self._step("sync", follows_arrival=False)
        return self._waiting(ods.hopper.team_sync, order, timeout, producer=producer, consumer=consumer)

    def close(self) -> None:
        """Writes the epoch back, for whoever opens this barrier next."""
        self._step("close", follows_arrival=False)
        self._is_closed = True
        op(ods.hopper.team_close, [self._opened])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        if kind is None:
            self.close()


def _ordering(order: str, **proxies: str) -> dict[str, Any]:
    fields = {side: choice(f"the {side}", proxy, ods.Proxy) for side, proxy in proxies.items()}
    return {"order": choice("the order", order or "", ods.MemoryOrder), **fields}


def _group(group: str | None) -> str:
    check_choice("the group", group, _GROUPS)
    here = "role" if _open_role() else "block"
    if group in ("warp", "thread"):
        return group
    if group not in (None, here):
        raise KernelError(f"the group is '{group}', but a {here} runs this code; write group='{here}'")
    return "scope"


def _transport(member: Member, transport: str) -> str:
    check_choice("the transport", transport or "", _TRANSPORTS)
    if transport == "auto":
        is_supported = member.has_multicast and current().target not in ("sm_80", "sm_89")
        return "multimem" if is_supported else "unicast"
    if transport == "multimem" and not member.has_multicast:
        raise KernelError(
            "the multimem transport needs multicast addresses, which this team lacks (they take several GPUs "
            "on an NVSwitch); use transport='auto'"
        )
    return transport


def _index(index: Index, barriers: int) -> Tile:
    number = as_integer(index, "a barrier's index")
    if isinstance(number, int) and not 0 <= number < barriers:
        raise KernelError(
            f"there is no barrier {number}: the team has 0 to {barriers - 1}; choose one of those, or make "
            "the team with more barriers"
        )
    if isinstance(number, Tile) and number.dtype.bits == 64:  # It must not wrap into range.
        number = clamp(cast(number, types.int64), -1, types.int32.max)
    return cast(number, types.int32)


def _nanoseconds(timeout: Any) -> Tile | None:
    if timeout is None:
        return None
    seconds = operand(timeout)
    if isinstance(seconds, Tile) and not seconds.shape:
        return cast(cast(seconds, types.float32) * 1e9, types.int64)
    if isinstance(seconds, Tile) or not seconds >= 0:
        raise KernelError(f"the timeout is {describe(seconds)}; give one number of seconds, from 0")
    return cast(round(min(seconds, LONGEST_TIMEOUT) * 1e9), types.int64)


@dataclass(frozen=True)
class Peers:
    """A symmetric array as a kernel receives it: `x[rank]` is the tensor on that rank.

    A run-time rank outside the team gives a tensor with no elements. TMA needs a rank that is known at
    compile time, or `local`.

    Attributes:
        local: The tensor on this rank.
    """

    local: Tensor
    _copies: tuple[Tensor, ...]
    _multicast: Tile | None
    _remedy = "pick a rank's tensor, as in x.local or x[rank]"

    def __getitem__(self, rank: Index) -> Tensor:
        number, size = as_integer(rank, "a rank"), len(self._copies)
        if isinstance(number, int):
            if not 0 <= number < size:
                raise KernelError(f"there is no rank {number}; the team has 0 to {size - 1}")
            return self._copies[number]
        pointer = self._copies[0].ptr
        for other in range(1, size):
            pointer = where(number == other, self._copies[other].ptr, pointer)
        tensor = self._at(pointer)
        tensor._valid = (number >= 0) & (number < size)
        return tensor

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._copies)

    def __repr__(self) -> str:
        return "a symmetric array"

    @property
    def multicast(self) -> Tile:
        """The pointer that stands for the array on all ranks. Only `multimem` instructions may use it."""
        if self._multicast is None:
            raise KernelError("this array has no multicast address; test team.has_multicast first")
        return multiple_of(cast(self._multicast, types.pointer(self.local.dtype)), WIDEST)

    def _at(self, pointer: Tile) -> Tensor:
        root = self.local._root._replace(pointer=multiple_of(pointer, WIDEST), parameter=None)
        return copy.copy(self.local)._view_all(root)
