"""What a function's bytecode reads, and how far into each object."""

import dis
import functools
import types
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilewright.language._control.source import nested_code


class Step(NamedTuple):
    """`.key`, or `[key]` with a constant."""

    key: str | int
    is_item: bool = False

    def __str__(self) -> str:
        return f"[{self.key!r}]" if self.is_item else f".{self.key}"


Route = tuple[Step, ...]  # Code may do anything with the value at its end.

_LOADS_A_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_LOADS_A_CONSTANT = ("LOAD_CONST", "LOAD_SMALL_INT")
_SEE_ALL_VARIABLES = frozenset({"super", "locals", "vars", "eval", "exec"})


class Reads(NamedTuple):
    """What some code and the functions defined in it read.

    Attributes:
        globals, variables: For each name, the routes that start at it.
        mentioned: All names in the code, those in strings for `getattr` too.
    """

    globals: Mapping[str, Sequence[Route]]
    variables: Mapping[str, Sequence[Route]]
    mentioned: frozenset[str]


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]


def _is_subscript(one: dis.Instruction) -> bool:
    return one.opname == "BINARY_SUBSCR" or (one.opname, one.argrepr) == ("BINARY_OP", "[]")


def _variables_loaded(one: dis.Instruction, code: types.CodeType) -> list[str | None]:
    """The variables that an instruction pushes, in order. From 3.13, one may do the work of two.

    None stands for a variable's cell, which goes to an inner function whose own reads count.
    """
    if one.opcode not in (*dis.haslocal, *dis.hasfree) or "LOAD" not in one.opname:
        return []
    names = one.argval[one.opname.startswith("STORE") :] if isinstance(one.argval, tuple) else (one.argval,)
    cells = () if "DEREF" in one.opname else (*code.co_cellvars, *code.co_freevars)
    return [None if name in cells else name for name in names]


def _route(instructions: list[dis.Instruction], at: int) -> Route:
    """The steps that the instructions from `at` on take from the value that has just been loaded."""
    steps = []
    while at + 1 < len(instructions):
        first, second = instructions[at : at + 2]
        if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            steps.append(Step(first.argval))
        elif (
            first.opname in _LOADS_A_CONSTANT
            and _is_subscript(second)
            and isinstance(first.argval, int | str)
        ):
            steps.append(Step(first.argval, is_item=True))
        else:
            break
        at += 1 + steps[-1].is_item
    return tuple(steps)


@functools.lru_cache(maxsize=4096)
def reads_of(code: types.CodeType) -> Reads:
    loaded: dict[str, list[Route]] = defaultdict(list)
    variables: dict[str, list[Route]] = defaultdict(list)
    mentioned: set[str] = set()
    for part in nested_code(code):
        listed = (item for constant in part.co_consts if isinstance(constant, tuple) for item in constant)
        mentioned.update(name for name in (*part.co_names, *part.co_consts, *listed) if isinstance(name, str))
        instructions = _instructions(part)
        for after, one in enumerate(instructions, 1):
            if one.opname in _LOADS_A_GLOBAL:
                loaded[one.argval].append(_route(instructions, after))
            elif one.opname == "MATCH_CLASS":  # A pattern reads attributes by their positions.
                mentioned.add("getattr")
            elif names := _variables_loaded(one, part):
                routes = [*[()] * (len(names) - 1), _route(instructions, after)]
                for name, route in zip(names, routes, strict=True):
                    if name:
                        variables[name].append(route)
    if not _SEE_ALL_VARIABLES.isdisjoint(loaded):
        variables = {name: [()] for name in (*code.co_varnames, *code.co_freevars)}
    return Reads(dict(loaded), dict(variables), frozenset(mentioned))


@functools.lru_cache(maxsize=4096)
def imports_of(code: types.CodeType, package: str | None) -> frozenset[str]:
    """The modules that the import statements in code name, with the packages above them."""
    found = set()
    for part in nested_code(code):
        steps = _instructions(part)
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                base = (package or "").rsplit(".", level.argval - 1)[0] if level.argval else ""
                words = f"{base}.{step.argval}".strip(".").split(".")
                found |= {".".join(words[: count + 1]) for count in range(len(words))}
    return frozenset(found)
