"""What the scheduler says that it did."""

import inspect


def decisions(kernel, kind):
    """The texts that `explain()` shows under one heading. They need no ptxas."""
    return [r["decision"] for r in kernel._remarks if r["kind"] == kind and "decision" in r]


def line_of(kernel, text):
    """The number of the first line of a kernel's source that holds `text`."""
    lines, first = inspect.getsourcelines(kernel)
    return first + next(number for number, line in enumerate(lines) if text in line)
