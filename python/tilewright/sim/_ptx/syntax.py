"""Splits PTX text into functions, scopes, declarations and instructions. Operands stay text."""

import re
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple
from urllib.parse import unquote

from .._base.errors import UnsupportedError
from .._base.types import SIZES

Position = tuple[int, int, int]  # file number, line, column


class Instruction(NamedTuple):
    guard: str | None
    opcode: str
    operands: list[str]
    ptx_line: int
    positions: tuple[Position, ...]  # innermost first, then the calls that it was inlined at
    is_verbatim: bool = False  # inline PTX, or a sequence in braces: no compiler's rules apply to it


class Label(NamedTuple):
    name: str
    targets: tuple[str, ...] = ()  # of a `.branchtargets` list


class Variable(NamedTuple):
    space: str
    type: str
    name: str
    size: int  # in bytes; 0 for an open array
    align: int
    is_array: bool
    numbered: int | None  # the n of `%r<n>`
    initial: list[str]
    ptx_line: int


@dataclass
class Scope:
    items: list["Instruction | Label | Variable | Scope"] = field(default_factory=list)


@dataclass
class Function:
    name: str
    is_entry: bool
    results: list[Variable]
    params: list[Variable]
    directives: dict[str, tuple[int, ...]]
    body: Scope | None = None


@dataclass
class Module:
    functions: dict[str, Function] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)
    files: dict[int, str] = field(default_factory=dict)


_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.S)
_ITEM = re.compile(
    r"""\s*(?:
      (?P<label>[\w$%]+)\s*:(?!:)(?:\s*\.branchtargets(?P<targets>[^;]*);)?
    | (?P<instruction>(?:@\s*(?P<guard>!?\s*[\w$%]+)\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*);)
    | (?P<loc>\.loc\s+(?P<at>\d+\s+\d+\s+\d+)
        (?:\s*,\s*function_name[^,]*,\s*inlined_at\s+(?P<caller>\d+\s+\d+\s+\d+))?)
    | (?P<brace>[{}])
    | (?P<inline>\0[<>])
    | (?P<file>\.file\s+(?P<number>\d+)\s+(?P<path>(?:"[^"]*"[ \t]*)+)(?:,\s*\d+\s*)*)
    | (?P<address_size>\.address_size\s+\d+)
    | (?P<ignored>\.version\s+[\d.]+ | \.target\s+\w+(?:\s*,\s*\w+)* | \.section\b[^{]*\{[^}]*\}
        | \.pragma[^;]*; | ;)
    | (?P<function>(?:\.(?:visible|extern|weak)\s+)*\.(?:entry|func)\b[^{;]*)
    | (?P<variables>\.[^;]*;)
    | (?P<end>\Z))""",
    re.X,
)
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}(?:\s*\|[^,]+)?|\([^)]*\)|[^,\s][^,]*")
_HEADER = re.compile(r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$%]+)\s*(?:\(([^)]*)\))?(.*)", re.S)
_QUALIFIERS = re.compile(r"(?:\s*\.(?:align\s+\d+|attribute\([^)]*\)|[\w:]+))+")
_NAME = re.compile(r"\s*([\w$%]+)\s*(?:<\s*(\d+)\s*>)?((?:\s*\[\s*\w*\s*\])*)\s*")
_INLINE_MARKS = {"// begin inline asm": "\0<", "// end inline asm": "\0>"}
_SPACES = ("reg", "param", "shared", "local", "global", "const")


def split_operands(text: str) -> list[str]:
    if "[" not in text and "{" not in text and "(" not in text:
        return [operand for part in text.split(",") if (operand := part.strip())]
    return [operand.strip() for operand in _OPERAND.findall(text)]


def _uncomment(match: re.Match[str]) -> str:
    """Keeps a string, and makes an instruction of an expectation."""
    if match[0].startswith("// tw.expect."):
        return f"{match[0][2:]};"
    if match[0] in _INLINE_MARKS:
        return _INLINE_MARKS[match[0]]
    return match[0] if match[0][0] == '"' else " " + "\n" * match[0].count("\n")


