"""Times the host's work for one launch of a cached kernel, beside Triton's.

Every contender adds two small vectors, so the GPU keeps up and only the host is timed.

    python benchmarks/launch.py
"""

import torch
import triton
import triton.language as tl
from timing import card, host_seconds, print_table

import tilewright as tw

SIZE = 1024


@triton.jit
def triton_add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


@tw.kernel
def add(x, y, out, BLOCK: tw.constexpr):
    start = tw.program_id() * BLOCK
    out.store(start, x.load(start, BLOCK) + y.load(start, BLOCK))


def main() -> None:
    print(card())
    x, y, out = (torch.randn(SIZE, device="cuda") for _ in range(3))
    from_ir = tw.compile(triton_add[(1,)](x, y, out, SIZE, SIZE).asm["ttgir"])
    contenders = {
        "Triton": lambda: triton_add[(1,)](x, y, out, SIZE, SIZE),
        "torch.add": lambda: torch.add(x, y, out=out),
        "tw.kernel": lambda: add[(1,)](x, y, out, SIZE),
        "tw.kernel, bound": add.bind(1, x, y, out, SIZE),
        "tw.compile": lambda: from_ir[(1,)](x, y, out, SIZE),
        "tw.compile, bound": from_ir.bind(1, x, y, out, SIZE),
    }
    for name, launch in contenders.items():
        out.fill_(torch.nan)
        launch()
        assert torch.equal(out, x + y), f"{name} gave a wrong result"
    seconds = host_seconds(contenders)
    with tw.triton.use("gpu", strict=True):
        seconds["Triton's launch, with the switch on"] = host_seconds({0: contenders["Triton"]})[0]
    rows = [[name, f"{1e6 * time:.2f}", time / seconds["Triton"]] for name, time in seconds.items()]
    print_table(["launch", "microseconds", "over Triton's"], rows)


if __name__ == "__main__":
    main()
