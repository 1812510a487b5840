"""Keeps a fork from copying the compiler in the middle of its work."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_entrance = threading.Lock()  # A fork holds it, so that no new work starts.
_running: set[threading.Event] = set()  # Each is set when its work ends.


@contextmanager
def delaying_forks() -> Iterator[None]:
    """Makes `os.fork` wait. For native code that gives up Python's lock and takes locks of its own.

    The child has only the thread that forked, so such a lock would stay taken there for good.
    """
    done = threading.Event()
    try:
        with _entrance:
            _running.add(done)
        yield
    finally:
        _running.discard(done)
        done.set()


def _wait() -> None:
    _entrance.acquire()
    for done in list(_running):
        done.wait()


os.register_at_fork(before=_wait, after_in_parent=_entrance.release, after_in_child=_entrance.release)
