"""Random programs with random pinned layouts and warp counts must equal numpy.

For a long search on many cores, run this file with test/ on the path:

    PYTHONPATH=test python test/language/test_random_programs.py --count 5000 [--gpu]
"""

import argparse
import collections
import multiprocessing
import runpy
import sys
import tempfile
import time
import traceback
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support.random_programs import Writer
from tilewright.testing import Device


def check(seed, devices, folder):
    writer = Writer(seed)
    path = Path(folder, f"program_{seed}.py")
    path.write_text(f"import tilewright as tw\n\n{writer}")
    function = runpy.run_path(str(path))["program"]
    kernel = tw.kernel(num_warps=writer.warps)(function).compile(*writer.arguments(seed))
    for device in devices:
        arguments = writer.arguments(seed)
        expected = writer.expected(arguments)
        device.run(kernel, 1, *arguments)
        np.testing.assert_array_equal(
            arguments[0], expected, f"on {device} with {writer.warps} warps:{writer}"
        )


@pytest.mark.filterwarnings("ignore:.*spill")
@pytest.mark.parametrize("seed", range(60))
def test_equals_numpy(seed, device, tmp_path):
    check(seed, [device], tmp_path)


def attempt(seed, options):
    """Returns the seed, the names of the devices that ran it, and its failure or None."""
    devices = {"GPU": Device(is_gpu=True)} if options.gpu else {}
    if seed % options.simulate_every == 0:
        devices["simulator"] = Device(is_gpu=False, seed=seed)
    warnings.filterwarnings("ignore", ".*spill")
    try:
        with tempfile.TemporaryDirectory() as folder:
            check(seed, devices.values(), folder)
    except Exception:
        return seed, list(devices), traceback.format_exc(limit=-1)
    return seed, list(devices), None


def main():
    parser = argparse.ArgumentParser(description="Checks many random programs.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--gpu", action="store_true", help="also run each program on the GPU")
    parser.add_argument("--simulate-every", type=int, default=1, metavar="N", help="simulate one in N")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    parser.add_argument("--seconds", type=float, default=3600, help="stop after this long")
    options, start, counts = parser.parse_args(), time.monotonic(), collections.Counter()
    with multiprocessing.Pool(options.jobs) as pool:
        seeds = range(options.first, options.first + options.count)
        results = pool.imap_unordered(partial(attempt, options=options), seeds)
        try:
            for _ in seeds:
                seed, devices, failure = results.next(max(0, start + options.seconds - time.monotonic()))
                counts.update(["programs", *devices, *["failed"] * bool(failure)])
                if failure:
                    print(f"seed {seed} failed: {failure}", flush=True)
        except multiprocessing.TimeoutError:
            print("Stopped at the time limit, or a process died.")
    print(f"{dict(counts)} in {time.monotonic() - start:.0f} s")
    return bool(counts["failed"]) or counts["programs"] < options.count


if __name__ == "__main__":
    sys.exit(main())
