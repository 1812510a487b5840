"""Runs each numbered lesson, which checks its own results: on the GPU if there is one, else simulated."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("lesson", sorted(EXAMPLES.glob("[0-9]*.py")), ids=lambda path: path.stem)
def test_lesson(lesson, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr("sys.argv", [str(lesson)])
    runpy.run_path(str(lesson), run_name="__main__")
