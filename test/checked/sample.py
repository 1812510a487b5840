"""A pytest plugin that runs a seeded sample of the tests: `pytest -p checked.sample --sample=4`."""

import random
from collections import defaultdict

import pytest


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, required=True, help="how many tests to run from each file")
    parser.addoption("--sample-seed", default="0", help="another seed chooses other tests")


@pytest.hookimpl(trylast=True)  # After -k and -m have made their choice.
def pytest_collection_modifyitems(config, items):
    def draw(item):
        """Depends on the test's name alone, so that a new test displaces at most one other."""
        return random.Random(f"{config.option.sample_seed} {item.nodeid}").random()

    files = defaultdict(list)
    for item in items:
        files[item.path].append(item)
    chosen = {item for tests in files.values() for item in sorted(tests, key=draw)[: config.option.sample]}
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
