"""Mutates the project's own files and feeds them to a reader, to find aborts, hangs and raw tracebacks.

    python tools/fuzz.py {layout,ir,ptx,saved} [--minutes 10] [--first-seed 0] [--out build/fuzz]

Minutes count the processor's time, and Ctrl-C ends the search early. One input of each kind of fault is
saved, and the status is then 1.
Run it with build/checked/bin/python to find also the faults that the ordinary build survives.
"""

import argparse
import contextlib
import ctypes
import functools
import hashlib
import io
import json
import multiprocessing
import os
import random
import re
import resource
import runpy
import signal
import struct
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import tilewright as tw
from tilewright.language._jit.build import Traced
from tilewright.runtime._arrays import numpy_dtype
from tilewright.runtime._elements import ELEMENTS

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "test" / "data"
HANG_SECONDS, MOST_MEMORY = 20, 4 << 30

NUMBERS = [*range(-1, 6), 7, 8, 16, 24, 31, 32, 33, 64, 96, 128, 256, 4096, 65536, 2**31, 2**32, 2**63 - 1]
NUMBERS += [2**24, 2**31 - 1, -(2**31), -(2**63)]
TYPES = [*(f"i{bits}" for bits in (0, 1, 3, 8, 16, 32, 64, 128)), "ui8", "index"]
TYPES += ["f8E5M2", "f16", "bf16", "f32", "f64", "f80"]
TOKEN = re.compile(r"bf16|[fi]\d+\b|(?<=\d)x|-?\d+|[%#!@$]?[A-Za-z_][\w.:]*\w|%\w+|\s+|.", re.DOTALL)
WHOLE_TYPE = re.compile(r"(?:tensor|![\w.]+)<(?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*>|![\w.]+|(?<=: )[if]\d+")


def kind_of(token: str) -> str:
    if token.removeprefix("-").isdigit():
        return "number"
    return "type" if token in TYPES else "word" if token[0].isalpha() else token[0]


def mutate(rng: random.Random, text: str, other: str) -> str:
    """One change. Most keep the text well formed, so that it gets past the parser."""
    roll = rng.random()
    if roll < 0.2:
        lines = text.split("\n")
        line = rng.choice([lines.pop(rng.randrange(len(lines))), rng.choice(other.split("\n"))])
        for _ in range(rng.randrange(3)):
            lines.insert(rng.randint(0, len(lines)), line)
        return "\n".join(lines)
    if roll < 0.35 and (types := WHOLE_TYPE.findall(text)):
        # A value's definition and uses must change together, or the parser refuses them.
        old, new = rng.choice(types), rng.choice(types + WHOLE_TYPE.findall(other))
        return WHOLE_TYPE.sub(lambda found: new if found[0] == old else found[0], text)
    tokens = TOKEN.findall(text)
    places = [i for i, token in enumerate(tokens) if token[-1].isalnum() or roll > 0.9]
    if not places:
        return other
    at = rng.choice(places)
    old = tokens[at]
    if roll > 0.9:
        tokens[at : at + rng.randrange(6)] = rng.choice(
            ["", old * 2, chr(rng.randrange(1, 300)), *'[]<>{}(),"']
        )
        return "".join(tokens)
    choices = {"number": NUMBERS, "type": TYPES}.get(kind_of(old))
    new = str(rng.choice(choices or [t for t in tokens + TOKEN.findall(other) if kind_of(t) == kind_of(old)]))
    everywhere = rng.random() < 0.4
    return "".join(new if i == at or (everywhere and t == old) else t for i, t in enumerate(tokens))


def rows(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (DATA / name).read_text().splitlines()]


def layout_samples() -> list[str]:
    listed = rows("layouts/distributed.jsonl") + rows("layouts/shared.jsonl")
    listed += [{"attr": pair["src"], "shape": pair["shape"]} for pair in rows("conversions/pairs.jsonl")]
    return [
        f"{'x'.join(map(str, row['shape']))} {attribute}"
        for row in listed
        for attribute in (row["attr"], tw.Layout.parse(row["attr"], row["shape"]).attribute)
    ]


