"""Printing and assertions on the device."""

import re
import sys
from typing import Any

from tilewright.language._core import dtypes as types
from tilewright.language._core import ods
from tilewright.language._core.trace import KernelError, current, is_tracing, is_users, op
from tilewright.language._tiles.convert import broadcast_to, cast, common_shape
from tilewright.language._tiles.tile import Tile

_PLACEHOLDER = re.compile("\0([0-9]+)\0")


def placeholder(value: Tile, style: str) -> str:
    """Stands for a run-time value in a string, until `print` puts the value back."""
    if not is_users(sys._getframe(2)) or not is_tracing():
        return repr(value)  # As in one of our own messages.
    if style not in ("", "x"):
        raise KernelError(f"the device cannot print with the format {style!r}; use none, or x for the bits")
    current().formatted.append((value, style))
    return f"\0{len(current().formatted) - 1}\0"


def in_words(text: str) -> str:
    """Replaces placeholders by the types of their values."""
    return _PLACEHOLDER.sub(lambda match: repr(current().formatted[int(match[1])][0]), text)


def _text(value: Any, nested: bool = False) -> str:
    if isinstance(value, Tile):
        current().formatted.append((value, ""))
        return f"\0{len(current().formatted) - 1}\0"
    if type(value) in (tuple, list):
        inner = ", ".join(_text(item, nested=True) for item in value)
        return f"[{inner}]" if isinstance(value, list) else f"({inner}{',' * (len(value) == 1)})"
    if type(value) is dict:
        return "{" + ", ".join(f"{key!r}: {_text(item, nested=True)}" for key, item in value.items()) + "}"
    return repr(value) if nested else str(value)


def device_print(*values: Any, sep: str = " ", **others: Any) -> None:
    """Python's `print` in a kernel: a line for each element, after its block and its coordinates."""
    if others:
        raise KernelError(f"print in a kernel takes no {next(iter(others))}=; leave it out")
    pieces = _PLACEHOLDER.split(sep.join(map(_text, values)))
    tiles = []
    for at, piece in enumerate(pieces):
        if at % 2:
            tile, style = current().formatted[int(piece)]
            tiles.append(tile)
            pieces[at] = f"{{{style or 'u' * (tile.dtype.kind == 'uint')}}}"
        else:
            pieces[at] = piece.replace("{", "{{").replace("}", "}}")
    shape = common_shape(*tiles)
    op(ods.tile.print, [broadcast_to(t, shape) if t.shape else t for t in tiles], format="".join(pieces))


def device_assert(condition: Tile, message: str) -> None:
    op(ods.tile.assert_, [cast(condition, types.bool_)], message=in_words(message))
