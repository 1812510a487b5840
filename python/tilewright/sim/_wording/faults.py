"""The faults of one instruction: bad addresses, never-written values, and misuse of barriers and copies."""

from typing import Any

from .._base.errors import AccessError, DeadlockError, RaceError, SimulationError, TrapError, UnsupportedError
from .._base.maps import decode_map
from .._base.types import MAX_SHARED_BYTES, RANK_SHIFT, SPACES, WARP, name_threads
from .._isa.copies import REDUCIBLE
from .scene import Barrier, Block, Place, Scene, fault

Window = tuple[int, int]

# Addresses


@fault(AccessError)
def no_window(scene: Scene, space: int, address: int) -> str:
    if SPACES[space] == "cluster":
        problem = f"names block {address >> RANK_SHIFT} of a cluster of {scene.launch.cluster_blocks}"
    elif 0 <= address < 1 << 32:
        problem = "is null, or an offset from a null pointer"
    else:
        problem = "points into no argument. For a pointer kept in memory, use `tw.sim.address(array)`"
    return f"out of bounds: the address {address % 2**64:#x} {problem}"


@fault(AccessError)
def out_of_bounds(scene: Scene, window: Window, start: int, end: int, address: int, size: int) -> str:
    hint = _shared_hint(scene, start, address) if SPACES[window[0]] == "shared" else ""
    return (
        f"out of bounds: {size} bytes at byte {address - start} of {scene.window(window)}, which has "
        f"{end - start} bytes{hint}"
    )


def _shared_hint(scene: Scene, start: int, address: int) -> str:
    """The likely cause of an access outside shared memory."""
    if scene.launch.given.shared_buffers:  # Whoever placed the buffers knew their size.
        return ". Check the index of the slot or mbarrier, or the position of the slice"
    if 0 < abs((address >> RANK_SHIFT) - (start >> RANK_SHIFT)) < scene.launch.cluster_blocks:
        return ". Another block's memory needs .shared::cluster"
    return ". Is `shared_bytes` right?" if 0 <= address - start < MAX_SHARED_BYTES else ""


@fault(AccessError)
def misaligned(scene: Scene, place: Place, alignment: int) -> str:
    return (
        f"misaligned access at {scene.place(place)}: the address must be a multiple of {alignment}, "
        f"and is {place[1] % alignment} past one"
    )


@fault(AccessError)
def read_only(scene: Scene, window: Window) -> str:
    return f"write to {scene.window(window)}, which is read-only"


@fault(AccessError)
def multicast_address(scene: Scene, window: Window) -> str:
    return f"{scene.window(window)} is a multicast address, which only `multimem` may use"


@fault(AccessError)
def not_multicast(scene: Scene, window: Window) -> str:
    return f"`multimem` needs a multicast address, and {scene.window(window)} is none"


@fault(AccessError)
def no_such_target(scene: Scene, choice: int, count: int) -> str:
    return f"out of bounds: branch to entry {choice} of {count}"


@fault(AccessError)
def visit_after_exit(scene: Scene, block: Block) -> str:
    return (
        f"access to the shared memory of {scene.block(block)}, which has exited. End the kernel with "
        f"{scene.cluster_barrier}"
    )


@fault(AccessError)
def exit_before_visit(scene: Scene, visitor: Block, warp: int, op: int) -> str:
    return (
        f"{scene.block(scene.culprit)} may have exited before warp {warp} of {scene.block(visitor)} reaches "
        f"its shared memory at {scene.ops[op]}. End the kernel with {scene.cluster_barrier}"
    )


# Values that were never written, or are undefined


@fault(AccessError)
def never_written(scene: Scene, role: str, origin: Any) -> str:
    kind, number, *place = origin
    if kind in ("divided", "shifted"):
        cause, remedy = {
            "divided": ("an integer division by zero", "Give those elements another divisor, or mask them"),
            "shifted": ("a shift by the type's width or more", "Keep the count below the width, or mask it"),
        }[kind]
        return f"an undefined value reaches {role}. It comes from {cause} at {scene.ops[number]}. {remedy}"
    if kind == "unset":
        source = f"the register {scene.launch.program.register_names[number]}, which was never set"
    elif kind == "shuffled":
        source = f"a lane that took no part in the shuffle at {scene.ops[number]}"
    else:
        source = scene.place((place[0], place[1])) + {
            "loaded": f", which nothing had written with a known value when it was read at "
            f"{scene.ops[number]}",
            "multiplied": f", which nothing had written when {scene.ops[number]} read it",
        }.get(kind, "")
    hint = ". If that is padding, fill it first: functions such as log branch on their argument"
    return f"a never-written value reaches {role}. It comes from {source}" + hint * (role == "a branch")


