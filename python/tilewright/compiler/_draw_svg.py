"""Draws a layout as SVG: a labelled corner and, for a larger tile, a map of the whole beside it."""

import html
import itertools
import textwrap
from collections.abc import Sequence

from tilewright._errors import printable
from tilewright.compiler._picture import Cell, Color, Picture, corner_note

_LABELLED = (32, 16)  # Rows and columns of the corner of a large tile.
_ALL_LABELLED = (64, 32)  # A tile up to this size needs no map.
_MAPPED = (256, 256)
_CELL = (44, 17)  # Pixels across and down.
_MAP_PIXELS = 32 * _CELL[1]
_PAD, _LINE, _CHARACTER = 16, 17, 7.3


def draw_svg(picture: Picture) -> str:
    small = picture.rows <= _ALL_LABELLED[0] and picture.columns <= _ALL_LABELLED[1]
    corner = picture.cells(*(_ALL_LABELLED if small else _LABELLED))
    panels = [_labelled(picture, corner)] if small else [_map(picture, corner), _labelled(picture, corner)]
    width = max(640, _PAD + sum(panel_width + _PAD for _, panel_width, _ in panels))

    title = textwrap.wrap(printable(picture.title), int((width - 2 * _PAD) / _CHARACTER), max_lines=4)
    parts, y = [], _PAD
    for line in (*title, *picture.summary):
        parts.append(_text(_PAD, y + 10, line, 'font-weight="bold"' if line in title else ""))
        y += _LINE
    x, y = _PAD, y + 8
    for body, panel_width, _ in panels:
        parts.append(f'<g transform="translate({x:g} {y:g})">{body}</g>')
        x += panel_width + _PAD
    y += max(height for _, _, height in panels) + _PAD
    for keys in itertools.batched(picture.legend(), int(width - _PAD) // 150):
        for slot, (name, shades) in enumerate(keys):
            x, step = _PAD + 150 * slot, 48 / len(shades)
            parts += [_box(x + step * i, y, step, 12, shade) for i, shade in enumerate(shades)]
            parts.append(_text(x + 54, y + 10, name))
        y += _LINE
    size = f'width="{width:g}" height="{y + _PAD:g}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width:g} {y + _PAD:g}" '
            'font-family="monospace" font-size="12" shape-rendering="crispEdges">',
            f'<rect {size} fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _labelled(picture: Picture, cells: list[list[Cell]]) -> tuple[str, int, int]:
    """A panel with a label in each cell: its body, width and height."""
    longest = max(len("".join(picture.label(cell))) + 1 for row in cells for cell in row)
    across, down = max(_CELL[0], 6 * longest + 8), _CELL[1]
    note = corner_note(picture, cells)
    left = int(_CHARACTER * max(len(picture.row_name(row)) for row in range(len(cells)))) + 8
    top = _LINE * (2 if note else 1)
    parts = [_text(left, 10, note), _runs(picture, cells, left, top, across, down, 'stroke="white"')]
    parts.append('<g font-size="10" text-anchor="middle">')
    parts += [_text(left + across * (c + 0.5), top - 4, str(c), 'fill="#666"') for c in range(len(cells[0]))]
    for r, row in enumerate(cells):
        y = top + down * r + 12
        parts.append(_text(left - 4, y, picture.row_name(r), 'fill="#666" text-anchor="end"'))
        for c, cell in enumerate(row):
            main, lesser = picture.label(cell)
            x = left + across * (c + 0.5)
            parts.append(f'<text x="{x:g}" y="{y}">{main}<tspan fill="#333">:{lesser}</tspan></text>')
    parts.append("</g>")
    width = max(left + across * len(cells[0]), left + int(_CHARACTER * len(note)))
    return "\n".join(parts), width, top + down * len(cells)


def _map(picture: Picture, corner: list[list[Cell]]) -> tuple[str, int, int]:
    """A panel with a pixel or a few for each element, and a frame around the labelled corner."""
    cells = picture.cells(*_MAPPED)
    scale = min(_CELL[1], max(2, _MAP_PIXELS // max(len(cells), len(cells[0]))))
    note, top = corner_note(picture, cells) or "The whole tile", 2 * _LINE
    frame = f'y="{top}" width="{scale * len(corner[0])}" height="{scale * len(corner)}"'
    body = _text(0, 10, note) + _runs(picture, cells, 0, top, scale, scale, "")
    body += f'<rect {frame} fill="none" stroke="black" stroke-width="1.5"/>'
    return body, max(scale * len(cells[0]), int(_CHARACTER * len(note))), top + scale * len(cells)


def _runs(
    picture: Picture, cells: Sequence[Sequence[Cell]], left: int, top: int, across: int, down: int, style: str
) -> str:
    """One path for each owner, with a rectangle for each of its runs in a row. That keeps the file small."""
    paths: dict[int, list[str]] = {}
    for r, row in enumerate(cells):
        x = left
        for owner, run in itertools.groupby(cell.owner for cell in row):
            length = across * len(list(run))
            paths.setdefault(owner, []).append(f"M{x} {top + down * r}h{length}v{down}h-{length}z")
            x += length
    parts = [f'<path fill="{_hex(picture.color(o))}" {style} d="{"".join(d)}"/>' for o, d in paths.items()]
    for r in range(picture.sheet, len(cells), picture.sheet) if down * picture.sheet > 8 else ():
        parts.append(f'<path stroke="black" d="M{left} {top + down * r}h{across * len(cells[0])}"/>')
    return "\n".join(parts)


def _box(x: float, y: float, width: float, height: float, color: Color) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{_hex(color)}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{html.escape(text)}</text>'


def _hex(color: Color) -> str:
    return f"#{bytes(color).hex()}"
