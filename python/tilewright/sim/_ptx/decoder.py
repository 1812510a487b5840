"""Turns a parsed entry into a Program: resolves names, lays out variables and inlines calls.

Each family of instructions adds its decoders through `instruction`.
"""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .._base.errors import LaunchError, UnsupportedError
from .._base.types import DTYPES, SIZES
from .program import Action, Malformed, Modifiers, Op, Program, Symbol, Target, longest_prefix
from .syntax import Function, Instruction, Label, Module, Scope, Variable, split_operands

SPECIAL = re.compile(
    r"%(?:(?:n?tid|n?ctaid|n?clusterid|cluster_n?ctaid)\.[xyz]|laneid|n?warpid|n?smid|gridid"
    r"|cluster_n?ctarank|lanemask_(?:eq|l[te]|g[te])|(?:dynamic|total)_smem_size|is_explicit_cluster)"
)
_UNSTEADY = ("%smid", "%warpid", "%gridid")  # They tell where and when the GPU happened to run the thread.
_MOST_GLOBAL_BYTES, _MOST_OTHER_BYTES = 1 << 30, 512 << 10
_SUM = re.compile(r"\s*([^\s+]+?)\s*(?:\+\s*(-?\s*\w+)|(-\s*\w+))?\s*")
_MOST_OPS = 1 << 20

Builder = Callable[["Decoder", Modifiers], Action]
_BUILDERS: dict[str, Builder] = {}


def instruction(*names: str) -> Callable[[Builder], Builder]:
    """Registers the decoder of the opcodes that start with one of `names`. The longest name wins."""

    def register(builder: Builder) -> Builder:
        _BUILDERS.update(dict.fromkeys(names, builder))
        return builder

    return register


@functools.lru_cache(maxsize=4096)
def _split_opcode(opcode: str) -> tuple[str, list[str]] | None:
    return longest_prefix(opcode, _BUILDERS.__contains__)


@dataclass
class _Names:
    parent: _Names | None
    known: dict[str, int | Symbol | Target] = field(default_factory=dict)
    families: dict[str, Variable] = field(default_factory=dict)


@functools.lru_cache(maxsize=4096)
def literal(text: str, type_: str) -> int:
    """The bits of a constant, as an operand of `type_`. Raises ValueError if it is none."""
    sign, digits = (-1, text[1:].strip()) if text[0] == "-" else (1, text)
    value: float
    if digits[:2] in ("0f", "0F", "0d", "0D"):
        size = 4 if digits[1] in "fF" else 8
        bits = int(digits[2:], 16) ^ (sign < 0) << 8 * size - 1
        if bits >> 8 * size:
            raise ValueError(text)
        if SIZES[type_] == size:
            return bits
        value = struct.unpack("<f" if size == 4 else "<d", bits.to_bytes(size, "little"))[0]
    elif re.fullmatch(r"\d*\.\d*(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+", digits):
        value = sign * float(digits)
    else:
        digits = digits.rstrip("U")
        value = sign * int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        if type_ not in ("f32", "f64"):
            return int(value != 0) if type_ == "pred" else value & (1 << 64) - 1
    dtype = DTYPES[type_ if type_ in ("f16", "bf16") else f"f{8 * max(SIZES[type_], 2)}"]
    if abs(value) >= 1 << 1024 and isinstance(value, int):
        raise ValueError(text)
    with np.errstate(over="ignore"):
        return int.from_bytes(np.array(float(value), dtype).tobytes(), "little")


def _family_of(name: str, families: dict[str, Variable]) -> Variable | None:
    """The declaration `%r<n>` that a name such as `%r5` belongs to."""
    number = name[len(name.rstrip("0123456789")) :]
    number = number.lstrip("0") or number[-1:]
    family = families.get(name[: -len(number)]) if 0 < len(number) < 20 else None
    return family if family and int(number) < (family.numbered or 0) else None