def read_layout(text: str) -> None:
    shape, _, attribute = text.partition(" ")
    with contextlib.suppress(tw.CompileError):
        layout = tw.Layout.parse(attribute, shape)
        assert tw.Layout.parse(layout.attribute, shape) == layout
        if np.prod(layout.shape) <= 1024:
            layout.svg(), layout.text(color=True, width=80)


@functools.cache
def lessons() -> list[tuple[str, tw.Kernel]]:
    """The IR and the compiled form of each kernel that the lessons run."""
    found, compile_traced = [], Traced.compile

    def record(traced: Traced) -> tw.Kernel:
        found.append((traced.text(), compile_traced(traced)))
        return found[-1][1]

    sys.path.append(str(ROOT / "examples"))
    with (
        mock.patch.object(Traced, "compile", record),
        mock.patch("sys.argv", ["lesson"]),
        mock.patch("running.has_gpu", return_value=False),  # A process that has used CUDA cannot fork.
        contextlib.redirect_stdout(io.StringIO()),
    ):
        for lesson in sorted(ROOT.glob("examples/[0-9]*.py")):
            runpy.run_path(str(lesson), run_name="__main__")
    return found


def ir_samples() -> list[str]:
    files = sorted(path for suffix in ("mlir", "ttgir") for path in ROOT.glob(f"test/**/*.{suffix}"))
    samples = [re.sub(r"(?m)^\s*//.*\n", "", part) for f in files for part in f.read_text().split("// -----")]
    samples += 8 * [text for text, _ in lessons()]  # Most of the tests' files are wrong to begin with.
    generate = runpy.run_path(str(DATA / "conversions/kernels.py"))["round_trip_kernel"]
    pairs = rows("conversions/pairs.jsonl")[54::4]
    return samples + [generate(p["shape"], p["dtype"], p["num_warps"], p["src"], p["dst"]) for p in pairs]


def read_ir(text: str) -> None:
    try:
        tw.compile(text + "\n", assemble=len(text) % 4 == 0)
    except tw.CompileError as error:
        # These mean that wrong IR got past our own checks.
        assert not re.match("ptxas refused|error: code generation failed|the compiler failed", str(error)), (
            error
        )


def ptx_samples() -> list[str]:
    samples = [path.read_text() for path in sorted(ROOT.glob("test/**/*.ptx"))]
    for text in dict.fromkeys(ir_samples()):
        with contextlib.suppress(tw.CompileError):
            samples.append(tw.compile(text + "\n", assemble=False).asm["ptx"])
    return [re.sub(r"(?m)^\s*//.*\n", "", ptx) for ptx in samples if ptx.count("\n") < 1200]


def read_ptx(text: str) -> None:
    head = text.partition(".entry")[2].partition(")")[0]
    matrix = np.ones((128, 128), np.int32)
    by_width = {"64": matrix, "8": tw.sim.TensorMap(matrix, (32, 32))}
    arguments = [by_width.get(bits, 16) for bits in re.findall(r"\.param (?:\.align \d+ )?\.\w(\d+)", head)]
    with contextlib.suppress(tw.sim.SimulationError):
        tw.sim.run(text, 1, arguments, shared_bytes=1 << 17, step_limit=5000)


