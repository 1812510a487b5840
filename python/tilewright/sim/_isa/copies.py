"""cp.async, st.async, bulk copies with a tensor map (TMA) and without, and maps that a kernel edits."""

from typing import Any

from .._base.maps import MAGIC, RECORD
from .._base.types import SCOPES, SIZES, WARP
from .._ptx.decoder import Decoder, instruction
from .._ptx.program import Action, Malformed, Modifiers
from .operands import REDUCTIONS, address, data, take_hints, take_space, take_vector
from .synchronisation import mbarrier

_MBARRIER = "mbarrier::complete_tx::bytes"
_WORDS = ("u32", "s32", "u64", "s64")
REDUCIBLE = {
    "add": ("u32", "s32", "u64", "f16", "bf16", "f32"),
    **dict.fromkeys(("min", "max"), (*_WORDS, "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), ("u32", "s32", "u64", "b32", "b64")),  # s64 faults on the GPU.
}


@instruction("cp.async.ca", "cp.async.cg")
def _copy(decoder: Decoder, modifiers: Modifiers) -> Action:
    modifiers.need("shared", "shared::cta")
    modifiers.need("global")
    hints = take_hints(modifiers)
    operands = decoder.take(3 + hints, 4 + hints)
    to, from_, amount, *optional = operands[: len(operands) - hints]
    dest, source = address(decoder, to, "shared"), address(decoder, from_, "global")
    size = decoder.immediate(amount)
    if size not in ((16,) if modifiers.name.endswith("cg") else (4, 8, 16)):
        raise Malformed(f"it cannot copy {size} bytes: .ca copies 4, 8 or 16, and .cg only 16")
    limit = decoder.source(optional[0] if optional else amount, "u32")
    return "copy", dest, source, size, limit, decoder.register_types[limit] == "pred"


@instruction("cp.async.commit_group")
def _commit(decoder: Decoder, modifiers: Modifiers) -> Action:
    return ("commit_copies",)


@instruction("cp.async.wait_group")
def _wait(decoder: Decoder, modifiers: Modifiers) -> Action:
    return "await_copies", decoder.count(decoder.take(1)[0]), False


@instruction("cp.async.wait_all")
def _wait_all(decoder: Decoder, modifiers: Modifiers) -> Action:
    return "await_copies", 0, True


@instruction("cp.async.mbarrier.arrive")
def _arrive_when_landed(decoder: Decoder, modifiers: Modifiers) -> Action:
    is_counted = bool(modifiers.take("noinc"))
    return "arrive_when_landed", mbarrier(decoder, modifiers, decoder.take(1)[0]), is_counted


@instruction("cp.async.bulk.commit_group")
def _commit_bulk(decoder: Decoder, modifiers: Modifiers) -> Action:
    return ("commit_bulk",)


@instruction("cp.async.bulk.wait_group")
def _wait_bulk(decoder: Decoder, modifiers: Modifiers) -> Action:
    return "await_bulk", decoder.count(decoder.take(1)[0]), bool(modifiers.take("read"))


def _tensor(decoder: Decoder, modifiers: Modifiers, text: str) -> tuple[Any, ...]:
    rank = int(modifiers.need("1d", "2d", "3d", "4d", "5d")[0])
    modifiers.take("tile")
    place, coordinates = decoder.tensor_address(text)
    if len(coordinates) != rank:
        raise Malformed(f"it needs {rank} coordinates")
    return address(decoder, place, "generic"), -1, [decoder.source(name, "s32") for name in coordinates]


def _stretch(decoder: Decoder, text: str, space: str, size: str) -> tuple[Any, ...]:
    return address(decoder, text, space), decoder.source(size, "u32"), []


@instruction("cp.async.bulk", "cp.async.bulk.tensor", "cp.reduce.async.bulk", "cp.reduce.async.bulk.tensor")
def _bulk_copy(decoder: Decoder, modifiers: Modifiers) -> Action:
    has_map, reduces = modifiers.name.endswith("tensor"), "reduce" in modifiers.name
    spaces = {"global": "global", "shared::cta": "shared", "shared::cluster": "cluster"}
    to, from_ = spaces[modifiers.need(*spaces)], spaces[modifiers.need(*spaces)]
    multicasts, hints = bool(modifiers.take("multicast::cluster")), take_hints(modifiers)
    if (to, from_) == ("global", "shared") and not multicasts:
        modifiers.need("bulk_group")
        far, near, *size = decoder.take(2 + (not has_map) + hints)
        operation, type_ = modifiers.need(*REDUCTIONS) if reduces else "", ""
        if reduces and not has_map:
            modifiers.take("noftz")
            type_ = modifiers.need(*REDUCIBLE[operation], *["f64"] * (operation == "add"))
        dest = _tensor(decoder, modifiers, far) if has_map else _stretch(decoder, far, to, size[0])
        return (
            "bulk_store",
            dest,
            address(decoder, near, "shared"),
            operation,
            type_,
            REDUCIBLE.get(operation),
        )
    if reduces or to == "global" or from_ == "cluster":
        raise Malformed("it is not simulated between these state spaces")
    modifiers.need(_MBARRIER)
    modifiers.take("cta_group::1")
    decoder.op.uses_mbarrier = True
    near, far, *rest = decoder.take(3 + (not has_map) + multicasts + hints)
    source = _tensor(decoder, modifiers, far) if has_map else _stretch(decoder, far, from_, rest.pop(0))
    places = address(decoder, near, to), source, address(decoder, rest[0], to)
    return "bulk_load", *places, decoder.source(rest[1], "u16") if multicasts else -1


@instruction("st.async")
def _store_and_signal(decoder: Decoder, modifiers: Modifiers) -> Action:
    decoder.op.uses_mbarrier = True
    modifiers.take("weak")
    modifiers.need(_MBARRIER)
    space, count = take_space(modifiers), take_vector(modifiers)
    type_ = modifiers.need(*_WORDS, "b32", "b64", "f32", "f64")
    place, stored, barrier = decoder.take(3)
    places = address(decoder, place, space), address(decoder, barrier, space)
    return "store_and_signal", *places, (type_, data(decoder, stored, count, type_))


@instruction("tensormap.replace.tile")
def _replace_field(decoder: Decoder, modifiers: Modifiers) -> Action:
    names = RECORD.names or ()
    name = modifiers.need(*(field for field in names if field not in ("magic", "unused")))
    modifiers.need("b1024")
    type_ = modifiers.need("b32", "b64")
    place, *ordinal, operand = decoder.take(2 + RECORD[name].ndim)
    dest, source = address(decoder, place, take_space(modifiers)), decoder.source(operand, type_)
    index, size = decoder.immediate(ordinal[0]) if ordinal else 0, RECORD[name].base.itemsize
    if index * size >= RECORD[name].itemsize:
        raise Malformed(f"a tensor map has only {RECORD[name].shape[0]} of .{name}")
    offset = sum(RECORD[field].itemsize for field in names[: names.index(name)]) + index * size
    # Bytes become a map when they are given an address.
    magic = MAGIC if name == "global_address" else b""
    return "replace_field", dest, source, 8 * SIZES[type_], offset, size, magic


@instruction("tensormap.cp_fenceproxy")
def _publish_map(decoder: Decoder, modifiers: Modifiers) -> Action:
    for word in ("global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"):
        modifiers.need(word)
    modifiers.need(*SCOPES)
    decoder.op.gathers = WARP
    to, from_, _ = decoder.take(3)
    return "publish_map", address(decoder, to, "global"), address(decoder, from_, "shared")
