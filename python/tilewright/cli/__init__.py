"""The `tilewright` command."""

from tilewright.cli._main import main

__all__ = ["main"]
