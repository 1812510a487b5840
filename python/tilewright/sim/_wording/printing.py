"""C's printf, for kernels."""

import re
import struct
from collections.abc import Sequence

_CONVERSION = re.compile(r"%([-+ #0]*)(\d{0,4})(\.\d{0,4})?(hh|h|ll|l|z|j|t)?([%cdiouxXpeEfFgGaAs])")


def sizes(template: bytes) -> list[int]:
    """The size of each argument that a template takes. 0 stands for a string."""
    return [
        0 if kind == "s" else 8 if kind in "peEfFgGaA" or length not in ("", "h", "hh") else 4
        for *_, length, kind in _CONVERSION.findall(template.decode(errors="replace"))
        if kind != "%"
    ]


def formatted(template: bytes, arguments: Sequence[bytes]) -> str:
    waiting = iter(arguments)

    def convert(match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups("")
        if kind == "%":
            return "%"
        raw, start = next(waiting), f"%{flags}{width}{precision}"
        if kind == "s":
            return f"{start}s" % raw.decode(errors="replace")
        if kind in "aA":
            return struct.unpack("<d", raw)[0].hex()
        if kind in "eEfFgG":
            return f"{start}{kind}" % struct.unpack("<d", raw)
        number = int.from_bytes(raw[: {"h": 2, "hh": 1}.get(length)], "little", signed=kind in "di")
        if kind == "p":
            return f"{start}s" % hex(number)
        return f"{start}{kind}" % (number & 0xFF if kind == "c" else number)

    return _CONVERSION.sub(convert, template.decode(errors="replace"))