@fault(AccessError)
def atomic_on_unwritten(scene: Scene, place: Place) -> str:
    return f"an atomic updates {scene.place(place)}, which was never written"


@fault(AccessError)
def printed_unwritten(scene: Scene) -> str:
    return "a never-written value reaches an output: it is printed"


@fault(AccessError)
def unwritten_map(scene: Scene) -> str:
    return "a never-written value reaches an output: part of the tensor map"


# Traps and expectations


@fault(TrapError)
def trap(scene: Scene) -> str:
    return "the kernel trapped"


@fault(TrapError)
def assertion(scene: Scene, file: bytes | None, line: int, message: bytes) -> str:
    place = "" if file is None else f"{file.decode(errors='replace')}:{line}: "
    return f"{place}assertion failed: {message.decode(errors='replace')}"


@fault(AccessError)
def bad_position(scene: Scene, what: str, value: int, step: int, last: int) -> str:
    takes = "takes slot" if what == "slot" else "takes a slice at position"
    allowed = f"a multiple of {step}" if step > 1 else "one"
    return f"this {takes} {value} of a buffer; choose {allowed} from 0 to {last}"


@fault(AccessError)
def unequal_multicast(scene: Scene, rank: int, other_rank: int, ours: Any, theirs: Any) -> str:
    places = f"{list(ours[1:])} and {list(theirs[1:])}" if ours[0] == theirs[0] else "different addresses"
    return (
        f"the blocks of ranks {rank} and {other_rank} multicast this load, but ask for {places}; all blocks "
        "of the group must multicast the same tiles, in the same order"
    )


@fault(AccessError)
def unexpected_map(scene: Scene, place: Place, raw: bytes) -> str:
    found, needed = scene.op.python(raw)
    return (
        f"the descriptor at {scene.place(place)} is for {found}, but the buffer needs {needed}; give "
        "tw.descriptors the buffer's shape and layout, and tensors of its type and rank"
    )


# Warps, named barriers and the cluster barrier


@fault(SimulationError)
def not_whole(scene: Scene, width: int, threads: int) -> str:
    unit = "warp" if width == WARP else "warpgroup"
    return f"all {width} threads of a {unit} must run this instruction, and only {name_threads(threads)} do"


@fault(SimulationError)
def member_mask(scene: Scene, mask: int) -> str:
    return f"the member mask {mask:#x} leaves out a lane that runs it"


@fault(SimulationError)
def no_such_barrier(scene: Scene, number: int, count: int) -> str:
    return f"there is no barrier {number}: the ids run from 0 to {count - 1}"


@fault(SimulationError)
def barrier_count(scene: Scene, count: int) -> str:
    return f"a barrier's count must be a positive multiple of 32, not {count}"


@fault(DeadlockError)
def two_counts(scene: Scene, number: int, ours: int, theirs: int, op: int) -> str:
    return (
        f"barrier {number} is told to expect {ours} threads, while the arrivals at {scene.ops[op]} expect "
        f"{theirs}. Use one count, or two ids"
    )


@fault(DeadlockError)
def barrier_overrun(scene: Scene, number: int, count: int, arrived: int, op: int) -> str:
    return (
        f"more threads can reach barrier {number} than its count of {count}: nothing keeps this arrival from "
        f"being counted with those of {name_threads(arrived)} at {scene.ops[op]}, which would leave a warp "
        "behind. Raise the count, or use two ids"
    )


@fault(DeadlockError)
def barrier_crowded(scene: Scene, number: int, count: int, arrived: int) -> str:
    return (
        f"barrier {number} expects {count} threads, but {arrived.bit_count()} reach it together "
        f"({name_threads(arrived)}). Give it the number of threads that reach it"
    )


@fault(SimulationError)
def arrives_twice(scene: Scene) -> str:
    return "a thread arrives at the cluster barrier twice with no wait between"


@fault(DeadlockError)
def waits_unarrived(scene: Scene) -> str:
    return "a thread waits at the cluster barrier, at which it has not arrived"


# mbarriers


@fault(SimulationError)
def mbarrier_count(scene: Scene, most: int, count: int) -> str:
    return f"an mbarrier's count must be from 1 to {most}, not {count}"


@fault(AccessError)
def mbarrier_not_shared(scene: Scene, place: Place) -> str:
    return f"an mbarrier must lie in shared memory, not at {scene.place(place)}"


@fault(AccessError)
def mbarrier_touched(scene: Scene, place: Place, writes: int) -> str:
    return (
        f"the mbarrier at {scene.place(place)} is {'overwritten' if writes else 'read'} at {scene.op}. Give "
        "it bytes of its own, or end it with `mbarrier.inval` first"
    )


