"""Straight-line Python for the usual launch, since a loop over the arguments costs more than the launch.

All generated code that calls the launcher comes from here. Its text is made of indices and integers, never of
names from a kernel.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tilewright.runtime._arrays import Array
from tilewright.runtime._checks import check_grid
from tilewright.runtime._descriptors import Encoder
from tilewright.runtime._elements import ELEMENTS, integer_range, is_integer
from tilewright.runtime._signature import Argument, Extent, Parameter, Signature
from tilewright.runtime._tensors import watching

# For each group of values, and each value in it, the shape and strides that follow it among the arguments.
Extents = Sequence[Sequence[tuple[int, ...]]]


def define(name: str, lines: Iterable[str], scope: dict[str, Any]) -> Any:
    """Runs generated code with `scope` as its globals, and returns the function `name` that it defines."""
    exec(compile("\n".join(lines), "<tilewright launch>", "exec"), scope)
    return scope[name]


def make_fast_path(
    signature: Signature,
    torch: Any,
    device: int,
    launch: Callable[..., None],
    general: Callable[..., None],
    reachable: Callable[[int], bool],
    encoders: Mapping[int, Encoder],
) -> Callable[..., None]:
    """Returns a function that does what `general(grid, *values)` does, faster.

    It accepts only what the general path would accept, and leaves all else, and the errors, to that path.

    Args:
        signature: What the kernel takes.
        torch: The module.
        device: The device on which `launch(x, y, z, *arguments)` runs the kernel.
        launch: Launches with no checks.
        general: The general path.
        reachable: Returns True for an address in GPU memory, and raises for any other.
        encoders: Make the arguments that are descriptors, and raise for a tensor that TMA cannot use.
    """
    is_watched, scope = watching()
    scope |= {
        "Tensor": torch.Tensor,
        "current_device": torch._C._cuda_getDevice,
        "device": device,
        "general": general,
        "launch": launch,
        "reachable": reachable,
    }
    steps = [f"[{''.join(f'a{p.argument}, ' for p in signature.parameters)}] = values"]
    conditions = ["current_device() == device"] if torch.cuda.device_count() > 1 else []
    for parameter in signature.parameters:
        argument, a = signature.arguments[parameter.argument], f"a{parameter.argument}"
        if argument.takes_array:
            if argument.element:
                scope[f"{a}_dtypes"] = {getattr(torch, name) for name in ELEMENTS[argument.element].dtypes}
            steps += _address_steps(parameter, argument, a)
            conditions.append(f"not {a} % {argument.alignment:d}")
            for index, extent in enumerate((*(parameter.shape or ()), *(parameter.strides or ()))):
                conditions.append(_extent_condition(signature, extent, _extent_name(a, index, extent)))
        elif is_integer(argument.type):
            conditions.append(f"type({a}) in (int, bool) and {_integer_condition(argument, a)}")
        elif argument.type in ("f32", "f64"):
            conditions.append(f"type({a}) in (float, int)")
        else:
            return general  # Narrow floats are rounded by numpy.
    for index, source in signature.descriptors.items():
        scope[f"encode{index}"] = encoders[index]
        steps.append(f"d{index} = encode{index}(a{source}, a{source}_shape, a{source}_strides)")
    arguments = "".join(f", {'d' if a.descriptor else 'a'}{i}" for i, a in enumerate(signature.arguments))
    lines = [
        "def fast(grid, /, *values, **keywords):",
        "    try:",
        *(f"        {step}" for step in steps),
        f"        usual = {' and '.join(conditions) or True}",
        "    except (AttributeError, TypeError, ValueError, RuntimeError):",
        "        usual = False",
        f"    if keywords or not usual or {is_watched}:",
        "        return general(grid, *values, **keywords)",
        "    x, y, z = grid",
        f"    launch(x, y, z{arguments})",
    ]
    return define("fast", lines, scope)


def make_repeater(
    signature: Signature,
    launch: Callable[..., None],
    cluster_size: int,
    extents: Extents,
    descriptors: Mapping[int, tuple[Encoder, Array]],
) -> Callable[..., None]:
    """Returns `repeat(grid, *groups)`, which launches again with other addresses and numbers.

    Each group is a sequence of addresses and numbers. Only the grid is checked: the caller must know that the
    shapes and strides are those of a launch that has passed the checks.

    Args:
        signature: What the kernel takes.
        launch: `launch(x, y, z, *arguments)` launches with no checks.
        cluster_size: Must divide the grid.
        extents: The integers that every repeat passes.
        descriptors: For each argument that is a descriptor, its encoder and a tensor like the one it is for.
    """
    counts = tuple(tuple(map(len, group)) for group in extents)
    fixed: list[Any] = [n for group in extents for own in group for n in own]
    for index in signature.descriptors:
        encode, tensor = descriptors[index]
        fixed += [encode, tuple(map(int, tensor.shape)), tuple(map(int, tensor.strides))]
    return _repeater_maker(counts, tuple(signature.descriptors.items()))(launch, cluster_size, *fixed)


@functools.lru_cache(maxsize=1024)
def _repeater_maker(counts: tuple[tuple[int, ...], ...], descriptors: tuple[tuple[int, int], ...]) -> Any:
    """The code is the same for all shapes, which its closure holds."""
    unpacking, arguments, fixed = [], [], []
    for i, group in enumerate(counts):
        unpacking += [f"[{''.join(f'p{i}_{j}, ' for j in range(len(group)))}] = v{i}"] if group else []
        for j, count in enumerate(group):
            fixed += (own := [f"e{i}_{j}_{k}" for k in range(count)])
            arguments += [f"p{i}_{j}", *own]
    for index, _ in sorted(descriptors):
        arguments.insert(index, "")
    for index, source in descriptors:
        fixed += [f"encode{index}", f"shape{index}", f"strides{index}"]
        arguments[index] = f"encode{index}({arguments[source]}, shape{index}, strides{index})"
    lines = [
        f"def make({', '.join(['launch', 'cluster', *fixed])}):",
        f"    def repeat(grid{''.join(f', v{i}' for i in range(len(counts)))}):",
        "        x, y, z = check_grid(grid, cluster)",
        *(f"        {line}" for line in unpacking),
        f"        launch({', '.join(['x, y, z', *arguments])})",
        "    return repeat",
    ]
    return define("make", lines, {"check_grid": check_grid})


def _address_steps(parameter: Parameter, argument: Argument, a: str) -> list[str]:
    """Replaces the value `a` by its address and unpacks its extents, or raises ValueError."""
    dtype = f" and {a}.dtype in {a}_dtypes" if argument.element else f" and not {a}.is_conj()"
    place = f"{a}.is_cuda and {a}.get_device() == device"
    is_plain = f"not {a}.is_neg() and ({a}_address := {a}.data_ptr())"  # Fake tensors have no address.
    steps = [f"if isinstance({a}, Tensor){dtype} and {place} and {is_plain}:"]
    if parameter.shape is not None and parameter.strides is not None:
        extents = (*parameter.shape, *parameter.strides)
        names, rank = [_extent_name(a, i, extent) for i, extent in enumerate(extents)], len(parameter.shape)
        steps.append(f"    [{', '.join(names[:rank])}] = {a}_shape = {a}.shape")
        steps.append(f"    [{', '.join(names[rank:])}] = {a}_strides = {a}.stride()")
        return [*steps, f"    {a} = {a}_address", "else: raise ValueError"]
    if argument.descriptor:
        steps.append(f"    {a}_shape, {a}_strides, {a} = {a}.shape, {a}.stride(), {a}_address")
        return [*steps, "else: raise ValueError"]
    return [
        *steps,
        f"    {a} = {a}_address",
        f"elif {a} is None: {a} = 0",
        f"elif not (type({a}) is int and 0 <= {a} < {2**63} and reachable({a})): raise ValueError",
    ]


def _extent_name(a: str, index: int, extent: Extent) -> str:
    return f"{a}_{index}" if extent.argument is None else f"a{extent.argument}"


def _extent_condition(signature: Signature, extent: Extent, name: str) -> str:
    if extent.argument is None:
        return f"{name} == {extent.fixed:d}"
    return _integer_condition(signature.arguments[extent.argument], name)


def _integer_condition(argument: Argument, name: str) -> str:
    allowed = integer_range(argument.type)
    multiple = f" and not {name} % {argument.divisibility:d}" if argument.divisibility > 1 else ""
    return f"{allowed.start} <= {name} < {min(allowed.stop, 2**63)}{multiple}"
