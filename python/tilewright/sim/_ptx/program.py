"""A decoded kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._base.errors import Line
from .syntax import Instruction, Variable

# What the engine is to do: the name of a builder, and its operands. One that needs to know the
# instructions after it comes as a function.
Action = tuple[Any, ...] | Callable[[], tuple[Any, ...]]


@dataclass
class Target:
    """A label. Its `pc` is known only once decoding has passed it."""

    pc: int = -1
    choices: tuple[str, ...] = ()


class Malformed(Exception):
    """An instruction cannot be decoded; the decoder adds which one."""


class Op:
    """One decoded instruction."""

    action: Action
    pc = 0
    guard: int | None = None
    negated = False
    jumps: list[Target] | None = None  # where a jump can go; empty if it ends the thread
    is_target = False  # of a branch, so diverged threads may meet here
    is_pure = False  # touches registers alone
    is_move = False  # copies registers, which ptxas does by renaming
    is_unsteady = False  # its result differs from run to run on a GPU
    reads_constants = False  # it loads a kernel's parameter, or constant memory
    uses_mbarrier = False  # it counts in a phase, or waits for one
    gathers = 0  # how many neighbouring threads must run it together: 0, a warp or a warpgroup
    members: int | None = None  # the register whose lane mask narrows that
    data: Sequence[int] = ()  # the sources that only flow into its results, or into memory
    python: Callable[..., Any]  # what the engine asks of Python about it

    def __init__(self, statement: Instruction, files: Mapping[int, str]) -> None:
        self.statement, self.opcode, self._files = statement, statement.opcode, files
        self.reads: list[int] = []
        self.writes: list[int] = []

    @property
    def _lines(self) -> list[Line]:
        positions = self.statement.positions
        return [Line(self._files.get(file, f"<file {file}>"), line) for file, line, _ in positions if line]

    @property
    def line(self) -> Line:
        return next(iter(self._lines), Line("<ptx>", self.statement.ptx_line))

    def __str__(self) -> str:
        guard, opcode, operands, ptx_line, *_ = self.statement
        text = " ".join(f"{f'@{guard} ' if guard else ''}{opcode} {', '.join(operands)}".split())
        text = text if len(text) <= 100 else text[:96] + " ..."
        if self.line.file == "<ptx>":
            return f"PTX line {ptx_line} (`{text}`)"
        callers = "".join(f", called from {line}" for line in self._lines[1:])
        return f"{self.line}{callers} (PTX line {ptx_line}: `{text}`)"


class Symbol(NamedTuple):
    """A variable in memory. Dynamic shared memory has a size of 0."""

    variable: Variable
    space: str
    offset: int


@dataclass(eq=False)
class Program:
    """An entry with all its calls inlined. Every operand is a register: constants get one each."""

    name: str
    directives: dict[str, tuple[int, ...]]
    ops: list[Op] = field(default_factory=list)
    register_names: list[str] = field(default_factory=list)
    register_types: list[str] = field(default_factory=list)
    forms: dict[Any, int] = field(default_factory=dict)  # numbers the meanings of its pure instructions
    constants: dict[int, int] = field(default_factory=dict)  # by register
    specials: dict[int, str] = field(default_factory=dict)
    addresses: dict[int, tuple[Symbol, int]] = field(default_factory=dict)
    params: list[Symbol] = field(default_factory=list)
    symbols: list[Symbol] = field(default_factory=list)
    sizes: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("param", "const", "shared", "local"), 0)
    )
    dynamic_align: int = 16


class Modifiers:
    """The dotted words of an opcode. A decoder takes those it knows; any left over is an error.

    `shape` gives the number of registers in each operand.
    """

    def __init__(self, name: str, words: list[str], shape: tuple[int, ...]) -> None:
        self.name, self.words, self.shape = name, words, shape

    def take(self, *choices: str, default: str = "") -> str:
        for word in self.words:
            if word in choices:
                self.words.remove(word)
                return word
        return default

    def need(self, *choices: str) -> str:
        if word := self.take(*choices):
            return word
        raise Malformed(f"`{self.name}` is simulated only with one of .{', .'.join(choices)}")

    def take_prefixed(self, *prefixes: str) -> list[str]:
        taken = [word for word in self.words if word.startswith(prefixes)]
        self.words = [word for word in self.words if word not in taken]
        return taken

    def finish(self) -> None:
        if self.words:
            raise Malformed(f"`{self.name}` is not simulated with .{', .'.join(self.words)}")


def longest_prefix(opcode: str, names: Callable[[str], bool]) -> tuple[str, list[str]] | None:
    """Splits an opcode into the longest known name and the words after it."""
    words = opcode.split(".")
    for length in range(len(words), 0, -1):
        if names(name := ".".join(words[:length])):
            return name, words[length:]
    return None
