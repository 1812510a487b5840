"""Small random protocols of barriers, copies and accesses, and a search through all their schedules.

The search knows nothing of happens-before. It calls a protocol faulty if some schedule hangs, overruns an
mbarrier, ends under a copy, or comes to where two conflicting accesses could each be next.
"""

import random
from typing import NamedTuple

from support.ptx import only, run

CHUNK = 16
CELLS = 2
# A step is one of these. A cell or an mbarrier is (block, number), and bytes are counted in chunks.
#   ("read" | "write", cell)              ("sync" | "signal", named barrier, warps)     ("cluster",)
#   ("arrive", mbarrier, chunks)          ("expect", mbarrier, chunks)
#   ("copy", cell, mbarrier)              ("wait", mbarrier, parity)


class Protocol(NamedTuple):
    blocks: int
    counts: dict  # by mbarrier
    programs: list  # by warp, through all blocks

    @property
    def warps(self):
        return len(self.programs) // self.blocks


class State(NamedTuple):
    pcs: tuple
    mbarriers: tuple  # of (mbarrier, (parity, arrivals lacking, chunks lacking))
    named: tuple = ()  # of (block, named barrier, warps, a warp that has arrived)
    asleep: frozenset = frozenset()  # the warps that wait at one
    copies: tuple = ()  # in flight


class Faulty(Exception):
    pass


def start(protocol):
    return State((0,) * len(protocol.programs), tuple((b, (0, n, 0)) for b, n in protocol.counts.items()))


def _count(protocol, state, barrier, arrivals, chunks):
    barriers = dict(state.mbarriers)
    parity, lacking, owed = barriers[barrier]
    if arrivals > lacking:
        raise Faulty("overrun")
    lacking, owed = lacking - arrivals, owed + chunks
    barriers[barrier] = (
        (parity, lacking, owed) if lacking or owed else (1 - parity, protocol.counts[barrier], 0)
    )
    return state._replace(mbarriers=tuple(barriers.items()))


def _meet(state, place, warps, warp, waits):
    present = [entry for entry in state.named if entry[:2] == place]
    if any(entry[2] != warps for entry in present):
        raise Faulty("two counts")
    if len(present) + 1 < warps:
        entry = (*place, warps, warp if waits else -1)
        return state._replace(named=tuple(sorted([*state.named, entry])), asleep=state.asleep | {entry[3]})
    named = tuple(entry for entry in state.named if entry[:2] != place)
    return state._replace(named=named, asleep=frozenset(entry[3] for entry in named))


