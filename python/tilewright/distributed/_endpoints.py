"""The logical endpoints through which the fabric reaches a team's memory."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.language._collective.peers import FABRIC_UNIT, Handles


@dataclass(frozen=True)
class Endpoints:
    """Where the fabric reaches one symmetric allocation, as a team's `endpoints` function returns it.

    Attributes:
        unicast: For each rank, this process's number for the logical endpoint that its copy is bound to.
        offset: The byte at which each copy starts in its endpoint; a multiple of 16.
        multicast: The multicast endpoint that all copies are bound to, if there is one.
        multicast_offset: Where they start in that.
    """

    __module__ = "tilewright.distributed"

    unicast: Sequence[int]
    offset: int = 0
    multicast: int | None = None
    multicast_offset: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.unicast, Sequence | np.ndarray):
            raise TypeError(f"unicast is {self.unicast!r}; give a list with an endpoint for each rank")
        object.__setattr__(self, "unicast", tuple(self.unicast))
        for number in (*self.unicast, self.multicast or 0):
            if not isinstance(number, numbers.Integral) or not 0 <= int(number) < 2**32:
                raise ValueError(f"an endpoint is {number!r}; give an integer from 0 to 2**32 - 1")
        for start in (self.offset, self.multicast_offset):
            if not isinstance(start, numbers.Integral) or not 0 <= int(start) < 2**62 or start % FABRIC_UNIT:
                raise ValueError(
                    f"an endpoint's offset is {start!r}; give a multiple of {FABRIC_UNIT}, from 0"
                )

    def _handles(self) -> tuple[Handles, Handles | None]:
        """What a kernel receives, for one rank at a time and for all."""

        def handles(endpoints: Sequence[int], offset: int) -> Handles:
            fields: Any = tuple(map(np.uint32, endpoints)), np.int64(offset)
            return Handles(*fields)

        at_all = None if self.multicast is None else handles([self.multicast], self.multicast_offset)
        return handles(self.unicast, self.offset), at_all


Binder = Callable[[Sequence[Any]], Endpoints]


def bind(binder: Binder, copies: Sequence[Any]) -> Endpoints:
    """Asks the caller's function for the endpoints of an allocation, and checks its answer."""
    endpoints = binder(tuple(copies))
    if not isinstance(endpoints, Endpoints):
        raise TypeError(f"the endpoints function returned {endpoints!r}; return a tw.distributed.Endpoints")
    if len(endpoints.unicast) != len(copies):
        raise ValueError(
            f"the endpoints function gave {len(endpoints.unicast)} unicast endpoints; give one for each of "
            f"the {len(copies)} ranks, this one included"
        )
    return endpoints
