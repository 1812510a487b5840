"""Tells a slip of the fingers from another name, so that an error suggests only what was surely meant."""

import re
from collections.abc import Iterable

# In a shorter name, one more or one other letter often makes another word: sinh and sin, sort and sqrt.
_SHORTEST = 6


def _letters(name: str) -> str:
    return name.lower().replace("_", "")


def is_slip(typed: str, known: str) -> bool:
    """Whether two names differ only in case and underscores, or else in one keystroke that is no digit."""
    short, long = sorted(map(_letters, (typed, known)), key=len)
    if short == long:
        return True
    if re.findall(r"\d+", short) != re.findall(r"\d+", long):
        return False
    at = next((i for i, letter in enumerate(short) if letter != long[i]), len(short))
    is_telling = at > 0 and len(long) >= _SHORTEST
    if len(short) < len(long):
        is_doubled = at > 0 and long[at] == long[at - 1]
        return short[at:] == long[at + 1 :] and (is_doubled or is_telling or long == f"{short}s")
    is_swap = short[at : at + 2] == long[at : at + 2][::-1] and short[at + 2 :] == long[at + 2 :]
    return is_swap or (is_telling and short[at + 1 :] == long[at + 1 :])


def meant(typed: str, known: Iterable[str]) -> str | None:
    """The one known name of which `typed` is a slip, if there is exactly one."""
    slips = [name for name in known if is_slip(typed, name)]
    slips = [name for name in slips if _letters(name) == _letters(typed)] or slips
    return slips[0] if len(slips) == 1 else None
