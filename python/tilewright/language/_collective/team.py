"""A kernel's view of a team of GPUs. These names are public as `tw.distributed.NAME`."""

from dataclasses import dataclass
from typing import Any, Self

from tilewright.language._collective.peers import FABRIC_UNIT, Peers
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
from tilewright.language._tiles.shared import SharedBuffer, _row_major, shared
from tilewright.language._tiles.tensor import Tensor
from tilewright.language._tiles.tile import Index, Tile

LONGEST_TIMEOUT = 1e9  # Seconds. As nanoseconds, this fits an int64.
NEVER = 2**63 - 1  # As a timeout in the IR.
_SCRATCH_ELEMENTS = 4  # Of int64, for each group that sends through the fabric.
_GROUPS = ("block", "role", "warp", "thread")
TRANSPORTS = ("auto", "unicast", "multimem", "fabric", "fabric_multimem")


@dataclass(frozen=True)
class Member:
    """One rank of a team: the first argument of a kernel that the team launches.

    Attributes:
        rank: This rank's number, as a run-time int32.
        size: The number of ranks, as a Python integer.
        barriers: The number of barriers.
        has_multicast: Whether the team's memory has multicast addresses.
        has_fabric: Whether the team has logical endpoints, for the transport "fabric" and for puts.
        has_fabric_multicast: Whether it has a multicast endpoint too, for "fabric_multimem".
    """

    rank: Tile
    size: constexpr[int]
    barriers: constexpr[int]
    has_multicast: constexpr[bool]
    _signals: Tensor
    has_fabric: constexpr[bool] = False
    has_fabric_multicast: constexpr[bool] = False

    def barrier(self, index: Index, *, group: str | None = None, transport: str = "auto") -> "Barrier":
        """Opens one of the team's barriers. Use the result in a `with` statement, which closes it.

        Args:
            index: Which barrier. It joins one group on each rank; no other may have it open meanwhile.
            group: "block" or "role" for all threads here, which is the default. With "warp" or "thread",
                each one that gets here is a group, and needs an index of its own.
            transport: "unicast", "multimem", or "auto" for multimem where the hardware has it. "fabric" and
                "fabric_multimem" signal through logical endpoints, on sm_100a. All ranks must choose alike.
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
    "async" for TMA, "alias" for multicast addresses, or "fabric" for puts. The arrival and the wait each hold
    half of a fabric fence, so give both the same pair.

    Attributes:
        status: `PASSED`, `PENDING`, or one of the failures `TIMED_OUT`, `ABORTED`, `NO_SUCH_INDEX` and
            `FABRIC_FAILED`, as a run-time int32 that is the same in all threads of the group. A barrier that
            has failed signals nothing more, and its waits return at once, until the host resets the team.
    """

    __module__ = "tilewright.distributed"
    PASSED, TIMED_OUT, ABORTED, NO_SUCH_INDEX, FABRIC_FAILED, PENDING = range(6)

    def __init__(self, member: Member, index: Index, group: str | None, transport: str) -> None:
        """Private."""
        group, transport = _group(group), _transport(member, transport)
        spelled = f"{member.size}, {group}, {transport}"
        scratch = _scratch(group) if transport.startswith("fabric") else None
        opening = op(
            ods.hopper.team_open,
            [member._signals.ptr, _index(index, member.barriers), scratch],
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

    def _check_open(self, name: str) -> None:
        if self._is_closed is True:
            raise KernelError(f"{name} comes after the barrier was closed; move it up, or open it again")

    def _step(self, name: str, *, follows_arrival: bool) -> None:
        self._check_open(name)
        if self._has_arrived is (not follows_arrival):
            raise KernelError(
                f"{name} has no arrival before it; call arrive first, or use sync"
                if follows_arrival
                else f"{name} follows an arrival that has had no wait; call wait first"
            )
        self._has_arrived = name == "arrive"

    def _waiting(self, name: ir.Name, seconds: Any, cycles: Any, **fields: Any) -> Tile:
        if seconds is not None and cycles is not None:
            raise KernelError("this wait has both timeout and timeout_cycles; give one of them")
        limit = _nanoseconds(seconds) if cycles is None else _cycles(cycles)
        results = [self._opened._type, integer_type(32)]
        return self._take(op(name, [self._opened, limit], results, cycles=cycles is not None, **fields))

    def put(self, source: Tile | SharedBuffer, array: Peers, rank: Index | str, at: Index = 0) -> None:
        """Sends a tile or a row-major buffer through the fabric, to consecutive elements of an array.

        The barrier needs a fabric transport, and the block or the role as its group. The source is free again
        on return. The next arrival waits for the write: name `producer="fabric"` there and at the wait. A put
        that fails makes the status `FABRIC_FAILED`.

        Args:
            source: A multiple of 16 bytes. What lies past the array's end is dropped.
            array: Where it goes.
            rank: Whose copy, or "all" for one multicast. A run-time rank outside the team gets nothing.
            at: The first element, counted in row-major order. A multiple of 16 bytes, or the put fails.
        """
        self._check_open("put")
        if not isinstance(array, Peers):
            raise KernelError(
                f"a put goes to a symmetric array, but got {describe(array)}; write put(source, x, rank)"
            )
        if isinstance(rank, str) and rank != "all":
            raise KernelError(f"the rank is {rank!r}; give a number, or 'all'")
        buffer = _staged(source, array.local.dtype)
        place = array._destination(None if isinstance(rank, str) else rank, at, buffer.nbytes)
        op(ods.hopper.team_put, [self._opened, buffer, *place], multimem=isinstance(rank, str))

    def arrive(self, order: str = "release", *, producer: str = "generic", consumer: str = "generic") -> None:
        """Tells every rank that this group has arrived, and goes on. `wait` must follow."""
        self._step("arrive", follows_arrival=False)
        op(ods.hopper.team_arrive, [self._opened], **_ordering(order, producer, consumer))

    def wait(
        self,
        order: str = "acquire",
        *,
        producer: str = "generic",
        consumer: str = "generic",
        timeout: float | Tile | None = None,
        timeout_cycles: float | Tile | None = None,
        may_retry: bool = False,
    ) -> Tile:
        """Waits for every rank's arrival, and returns `status`.

        It fails after `timeout` seconds or `timeout_cycles` clock cycles, by default the team's timeout, or
        once the host aborts. `math.inf` never runs out. With `may_retry`, running out of time is no failure
        yet: the status is `PENDING`, and `retry` can go on waiting.
        """
        self._step("wait", follows_arrival=True)
        fields = _ordering(order, producer, consumer) | _retrying(may_retry)
        return self._waiting(ods.hopper.team_wait, timeout, timeout_cycles, **fields)

    def sync(
        self,
        order: str = "acq_rel",
        *,
        producer: str = "generic",
        consumer: str = "generic",
        timeout: float | Tile | None = None,
        timeout_cycles: float | Tile | None = None,
        may_retry: bool = False,
    ) -> Tile:
        """`arrive` and then `wait`, each with its half of the order. Returns `status`."""
        self._step("sync", follows_arrival=False)
        fields = _ordering(order, producer, consumer) | _retrying(may_retry)
        return self._waiting(ods.hopper.team_sync, timeout, timeout_cycles, **fields)

    def retry(
        self,
        order: str = "acquire",
        *,
        producer: str = "generic",
        consumer: str = "generic",
        timeout: float | Tile | None = None,
        timeout_cycles: float | Tile | None = None,
        may_retry: bool = False,
    ) -> Tile:
        """Goes on with a wait that is `PENDING`, and returns `status`. The arguments are those of `wait`.

        With any other status it returns at once. A pending wait that is not retried becomes `TIMED_OUT` at
        the next wait, or when the barrier is closed.
        """
        self._step("retry", follows_arrival=False)
        fields = _ordering(order, producer, consumer) | _retrying(may_retry)
        return self._waiting(ods.hopper.team_wait, timeout, timeout_cycles, again=True, **fields)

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


def _ordering(order: str, producer: str, consumer: str) -> dict[str, Any]:
    proxies = {"producer": producer, "consumer": consumer}
    fields = {side: choice(f"the {side}", proxy, ods.Proxy) for side, proxy in proxies.items()}
    return {"order": choice("the order", order or "", ods.MemoryOrder), **fields}


def _retrying(may_retry: Any) -> dict[str, Any]:
    if not isinstance(may_retry, bool):
        raise KernelError(f"may_retry is {describe(may_retry)}; give True or False, at compile time")
    return {"may_retry": may_retry}


def _scratch(group: str) -> SharedBuffer:
    warps = current().scope.num_warps
    groups = {"scope": 1, "warp": warps, "thread": 32 * warps}[group]
    return shared((groups * _SCRATCH_ELEMENTS,), types.int64, layout=_row_major(1))


def _staged(source: Any, dtype: types.DType) -> SharedBuffer:
    """The source of a put, in shared memory. A tile is converted, as for a store."""
    if isinstance(source, Tile) and source.shape:
        tile, source = source, shared(source.shape, dtype, layout=_row_major(len(source.shape)))
        source.store(tile)
    if not isinstance(source, SharedBuffer):
        raise KernelError(f"a put sends a tile or a buffer, but got {describe(source)}")
    if source.dtype != dtype:
        raise KernelError(f"this put sends {source} to an array of {dtype}; give both one dtype")
    if source.nbytes % FABRIC_UNIT:
        raise KernelError(
            f"this put sends {source.nbytes} bytes, but the fabric moves units of {FABRIC_UNIT}; send a "
            f"multiple of {FABRIC_UNIT // dtype.itemsize} elements"
        )
    return source._one()


def _group(group: str | None) -> str:
    check_choice("the group", group, _GROUPS)
    here = "role" if _open_role() else "block"
    if group in ("warp", "thread"):
        return group
    if group not in (None, here):
        raise KernelError(f"the group is '{group}', but a {here} runs this code; write group='{here}'")
    return "scope"


def _transport(member: Member, transport: str) -> str:
    check_choice("the transport", transport or "", TRANSPORTS)
    if transport == "auto":
        is_supported = member.has_multicast and current().target not in ("sm_80", "sm_89")
        return "multimem" if is_supported else "unicast"
    if transport == "multimem" and not member.has_multicast:
        raise KernelError(
            "the multimem transport needs multicast addresses, which this team lacks (they take several GPUs "
            "on an NVSwitch); use transport='auto'"
        )
    if transport.startswith("fabric") and not member.has_fabric:
        raise KernelError(
            f"the {transport} transport needs logical endpoints, which this team lacks; make it with "
            "endpoints=, or with fabric=True if it is simulated"
        )
    if transport == "fabric_multimem" and not member.has_fabric_multicast:
        raise KernelError(
            "the fabric_multimem transport needs a multicast endpoint, which this team lacks; use "
            "transport='fabric', or give the team one (multicast=True if it is simulated)"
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
        seconds = cast(seconds, types.float32)
        return where(seconds > LONGEST_TIMEOUT, cast(NEVER, types.int64), cast(seconds * 1e9, types.int64))
    if isinstance(seconds, Tile) or not seconds >= 0:
        raise KernelError(f"the timeout is {describe(seconds)}; give one number of seconds, from 0")
    return cast(NEVER if seconds > LONGEST_TIMEOUT else round(seconds * 1e9), types.int64)


def _cycles(timeout: Any) -> Tile:
    cycles = operand(timeout)
    if isinstance(cycles, Tile) and not cycles.shape and cycles.dtype.kind == "float":
        cycles = cast(cycles, types.float32)
        return where(cycles >= float(NEVER), cast(NEVER, types.int64), cast(cycles, types.int64))
    if isinstance(cycles, Tile):
        cycles = as_integer(cycles, "timeout_cycles")
        is_wide = isinstance(cycles, Tile) and cycles.dtype == types.uint64
        return cast(clamp(cycles, 0, NEVER) if is_wide else cycles, types.int64)
    if not cycles >= 0:
        raise KernelError(f"timeout_cycles is {cycles}; give a number of cycles, from 0")
    return cast(round(min(cycles, NEVER)), types.int64)
