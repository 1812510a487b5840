"""The TMA boxes that the compiler chooses for a buffer."""

from typing import NamedTuple

from tilewright._mlir import ir
from tilewright.compiler._context import native


class Boxes(NamedTuple):
    order: list[int]  # The buffer's dimensions, fastest first.
    extents: list[int]  # Of each box, by the buffer's dimension.
    swizzle: int  # In bytes.
    instructions: int


def boxes_of(descriptor: ir.Type) -> Boxes:
    """The boxes of a `!hopper.descriptor`."""
    return Boxes(*native.plan_boxes(descriptor))
