"""What a drawing of a layout shows, whatever the medium: for each element, its holder, colour and label."""

import colorsys
import functools
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_BANKS = 32
_ROW_OF_RANK_ONE = 32  # A tile of rank 1 is wrapped into rows this long.

Color = tuple[int, int, int]


class Cell(NamedTuple):
    """One element."""

    owner: int  # Its thread, or its bank.
    place: int  # Its register, or its offset in elements.


class Picture:
    """A tile as rows and columns: the last dimension runs across, and all the others run down.

    Attributes:
        title: The layout and the shape.
        summary: Sentences on how to read the picture.
        shared: Whether the layout is one of shared memory.
        rows, columns: The size of the whole picture.
        sheet: The rows after which a dimension other than the last two advances.
    """

    def __init__(self, attribute: str, shape: Sequence[int], bases: Mapping[str, Any], bits: int) -> None:
        self._shape, self._bases, self._bits = tuple(shape), bases, bits
        self.shared = "offset" in bases
        self.title = f"{'x'.join(map(str, shape))} in {attribute}"
        self.columns = shape[-1] if len(shape) > 1 else min(shape[0] & -shape[0], _ROW_OF_RANK_ONE)
        self.rows = prod(shape) // self.columns
        self.sheet = shape[-2] if len(shape) > 2 else self.rows
        self._warps = 1 << len(bases.get("warp", ()))
        self.summary = self._summarize()

    def cells(self, rows: int, columns: int) -> list[list[Cell]]:
        """The top left corner, of at most that size. Of an element's copies, the lowest thread's is given."""
        down, across = np.arange(min(rows, self.rows)), np.arange(min(columns, self.columns))
        coordinates = np.unravel_index(down[:, None] * self.columns + across, self._shape)
        names = ("offset",) if self.shared else ("register", "lane", "warp")
        digits = self._solve([basis for name in names for basis in self._bases[name]], coordinates)
        binary = len(self._bases[names[0]])
        place, owner = digits & (1 << binary) - 1, digits >> binary
        # Each odd digit is inserted into the number at its stride, lowest first.
        for repeat in sorted(self._bases.get("repeat", ()), key=lambda repeat: repeat["stride"]):
            axis, stride = int(np.argmax(repeat["basis"])), repeat["stride"]
            step = coordinates[axis] // repeat["basis"][axis]
            place = place % stride + stride * (step + repeat["count"] * (place // stride))
        if self.shared:
            owner = place * self._bits // 32 % _BANKS
        return [list(map(Cell, *row)) for row in zip(owner.tolist(), place.tolist(), strict=True)]

    def label(self, cell: Cell) -> tuple[str, str]:
        """The main and the lesser part of a cell's text."""
        return (f"B{cell.owner}" if self.shared else f"T{cell.owner}"), str(cell.place)

    def row_name(self, row: int) -> str:
        if len(self._shape) == 1:
            return str(row * self.columns)
        return ",".join(map(str, np.unravel_index(row, self._shape[:-1])))

    def color(self, owner: int) -> Color:
        """A hue for each group (a warp, or 16 bytes of banks), which darkens through the group."""
        groups, size = self._groups()
        return _shade(owner // size, groups, owner % size, size)

    def legend(self) -> list[tuple[str, list[Color]]]:
        """Each group's name and its members' colours."""
        groups, size = self._groups()
        kind = "banks" if self.shared else "lanes"
        return [
            (
                f"warp {group}" if size == 32 else f"{kind} {size * group}-{size * group + size - 1}",
                [self.color(size * group + member) for member in range(size)],
            )
            for group in range(groups)
        ]

    def _groups(self) -> tuple[int, int]:
        return (self._warps, 32) if self._warps > 1 else (8, 4)

    def _summarize(self) -> list[str]:
        if self.shared:
            return [f"B4:72 means bank 4, offset 72. Elements have {self._bits} bits."]
        registers = prod(r["count"] for r in self._bases.get("repeat", ())) << len(self._bases["register"])
        copies = 32 * self._warps * registers // prod(self._shape)
        lines = [f"T5:2 means thread 5, register 2. {32 * self._warps} threads hold {registers} values each."]
        if copies > 1:
            lines.append(f"Every element has {copies} copies; the first is shown.")
        return lines

    def _solve(self, bases: Sequence[Sequence[int]], coordinates: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """For each element, the least number whose set bits select bases that XOR to its binary digits."""
        powers = [extent & -extent for extent in self._shape]

        def index(point: Sequence[Any]) -> Any:
            return np.ravel_multi_index([c % power for c, power in zip(point, powers, strict=True)], powers)

        pivots: list[tuple[int, int]] = []  # Reduced bases, largest first, with the bits that make each.
        for position, basis in enumerate(bases):
            rest, chosen = int(index(basis)), 1 << position
            for pivot, made_of in pivots:
                if rest ^ pivot < rest:
                    rest, chosen = rest ^ pivot, chosen ^ made_of
            if rest:
                pivots = sorted([*pivots, (rest, chosen)], reverse=True)
        remaining = index(coordinates)
        digits = np.zeros_like(remaining)
        for pivot, made_of in pivots:
            used = remaining ^ pivot < remaining
            remaining, digits = remaining ^ used * pivot, digits ^ used * made_of
        return digits


@functools.cache
def _shade(group: int, groups: int, member: int, size: int) -> Color:
    # Steps of three eighths of the wheel keep neighbours apart; all shades are light enough for dark text.
    turn = group * 3 % 8 / 8 + group // 8 / groups
    lightness = 0.88 - 0.22 * member / (size - 1)
    red, green, blue = colorsys.hls_to_rgb((0.58 + turn) % 1, lightness, 0.72)
    return round(255 * red), round(255 * green), round(255 * blue)


def corner_note(picture: Picture, cells: Sequence[Sequence[Cell]]) -> str:
    """Says which part of the picture `cells` is; empty if it is all."""
    sides = (len(cells), picture.rows, "rows"), (len(cells[0]), picture.columns, "columns")
    cuts = [f"{shown} of {whole} {name}" for shown, whole, name in sides if shown < whole]
    return f"The first {' and '.join(cuts)}" if cuts else ""
