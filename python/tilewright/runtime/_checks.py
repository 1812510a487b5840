"""Checks a launch's grid and values against the signature. The GPU and the simulator share these rules."""

import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tilewright.runtime._arrays import Array, is_array, numpy_dtype
from tilewright.runtime._elements import ELEMENTS, integer_range, is_integer
from tilewright.runtime._signature import Argument, Extent, Parameter, Signature

Grid = tuple[int, int, int]

_MOST_BLOCKS = 2**31 - 1  # Along x, and in all: Triton's launcher counts them in an int.
_MOST_BLOCKS_YZ = 65535


def check_grid(grid: Any, cluster_size: int = 1) -> Grid:
    """Returns the blocks along x, y and z, from an integer or up to three of them."""
    x = grid[0] if type(grid) is tuple and len(grid) == 1 else grid
    if type(x) is int and 0 <= x <= _MOST_BLOCKS and not x % cluster_size:
        return x, 1, 1
    try:
        counts = [*map(operator.index, grid if isinstance(grid, tuple | list) else (grid,))]
    except TypeError:
        counts = []
    if not 1 <= len(counts) <= 3:
        raise TypeError(f"a grid is one to three integers, as in kernel[(4, 2)](...), but got {grid!r}")
    x, y, z = (*counts, 1, 1)[:3]
    if x < 0 or not (0 <= y <= _MOST_BLOCKS_YZ and 0 <= z <= _MOST_BLOCKS_YZ) or x * y * z > _MOST_BLOCKS:
        raise ValueError(
            f"grid {(x, y, z)} is out of range: it has 0 to {_MOST_BLOCKS_YZ} blocks along y and z, "
            f"and 0 to {_MOST_BLOCKS} in all"
        )
    if x % cluster_size:
        raise ValueError(
            f"the grid has {x} blocks along x, but the kernel runs in clusters of {cluster_size}; "
            f"round it up to {x + -x % cluster_size}"
        )
    return x, y, z


def refuse_keywords(kernel: str, signature: Signature, keywords: Iterable[str]) -> None:
    for name in keywords:
        raise TypeError(
            f"{kernel}({signature}) is compiled, so it takes no keyword such as '{name}'; pass its "
            "arguments in order"
        )


def check_values(
    kernel: str, signature: Signature, values: Sequence[Any], view: Callable[[Any], Array]
) -> list[Any]:
    """Turns the caller's values into one value for each argument of the PTX entry.

    Args:
        kernel: The kernel's name, for messages.
        signature: What it takes.
        values: One for each parameter.
        view: `gpu_array` or `host_array`.

    Returns:
        For a pointer, an `Array`, an integer address or None. For a scalar, a numpy scalar of its type. For a
        descriptor, the `Array` that it is to describe.

    Raises:
        TypeError: The count is wrong, or a value is of the wrong kind or dtype.
        ValueError: A value is out of range, is on the wrong device, or breaks a promise.
    """
    if len(values) != len(signature.parameters):
        count = len(signature.parameters)
        raise TypeError(
            f"{kernel}({signature}) takes {count} argument{'s' * (count != 1)}, but got {len(values)}"
        )
    checked: list[Any] = [None] * len(signature.arguments)
    for position, (parameter, value) in enumerate(zip(signature.parameters, values, strict=True)):
        argument = signature.arguments[parameter.argument]
        try:
            if not argument.takes_array:
                checked[parameter.argument] = _scalar(argument, value)
            elif argument.descriptor and not is_array(value):
                raise TypeError(f"is a descriptor and takes the array to describe, but got {_kind(value)}")
            elif parameter.shape is None:
                checked[parameter.argument] = _pointer(argument, value, view)
            else:
                _tensor(signature, parameter, value, view, checked)
            for index, source in signature.descriptors.items():
                if source == parameter.argument and (descriptor := signature.arguments[index].descriptor):
                    array = checked[index] = checked[source]
                    descriptor.geometry(array.address, array.shape, array.strides)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"argument {position} ('{parameter.name}') of {kernel} {error}") from None
    return checked


