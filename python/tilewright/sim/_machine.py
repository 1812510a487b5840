"""Hands a simulation to the engine, answers its questions, and makes reports or an error of the outcome."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from . import _isa, _wording  # noqa: F401
from ._arguments import GlobalMemory, Multicast
from ._base import shutdown
from ._base.errors import RaceError, UnsupportedError
from ._base.maps import decode_map
from ._base.report import Counts, Event, Report
from ._base.types import SIZES, Array
from ._isa.forms import Model, modelled
from ._launch import Launch, Rank, simulated_time
from ._ptx.decoder import Decoder, choose_entry
from ._ptx.dependence import Dependence
from ._ptx.program import Op, Program
from ._ptx.syntax import parse
from ._wording import printing, schedules
from ._wording.scene import Scene

HostAction = tuple[int, Callable[[], object]]
Endpoints = Mapping[int, Array | Multicast]

_PROGRESS_DELAY_S = 2
_LAUNCHES_KEPT = 8


class Leniency(NamedTuple):
    """For running other people's tests: what to do in place of failing at a race, or running for hours."""

    on_race: Callable[[RaceError], object] | None = None  # Gets the first race of each two instructions.
    budget: int = 1 << 62  # In steps.


class Loaded(NamedTuple):
    program: Program
    dependence: Dependence
    code: object  # the engine's


class Ended(NamedTuple):
    """A launch that a dependent one may overlap. The scene keeps its arrays alive."""

    scene: Scene
    accesses: object  # the engine's


# The launches of one `tw.simulating` that may still be running, latest first.
Stream = list[Ended]


@lru_cache(maxsize=16)
def load(ptx: str, entry: str | None, models: tuple[tuple[str, Model], ...]) -> Loaded:
    from . import _engine  # It refuses a CPU without AVX2, where all else must still import.

    module = parse(ptx)
    override = partial(modelled, dict(models)) if models else None
    try:
        program = Decoder(module, choose_entry(module, entry), override).program
    except RecursionError:
        raise UnsupportedError("the PTX nests blocks, calls or negations too deeply to simulate") from None
    are_wide = [SIZES[type_] == 8 for type_ in program.register_types]
    code = _engine.load((are_wide, list(program.forms), list(map(_encode, program.ops))))
    return Loaded(program, Dependence(program.ops), code)


def _encode(op: Op) -> tuple[Any, ...]:
    flags = op.negated | op.is_target << 1 | op.is_pure << 2 | op.opcode.startswith("mov.") << 3
    flags |= op.is_move << 4 | op.opcode.startswith("wgmma") << 5 | op.uses_mbarrier << 6
    guard, members = -1 if op.guard is None else op.guard, -1 if op.members is None else op.members
    action = op.action if isinstance(op.action, tuple) else op.action()
    return guard, op.gathers, members, flags, op.reads, op.writes, action