def saved_samples() -> list[str]:
    kernels = [tw.Kernel.load(path) for path in sorted(ROOT.glob("test/**/*.twk"))]
    kernels += [tw.compile(DATA / "tma_copy.ttgir"), *(kernel for _, kernel in lessons())]
    infos = [k._info | {"remarks": k._remarks[:: len(k._remarks) // 4 + 1]} for k in kernels]
    report = {"registers": 40, "spill_bytes": 0, "warnings": ["slow"]}
    return [json.dumps({"info": info, "ptx": "ret;", "ptxas": report}, indent=0) for info in infos]


def retyped(rng: random.Random, text: str) -> str:
    """Puts another kind of JSON value in one place, half of the time."""
    values = list(re.finditer(r'(?:-?\d+|true|false|null|"[^"\n]*"|\[[^][{}]*\])(?=,?\n)', text))
    if not values or rng.random() < 0.5:
        return text
    start, end = rng.choice(values).span()
    others = ["null", "true", "-1", "2.0", "1e999", "NaN", "9" * 400, '""', '"\\ud800"', "[]", "[[]]", "{}"]
    return text[:start] + rng.choice(others) + text[end:]


def read_saved(text: str) -> None:
    """The checksum is put right, or the reader would get no further. One file in four is then damaged."""
    rng = random.Random(text)
    record = retyped(rng, text).encode()
    data = struct.pack("<8sIQQ", b"TWKERNEL", 1, len(record), 4) + record + b"\x7fELF"
    data += hashlib.sha256(data).digest()
    if rng.random() < 0.25:
        at = rng.choice([rng.randrange(32), rng.randrange(len(data))])
        data = data[:at] + rng.randbytes(rng.randrange(3)) + data[at + rng.choice([0, 1, 2, len(data)]) :]
    try:
        kernel = tw.Kernel._from_bytes(data)
    except ValueError:
        return
    f"{kernel!r}{kernel.explain()}".encode()
    try:
        kernel.simulate[kernel.cluster_size](*values_for(kernel))
    except tw.sim.SimulationError:
        pass
    except (TypeError, ValueError) as error:
        assert str(error).startswith("argument "), error


def values_for(kernel: tw.Kernel) -> Iterator[Any]:
    """What a kernel says that it takes."""
    for parameter in kernel._signature.parameters:
        argument = kernel._signature.arguments[parameter.argument]
        rank = len(argument.descriptor.axes) if argument.descriptor else len(parameter.shape or ())
        dtype = numpy_dtype(ELEMENTS[argument.element or "i8"].dtypes[0])
        yield np.zeros((16,) * min(rank, 4), dtype) if argument.takes_array else 16


class Reader(NamedTuple):
    samples: Callable[[], list[str]]
    read: Callable[[str], None]


READERS = {
    "layout": Reader(layout_samples, read_layout),
    "ir": Reader(ir_samples, read_ir),
    "ptx": Reader(ptx_samples, read_ptx),
    "saved": Reader(saved_samples, read_saved),
}


def make_input(samples: list[str], seed: int) -> str:
    rng = random.Random(seed)
    text = rng.choice(samples)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        text = mutate(rng, text, rng.choice(samples))
    return text


def keep(folder: Path, kind: str, text: str, details: str) -> None:
    path = folder / f"{hashlib.sha256(kind.encode()).hexdigest()[:8]}.txt"
    if not path.exists():
        path.write_text(text)
        print(f"{path}: {details}", flush=True)


def work(reader: Reader, samples: list[str], seed: Any, seconds: float, folder: Path) -> None:
    """Runs in a process of its own, which a crash or a hang ends. `seed` then says what did it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The limit is on growth, because AddressSanitizer starts by mapping terabytes.
    mapped = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (mapped + MOST_MEMORY, mapped + MOST_MEMORY))
    while time.process_time() < seconds:
        seed.value += 1
        text = make_input(samples, seed.value)
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        try:
            reader.read(text)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            details = f"{type(error).__name__} at {frame.filename}:{frame.lineno}: {str(error)[:300]}"
            cause = re.sub(r"\d+|'.*?'", "", str(error))[:90] if isinstance(error, AssertionError) else ""
            keep(folder, f"{type(error)} {frame.filename} {frame.lineno} {cause}", text, details)


def childrens_seconds() -> float:
    return sum(os.times()[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "fuzz")
    options = parser.parse_args()
    folder = options.out / options.reader
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")

    reader, processes = READERS[options.reader], multiprocessing.get_context("fork")
    samples, seed = reader.samples(), processes.RawValue(ctypes.c_int64, options.first_seed)
    start = childrens_seconds()
    with contextlib.suppress(KeyboardInterrupt):
        while (left := 60 * options.minutes - (childrens_seconds() - start)) > 1:
            worker = processes.Process(target=work, args=(reader, samples, seed, min(left, 30), folder))
            worker.start()
            worker.join()
            if status := worker.exitcode:
                fault = "hang" if status == -signal.SIGPROF else f"crash with status {status}"
                keep(folder, str(seed.value), make_input(samples, seed.value), f"{fault}, seed {seed.value}")
    for unfinished in processes.active_children():
        unfinished.kill()
        unfinished.join()
    inputs, faults = seed.value - options.first_seed, len(list(folder.iterdir()))
    minutes = (childrens_seconds() - start) / 60
    print(f"{options.reader}: {inputs} inputs in {minutes:.1f} minutes, {faults} faults")
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
