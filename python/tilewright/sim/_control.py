"""Branches, exits, traps, and the system calls that print and assert."""

from __future__ import annotations

import re
import struct
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ._decoder import Decoder
from ._errors import AccessError, TrapError
from ._memory import GENERIC_BASES, reach
from ._program import AWAY, Flow, Malformed, Modifiers, Run, instruction, nothing

if TYPE_CHECKING:
    from ._lanes import Lanes

_CONVERSION = re.compile(r"%([-+ #0]*)(\d*)(\.\d*)?(hh|h|ll|l|z|j|t)?([%cdiouxXpeEfFgGaAs])")
_LONGEST_SLEEP_NS = 1_000_000


@instruction("bra")
def _branch(decoder: Decoder, modifiers: Modifiers) -> Run:
    modifiers.take("uni")
    target = decoder.target(decoder.take(1)[0])
    decoder.op.jumps = [target]
    return lambda x: (x.bits, target.pc)


@instruction("brx.idx")
def _indexed_branch(decoder: Decoder, modifiers: Modifiers) -> Run:
    modifiers.take("uni")
    operand, table = decoder.take(2)
    index = decoder.source(operand, "u32")
    targets = decoder.op.jumps = [decoder.target(name) for name in decoder.target(table).choices]

    def run(x: Lanes) -> Flow:
        groups = x.by_value(x.known("u32", index, "a branch"))
        for choice, group in groups:
            if choice >= len(targets):
                raise group.error(AccessError, f"out of bounds: branch to entry {choice} of {len(targets)}")
        for choice, group in groups:
            x.block.jump(group.bits, targets[choice].pc)
        return x.bits, AWAY

    return run


@instruction("ret", "exit")
def _leave(decoder: Decoder, modifiers: Modifiers) -> Run:
    modifiers.take("uni")
    if modifiers.name == "ret" and (target := decoder.return_target):
        decoder.op.jumps = [target]
        return lambda x: (x.bits, target.pc)
    decoder.op.jumps = []

    def run(x: Lanes) -> Flow:
        x.block.exit(x)
        return x.bits, AWAY

    return run


@instruction("trap", "brkpt")
def _trap(decoder: Decoder, modifiers: Modifiers) -> Run:
    decoder.op.jumps = []

    def run(x: Lanes) -> None:
        raise x.error(TrapError, "the kernel trapped")

    return run


@instruction("nanosleep")
def _sleep(decoder: Decoder, modifiers: Modifiers) -> Run:
    duration = decoder.source(decoder.take(1)[0], modifiers.need("u32"))

    def run(x: Lanes) -> None:
        x.machine.nanoseconds += min(int(x.known("u32", duration, "a sleep").max()), _LONGEST_SLEEP_NS)
        x.block.polled(x, b"", lambda: "nothing, asleep")

    return run


@instruction("griddepcontrol")
def _dependent_launch(decoder: Decoder, modifiers: Modifiers) -> Run:
    """Launches are simulated one after another, so the grid before has always ended."""
    modifiers.need("wait", "launch_dependents")
    return nothing


def _fetch(thread: Lanes, address: int, size: int) -> bytes:
    window = reach(thread, "generic", address, size)
    start = address - window.base
    if window.memory.space == "local":
        start += int(thread.ids[0]) * thread.block.launch.local_bytes
    if window.memory.unknown is not None and window.memory.unknown[start : start + size].any():
        raise thread.error(AccessError, "a never-written value reaches an output: it is printed")
    return window.memory.data[start : start + size].tobytes()


def _string(thread: Lanes, address: int) -> str:
    text = bytearray()
    while (byte := _fetch(thread, address + len(text), 1)) != b"\0":
        text += byte
    return text.decode(errors="replace")


def _format(thread: Lanes, template: str, arguments: int) -> str:
    """C's printf. Each argument lies at the next multiple of its size."""

    def convert(match: re.Match[str]) -> str:
        nonlocal arguments
        flags, width, precision, length, kind = match.groups("")
        if kind == "%":
            return "%"
        size = 8 if kind in "pseEfFgGaA" or length not in ("", "h", "hh") else 4
        arguments += -arguments % size + size
        raw = _fetch(thread, arguments - size, size)
        number = int.from_bytes(raw[: {"h": 2, "hh": 1}.get(length, size)], "little", signed=kind in "di")
        if kind in "aA":
            return struct.unpack("<d", raw)[0].hex()
        if kind in "eEfFgG":
            return f"%{flags}{width}{precision}{kind}" % struct.unpack("<d", raw)
        if kind in "ps":
            return f"%{flags}{width}{precision}s" % (hex(number) if kind == "p" else _string(thread, number))
        return f"%{flags}{width}{precision}{kind}" % (number & 0xFF if kind == "c" else number)

    return _CONVERSION.sub(convert, template)


def _print(thread: Lanes, template: int, arguments: int) -> None:
    text = _format(thread, _string(thread, template), arguments)
    thread.block.launch.printed.append(text)
    sys.stdout.write(text)


def _fail(thread: Lanes, message: int, file: int, line: int, function: int, char_size: int) -> None:
    place = f"{_string(thread, file)}:{line}: " if file else ""
    raise thread.error(TrapError, f"{place}assertion failed: {_string(thread, message)}")


_SYSTEM_CALLS: dict[str, tuple[int, Callable[..., None]]] = {
    "vprintf": (2, _print),
    "__assertfail": (5, _fail),
}


@instruction("call")
def _system_call(decoder: Decoder, modifiers: Modifiers) -> Run:
    """Calls of functions that have a body never get here: the decoder inlines them."""
    modifiers.take("uni")
    results, name, arguments = decoder.call_parts()
    if name not in _SYSTEM_CALLS:
        raise Malformed(f"`{name}` has no body in this PTX, and indirect calls are not simulated")
    arity, function = _SYSTEM_CALLS[name]
    symbols = [symbol for text in results + arguments if (symbol := decoder.symbol(text))]
    if len(arguments) != arity or len(symbols) != len(results) + arity:
        raise Malformed(f"`{name}` takes {arity} .param variables")

    def run(x: Lanes) -> None:
        local = x.block.windows["local"].memory
        for thread in x.by_thread():
            raw = [
                _fetch(thread, GENERIC_BASES["local"] + s.offset, s.variable.size)
                for s in symbols[len(results) :]
            ]
            function(thread, *(int.from_bytes(value, "little") for value in raw))
        for result in symbols[: len(results)]:
            places = (x.ids * x.block.launch.local_bytes + result.offset)[:, None] + np.arange(
                result.variable.size
            )
            assert local.unknown is not None
            local.data[places] = local.unknown[places] = 0

    return run
