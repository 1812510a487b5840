"""All families of the conformance suite."""

from support.conformance import scalar, tiles

FAMILIES = [*scalar.FAMILIES, *tiles.FAMILIES]


def cases(family):
    return [scalar.case(family)] if family in scalar.FAMILIES else tiles.FAMILIES[family]()
