"""What the scheduler says that it did."""


def decisions(kernel, kind):
    """The texts that `explain()` shows under one heading. They need no ptxas."""
    return [r["decision"] for r in kernel._remarks if r["kind"] == kind and "decision" in r]
