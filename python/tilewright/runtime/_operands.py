"""Finds and avoids a fault of ptxas before 13.3.

A wgmma reads its operand A from registers until a wait ends it. If A is a copy that the PTX makes after that
wait, ptxas may drop the copy, and let whatever computes the original write those registers too early.
"""

import re
from typing import NamedTuple

_FROM_REGISTERS = r"wgmma\.mma_async\S*\s*\{[^}]*\}\s*,\s*\{"
_LINE = re.compile(r"^(\S+):$|^\s*/\*[0-9a-f]+\*/\s+(@\S+\s+)?([A-Z][\w.]*)([^;]*);", re.MULTILINE)
_REGISTER = re.compile(r"R(\d+)")
_A_REGISTERS = 4
_UNCOMMITTED, _OLDEST = -1, 64

_JUMPS = ("BRA", "BRX", "JMP", "JMX", "CALL")
# Their first operand may be a register that they only read.
_WRITE_NOTHING = (*_JUMPS, "RET", "BAR", "NANOSLEEP", "WARPSYNC")
# Their first result may be a predicate, and the second a register.
_PREDICATE_FIRST = ("ATOM", "ATOMG", "ATOMS", "LOP3", "MATCH", "SHFL")

# For the first register of each A in flight, the fewest groups that were committed after its own.
_Flight = dict[int, int]


class _Instruction(NamedTuple):
    is_guarded: bool
    opcode: str
    modifiers: list[str]
    operands: list[str]

    def register(self, position: int) -> int | None:
        found = _REGISTER.match(self.operands[position]) if position < len(self.operands) else None
        return int(found[1]) if found else None

    def written(self) -> range:
        """Vectors are aligned, so the first register stands for a result that is no wider than an A."""
        is_second = self.opcode in _PREDICATE_FIRST and self.operands[0].startswith("P")
        first = None if self.opcode in _WRITE_NOTHING else self.register(int(is_second))
        if first is None:
            return range(0)
        if self.opcode.endswith("GMMA"):
            columns = int(self.modifiers[0].split("x")[1])
            return range(first, first + columns // (4 if self.modifiers[1] == "F16" else 2))
        return range(first, first + (8 if self.opcode == "DMMA" else 1))

    def after(self, flight: _Flight) -> _Flight:
        if self.opcode.endswith("GMMA"):
            if (a := self.register(1)) is not None:
                flight = {**flight, a: _UNCOMMITTED}
            if "gsb0" in self.operands and not self.is_guarded:
                flight = {a: min(newer + 1, _OLDEST) for a, newer in flight.items()}
        elif self.opcode == "WARPGROUP" and "DEPBAR" in self.modifiers and not self.is_guarded:
            flight = {a: newer for a, newer in flight.items() if newer < int(self.operands[1], 16)}
        return flight

    def falls_through(self) -> bool:
        is_plain = not self.is_guarded and len(self.operands) == 1
        return not (is_plain and self.opcode in ("BRA", "EXIT", "RET"))


def reads_registers(ptx: str) -> bool:
    """Whether some wgmma takes A from registers."""
    return re.search(_FROM_REGISTERS, ptx) is not None


def wait_at_once(ptx: str) -> str:
    """Ends each such wgmma right after its commit, which leaves no time to overwrite A. Lines stay put."""
    commit = rf"{_FROM_REGISTERS}.*?wgmma\.commit_group\.sync\.aligned\s*;"
    return re.sub(commit, r"\g<0> wgmma.wait_group.sync.aligned 0;", ptx, flags=re.DOTALL)


def overwrite_in(sass: str) -> str | None:
    """An instruction that, on some path, writes the A of a wgmma in flight; None if there is none."""
    code: list[_Instruction] = []
    labels: dict[str, int] = {}
    for label, guard, name, rest in _LINE.findall(sass):
        if label:
            labels[label] = len(code)
        else:
            opcode, *modifiers = name.split(".")
            code.append(_Instruction(bool(guard), opcode, modifiers, [x.strip() for x in rest.split(",")]))

    # Every product is a start, so code in which nothing is in flight is never visited.
    before: dict[int, _Flight] = {at: {} for at, one in enumerate(code) if one.opcode.endswith("GMMA")}
    pending = list(before)
    while pending:
        one, flight = code[at := pending.pop()], before[at]
        if any(a <= register < a + _A_REGISTERS for register in one.written() for a in flight):
            return f"{'.'.join([one.opcode, *one.modifiers])} {', '.join(one.operands)}"
        flight = one.after(flight)
        successors = [at + 1] if one.falls_through() else []
        if one.opcode in _JUMPS:
            words = re.findall(r"[\w.$]+", " ".join(one.operands))
            successors += [labels[word] for word in words if word in labels]
        for following in successors:
            known = before.setdefault(following, {})
            younger = {a: newer for a, newer in flight.items() if newer < known.get(a, _OLDEST + 1)}
            if younger and following < len(code):
                before[following] = known | younger
                pending.append(following)
    return None
