"""The memory model's release and acquire patterns, and fences."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ._clocks import SCOPES, Acquire, Release
from ._decoder import Decoder
from ._memory import Memory
from ._program import Modifiers, Run, instruction, nothing
from ._types import WARP, Array

if TYPE_CHECKING:
    from ._lanes import Lanes


class Order(NamedTuple):
    """What the modifiers of a strong access ask for."""

    releases: bool
    acquires: bool
    scope: int

    @staticmethod
    def read(modifiers: Modifiers, default: str = "weak", default_scope: str = "gpu") -> Order | None:
        """None for a weak access."""
        modifiers.take("mmio")
        semantics = modifiers.take(
            "weak", "volatile", "relaxed", "acquire", "release", "acq_rel", default=default
        )
        if semantics == "weak":
            return None
        scope = SCOPES.index(
            modifiers.take(*SCOPES, default="sys" if semantics == "volatile" else default_scope)
        )
        return Order(semantics in ("release", "acq_rel"), semantics in ("acquire", "acq_rel"), scope)


class Fences:
    """What fences lend to relaxed accesses: a release to later writes, an acquire to earlier reads."""

    def __init__(self) -> None:
        self._latest: dict[tuple[int, int], tuple[Release, Array]] = {}  # by first thread and scope
        self._unfenced: dict[tuple[int, int], Acquire] = {}
        self._deferred: dict[tuple[Lanes, int], Array] = {}

    def defer(self, x: Lanes, vector: Array, scope: int) -> None:
        """A relaxed wait has seen `vector` released; the threads' next fence of `scope` acquires it."""
        self._deferred[x, scope] = np.maximum(self._deferred.get((x, scope), vector), vector)

    def before(self, x: Lanes) -> list[Release]:
        """The fences before this point that release."""
        if not self._latest:
            return []
        known = x.cluster.clocks.release(x)
        return [fence for fence, threads in self._latest.values() if (known[threads] >= fence.tick).any()]

    def fence(self, x: Lanes, order: Order) -> None:
        clocks = x.cluster.clocks
        for (waited, scope), vector in self._deferred.items() if order.acquires else ():
            if waited.block is x.block and waited.bits & x.bits and scope <= order.scope:
                clocks.acquire(x.block.lanes(waited.bits & x.bits), vector)
        for warp in x.by_warp():
            if order.acquires and self._unfenced:
                known, tick = clocks.release(warp), x.machine.next_tick()
                for key, read in list(self._unfenced.items()):
                    if known[read.thread] >= read.tick:
                        is_own = read.thread in warp.agents
                        thread = read.thread if is_own else int(warp.agents[0])
                        clocks.record(
                            read._replace(tick=tick, thread=thread, scope=min(read.scope, order.scope))
                        )
                        if is_own and order.scope >= read.scope:
                            del self._unfenced[key]
            if order.releases:
                self._latest[int(warp.agents[0]), order.scope] = (
                    clocks.snapshot(warp, order.scope),
                    warp.agents,
                )

    def after_read(self, x: Lanes, memory: Memory, offsets: Array, order: Order) -> None:
        if not memory.releases:
            return
        tick = x.machine.next_tick()
        for thread, offset in zip(x.agents.tolist(), offsets.tolist(), strict=True):
            if releases := memory.releases.get(offset):
                acquire = Acquire(tick, thread, releases, len(releases), order.scope)
                if order.acquires:
                    x.cluster.clocks.record(acquire)
                else:
                    self._unfenced[thread, id(releases)] = acquire

    def after_write(self, x: Lanes, memory: Memory, offsets: Array, order: Order, is_update: bool) -> None:
        """An update (an atomic) passes on what the location had released. A store passes on only its own."""
        if not (order.releases or self._latest or (memory.releases and not is_update)):
            return
        history = x.cluster.clocks.history
        for warp in x.by_warp():
            if order.releases:
                released = [x.cluster.clocks.snapshot(warp, order.scope)]
            else:
                tick = x.machine.tick
                released = [f._replace(tick=tick, scope=min(f.scope, order.scope)) for f in self.before(warp)]
            history.has_released |= bool(released)
            for offset in set(offsets[x.ids // WARP == warp.warps[0]].tolist()):
                if not is_update:
                    earlier = [] if released else memory.releases.get(offset, [])
                    memory.releases[offset] = [
                        r for r in earlier if r.history is history and r.thread // WARP == warp.rows[0]
                    ]
                memory.releases.setdefault(offset, []).extend(released)


@instruction("fence", "membar")
def _fence(decoder: Decoder, modifiers: Modifiers) -> Run:
    decoder.take(0)
    semantics = modifiers.take("sc", "acq_rel", "acquire", "release")
    scope = SCOPES.index(modifiers.need(*SCOPES, "gl").replace("gl", "gpu"))
    order = Order(semantics != "acquire", semantics != "release", scope)
    return lambda x: x.cluster.fences.fence(x, order)


@instruction("fence.proxy.async")
def _async_proxy_fence(decoder: Decoder, modifiers: Modifiers) -> Run:
    space = modifiers.take("global", "shared::cta", "shared::cluster")

    def run(x: Lanes) -> None:
        if space != "global":
            x.cluster.clocks.fence_shared_proxy(x)
        if space in ("", "global"):
            x.cluster.clocks.fence_global_proxy(x, "async")

    return run


@instruction("fence.proxy.alias", "membar.proxy.alias")
def _alias_proxy_fence(decoder: Decoder, modifiers: Modifiers) -> Run:
    return lambda x: x.cluster.clocks.fence_global_proxy(x, "alias")


@instruction("fence.proxy.tensormap::generic")
def _tensor_map_fence(decoder: Decoder, modifiers: Modifiers) -> Run:
    modifiers.need("acquire", "release")
    modifiers.need(*SCOPES)
    return nothing
