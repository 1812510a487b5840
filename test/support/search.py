"""The command line of a long search for random programs that fail, on many cores."""

import argparse
import collections
import multiprocessing
import tempfile
import time
import traceback
import warnings
from functools import partial

from tilewright.testing import Device


def attempt(seed, check, ignored, options):
    """Returns the seed, the names of the devices that ran it, and its failure or None."""
    devices = {"GPU": Device(is_gpu=True)} if options.gpu else {}
    if options.simulate_every and seed % options.simulate_every == 0:
        devices["simulator"] = Device(is_gpu=False, seed=seed)
    warnings.filterwarnings("ignore", ignored)
    try:
        with tempfile.TemporaryDirectory() as folder:
            check(seed, devices.values(), folder)
    except Exception:
        return seed, list(devices), traceback.format_exc(limit=-1)
    return seed, list(devices), None


def main(check, ignored):
    """Calls `check(seed, devices, folder)` for each seed. Warnings that match `ignored` are not shown."""
    parser = argparse.ArgumentParser(description="Checks many random programs.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--gpu", action="store_true", help="also run each program on the GPU")
    parser.add_argument(
        "--simulate-every", type=int, default=1, metavar="N", help="simulate one in N, or with 0 none"
    )
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    parser.add_argument("--seconds", type=float, default=3600, help="stop after this long")
    options, start, counts = parser.parse_args(), time.monotonic(), collections.Counter()
    with multiprocessing.Pool(options.jobs) as pool:
        seeds = range(options.first, options.first + options.count)
        results = pool.imap_unordered(partial(attempt, check=check, ignored=ignored, options=options), seeds)
        waiting = set(seeds)
        try:
            while waiting:
                seed, devices, failure = results.next(max(0, start + options.seconds - time.monotonic()))
                waiting.remove(seed)
                counts.update(["programs", *devices, *["failed"] * bool(failure)])
                if failure:
                    print(f"seed {seed} failed: {failure}", flush=True)
        except multiprocessing.TimeoutError:
            print(f"Stopped at the time limit, or a process died. First seeds left: {sorted(waiting)[:20]}")
    print(f"{dict(counts)} in {time.monotonic() - start:.0f} s")
    return bool(counts["failed"] or waiting)
