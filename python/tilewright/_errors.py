"""The error that every front end raises, and how it shows a place in the user's source."""

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_LONGEST_LINE = 160  # Characters of a source line that are shown; IR lines can be far longer.
_LARGEST_SOURCE = 64 << 20  # Bytes. A location may name any file.


class CompileError(ValueError):
    """A kernel or a layout was refused. The message gives the place, the cause and the remedy."""

    __module__ = "tilewright"


class Diagnostic(NamedTuple):
    """One message about a place. Lines and columns count from 1; 0 and "" stand for unknown."""

    severity: str
    message: str
    file: str = ""
    line: int = 0
    column: int = 0


def source_line(file: str, line: int, sources: Mapping[str, str]) -> str | None:
    """Returns a line of `file`, from `sources` if its text is there and else from disk, or None."""
    if line < 1:
        return None
    if file in sources:
        lines = sources[file].split("\n", line)
        return lines[line - 1].rstrip() if line <= len(lines) else None
    try:
        if not os.path.isfile(file) or os.path.getsize(file) > _LARGEST_SOURCE:
            return None
        with open(file, encoding="utf-8-sig", errors="replace") as stream:
            return next(itertools.islice(stream, line - 1, None)).rstrip()
    except (OSError, ValueError, StopIteration):
        return None


def printable(text: str) -> str:
    """Replaces control characters, which would act on the terminal, one for one."""
    return "".join(c if c.isprintable() else " " if c == "\t" else "?" for c in text)


def render(diagnostics: Sequence[Diagnostic], sources: Mapping[str, str]) -> str:
    """Formats messages as a C compiler does: the place, the message, the source line and a caret."""
    lines = []
    previous = None
    for severity, message, file, line, column in diagnostics:
        place = "".join(f"{part}:" for part in (printable(file), line, line and column) if part)
        lines.append(f"{place} {severity}: {message}".lstrip())
        text = source_line(file, line, sources)
        if text and (file, line, column) != previous:
            # Both MLIR and Python count columns in bytes of UTF-8.
            before = text.encode(errors="replace")[: max(column - 1, 0)].decode(errors="ignore")
            lines += _excerpt(printable(text), column and len(before) + 1)
        previous = file, line, column
    return "\n".join(lines)


def _excerpt(text: str, column: int) -> list[str]:
    indent = len(text) - len(text.lstrip())
    caret = min(max(column - 1, indent), len(text))
    start = indent if caret - indent < _LONGEST_LINE - 20 else caret - _LONGEST_LINE // 2
    before = "..." if start > indent else ""
    after = "..." if len(text) > start + _LONGEST_LINE else ""
    shown = f"    {before}{text[start : start + _LONGEST_LINE]}{after}"
    return [shown, " " * (4 + len(before) + caret - start) + "^"] if column else [shown]
