"""Which of its pointers a kernel may write through, read off its PTX."""

import re
from collections import defaultdict

_NOISE = re.compile(r"//[^\n]*|^\s*\.(?:loc|file)\b[^\n]*", re.MULTILINE)
_STATEMENT = re.compile(
    r"(?:[\s{}]|[\w$]+:\s|@!?[\w%$]+)*([a-z][\w.:]*)\s*(\{[^}]*\}|\[[^\]]*\]|[^,]*)(.*)", re.S
)
_NAME = re.compile(r"[%A-Za-z_$][\w$]*")
_STORES = ("st", "stmatrix", "red", "multimem.st", "multimem.red", "cp", "tensormap", "discard")
_LOADS = ("ld", "ldu", "ldmatrix", "multimem.ld_reduce")
_ON_CHIP, _WRITTEN = "<shared, local or a call's parameters>", "<written>"
# What goes into the tensor maps that the kernel makes, where it puts those, and the maps that it stores by.
_DESCRIBED, _MADE, _STORED_BY = "<described>", "<made>", "<stored by>"


def written_arguments(ptx: str) -> set[int]:
    """The arguments of the entry that may reach the address of a write to global memory.

    The order of instructions is ignored, and all memory on the chip is one place, so this errs towards
    "written". An address that is itself stored in global memory counts as written too. One in a tensor map
    that the kernel makes counts only if the kernel stores by such a map.
    """
    entry = re.search(r"\.entry\s[^(]*\(([^)]*)\)[^{]*", ptx := _NOISE.sub("", ptx))
    if entry is None:
        return set()
    parameters = [
        _NAME.findall(declaration)[-1] for declaration in entry[1].split(",") if declaration.strip()
    ]
    sources: defaultdict[str, set[str]] = defaultdict(set)
    for statement in ptx[entry.end() :].split(";"):
        if (found := _STATEMENT.match(statement)) is None:
            continue
        opcode, first, rest = found[1], _NAME.findall(found[2]), _NAME.findall(found[3])
        space = re.search(r"\.(global|shared|local|param)\b", opcode)  # Of a copy, the destination's.
        is_global = space is None or space[1] == "global"
        if opcode.startswith("tensormap.replace") and not is_global:
            sources[_DESCRIBED].update(rest)
            continue
        if opcode.startswith("tensormap"):
            sources[_MADE].update(first)
        elif ".tensor." in opcode and is_global and "prefetch" not in opcode:
            sources[_STORED_BY].update(first[:1])
        if _is_one_of(opcode, _STORES):
            if "prefetch" not in opcode and (is_global or not opcode.startswith("cp")):
                sources[_WRITTEN if is_global else _ON_CHIP].update(first + rest if is_global else rest)
            continue
        if _is_one_of(opcode, ("atom",)):
            sources[_WRITTEN if is_global else _ON_CHIP].update(rest)
        if _is_one_of(opcode, (*_LOADS, "atom")):
            rest = [] if is_global else [name for name in rest if name in parameters] or [_ON_CHIP]
        if not opcode.startswith("setp"):  # A comparison carries no address.
            for name in first:
                sources[name].update(rest)

    def arguments_behind(place: str) -> set[int]:
        reached, pending = {place}, [place]
        while pending:
            pending += (new := sources[pending.pop()] - reached)
            reached |= new
        return {index for index, name in enumerate(parameters) if name in reached}

    if arguments_behind(_MADE) & arguments_behind(_STORED_BY):
        sources[_WRITTEN].add(_DESCRIBED)
    return arguments_behind(_WRITTEN)


def _is_one_of(opcode: str, families: tuple[str, ...]) -> bool:
    return any(opcode.startswith(f"{family}.") for family in families)
