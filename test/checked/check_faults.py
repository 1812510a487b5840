"""The checked build does catch faults. `make checked-test` runs this with build/checked/bin/python."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


def test_a_correct_program_passes():
    done = run("tilewright-faults")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("freed", "AddressSanitizer: heap-use-after-free"),
        ("shift", "runtime error: shift exponent 64"),
        ("optional", "_M_is_engaged()' failed"),
        ("index", "Invalid index!"),
        ("shape", "check(extents)"),
        ("outside", "Shape::repeatOf"),
        ("precondition", "source.shape == result.shape"),
    ],
)
def test_a_fault_aborts(fault, report):
    done = run("tilewright-faults", fault)
    assert done.returncode == -signal.SIGABRT
    assert report in done.stderr


def test_a_fault_in_the_library_aborts():
    script = """
from tilewright.compiler._types import check_type
check_type("unit")
"""
    done = run(sys.executable, "-c", script)
    assert done.returncode == -signal.SIGABRT
    assert "argument of incompatible type" in done.stderr


def test_tests_find_the_checked_tool():
    assert b"__asan_init" in Path(shutil.which("tilewright-opt")).read_bytes()