@fault(AccessError)
def initialised_again(scene: Scene, barrier: Barrier, op: int) -> str:
    return (
        f"{scene.mbarrier(barrier)} is initialised again, and has been live since {scene.ops[op]}. Let one "
        "thread initialise it, and end it with `mbarrier.inval` before the next `mbarrier.init`"
    )


@fault(AccessError)
def not_initialised(scene: Scene, block: Block, offset: int) -> str:
    return (
        f"no mbarrier is initialised at {scene.shared((block, offset))} of {scene.block(block)}. Run "
        "`mbarrier.init`, and then a barrier (a cluster barrier, for another block's), before any use"
    ) + ". A tw.Mbarrier does so with cluster=True" * (block != scene.culprit)


@fault(AccessError)
def not_live(scene: Scene, place: Place) -> str:
    return f"no mbarrier is live at {scene.place(place)}. Run `mbarrier.inval` once for each `mbarrier.init`"


@fault(RaceError)
def destroyed_early(scene: Scene, barrier: Barrier, op: int) -> str:
    return (
        f"{scene.mbarrier(barrier)} is destroyed while the copy at {scene.ops[op]} can still signal it. Wait "
        "for that phase first"
    )


@fault(SimulationError)
def too_many_bytes(scene: Scene, barrier: Barrier, most: int, expected: int) -> str:
    return f"{scene.mbarrier(barrier)} can expect {most} bytes at most, not {expected}"


@fault(RaceError)
def mbarrier_overrun(
    scene: Scene, barrier: Barrier, more: int, op: int, count: int, phase: int, lacks: int
) -> str:
    return (
        f"{more} more arrivals, at {scene.ops[op]}, overrun {scene.mbarrier(barrier)}: its count is {count}, "
        f"and phase {phase} lacks {lacks}. Initialise it with the number of threads that arrive, and wait "
        "for a phase before arriving at the next"
    )


@fault(RaceError)
def wrong_byte_count(
    scene: Scene, barrier: Barrier, phase: int, expected: int, brought: int, copies: Any
) -> RaceError:
    error = RaceError(
        f"wrong byte count: {scene.mbarrier(barrier)} expects {expected} bytes in phase {phase}, but its "
        f"copies bring {brought}. The phase may end before they land, or never. Expect {brought} bytes"
        + "".join(f"\n  {size} bytes from {scene.ops[op]}" for op, size in copies if size)
    )
    error.line = scene.ops[copies[-1][0]].line
    return error


@fault(SimulationError)
def remote_result(scene: Scene) -> str:
    return "an arrival at another block's mbarrier has no result: use `_`"


@fault(AccessError)
def remote_wait(scene: Scene, barrier: Barrier) -> str:
    return f"a thread can wait only in its own block, not at {scene.mbarrier(barrier)}"


@fault(SimulationError)
def bad_parity(scene: Scene, phase: int) -> str:
    return f"a phase's parity is 0 or 1, not {phase}"


# Copies


@fault(AccessError)
def exit_before_load(scene: Scene, barrier: Barrier, op: int) -> str:
    return (
        f"{scene.block(scene.culprit)} has exited while the copy at {scene.ops[op]} can still write its "
        f"shared memory. Wait for {scene.mbarrier(barrier)} before the end"
    )


@fault(AccessError)
def exit_before_store(scene: Scene, op: int) -> str:
    return (
        f"{scene.block(scene.culprit)} has exited while the copy at {scene.ops[op]} may still read its "
        f"shared memory. Let that thread run {scene.term('cp.async.bulk.commit_group')} and "
        f"{scene.term('wait_group.read 0')} before the end"
    )


@fault(AccessError)
def exit_before_send(scene: Scene, op: int) -> str:
    return (
        f"{scene.block(scene.culprit)} has exited while the copy at {scene.ops[op]} may still read its "
        "shared memory. End both blocks with a cluster barrier, after the receiver's wait for the copy"
    )


@fault(SimulationError)
def copy_too_long(scene: Scene, length: int, size: int) -> str:
    return f"cp.async is to read {length} bytes for a copy of {size}"


@fault(AccessError)
def copy_size(scene: Scene, size: int) -> str:
    return f"misaligned copy: its size must be a multiple of 16, not {size}"


@fault(AccessError)
def wrong_block(scene: Scene) -> str:
    return "a copy's mbarrier must lie in the same block as its destination"


@fault(AccessError)
def multicast_mask(scene: Scene, mask: int) -> str:
    blocks = scene.launch.cluster_blocks
    return f"the multicast mask {mask:#x} must name blocks of the cluster, which has {blocks}"