def after(protocol, state, warp, step):
    """The state after a warp's step; None if it cannot take the step now."""
    kind, *operands = step
    if warp in state.asleep or (kind == "wait" and dict(state.mbarriers)[operands[0]][0] == operands[1]):
        return None
    state = state._replace(pcs=tuple(pc + (i == warp) for i, pc in enumerate(state.pcs)))
    if kind in ("arrive", "expect"):
        return _count(protocol, state, operands[0], kind == "arrive", operands[1])
    if kind == "copy":
        return state._replace(copies=tuple(sorted([*state.copies, tuple(operands)])))
    if kind in ("sync", "signal"):
        return _meet(state, (warp // protocol.warps, operands[0]), operands[1], warp, kind == "sync")
    return _meet(state, (-1, 0), len(state.pcs), warp, True) if kind == "cluster" else state


def landed(protocol, state, index):
    rest = state.copies[:index] + state.copies[index + 1 :]
    return _count(protocol, state._replace(copies=rest), state.copies[index][1], 0, -1)


def fault(protocol):
    """What the first faulty schedule does, or None if there is none."""
    seen, pending = {start(protocol)}, [start(protocol)]
    try:
        while pending:
            state = pending.pop()
            steps = [
                (warp, program[pc])
                for warp, (program, pc) in enumerate(zip(protocol.programs, state.pcs, strict=True))
                if pc < len(program) and warp not in state.asleep
            ]
            writes = [cell for cell, _ in state.copies] + [
                s[1] for _, s in steps if s[0] in ("write", "copy")
            ]
            if len(set(writes)) < len(writes) or any(s[0] == "read" and s[1] in writes for _, s in steps):
                return "race"
            following = [after(protocol, state, warp, step) for warp, step in steps]
            following += [landed(protocol, state, index) for index in range(len(state.copies))]
            following = set(following) - {None}
            is_over = not steps and not state.asleep - {-1}
            if bool(following) == is_over:
                return "exit under a copy" if is_over else "hang"
            pending += following - seen
            seen |= following
    except Faulty as error:
        return str(error)
    return None


def _rehearsed(rng):
    """Steps that were each possible when they were drawn, so that most have one good schedule."""
    blocks = rng.choice([1, 1, 2])
    warps = rng.randint(2, 3) if blocks == 1 else rng.randint(1, 2)
    counts = {(block, i): rng.choice([1, 1, 2]) for block in range(blocks) for i in range(3 - blocks)}
    protocol = Protocol(blocks, counts, [[] for _ in range(blocks * warps)])
    state = start(protocol)

    def take(warp, step):
        nonlocal state
        state = after(protocol, state, warp, step)
        protocol.programs[warp].append(step)

    for _ in range(rng.randint(3, 10)):
        warp, (barrier, (parity, _, _)) = rng.randrange(blocks * warps), rng.choice(state.mbarriers)
        block, kind = warp // warps, rng.choice("aaawwwccmmnx")
        cell = barrier[0], rng.randrange(CELLS)
        if kind == "a":
            take(warp, ("arrive", barrier, 0))
        elif kind == "w" and barrier[0] == block:
            take(warp, ("wait", barrier, 1 - parity))
        elif kind == "c":
            is_apart = rng.random() < 0.4
            steps = [("copy", cell, barrier), ("expect" if is_apart else "arrive", barrier, 1)]
            for step in rng.sample(steps, 2):
                take(warp if rng.random() < 0.7 else rng.randrange(blocks * warps), step)
            state = landed(protocol, state, 0)
            if dict(state.mbarriers)[barrier][0] != parity:
                take(barrier[0] * warps + rng.randrange(warps), ("wait", barrier, parity))
        elif kind == "m":
            take(warp, (rng.choice(["read", "write"]), cell))
        elif kind == "n" and warps > 1:
            group = rng.sample(range(block * warps, (block + 1) * warps), rng.randint(2, warps))
            for other in group:
                take(other, (rng.choice(["sync", "sync", "signal"]), 1, len(group)))
        elif kind == "x":
            for other in range(blocks * warps):
                take(other, ("cluster",))
    return protocol


def _pipeline(rng):
    """A ring of stages that is right, with up to two random changes."""
    blocks, stages, rounds = rng.choice([1, 1, 2]), rng.randint(1, CELLS), rng.randint(2, 4)
    consumers = rng.randint(1, 3 - blocks)
    counts, programs = {}, []
    for block in range(blocks):
        producer, consumer, target = [], [], blocks - 1 - block
        for i in range(rounds):
            stage, parity = i % stages, i // stages % 2
            counts[block, stage], counts[block, CELLS + stage] = 1, consumers
            full, cell = (target, stage), (target, stage)
            fills = [
                [("arrive", full, 1), ("copy", cell, full)],
                [("copy", cell, full), ("arrive", full, 1)],
                [("expect", full, 1), ("copy", cell, full), ("arrive", full, 0)],
                [("write", cell), ("arrive", full, 0)],
            ]
            producer += [("wait", (block, CELLS + stage), 1 - parity), *rng.choice(fills)]
            consumer += [("wait", (block, stage), parity), ("read", (block, stage))]
            consumer.append(("arrive", (target, CELLS + stage), 0))
        programs += [producer, *(list(consumer) for _ in range(consumers))]
    for _ in range(rng.choice([0, 1, 1, 2])):
        program, change = rng.choice(programs), rng.randrange(5)
        at = rng.randrange(len(program) - 1)
        if change == 0:
            del program[at]
        elif change == 1:
            program[at : at + 2] = program[at + 1], program[at]
        elif change == 2:
            counts[rng.choice(list(counts))] = rng.randint(1, 2)
        elif change == 3:
            rng.choice(programs).insert(at, program[at])
        else:
            program[:] = [step for step in program if step[0] != "read"]
    return Protocol(blocks, counts, programs)


def draw(seed):
    rng = random.Random(seed)
    while True:
        try:
            protocol = rng.choice([_rehearsed, _rehearsed, _pipeline])(rng)
            break
        except Faulty:
            continue
    for block_number, program in enumerate(protocol.programs):
        own = block_number // protocol.warps
        program[:] = [step for step in program if step[0] != "wait" or step[1][0] == own]
        program += [("cluster",)] * (protocol.blocks > 1)
    return protocol


def _ptx(step, waits_alone):
    kind, *operands = step
    if kind == "cluster":
        return "barrier.cluster.arrive; barrier.cluster.wait;"
    if kind in ("sync", "signal"):
        return f"bar.{'sync' if kind == 'sync' else 'arrive'} {operands[0]}, {32 * operands[1]};"
    if kind == "wait":
        (_, number), parity = operands
        test = f"mbarrier.try_wait.parity.acquire.cluster.shared.b64 p0, [bar+{8 * number}], {parity};"
        loop = f"{{ again: {test} @!p0 bra again; }}"
        return only("eq lane, 0", loop) if waits_alone else loop
    # r10 and r11 hold the start of each block's shared memory, and r20 and r21 that of its mbarriers.
    cell, barrier = "[r1{}+{}]", "[r2{}+{}]"
    if kind in ("read", "write", "copy"):
        cell = cell.format(operands[0][0], CHUNK * operands[0][1])
    if kind in ("read", "write"):
        return (
            f"@p1 ld.shared::cluster.b32 r0, {cell};"
            if kind == "read"
            else f"@p1 st.shared::cluster.b32 {cell}, 1;"
        )
    block, number = operands[kind == "copy"]
    barrier = barrier.format(block, 8 * number)
    if kind == "copy":
        copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
        return f"@p1 fence.proxy.async; @p1 {copy} {cell}, [out], {CHUNK}, {barrier};"
    if kind == "expect":
        return f"@p1 mbarrier.expect_tx.cluster.shared::cluster.b64 {barrier}, {CHUNK * operands[1]};"
    return f"@p1 mbarrier.arrive.expect_tx.cluster.shared::cluster.b64 _, {barrier}, {CHUNK * operands[1]};"


def simulate(protocol, seed=0):
    """Lane 0 of each warp takes the steps, but the whole warp meets at barriers. Odd seeds wait alone too."""
    lines = [f"setp.eq.u32 p1, lane, 0; mad.lo.u32 r1, rank, {protocol.warps}, warp;"]
    for block in range(protocol.blocks):
        lines.append(f"mapa.shared::cluster.u32 r1{block}, s, {block};")
        lines.append(f"mapa.shared::cluster.u32 r2{block}, bar, {block};")
    for (block, number), count in protocol.counts.items():
        lines.append(
            only(f"eq rank, {block}", f"@first mbarrier.init.shared.b64 [bar+{8 * number}], {count};")
        )
    lines.append(_ptx(("cluster",), False))
    for warp, program in enumerate(protocol.programs):
        lines.append(only(f"eq r1, {warp}", "\n".join(_ptx(step, seed % 2) for step in program)))
    options = {"grid": protocol.blocks, "cluster_size": protocol.blocks, "seed": seed}
    return run("\n".join(lines), protocol.warps, **options)[1]
