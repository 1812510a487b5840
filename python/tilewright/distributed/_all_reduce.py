"""All-reduce: the checks, the workspace and the division of the work."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tilewright.distributed import _reduce_kernel
from tilewright.distributed._gpu import GpuTeam, TorchTeam, world
from tilewright.distributed._reduce_kernel import SLOT_BYTES, TILE_BYTES
from tilewright.distributed._simulated import SimulatedTeam
from tilewright.distributed._team import Team, dtype_name
from tilewright.language._collective.team import TRANSPORTS
from tilewright.runtime._arrays import host_array, is_array, note_write
from tilewright.runtime._gpu import _torch

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_DTYPES = frozenset([*_FLOATS, *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))])
_SHOTS = {"one_shot": 1, "two_shot": 2}
_LARGEST_ONE_SHOT = 256 << 10  # Bytes. An estimate: about here, with 8 ranks, the traffic costs a barrier.
_MOST_BLOCKS = 64
_WIDTH_STEP = 128  # Elements, so that pieces start on cache lines.


class _Workspace:
    """The slots that `_reduce_kernel.Exchange` describes, their addresses, and each block's turn."""

    def __init__(self, team: Team) -> None:
        self.blocks = min(_MOST_BLOCKS, team._resident_blocks, team.barriers)
        self.slots = team.zeros(self.blocks * 2 * team.size * SLOT_BYTES, "uint8")
        self.turns = team.zeros(self.blocks, "int32")
        self.addresses = team.zeros(team.size, "int64")
        table = np.array([team._address(self.slots[rank]) for rank in range(team.size)], np.int64)
        for rank in team.ranks:
            team._fill(self.addresses[rank], table)


@functools.cache
def _team_of(group: Any) -> TorchTeam:
    return TorchTeam(group)


def default_team() -> TorchTeam:
    """The team of the world that `all_reduce` uses if it is given none, to check, abort or reset.

    The first call of either function makes it, so every process must make that call.
    """
    return _team_of(world())


def all_reduce(
    x: Any, team: Team | None = None, *, out: Any = None, algorithm: str = "auto", transport: str = "auto"
) -> Any:
    """Sums a tensor over the ranks of a team. Every rank gets the same bits.

    Terms are added in the order of the ranks. float16 and bfloat16 are added in float32 and rounded once,
    and integers wrap. All ranks must pass the same shape, dtype and algorithm.

    On a GPU it queues one kernel on the current stream. That uses the team's first 64 barriers, so it must
    not overlap other kernels that do. After a first call, a CUDA graph can capture it. If a barrier fails,
    the elements that were not summed are NaN (0 for integers), and `team.check()` and the next call raise.

    Args:
        x: This rank's CUDA tensor. For a `LocalTeam` or a `SimulatedTeam`, a list with one for each rank.
        team: By default `default_team()`, which the first call makes.
        out: Where the sum goes: contiguous, and like `x`, which it may be. By default a new tensor.
        algorithm: "one_shot" has one barrier, and "two_shot" has two and moves less. "auto" takes the first
            for up to 256 KiB. Both give the same bits.
        transport: That of its barriers, as for `Member.barrier`. The data always goes by ordinary stores.

    Returns:
        The sum, or a list with each rank's.

    Raises:
        TypeError: An argument is no array, or its dtype cannot be summed.
        ValueError: Shapes, dtypes or devices differ.
        TeamError: A barrier is known to have failed.
    """
    if algorithm not in ("auto", *_SHOTS):
        raise ValueError(f"algorithm is {algorithm!r}; choose 'auto', 'one_shot' or 'two_shot'")
    if team is None:
        team = default_team()
    elif not isinstance(team, Team):
        raise TypeError(f"team is {team!r}; pass a team, such as tw.distributed.TorchTeam(group)")
    _check_transport(team, transport)
    team.check()
    terms = _arrays(team, x, "x")
    sums = [_empty_like(term) for term in terms] if out is None else _arrays(team, out, "out")
    _check(terms, sums)
    for total in out if isinstance(out, list | tuple) else [out]:
        note_write(total)
    if terms[0].nbytes:
        shots = _SHOTS.get(algorithm) or (1 if terms[0].nbytes <= _LARGEST_ONE_SHOT else 2)
        _launch(
            team, [_flat(term) for term in terms], [total.reshape(-1) for total in sums], shots, transport
        )
    if isinstance(team, SimulatedTeam):
        team.check()
    return sums[0] if isinstance(team, TorchTeam) else sums


def simulate_all_reduce(
    arrays: Iterable[Any], *, algorithm: str = "auto", transport: str = "unicast", seed: int = 0
) -> list[Any]:
    """Runs the kernel of `all_reduce` in the simulator, with one array a rank, and returns one sum a rank.

    `transport` is "unicast", "multimem", "fabric" or "fabric_multimem", and `seed` picks the schedule.

    >>> simulate_all_reduce([np.arange(3), np.arange(3) * 10])
    [array([ 0, 11, 22]), array([ 0, 11, 22])]
    """
    if transport not in TRANSPORTS[1:]:
        raise ValueError(f"transport is {transport!r}; choose {' or '.join(map(repr, TRANSPORTS[1:]))}")
    terms = [np.asarray(term) if isinstance(term, np.generic) else term for term in arrays]
    if not terms:
        raise ValueError("there are no arrays; give one for each rank")
    multicast, fabric = "multimem" in transport, "fabric" in transport
    team = SimulatedTeam(len(terms), barriers=_MOST_BLOCKS, multicast=multicast, fabric=fabric, seed=seed)
    return list(all_reduce(terms, team, algorithm=algorithm, transport=transport))


