"""The `tile` dialect: generated op builders and enums, and the classes of its attributes and types.

A tile is `ir.RankedTensorType.get(shape, element, layout)`. docs/dialects.md describes every parameter. Each
`get` raises `tw.CompileError` if the verifier refuses its values.
"""

from collections.abc import Sequence
from typing import ClassVar, Self, TypeAlias

from tilewright._mlir import ir
from tilewright.dialects import _attributes
from tilewright.dialects._tile_enum_gen import *  # noqa: F403
from tilewright.dialects._tile_ops_gen import *  # noqa: F403

_Ints = Sequence[int]
_Context: TypeAlias = ir.Context | None
_Keys = dict[str, str]


class BlockedAttr(_attributes.StructAttr):
    """A block of neighbouring elements for each thread."""

    spelling = "#tile.blocked"
    keys: ClassVar[_Keys] = {
        "size_per_thread": "sizePerThread",
        "threads_per_warp": "threadsPerWarp",
        "warps_per_cta": "warpsPerCTA",
        "order": "order",
    }

    @classmethod
    def get(
        cls,
        size_per_thread: _Ints,
        threads_per_warp: _Ints,
        warps_per_cta: _Ints,
        order: _Ints,
        context: _Context = None,
    ) -> Self:
        return cls._make(context, size_per_thread, threads_per_warp, warps_per_cta, order)


class MmaAttr(_attributes.StructAttr):
    """The accumulator of `mma.sync` (version 2) or of `wgmma` (version 3)."""

    spelling = "#tile.mma"
    keys: ClassVar[_Keys] = {
        "version": "version",
        "warps_per_cta": "warpsPerCTA",
        "instr_shape": "instrShape",
    }

    @classmethod
    def get(
        cls, version: int, warps_per_cta: _Ints, instr_shape: _Ints = (16, 8), context: _Context = None
    ) -> Self:
        return cls._make(context, version, warps_per_cta, instr_shape)


class DotOperandAttr(_attributes.StructAttr):
    """Operand A (0) or B (1) of a product whose result has the layout `parent`."""

    spelling = "#tile.dot_operand"
    keys: ClassVar[_Keys] = {"op_idx": "opIdx", "parent": "parent", "k_width": "kWidth"}
    defaults: ClassVar[dict[str, int]] = {"k_width": 0}

    @classmethod
    def get(cls, op_idx: int, parent: ir.Attribute, k_width: int = 0) -> Self:
        return cls._make(parent.context, op_idx, parent, k_width)


class SliceAttr(_attributes.StructAttr):
    """The layout `parent` without its dimension `dim`."""

    spelling = "#tile.slice"
    keys: ClassVar[_Keys] = {"dim": "dim", "parent": "parent"}

    @classmethod
    def get(cls, dim: int, parent: ir.Attribute) -> Self:
        return cls._make(parent.context, dim, parent)


class LinearAttr(_attributes.StructAttr):
    """Any register layout, by its bases."""

    spelling = "#tile.linear"
    keys: ClassVar[_Keys] = {"register": "register", "lane": "lane", "warp": "warp"}

    @classmethod
    def get(
        cls, register: Sequence[_Ints], lane: Sequence[_Ints], warp: Sequence[_Ints], context: _Context = None
    ) -> Self:
        return cls._make(context, register, lane, warp)


class SwizzledAttr(_attributes.StructAttr):
    """Rows in shared memory, with an XOR swizzle."""

    spelling = "#tile.swizzled"
    keys: ClassVar[_Keys] = {"vec": "vec", "per_phase": "perPhase", "max_phase": "maxPhase", "order": "order"}

    @classmethod
    def get(cls, vec: int, per_phase: int, max_phase: int, order: _Ints, context: _Context = None) -> Self:
        return cls._make(context, vec, per_phase, max_phase, order)


class MmaSharedAttr(_attributes.StructAttr):
    """The shared layout that TMA writes and `wgmma` reads."""

    spelling = "#tile.mma_shared"
    keys: ClassVar[_Keys] = {
        "swizzling_byte_width": "swizzlingByteWidth",
        "element_bit_width": "elementBitWidth",
        "transposed": "transposed",
    }
    defaults: ClassVar[dict[str, bool]] = {"transposed": False}

    @classmethod
    def get(
        cls,
        swizzling_byte_width: int,
        element_bit_width: int,
        transposed: bool = False,
        context: _Context = None,
    ) -> Self:
        return cls._make(context, swizzling_byte_width, element_bit_width, transposed)


class SharedLinearAttr(_attributes.StructAttr):
    """Any shared layout, by its bases."""

    spelling = "#tile.shared_linear"
    keys: ClassVar[_Keys] = {"offset": "offset"}

    @classmethod
    def get(cls, offset: Sequence[_Ints], context: _Context = None) -> Self:
        return cls._make(context, offset)


class SharedType(ir.Type):
    """A buffer in shared memory: an array of `slots` of them, or a slice `within` a larger shape."""

    @classmethod
    def get(
        cls, shape: _Ints, element: ir.Type, layout: ir.Attribute, slots: int = 0, within: _Ints | None = None
    ) -> Self:
        text = f"{'x'.join(map(str, shape))}x{element}, {layout}"
        text += f", slots = {slots:d}" if slots else ""
        text += f", within = {'x'.join(map(str, within))}" if within else ""
        return cls(ir.TypeAttr(_attributes.parse(f"!tile.shared<{text}>", element.context)).value)

    @classmethod
    def isinstance(cls, other: ir.Type) -> bool:
        return str(other).startswith("!tile.shared<")
