"""What the user asked of the switch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Settings:
    """The arguments of `tw.triton.use`, and the steps that the current test has simulated."""

    is_ours: bool
    strict: bool
    races: str
    budget: int | None
    options: Mapping[str, Any] = field(default_factory=dict)  # The simulator's.
    spent: int = 0
    refused: set[str] = field(default_factory=set)  # The kernels that a warning has named.
