"""The layouts and layout pairs in test/data."""

import json
import re
from pathlib import Path

DATA = Path(__file__).parents[1] / "data"


def read_rows(name):
    return [json.loads(line) for line in (DATA / name).read_text().splitlines()]


PAIRS = read_rows("conversions/pairs.jsonl")
CLASSIC_LAYOUTS = sorted({pair["src"] for pair in PAIRS if pair["group"] == "classic"})


def in_2022_syntax(layout):
    if mma := re.search(r"nvidia_mma.*warpsPerCTA = (\[.*?\])", layout):
        return f"#triton_gpu.mma<{{version=2, warpsPerCTA={mma[1]}}}>"
    return layout.replace("#ttg.", "#triton_gpu.").replace(" = ", "=")


def classic_kernel(src, dst):
    """classic.ttgir with these two layouts, given in today's syntax."""
    text = (DATA / "classic.ttgir").read_text()
    for name, layout in (("src", src), ("dst", dst)):
        text = re.sub(f"(?m)^#{name} = .*", f"#{name} = {in_2022_syntax(layout)}", text)
    return text