class Machine:
    def __init__(
        self,
        ranks: Sequence[Rank],
        programs: list[Loaded],
        host: Sequence[HostAction],
        global_races: bool,
        endpoints: Endpoints,
        leniency: Leniency,
    ) -> None:
        self._leniency = leniency
        self._programs, self._checks_races = programs, global_races
        self._actions = sorted(host, key=lambda action: action[0])
        memory = GlobalMemory(global_races)
        launches = [
            Launch(index, rank, loaded.program, memory, len(ranks) > 1)
            for index, (rank, loaded) in enumerate(zip(ranks, programs, strict=True))
        ]
        self._endpoints = {
            number: memory.add(bound, f"endpoint {number}") for number, bound in endpoints.items()
        }
        self._scene = Scene(launches, memory)
        self._printed: list[list[str]] = [[] for _ in ranks]
        self._bar: Any = None

    def run(self, seed: int, step_limit: int, timeline: bool, stream: Stream | None) -> list[Report]:
        from . import _engine

        scene = self._scene
        earlier = list(stream) if stream and scene.launches[0].given.dependent_launch else []
        scene.earlier = [ended.scene for ended in earlier]
        description = (
            seed != 0,
            bool(timeline),
            min(step_limit, 1 << 62),
            scene.memory.seal(),
            seed,
            [simulated_time(time, "a host action's time") for time, _ in self._actions],
            min(self._leniency.budget, 1 << 62),
            self._leniency.on_race is not None,
            [launch.describe(scene.first_ops[launch.program], bool(earlier)) for launch in scene.launches],
        )
        if stream:
            stream.clear()
        self._show_progress()
        try:
            with shutdown.awaited():
                # Another schedule starts again from the beginning, which the host's actions cannot.
                fault, outcome, accesses = _engine.run(
                    description,
                    tuple(loaded.code for loaded in self._programs),
                    tuple(ended.accesses for ended in earlier),
                    self,
                    not self._actions,
                )
        finally:
            if self._bar is not None:
                self._bar.close()
        if fault is not None:
            raise _wording.error(scene, *fault)
        scene.earlier = []
        by_launch, doubts, sites = outcome
        if stream is not None:
            shields_next = by_launch[0][-1]
            stream += [Ended(scene, accesses), *([] if shields_next else earlier)][:_LAUNCHES_KEPT]
        verdict = schedules.verdict(scene, doubts, sites, self._checks_races, bool(self._actions))
        return [self._report(launch, verdict, *by_launch[launch.rank][:-1]) for launch in scene.launches]

    def _show_progress(self) -> None:
        if sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm

            launches = self._scene.launches
            self._bar = tqdm(
                total=sum(launch.cluster_count * launch.cluster_blocks for launch in launches),
                desc=f"simulating {launches[0].program.name}",
                unit="block",
                delay=_PROGRESS_DELAY_S,
                leave=False,
                miniters=0,
            )

    def _report(
        self, launch: Launch, verdict: dict[str, Any], costs: Any, steps: int, events: Any, unbalanced: Any
    ) -> Report:
        ops, index = launch.program.ops, self._scene.block_index
        report = Report(output="".join(self._printed[launch.rank]), steps=steps, **verdict)
        for pc, conflicts, passes, sectors, barriers in costs:
            counts = report.lines.setdefault(ops[pc].line, Counts())
            counts.bank_conflicts += conflicts
            counts.shared_passes += passes
            counts.global_sectors += sectors
            counts.barriers += barriers
        report.timeline = [
            Event(step, index(block), warp, kind, barrier, ops[pc].line)
            for step, block, warp, kind, barrier, pc in events
        ]
        report.unbalanced_barriers = [(index(block), number) for block, number in unbalanced]
        return report

    # What the engine calls

    def advance(self, blocks: int) -> None:
        shutdown.stop_if_begun()
        if self._bar is not None:
            self._bar.update(blocks)

    def act(self, index: int) -> None:
        self._actions[index][1]()

    def race(self, fault: Any, is_same_value: int) -> None:
        error = self._scene.error(*fault)
        assert isinstance(error, RaceError) and self._leniency.on_race is not None
        error._is_same_value = bool(is_same_value)
        self._leniency.on_race(error)

    def endpoint(self, number: int) -> int | None:
        return self._endpoints.get(number)

    def dependents(self, load: int) -> tuple[list[int], bool]:
        op = self._scene.ops[load]
        loaded = next(loaded for loaded in self._programs if op in loaded.program.ops[op.pc : op.pc + 1])
        writes, is_steering = loaded.dependence.of(op)
        return [load - op.pc + pc for pc in writes], is_steering

    def model(self, op: int, threads: int, sources: bytes) -> bytes:
        return self._scene.ops[op].python(threads, sources)

    def print_sizes(self, template: bytes) -> list[int]:
        return printing.sizes(template)

    def print(self, rank: int, template: bytes, values: Sequence[bytes]) -> None:
        self._printed[rank].append(text := printing.formatted(template, values))
        sys.stdout.write(text)

    def tensor_map(self, op: int, raw: bytes) -> tuple[Any, ...] | None:
        if isinstance(f := decode_map(raw), str):
            return None
        flags = f.type.startswith("tf32"), f.type.endswith("ftz"), f.fills_nan
        return f.address, f.swizzle, f.element, *flags, f.shape, f.strides, f.box, f.steps

    def is_expected_map(self, op: int, raw: bytes) -> bool:
        return self._scene.ops[op].python(raw) is None
