"""Tables of descriptors, for kernels that choose a tensor at run time."""

from collections.abc import Sequence
from typing import Any

from tilewright.language._collective.descriptors import descriptor_for
from tilewright.language._core import answers
from tilewright.language._core.trace import KernelError
from tilewright.language._jit.arguments import _element_type
from tilewright.language._jit.kernel import any_array
from tilewright.language._tiles.convert import as_shape
from tilewright.language._tiles.layouts import LayoutLike, MmaSharedLayout
from tilewright.language._tiles.shared import shared_type
from tilewright.language._tiles.tile import Shape
from tilewright.runtime._arrays import is_array
from tilewright.runtime._descriptors import Descriptor, make_table


def descriptors(
    tensors: Sequence[Any],
    shape: Shape,
    *,
    layout: LayoutLike | None = None,
    fill: str = "zero",
    load_only: bool = False,
) -> Any:
    """Describes tensors for TMA, on the host. In a kernel, `tw.Descriptor(table[i].ptr, buffer)` uses one.

    The table holds the tensors' addresses, so keep them alive for as long as it is used.

    Args:
        tensors: CUDA tensors, or numpy arrays for the simulator, of one dtype and rank.
        shape: The shape of the buffers that the kernel copies to or from.
        layout: Their layout, with the default of `tw.shared`.
        fill: What a load gives outside a tensor: "zero" or "nan".
        load_only: Promises that nothing is stored. Without that, rows must be multiples of 16 bytes.

    Returns:
        An array of uint8 where the tensors are, with a row of 128 bytes for each.

    Raises:
        ValueError: TMA cannot use a tensor, or cannot move such a buffer.
    """
    if not isinstance(tensors, Sequence) or not tensors or not all(map(is_array, tensors)):
        raise TypeError("tw.descriptors takes a list of one or more arrays")
    if fill not in ("zero", "nan"):
        raise ValueError(f"fill is {fill!r}; choose from 'zero', 'nan'")
    arrays = [any_array(tensor) for tensor in tensors]
    if len({(array.dtype, str(array.data.device)) for array in arrays}) > 1:
        raise ValueError("the tensors of a table must have one dtype and be on one device")
    try:
        dtype, rank = _element_type(arrays[0].dtype), len(arrays[0].shape)
    except TypeError as error:
        raise TypeError(f"tensor 0 {error}") from None
    is_signed = dtype.kind == "int"
    try:
        if not (extents := as_shape(shape)):
            raise KernelError("a buffer has at least one dimension; give it the shape (1,)")
        buffer = shared_type(extents, dtype, layout or MmaSharedLayout.widest(extents, dtype))
        boxes = answers.boxes_of(descriptor_for(buffer, rank, is_signed, fill == "nan"))
    except KernelError as error:
        raise ValueError(str(error)) from None
    answers.save()
    leading, order = rank - len(extents), boxes.order[::-1]
    descriptor = Descriptor(
        dtype._runtime_name,
        (*range(leading), *(leading + dim for dim in order)),
        (*[1] * leading, *(boxes.extents[dim] for dim in order)),
        boxes.swizzle,
        is_signed,
        fill == "nan",
        "load" if load_only else "store",
    )
    return make_table(descriptor, arrays)