def parse(ptx: str) -> Module:
    """Reads a module. Raises UnsupportedError, with the line, for text that is not PTX."""
    text = _COMMENT.sub(_uncomment, ptx)
    module = Module()
    scopes: list[Scope] = []
    function: Function | None = None
    positions: tuple[Position, ...] = ()
    chains: dict[Position, tuple[Position, ...]] = {}
    offset, counted, line = 0, 0, 1
    is_inline = False
    while True:
        match = _ITEM.match(text, offset)
        if match is None:
            start = len(text) - len(text[offset:].lstrip())
            raise _malformed(text.count("\n", 0, start) + 1, text[start:])
        kind = "label" if match["label"] else str(match.lastgroup)
        line += text.count("\n", counted, match.start(kind))
        counted, offset = match.start(kind), match.end()
        if kind == "instruction" and scopes:
            guard, opcode, operands = match.group("guard", "opcode", "operands")
            is_verbatim = is_inline or len(scopes) > 1
            scopes[-1].items.append(
                Instruction(guard, opcode, split_operands(operands), line, positions, is_verbatim)
            )
        elif kind == "inline":
            is_inline = match[kind][1] == "<"
        elif kind == "loc" and is_inline:
            continue  # Triton 3.9's LLVM counts each line of the assembly as one more line of the source.
        elif kind == "loc":
            here = _position(match["at"])
            caller = _position(match["caller"]) if match["caller"] else None
            positions = chains[here] = (here, *(chains.get(caller, (caller,)) if caller else ()))
        elif kind == "label" and scopes:
            scopes[-1].items.append(Label(match["label"], tuple(split_operands(match["targets"] or ""))))
        elif match["brace"] == "{" and (scopes or function):
            scope = Scope()
            if scopes:
                scopes[-1].items.append(scope)
            elif function:
                function.body = scope
                module.functions[function.name] = function
            scopes.append(scope)
        elif match["brace"] == "}" and scopes:
            scopes.pop()
            function = function if scopes else None
        elif kind == "variables":
            declared = _variables(match[kind][:-1], line)
            (scopes[-1].items if scopes else module.variables).extend(declared)
        elif kind == "function" and not scopes:
            function, positions = _function(match[kind], line), ()
            module.functions.setdefault(function.name, function)
        elif kind == "file":
            path = "/".join(re.findall(r'"([^"]*)"', match["path"]))
            module.files[int(match["number"])] = unquote(path)  # The compiler encodes what ptxas refuses.
        elif kind == "address_size":
            if not match[kind].endswith("64"):
                raise UnsupportedError(f"PTX line {line}: only `.address_size 64` is simulated")
        elif kind == "end":
            if scopes:
                raise UnsupportedError(f"PTX line {line}: the text ends inside a function; a `}}` is missing")
            return module
        elif kind != "ignored":
            raise _malformed(line, match[kind])


def _malformed(line: int, text: str) -> UnsupportedError:
    return UnsupportedError(f"PTX line {line}: cannot read `{text.strip().partition(chr(10))[0][:80]}`")


def _position(text: str) -> Position:
    file, line, column = map(int, text.split())
    return file, line, column


def _function(text: str, line: int) -> Function:
    match = _HEADER.search(text)
    if match is None:
        raise _malformed(line, text)
    kind, results, name, params, rest = match.groups()
    directives = {
        key: tuple(int(n) for n in re.findall(r"\d+", numbers))
        for key, numbers in re.findall(r"\.(\w+)([\s\d,]*)", rest)
    }

    def declared(listed: str | None) -> list[Variable]:
        return [v for item in (listed or "").split(",") if item.strip() for v in _variables(item, line)]

    return Function(name, kind == "entry", declared(results), declared(params), directives)


def _variables(text: str, line: int) -> list[Variable]:
    head, _, initial = text.partition("=")
    qualifiers = _QUALIFIERS.match(head)
    words = re.findall(r"\.(\w+)", qualifiers[0]) if qualifiers else []
    space = next((word for word in words if word in _SPACES), None)
    type_ = next((word for word in words if word in SIZES), None)
    vector = next((int(word[1]) for word in words if word in ("v2", "v4")), 1)
    if qualifiers is None or space is None or type_ is None or (space == "reg" and vector > 1):
        raise _malformed(line, text)
    # After `.ptr`, an alignment describes what the parameter points to.
    stated = re.search(r"\.align\s+(\d+)", qualifiers[0].partition(".ptr")[0])
    align = int(stated[1]) if stated else SIZES[type_] * vector
    if align.bit_count() != 1 or align > 1 << 16:
        raise _malformed(line, text)
    values = re.findall(r"[^\s,{}][^,{}]*", initial)
    variables = []
    for declarator in head[qualifiers.end() :].split(","):
        match = _NAME.fullmatch(declarator)
        if match is None:
            raise _malformed(line, text)
        try:
            extents = [int(n, 0) if n else len(values) for n in re.findall(r"\[\s*(\w*)\s*\]", match[3])]
        except ValueError:
            raise _malformed(line, text) from None
        size = SIZES[type_] * vector * prod(extents)
        numbered = int(match[2]) if match[2] else None
        variables.append(Variable(space, type_, match[1], size, align, bool(extents), numbered, values, line))
    return variables
