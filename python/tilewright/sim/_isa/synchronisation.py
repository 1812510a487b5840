"""Fences, and barriers of all kinds."""

from .._base.types import SCOPES, WARPGROUP
from .._ptx.decoder import Decoder, elements, instruction
from .._ptx.program import Action, Malformed, Modifiers, Op
from .operands import Address, Order, address, take_space, together


@instruction("fence", "membar")
def _fence(decoder: Decoder, modifiers: Modifiers) -> Action:
    decoder.take(0)
    semantics = modifiers.take("sc", "acq_rel", "acquire", "release")
    scope = SCOPES.index(modifiers.need(*SCOPES, "gl").replace("gl", "gpu"))
    return "fence", Order(semantics != "acquire", semantics != "release", scope)


@instruction("fence.proxy.async")
def _async_proxy_fence(decoder: Decoder, modifiers: Modifiers) -> Action:
    space = modifiers.take("global", "shared::cta", "shared::cluster")
    return "proxy_fence", False, space != "global", space in ("", "global")


@instruction("fence.proxy.alias", "membar.proxy.alias")
def _alias_proxy_fence(decoder: Decoder, modifiers: Modifiers) -> Action:
    return "proxy_fence", True, False, True


@instruction("fence.proxy.tensormap::generic")
def _tensor_map_fence(decoder: Decoder, modifiers: Modifiers) -> Action:
    modifiers.need(*SCOPES)
    if modifiers.need("acquire", "release") == "release":
        decoder.take(0)
        return ("release_maps",)
    return "acquire_map", address(decoder, decoder.take(2)[0], "generic")


@instruction("bar", "barrier")
def _named_barrier(decoder: Decoder, modifiers: Modifiers) -> Action:
    modifiers.take("cta")
    modifiers.take("aligned")
    action, reduction = modifiers.need("sync", "arrive", "red"), []
    if action == "red":
        operations = ("popc", "and", "or")
        operation = modifiers.need(*operations)
        modifiers.need("u32" if operation == "popc" else "pred")
        result, *operands, predicate = decoder.take(3, 4)
        dest = decoder.dest(result)
        reduction = [operations.index(operation), decoder.source(predicate, "pred"), dest]
    else:
        operands = decoder.take(1, 2)
    if action == "arrive" and len(operands) < 2:
        raise Malformed("an arrival needs the barrier's thread count")
    number, count, *_ = [*(decoder.source(operand, "u32") for operand in operands), -1]
    return "named_barrier", number, count, action != "arrive", reduction


@instruction("bar.warp.sync")
def _warp_barrier(decoder: Decoder, modifiers: Modifiers) -> Action:
    return "warp_barrier", decoder.source(decoder.take(1)[0], "u32")


@instruction("barrier.cluster")
def _cluster_barrier(decoder: Decoder, modifiers: Modifiers) -> Action:
    decoder.take(0)
    modifiers.take("aligned")
    if modifiers.need("arrive", "wait") == "wait":
        modifiers.take("acquire")
        return ("cluster_wait",)
    return "cluster_arrive", modifiers.take("release", "relaxed") != "relaxed"


def mbarrier(decoder: Decoder, modifiers: Modifiers, text: str) -> Address:
    decoder.op.uses_mbarrier = True
    modifiers.need("b64")
    return address(decoder, text, take_space(modifiers))


def _take_scope(modifiers: Modifiers) -> int:
    return SCOPES.index(modifiers.take("cta", "cluster", default="cta"))


@instruction("mbarrier.init")
def _initialise(decoder: Decoder, modifiers: Modifiers) -> Action:
    place, count = decoder.take(2)
    takes_reports = modifiers.take("layout::v0", "layout::v1") == "layout::v1"
    return "initialise", mbarrier(decoder, modifiers, place), decoder.source(count, "u32"), takes_reports


@instruction("mbarrier.inval")
def _invalidate(decoder: Decoder, modifiers: Modifiers) -> Action:
    return "invalidate", mbarrier(decoder, modifiers, decoder.take(1)[0])


@instruction("fence.mbarrier_init")
def _initialisation_fence(decoder: Decoder, modifiers: Modifiers) -> Action:
    modifiers.need("release")
    modifiers.need("cluster")
    return ("initialisation_fence",)


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def _transaction(decoder: Decoder, modifiers: Modifiers) -> Action:
    modifiers.take("relaxed")
    _take_scope(modifiers)
    place, size = decoder.take(2)
    barrier = mbarrier(decoder, modifiers, place)
    return "transaction", barrier, decoder.source(size, "u32"), modifiers.name.endswith("expect_tx")


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def _arrive(decoder: Decoder, modifiers: Modifiers) -> Action:
    expects, drops = bool(modifiers.take("expect_tx")), modifiers.name.endswith("drop")
    releases, scope = modifiers.take("release", "relaxed") != "relaxed", _take_scope(modifiers)
    modifiers.take("noComplete")
    result, place, *rest = decoder.take(3) if expects else decoder.take(2, 3)
    barrier = mbarrier(decoder, modifiers, place)
    amount, state = decoder.source(rest[0] if rest else "1", "u32"), decoder.dest(result)
    return "arrive", barrier, amount, state, scope, result != "_", expects, drops, releases


def _only_retries(ops: list[Op], wait: Op) -> bool:
    """Whether a wait that fails leads straight back to itself."""
    if wait.guard == wait.writes[0] and not wait.negated:
        return False  # A failure turns its own guard off.
    pc = wait.pc + 1
    for _ in range(3):
        op = ops[pc]
        if not (op.jumps and op.opcode.startswith("bra")) or op.guard not in (None, wait.writes[0]):
            break
        pc = op.jumps[0].pc if op.guard is None or op.negated else pc + 1
    return pc == wait.pc


@instruction("mbarrier.try_wait", "mbarrier.test_wait")
def _wait(decoder: Decoder, modifiers: Modifiers) -> Action:
    has_parity, acquires = bool(modifiers.take("parity")), modifiers.take("acquire", "relaxed") != "relaxed"
    scope = _take_scope(modifiers)
    modifiers.take("phase_type::primary")
    results, *operands = decoder.take(3, 5)
    result, *reported = elements(results)
    if reported and operands[0][0] != "[":  # The report's value. It is opaque, and here 1 for any failure.
        reported.append(operands.pop(0))
    if len(operands) not in (2, 3):
        raise Malformed("it needs an mbarrier and a phase, and may have a time limit")
    place, operand, *_ = operands
    barrier, op, ops = mbarrier(decoder, modifiers, place), decoder.op, decoder.program.ops
    dest, awaited = decoder.dest(result), decoder.source(operand, "u32")
    fields, reports = (barrier, awaited, dest, scope, has_parity, acquires), list(map(decoder.dest, reported))
    return lambda: ("wait", *fields, _only_retries(ops, op), reports)


@instruction("setmaxnreg")
def _set_budget(decoder: Decoder, modifiers: Modifiers) -> Action:
    together(decoder, modifiers, WARPGROUP)
    modifiers.need("u32")
    grows, registers = modifiers.need("inc", "dec") == "inc", decoder.immediate(decoder.take(1)[0])
    if registers % 8 or not 24 <= registers <= 256:
        raise Malformed("the count must be a multiple of 8 from 24 to 256")
    return "set_budget", registers, grows
