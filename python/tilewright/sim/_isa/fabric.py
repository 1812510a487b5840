"""Puts and reductions through the fabric proxy, and its fences."""

from .._base.types import SCOPES
from .._ptx.decoder import Decoder, instruction
from .._ptx.program import Action, Malformed, Modifiers
from .._ptx.syntax import split_operands
from .operands import Order, address

_SYSTEM = SCOPES.index("sys")
_ALWAYS = ("async", "shared::cta", "mbarrier::complete_tx::16B", "mbarrier::report::fabric", "relaxed", "sys")
_REDUCIBLE = {
    "add": ("u32", "u64", "f16", "bf16", "f32", "f64"),
    **dict.fromkeys(("min", "max"), ("u32", "s32", "u64", "s64", "f16", "bf16")),
    **dict.fromkeys(("and", "or", "xor"), ("b32", "b64")),
}


@instruction("fabric.try_put", "fabric.try_red")
def _send(decoder: Decoder, modifiers: Modifiers) -> Action:
    decoder.op.uses_mbarrier = True
    for word in _ALWAYS:
        modifiers.need(word)
    is_multicast = bool(modifiers.take("multimem"))
    operation = modifiers.need(*_REDUCIBLE) if modifiers.name.endswith("red") else ""
    type_ = modifiers.need(*_REDUCIBLE.get(operation, ("b128",)))
    modifiers.finish()
    handle, source, size, barrier = decoder.take(4)
    parts = split_operands(handle[1:-1])
    if handle[0] != "[" or len(parts) != 2:
        raise Malformed(f"`{handle}` is not an endpoint with an offset")
    return (
        "fabric_send",
        decoder.source(parts[0], "u32"),
        decoder.source(parts[1], "u64"),
        address(decoder, source, "shared"),
        decoder.source(size, "u32"),
        address(decoder, barrier, "shared"),
        is_multicast,
        Order(False, False, _SYSTEM),
        operation,
        type_,
    )


@instruction("fabric.submit")
def _submit(decoder: Decoder, modifiers: Modifiers) -> Action:
    decoder.take(0)
    return ("fabric_submit",)


@instruction("fabric.wait")
def _await_reads(decoder: Decoder, modifiers: Modifiers) -> Action:
    decoder.take(0)
    modifiers.need("sync_restrict::reads")
    return ("fabric_await_reads",)


@instruction("fence.proxy.generic::fabric", "fence.proxy.fabric::generic", "fence.proxy.fabric::fabric")
def _fence(decoder: Decoder, modifiers: Modifiers) -> Action:
    decoder.take(0)
    modifiers.need("alias")
    modifiers.need("sys")
    releases = modifiers.need("release", "acquire") == "release"
    later, earlier = modifiers.name.rpartition(".")[2].split("::")
    return "fabric_fence", Order(releases, not releases, _SYSTEM), later == "fabric", earlier == "fabric"
