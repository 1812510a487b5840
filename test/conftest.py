"""Shared by all Python tests. Helpers that tests import are in support/."""

import importlib.metadata
import os
import sys
from pathlib import Path

import pytest

# An installed package announces its plugin through an entry point; a bare source tree cannot.
if not importlib.metadata.entry_points(group="pytest11", name="tilewright"):
    pytest_plugins = ["tilewright.testing"]

# Tests run tilewright-opt, which `make build` puts beside this Python.
os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)


@pytest.fixture(scope="session")
def data():
    """The folder of the test data."""
    return Path(__file__).parent / "data"


def pytest_runtest_setup(item):
    # The plugin skips only its own fixture, for other projects may mean something else by this marker.
    if item.get_closest_marker("gpu"):
        from tilewright.testing import _why_no_gpu

        if reason := _why_no_gpu():
            pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of kernels."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_replays():
    """A test that replaces a part of an op must not meet the replay of an earlier test's call."""
    if replays := sys.modules.get("tilewright.ops._torch.replays"):
        replays.forget()
