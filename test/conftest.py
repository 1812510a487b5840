"""Shared by all Python tests. Helpers that tests import are in support/."""

import importlib.metadata
import importlib.util
from pathlib import Path

import pytest

# An installed package announces its plugin through an entry point; a bare source tree cannot.
if importlib.util.find_spec("tilewright.testing") and not importlib.metadata.entry_points(
    group="pytest11", name="tilewright"
):
    pytest_plugins = ["tilewright.testing"]


@pytest.fixture(scope="session")
def data():
    """The folder of the test data."""
    return Path(__file__).parent / "data"
