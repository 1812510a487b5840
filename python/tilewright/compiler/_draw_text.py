"""Draws a layout for a terminal."""

import itertools

from tilewright.compiler._picture import Cell, Color, Picture, corner_note

_MOST = 256  # Rows or columns, when the text is not for a screen.
_LABELLED_ROWS = 32  # On a screen, for a tile that does not fit.
_OVERVIEW_ROWS = 128
_RESET = "\x1b[0m"


def draw_text(picture: Picture, color: bool, width: int | None) -> str:
    """A label for each element that fits in `width` columns. In colour, a map of a larger tile follows."""
    lines = [picture.title, *picture.summary, ""]
    cells = picture.cells(_MOST, _MOST)
    cell_width = 1 + max(len(":".join(picture.label(cell))) for row in cells for cell in row)
    margin = max(len(picture.row_name(row)) for row in range(len(cells))) + 1
    if width is not None:
        fitting = max(1, (width - margin) // cell_width)
        if fitting < picture.columns or picture.rows > 2 * _LABELLED_ROWS:
            cells = [row[: 1 << fitting.bit_length() - 1] for row in cells[:_LABELLED_ROWS]]
    if note := corner_note(picture, cells):
        lines.append(f"{note}:")
    lines.append(" " * margin + "".join(f"{column:>{cell_width - 1}} " for column in range(len(cells[0]))))
    for index, row in enumerate(cells):
        if index and index % picture.sheet == 0:
            lines.append("")
        labels = [f"{':'.join(picture.label(cell)):>{cell_width - 1}} " for cell in row]
        if color:
            labels = [_paint(picture.color(c.owner)) + label for c, label in zip(row, labels, strict=True)]
        lines.append(f"{picture.row_name(index):>{margin - 1}} {''.join(labels)}{_RESET * color}")
    if color and note:
        overview = picture.cells(_OVERVIEW_ROWS, max(1, (width or _MOST) - margin))
        lines += ["", f"{corner_note(picture, overview) or 'The whole tile'}, two elements to a character:"]
        lines += [" " * margin + _half_blocks(picture, pair) for pair in itertools.batched(overview, 2)]
    if color:
        keys = [f"{_paint(shades[len(shades) // 2])} {name} {_RESET}" for name, shades in picture.legend()]
        lines += ["", *map(" ".join, itertools.batched(keys, 4))]
    return "\n".join(line.rstrip(" ") for line in lines)


def _half_blocks(picture: Picture, rows: tuple[list[Cell], ...]) -> str:
    text = ""
    for (upper, lower), run in itertools.groupby(
        zip(rows[0], rows[-1], strict=True), key=lambda pair: (pair[0].owner, pair[1].owner)
    ):
        below = _paint(picture.color(lower), picture.color(upper))
        above = _paint(None, picture.color(upper))
        text += (below if len(rows) == 2 else above) + "\N{UPPER HALF BLOCK}" * len(list(run))
    return text + _RESET


def _paint(background: Color | None, foreground: Color = (0, 0, 0)) -> str:
    behind = "49" if background is None else "48;2;{};{};{}".format(*background)
    return "\x1b[38;2;{};{};{};{}m".format(*foreground, behind)
