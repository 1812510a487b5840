"""The simulator's entry points."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ._arguments import Multicast
from ._base.errors import LaunchError
from ._base.report import Report
from ._isa.forms import Model
from ._launch import Rank, Source
from ._machine import Endpoints, HostAction, Leniency, Machine, Stream, load

_STEP_LIMIT = 2_000_000
_STRICT = Leniency()
# Each is told of every simulation: its reports, or None if it raised an error.
watchers: list[Callable[[list[Report] | None], object]] = []


def run(
    ptx: str,
    grid: int | Sequence[int],
    args: Sequence[object],
    num_warps: int | None = None,
    shared_bytes: int = 0,
    *,
    cluster_size: int | Sequence[int] | None = None,
    entry: str | None = None,
    names: Sequence[str] | None = None,
    shared_buffers: Sequence[tuple[str, int, int]] = (),
    seed: int = 0,
    step_limit: int = _STEP_LIMIT,
    models: Mapping[str, Model] | None = None,
    global_races: bool = True,
    timeline: bool = False,
    source: Source = "ptx",
    dependent_launch: bool = False,
    _stream: Stream | None = None,
    _leniency: Leniency = _STRICT,
) -> Report:
    """Runs a kernel on the CPU, and checks it for races, hangs and bad accesses.

    Args:
        ptx: The text of a module.
        grid: The number of blocks along one to three axes.
        args: One for each parameter: a numpy array (a pointer to its first element; changed in place),
            None (a null pointer), a number, bytes, a `TensorMap` or a `Multicast`.
        num_warps: Warps in a block. By default what `.reqntid` says, or else 4.
        shared_bytes: Dynamic shared memory for each block.
        cluster_size: Blocks in a cluster. By default what `.reqnctapercluster` says, or else 1.
        entry: The kernel's name, if the module has several.
        names: The arguments' names, for errors.
        shared_buffers: The name, offset and size of each buffer in dynamic shared memory, for errors.
        seed: Picks the schedule. 0 runs blocks in order and keeps warps together.
        step_limit: How many instructions a block may run before it is taken never to end.
        models: Python functions for instructions, by opcode or its first words. Each takes an array of
            unsigned bits for each source register, and returns an array (or a tuple) of results.
        global_races: Whether to look for races in global memory too.
        timeline: Whether to record named-barrier and wgmma events in the report.
        source: What Tilewright compiled the PTX from: "ir" or "python". Both leave a division by zero and
            an oversized shift undefined, and for "python", remedies name the language's functions.
        dependent_launch: Whether it may start before the launch before it in `tw.simulating` has ended.

    Raises:
        SimulationError: The subclass tells the kind of fault, and the message its place and remedy.

    >>> import numpy as np
    >>> ptx = '''.entry answer(.param .u64 out) {
    ...     .reg .b64 p;  ld.param.u64 p, [out];  st.global.u32 [p], 42;  }'''
    >>> out = np.zeros(1, np.int32)
    >>> run(ptx, 1, [out]).global_sectors, out.tolist()
    (4, [42])
    """
    rank = Rank(
        ptx, grid, args, num_warps, shared_bytes,
        cluster_size=cluster_size, entry=entry, names=names, shared_buffers=shared_buffers,
        source=source, dependent_launch=dependent_launch,
    )  # fmt: skip
    return _simulate([rank], (), seed, step_limit, models, global_races, timeline, _stream, {}, _leniency)[0]


def run_ranks(
    ranks: Sequence[Rank],
    *,
    host: Sequence[HostAction] = (),
    endpoints: Endpoints | None = None,
    seed: int = 0,
    step_limit: int = _STEP_LIMIT,
    models: Mapping[str, Model] | None = None,
    global_races: bool = True,
    timeline: bool = False,
) -> list[Report]:
    """Runs one launch on each of several GPUs at once, and returns a report for each.

    Ranks share memory by being given the same arrays. Only releases and acquires at `.sys` scope order
    one rank after another. `host` lists pairs of a simulated time in nanoseconds and a function to call
    then, such as one that sets an abort flag. `endpoints` maps the number of each logical endpoint to a
    contiguous array or a `Multicast`; a fabric operation on any other number reports a failure. The other
    options are those of `run`.
    """
    for number, bound in (endpoints or {}).items():
        is_array = isinstance(bound, np.ndarray) and bound.flags.c_contiguous
        if not (
            isinstance(number, int) and 0 <= number < 2**32 and (is_array or isinstance(bound, Multicast))
        ):
            raise LaunchError(
                f"endpoints maps {number!r} to a {type(bound).__name__}; map numbers from 0 to 2**32 - 1 to "
                "contiguous arrays or Multicasts"
            )
    return _simulate(ranks, host, seed, step_limit, models, global_races, timeline, None, endpoints or {})


def _simulate(
    ranks: Sequence[Rank],
    host: Sequence[HostAction],
    seed: int,
    step_limit: int,
    models: Mapping[str, Model] | None,
    global_races: bool,
    timeline: bool,
    stream: Stream | None,
    endpoints: Endpoints,
    leniency: Leniency = _STRICT,
) -> list[Report]:
    if not ranks:
        raise LaunchError("there must be at least one rank")
    if not isinstance(seed, int) or not isinstance(step_limit, int) or step_limit < 1:
        raise LaunchError(
            f"seed must be an integer and step_limit a positive one, not {seed!r} and {step_limit!r}"
        )
    for rank in ranks:
        if not isinstance(rank.ptx, str):
            raise LaunchError(f"ptx must be the text of a module, not a {type(rank.ptx).__name__}")
    programs = [load(rank.ptx, rank.entry, tuple((models or {}).items())) for rank in ranks]
    reports = None
    try:
        machine = Machine(ranks, programs, host, global_races, endpoints, leniency)
        reports = machine.run(seed, step_limit, timeline, stream)
        return reports
    finally:
        for watcher in watchers:
            watcher(reports)
