"""Keeps a fork from copying the compiler in the middle of its work, or a lock that nobody will release."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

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


class ProcessLock:
    """A re-entrant lock of which each process has its own: `with lock.here():`.

    A forked child lacks the threads that may hold its parent's.
    """

    def __init__(self) -> None:
        self._locks: dict[int, AbstractContextManager[bool]] = {}

    def here(self) -> AbstractContextManager[bool]:
        return self._locks.setdefault(os.getpid(), threading.RLock())


def _wait() -> None:
    _entrance.acquire()
    for done in list(_running):
        done.wait()


os.register_at_fork(before=_wait, after_in_parent=_entrance.release, after_in_child=_entrance.release)
