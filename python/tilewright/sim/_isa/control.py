"""Branches, exits, traps, system calls, and the comments that state what the code after them relies on."""

from collections.abc import Sequence
from functools import partial

from .._base.maps import decode_map
from .._base.types import SIZES, SPACES
from .._ptx.decoder import Decoder, instruction
from .._ptx.program import Action, Malformed, Modifiers, Target
from .operands import Address

_SYSTEM_CALLS = {"vprintf": 2, "__assertfail": 5}  # with their numbers of arguments


def _jump(decoder: Decoder, targets: list[Target], *action: object) -> Action:
    decoder.op.jumps = targets
    return lambda: (*action, [target.pc for target in targets])


@instruction("bra")
def _branch(decoder: Decoder, modifiers: Modifiers) -> Action:
    modifiers.take("uni")
    return _jump(decoder, [decoder.target(decoder.take(1)[0])], "branch")


@instruction("brx.idx")
def _indexed_branch(decoder: Decoder, modifiers: Modifiers) -> Action:
    modifiers.take("uni")
    operand, table = decoder.take(2)
    index = decoder.source(operand, "u32")
    return _jump(decoder, list(map(decoder.target, decoder.target(table).choices)), "indexed_branch", index)


@instruction("ret", "exit")
def _leave(decoder: Decoder, modifiers: Modifiers) -> Action:
    modifiers.take("uni")
    if modifiers.name == "ret" and (target := decoder.return_target):
        return _jump(decoder, [target], "branch")
    return _jump(decoder, [], "exit")


@instruction("trap", "brkpt")
def _trap(decoder: Decoder, modifiers: Modifiers) -> Action:
    return _jump(decoder, [], "trap")


@instruction("nanosleep")
def _sleep(decoder: Decoder, modifiers: Modifiers) -> Action:
    return "sleep", decoder.source(decoder.take(1)[0], modifiers.need("u32"))


@instruction("pmevent")
def _profile(decoder: Decoder, modifiers: Modifiers) -> Action:
    """Only a profiler sees the event."""
    modifiers.take("mask")
    return ("nothing",)


@instruction("griddepcontrol")
def _dependent_launch(decoder: Decoder, modifiers: Modifiers) -> Action:
    return ("await_launch" if modifiers.need("wait", "launch_dependents") == "wait" else "trigger_launch",)


@instruction("call")
def _system_call(decoder: Decoder, modifiers: Modifiers) -> Action:
    """Calls of functions that have a body never get here: the decoder inlines them."""
    modifiers.take("uni")
    results, name, arguments = decoder.call_parts()
    if name not in _SYSTEM_CALLS:
        raise Malformed(f"`{name}` has no body in this PTX, and indirect calls are not simulated")
    arity = _SYSTEM_CALLS[name]
    symbols = [s for text in results + arguments if (s := decoder.symbol(text)) and s.space == "local"]
    if len(arguments) != arity or len(symbols) != len(results) + arity:
        raise Malformed(f"`{name}` takes {arity} .param variables")
    return "system_call", name, [s.offset for s in symbols], [s.variable.size for s in symbols], len(results)


@instruction("tw.expect.slot", "tw.expect.slice")
def _expect_position(decoder: Decoder, modifiers: Modifiers) -> Action:
    text, step, last = decoder.take(3)
    source, what = decoder.source(text, "s32"), modifiers.name.rpartition(".")[2]
    return "expect_position", source, max(decoder.count(step), 1), decoder.immediate(last), what


@instruction("tw.expect.multicast")
def _expect_same_in_group(decoder: Decoder, modifiers: Modifiers) -> Action:
    mask, *sources = (decoder.source(text, "s64") for text in decoder.take(2, 8))
    return "expect_multicast", mask, sources


def _describe_map(element: str, swizzle: int, box: Sequence[int]) -> str:
    pattern = f"a swizzle of {swizzle} bytes" if swizzle else "no swizzle"
    return f"{element} boxes of {list(box[::-1])} with {pattern}"


def _mismatch(needed: str, raw: bytes) -> tuple[str, str] | None:
    """What a map is for and what is needed, if they differ."""
    if isinstance(fields := decode_map(raw), str):
        return None  # A copy through it says what is wrong.
    moved = [-(-extent // step) for extent, step in zip(fields.box, fields.steps, strict=True)]
    found = _describe_map(fields.element, fields.swizzle, moved)
    return None if found == needed else (found, needed)


@instruction("tw.expect.tensormap")
def _expect_map(decoder: Decoder, modifiers: Modifiers) -> Action:
    text, *constants = decoder.take(3, 7)
    source, (swizzle, *box) = decoder.source(text, "u64"), map(decoder.immediate, constants)
    decoder.op.python = partial(_mismatch, _describe_map(modifiers.need(*SIZES), swizzle, box))
    return "expect_map", Address(source, 0, SPACES.index("global"))
