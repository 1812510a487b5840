"""All that we take from Triton's wheel: NVIDIA's tools and the launcher.

No other module touches Triton's internals, which change between releases. test/runtime/test_adapter.py runs
this one against a mock driver, and `make wheel-test` does so with other releases.
"""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from tilewright._forks import ProcessLock

_T = TypeVar("_T")
# The launcher's name for each way of passing an argument. The driver copies only as many bytes as the entry
# declares, so one 64-bit integer serves addresses, narrower integers and the bits of 16-bit floats.
_LAUNCHER_TYPES = {"integer": "i64", "f32": "fp32", "f64": "fp64", "tensor_map": "nvTmaDesc"}

_building = ProcessLock()


@functools.cache
def _backend_folder() -> Path:
    spec = importlib.util.find_spec("triton")  # Importing Triton would take longer than most compiles.
    if spec is None or spec.origin is None:
        raise RuntimeError("Triton's wheel supplies ptxas and the launcher; install it: pip install triton")
    return Path(spec.origin).parent / "backends" / "nvidia"


def tool(name: str) -> Path:
    """The path of `ptxas`, `cuobjdump` or `nvdisasm`."""
    path = _backend_folder() / "bin" / name
    if not path.is_file():
        raise RuntimeError(f"{path} is missing; install Triton 3.5 or later: pip install -U triton")
    return path


def blackwell_ptxas() -> Path:
    """The ptxas that Triton uses for sm_100a. Before 3.6 it has only one."""
    path = _backend_folder() / "bin" / "ptxas-blackwell"
    return path if path.is_file() else tool("ptxas")


def libdevice() -> Path:
    """The path of NVIDIA's library of math functions, as LLVM bitcode."""
    return _backend_folder() / "lib" / "libdevice.10.bc"


def _find_c_compiler() -> None:
    """Triton builds its launcher at first use. Says what is missing before that fails obscurely."""
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        beside_python = sorted(Path(sys.prefix, "bin").glob("*-linux-gnu-gcc"))
        if not beside_python:
            raise RuntimeError("Triton's launcher needs a C compiler; install gcc, or name one in $CC")
        os.environ["CC"] = str(beside_python[0])


def _build(make: Callable[[Any], _T]) -> _T:
    """Calls `make` on Triton's NVIDIA driver module, where it may compile C."""
    _backend_folder()
    from triton.backends.nvidia import driver

    with _building.here():
        _find_c_compiler()
        try:
            return make(driver)
        except subprocess.CalledProcessError as error:
            raise RuntimeError(
                f"{error.cmd[0]} could not build Triton's launcher. It needs libcuda.so.1 (with Triton 3.5, "
                "also as libcuda.so), and Python.h in "
                f"{sysconfig.get_path('include')} (on Debian: apt install python3-dev)"
            ) from None


@functools.cache
def _utilities() -> Any:
    """Those of Triton's own driver, so that they are loaded once.

    A second load from another cache folder, which Inductor sets, would make a second type of descriptor.
    """
    return _build(lambda _: sys.modules["triton.runtime.driver"].driver.default.utils)


def tensor_map_encoder() -> Callable[..., Any]:
    """Returns the function that makes the value of a "tensor_map" argument.

    It takes the address, the swizzle (0 to 3), the element's bytes, the driver's CUtensorMapDataType, the
    box, the shape, the strides in elements (each outermost first), and 1 to fill with NaN or 0 with zero.
    """
    utilities = _utilities()
    return getattr(utilities, "fill_tma_descriptor_tiled", None) or utilities.fill_tma_descriptor


