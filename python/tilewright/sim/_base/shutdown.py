"""Stops the simulations of other threads before the interpreter ends.

Python kills a thread that asks for the GIL after that. Inside the engine, this would abort the process.
"""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE_S = 2  # A user's model or host action may block for ever.
_running: set[threading.Event] = set()
_exiting_thread: int | None = None


def stop_if_begun() -> None:
    if _exiting_thread not in (None, threading.get_ident()):
        raise SystemExit


@contextmanager
def awaited() -> Iterator[None]:
    """The interpreter's end waits for the block, which must call `stop_if_begun` often."""
    _running.add(left := threading.Event())
    try:
        stop_if_begun()
        yield
    finally:
        _running.discard(left)
        left.set()


@atexit.register
def _begin() -> None:
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    for left in list(_running):
        left.wait(_PATIENCE_S)


os.register_at_fork(after_in_child=_running.clear)
