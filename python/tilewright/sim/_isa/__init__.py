"""Checks each instruction's form, and tells the engine what to do for it.

A decoder returns the name of a builder in simulator/isa, and the operands in the order that it reads them.
"""

# Importing a family of instructions registers its decoders.
from . import (  # noqa: F401
    accesses,
    control,
    conversions,
    copies,
    exchanges,
    fabric,
    floats,
    integers,
    matrices,
    synchronisation,
)
