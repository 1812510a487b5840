"""Kernels that pass data through a team's barriers, for simulated, local and torchrun teams alike."""

import numpy as np

import tilewright as tw
from tilewright.distributed import Barrier, LocalTeam, SimulatedTeam

THREADS = 128
STEPS, STALE, STATUS = range(3)  # The rows of a tally.


def make_team(device, size, **options):
    return LocalTeam(size, **options) if device.is_gpu else SimulatedTeam(size, seed=device.seed, **options)


def to_host(array):
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def stamp(step, rank, thread):
    return (step * 8 + rank) * THREADS + thread


def pass_data(team, box, tally, steps, first, group, transport, order, split, timeout):
    """At each step a thread writes a stamp, and reads that of another thread of its group on every rank.

    The loads are ordinary ones, which a cache may serve. `first` is the scope's first thread in the grid.
    """
    threads = 32 * tw.num_warps()
    members = {"thread": 1, "warp": 32}.get(group, threads)
    own = tw.pin(tw.arange(threads), tw.BlockedLayout([1], [32], [tw.num_warps()], [0])) + first
    other = own ^ (members - 1)
    step, stale = tally.local.load((STEPS, own), threads), tally.local.load((STALE, own), threads)
    index = (first + tw.warp_id() * 32 + tw.lane_id()) // members
    with team.barrier(index, group=group, transport=transport) as barrier:
        for _ in range(steps):
            half = (step & 1) * box.local.shape[1]
            tw.store(
                box.local.ptr + half + own, stamp(step, team.rank, own), barrier.status == Barrier.PASSED
            )
            if split:
                barrier.arrive(order)
                tally.local.store((STALE, own), stale)
                status = barrier.wait(order, timeout=timeout)
            else:
                status = barrier.sync(order, timeout=timeout)
            passed = status == Barrier.PASSED
            for rank, peer in enumerate(box):
                stale += passed & (tw.load(peer.ptr + half + other, passed) != stamp(step, rank, other))
            step += passed
    for row, value in ((STEPS, step), (STALE, stale), (STATUS, 0 * own + barrier.status)):
        tally.local.store((row, own), value)


def pass_data_in_role(team, box, tally, steps, first, *options):
    pass_data(team, box, tally, steps, first + 64 * tw.role_index(), *options)


@tw.kernel
def relay(
    team, box, tally, steps: tw.int32, dead: tw.int32, group, transport, order, split: tw.constexpr, timeout
):
    arguments = team, box, tally, steps, tw.program_id() * THREADS, group, transport, order, split, timeout
    if team.rank != dead:
        if group == "role":
            tw.roles(tw.Role(pass_data_in_role, *arguments, warps=2, copies=2))
        else:
            pass_data(*arguments)


class Relay:
    """Launches `relay`, and reads what it counted."""

    def __init__(self, team, blocks=1):
        self.team, self.blocks = team, blocks
        self.box = team.zeros((2, blocks * THREADS), tw.int32)
        self.tally = team.zeros((3, blocks * THREADS), tw.int32)

    def run(
        self, steps, *, dead=-1, group="block", transport="auto", order="acq_rel", split=False, timeout=None
    ):
        options = group, transport, order, split, timeout
        return self.team.launch(relay, self.blocks, self.box, self.tally, steps, dead, *options)

    def row(self, row, rank):
        """The distinct values that the threads of a rank have counted."""
        return set(to_host(self.tally[rank])[row].tolist())

    def expect(self, steps, status=Barrier.PASSED, ranks=None):
        for rank in self.team.ranks if ranks is None else ranks:
            found = [self.row(row, rank) for row in (STEPS, STALE, STATUS)]
            assert found == [{steps}, {0}, {status}], f"rank {rank} has steps, stale reads and status {found}"

    def restart(self):
        """After a failure the ranks are at different steps."""
        for rank in self.team.ranks:
            self.tally[rank][:] = 0
        self.team.reset()
