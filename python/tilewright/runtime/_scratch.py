"""The global memory in which a kernel keeps the descriptors that it makes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tilewright.runtime._checks import Grid
from tilewright.runtime._descriptors import BYTES
from tilewright.runtime._signature import require, typed
from tilewright.runtime._triton import Function


def split_scratch(entries: Sequence[Mapping[str, Any]]) -> tuple[Sequence[Mapping[str, Any]], int]:
    """A kernel's other arguments, and the bytes for each block behind its last one, if that is scratch."""
    if not entries or "scratch" not in entries[-1].get("derived", ()):
        return entries, 0
    size = typed(entries[-1]["derived"]["scratch"], int, "the size of its scratch memory")
    require(0 < size < 2**31 and not size % BYTES, f"a block has {size} bytes of scratch memory")
    return entries[:-1], size


class ScratchFunction:
    """Launches like a `Function` that lacks the last argument, and gives each launch memory of its own.

    torch's allocator hands that memory out again only to later work on the same stream. While a CUDA graph
    is captured, it comes from the graph's own pool.
    """

    def __init__(self, function: Function, block_bytes: int, device: int, torch: Any) -> None:
        stream, launch_with = torch._C._cuda_getCurrentRawStream, function.launch
        allocate = torch._C._cuda_cudaCachingAllocator_raw_alloc
        free = torch._C._cuda_cudaCachingAllocator_raw_delete

        def launch(x: int, y: int, z: int, *arguments: Any) -> None:
            address = allocate(max(x * y * z, 1) * block_bytes, stream(device))
            try:
                launch_with(x, y, z, *arguments, address)
            finally:
                free(address)

        self.launch: Callable[..., None] = launch

    def bind(self, grid: Grid, arguments: Sequence[Any]) -> Callable[[], None]:
        return partial(self.launch, *grid, *arguments)
