"""A team in the simulator."""

import itertools
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tilewright import sim
from tilewright.distributed._endpoints import Endpoints
from tilewright.distributed._memory import Numbers
from tilewright.distributed._team import Allocation, Arguments, Team, count, nanoseconds
from tilewright.language import KernelFunction
from tilewright.language._jit.kernel import _USUAL_TARGET, Grid
from tilewright.runtime._arrays import host_array, numpy_dtype
from tilewright.runtime._simulation import prepare_simulation
from tilewright.sim._arguments import aligned

_FABRIC_TARGET = "sm_100a"
# Where an allocation starts in its endpoints. As on hardware, a kernel must not assume 0, or that they agree.
_OFFSET, _MULTICAST_OFFSET = 512, 256


class SimulatedTeam(Team):
    """Ranks that run together in the simulator, on numpy arrays. Times are simulated, and pass quickly.

    Data that ranks hand over without a release and an acquire raises `tw.sim.RaceError`.

    Args:
        size: The number of ranks.
        barriers: How many barriers there are.
        timeout: The seconds after which a wait fails, unless it has a timeout of its own.
        multicast: Whether to simulate hardware with multicast, on which barriers choose multimem.
        fabric: Whether the memory has logical endpoints; with `multicast`, a multicast one too. Kernels are
            then compiled for sm_100a.
        seed: Picks the schedule, as in `tw.sim.run`.
        delays: For some ranks, the seconds by which each launch starts late.
        unreachable: The ranks to which fabric operations fail, as does any multicast one.

    Attributes:
        seed: May be changed between launches.
        delays: Likewise.
        unreachable: Likewise.
    """

    __module__ = "tilewright.distributed"
    _resident_blocks = 4  # It holds as many as an H100 does, but fewer run faster.

    def __init__(
        self,
        size: int,
        *,
        barriers: int = 256,
        timeout: float = 10.0,
        multicast: bool = False,
        fabric: bool = False,
        seed: int = 0,
        delays: Mapping[int, float] | None = None,
        unreachable: Iterable[int] = (),
    ) -> None:
        if not isinstance(delays, Mapping | None):
            raise TypeError(f"delays is {delays!r}; map ranks to seconds, as in {{1: 0.5}}")
        self.seed, self.delays = seed, dict(delays or {})
        if not isinstance(unreachable, Iterable):
            raise TypeError(f"unreachable is {unreachable!r}; give a set of ranks, as in {{1}}")
        self.unreachable = set(unreachable)
        # An endpoint's number, modulo one more than the team's size, is its rank; the last is for all ranks.
        self._endpoints, self._numbers = weakref.WeakValueDictionary[int, Any](), itertools.count()
        self._multicast = bool(multicast)
        self._abort_time: int | None = None
        super().__init__(size, None, barriers, timeout, bool(fabric))

    def abort(self, *, after: float | None = None) -> None:
        """Sets the abort flag: now, or `after` so many seconds of the next launch, if it lasts so long."""
        if after is None:
            super().abort()
        else:
            self._abort_time = nanoseconds(after, "after")

    def _allocate(self, size: int) -> Allocation:
        start = _OFFSET * self.has_fabric
        wholes = [aligned(start + size) for _ in self.ranks]
        copies = [whole[start:] for whole in wholes]
        multicast = sim.Multicast(copies) if self._multicast else None
        allocation = Allocation(copies, sim.address(multicast) if multicast else 0, multicast)
        return self._bind(allocation, wholes) if self.has_fabric else allocation

    def _bind(self, allocation: Allocation, wholes: list[Numbers]) -> Allocation:
        numbers, bound = list(itertools.islice(self._numbers, self.size + 1)), list[Any](wholes)
        if self._multicast:
            bound.append(sim.Multicast([whole[_OFFSET - _MULTICAST_OFFSET :] for whole in wholes]))
        self._endpoints.update(zip(numbers, bound, strict=False))
        endpoints = Endpoints(
            numbers[:-1], _OFFSET, numbers[-1] if self._multicast else None, _MULTICAST_OFFSET
        )
        return allocation._replace(owner=(allocation.owner, bound), endpoints=endpoints)

    def _reachable(self) -> dict[int, Any]:
        lost = {count(rank, "an unreachable rank", 0, self.size - 1) for rank in self.unreachable}
        lost |= {self.size} if lost else set()
        return {key: bound for key, bound in self._endpoints.items() if key % (self.size + 1) not in lost}

    def _host_memory(self, size: int) -> tuple[Numbers, int]:
        memory = aligned(size)
        return memory, sim.address(memory)

    def _view(self, data: Any, dtype: str) -> Any:
        return data.view(numpy_dtype(dtype))

    def _address(self, array: Any) -> int:
        return sim.address(array)

    def _fill(self, array: Any, values: Numbers) -> None:
        array[...] = values

    def _meet(self) -> None:
        """Nothing runs between launches."""

    def _start(self, kernel: KernelFunction, grid: Grid, arguments: Sequence[Arguments]) -> list[sim.Report]:
        starts = {
            count(rank, "a delayed rank", 0, self.size - 1): nanoseconds(delay, "a delay")
            for rank, delay in self.delays.items()
        }
        ranks = []
        for rank, (args, keywords) in enumerate(arguments):
            launch = kernel._launch(args, keywords, host_array)
            compiled = launch.variant(_FABRIC_TARGET if self.has_fabric else _USUAL_TARGET).kernel
            blocks = launch.grid(grid)
            ptx, values, options = prepare_simulation(compiled, blocks, launch.inputs)
            options["start_ns"] = starts.get(rank, 0)
            ranks.append(sim.Rank(ptx, blocks, values, **options))
        time, self._abort_time = self._abort_time, None
        host, endpoints = [] if time is None else [(time, self.abort)], self._reachable()
        try:
            return sim.run_ranks(ranks, host=host, endpoints=endpoints, seed=self.seed)
        except sim.SimulationError:
            if not self.failures():  # The ranks stopped at different epochs, and nothing else would say so.
                self.reset()
            raise
