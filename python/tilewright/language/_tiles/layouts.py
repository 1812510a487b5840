"""Layouts by name, and the two ways to ask for one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.compiler import Layout
from tilewright.compiler._layout import NamedLayout
from tilewright.language._core import answers, ir, ods
from tilewright.language._core.dtypes import DType, as_dtype
from tilewright.language._core.trace import KernelError, current
from tilewright.language._tiles.convert import as_constant, as_tile, describe, make
from tilewright.language._tiles.tile import Tile

Ints = Sequence[int]
LayoutLike = NamedLayout | Layout | str


def _spell(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, NamedLayout | Layout | str):
        return spelling(value)
    return str(value).lower() if isinstance(value, bool) else str(as_constant(value, "an entry of a layout"))


def _attribute(name: str, **fields: Any) -> str:
    return f"#tile.{name}<{', '.join(f'{key} = {_spell(value)}' for key, value in fields.items())}>"


@dataclass(frozen=True)
class BlockedLayout(NamedLayout):
    """A block of neighbouring elements for each thread.

    Along each dimension a thread holds `size_per_thread` neighbours, a warp spans `threads_per_warp` threads
    and a block `warps_per_cta` warps. `order` lists the dimensions fastest first, by default row-major.
    """

    size_per_thread: Ints
    threads_per_warp: Ints
    warps_per_cta: Ints
    order: Ints | None = None

    def __str__(self) -> str:
        return _attribute(
            "blocked",
            sizePerThread=self.size_per_thread,
            threadsPerWarp=self.threads_per_warp,
            warpsPerCTA=self.warps_per_cta,
            order=self.order or tuple(reversed(range(len(self.size_per_thread)))),
        )


@dataclass(frozen=True)
class MmaLayout(NamedLayout):
    """The accumulator of `mma.sync` (version 2), or of `wgmma` (3), whose `instr_shape` is (16, N, K).

    `warps_per_cta` gives the warps along each dimension.
    """

    warps_per_cta: Ints
    version: int = 2
    instr_shape: Ints | None = None

    def __str__(self) -> str:
        usual = (16, 8, 16) if self.version == 3 else (1, 16, 8)[-len(self.warps_per_cta) :]
        return _attribute(
            "mma", version=self.version, warpsPerCTA=self.warps_per_cta, instrShape=self.instr_shape or usual
        )


@dataclass(frozen=True)
class DotOperandLayout(NamedLayout):
    """`operand` A (0) or B (1) of a product whose result has the layout `parent`.

    With an MMA parent, a thread holds `k_width` neighbours along K: 32 bits' worth or more.
    """

    operand: int
    parent: LayoutLike
    k_width: int = 0

    def __str__(self) -> str:
        return _attribute("dot_operand", opIdx=self.operand, parent=self.parent, kWidth=self.k_width)


@dataclass(frozen=True)
class SliceLayout(NamedLayout):
    """The layout `parent` without its dimension `dim`, as a reduction along it gives."""

    dim: int
    parent: LayoutLike

    def __str__(self) -> str:
        return _attribute("slice", dim=self.dim, parent=self.parent)


@dataclass(frozen=True)
class LinearLayout(NamedLayout):
    """Any register layout: the coordinates that each bit of the register, lane and warp adds, by XOR."""

    register: Sequence[Ints]
    lane: Sequence[Ints]
    warp: Sequence[Ints]

    def __str__(self) -> str:
        return _attribute("linear", register=self.register, lane=self.lane, warp=self.warp)


@dataclass(frozen=True)
class SwizzledLayout(NamedLayout):
    """Rows in shared memory. Group `g` of `vec` elements lies at `g ^ (row // per_phase % max_phase)`.

    `order` lists the dimensions, fastest first.
    """

    vec: int
    per_phase: int
    max_phase: int
    order: Ints = (1, 0)

    def __str__(self) -> str:
        return _attribute(
            "swizzled", vec=self.vec, perPhase=self.per_phase, maxPhase=self.max_phase, order=self.order
        )


@dataclass(frozen=True)
class MmaSharedLayout(NamedLayout):
    """The shared layout that TMA writes and `wgmma` reads.

    `swizzle_bytes` is 0, 32, 64 or 128, and `element_bits` the width of the buffer's type. If `transposed`,
    the first dimension is the fastest.
    """

    swizzle_bytes: int
    element_bits: int
    transposed: bool = False

    def __str__(self) -> str:
        return _attribute(
            "mma_shared",
            swizzlingByteWidth=self.swizzle_bytes,
            elementBitWidth=self.element_bits,
            transposed=bool(self.transposed),
        )

    @classmethod
    def widest(cls, shape: Ints, dtype: DType, *, transposed: bool = False) -> "MmaSharedLayout":
        """The layout with the widest swizzle that fits a buffer of this shape and type."""
        size = as_dtype(dtype).itemsize
        plain = cls(0, 8 * size, transposed)
        row_bytes = size * shape[0 if transposed else -1]
        if len(shape) < 2 or shape[-1 if transposed else -2] % 8 or row_bytes % 32:
            return plain
        return replace(plain, swizzle_bytes=math.gcd(row_bytes, 128))


@dataclass(frozen=True)
class SharedLinearLayout(NamedLayout):
    """Any shared layout: the coordinates that each digit of the offset adds, fastest first."""

    offset: Sequence[Ints]

    def __str__(self) -> str:
        return _attribute("shared_linear", offset=self.offset)


def spelling(layout: Any) -> str:
    if not isinstance(layout, NamedLayout | Layout | str):
        raise KernelError(f"{describe(layout)} is no layout; use one such as tw.BlockedLayout(...)")
    try:
        return layout.attribute if isinstance(layout, Layout) else str(layout)
    except TypeError:
        raise KernelError(
            f"{layout!r} has a number in place of a list; give an entry for each dimension"
        ) from None


def resolve(layout: LayoutLike, shape: tuple[int, ...], *, shared: bool) -> Layout:
    """Checks that a layout fits the shape, and is one of shared memory or of registers."""
    resolved = answers.layout(spelling(layout), shape)
    if ("offset" in resolved._bases) != shared:
        needed = "tw.MmaSharedLayout or tw.SwizzledLayout" if shared else "tw.BlockedLayout or tw.MmaLayout"
        raise KernelError(
            f"this is a layout of {'registers' if shared else 'shared memory'}; use one such as {needed}"
        )
    return resolved


def pin(x: Tile, layout: LayoutLike) -> Tile:
    """Demands that `x` be computed in this layout. The layouts of other tiles are inferred to suit.

    It is an error if `x` is tied to another pinned layout; `tw.convert_layout` goes from one to another.
    """
    x = as_tile(x)
    if not x.shape:
        raise KernelError("a scalar has no layout, since every thread holds it; pass a tile")
    resolved, warps = resolve(layout, x.shape, shared=False), current().scope.num_warps
    if (spanned := 1 << len(resolved._bases["warp"])) != warps:
        raise KernelError(
            f"the layout spans {spanned} warps, but {warps} run here; set num_warps={spanned}, or make the "
            f"product of its warps_per_cta {warps}"
        )
    return make(ods.tile.pin, [x], x.dtype, x.shape, layout=ir.Attribute(resolved.attribute))


def convert_layout(x: Tile, layout: LayoutLike, *, free: bool = False) -> Tile:
    """Moves a tile to another layout. With `free`, it is an error if an element must leave its thread."""
    x = as_tile(x)
    return pin(
        make(ods.tile.convert_layout, [x], x.dtype, x.shape, free=bool(free)) if x.shape else x, layout
    )
