"""Turns a thread's launches off, while torch runs a function on fake tensors to learn its shapes."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

# Those that are rehearsing. Every launch tests this, so it is a plain list, and nearly always empty.
threads: list[int] = []


def is_on() -> bool:
    return threading.get_ident() in threads


def skip(*args: Any, **keywords: Any) -> None:
    """Stands in for a launch."""


@contextlib.contextmanager
def rehearsing() -> Iterator[None]:
    threads.append(threading.get_ident())
    try:
        yield
    finally:
        threads.remove(threading.get_ident())