@fault(AccessError)
def map_space(scene: Scene, space: int) -> str:
    return f"a tensor map cannot be in {SPACES[space]} memory. Is the parameter marked as a grid constant?"


@fault(AccessError)
def invalid_map(scene: Scene, place: Place, raw: bytes) -> str:
    return f"there is no valid tensor map at {scene.place(place)}: {decode_map(raw)}"


@fault(RaceError)
def map_not_released(scene: Scene, place: Place, write: int) -> str:
    return (
        f"TMA may see an old tensor map at {scene.place(place)}: the write at {scene.ops[write]} was not "
        "released before the acquire. Let the writer run `fence.proxy.tensormap::generic.release.gpu`, or "
        "publish the map with `tensormap.cp_fenceproxy`"
    )


@fault(RaceError)
def map_not_acquired(scene: Scene, place: Place, write: int) -> str:
    fence = "`tw.Descriptor(...)`" if scene.is_python else "`fence.proxy.tensormap::generic.acquire.gpu`"
    return (
        f"TMA may see an old tensor map at {scene.place(place)}: this block has not acquired it since the "
        f"write at {scene.ops[write]}. Put {fence} after the write, in the thread that copies or before a "
        "barrier with it"
    )


@fault(RaceError)
def map_in_use(scene: Scene, place: Place, copy: int, is_load: bool) -> str:
    wait = f"{scene.term('cp.async.bulk.commit_group')} and {scene.term('wait_group.read 0')}"
    return (
        f"this changes the tensor map at {scene.place(place)} while the copy at {scene.ops[copy]} may still "
        f"read it. First {'wait for its mbarrier, or ' * is_load}let its thread run {wait}"
    )


@fault(AccessError)
def map_rank(scene: Scene, coordinates: int, rank: int) -> str:
    return f"the copy has {coordinates} coordinates, and its tensor map {rank}"


@fault(AccessError)
def misaligned_coordinate(scene: Scene, start: int, size: int) -> str:
    return (
        f"misaligned copy: its innermost coordinate {start} is {start * size} bytes, and must be a multiple "
        "of 16 bytes"
    )


@fault(AccessError)
def negative_coordinates(scene: Scene, start: tuple[int, ...]) -> str:
    return f"out of bounds: a store cannot start at the negative coordinates {list(start)}"


@fault(SimulationError)
def not_reducible(scene: Scene, operation: str, element: str) -> str:
    allowed = ", ".join(name for name in REDUCIBLE[operation] if name[0] != "b" or name == "bf16")
    return f"a TMA reduction by .{operation} takes {allowed}; the map has {element}"


# Matrices and warpgroups


@fault(AccessError)
def matrix_not_shared(scene: Scene) -> str:
    return "the rows of a matrix must lie in the block's own shared memory"


@fault(RaceError)
def unfenced_wgmma(scene: Scene) -> str:
    return "a warpgroup's first wgmma must follow a `wgmma.fence`"


@fault(SimulationError)
def different_descriptors(scene: Scene) -> str:
    return "the threads of a warpgroup give different matrix descriptors"


@fault(SimulationError)
def different_flags(scene: Scene) -> str:
    return "the threads of a warpgroup disagree on whether to accumulate"


@fault(UnsupportedError)
def base_offset(scene: Scene) -> str:
    return "a descriptor's base offset is not simulated: align the tile to its swizzle"


@fault(RaceError)
def register_in_flight(scene: Scene, register: int, writes: int, is_result: int, op: int) -> str:
    role = "the accumulator" if is_result else "an operand"
    misuse = f"is {'overwritten' if writes else 'read'}, while it is {role}"
    commit = "" if scene.is_python else "`wgmma.commit_group` and "
    return (
        f"the register {scene.launch.program.register_names[register]} {misuse} of the wgmma in flight at "
        f"{scene.ops[op]}. Run {commit}{scene.term('wgmma.wait_group')} first"
    )


@fault(SimulationError)
def register_budget(scene: Scene, grows: int, held: int, wanted: int) -> str:
    return f"setmaxnreg.{'inc' if grows else 'dec'} cannot go from {held} registers to {wanted}"


# The simulator's limits


@fault(UnsupportedError)
def too_many_accesses(scene: Scene, most: int) -> str:
    return f"a simulation can make {most} accesses at most: use a smaller grid"


@fault(UnsupportedError)
def too_many_sites(scene: Scene, most: int) -> str:
    return f"a kernel can have {most} memory instructions at most"


@fault(UnsupportedError)
def too_many_mbarriers(scene: Scene, most: int) -> str:
    return f"at most {most} mbarriers a block are simulated"


@fault(UnsupportedError)
def cluster_too_large(scene: Scene, threads: int) -> str:
    return f"a cluster of {threads} threads is too large to simulate"
