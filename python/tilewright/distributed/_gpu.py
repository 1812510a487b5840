"""Teams on real GPUs: one process for each under torch.distributed, or all ranks on one GPU."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from tilewright.distributed._endpoints import Binder, bind
from tilewright.distributed._memory import Numbers
from tilewright.distributed._team import Allocation, Arguments, Team, count
from tilewright.language import KernelFunction
from tilewright.language._jit.kernel import Grid
from tilewright.runtime._gpu import _torch

_MOST_LOCAL_RANKS = 8  # CUDA has this many queues by default. More streams would wait for each other.


class GpuTeam(Team):
    """A team whose ranks in this process are on the current GPU."""

    def __init__(
        self, size: int, rank: int | None, barriers: int, timeout: float, endpoints: Binder | None
    ) -> None:
        if endpoints is not None and not callable(endpoints):
            raise TypeError(
                f"endpoints is {endpoints!r}; give a function that binds the copies of an allocation, and "
                "returns their tw.distributed.Endpoints"
            )
        self._binder = endpoints
        torch = _torch()
        self._device = torch.device("cuda", torch.cuda.current_device())
        multiprocessors = torch.cuda.get_device_properties(self._device).multi_processor_count
        self._resident_blocks = max(multiprocessors // (size if rank is None else 1), 1)
        super().__init__(size, rank, barriers, timeout, endpoints is not None)

    def _allocate(self, size: int) -> Allocation:
        if _torch().cuda.is_current_stream_capturing():
            raise RuntimeError(
                "a team cannot allocate while a CUDA graph is captured; make the team and its arrays, and "
                "call all_reduce once, before the capture"
            )
        # The memory outlives the call, and a tensor made in inference mode cannot be written outside it.
        with _torch().inference_mode(False):
            allocation = self._new_memory(size)
        if self._binder is None:
            return allocation
        return allocation._replace(endpoints=bind(self._binder, allocation.copies))

    @abstractmethod
    def _new_memory(self, size: int) -> Allocation:
        """See `Team._allocate`."""

    def _host_memory(self, size: int) -> tuple[Numbers, int]:
        # With unified addressing, page-locked memory has the same address on the GPU.
        memory = _torch().zeros(size, dtype=_torch().uint8, device="cpu", pin_memory=True)
        return memory.numpy(), memory.data_ptr()

    def _view(self, data: Any, dtype: str) -> Any:
        with _torch().inference_mode(False):  # There, a view of another dtype is an inference tensor too.
            return data.view(getattr(_torch(), dtype))

    def _address(self, array: Any) -> int:
        return int(array.data_ptr())

    def _fill(self, array: Any, values: Numbers) -> None:
        array.copy_(_torch().from_numpy(values))

    def _meet(self) -> None:
        _torch().cuda.synchronize(self._device)


class TorchTeam(GpuTeam):
    """One rank for each process of a torch.distributed group, on its symmetric memory.

    Every process of the group must make it, after `torch.cuda.set_device` and `init_process_group`.

    Args:
        group: The process group; by default the world. Its GPUs must be able to reach each other's memory.
        barriers: How many barriers there are.
        timeout: The seconds after which a wait fails, unless it has a timeout of its own.
        endpoints: For the fabric: a function that the team calls with every rank's copy of each allocation,
            as tensors of bytes. It binds them to logical endpoints, and returns their `Endpoints`.

    Attributes:
        rank: This process's rank in the group.
    """

    __module__ = "tilewright.distributed"

    def __init__(
        self,
        group: Any = None,
        *,
        barriers: int = 256,
        timeout: float = 600.0,
        endpoints: Binder | None = None,
    ) -> None:
        self._group = world() if group is None else group
        if not isinstance(self._group, _torch().distributed.ProcessGroup):
            raise TypeError(f"group must be a process group that this process is in, but is {group!r}")
        self.rank: int = self._group.rank()
        super().__init__(self._group.size(), self.rank, barriers, timeout, endpoints)

    def _new_memory(self, size: int) -> Allocation:
        from torch.distributed import _symmetric_memory

        byte = _torch().uint8
        own = _symmetric_memory.empty(size, dtype=byte, device=self._device)
        handle = _symmetric_memory.rendezvous(own, self._group)
        own.zero_()
        # torch may place a tensor inside a larger block, and its releases differ on whether pointers
        # account for that. Ours shows it for the peers' too; for the multicast pointer nothing does.
        offset = own.data_ptr() - handle.buffer_ptrs[self.rank]
        copies = [
            own if peer == self.rank else handle.get_buffer(peer, (size,), byte, offset)
            for peer in range(self.size)
        ]
        return Allocation(copies, 0 if offset else handle.multicast_ptr, handle)

    def _meet(self) -> None:
        super()._meet()
        distributed = _torch().distributed
        is_nccl = distributed.get_backend(self._group) == "nccl"
        distributed.barrier(self._group, device_ids=[self._device.index] if is_nccl else None)
        super()._meet()

    def _start(self, kernel: KernelFunction, grid: Grid, arguments: Sequence[Arguments]) -> None:
        [(args, keywords)] = arguments
        kernel[grid](*args, **keywords)


def world() -> Any:
    """torch's default process group."""
    distributed = _torch().distributed
    if not distributed.is_available() or not distributed.is_initialized():
        raise RuntimeError(
            "there is no process group; start the program with torchrun, and call "
            "torch.distributed.init_process_group first"
        )
    return distributed.group.WORLD


class LocalTeam(GpuTeam):
    """Up to 8 ranks on the current GPU, as kernels that are resident together. It is meant for tests.

    The blocks of all ranks must fit on the GPU at once, or their waits may time out. It has no multicast.

    Args:
        size: The number of ranks.
        barriers: How many barriers there are.
        timeout: The seconds after which a wait fails, unless it has a timeout of its own.
        endpoints: As for `TorchTeam`.
    """

    __module__ = "tilewright.distributed"

    def __init__(
        self, size: int, *, barriers: int = 256, timeout: float = 10.0, endpoints: Binder | None = None
    ) -> None:
        super().__init__(
            count(size, "the team's size", 1, _MOST_LOCAL_RANKS), None, barriers, timeout, endpoints
        )
        self._streams = [_torch().cuda.Stream(self._device) for _ in self.ranks]

    def _new_memory(self, size: int) -> Allocation:
        torch = _torch()
        return Allocation([torch.zeros(size, dtype=torch.uint8, device=self._device) for _ in self.ranks])

    def _start(self, kernel: KernelFunction, grid: Grid, arguments: Sequence[Arguments]) -> None:
        cuda = _torch().cuda
        # Loading a kernel may wait for those that run, so every rank's is loaded before the first starts.
        starts = [kernel.bind(grid, *args, **keywords) for args, keywords in arguments]
        current = cuda.current_stream(self._device)
        for stream in self._streams:
            stream.wait_stream(current)
        for stream, start in zip(self._streams, starts, strict=True):
            with cuda.stream(stream):
                start()
        for stream in self._streams:
            current.wait_stream(stream)
