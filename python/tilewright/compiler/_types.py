"""What the compiler says of a type: whether it is valid, and the TMA boxes of a descriptor."""

from typing import NamedTuple

from tilewright.compiler._native import accept, call


class Boxes(NamedTuple):
    order: list[int]  # The buffer's dimensions, fastest first.
    extents: list[int]  # Of each box, by the buffer's dimension.
    swizzle: int  # In bytes.
    instructions: int


def check_type(text: str) -> Boxes | None:
    """Raises CompileError unless the type is valid. Returns its boxes if it is a `!hopper.descriptor`."""
    fields = accept(call("check_type", text), {})
    return Boxes(*fields) if fields else None
