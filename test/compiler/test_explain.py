"""`Kernel.explain`, checked against the PTX and against what the simulator counts."""

import json
import re

import numpy as np
import pytest

import tilewright as tw
from conversions.kernels import copy_kernel
from support.pairs import DATA, PAIRS

CLASSIC = DATA / "classic.ttgir"


def remarks(kernel, kind):
    return [remark for remark in kernel.explain().data["remarks"] if remark["kind"] == kind]


def line_of(path, text):
    return 1 + path.read_text().partition(text)[0].count("\n")


def test_each_fact_stands_at_its_source_line():
    kernel = tw.compile(CLASSIC)
    (conversion,), (load, store), (scratch,) = (
        remarks(kernel, k) for k in ("conversion", "access", "buffer")
    )
    assert conversion["line"] == scratch["line"] == line_of(CLASSIC, "%moved =")
    assert (load["line"], load["bytes"]) == (line_of(CLASSIC, "tt.load"), 4)  # Two f16 of an MMA tile.
    assert (store["line"], store["bytes"]) == (line_of(CLASSIC, "tt.store"), 2)  # A column has no neighbours.
    assert scratch["offset"] + scratch["bytes"] == kernel.shared_bytes

    text = str(kernel.explain())
    assert re.search(rf"{conversion['line']} \| %moved = .*\n +conversion: shared.* \d+ cycles", text)
    for part in (f"{kernel.registers} registers", "no spills", "cause: written", "[####", "classic.ttgir:"):
        assert part in text
    assert json.loads(json.dumps(kernel.explain().data))["registers"] == kernel.registers


@pytest.mark.parametrize("pair", PAIRS[54::12], ids=lambda pair: pair["id"])
def test_barriers_are_those_of_the_ptx(pair):
    kernel = tw.compile(
        copy_kernel(pair["shape"], pair["dtype"], pair["num_warps"], pair["src"], pair["dst"])
    )
    assert kernel.explain().data["barriers"] == len(re.findall(r"\bbar(?:rier)?\.sync", kernel.asm["ptx"]))


@tw.kernel
def transpose(x, out):
    out.store((0, 0), x.load((0, 0), (64, 64)).T)


def test_an_inferred_conversion_has_its_cause_and_python_line():
    x = np.zeros((64, 64), np.float32)
    kernel = transpose.compile(x, x.copy())
    (conversion,) = remarks(kernel, "conversion")
    assert conversion["file"] == __file__
    assert f"cause: {conversion['cause']}" in str(kernel.explain())
    assert "| out.store((0, 0), x.load(" in str(kernel.explain())


@tw.kernel
def accumulate(x, out):
    values, (pointers, mask) = x.load(0, 1024, layout=tw.BlockedLayout([4], [32], [4])), out.pointers(0, 1024)
    tw.atomic("add", pointers, values, mask)
    x.store(0, tw.atomic("exchange", pointers, values, mask))


def test_atomics_are_listed_with_their_widths():
    kernel = accumulate.compile(np.zeros(1024, np.float32), np.zeros(1024, np.float32))
    atomics = [remark for remark in remarks(kernel, "access") if remark["op"] == "atomic"]
    assert [(r["instruction"], r["bytes"]) for r in atomics] == [("red", 16), ("atom", 4)]
    for remark in atomics:
        assert remark["instructions"] == len(re.findall(rf"\b{remark['instruction']}\.", kernel.asm["ptx"]))
