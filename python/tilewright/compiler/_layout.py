"""A layout attribute, resolved for one shape."""

import copy
import ctypes
import operator
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tilewright import _mlir
from tilewright._errors import CompileError
from tilewright.compiler._draw_svg import draw_svg
from tilewright.compiler._draw_text import draw_text
from tilewright.compiler._native import accept, call
from tilewright.compiler._picture import Picture
from tilewright.compiler._source import checked_source

if TYPE_CHECKING:
    from tilewright._mlir import ir

_ALIAS = re.compile(r"\A\s*#[\w$.-]+\s*=")  # As a line copied from the top of a file begins.
_DIGITS = ("register", "lane", "warp", "offset", "repeat")  # The keys of `Layout.bases`, in order.


class NamedLayout:
    """A layout that fits many shapes. `str` gives its attribute."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            vars(self)[name] = _frozen(value)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


class Layout:
    """Where each element of a tile is: in which register of which thread, or at which shared offset.

    Layouts are equal if they place every element alike, whatever their attributes. `print` draws one as
    text, and a notebook shows it as a picture.

    >>> rows = "#ttg.blocked<{sizePerThread=[1, 2], threadsPerWarp=[8, 4], warpsPerCTA=[1, 1], order=[1, 0]}>"
    >>> Layout.parse(rows, "16x8").bases["register"]
    [[0, 1], [8, 0]]

    Attributes:
        attribute: The layout in our spelling.
        shape: The tile's extents.
    """

    __module__ = "tilewright"

    def __init__(self, attribute: str, shape: tuple[int, ...], bases: dict[str, Any]) -> None:
        """Private: use `parse`."""
        self.attribute, self.shape, self._bases = attribute, shape, bases

    @classmethod
    def parse(cls, attr: "str | NamedLayout | ir.Attribute", shape: str | int | Sequence[int]) -> "Layout":
        """Resolves a layout, in our spelling or Triton's, for a shape such as (128, 64) or "128x64".

        The layout is text, an attribute, or an object such as a `tw.BlockedLayout`.

        Raises:
            CompileError: The layout or the shape is malformed, or they do not fit together.
        """
        if not isinstance(attr, str | NamedLayout) and not _mlir.is_instance(attr, "Attribute"):
            raise TypeError(
                f"a layout is text, an attribute or one such as tw.BlockedLayout, but got {type(attr)}"
            )
        extents = _parse_shape(shape)
        name, text, _ = checked_source("<layout>", str(attr).encode(errors="surrogatepass"))
        bare = _ALIAS.sub(lambda alias: re.sub(r"\S", " ", alias[0]), text)
        array = (ctypes.c_int64 * len(extents))(*extents)
        result, diagnostics = call("resolve_layout", bare, name, array, len(extents))
        last = text.count("\n") + 1  # The library put a line before the text and one after it.
        diagnostics = [(*head, min(max(line - 1, 0), last), column) for *head, line, column in diagnostics]
        attribute, bases = accept((result, diagnostics), {name: text})
        return cls(attribute, extents, {key: bases[key] for key in _DIGITS if key in bases})

    @property
    def bases(self) -> dict[str, Any]:
        """The coordinates that each bit reaches. An element is the XOR of those of the bits that are set.

        The keys are "register", "lane" and "warp", or "offset" for shared memory. If an extent is odd x 2^k,
        "repeat" has an entry for it: `count` steps, each of which adds `basis` to the coordinates and
        `stride` to the register number or the offset.
        """
        return copy.deepcopy(self._bases)

    def text(self, *, color: bool = False, width: int | None = None, element_bits: int | None = None) -> str:
        """Draws the tile for a terminal, in at most `width` columns.

        `element_bits` decides the banks of a shared layout. By default it is what the layout names, or 16.
        """
        return draw_text(self._picture(element_bits), color, width)

    def svg(self, *, element_bits: int | None = None) -> str:
        """Draws the tile as an SVG document."""
        return draw_svg(self._picture(element_bits))

    def _picture(self, element_bits: int | None) -> Picture:
        if element_bits is None:
            named = re.search(r"elementBitWidth = (8|16|32|64)\b", self.attribute)
            element_bits = int(named[1]) if named else 16
        if element_bits not in (8, 16, 32, 64):
            raise ValueError(f"an element has 8, 16, 32 or 64 bits, not {element_bits}")
        return Picture(self.attribute, self.shape, self._bases, element_bits)

    def _repr_svg_(self) -> str:
        return self.svg()

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"Layout.parse({self.attribute!r}, {self.shape})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and (self.shape, self._bases) == (other.shape, other._bases)

    def __hash__(self) -> int:
        return hash((self.shape, str(self._bases)))


def _parse_shape(shape: str | int | Sequence[int]) -> tuple[int, ...]:
    try:
        if isinstance(shape, str):
            extents = tuple(map(int, re.split("[xX,\N{MULTIPLICATION SIGN}]", shape.strip("()[], \t\r\n"))))
        else:
            extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except (TypeError, ValueError):
        extents = ()
    if not extents or not all(0 < extent < 2**62 for extent in extents):
        raise CompileError(f"error: {shape!r:.80} is no shape; give positive extents, as in 128x64 or 128,64")
    return extents
