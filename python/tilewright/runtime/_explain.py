"""What the compiler did with a kernel, from the remarks that its passes left."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright._errors import printable, source_line
from tilewright.runtime._signature import typed

_BAR_WIDTH = 40
_LONGEST_LINE = 100

Remark = Mapping[str, Any]


def check_remarks(remarks: Any) -> list[Remark]:
    """Returns the remarks if they have the fields that all readers rely on. Raises ValueError if not."""
    for remark in typed(remarks, list, "the list of remarks"):
        fields = {"kind": str, "file": str, "line": int}
        if typed(remark, dict, "a remark").get("kind") == "buffer":
            fields |= {"offset": int, "bytes": int}
        for field, kind in fields.items():
            typed(remark.get(field), kind, f"a remark's {field}")
    return remarks


def shared_buffers(remarks: Sequence[Remark]) -> list[tuple[str, int, int]]:
    """The name, offset and size of each thing in shared memory, by offset."""
    buffers = []
    for remark in remarks:
        if remark["kind"] == "buffer":
            owner = remark.get("owner", "buffer")
            what = remark.get("name") or (f"{owner}'s scratch" if owner == "conversion" else owner)
            place = f" at {os.path.basename(remark['file'])}:{remark['line']}" if remark["line"] else ""
            buffers.append((printable(f"the {what}{place}"), remark["offset"], remark["bytes"]))
    return sorted(dict.fromkeys(buffers), key=lambda buffer: buffer[1])


class Explanation:
    """The result of `Kernel.explain`. Print it to read it.

    Attributes:
        data: The same facts as plain values: "name", "target", "num_warps", "registers", "spill_bytes",
            "shared_bytes", "barriers", "warnings" and "remarks". Each remark has a "kind" ("conversion",
            "access", "barrier", "buffer", ...), a "file", a "line" and its details.
    """

    def __init__(
        self, facts: Mapping[str, Any], remarks: Sequence[Remark], sources: Mapping[str, str]
    ) -> None:
        ordered = sorted(map(dict, remarks), key=lambda remark: (remark["file"], remark["line"]))
        self.data = {**facts, "barriers": sum(map(_block_barriers, ordered)), "remarks": ordered}
        self._sources = sources

    def __repr__(self) -> str:
        data = self.data
        spills = f"{data['spill_bytes']} bytes spilled" if data["spill_bytes"] else "no spills"
        lines = [
            f"{data['name']} for {data['target']}: {_count(data['num_warps'], 'warp')}, "
            f"{data['registers']} registers a thread, {spills}, {_count(data['barriers'], 'block barrier')}",
            *(line for message in data["warnings"] for line in _warning(message).split("\n")),
            *self._by_line(),
            "",
            *self._shared_map(),
        ]
        return "\n".join(map(printable, lines))

    def _by_line(self) -> list[str]:
        places: dict[tuple[str, int], Counter[tuple[str, str]]] = {}
        for remark in self.data["remarks"]:
            if remark["kind"] != "buffer":
                places.setdefault((remark["file"], remark["line"]), Counter())[_describe(remark)] += 1
        lines, last_file = [], None
        for (file, line), descriptions in places.items():
            if file != last_file:
                lines += ["", f"{file or 'With no location'}:"]
                last_file = file
            text = (source_line(file, line, self._sources) or "").strip()
            lines.append(
                f"{line or '':>5} | {text[:_LONGEST_LINE]}{'...' * (len(text) > _LONGEST_LINE)}".rstrip()
            )
            for (kind, description), times in descriptions.items():
                first, *more = description.split("\n")
                lines.append(f"        {kind}: {first}{f' ({times} times)' * (times > 1)}")
                lines += [f"          {detail}" for detail in more]
        return lines

    def _shared_map(self) -> list[str]:
        total = self.data["shared_bytes"]
        if not total:
            return ["Shared memory: none"]
        lines, reached, reused = [], 0, False
        for name, offset, size in shared_buffers(self.data["remarks"]):
            start = min(max(_BAR_WIDTH * offset // total, 0), _BAR_WIDTH - 1)
            length = min(max(round(_BAR_WIDTH * size / total), 1), _BAR_WIDTH - start)
            bar = ("." * start + "#" * length).ljust(_BAR_WIDTH, ".")
            lines.append(f"  [{bar}] {offset:>6} + {size:<6} {name}")
            reused, reached = reused or offset < reached, max(reached, offset + size)
        return [f"Shared memory: {total} bytes{'; what overlaps is never live together' * reused}", *lines]


def _warning(message: str) -> str:
    """Those of the passes start with their place."""
    return message if "warning: " in message else f"warning: {message}"


def _block_barriers(remark: Remark) -> int:
    if remark["kind"] == "barrier":
        return remark.get("scope") != "warp"
    return remark["barriers"] if isinstance(remark.get("barriers"), int) else 0


def _describe(remark: Remark) -> tuple[str, str]:
    """A heading and a description. Details that have no wording of their own are listed as they are."""
    rest = {key: value for key, value in remark.items() if key not in ("kind", "file", "line")}
    kind, parts, more = remark["kind"], [], []
    if "decision" in rest:
        parts.append(str(rest.pop("decision")))
    elif kind == "conversion":
        parts.append(str(rest.pop("route", "")))
        if "store" in rest and "load" in rest:
            parts.append(f"{rest.pop('store')} then {rest.pop('load')}")
        if isinstance(rest.get("cost"), int | float):
            parts.append(f"about {round(rest.pop('cost'), 0):g} cycles")
        more = [f"{side:>4} {rest.pop(side)}" for side in ("from", "to") if side in rest]
        more.append(f"cause: {rest.pop('cause', 'written in the source')}")
    elif kind == "access":
        kind = str(rest.pop("op", kind))
        parts.append(f"{_count(rest.pop('bytes', '?'), 'byte')} wide")
        if "instruction" in rest:
            parts.append(str(rest.pop("instruction")))
    elif kind == "barrier":
        parts.append(f"joins the {rest.pop('scope', 'block')}")
    for key, value in rest.items():
        if key == "cause":
            more.append(f"cause: {value}")
        elif key in ("barriers", "conflicts", "instructions", "rounds"):
            parts.append(_count(value, {"conflicts": "bank conflict"}.get(key, key[:-1])))
        else:
            parts.append(f"{key.replace('_', ' ')} {value}")
    return kind, "\n".join([", ".join(parts), *more])


def _count(number: Any, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
