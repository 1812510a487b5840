"""From a launch of a compiled kernel to what the simulator takes."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from tilewright.runtime._arrays import Array, host_array
from tilewright.runtime._checks import Grid, check_values
from tilewright.runtime._derived import Derived
from tilewright.runtime._descriptors import aligned_bytes
from tilewright.runtime._explain import Remark, shared_buffers
from tilewright.runtime._signature import Signature


class Kernel(Protocol):
    """What a simulation needs of a `tw.Kernel`."""

    name: str
    num_warps: int
    cluster_size: int
    shared_bytes: int
    _ptx: str
    _info: Mapping[str, Any]
    _remarks: list[Remark]
    _signature: Signature
    _dependent_launch: bool
    _scratch_bytes: int
    _derived: Derived | None

    @functools.cached_property
    def _unscheduled(self) -> "Kernel": ...


def prepare_simulation(
    kernel: Kernel, grid: Grid, values: Sequence[Any]
) -> tuple[str, list[Any], dict[str, Any]]:
    """Checks the caller's values. Returns the PTX, the arguments and the options for `tw.sim.run`.

    A persistent kernel gets a block for each of the grid, so that races between those are found.
    """
    arguments = kernel._signature.arguments
    checked = check_values(kernel.name, kernel._signature, values, host_array)
    for argument, value in zip(arguments, checked, strict=True):
        if argument.type == "ptr" and type(value) is int and value:
            raise TypeError(
                f"argument '{argument.name}' of {kernel.name} is a bare address; the simulator checks "
                "bounds, so pass the array itself"
            )
    data = [value.data if isinstance(value, Array) else value for value in checked]
    passed = [
        argument.descriptor.for_simulator(value) if argument.descriptor else value
        for argument, value in zip(arguments, data, strict=True)
    ]
    names = [argument.name for argument in arguments]
    source = "ir" if kernel._info.get("parameters") is None else "python"
    if derived := kernel._derived:
        numbers = {i: int(getattr(checked[i], "address", checked[i]) or 0) for i in derived.inputs}
        try:
            derived.check(numbers)
            suits = derived.are_separate(checked)
        except ValueError:
            suits = False
        if not suits:
            kernel = kernel._unscheduled
        else:
            for descriptor, array in derived.described:
                passed.append(descriptor.for_simulator(data[array.base], array.resolve(numbers)[1:]))
                names.append(f"{names[array.base]}.descriptor")
            passed += grid * derived.is_persistent
            names += [f"grid.{axis}" for axis in "xyz" * derived.is_persistent]
    if kernel._scratch_bytes:
        passed.append(aligned_bytes(math.prod(grid) * kernel._scratch_bytes))
        names.append("descriptors")
    options = {
        "num_warps": kernel.num_warps,
        "shared_bytes": kernel.shared_bytes,
        "cluster_size": kernel.cluster_size,
        "names": names,
        "shared_buffers": shared_buffers(kernel._remarks),
        "source": source,
        "dependent_launch": kernel._dependent_launch,
    }
    return kernel._ptx, passed, options