def elements(operand: str) -> list[str]:
    """The registers of `{a, b}`, `(a, b)` or `a|b`; any other operand alone."""
    if operand[0] in "{(" or "|" in operand:
        return re.findall(r"[^\s,{}()|]+", operand)
    return [operand]


class Decoder:
    """Decodes one entry. An instruction's builder reads `operands` through the methods here."""

    op: Op
    operands: list[str]
    parts: list[list[str]]  # the elements of each operand

    def __init__(
        self, module: Module, entry: Function, override: Callable[[Decoder], Action | None] | None
    ) -> None:
        self.module, self._override = module, override
        self.program = Program(entry.name, entry.directives)
        self.register_types = self.program.register_types
        self._shared_registers: dict[object, int] = {}
        self._targets: list[Target] = []
        self._calls: list[tuple[str, Target]] = []
        self._names = self._module_names = _Names(None)
        for variable in module.variables:
            self._declare(variable)
        self._names = _Names(self._names)
        self.program.params = [self._place(variable, "param") for variable in entry.params]
        self._names.known.update({symbol.variable.name: symbol for symbol in self.program.params})
        assert entry.body is not None
        self._scope(entry.body)
        last_line = self.program.ops[-1].statement.ptx_line if self.program.ops else 1
        self._instruction(Instruction(None, "exit", [], last_line, ()))
        for target in self._targets:
            self.program.ops[target.pc].is_target = True

    # Operands

    def take(self, least: int, most: int | None = None) -> list[str]:
        """The operands, whose number must be in the range given."""
        if not least <= len(self.operands) <= (most or least):
            expected = f"{least} to {most}" if most else least
            raise Malformed(f"it has {len(self.operands)} operands, not {expected}")
        return self.operands

    def source(self, text: str, type_: str) -> int:
        """The register that holds an operand: a register, a constant or a variable's address."""
        found = self._names.known.get(text)
        register = found if isinstance(found, int) else self._source(text, type_)
        self.op.reads.append(register)
        return register

    def dest(self, text: str) -> int:
        register = self.hidden("_") if text == "_" else self._find(text)
        if not isinstance(register, int):
            raise Malformed(f"`{text}` is not a declared register")
        self.op.writes.append(register)
        return register

    def immediate(self, text: str) -> int:
        try:
            return literal(text, "u64")
        except ValueError:
            raise Malformed(f"`{text}` must be a constant") from None

    def count(self, text: str) -> int:
        """A constant that counts something."""
        if (value := self.immediate(text)) >> 32:
            raise Malformed(f"`{text}` must be from 0 to 2**32 - 1")
        return value

    def address(self, text: str) -> tuple[int, int, Symbol | None]:
        """Reads `[base + offset]`: the base's register, the offset, and the variable if one is named."""
        match = _SUM.fullmatch(text[1:-1]) if text[0] == "[" else None
        if match is None:
            raise Malformed(f"`{text}` is not an address")
        return self.source(match[1], "u64"), self._offset(match), self.symbol(match[1])

    def tensor_address(self, text: str) -> tuple[str, list[str]]:
        """Splits `[map, {x, y}]` into the map's address and the coordinates."""
        parts = split_operands(text[1:-1])
        if text[0] != "[" or len(parts) != 2:
            raise Malformed(f"`{text}` is not a tensor map with coordinates")
        return f"[{parts[0]}]", elements(parts[1])

    def symbol(self, text: str) -> Symbol | None:
        found = self._find(text)
        return found if isinstance(found, Symbol) else None

    def target(self, text: str) -> Target:
        found = self._find(text)
        if not isinstance(found, Target):
            raise Malformed(f"there is no label `{text}`")
        return found

    def size_of(self, register: int) -> int:
        return SIZES[self.register_types[register]]

    def hidden(self, name: str, type_: str = "b64") -> int:
        """A register that the PTX does not declare; the same one for the same name."""
        if name not in self._shared_registers:
            self._shared_registers[name] = self._register(name, type_)
        return self._shared_registers[name]

    @property
    def return_target(self) -> Target | None:
        """Where `ret` goes; None in the entry itself."""
        return self._calls[-1][1] if self._calls else None

    def _offset(self, match: re.Match[str]) -> int:
        bits = self.immediate(match[2] or match[3] or "0")
        return bits - (bits >> 63 << 64)

    def _register(self, name: str, type_: str) -> int:
        self.program.register_names.append(name)
        self.register_types.append(type_)
        return len(self.register_types) - 1

    def _find(self, name: str) -> int | Symbol | Target | None:
        names: _Names | None = self._names
        while names is not None:
            if name in names.known:
                return names.known[name]
            if names.families and (family := _family_of(name, names.families)):
                register = names.known[name] = self._register(name, family.type)
                return register
            names = names.parent
        return None

    def _source(self, text: str, type_: str) -> int:
        if text[0] in "-.0123456789" or text == "WARP_SZ":
            try:
                bits = 32 if text == "WARP_SZ" else literal(text, type_)
            except (ValueError, IndexError):
                raise Malformed(f"`{text}` is not a number") from None
            register = self.hidden(str(bits))
            self.program.constants[register] = bits
            return register
        if text[0] == "!" and len(text) > 1:
            self._names.known["!!"] = self.hidden("!", "pred")
            self._emit_before("not.pred", ["!!", text[1:].strip()])
            return self.hidden("!")
        if isinstance(found := self._find(text), int):
            return found
        if SPECIAL.fullmatch(text):
            self.op.is_unsteady |= text in _UNSTEADY
            self.program.specials[self.hidden(text, "b32")] = text
            return self.hidden(text)
        match = _SUM.fullmatch(text)
        if match is None or (symbol := self.symbol(match[1])) is None:
            raise Malformed(f"`{text}` is neither declared nor a special register that is simulated")
        register = self.hidden(f"{symbol.space} {symbol.variable.name} {symbol.offset} {self._offset(match)}")
        self.program.addresses[register] = symbol, self._offset(match)
        return register

    # Declarations and statements

    def _place(self, variable: Variable, space: str) -> Symbol:
        sizes = self.program.sizes
        if space == "global":
            symbol = Symbol(variable, space, len(self.program.symbols))
        elif space == "shared" and variable.size == 0:
            self.program.dynamic_align = max(self.program.dynamic_align, variable.align)
            symbol = Symbol(variable, space, 0)
        else:
            symbol = Symbol(variable, space, -(-sizes[space] // variable.align) * variable.align)
            sizes[space] = symbol.offset + variable.size
        taken, most = (
            (variable.size, _MOST_GLOBAL_BYTES) if space == "global" else (sizes[space], _MOST_OTHER_BYTES)
        )
        if taken > most:
            raise UnsupportedError(
                f"PTX line {variable.ptx_line}: `{variable.name}` needs {taken} bytes of {space} memory, and "
                f"the limit is {most}; make it smaller, or pass an array"
            )
        self.program.symbols.append(symbol)
        return symbol

    def _declare(self, variable: Variable) -> None:
        if variable.space != "reg":
            # The parameters of a call are private to a thread, as local memory is.
            space = "local" if variable.space == "param" else variable.space
            self._names.known[variable.name] = self._place(variable, space)
        elif variable.numbered is None:
            self._names.known[variable.name] = self._register(variable.name, variable.type)
        else:
            self._names.families[variable.name] = variable

    def _scope(self, scope: Scope) -> None:
        outer = self._names
        self._names = _Names(outer)
        for item in scope.items:
            if isinstance(item, Label):
                self._names.known[item.name] = Target(choices=item.targets)
        for item in scope.items:
            if isinstance(item, Instruction):
                self._instruction(item)
            elif isinstance(item, Label):
                self._mark(self.target(item.name))
            elif isinstance(item, Variable):
                self._declare(item)
            else:
                self._scope(item)
        self._names = outer

    def _mark(self, target: Target) -> None:
        target.pc = len(self.program.ops)
        self._targets.append(target)

    def _emit_before(self, opcode: str, operands: list[str]) -> None:
        saved = self.op, self.operands, self.parts
        self._instruction(self.op.statement._replace(guard=None, opcode=opcode, operands=operands))
        self.op, self.operands, self.parts = saved

    def _instruction(self, statement: Instruction) -> None:
        op = self.op = Op(statement, self.module.files)
        guard, self.operands = statement.guard, statement.operands
        self.parts = list(map(elements, self.operands))
        try:
            if op.opcode.startswith("call") and op.opcode[4:5] in ("", ".") and self._inline(statement):
                return
            if guard:
                op.negated, op.guard = guard[0] == "!", self.source(guard.lstrip("! \t"), "pred")
            op.action = (self._override and self._override(self)) or self._build()
        except Malformed as fault:
            error = UnsupportedError(f"cannot simulate `{op.opcode}` at {op}: {fault}")
            error.line = op.line
            raise error from None
        op.pc = len(self.program.ops)
        self.program.ops.append(op)

    def _build(self) -> Action:
        found = _split_opcode(self.op.opcode)
        if found is None:
            raise Malformed(
                "the instruction is unknown. If it works on registers, give a Python model in `models`"
            )
        name, words = found
        shape = tuple(map(len, self.parts))
        if 0 in shape and name != "call":
            raise Malformed("an operand is empty")
        modifiers = Modifiers(name, words.copy(), shape)
        action = _BUILDERS[name](self, modifiers)
        modifiers.finish()
        return action

    def call_parts(self) -> tuple[list[str], str, list[str]]:
        """The results, the callee and the arguments of a `call`."""
        operands = list(self.take(1, 4))
        results = elements(operands.pop(0)) if operands[0][0] == "(" and len(operands) > 1 else []
        return results, operands[0], elements(operands[1]) if len(operands) > 1 else []

    def _inline(self, call: Instruction) -> bool:
        results, name, arguments = self.call_parts()
        callee = self.module.functions.get(name)
        if callee is None or callee.body is None:
            return False
        if any(name == caller for caller, _ in self._calls):
            raise Malformed(f"`{name}` is recursive")
        if len(self.program.ops) > _MOST_OPS:
            raise Malformed(f"with its calls inlined, the kernel has more than {_MOST_OPS} instructions")
        if (len(results), len(arguments)) != (len(callee.results), len(callee.params)):
            raise Malformed(f"the call does not match the parameters of `{name}`")
        outer, inner, after = self._names, _Names(self._module_names), Target()
        if call.guard:
            outer.known["!after"] = after
            opposite = call.guard[1:] if call.guard[0] == "!" else "!" + call.guard
            self._instruction(call._replace(guard=opposite, opcode="bra", operands=["!after"]))
        for formal, actual in zip(callee.results + callee.params, results + arguments, strict=True):
            if formal.space != "reg":
                if (symbol := self.symbol(actual)) is None:
                    raise Malformed(f"`{actual}` must be a .param variable")
                inner.known[formal.name] = symbol
            elif formal in callee.results:
                inner.known[formal.name] = self.dest(actual)
            else:
                outer.known["!copy"] = inner.known[formal.name] = self._register(formal.name, formal.type)
                self._emit_before(f"mov.{formal.type}", ["!copy", actual])
        self._names = inner
        self._calls.append((name, after))
        self._scope(callee.body)
        self._calls.pop()
        self._names = outer
        self._mark(after)
        return True


def choose_entry(module: Module, name: str | None) -> Function:
    entries = {f.name: f for f in module.functions.values() if f.is_entry and f.body is not None}
    if not entries:
        raise UnsupportedError("the PTX has no `.entry`: pass the text of a kernel")
    if name is None and len(entries) == 1:
        return next(iter(entries.values()))
    if name not in entries:
        raise LaunchError(f"the PTX has the entries {', '.join(entries)}: choose one with `entry=`")
    return entries[name]
