"""A decoded kernel, and the table through which each family of instructions adds its decoders."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ._errors import Line
from ._syntax import Variable

if TYPE_CHECKING:
    from ._decoder import Decoder, Target
    from ._lanes import Lanes

# An instruction returns None to go on, or the threads that leave the straight path and where to.
Flow = tuple[int, int] | None
Run = Callable[["Lanes"], Flow]
AWAY = -1  # as a destination: the threads wait or have exited, and the instruction has seen to that


class Malformed(Exception):
    """An instruction cannot be decoded; the decoder adds which one."""


class Op:
    """One decoded instruction."""

    __slots__ = (
        "callers", "gathers", "guard", "is_move", "is_pure", "is_target", "jumps", "line", "members",
        "negated", "opcode", "pc", "ptx_line", "reads", "run", "text", "writes",
    )  # fmt: skip
    run: Run

    def __init__(self, opcode: str, text: str, ptx_line: int, lines: tuple[Line, ...]) -> None:
        self.opcode, self.text, self.ptx_line = opcode, text, ptx_line
        self.line = lines[0] if lines else Line("<ptx>", ptx_line)
        self.callers = lines[1:]
        self.pc = 0
        self.guard: int | None = None
        self.negated = False
        self.reads: list[int] = []
        self.writes: list[int] = []
        self.jumps: list[Target] | None = None  # where a jump can go; empty if it ends the thread
        self.is_target = False  # of a branch, so diverged threads may meet here
        self.is_pure = False  # touches registers alone
        self.is_move = False  # copies registers, which ptxas does by renaming
        self.gathers = 0  # how many neighbouring threads must run it together: 0, a warp or a warpgroup
        self.members: int | None = None  # the register whose lane mask narrows that

    def __str__(self) -> str:
        text = self.text if len(self.text) <= 100 else self.text[:96] + " ..."
        if self.line.file == "<ptx>":
            return f"PTX line {self.ptx_line} (`{text}`)"
        callers = "".join(f", called from {line}" for line in self.callers)
        return f"{self.line}{callers} (PTX line {self.ptx_line}: `{text}`)"


class Symbol(NamedTuple):
    """A variable in memory. Dynamic shared memory has a size of 0."""

    variable: Variable
    space: str
    offset: int


@dataclass
class Program:
    """An entry with all its calls inlined. Every operand is a register: constants get one each."""

    name: str
    directives: dict[str, tuple[int, ...]]
    ops: list[Op] = field(default_factory=list)
    register_names: list[str] = field(default_factory=list)
    constants: dict[int, int] = field(default_factory=dict)  # by register
    specials: dict[int, str] = field(default_factory=dict)
    addresses: dict[int, tuple[Symbol, int]] = field(default_factory=dict)
    params: list[Symbol] = field(default_factory=list)
    symbols: list[Symbol] = field(default_factory=list)
    sizes: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("param", "const", "shared", "local"), 0)
    )
    dynamic_align: int = 16
    has_bulk_groups: bool = False
    has_bulk_loads: bool = False
    has_mbarriers: bool = False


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


Builder = Callable[["Decoder", Modifiers], Run]
BUILDERS: dict[str, Builder] = {}


def instruction(*names: str) -> Callable[[Builder], Builder]:
    """Registers the decoder of the opcodes that start with one of `names`. The longest name wins."""

    def register(builder: Builder) -> Builder:
        BUILDERS.update(dict.fromkeys(names, builder))
        return builder

    return register


def longest_prefix(opcode: str, names: Callable[[str], bool]) -> tuple[str, list[str]] | None:
    """Splits an opcode into the longest known name and the words after it."""
    words = opcode.split(".")
    for length in range(len(words), 0, -1):
        if names(name := ".".join(words[:length])):
            return name, words[length:]
    return None


def nothing(lanes: Lanes) -> None:
    """Runs an instruction that has no effect which a correct kernel could observe."""