def _check_transport(team: Team, transport: str) -> None:
    has = True, True, team.has_multicast, team.has_fabric, team.has_fabric_multicast
    if transport not in (offered := list(itertools.compress(TRANSPORTS, has))):
        raise ValueError(
            f"transport is {transport!r}; on {team}, choose from {', '.join(map(repr, offered))}"
        )


def _arrays(team: Team, given: Any, name: str) -> list[Any]:
    """One array for each rank of this process, in the memory that the team runs on."""
    if isinstance(team, TorchTeam):
        return [_array(team, given, name)]
    if not isinstance(given, list | tuple) or len(given) != team.size:
        raise ValueError(f"{name} must be a list of {team.size} arrays, one for each rank of {team}")
    return [_array(team, value, f"{name}[{rank}]") for rank, value in enumerate(given)]


def _array(team: Team, value: Any, name: str) -> Any:
    if not is_array(value):
        raise TypeError(f"{name} must be an array, but is a {type(value).__name__}")
    if isinstance(team, GpuTeam):
        if not isinstance(value, _torch().Tensor) or value.device != team._device:
            raise ValueError(
                f"{name} must be a tensor on {team._device}, the team's GPU; for numpy arrays, use "
                "simulate_all_reduce"
            )
    else:
        try:
            value = np.asarray(host_array(value).data)
        except ValueError as error:
            raise ValueError(f"{name} {error}") from None
    if dtype_name(value.dtype) not in _DTYPES:
        raise TypeError(
            f"{name} has the dtype {value.dtype}; convert it to integers or to {', '.join(_FLOATS)}"
        )
    return value


def _is_contiguous(array: Any) -> bool:
    return bool(array.flags.c_contiguous if isinstance(array, np.ndarray) else array.is_contiguous())


def _empty_like(array: Any) -> Any:
    return (
        np.empty(array.shape, array.dtype) if isinstance(array, np.ndarray) else array.new_empty(array.shape)
    )


def _flat(array: Any) -> Any:
    return array.ravel() if isinstance(array, np.ndarray) else array.contiguous().view(-1)


def _start_of(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr())


def _overlap(total: Any, array: Any) -> bool:
    """Whether a sum shares bytes with an array of its size. One that is not contiguous is copied first."""
    return _is_contiguous(array) and abs(_start_of(array) - _start_of(total)) < total.nbytes


def _check(terms: Sequence[Any], sums: Sequence[Any]) -> None:
    first = terms[0]
    for name, arrays in (("x", terms), ("out", sums)):
        for rank, array in enumerate(arrays):
            if array.shape != first.shape or array.dtype != first.dtype:
                raise ValueError(
                    f"{name}{f' of rank {rank}' * (len(terms) > 1)} is {array.dtype} {list(array.shape)}, "
                    f"but the first x is {first.dtype} {list(first.shape)}; give all one dtype and shape"
                )
    for term, total in zip(terms, sums, strict=True):
        if not _is_contiguous(total):
            raise ValueError("out is not contiguous; leave it out, and copy the result")
        if _overlap(total, term) and _start_of(term) != _start_of(total):
            raise ValueError("out overlaps a part of x; pass x itself, or memory apart from it")
        if isinstance(total, np.ndarray) and not total.flags.writeable:
            raise ValueError("out is read-only; pass a copy, or leave it out")
    for (rank, total), (other, arrays) in itertools.product(
        enumerate(sums), enumerate(zip(terms, sums, strict=True))
    ):
        if rank != other and any(_overlap(total, array) for array in arrays):
            raise ValueError(f"out of rank {rank} overlaps an array of rank {other}; give each rank its own")


def _launch(team: Team, terms: Sequence[Any], sums: Sequence[Any], shots: int, transport: str) -> None:
    if team._workspace is None:
        team._workspace = _Workspace(team)
    workspace = team._workspace

    # Take as many blocks as have a tile of each piece, and make their steps equally wide.
    itemsize = terms[0].itemsize
    length = -(-terms[0].shape[0] // (1 if shots == 1 else team.size))
    blocks = min(workspace.blocks, -(-length * itemsize // TILE_BYTES))
    steps = -(-length * itemsize // (blocks * SLOT_BYTES))
    width = -(-length // (blocks * steps * _WIDTH_STEP)) * _WIDTH_STEP

    features = team.has_multicast, team.has_fabric, team.has_fabric_multicast
    constants = team.size, team.barriers, *features, transport, shots
    arguments = []
    for rank, term, total in zip(team.ranks, terms, sums, strict=True):
        memory = workspace.addresses[rank], workspace.turns[rank], team._signals.copies[rank]
        arguments.append(((term, total, width, *memory, rank, *constants), dict[str, Any]()))
    team._start(_reduce_kernel.all_reduce, blocks, arguments)
