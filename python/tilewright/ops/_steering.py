"""Steers how ptxas orders a kernel's instructions."""

import tilewright as tw


def keep_order() -> None:
    """ptxas moves nothing across this. It would otherwise put a wait before the work that hides it."""
    tw.inline_ptx("pmevent 0;")
