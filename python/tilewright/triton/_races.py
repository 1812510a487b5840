"""Reports the races of one launch together: one entry for each two lines and kind."""

import linecache
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.sim import Line, RaceError


class RaceWarning(RuntimeWarning):
    """A simulated Triton kernel has a race that is harmless, or `races="warn"` was given."""

    __module__ = "tilewright.triton"


class Kind(NamedTuple):
    title: str
    advice: str
    only_warns: bool = False


_SAME_VALUE = Kind("two writes of the same value", "Harmless: either order gives the same result.", True)
_TRITONS_OWN = Kind(
    "in the shared memory that Triton manages",
    "Triton's compiler placed these accesses, so your code cannot order them.",
    True,
)
_BY_DISTANCE = {
    "blocks": Kind(
        "between programs",
        "Programs run in any order. Give each its own elements, or use atomics on both sides.",
    ),
    "warps": Kind(
        "between the warps of one program",
        "Another thread may handle an element the second time. Put tl.debug_barrier() between the two.",
    ),
    "lanes": Kind(
        "between the lanes of one warp",
        "Harmless on today's GPUs, which run them in step. Only tl.debug_barrier() promises that.",
        True,
    ),
    "instruction": Kind(
        "within one store",
        "Two elements of the tile have one address and different values. Mask all but one, or use an atomic.",
    ),
    "copy": Kind("with an asynchronous copy or product", ""),
    "fence": Kind("for want of a proxy fence", ""),
}


def report(name: str, races: Sequence[RaceError], policy: str, manages_shared: bool) -> None:
    """Warns or raises. `manages_shared` says that Triton's compiler made all accesses to shared memory."""
    groups: dict[tuple[Kind, frozenset[Line]], RaceError] = {}
    for race in races:
        kind = _SAME_VALUE if race._is_same_value else _BY_DISTANCE[race._distance]
        if manages_shared and race._space == "shared":
            kind = _TRITONS_OWN
        groups.setdefault((kind, frozenset(access.line for access in race.accesses)), race)
    fatal = []
    for (kind, _), race in groups.items():
        if policy == "error" and not kind.only_warns:
            fatal.append((kind, race))
        elif policy != "ignore":
            file, line = race.accesses[1].line
            warnings.warn_explicit(
                f"{name} has a {_words(kind, race)}", RaceWarning, file, line, registry=_shown
            )
    if fatal:
        error = fatal[0][1]
        entries = "\n".join(_words(kind, race) for kind, race in fatal)
        error.args = (
            f'{name} has {len(fatal)} race{"s" * (len(fatal) > 1)}; races="warn" lets it go on:\n{entries}',
        )
        raise error


def warn_of_registers(name: str, race: RaceError, policy: str) -> None:
    """For a race that ends a simulation, which then starts again."""
    if policy != "ignore":
        text = f"{name} has a race on a product's registers, so each product is simulated with a wait: {race}"
        file, line = race.line or Line("<ptx>", 0)
        warnings.warn_explicit(text, RaceWarning, file, line, registry=_shown)


_shown: dict[Any, int] = {}  # For `warnings`, which shows each text once for each line.


def _words(kind: Kind, race: RaceError) -> str:
    first, second = race.accesses
    order = "-".join(access.kind.removeprefix("atomic ") for access in race.accesses)
    lines = [f"{order} race, {kind.title}, at byte {race.offset} of {race.buffer}:"]
    for access in (first, second):
        source = linecache.getline(*access.line).strip()
        lines.append(
            f"  {access.kind} by warp {access.warp} of program {access.block} at {access.line}: {source}"
        )
    return "\n".join([*lines, f"  {kind.advice or str(race).splitlines()[-1]}"])