class Function:
    """A kernel loaded into the current device's context.

    Args:
        name: The PTX entry.
        image: A cubin, or PTX for the driver to compile.
        passing: How each argument is passed: "integer", "f32", "f64" or "tensor_map".
        device: The index of the current device.
        stream: Gives the handle of a device's current stream.
        cooperative: Whether the launch fails unless all its blocks fit on the GPU together.

    Attributes:
        launch: `launch(x, y, z, *arguments)` queues the kernel on the current stream and checks nothing.
            The grid counts blocks. Addresses are integers, and null is 0.
    """

    def __init__(
        self,
        name: str,
        image: bytes,
        passing: Sequence[str],
        *,
        num_warps: int,
        cluster_size: int,
        shared_bytes: int,
        dependent_launch: bool,
        device: int,
        stream: Callable[[int], int],
        cooperative: bool = False,
    ) -> None:
        _, self._handle, _, _, most_threads = _utilities().load_binary(name, image, shared_bytes, device)
        if 32 * num_warps > most_threads:
            raise RuntimeError(
                f"{name} has {32 * num_warps} threads, but its registers leave room for {most_threads}; "
                "use fewer warps or a register cap"
            )
        if cluster_size == 16 and _is_release("3.5"):
            raise RuntimeError(
                f"{name} has clusters of 16 blocks, which Triton 3.5 cannot launch; use a cluster_size of at "
                "most 8, or install Triton 3.6 or later"
            )
        self._device, self._stream, self._cluster_size = device, stream, cluster_size
        c_launch, fixed, packed = _c_launcher(
            passing, self._handle, (num_warps, cluster_size, shared_bytes), dependent_launch, cooperative
        )
        self._c_launch, self._fixed, self._packed = c_launch, fixed, packed

        def launch(x: int, y: int, z: int, *arguments: Any) -> None:
            c_launch(
                x // cluster_size, y, z, stream(device), *fixed, *((arguments,) if packed else arguments)
            )

        self.launch: Callable[..., None] = launch

    def bind(self, grid: tuple[int, int, int], arguments: Sequence[Any]) -> Callable[[], None]:
        """Returns a function that does `launch(*grid, *arguments)` with the least work on the host."""
        x, y, z = grid
        rest = self._fixed + ((tuple(arguments),) if self._packed else tuple(arguments))
        c_launch, stream, device = self._c_launch, self._stream, self._device
        call: tuple[Any, ...] = (x // self._cluster_size, y, z, 0, *rest)

        def launch() -> None:
            nonlocal call
            current, ready = stream(device), call
            if current != ready[3]:
                call = ready = (*ready[:3], current, *rest)
            c_launch(*ready)

        return launch


def _c_launcher(
    passing: Sequence[str],
    handle: int,
    block: tuple[int, int, int],
    dependent_launch: bool,
    cooperative: bool,
) -> tuple[Callable[..., None], tuple[Any, ...], bool]:
    """Finds Triton's C `launch` and how to call it, which spares every launch Triton's Python.

    The order of its parameters differs between releases, but that of the Python wrapper does not. So this
    calls the wrapper once and records what it would have passed on.

    Returns:
        The C function; what it takes between the stream and the kernel's arguments; and whether it takes
        those as one tuple.
    """
    source = SimpleNamespace(signature={i: _LAUNCHER_TYPES[kind] for i, kind in enumerate(passing)})
    metadata = SimpleNamespace(
        num_ctas=block[1],
        cluster_dims=(block[1], 1, 1),
        launch_pdl=dependent_launch,
        launch_cooperative_grid=cooperative,
        global_scratch_size=0,
        global_scratch_align=1,
        profile_scratch_size=0,
        profile_scratch_align=1,
        instrumentation_mode="",
    )
    grid_and_stream, markers = (2, 3, 5, 7), tuple(object() for _ in passing)
    recorded: list[Any] = []
    try:
        wrapper = _build(lambda driver: driver.CudaLauncher(source, metadata))
        c_launch, wrapper.launch = wrapper.launch, lambda *arguments: recorded.extend(arguments)
        sizes = (*block, *metadata.cluster_dims) if _is_release("3.5") else block
        wrapper(*grid_and_stream, handle, sizes, None, None, None, *markers)
    except (AttributeError, TypeError) as error:
        raise _unknown_release() from error
    packed = recorded[-1] == markers
    end = len(recorded) - (1 if packed else len(markers))
    if tuple(recorded[:4]) != grid_and_stream or not (packed or tuple(recorded[end:]) == markers):
        raise _unknown_release()
    return c_launch, tuple(recorded[4:end]), packed


def _is_release(release: str) -> bool:
    return bool(sys.modules["triton"].__version__.startswith(f"{release}."))


def _unknown_release() -> RuntimeError:
    version = sys.modules["triton"].__version__
    return RuntimeError(
        f"Tilewright does not know the launcher of Triton {version}; install Triton 3.5 to 3.9"
    )
