"""The `hopper` dialect: generated op builders and enums, and the class of its type.

docs/dialects.md describes every parameter.
"""

from typing import Self

from tilewright._mlir import ir
from tilewright.dialects import _attributes
from tilewright.dialects._hopper_enum_gen import *  # noqa: F403
from tilewright.dialects._hopper_ops_gen import *  # noqa: F403


class DescriptorType(ir.Type):
    """A tensor of `rank` dimensions, described for TMA copies to and from buffers of the type `tile`."""

    @classmethod
    def get(cls, tile: ir.Type, rank: int, signed: bool = False, nan: bool = False) -> Self:
        """Raises `tw.CompileError` if TMA cannot move such a buffer."""
        text = f"!hopper.descriptor<{tile}, rank = {rank:d}{', signed' * signed}{', nan' * nan}>"
        return cls(ir.TypeAttr(_attributes.parse(text, tile.context)).value)

    @classmethod
    def isinstance(cls, other: ir.Type) -> bool:
        return str(other).startswith("!hopper.descriptor<")