def _scalar(argument: Argument, value: Any) -> np.generic:
    dtype = numpy_dtype(ELEMENTS[argument.type].dtypes[0])
    if not is_integer(argument.type):
        if not isinstance(value, numbers.Real | dtype.type):
            raise TypeError(f"is an {argument.type} and takes a number, but got {_kind(value)}")
        try:
            with np.errstate(over="ignore"):
                return dtype.type(float(value))
        except OverflowError:
            raise ValueError(f"does not fit in {argument.type}") from None
    if not isinstance(value, numbers.Integral | np.bool_):
        raise TypeError(f"is an {argument.type} and takes an integer, but got {_kind(value)}")
    if isinstance(value, np.unsignedinteger) and value.itemsize == dtype.itemsize and dtype.kind == "i":
        value = value.view(dtype)
    value, allowed = int(value), integer_range(argument.type)
    if value not in allowed:
        remedy = "use a wider type in the kernel"
        if dtype.kind == "i" and 0 <= value < 2 * allowed.stop:
            remedy += f", or pass numpy.u{dtype.name}({value}) if it is unsigned"
        raise ValueError(f"is {value}, but {argument.type} holds {allowed[0]} to {allowed[-1]}; {remedy}")
    if value % argument.divisibility:
        raise ValueError(
            f"is {value}, but the kernel was compiled for a multiple of {argument.divisibility}; "
            "pass such a value, or compile without that promise"
        )
    return dtype.type(value)


def _pointer(argument: Argument, value: Any, view: Callable[[Any], Array]) -> Array | int | None:
    if value is None:
        return None
    if is_array(value):
        return _array(argument, value, view)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"is a pointer and takes an array, an address or None, but got {_kind(value)}")
    if not 0 <= int(value) < 2**63:
        raise ValueError(f"is {value}, which is no address")
    _check_alignment(argument, int(value))
    return int(value)


def _array(argument: Argument, value: Any, view: Callable[[Any], Array]) -> Array:
    array = view(value)
    if argument.element and array.dtype not in (dtypes := ELEMENTS[argument.element].dtypes):
        raise TypeError(
            f"points to {argument.element}, but got an array of {array.dtype}; convert it to {dtypes[0]}"
        )
    if 0 not in array.shape:
        _check_alignment(argument, array.address)
    return array


def _check_alignment(argument: Argument, address: int) -> None:
    if address % argument.alignment:
        raise ValueError(
            f"must be aligned to {argument.alignment} bytes, but its address is {address:#x}, "
            f"{address % argument.alignment} bytes past that; pass a copy, or compile without that promise"
        )


def _tensor(
    signature: Signature, parameter: Parameter, value: Any, view: Callable[[Any], Array], checked: list[Any]
) -> None:
    """Fills in `checked` every argument that the tensor provides."""
    assert parameter.shape is not None and parameter.strides is not None
    if not is_array(value):
        raise TypeError(f"takes a tensor, but got {_kind(value)}")
    array = checked[parameter.argument] = _array(signature.arguments[parameter.argument], value, view)
    if len(array.shape) != len(parameter.shape):
        raise ValueError(f"must have rank {len(parameter.shape)}, but has shape {array.shape}")

    def fill(what: str, extent: Extent, number: int, matters: bool) -> None:
        if extent.argument is not None:
            try:
                checked[extent.argument] = _scalar(signature.arguments[extent.argument], number)
            except ValueError as error:
                raise ValueError(f"does not fit: its {what} {error}") from None
        elif matters and number != extent.fixed:
            raise ValueError(f"has {what} = {number}, but the kernel was compiled for {extent.fixed}")

    for axis, (size, stride) in enumerate(zip(array.shape, array.strides, strict=True)):
        fill(f"shape[{axis}]", parameter.shape[axis], size, True)
        fill(f"stride[{axis}]", parameter.strides[axis], stride, size > 1 and 0 not in array.shape)


def _kind(value: Any) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"
